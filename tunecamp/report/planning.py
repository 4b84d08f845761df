"""What doctor, rank-donors, replay and --dry-run print, which all help to plan a campaign."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tunecamp.render.document import Block, Styled, TextStyle, TextTable
from tunecamp.render.text import counted, duration, number, span
from tunecamp.report.attention import grouped, only_informs

if TYPE_CHECKING:
    from tunecamp.campaign.doctor import Diagnosis
    from tunecamp.campaign.estimate import Estimate
    from tunecamp.campaign.ranking import Rank
    from tunecamp.campaign.replay import Replayed

_CHECK_STYLES: dict[str, TextStyle] = {"ok": "success", "warning": "warning", "failed": "error"}
_MOST_FAILURES = 3


def checks(diagnosis: Diagnosis) -> Iterator[Block]:
    """Gives one line to each check of `doctor`, and one to its verdict."""
    for check in diagnosis.checks:
        yield Styled(f"{check.level:8}{check.name}: {check.message}", _CHECK_STYLES[check.level])
    levels = Counter(check.level for check in diagnosis.checks)
    if levels["failed"]:
        yield Styled(f"{counted(levels['failed'], 'check')} failed.", "error")
    else:
        warnings = f", with {counted(levels['warning'], 'warning')}" if levels["warning"] else ""
        yield Styled(f"All checks passed{warnings}.", "success")


def expected_work(work: Estimate) -> Iterator[Block]:
    """Shows how much a campaign would measure, and about how long that would take."""
    headings = ["family", "entries", "unmeasurable", "space", "cases", "trials", "finals"]
    rows = [[name, *(f"{n:,}" for n in vars(f).values())] for name, f in work.families.items()]
    yield TextTable("The most work that the campaign would do from the start", headings, rows)
    yield ""
    yield from filter(only_informs, work.notes)
    yield from (Styled(text, "warning") for each in grouped(work.notes) for text in each.paragraphs)
    how_long = "up to its budget of" if work.budgeted else "about"
    yield f"The sweep will take {how_long} {duration(work.sweep_s)}."
    yield (
        f"Confirming will take about {duration(work.confirm_s)}, for {work.comparisons:,} "
        f"comparisons and controls on {counted(work.stacks, 'stack')}."
    )
    yield (
        f"Both assume the bundled kernels' compile times on {counted(work.cores, 'core')}, and a "
        "card as fast as an H200. Triton's interpreter takes far longer."
    )


def donor_ranks(ranks: Sequence[Rank], baseline: str, device: str) -> Iterator[Block]:
    """Lists the donors, best first, by their gain over the `baseline` donor."""
    title = f"Gain over {baseline} on {device}, across {ranks[0].cases} cases"
    rows = [[r.donor, number(r.gain), span(r.interval), str(len(r.failures))] for r in ranks]
    yield TextTable(title, ["donor", "gain", "95% interval", "cases that fail"], rows)
    for rank in ranks:
        for failure in rank.failures[:_MOST_FAILURES]:
            yield Styled(f"{rank.donor}: {failure}", "warning")
    yield Styled(f"Start from {ranks[0].donor}.")


def regrets(replayed: Mapping[str, Replayed]) -> Iterator[Block]:
    """Shows how many trials each search strategy used, and how far it fell short of the best."""
    rows = []
    for name, each in replayed.items():
        trials = f"{each.trials:,} of {each.stored_trials:,}"
        rows.append([name, trials, number(each.geomean), number(max(each.regrets.values()))])
    headings = ["strategy", "trials", "geometric mean", "worst"]
    yield TextTable(
        "The time of each strategy's choice, divided by that of the best config", headings, rows
    )
