"""Works out what each column but the arms' holds: a shape's name, a size, a setting or a result."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from tunecamp.readers.numbers import is_numeric
from tunecamp.readers.sheet import CsvRow, Sheet
from tunecamp.readers.text import fold
from tunecamp.readers.timings.units import MISSING, is_value, measure_in, words_of

DISPATCHES: dict[str, Literal["dispatch-hit", "fallback", "forced"]] = {
    "dispatchhit": "dispatch-hit",
    "fallback": "fallback",
    "forced": "forced",
}
UNIT_COLUMNS = ("unit", "units", "metricunit", "timeunit")
METRIC_COLUMNS = ("metric", "metricname", "measure", "quantity")

_REPEATS = ("repeat", "run", "trial", "iteration")
_ROLES = {
    "shape": ("shape", "key", "problem", "mxnxk", "case", "benchmark", "name"),
    "label": ("label", "model", "layer", "source"),
    "count": ("count", "calls"),
    "dispatch": ("dispatch", "mode"),
    "repeat": (*_REPEATS, *(name + end for name in _REPEATS for end in ("id", "index", "idx"))),
}
_ROW_NUMBERS = ("", "id", "index", "idx", "unnamed0")
_RESULT = re.compile(
    r"time\b|latency|speed.?up|slowdown|throughput|flop|torch|cudnn|blas|miopen|\by value"
    r"|\b(?:times|timings?|timestamp|elapsed|gain|improvement|regression|before|after|baseline"
    r"|reference|std|stdd?ev|stderr|sem|variance|iqr|errs?|errors?|diff|difference|change"
    r"|mismatch(?:es)?|rmse|mse|snr|accuracy|efficiency|util|utili[sz]ation|occupancy|mfu)\b"
)
# These words name a result only alone or with an arm's name: `max` and `old_max` are results, but
# `max_seqlen` is not.
_STATISTIC = re.compile(
    r"min|max|mean|avg|average|median|[pq]\d\d+|sd|cv|ci|var|ratio|delta|pct|percent|speed|perf"
    r"|score|cycles|bw|bandwidth|peak|mem|memory|rel|abs|[kmg]i?b|%|δ"
)
_SIZE = re.compile(
    r"\b(?:version|size|len|length|steps?|dims?|threads|num|block|batch|tokens|dtype|limit)\b"
)
_NO_FIELD = re.compile(r"\b(?:ratio|id|index)\b")


def names_result(name: str, arms: Collection[str]) -> bool:
    """Whether a column is named like something that was measured."""
    words = words_of(name)
    measure = measure_in(name)
    if measure and measure.kind == "rate" and measure.base:
        return True
    if measure and measure.base == "s" and (measure.name != "s" or re.search(r"sec|[(\[]s", words)):
        return True
    if _RESULT.search(words):
        return not _SIZE.search(words) or bool(re.search(r"(time|latency|speed.?up)\W*$", words))
    of_arms = {"vs", "over", "to", *re.findall(r"[^\W_]+", words_of(" ".join(arms)))}
    parts = re.findall(r"[^\W_]+|%", words)
    rest = [part for part in parts if not _STATISTIC.fullmatch(part)]
    if rest == parts:
        return len(parts) > 1 and "/" in words and set(parts) <= of_arms
    return set(rest) <= of_arms and not set(parts) <= {"mb", "kb", "gb"}


def counts_rows(name: str, cells: Sequence[str]) -> bool:
    """Whether a column only counts the rows. An index of pandas may as well hold the sizes."""
    if fold(name) not in _ROW_NUMBERS or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = sorted(int(cell[:18]) for cell in cells)
    return all(number == numbers[0] + i for i, number in enumerate(numbers))


class Columns:
    """The positions of a sheet's columns, by what they hold.

    `roles` has the columns with a special meaning, such as the label. `words` has those that hold
    text, and `sizes` those that hold the whole numbers of a shape.
    """

    def __init__(self, sheet: Sheet, arms: Collection[str]) -> None:
        self._sheet, self._arms = sheet, arms
        names = dict(enumerate(map(fold, sheet.header.cells)))
        self._cells = [sheet.distinct(i) for i in names]
        self.roles: dict[str, int] = {}
        for role, known in _ROLES.items():
            found = (i for name in known for i in names if names[i] == name and self._fits(role, i))
            if (column := next(found, None)) is not None:
                self.roles[role] = column
        rest = [i for i in names if i not in self.roles.values()]
        self.words = [i for i in rest if self._holds_words(i)]
        first = next((i for i in names if names[i] or self._cells[i]), None)
        if "shape" not in self.roles and self.words[:1] == [first]:
            self.roles["shape"] = self.words.pop(0)
        self.sizes = [i for i in rest if self._holds_sizes(i)]
        self.settings = [i for i in rest if i in self.words or self._holds_settings(i)]
        """Rows that differ in one of these are different shapes."""
        if "count" in self.roles and "repeat" not in self.roles:
            self.settings.append(self.roles["count"])

    def cell(self, row: CsvRow, role: str) -> str:
        """The row's cell in the column that has this role, or an empty one if no column has."""
        return row[self.roles[role]] if role in self.roles else ""

    def _fits(self, role: str, column: int) -> bool:
        return role != "dispatch" or all(fold(cell) in DISPATCHES for cell in self._cells[column])

    def _holds_words(self, column: int) -> bool:
        cells = [cell for cell in self._cells[column] if cell.lower() not in MISSING]
        if self._holds_results(column) and any(is_value(cell.split()[0]) for cell in cells):
            return False
        return any(not is_numeric(cell.rstrip("%x×")) for cell in cells)

    def _holds_results(self, column: int) -> bool:
        return names_result(self._sheet.header[column], self._arms)

    def _holds_sizes(self, column: int) -> bool:
        """Whether the column is a size. A result never is, or a region could be "speed-up > 1"."""
        name = self._sheet.header[column]
        if fold(name) in _ROW_NUMBERS or _NO_FIELD.search(words_of(name)):
            return False
        return self._sheet.are_whole(self._cells[column]) and not self._holds_results(column)

    def _holds_settings(self, column: int) -> bool:
        """Whether rows that differ in this column are different shapes.

        Fractions may be a setting such as a sparsity, or they may be one more arm's times. Merging
        rows that differ in them could hide a regression, so they count as times only if a column
        numbers the repeats and the values seldom recur.
        """
        recur = 2 * len(self._cells[column]) <= len(self._sheet.rows)
        if self._holds_results(column):
            # A size may have a unit of time too, as `window_ms` does. Measured times seldom recur.
            words = words_of(self._sheet.header[column])
            only_unit = not _RESULT.search(words) and names_result(words.split()[-1], ())
            only_unit = only_unit and not any(map(_STATISTIC.fullmatch, words.split()))
            return only_unit and recur and self._sheet.are_whole(self._cells[column])
        return column in self.sizes or recur or "repeat" not in self.roles
