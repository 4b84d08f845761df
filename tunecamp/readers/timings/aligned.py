"""Finds tables lined up with spaces, as pandas, Triton and tabulate print them."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

from tunecamp.errors import InputError
from tunecamp.readers.numbers import is_numeric
from tunecamp.readers.sheet import MAX_COLUMNS, CsvRow
from tunecamp.readers.timings.table import TextLine, TimingTable
from tunecamp.readers.timings.units import MISSING, has_unit, is_value, measure_in, without_unit

_GAP = re.compile(r"\S {2,}\S")
_TWO_NUMBERS = re.compile(r"(?:^| )[-+]?[\d.]+ +[-+]?[\d.]+$| {2}")
_MAX_LINE_CHARS = 20 * MAX_COLUMNS


@dataclass
class _Block:
    """The lines of one table, before they are cut into cells."""

    header: TextLine
    index_names: TextLine | None
    """The header's second line, if any, which has the names of pandas's index or else units."""
    above: list[TextLine]
    rows: list[TextLine] = field(default_factory=list)
    between: list[TextLine] = field(default_factory=list)


def find_tables(lines: Sequence[str], source: str, arms: Sequence[str]) -> list[TimingTable]:
    """The tables in the lines. The names of the baseline and the candidate help to find headers."""
    tables: list[TimingTable] = []
    wrapped = False
    for block in _blocks(lines, arms):
        table = _table(block)
        if table is None and (wrapped or _names_arms(block.header.text, arms)):
            raise InputError(
                f"{source}:{block.header.line}: the rows of this table do not line up with its "
                "header, so it is not clear which column a value is in.",
                "Keep the spacing as it was printed and remove other output, or save it as CSV.",
            )
        if table is None:
            continue
        if wrapped:
            _join(tables[-1], table, source)
        else:
            tables.append(table)
        wrapped = any(line.text.endswith(" \\") for line in (block.header, *block.rows))
    if wrapped:
        raise _broken_wrap(source, tables[-1])
    return tables


def _blocks(lines: Sequence[str], arms: Sequence[str]) -> list[_Block]:
    """Sorts the lines into headers, rows and other text, and gathers them table by table."""
    numbered = enumerate(lines, 1)
    texts = [TextLine(n, line[:_MAX_LINE_CHARS].rstrip().expandtabs()) for n, line in numbered]
    texts = [text for text in texts if text.text]
    blocks: list[_Block] = []
    pending: list[TextLine] = []
    position = 0
    while position < len(texts):
        line, *ahead = texts[position : position + 3]
        position += 1
        index_names = ahead.pop(0) if _has_index_names(line, ahead, arms) else None
        if ahead and _is_header(line.text, ahead[0].text, arms):
            header = TextLine(line.line, re.sub(r"^(\s*)#", r"\1 ", line.text))
            blocks.append(_Block(header, index_names, pending))
            position, pending = position + bool(index_names), []
        elif blocks and _is_row(line.text, blocks[-1].header.text, not pending):
            blocks[-1].between += pending
            blocks[-1].rows.append(line)
            pending = []
        else:
            pending.append(line)
    if blocks:
        blocks[-1].between += pending
    return blocks


def _count_values(line: str) -> int:
    """How many words of the line are values, or stand for missing ones."""
    return sum(is_value(word) or word.lower() in (*MISSING, "...") for word in line.split())


def _names_arms(line: str, arms: Sequence[str]) -> bool:
    """Whether the line has the name of every arm, with or without its unit."""
    words = " ".join(re.findall(r"[^\W_]+", line.casefold()))
    stems = (re.findall(r"[^\W_]+", without_unit(arm).casefold()) for arm in arms)
    return all(re.search(rf"\b{' ?'.join(stem)}\b", words) for stem in stems)


def _is_header(line: str, following: str, arms: Sequence[str]) -> bool:
    """Whether the line is a header for the line that follows it."""
    if line.endswith(":") or not _is_row(following, line, False):
        return False
    if _names_arms(line, arms) and not is_value(line.split()[-1].strip("()")):
        more_values = _count_values(following) > _count_values(line) + 1
        return more_values or not _names_arms(following, arms)
    words = line.split()
    names = re.split(" {2,}", line.strip())
    # A name may have a number inside it, as "Triton 3.4 (ms)" does.
    ends = [name.split()[-1] for name in names] if len(names) > 1 or line[0] == " " else words
    if any(map(is_value, (*names, *ends))) or "NaN" in ends or line.lstrip().startswith("#"):
        return _names_arms(line, arms) and any(is_value(arm.split()[-1]) for arm in arms)
    lined_up = len(names) > 1 or line.startswith("  ") or len(words) == len(following.split())
    return lined_up and len(set(names)) == len(names) and not all("=" in word for word in words)


def _has_index_names(line: TextLine, ahead: Sequence[TextLine], arms: Sequence[str]) -> bool:
    """Whether the next line is pandas's short line of index names, or a line of units."""
    if len(ahead) < 2 or _count_values(ahead[0].text) or _names_arms(ahead[0].text, arms):
        return False
    if _holds_units(ahead[0].text):
        return _is_header(line.text, ahead[1].text, arms)
    header, names, row = (text.text.removesuffix("\\").rstrip() for text in (line, *ahead))
    return (
        "  " in header
        and ahead[1].line == line.line + 2
        and len(names) < len(header) == len(row)
        and _is_header(line.text, row, arms)
    )


def _holds_units(line: str) -> bool:
    return line.startswith(" ") and all(map(has_unit, line.split()))


def _is_row(line: str, header: str, under_a_row: bool) -> bool:
    """Whether the line can be a row under the header. Less is asked directly under another row."""
    if line.endswith(":") or line.lstrip().startswith("#"):
        return False
    if _GAP.search(line):
        return under_a_row or _count_values(line) > 0
    words, names = len(_words(line)), len(_words(header))
    if under_a_row and words == names and _count_values(line):
        return True
    return _count_values(line) >= min(2, words - 1) > 0 and abs(words - names) <= 1


def _words(line: str) -> list[str]:
    """The words of a line. A unit in brackets stays with the name before it."""
    words: list[str] = []
    for word in next(csv.reader([" ".join(line.split())], delimiter=" "), []):
        if words and word[:1] in ("(", "[") and (word == "()" or measure_in(word)):
            words[-1] += " " + word
        else:
            words.append(word)
    return words


def _table(block: _Block) -> TimingTable | None:
    """Cuts a block's lines into cells. Returns None if they do not form columns."""
    lines = [line.text.removesuffix("\\").rstrip() for line in (block.header, *block.rows)]
    index_names = block.index_names.text if block.index_names else ""
    if index_names and not _holds_units(index_names):
        # A pivot table has the name of its columns' axis above the names of its index.
        lines[0] = re.sub(r"^\S+( \S+)*(?=  )|^\S+", lambda name: " " * len(name[0]), lines[0])
    grid = _by_position(lines, index_names) or _by_spaces(lines)
    if grid is None or not block.rows:
        return None
    # tabulate's reStructuredText style marks an empty name with two dots.
    names = tuple("" if name == ".." else name for name in grid[0])
    rows = [CsvRow(at.line, tuple(cells)) for at, cells in zip(block.rows, grid[1:], strict=True)]
    ends = {row.line + 1 for row in rows}
    between = [
        replace(text, may_be_row=text.line in ends and _may_be_row(text.text, names))
        for text in block.between
    ]
    title = block.above[-1] if block.above else TextLine(0, "")
    titled = title.text.endswith(":") and title.line == block.header.line - 1
    # perf_report prints a title and an index, and its sizes are floats.
    from_triton = not names[0] and (titled or all(row[1].endswith(".0") for row in rows))
    body: list[CsvRow | TextLine] = [*rows, *between]
    body.sort(key=lambda item: item.line)
    return TimingTable(CsvRow(block.header.line, names), block.above, body, from_triton)


def _may_be_row(line: str, names: Sequence[str]) -> bool:
    return is_value(line.split()[-1]) or len(line.split()) == len(names)


def _by_position(lines: Sequence[str], index_names: str) -> list[list[str]] | None:
    """Cuts the lines wherever all of them have a space. Returns None if that gives no columns."""
    width = max(map(len, lines))
    padded = [line.ljust(width) for line in (*lines, index_names)]
    used = "".join("x" if "".join(chars).strip() else " " for chars in zip(*padded, strict=False))
    spans = [match.span() for match in re.finditer("x+", used)]
    spans = _joined_spans(spans, lines, index_names) if len(spans) <= MAX_COLUMNS else []
    grid = [[line[start:end].strip() for start, end in spans] for line in lines]
    for i, (start, end) in enumerate(spans):
        grid[0][i] = f"{grid[0][i]} {index_names[start:end].strip()}".strip()
        # pandas prints a value of an outer index level only where it changes.
        if not lines[0][:end].strip():
            for above, row in pairwise(grid[1:]):
                row[i] = row[i] or (above[i] if any(row[i + 1 : i + 2]) else "")
    return grid if _are_columns(grid, lines) else None


def _are_columns(grid: Sequence[Sequence[str]], lines: Sequence[str]) -> bool:
    """Whether the cuts gave real columns, and not spaces that the lines share by chance."""
    names, *rows = grid
    named = [bool(name) for name in names]
    if len(names) < 2 or named != sorted(named):
        return False
    if any(_TWO_NUMBERS.search(cell) for row in rows for cell in row):
        return False
    columns = list(zip(*grid, strict=True))
    word_counts = [{len(cell.split()) for cell in column} for column in columns]
    if all(len(counts) == 1 for counts in word_counts):
        return all(counts == {1} for counts in word_counts) or all(map(_GAP.search, lines))
    filled = all(any(column[1:]) for column in columns)
    return filled or (named[0] and all(map(_GAP.search, lines)))


def _joined_spans(
    spans: list[tuple[int, int]], lines: Sequence[str], index_names: str
) -> list[tuple[int, int]]:
    """Undoes the cuts at a single space within a name, or within every value of a column."""

    def cells(span: tuple[int, int]) -> list[str]:
        return [cell for line in lines[1:] if (cell := line[span[0] : span[1]].strip())]

    def name(span: tuple[int, int]) -> str:
        return index_names[span[0] : span[1]].strip() or lines[0][span[0] : span[1]].strip()

    joined: list[tuple[int, int]] = []
    for i, span in enumerate(spans):
        if not joined or span[0] - joined[-1][1] > 1:
            joined.append(span)
            continue
        left, values = joined[-1], cells(span)
        # A word with no values under it begins the next name, if one follows closely.
        close = takewhile(lambda pair: pair[1][0] - pair[0][1] == 1, pairwise(spans[i:]))
        begins_a_name = not values and any(cells(following) for _, following in close)
        right_aligned = len({len(line[left[0] : left[1]].rstrip()) for line in lines}) == 1
        is_index = len(joined) == 1 and not name(left) and all(map(is_numeric, cells(left)))
        if not cells(left):
            continues = True
        elif not values:
            continues = not (begins_a_name and right_aligned)
        else:
            units = all(not is_value(cell) and is_value(f"1 {cell}") for cell in values)
            continues = units or not name(span) or not (name(left) or is_index)
        if continues:
            joined[-1] = (left[0], span[1])
        else:
            joined.append(span)
    return joined


def _by_spaces(lines: Sequence[str]) -> list[list[str]] | None:
    """Cuts lines that are not lined up at their spaces, if every row then has all its cells."""
    for grid in ([_words(line) for line in lines], [re.split(" {2,}", s.strip()) for s in lines]):
        widths = {len(row) for row in grid[1:]}
        if widths == {len(grid[0])} and len(grid[0]) > 1:
            return grid
        counts = [row[0] for row in grid[1:]] == [str(n) for n in range(len(grid) - 1)]
        if widths == {len(grid[0]) + 1} and counts:
            return [["", *grid[0]], *grid[1:]]
    return None


def _join(table: TimingTable, rest: TimingTable, source: str) -> None:
    """Adds the columns that pandas moved to a block of their own, after the same index."""
    if len(table.rows) != len(rest.rows):
        raise _broken_wrap(source, table)
    pairs = [(table.header, rest.header), *zip(table.rows, rest.rows, strict=True)]
    shared = 0
    while shared < len(rest.header.cells) and all(a[shared] == b[shared] for a, b in pairs):
        shared += 1
    if not shared and not table.header[0]:
        raise _broken_wrap(source, table)
    table.header, *rows = (CsvRow(a.line, a.cells + b.cells[shared:]) for a, b in pairs)
    table.body = [*rows, *(item for item in rest.body if isinstance(item, TextLine))]


def _broken_wrap(source: str, table: TimingTable) -> InputError:
    return InputError(
        f"{source}:{table.header.line}: pandas wrapped this table, and the rest of its columns "
        "is missing or has other rows.",
        "Print it with to_string(), or save it with to_csv().",
    )
