"""Writes a report's files, and never over one that somebody has edited."""

from __future__ import annotations

import hashlib
import itertools
from contextlib import suppress
from pathlib import Path

from tunecamp.campaign.stamp import stamp_line, stamped_reports
from tunecamp.files import write_atomically, writing
from tunecamp.report import markdown
from tunecamp.report.document import Document
from tunecamp.report.page import page


def write(folder: Path, document: Document, stamp: str) -> tuple[Path, Path]:
    """The Markdown file and the HTML page, each marked with the verdicts that it describes."""
    line = stamp_line(stamp)
    text = _write(folder, "md", f"{markdown.report(document)}\n{line}")
    return text, _write(folder, "html", f"{page(document)}\n{line}")


def clear_outdated(folder: Path, stamp: str, *, tables_changed: bool) -> dict[Path, Path | None]:
    """Removes the reports that describe other verdicts. One that was edited is only renamed.

    A report with no stamp counts as outdated if the tables have just changed. Each report that was
    cleared away is given with its new path, or with None.
    """
    cleared: dict[Path, Path | None] = {}
    for path, own in stamped_reports(folder):
        if own == stamp or (own is None and not tables_changed):
            continue
        with writing(path):
            if _ours(path):
                path.unlink()
                cleared[path] = None
            else:
                names = (f"{path.stem}.outdated-{n}{path.suffix}" for n in itertools.count(1))
                free = next(name for name in names if not (folder / name).exists())
                cleared[path] = path.rename(folder / free)
    return cleared


def _write(folder: Path, suffix: str, text: str) -> Path:
    """To `report.md` or, if that has been edited, `report-2.md` and so on."""
    stems = itertools.chain(["report"], (f"report-{n}" for n in itertools.count(2)))
    path = next(filter(_ours, (folder / f"{stem}.{suffix}" for stem in stems)))
    body = text.encode()
    write_atomically(path, body + _seal(body))
    return path


def _seal(body: bytes) -> bytes:
    return b"\n<!-- tunecamp %s -->\n" % hashlib.sha256(body).hexdigest()[:12].encode()


def _ours(path: Path) -> bool:
    if not path.exists():
        return True
    with suppress(OSError):
        data = path.read_bytes().replace(b"\r\n", b"\n")
        body = data[: -len(_seal(b""))]
        return data == body + _seal(body)
    return False
