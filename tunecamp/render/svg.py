"""Draws plots as SVG, for an HTML page or for a file of their own.

Marks carry class names instead of colours. plot.css colours them, and the page changes those
colours in dark mode.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from tunecamp.render.text import printable

_WIDTH, _TOP, _RIGHT, _BOTTOM = 880, 12, 16, 44
_MOST_TICKS = 7


@dataclass(frozen=True)
class Axis:
    """A linear or logarithmic scale from `low` to `high`."""

    title: str
    low: float
    high: float
    log: bool = False
    ticked: bool = True
    """Whether the axis has grid lines and numbers."""

    @classmethod
    def ratios(cls, title: str, values: Iterable[float]) -> Axis:
        """A logarithmic axis that holds all the `values`, which must be positive, with a margin."""
        values = list(values)
        low, high = min(values), max(values)
        margin = max((high / low) ** 0.05, 1.004)
        return cls(title, low / margin, high * margin, log=True)

    def place(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1. A value beyond an end is put there."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        """The round values at which grid lines are drawn."""
        if not self.ticked:
            return []
        if self.log and self.high > 4 * self.low:
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            steps = (1, 2, 3, 5) if self.high < 30 * self.low else (1, 3)
            ticks = [step * 10.0**decade for decade in decades for step in steps]
        else:
            least = (self.high - self.low) / _MOST_TICKS
            unit = 10.0 ** math.floor(math.log10(least))
            step = next(n * unit for n in (1, 2, 5, 10) if n * unit >= least)
            ticks = [n * step for n in range(int(self.low / step), int(self.high / step) + 1)]
        return [tick for tick in ticks if self.low <= tick <= self.high]


class Plot:
    """Two axes with a grid, on which lines, boxes, dots and text are drawn.

    Positions are given in the units of the axes. `height` and the `left` margin, which holds the
    labels, are in pixels. A mark's `kind` is its class in plot.css, and its `tip` appears when the
    pointer rests on it.
    """

    def __init__(self, title: str, x: Axis, y: Axis, height: int = 300, left: int = 64) -> None:
        self.x, self.y = x, y
        self._left, self._bottom = left, height - _BOTTOM
        self._title, self._height = printable(title), height
        self._marks: list[Element] = []
        for tick in x.ticks:
            self.line((tick, y.low), (tick, y.high), "grid")
            self._text(self._px(tick), self._bottom + 16, f"{tick:,.7g}", "middle")
        for tick in y.ticks:
            self.line((x.low, tick), (x.high, tick), "grid")
            self.label(tick, f"{tick:,.7g}")
        self._text((left + _WIDTH - _RIGHT) / 2, height - 8, x.title, "middle")
        middle = (_TOP + self._bottom) / 2
        self._text(14, middle, y.title, "middle").set("transform", f"rotate(-90 14 {middle})")

    def line(self, start: tuple[float, float], end: tuple[float, float], kind: str) -> None:
        """Draws a straight line between two points."""
        (x1, y1), (x2, y2) = ((self._px(x), self._py(y)) for x, y in (start, end))
        self._mark("line", kind, x1=x1, y1=y1, x2=x2, y2=y2)

    def box(
        self, xs: tuple[float, float], ys: tuple[float, float], kind: str, tip: str = ""
    ) -> None:
        """Draws a rectangle, at least a pixel wide and high so that no measurement is invisible."""
        (left, right), (bottom, top) = map(self._px, xs), map(self._py, ys)
        width, height = max(right - left, 1), max(bottom - top, 1)
        self._mark("rect", kind, tip, x=left, y=bottom - height, width=width, height=height)

    def dot(self, x: float, y: float, kind: str, tip: str, radius: float = 3.5) -> None:
        """Draws a circle whose radius is given in pixels."""
        self._mark("circle", kind, tip, cx=self._px(x), cy=self._py(y), r=radius)

    def label(self, y: float, text: str) -> None:
        """Writes text in the left margin, level with `y`."""
        self._text(self._left - 8, self._py(y) + 4, text, "end")

    def value(self, y: float, text: str) -> None:
        """Writes text at the right edge of the plot, level with `y`."""
        self._text(_WIDTH - _RIGHT, self._py(y) + 4, text, "end")

    def to_inline_svg(self) -> str:
        """The plot as an element of an HTML page, which gives it its size and colours."""
        svg = self._root()
        svg.extend(self._marks)
        return tostring(svg, encoding="unicode")

    def to_svg(self) -> str:
        """The plot as an SVG file of its own, on a white background."""
        size = {"width": str(_WIDTH), "height": str(self._height)}
        svg = self._root(xmlns="http://www.w3.org/2000/svg", **size)
        SubElement(svg, "title").text = self._title
        SubElement(svg, "style").text = files(__package__).joinpath("plot.css").read_text("utf-8")
        svg.extend([Element("rect", {"class": "background", **size}), *self._marks])
        return tostring(svg, encoding="unicode") + "\n"

    def _root(self, **more: str) -> Element:
        view = f"0 0 {_WIDTH} {self._height}"
        return Element("svg", {"viewBox": view, "role": "img", "aria-label": self._title, **more})

    def _px(self, x: float) -> float:
        return self._left + self.x.place(x) * (_WIDTH - _RIGHT - self._left)

    def _py(self, y: float) -> float:
        return self._bottom - self.y.place(y) * (self._bottom - _TOP)

    def _mark(self, tag: str, kind: str, tip: str = "", **sizes: float) -> Element:
        mark = Element(tag, {name: f"{size:.1f}" for name, size in sizes.items()})
        mark.set("class", kind)
        self._marks.append(mark)
        if tip:
            SubElement(mark, "title").text = printable(tip)
        return mark

    def _text(self, x: float, y: float, text: str, anchor: str) -> Element:
        mark = self._mark("text", anchor, x=x, y=y)
        mark.text = printable(text)
        return mark
