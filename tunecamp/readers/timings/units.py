"""Works out from a column's name, a cell or a heading which quantity was measured."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tunecamp.readers.numbers import is_numeric
from tunecamp.readers.text import by_spelling, half_width

MISSING = ("", "-", "–", "—", "n/a", "na", "<na>", "#n/a", "nan", "null", "none")

_SECONDS = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_FRACTIONS = {"": "", **by_spelling(m="m milli", u="u micro", n="n nano")}
_PREFIXES = {
    "": 1.0,
    **{letter: 1000.0**power for power, letter in enumerate("kmgtp", 1)},
    **{letter + "i": 1024.0**power for power, letter in enumerate("kmgtp", 1)},
}
_TIME_UNIT = r"(?P<fraction>milli|micro|nano|[mun]|)(?:seconds?|secs?|s)"
_COUNTED = r"flop|op|byte|bit|b|token|tok|sample|image|img|item|iter|it|req|request|element|elem"
_PREFIX = r"(?:(?P<prefix>[kmgtp]i?) ?)?"
_RATES = [
    re.compile(pattern)
    for pattern in (
        rf"\b{_PREFIX}(?P<noun>{_COUNTED})s?(?: ?/ ?| ?per ?){_TIME_UNIT}\b",
        rf"(?P<noun>\b[a-z]+|)(?: ?/ ?| ?\bper ?){_TIME_UNIT}\b",
        rf"\b{_PREFIX}(?P<noun>{_COUNTED})s? (?:s|sec)\b",
        r"\b(?P<prefix>[kmgtp]i?)(?P<noun>b|bit)p?s\b",
        r"(?P<prefix>[kmgtp])?(?P<noun>flop)(?:s|\b)",
        r"\b(?P<prefix>[kmgtp])(?P<noun>op)s\b",
        r"\b(?P<noun>[qrtfis]ps|iops|[kmg]?hz)\b",
    )
]
# A lone "s" is a unit only at the end of a name, in brackets, or in a form such as s/it.
_TIME = re.compile(rf"(?<![a-z'])(?!s\b(?! ?(?:$|[)\]/]|per\b))){_TIME_UNIT}\b")
_SIZE_UNIT = re.compile(r"\b(?:[kmgt]i?b|bytes)\b")
_RATE_WORD = re.compile(
    r"throughput|bandwidth|goodput|speed.?up|per.?sec|(?:/ ?|\bper )(?:min|minute|h|hr|hour)\b"
    r"|\b(?:thr?pu?t|tput|mfu|(?:alg|bus)bw|(?:higher|more|larger|bigger) (?:is |= ?)?better)\b|↑"
    r"|吞吐|带宽"
)
_TIME_WORD = re.compile(
    r"time\b|\b(?:times|timings?|latency|latencies|elapsed|duration|cycles"
    r"|(?:lower|less|smaller) (?:is |= ?)?better)\b|↓"
)
_OTHER_WORD = re.compile(
    r"\b(?:mem|memory|vram|accuracy|score|util|utili[sz]ation|efficiency|occupancy|err|error|std"
    r"|stdd?ev|percent|pct|perf|performance|speed|bw|ops|tf|ratio|rate|gain|tokens|toks"
    r"|normali[sz]ed|relative|power|watts|energy|joules)\b|%|[(\[](?:[x×w]|m?j)[)\]]"
)
_CELL = re.compile(
    r"(?P<number>[-+]?[.,]?\d[\d.,'\u2019\s]*?(?:[eE][-+]?\d+)?)\s*"
    r"(?P<unit>(?:[^\W\d]|[%×])(?:[^\W\d]|/)*)?"
    r"(?:\s*(?:±|\+/?-)\s*[\d.,]+\s*(?P<shared>[^\W\d](?:[^\W\d]|/)*)?%?)?"
    r"(?:\s*\([-+±]?[\d.,]+\s*[x×%]?\))?"
)


@dataclass(frozen=True)
class Measure:
    """A kind of quantity and its unit, which is `scale` times the `base` unit.

    Less is better for a time, and more for a rate. For any other quantity that is not known.
    """

    kind: Literal["time", "rate", "other"]
    name: str
    """The unit, or the word that showed the kind."""
    base: str | None = None
    """The unit without its prefix, or None if no unit is stated. Equal bases can be converted."""
    scale: float = 1.0


def words_of(text: str) -> str:
    """The text in lower case, with spaces between the words of camelCase and snake_case names."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|_", " ", half_width(text[:300]))
    # A capital prefix with a small b is the usual spelling of bits.
    return re.sub(r"\b([KMGT])b(?=/|ps)", r"\1bit", text).casefold().replace("μ", "u")


@lru_cache(maxsize=1024)
def measure_in(text: str) -> Measure | None:
    """The quantity that a name or a unit stands for, if any.

    A stated unit counts for more than a word, so `bandwidth_test (ms)` is a time.
    """
    words = words_of(text)
    for pattern in _RATES:
        if rate := pattern.search(words):
            return _rate(rate)
    if times := list(_TIME.finditer(words)):
        fraction = _FRACTIONS[times[-1]["fraction"]]
        return Measure("time", fraction + "s", "s", _SECONDS[fraction])
    if word := _RATE_WORD.search(words):
        return Measure("rate", word[0])
    if size := _SIZE_UNIT.search(words):
        return Measure("other", size[0].upper(), size[0])
    if word := _TIME_WORD.search(words):
        return Measure("time", word[0], "cycles" if word[0] == "cycles" else None)
    word = _OTHER_WORD.search(words)
    return Measure("other", word[0]) if word else None


def has_unit(text: str) -> bool:
    """Whether the text states a unit, and does not merely name a kind of quantity."""
    measure = measure_in(text)
    return bool(measure and measure.base)


def measure_in_heading(heading: str) -> Measure | None:
    """The quantity that a heading states outright, if any.

    A mere mention does not count, because "Improve the throughput" may stand above times.
    """
    stated = re.findall(r"[(\[]([^()\[\]]*)[)\]]|\bin (\S+)|(\w+ is better)", heading)
    last = re.split(r"(?<!\d)[-\s]+", heading.rstrip(": "))[-1]
    texts = [*map("".join, stated), "" if re.search(r"(?i)(^|[\W_])s$", last) else last]
    found = [measure_in(text) for text in texts if not has_quantity(text)]
    for measure in filter(None, found):
        if measure.base or "better" in measure.name:
            return measure
    whole = measure_in(heading)
    return whole if whole and whole.kind == "time" and not whole.base else None


def has_quantity(text: str) -> bool:
    """Whether a unit follows a number, as in "peak 989 TFLOPS", and so describes no column."""
    units = re.findall(r"(?<![\w.=-])\d[\d.]* ?([^\W\d][\w/]*)", text)
    return any(map(has_unit, units))


def without_unit(name: str) -> str:
    """The name without its unit: `Triton` for `Triton (GB/s)`, `Triton ()` and `Triton_us`."""
    bracketed = re.fullmatch(r"(.+?)\s*(?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\])", name[:300])
    if bracketed:
        return bracketed[1]
    stem, _, last = name.replace("_", " ").rpartition(" ")
    return stem if stem and has_unit(last) else name


def split_value(cell: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as `12.5`, `12.5 us` or `12.5 ± 0.2 us`."""
    if is_numeric(cell):
        return cell, ""
    match = _CELL.fullmatch(cell) if len(cell) < 80 else None
    if match is None:
        return None
    unit = match["unit"] or match["shared"] or ""
    if unit in ("x", "×"):
        unit = "speed-up"
    return (match["number"].strip(), unit) if not unit or measure_in(unit) else None


def is_value(cell: str) -> bool:
    """Whether the cell is a number, with or without a unit."""
    return split_value(cell) is not None


def _rate(match: re.Match[str]) -> Measure:
    parts = match.groupdict()
    prefix, noun = parts.get("prefix") or "", parts["noun"]
    noun = {"b": "byte", "tok": "token", "img": "image", "iter": "it"}.get(noun, noun)
    scale = _PREFIXES[prefix] / _SECONDS[_FRACTIONS[parts.get("fraction") or ""]]
    name = match[0].strip()
    if noun in ("flop", "op", "byte"):
        name = re.sub(r"^[a-z]+", lambda unit: unit[0].upper().replace("IB", "iB"), name)
    return Measure("rate", name, noun + "/s", scale)
