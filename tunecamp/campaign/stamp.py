"""Stamps a report with a hash of its verdicts, so that an outdated report can be recognised."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_REPORT = re.compile(r"report(-\d+)?\.(md|html)")
_STAMP = re.compile(rb"<!-- tunecamp verdicts ([0-9a-f]+) -->")


def stamp_line(stamp: str) -> str:
    return f"<!-- tunecamp verdicts {stamp} -->\n"


def stamped_reports(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Yields each report in a record folder with its stamp. Reports of format 1 have none."""
    for path in sorted(folder.glob("report*")):
        if _REPORT.fullmatch(path.name):
            with suppress(OSError):
                found = _STAMP.search(path.read_bytes())
                yield path, found[1].decode() if found else None
