"""Fresh repeats of candidates, with controls, in a new process for each repeat and stack."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tunecamp.bench.fleet import FleetRig, cards_of
from tunecamp.bench.interface import Job, Rig
from tunecamp.bench.shares import deal
from tunecamp.campaign.workbench import Workbench
from tunecamp.judge.evidence import Evidence
from tunecamp.judge.noise import OWN_CONTROLS, Noise, band_of
from tunecamp.judge.stats import row_gain
from tunecamp.store.row import CONFIRM_STAGES, Key, Row, Stage
from tunecamp.store.state import TUNING_STACK, PlannedEntry, config_id

_PILOT_CONTROLS = 12
_TOP_UPS = 3


class Repeats:
    def __init__(
        self,
        bench: Workbench,
        rigs: Mapping[str, Rig],
        entries: Sequence[PlannedEntry],
        pool: str = "",
    ) -> None:
        """`pool` goes before the names of the bands, which then have controls of their own."""
        self._entries = entries
        self._bench = bench
        self._rigs = rigs
        self._state = state = bench.records.state
        self._rule = state.rule
        by_setup: dict[str, dict[Key, Row]] = {s.setup: {} for s in state.stacks.values()}
        for row in bench.records.rows(CONFIRM_STAGES):
            by_setup[row.setup][row.key] = row
        self._known = {name: by_setup[stack.setup] for name, stack in state.stacks.items()}
        self._pool = pool
        self._bands: dict[tuple[str, str, str | None], str] = {}
        self._repeats = self._evidence().repeats

    def run(self) -> None:
        self._place_in_bands()
        # A failure on a later stack can bring in an entry's next candidate, for all the stacks.
        while waiting := [name for name in self._rigs if self._unfinished(name)]:
            for name in waiting:
                self._confirm_on(name)
        for name in self._rigs:
            self._top_up(name)

    def _place_in_bands(self) -> None:
        """A case keeps one band on every stack and in every run, or one near an edge would lose
        its controls. The donor's time that decides it is taken again if the records lack it."""
        setup, evidence = self._state.tuning.setup, self._evidence()
        known = {row.key: row for row in self._bench.records.rows(["donor"]) if row.setup == setup}
        jobs = [
            Job("donor", entry.family, case, entry.donor)
            for entry in self._entries
            if evidence.contender(entry)
            for case in entry.hold
        ]
        self._bench.measure(TUNING_STACK, self._rigs[TUNING_STACK], jobs, "Check the donor", known)
        for row in known.values():
            if row.status == "ok" and row.time_us:
                self._bands[row.family, row.problem, row.config] = self._pool + band_of(row.time_us)
        for row in self._known[TUNING_STACK].values():
            if row.stage == "confirm" and row.band:
                self._bands[row.family, row.problem, row.donor_config] = row.band

    def _evidence(self) -> Evidence:
        rows = (row for known in self._known.values() for row in known.values())
        return Evidence(self._state, rows, self._rule.repeats)

    def _unfinished(self, stack: str) -> bool:
        if self._state.stacks[stack].rounds is None:
            return True
        return any(self._missing(stack, repeat) for repeat in range(self._repeats))

    def _confirm_on(self, stack: str) -> None:
        rig, repeats = self._rigs[stack], self._repeats
        # A stack's own compiling ends first, or the jobs would lose their random order.
        jobs = self._comparisons(stack, 0)
        if rig.identity.backend != "cpu" and jobs:
            self._bench.progress.begin(f"Compile for '{stack}'", len(jobs))
            for _ in rig.compiled(jobs):
                self._bench.progress.advance()
        if self._state.stacks[stack].rounds is None:
            self._state.stacks[stack].rounds = self._choose_rounds(stack)
            self._bench.records.save()
        self._compile_ahead(stack)
        for repeat in range(repeats):
            if jobs := self._missing(stack, repeat):
                share = math.ceil(self._rule.controls * (repeat + 1) / repeats)
                jobs += self._controls(stack, repeat, share, self._duties(stack, jobs), jobs)
                self._measure(
                    stack, jobs, f"Confirm on '{stack}', repeat {repeat + 1} of {repeats}"
                )

    def _compile_ahead(self, timing: str) -> None:
        """The other stacks compile while this one times, if the host has no part in its spans.

        Whatever the load adds to the noise, the controls among the comparisons meet it too.
        """
        if self._state.stacks[timing].instrument.mode != "eager":
            for stack, rig in self._rigs.items():
                if stack != timing and self._unfinished(stack):
                    rig.compiled(self._comparisons(stack, 0))

    def _top_up(self, stack: str) -> None:
        """Some controls fail, and an interruption can come between the last repeat's."""
        duties = self._duties(stack)
        for _ in range(_TOP_UPS):
            if self._is_fleet(stack):  # A card may have been lost meanwhile.
                duties = self._duties(stack)
            if jobs := self._controls(stack, self._repeats - 1, self._rule.controls, duties):
                bands = ", ".join(sorted({job.band or "" for job in jobs}))
                self._bench.progress.note(f"Stack '{stack}' has too few controls in {bands}.")
                self._measure(stack, jobs, f"More controls on '{stack}'")

    def _measure(self, stack: str, jobs: list[Job], title: str) -> None:
        """In a new process and a new order, with each case's controls beside its comparison."""
        by_case: dict[tuple[str, str], list[Job]] = {}
        for job in jobs:
            by_case.setdefault((job.family, job.case.id), []).append(job)
        chance, groups = random.Random(title), list(by_case.values())
        chance.shuffle(groups)
        for group in groups:
            chance.shuffle(group)
        rig = self._rigs[stack]
        rig.renew()
        self._bench.measure(stack, rig, itertools.chain(*groups), title, self._known[stack])

    def _comparisons(self, stack: str, repeat: int) -> list[Job]:
        evidence = self._evidence()
        rounds = self._state.stacks[stack].rounds or self._state.timing.rounds
        jobs = []
        for entry in self._entries:
            if (config := evidence.contender(entry)) is None:
                continue
            donor = self._state.rival(entry)
            for case in entry.hold:
                band = self._bands.get((entry.family, case.id, config_id(entry.donor)))
                job = Job("confirm", entry.family, case, config, donor, rounds, repeat, 0, band)
                jobs.append(replace(job, candidate=True))
        return self._bound(stack, jobs)

    def _bound(self, stack: str, jobs: list[Job]) -> list[Job]:
        """A card pays a full set of controls for each band that it touches, so each gets few."""
        if not self._is_fleet(stack):
            return jobs
        cards = deal(sorted(jobs, key=lambda job: job.band or ""), cards_of(self._rigs[stack]))
        return [replace(job, card=cards[job.family, job.case.id]) for job in jobs]

    def _is_fleet(self, stack: str) -> bool:
        return isinstance(self._rigs[stack], FleetRig)

    def _missing(self, stack: str, repeat: int) -> list[Job]:
        return [
            job for job in self._comparisons(stack, repeat) if job.key not in self._known[stack]
        ]

    def _duties(self, stack: str, comparisons: Sequence[Job] = ()) -> dict[str, set[str | None]]:
        """For each card at hand, the bands in which it has made comparisons, or is about to."""
        cards, rows = cards_of(self._rigs[stack]), self._known[stack].values()
        if not self._is_fleet(stack):
            used = comparisons or any(row.card in cards for row in rows if row.stage != "pilot")
            return {cards[0]: set(self._bands.values()) if used else set()}
        made: list[Job | Row] = [*comparisons, *(row for row in rows if row.stage == "confirm")]
        return {card: {each.band for each in made if each.card == card} for card in cards}

    def _controls(
        self,
        stack: str,
        repeat: int,
        wanted: int,
        duties: Mapping[str, Collection[str | None]],
        beside: Sequence[Job] = (),
    ) -> list[Job]:
        """As many as bring each card up to `wanted` in the bands of its duties.

        The bands of the jobs in `beside` get some however many they have, since old ones cannot
        show how noisy the card is now. A band whose cards have all gone is judged with the controls
        of any card, so the first at hand makes up what they lack.
        """
        rows = [row for row in self._known[stack].values() if row.stage == "control"]
        have = Counter((row.card, row.band) for row in rows if row_gain(row))
        first_serial = max((row.serial for row in rows), default=0) + 1
        least = min(OWN_CONTROLS, self._rule.controls // self._repeats)
        bands = set(self._bands.values())
        orphans = {
            band: wanted - sum(count for (_, theirs), count in have.items() if theirs == band)
            for band in bands.difference(*duties.values())
        }
        jobs: list[Job] = []
        for card, own in duties.items():
            now = {job.band for job in beside if job.card in (None, card)}
            counts = orphans | {
                band: max(wanted - have[card, band], least if band in now else 0)
                for band in bands.intersection(own)
            }
            jobs += self._mirrors(stack, "control", repeat, counts, first_serial + len(jobs), card)
            orphans = {}
        return jobs

    def _mirrors(
        self,
        stack: str,
        stage: Stage,
        repeat: int,
        counts: Mapping[str, int],
        first_serial: int,
        card: str | None = None,
    ) -> list[Job]:
        """Copies of the comparisons, with the donor's config in the candidate's place.

        Those for a `card` are of its own comparisons, where it has any.
        """
        spoilt = {
            (row.family, row.problem)
            for row in self._known[stack].values()
            if row.donor_status not in (None, "ok")
            or (row.stage != "confirm" and row.status != "ok")
        }
        models = [
            j for j in self._comparisons(stack, repeat) if (j.family, j.case.id) not in spoilt
        ]
        random.Random(first_serial).shuffle(models)
        jobs: list[Job] = []
        for band, count in sorted(counts.items()):
            in_band = [job for job in models if job.band == band and job.donor]
            own = [job for job in in_band if card is None or job.card in (None, card)]
            suitable = own or [replace(job, card=card) for job in in_band]
            for model in itertools.islice(itertools.cycle(suitable), max(count, 0)):
                serial = first_serial + len(jobs)
                mirror = replace(model, stage=stage, config=model.donor or {}, candidate=False)
                jobs.append(replace(mirror, serial=serial))
        return jobs

    def _choose_rounds(self, stack: str) -> int:
        """Doubles the rounds while a few trial controls say that noise would set the bar.

        They are not among the controls that do set it: those must not have been selected.
        """
        timing, known = self._state.timing, self._known[stack]
        counts = dict.fromkeys(self._bands.values(), _PILOT_CONTROLS)
        rounds = timing.rounds
        while 2 * rounds <= timing.max_rounds:
            mirrors = self._mirrors(stack, "pilot", 0, counts, 1000 * rounds)
            jobs = [replace(job, rounds=rounds) for job in mirrors]
            title = f"Noise on '{stack}' at {rounds} rounds"
            self._bench.measure(stack, self._rigs[stack], jobs, title, known)
            if _worst_p95(known[job.key] for job in jobs) <= self._rule.min_gain:
                break
            rounds *= 2
        return rounds


def _worst_p95(rows: Iterable[Row]) -> float:
    by_band: dict[str | None, list[float]] = {}
    for row in rows:
        if gain := row_gain(row):
            by_band.setdefault(row.band, []).append(gain)
    return max((n.p95 for n in map(Noise.of, by_band.values()) if n), default=1.0)
