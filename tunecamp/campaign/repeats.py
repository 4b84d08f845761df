"""Measures confirming repeats and their controls, in a new process for each repeat and stack."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tunecamp.bench import Batch
from tunecamp.campaign.run import CampaignRun
from tunecamp.jobs import CONFIRM_STAGES, Job, Stage, config_id
from tunecamp.judge.evidence import Evidence, stack_check
from tunecamp.judge.noise import OWN_CONTROLS, Noise, band_of
from tunecamp.judge.stats import row_gain
from tunecamp.runners.fleet import FleetRunner, cards_of
from tunecamp.runners.interface import Runner
from tunecamp.runners.shares import assign_cards
from tunecamp.store.row import Row
from tunecamp.store.state import TUNING_STACK, PlannedEntry

_PILOT_CONTROLS = 12
"""The number of trial controls in each band from which the number of rounds is chosen."""
_EXTRA_CONTROL_BATCHES = 3
_BandsByCard = Mapping[str, set[str | None]]


class Repeats:
    """Measures each entry's candidate against its donor on every stack, with controls mixed in.

    A control is the donor timed against itself. Controls are counted for each card and latency
    band, and show how much of a gain could be noise.
    """

    def __init__(
        self,
        run: CampaignRun,
        runners: Mapping[str, Runner],
        entries: Sequence[PlannedEntry],
        band_prefix: str = "",
    ) -> None:
        """A `band_prefix` is put before the bands' names, which gives them their own controls."""
        self._entries = entries
        self._run = run
        self._runners = runners
        self._state = state = run.records.state
        self._rule = state.rule
        self._known = {
            name: run.bench.known(each.setup, CONFIRM_STAGES) for name, each in state.stacks.items()
        }
        self._band_prefix = band_prefix
        self._bands: dict[tuple[str, str, str | None], str] = {}
        self._repeats = self._evidence().repeats

    def run(self) -> None:
        """Measures every repeat and control that the records still lack."""
        self._assign_bands()
        # If a candidate fails on one stack, the entry's next one must be measured on all of them.
        while waiting := [name for name in self._runners if self._unfinished(name)]:
            for name in waiting:
                self._confirm_on(name)
        for name in self._runners:
            self._add_missing_controls(name)
            if name != TUNING_STACK:
                sound = [
                    e for e in self._entries if e.listed and not self._state.pick(e).unmeasured
                ]
                jobs = [stack_check(self._state, entry) for entry in sound]
                self._run.bench.measure(name, jobs, f"Check the chosen configs on '{name}'")

    def _assign_bands(self) -> None:
        """Gives each case its latency band, from the donor's time, which is measured if need be.

        A case keeps its band on every stack and in every run. Otherwise one near the edge of a band
        could move to a band that has no controls.
        """
        evidence = self._evidence()
        jobs = [
            Job("donor", entry.family, case, entry.donor)
            for entry in self._entries
            if evidence.contender(entry)
            for case in entry.hold
        ]
        self._run.bench.measure(TUNING_STACK, jobs, "Check the old configs")
        for row in self._run.bench.known(self._state.tuning.setup, ["donor"]).values():
            if row.status == "ok" and row.time_us:
                band = self._band_prefix + band_of(row.time_us)
                self._bands[row.family, row.problem, row.config] = band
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
        """Compiles, chooses the number of rounds, and measures the missing repeats on one stack."""
        runner, repeats = self._runners[stack], self._repeats
        # Everything is compiled before timing starts, or the jobs would lose their random order.
        jobs = self._comparisons(stack, 0)
        if runner.identity.traits.real_times and jobs:
            self._run.progress.begin(f"Compile for '{stack}'", len(jobs))
            for _ in runner.compiled(jobs):
                self._run.progress.advance()

        def batches(repeat: int) -> Iterator[Batch]:
            if repeat == 0:
                # The trial controls run in the first repeat's process, which saves starting one.
                if self._state.stacks[stack].rounds is None:
                    yield from self._choose_rounds(stack)
                self._compile_ahead(stack)
            if jobs := self._missing(stack, repeat):
                share = math.ceil(self._rule.controls * (repeat + 1) / repeats)
                card_bands = self._bands_by_card(stack, jobs)
                jobs += self._controls(stack, repeat, share, card_bands, jobs)
                title = f"Confirm on '{stack}', repeat {repeat + 1} of {repeats}"
                yield _shuffled(stack, jobs, title)

        self._run.bench.repeat(range(repeats), batches)

    def _compile_ahead(self, timing_stack: str) -> None:
        """Starts compiling for the other stacks while this one is being timed.

        This is not done in eager mode, where the host's speed is part of a time. Any noise that the
        load adds also affects the controls, so it is accounted for.
        """
        if self._state.stacks[timing_stack].instrument.mode != "eager":
            for stack, runner in self._runners.items():
                if stack != timing_stack and self._unfinished(stack):
                    runner.compiled(self._comparisons(stack, 0))

    def _add_missing_controls(self, stack: str) -> None:
        """Measures more controls in the bands that have too few.

        That happens when controls fail, or when the last repeat was interrupted.
        """
        initial = self._bands_by_card(stack)

        def batches(_: int) -> Iterator[Batch]:
            # A card of a fleet may have been lost meanwhile.
            card_bands = self._bands_by_card(stack) if self._is_fleet(stack) else initial
            if jobs := self._controls(stack, self._repeats - 1, self._rule.controls, card_bands):
                bands = ", ".join(sorted({job.band or "" for job in jobs}))
                self._run.progress.note(f"Stack '{stack}' has too few controls in {bands}.")
                yield _shuffled(stack, jobs, f"More controls on '{stack}'")

        self._run.bench.repeat(range(_EXTRA_CONTROL_BATCHES), batches)

    def _comparisons(self, stack: str, repeat: int) -> list[Job]:
        """Returns one repeat's jobs: each entry's candidate against its donor, on each case."""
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
        return self._assign_cards(stack, jobs)

    def _assign_cards(self, stack: str, jobs: list[Job]) -> list[Job]:
        """Assigns the jobs to a fleet's cards, so that each card gets few bands.

        A card needs a full set of controls for each band in which it measures anything.
        """
        if not self._is_fleet(stack):
            return jobs
        by_band = sorted(jobs, key=lambda job: job.band or "")
        cards = assign_cards(by_band, cards_of(self._runners[stack]))
        return [replace(job, card=cards[job.family, job.case.id]) for job in jobs]

    def _is_fleet(self, stack: str) -> bool:
        return isinstance(self._runners[stack], FleetRunner)

    def _missing(self, stack: str, repeat: int) -> list[Job]:
        known = self._known[stack]
        return [job for job in self._comparisons(stack, repeat) if job.key not in known]

    def _bands_by_card(self, stack: str, comparisons: Sequence[Job] = ()) -> _BandsByCard:
        """Returns the bands in which each available card has made or will make comparisons."""
        cards, rows = cards_of(self._runners[stack]), self._known[stack].values()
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
        card_bands: _BandsByCard,
        comparisons: Sequence[Job] = (),
    ) -> list[Job]:
        """Returns the controls that bring each card up to `wanted` in each of its bands.

        The bands of `comparisons` always get a few, since old controls cannot show how noisy the
        card is now. A band that no available card has measured is judged with the controls of any
        card, so the first card measures those that it lacks.
        """
        rows = [row for row in self._known[stack].values() if row.stage == "control"]
        have = Counter((row.card, row.band) for row in rows if row_gain(row))
        first_serial = max((row.serial for row in rows), default=0) + 1
        minimum = min(OWN_CONTROLS, self._rule.controls // self._repeats)
        bands = set(self._bands.values())
        unassigned = {
            band: wanted - sum(count for (_, theirs), count in have.items() if theirs == band)
            for band in bands.difference(*card_bands.values())
        }
        jobs: list[Job] = []
        for card, own in card_bands.items():
            now = {job.band for job in comparisons if job.card in (None, card)}
            counts = unassigned | {
                band: max(wanted - have[card, band], minimum if band in now else 0)
                for band in bands.intersection(own)
            }
            serial = first_serial + len(jobs)
            jobs += self._donor_pairs(stack, "control", repeat, counts, serial, card)
            unassigned = {}
        return jobs

    def _donor_pairs(
        self,
        stack: str,
        stage: Stage,
        repeat: int,
        counts: Mapping[str, int],
        first_serial: int,
        card: str | None = None,
    ) -> list[Job]:
        """Returns jobs that time the donor against itself, as many in each band as `counts` says.

        Each is a copy of a comparison, with the donor's config in the candidate's place. For a
        given `card`, its own comparisons are copied if it has any.
        """
        failed = {
            (row.family, row.problem)
            for row in self._known[stack].values()
            if row.donor_status not in (None, "ok")
            or (row.stage != "confirm" and row.status != "ok")
        }
        comparisons = self._comparisons(stack, repeat)
        originals = [job for job in comparisons if (job.family, job.case.id) not in failed]
        random.Random(first_serial).shuffle(originals)
        jobs: list[Job] = []
        for band, count in sorted(counts.items()):
            in_band = [job for job in originals if job.band == band and job.donor]
            own = [job for job in in_band if card is None or job.card in (None, card)]
            suitable = own or [replace(job, card=card) for job in in_band]
            for original in itertools.islice(itertools.cycle(suitable), max(count, 0)):
                serial = first_serial + len(jobs)
                pair = replace(original, stage=stage, config=original.donor or {}, candidate=False)
                jobs.append(replace(pair, serial=serial))
        return jobs

    def _choose_rounds(self, stack: str) -> Iterator[Batch]:
        """Doubles the number of rounds until trial controls show less noise than the minimum gain.

        The trial controls are not used to set the bar later. The last of them were selected for
        being quiet, and would set it too low.
        """
        timing = self._state.timing
        counts = dict.fromkeys(self._bands.values(), _PILOT_CONTROLS)
        rounds = timing.rounds
        # The interpreter's times are noisy however many rounds they get, and predict nothing.
        real_times = self._state.stacks[stack].identity.traits.real_times
        while real_times and 2 * rounds <= timing.max_rounds:
            pilots = self._donor_pairs(stack, "pilot", 0, counts, 1000 * rounds)
            jobs = [replace(job, rounds=rounds) for job in pilots]
            yield Batch(stack, jobs, f"Noise on '{stack}' at {rounds} rounds")
            if _worst_p95(self._known[stack][job.key] for job in jobs) <= self._rule.min_gain:
                break
            rounds *= 2
        self._state.stacks[stack].rounds = rounds
        self._run.records.save()


def _shuffled(stack: str, jobs: list[Job], title: str) -> Batch:
    """Puts the jobs in a random order in which each case's controls stay beside its comparison."""
    by_case: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        by_case.setdefault((job.family, job.case.id), []).append(job)
    rng, groups = random.Random(title), list(by_case.values())
    rng.shuffle(groups)
    for group in groups:
        rng.shuffle(group)
    return Batch(stack, list(itertools.chain(*groups)), title)


def _worst_p95(rows: Iterable[Row]) -> float:
    """Returns the 95th percentile of the controls' ratios in the noisiest band."""
    by_band: dict[str | None, list[float]] = {}
    for row in rows:
        if gain := row_gain(row):
            by_band.setdefault(row.band, []).append(gain)
    return max((n.p95 for n in map(Noise.of, by_band.values()) if n), default=1.0)
