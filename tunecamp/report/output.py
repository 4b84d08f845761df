"""Writes a report's files, without ever replacing one that somebody has edited."""

import hashlib
import itertools
from contextlib import suppress
from pathlib import Path

from tunecamp.campaign.stamp import stamp_line, stamped_reports
from tunecamp.files import remove_file, replace_file, write_atomically, writing
from tunecamp.render.document import Document
from tunecamp.render.html import to_html
from tunecamp.render.markdown import to_markdown


def write(folder: Path, document: Document, stamp: str) -> tuple[Path, Path]:
    """Writes the Markdown file and the HTML page, and returns their paths.

    Both carry `stamp`, the hash of the verdicts that they describe, by which an audit can tell that
    they are outdated.
    """
    line = stamp_line(stamp)
    text = _write(folder, "md", f"{to_markdown(document, shorten=True)}\n{line}")
    return text, _write(folder, "html", f"{to_html(document)}\n{line}")


def clear_outdated(folder: Path, stamp: str) -> dict[Path, Path | None]:
    """Removes the reports that describe other verdicts. One that was edited is only renamed.

    A report with no stamp may describe anything, so it counts as outdated. The result maps each
    outdated report to its new path, or to None if it was removed.
    """
    cleared: dict[Path, Path | None] = {}
    for path, own in stamped_reports(folder):
        if own == stamp:
            continue
        with writing(path):
            if _replaceable(path):
                remove_file(path)
                cleared[path] = None
            else:
                names = (f"{path.stem}.outdated-{n}{path.suffix}" for n in itertools.count(1))
                free = next(name for name in names if not (folder / name).exists())
                replace_file(path, folder / free)
                cleared[path] = folder / free
    return cleared


def _write(folder: Path, suffix: str, text: str) -> Path:
    """Writes `report.<suffix>` or, if that has been edited, `report-2.<suffix>` and so on."""
    stems = itertools.chain(["report"], (f"report-{n}" for n in itertools.count(2)))
    path = next(filter(_replaceable, (folder / f"{stem}.{suffix}" for stem in stems)))
    body = text.encode()
    write_atomically(path, body + _checksum_line(body))
    return path


def _checksum_line(body: bytes) -> bytes:
    """The comment that ends a report. Its hash shows later whether the text has been edited."""
    return b"\n<!-- tunecamp %s -->\n" % hashlib.sha256(body).hexdigest()[:12].encode()


def _replaceable(path: Path) -> bool:
    """Whether the path is free, or holds a report that is still as tunecamp wrote it."""
    if not path.exists():
        return True
    with suppress(OSError):
        data = path.read_bytes().replace(b"\r\n", b"\n")
        body = data[: -len(_checksum_line(b""))]
        return data == body + _checksum_line(body)
    return False
