"""The one screen on which a campaign's commands end.

It says what changed and by how much, what needs attention, and what to run next.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tunecamp.render.document import Block, Bullets, Styled
from tunecamp.render.terminal import height
from tunecamp.report import counts, overview
from tunecamp.report.attention import Concern

MOST_LINES = 40
_FAMILY_ROWS = (12, 8, 4)


def screen(
    summary: Mapping[str, Any], concerns: Sequence[Concern], closing: Sequence[Block]
) -> list[Block]:
    """The fullest account of the campaign that fits in `MOST_LINES` lines.

    The table of families shrinks first, and then the concerns shrink to one line each. A concern is
    never left out, even if the screen is then too long.
    """

    def layout(families: int, shortened: Sequence[Concern]) -> list[Block]:
        blocks: list[Block] = [Styled(overview.title(summary)), counts.outcome(summary)]
        if families and summary["families"]:
            blocks += ["", overview.families(summary, "", families)]
        items = [text for c in concerns for text in ([c.brief] if c in shortened else c.paragraphs)]
        if items:
            blocks += ["", Styled("Needs attention:", "warning"), Bullets(items)]
        return [*blocks, "", *closing]

    def layouts() -> Iterator[list[Block]]:
        yield from (layout(rows, []) for rows in _FAMILY_ROWS)
        longest_first = sorted(concerns, key=lambda each: -sum(map(len, each.paragraphs)))
        for count in range(1, len(concerns) + 1):
            yield layout(_FAMILY_ROWS[-1], longest_first[:count])

    fitting = (blocks for blocks in layouts() if height(*blocks) <= MOST_LINES)
    return next(fitting, None) or layout(0, concerns)
