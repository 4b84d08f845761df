"""Reads a shape list in whichever format it has.

`lines` reads commands, logs and keys, with one module for each program's arguments. Sheets and
`json_lists` have named values: `fields` says what the names mean, and `entries` makes the shapes.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tunecamp.errors import InputError, suggestion
from tunecamp.files import quoted
from tunecamp.readers.numbers import is_numeric
from tunecamp.readers.shape_lists import blas, json_lists, lines
from tunecamp.readers.shape_lists.entries import read_entry
from tunecamp.readers.shape_lists.fields import Fields, fields_of, header_score
from tunecamp.readers.sheet import Sheet, parse_sheet
from tunecamp.readers.text import read_text
from tunecamp.shapes.listed import Listed, ShapeList, Skipped, gather

FORMATS = ("miopen", "rocmlir", "ck", "hipblaslt", "tunableop", "keys", "json", "csv", "sizes")


def read_shapes(
    path: Path,
    *,
    model: str | None = None,
    format: str | None = None,
    columns: Sequence[str] | None = None,
) -> ShapeList:
    """The distinct shapes in a file, and the lines that gave none.

    `model` picks one model of a JSON list that has several. `format` is one of `FORMATS`, and is
    otherwise recognised from the content. `columns` names the columns of a CSV file, in place of
    any header. Raises InputError if the file is ambiguous or holds no usable shape.
    """
    source = str(path)
    if format is not None and format not in FORMATS:
        raise InputError(f"'{format}' is not a format of shape lists.", suggestion(format, FORMATS))
    if columns is not None and format not in (None, "csv", "sizes"):
        raise InputError(f"The format {format} has no columns.", "Leave out --columns.")
    text = read_text(path, "shape list")
    if not text.strip():
        raise InputError(f"{source}: the file is empty.", "Check that this is the right file.")
    format = format or ("csv" if columns is not None else _recognise(text))
    if format == "json":
        found = gather(json_lists.read_json(text, source, model), source)
    elif model is not None:
        raise json_lists.no_models_error(source)
    elif format in ("csv", "sizes"):
        found = _read_sheet(parse_sheet(text, source, header_score, columns), format == "sizes")
    else:
        log = blas.BlasLog()
        found = gather(lines.read_lines(text, log, format), source)
        if log.calls:
            found.notes.append(blas.NOTE)
    if not found.shapes:
        raise _nothing_usable(source, found.skipped)
    return found


def _recognise(text: str) -> str:
    if json_lists.holds_json(text):
        return "json"
    return "lines" if lines.holds_commands(text) or lines.holds_keys(text) else "csv"


def _read_sheet(sheet: Sheet, as_named: bool) -> ShapeList:
    """The shapes in a CSV file. With `as_named`, the sizes keep the names that the header has."""
    if not sheet.rows:
        raise InputError(
            f"{sheet.source}: there are no rows below the header.", "Add a row for each shape."
        )
    columns = [sheet.distinct(i) for i in range(len(sheet.header.cells))]
    # An empty column is ignored, whatever its name.
    names = [name if cells else "" for name, cells in zip(sheet.header.cells, columns, strict=True)]
    textual = tuple(i for i, cells in enumerate(columns) if not any(map(is_numeric, cells)))
    try:
        fields = fields_of(names, "sizes" if as_named else None, textual)
    except ValueError as error:
        where = f":{sheet.header.line}" if sheet.header.line else ": in --columns"
        raise InputError(
            f"{sheet.source}{where}: {error}.",
            "Correct the header, or name the columns in order with --columns, such as "
            "label,N,C,H,W,K,R,S,stride,pad (- ignores a column).",
        ) from error
    found = gather(_sheet_entries(sheet, fields), sheet.source)
    if fields.kind == "conv" and "N" not in fields.positions:
        found.notes.append("No column gives the batch size, so N is 1.")
    if fields.kind == "conv" and not fields.positions.keys() & {"pad", "ph", "pw"}:
        found.notes.append("No column gives the padding, so it is 0.")
    if "dtype_a" in fields.positions and any(each.dtype is None for each in found.shapes):
        found.notes.append("Where the operands' types differ or are not known, no dtype is given.")
    if fields.ignored:
        names = [name if name.isprintable() else quoted(name) for name in fields.ignored]
        found.notes.append(f"Ignored columns: {', '.join(names)}.")
    return found


def _sheet_entries(sheet: Sheet, fields: Fields) -> Iterator[Listed | Skipped]:
    for row in sheet.rows:
        try:
            sheet.check(row)
            yield read_entry(fields, row.cells, sheet.whole)
        except ValueError as error:
            yield Skipped(row.line, str(error))


def _nothing_usable(source: str, skipped: list[Skipped]) -> InputError:
    first_lines: dict[str, int] = {}
    for item in skipped:
        first_lines.setdefault(item.reason, item.line)
    reasons = [f"\n  line {line}: {reason}" for reason, line in list(first_lines.items())[:10]]
    tally = f" Skipped lines: {len(skipped):,}." if skipped else ""
    return InputError(
        f"{source}: no usable shape was found.{tally}{''.join(reasons)}",
        "Correct the file or, if it was misread, give --format or --columns.",
    )
