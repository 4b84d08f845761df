"""The line in a report that says which verdicts it describes, so that an outdated one shows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_REPORT = re.compile(r"report(-\d+)?\.(md|html)")
_STAMP = re.compile(rb"<!-- tunecamp verdicts ([0-9a-f]+) -->")


def stamp_line(stamp: str) -> str:
    return f"<!-- tunecamp verdicts {stamp} -->\n"


def stamped_reports(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each report in a record folder, with its stamp. Those of format 1 have none."""
    for path in sorted(folder.glob("report*")):
        if _REPORT.fullmatch(path.name):
            with suppress(OSError):
                found = _STAMP.search(path.read_bytes())
                yield path, found[1].decode() if found else None
