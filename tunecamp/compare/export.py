"""Writes a comparison's result to a file, in the format that the file's suffix names."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from tunecamp.compare import report
from tunecamp.compare.report import ComparisonResult
from tunecamp.errors import InputError
from tunecamp.files import write_atomically
from tunecamp.render.html import to_html
from tunecamp.render.markdown import to_markdown

_CSV_COLUMNS = (
    "shape label count standing dispatch baseline candidate reference speedup interval_low "
    "interval_high reference_over_baseline reference_over_candidate failure"
)
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_json(result: ComparisonResult) -> str:
    return json.dumps(result, indent=2) + "\n"


def as_csv(result: ComparisonResult) -> str:
    """One row for each shape, worst first."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS.split(), extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in report.worst_first(result):
        low, high = row["interval"] or (None, None)
        cells = {**row, "interval_low": low, "interval_high": high}
        writer.writerow({name: _not_a_formula(cell) for name, cell in cells.items()})
    return text.getvalue()


_FORMATS: dict[str, Callable[[ComparisonResult], str]] = {
    ".md": lambda result: to_markdown(report.document(result)),
    ".csv": as_csv,
    ".json": as_json,
    ".html": lambda result: to_html(report.document(result)),
    ".svg": lambda result: report.plot(result).to_svg(),
}


def check_paths(paths: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuses output paths that cannot be used, before any time is spent on measuring."""
    read = {path.resolve() for path in inputs}
    for path in paths:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(
                f"{path}: the name gives no format.", f"End it in one of {', '.join(_FORMATS)}."
            )
        if path.resolve() in read:
            raise InputError(f"{path}: this is one of the inputs.", "Give --out another name.")
        if path.is_dir() or any(parent.is_file() for parent in path.parents):
            raise InputError(f"{path}: no file can be written there.", "Give --out another name.")


def write(result: ComparisonResult, path: Path) -> None:
    write_atomically(path, _FORMATS[path.suffix.lower()](result).encode(errors="replace"))


def _not_a_formula(cell: object) -> object:
    """Puts an apostrophe before text that starts like a formula.

    Names and labels come from users' files, and a spreadsheet would run such a cell even in quotes.
    """
    if not isinstance(cell, str):
        return cell
    text = " ".join(cell.split())
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
