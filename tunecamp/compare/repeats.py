"""Runs the repeats of a comparison.

In each repeat, the baseline is timed against every *rival*: the candidate, the reference, and the
control, which is the baseline itself.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tunecamp.bench import Batch, Bench
from tunecamp.compare.plan import PlannedShape
from tunecamp.compare.shape_rows import ShapeRows, observe
from tunecamp.compare.status import is_close_call
from tunecamp.jobs import Job
from tunecamp.judge.noise import BANDS
from tunecamp.progress import Progress
from tunecamp.runners.paired import PairedRunner
from tunecamp.settings import Rule

_ENOUGH_CONTROLS = 30
"""Each latency band needs this many controls. That is fewer than in a campaign: nearly every repeat
must clear the noise floor, so the floor need not be as exact.
"""
_CLOSE_CALL_FACTOR = 4
"""A shape that is too close to call gets this many times the usual repeats."""


@dataclass(frozen=True)
class ComparisonRepeats:
    """Measures the planned shapes in repeats, with further repeats for the close calls."""

    bench: Bench
    pairs: Mapping[str, PairedRunner]
    """For each rival, the runner that pairs it with the baseline. The `control` comes first."""
    rounds: int
    rule: Rule
    band: float
    """The relative change below which a shape is neutral. It is not a latency band."""
    progress: Progress

    def run(self, shapes: Sequence[PlannedShape]) -> list[ShapeRows]:
        """Compiles and measures the shapes, and returns each one's rows."""
        measured = [ShapeRows(shape) for shape in shapes]
        self.progress.begin("Compile", len(self.pairs))
        for rival, pair in self.pairs.items():
            list(pair.compiled(list(filter(None, (self._job(rival, each) for each in shapes)))))
            self.progress.advance()
        self.bench.repeat(range(self.rule.repeats), partial(self._usual_repeat, measured))
        # A shape can be much noisier than its latency band: a few repeats can agree by luck, or an
        # odd slow one can hide a change. Close calls get all their further repeats before they are
        # judged again, since stopping at the first verdict would favour false ones.
        usable, observed, _ = observe(measured)
        close = list(itertools.compress(usable, (is_close_call(o, self.band) for o in observed)))
        more = range(self.rule.repeats, _CLOSE_CALL_FACTOR * self.rule.repeats if close else 0)
        self.bench.repeat(more, partial(self._further_repeat, close, more.stop))
        return measured

    def _usual_repeat(self, measured: Sequence[ShapeRows], repeat: int) -> Iterator[Batch]:
        """Yields the batches of one repeat: every rival on every shape, then any extra controls."""
        self.progress.begin(f"Repeat {repeat + 1} of {self.rule.repeats}", len(measured))
        for shape in measured:
            for rival in self.pairs:
                yield from self._measure(rival, shape, repeat, 0)
            self.progress.advance()
        # One control for each shape is too few in a band that has few shapes.
        wanted = math.ceil(min(self.rule.controls, _ENOUGH_CONTROLS) / self.rule.repeats)
        for band in BANDS:
            members = [shape for shape in measured if shape.band == band]
            more = itertools.islice(itertools.cycle(members), max(0, wanted - len(members)))
            for serial, shape in enumerate(more, 1):
                yield from self._measure("control", shape, repeat, serial)

    def _further_repeat(
        self, close: Sequence[ShapeRows], total: int, repeat: int
    ) -> Iterator[Batch]:
        """Yields the batches of one more repeat of the candidate on the close calls."""
        self.progress.begin(f"Close calls, repeat {repeat + 1} of {total}", len(close))
        for shape in close:
            yield from self._measure("candidate", shape, repeat, 0)
            self.progress.advance()

    def _measure(self, rival: str, shape: ShapeRows, repeat: int, serial: int) -> Iterator[Batch]:
        """Yields a batch with the rival's job, and adds its row once the bench has measured it.

        It yields nothing if the rival or the baseline has already failed on the shape.
        """
        job = self._job(rival, shape.planned)
        if job is not None and not shape.baseline_failure and not shape.failure(rival):
            jobs = [replace(job, repeat=repeat, serial=serial, band=shape.band)]
            yield Batch(rival, jobs)
            shape.rows[rival] += self.bench.measure(rival, jobs).values()

    def _job(self, rival: str, shape: PlannedShape) -> Job | None:
        """The job that pairs the rival with the baseline, or None if the rival has no call."""
        baseline, pair = shape.calls["baseline"], self.pairs[rival]
        if rival == "control":
            return pair.job("control", baseline, baseline, self.rounds)
        call = shape.calls.get(rival)
        return None if call is None else pair.job("confirm", call, baseline, self.rounds)
