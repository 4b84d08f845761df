"""Reads the arms' cells as numbers in one unit, and settles whether more or less is better."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tunecamp.errors import InputError
from tunecamp.files import quoted
from tunecamp.readers.sheet import Sheet
from tunecamp.readers.timings.cells import Cell, TimingEntry
from tunecamp.readers.timings.sections import TimingSection
from tunecamp.readers.timings.units import Measure, has_quantity, measure_in, split_value

_SMALLEST, _LARGEST = 1e-15, 1e18


@dataclass(frozen=True)
class Values:
    """The numbers of all entries, converted to one unit."""

    numbers: list[dict[str, float]]
    """Each entry's numbers, by role."""
    higher_is_better: bool
    unit: str | None
    """The unit to show, or None for times that stand as the file gives them."""
    notes: list[str]


@dataclass(frozen=True)
class _Reading:
    """One cell's number, with the quantity that it measures."""

    role: str
    cell: Cell
    section: TimingSection
    number: float
    measure: Measure | None
    has_own_unit: bool


def read_values(
    entries: Sequence[TimingEntry], context: Sequence[str], better: str | None
) -> Values:
    """The entries' numbers. Raises InputError if they cannot be compared with each other.

    `context` is the file's name followed by its lines of text, and `better` is the value of
    --better.
    """
    rows = [[_read(role, cell, e.section) for role, cell in e.cells.items()] for e in entries]
    kinds = {(r.role, r.measure, r.section, r.has_own_unit): r for row in rows for r in row}
    samples = list(kinds.values())
    _check_comparable(samples, better)
    higher = better == "higher" if better else _higher_is_better(samples, context)
    units = list(dict.fromkeys(r.measure for r in samples if r.measure and r.measure.base))
    scale = units[0].scale if units else 1.0
    numbers = [{r.role: r.number * _factor(r.measure, scale) for r in row} for row in rows]
    if not better and not any(reading.measure for reading in samples):
        _check_speedups(entries, numbers)
    converted = any(unit.scale != scale for unit in units)
    shown = higher or converted or any(reading.has_own_unit for reading in samples)
    notes = [f"The values were converted to {units[0].name}."] if converted else []
    return Values(numbers, higher, units[0].name if units and shown else None, notes)


def row_error(sheet: Sheet, line: int, cause: str) -> InputError:
    """The error for a row that cannot be read."""
    return InputError(
        f"{sheet.source}:{line}: {cause}.",
        "Correct that line. Times and rates are positive numbers; leave a missing one empty.",
    )


def _unclear(section: TimingSection, cause: str) -> InputError:
    """The error for a file that leaves open whether lower or higher values are better."""
    advice = "Give --better lower if these are times, or --better higher if they are rates."
    return InputError(f"{section.sheet.where}: {cause}", advice)


def _factor(measure: Measure | None, scale: float) -> float:
    """What to multiply a value by, to bring it to the unit that has this scale."""
    return measure.scale / scale if measure and measure.base else 1.0


def _read(role: str, cell: Cell, section: TimingSection) -> _Reading:
    text, own_unit = split_value(cell.text) or (cell.text, "")
    try:
        number = section.sheet.number(text)
    except ValueError as error:
        raise row_error(section.sheet, cell.line, f"{cell.column}: {error}") from error
    if not _SMALLEST < number < _LARGEST:
        cause = f"{cell.column}: {quoted(cell.text)} cannot be a time or a rate"
        raise row_error(section.sheet, cell.line, cause)
    found = [measure_in(each) for each in (own_unit, cell.unit, cell.column, cell.metric) if each]
    if cell.unit and not measure_in(cell.unit):
        found.insert(1, Measure("other", cell.unit, cell.unit))
    said, above = [measure for measure in found if measure], section.stated_measure
    # The unit nearest to the value counts. A heading gives the unit only if nothing nearer names
    # another kind of quantity.
    measure = next((each for each in said if each.base), said[0] if said else above)
    if measure and above and not measure.base and measure.kind == above.kind:
        measure = above
    return _Reading(role, cell, section, number, measure, bool(own_unit))


def _check_comparable(samples: Sequence[_Reading], better: str | None) -> None:
    """Refuses values of different quantities, and values that lack a unit where one is needed."""
    known = [(reading, reading.measure) for reading in samples if reading.measure]
    distinct = {(reading.role, measure): reading for reading, measure in known}
    for (role, one), first in distinct.items():
        for (other_role, other), second in distinct.items():
            bases_differ = one.base and other.base and one.base != other.base
            if bases_differ or (one.kind != other.kind and (role == other_role or not better)):
                raise _mixed_metrics_error(first, second, f"{one.name} and {other.name}")
    bare = [r for r in samples if not (r.measure and r.measure.base)]
    scales = {measure.scale for _, measure in known if measure.base}
    if bare and (len(scales) > 1 or any(reading.has_own_unit for reading in samples)):
        cell = bare[0].cell
        raise InputError(
            f"{bare[0].section.sheet.source}:{cell.line}: {cell.column}: {quoted(cell.text)} has "
            "no unit, while other values have one.",
            "Add the unit to that value, or to the name of its column.",
        )


def _mixed_metrics_error(first: _Reading, second: _Reading, what: str) -> InputError:
    """The error for two values of different quantities, with the option that selects one."""
    sheet, lines = first.section.sheet, f"lines {first.cell.line} and {second.cell.line}"
    row = next(row for row in sheet.rows if row.line == first.cell.line)
    by_row = (first.cell.metric, first.cell.unit) != (second.cell.metric, second.cell.unit)
    value = first.cell.metric if first.cell.metric != second.cell.metric else first.cell.unit
    if by_row and value in row.cells:
        column = sheet.header[row.cells.index(value)]
        return InputError(
            f"{sheet.source}: the column '{column}' mixes metrics: {lines} give {what}.",
            f"Choose the rows of one metric, as in --where '{column}={value}'.",
        )
    if first.section is not second.section:
        return InputError(
            f"{sheet.source}: the sections mix metrics: {lines} give {what}.",
            "Choose the sections of one metric with --section.",
        )
    return InputError(
        f"{sheet.source}: the values mix metrics, with units that cannot be converted: {what} "
        f"('{first.cell.column}' on line {first.cell.line}, '{second.cell.column}' on line "
        f"{second.cell.line}).",
        "Compare columns of one metric. If their names mislead, give --better lower or higher.",
    )


def _higher_is_better(samples: Sequence[_Reading], context: Sequence[str]) -> bool:
    """Whether the values are rates. They are times unless something in the file says otherwise.

    Raises InputError if the file leaves that in doubt.
    """
    named = {reading.role for reading in samples if reading.measure}
    # One arm may well be called `mem_efficient`. If both names have such a word, it is the metric.
    doubtful = [r for r in samples if r.measure and r.measure.kind == "other"]
    for reading in doubtful:
        if len(named) > 1 or (reading.measure and reading.measure.base):
            what = reading.cell.unit or reading.cell.metric or reading.cell.column
            raise _unclear(
                reading.section,
                f"'{what}' is named like neither a time nor a rate, so it "
                "is not clear whether lower or higher is better.",
            )
    silent = [reading for reading in samples if not reading.measure or reading in doubtful]
    rates = [r for r in samples if r.measure and r.measure.kind == "rate"]
    if rates and silent:
        raise _unclear(
            silent[0].section,
            f"'{rates[0].cell.column}' on line {rates[0].cell.line} is "
            f"named like a rate, where higher is better, but '{silent[0].cell.column}' on line "
            f"{silent[0].cell.line} has no unit.",
        )
    timed = {reading.section for reading in samples if reading not in silent}
    for section in dict.fromkeys(r.section for r in silent if r.section not in timed):
        _check_unitless(section, context)
    return bool(rates)


def _check_unitless(section: TimingSection, context: Sequence[str]) -> None:
    """Refuses values without a unit if the file's name or text suggests that they are no times."""
    texts = (text for text in context if not has_quantity(text))
    mentioned = {text: measure for text in texts if (measure := measure_in(text))}
    for text, measure in mentioned.items():
        memory = text in section.titles and re.search(r"\bmemory (usage|use)|peak mem", text, re.I)
        if measure.kind == "rate" or memory:
            raise _unclear(
                section,
                f"the columns have no unit, and {quoted(text)} suggests that they "
                "are not times. For a rate, such as a throughput, higher is better.",
            )
    file_name = mentioned.get(context[0])
    if section.from_triton and not (file_name and file_name.kind == "time"):
        raise _unclear(
            section,
            "this report of Triton's gives no unit, so its values may be times, "
            "where lower is better, or rates such as a throughput, where higher is better.",
        )


def _check_speedups(entries: Sequence[TimingEntry], numbers: Sequence[Mapping[str, float]]) -> None:
    """Refuses values without a unit if a column of speed-ups suggests that they are rates.

    For rates, the speed-up is the candidate's value over the baseline's.
    """
    fits: dict[str, list[bool]] = {}
    ratios = [row["candidate"] / row["baseline"] if "candidate" in row else 1.0 for row in numbers]
    # Some write a gain in time as a negative percentage, so only positive gains show anything.
    gains = sum(map(math.log, ratios)) > 0
    pattern = re.compile(r"speed.?up" + ("|gain|improve|uplift" if gains else ""), re.IGNORECASE)
    for entry, ratio in zip(entries, ratios, strict=True):
        for (name, _), cell in entry.described.items():
            if abs(math.log(ratio)) > 0.03 and pattern.search(name):
                with suppress(ValueError):
                    stated = entry.section.sheet.number(cell.rstrip("x×% "))
                    stated = 1 + stated / 100 if gains and "%" in name + cell else stated
                    fits.setdefault(name, []).append(math.isclose(stated, ratio, rel_tol=0.02))
    for name, rows in fits.items():
        if all(rows):
            raise _unclear(
                entries[0].section,
                f"the columns have no unit, and '{name}' is the "
                "candidate over the baseline, as it would be for rates, where higher is better.",
            )
