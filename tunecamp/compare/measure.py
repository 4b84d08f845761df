"""A measured comparison: starts the arms, tunes those that ask for it, and runs the contest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tunecamp.bench.duel import Duel
from tunecamp.bench.interface import Job, Rig
from tunecamp.bench.local import Assignment
from tunecamp.bench.meter import Meter
from tunecamp.bench.redact import without_paths
from tunecamp.bench.shared import SharedMachine, SharedRig
from tunecamp.compare.contest import Contest, Pairing
from tunecamp.compare.ledger import Ledger, stored_spacing
from tunecamp.compare.observed import Comparison
from tunecamp.compare.plan import Plan, plan, read_lists
from tunecamp.compare.predicate import Predicate
from tunecamp.compare.side import Side
from tunecamp.compare.study import ROLES, Study
from tunecamp.compare.tally import Tally, observe
from tunecamp.compare.tuning import tune
from tunecamp.compare.venue import Venue
from tunecamp.errors import CheckError, InputError
from tunecamp.judge.caveats import BACK_TO_BACK
from tunecamp.progress import Progress
from tunecamp.shapes.listed import DTYPES
from tunecamp.store.digest import short_hash
from tunecamp.store.row import Key, Row
from tunecamp.store.state import StackState


def measure(
    study: Study,
    band: float,
    predicate: Predicate | None,
    device: str,
    records: Path | None,
    progress: Progress,
) -> Comparison:
    """`predicate` is only checked against the shapes, before any time is spent."""
    listed, unlisted, assumed = read_lists(study.shape_lists)
    for note in assumed:  # Now too, before any time is spent on a wrong assumption.
        progress.note(note)
    timing, dtypes = study.campaign.contents.timing, list(dict.fromkeys(DTYPES.values()))
    timing = replace(timing, spacing=timing.spacing or stored_spacing(records))
    assignment = Assignment(study.campaign.kernels(), device, timing, dtypes)
    with SharedMachine(assignment, progress) as machine:
        arena = _Arena(study, machine, progress)
        planned = plan(arena.sides, listed)
        if predicate is not None:
            predicate.require(dict.fromkeys(n for trial in planned.trials for n in trial.fields))
            for trial in planned.trials:
                predicate(trial.fields)
        arena.calibrate()
        with Ledger.opened(records, timing.spacing or "apart") as ledger:
            if arena.tune(planned, ledger):
                planned = plan(arena.sides, listed)
            tallies = arena.contest(planned, band, ledger)
        found = _comparison(arena.described(), tallies, [*unlisted, *planned.skipped])
        return replace(found, notes=[*assumed, *found.notes, *arena.caveats()])


class _Arena:
    """The arms' processes. Arms of one venue share one."""

    def __init__(self, study: Study, machine: SharedMachine, progress: Progress) -> None:
        self._machine, self._progress = machine, progress
        campaign, self._contents = study.campaign, study.campaign.contents
        arms = {role: study.arms[role] for role in ROLES if role in study.arms}
        self._venues = {r: Venue.of(arm, campaign, machine.scratch) for r, arm in arms.items()}
        shared = {venue: self._rig(venue) for venue in dict.fromkeys(self._venues.values())}
        self._rigs = {role: shared[venue] for role, venue in self._venues.items()}
        # A control must differ from the baseline in every way that the candidate does, but code.
        baseline = self._venues["baseline"]
        apart = self._venues["candidate"] != baseline
        self._rigs["control"] = self._rig(baseline) if apart else self._rigs["baseline"]
        self._venues["control"] = baseline
        machine.renew()
        self.sides = {role: Side(arm, self._rigs[role], campaign) for role, arm in arms.items()}

    def calibrate(self) -> None:
        """Each stack once. Times of different cards or timing modes are never compared."""
        baseline = self._rigs["baseline"]
        self._rigs["control"].compile_with(baseline)
        firsts: dict[str, SharedRig] = {}
        for role, rig in self._rigs.items():
            if rig.identity.card != baseline.identity.card:
                raise InputError(
                    f"The baseline and the {role} see different devices.",
                    "Remove whatever changes the visible devices from the stack's `env`.",
                )
            rig.instrument = firsts.setdefault(self._venues[role].stack_name, rig).instrument
            if (mode := rig.instrument.mode) != baseline.instrument.mode:
                raise InputError(
                    f"The baseline times by {baseline.instrument.mode}, and the {role} by {mode}.",
                    "Set a `mode` that both stacks have under [timing] in the campaign file.",
                )

    def tune(self, planned: Plan, ledger: Ledger) -> bool:
        """Whether any arm was tuned."""
        roles = [role for role, side in self.sides.items() if side.arm.tune]
        for role in roles:
            self._tune(role, planned, ledger)
        return bool(roles)

    def contest(self, planned: Plan, band: float, ledger: Ledger) -> list[Tally]:
        rivals = ["control", *(role for role in self.sides if role != "baseline")]
        pairings = {rival: self._pairing(rival, ledger) for rival in rivals}
        rounds, rule = self._contents.timing.rounds, self._contents.rule
        contest = Contest(pairings, rounds, rule, band, ledger, self._progress)
        while True:
            voided, tallies = ledger.voided, contest.run(planned.trials, self._machine.renew)
            if ledger.voided == voided:
                return tallies

    def described(self) -> dict[str, dict[str, Any]]:
        return {
            role: {
                "name": without_paths(side.arm.name),
                "kernels": self._venues[role].kernels.name,
                "revision": self._venues[role].revision,
                "kernels_sha256": side.rig.identity.kernels_sha256,
                "software": str(side.rig.identity),
                "device": side.rig.identity.device,
                "timing": str(side.rig.instrument),
            }
            for role, side in self.sides.items()
        }

    def caveats(self) -> Iterator[str]:
        ours, theirs = self.sides["baseline"], self.sides["candidate"]
        same = ours.rig.identity.kernels_sha256 == theirs.rig.identity.kernels_sha256
        if same and ours.arm.revision != theirs.arm.revision:
            yield (
                "Both revisions' kernels have the same source. A revision does not replace a "
                "library that is installed outside the repository."
            )
        if ours.rig.instrument.spacing == "back_to_back":
            yield BACK_TO_BACK
        if ours.rig.identity.backend == "cpu":
            yield "These are the interpreter's times, which predict nothing about a GPU."

    def _rig(self, venue: Venue) -> SharedRig:
        return self._machine.shared_rig(venue.stack_name, venue.stack, venue.kernels)

    def _tune(self, role: str, planned: Plan, ledger: Ledger) -> None:
        side, steps = self.sides[role], itertools.count(1)
        meter, setup = self._meter(role, side.rig, ledger), self._setup(role)

        def answered(jobs: Sequence[Job]) -> Mapping[Key, Row]:
            rows: dict[Key, Row] = {}
            if jobs:
                title = f"Tune the {role}, step {next(steps)}"
                self._progress.begin(title, len({job.key for job in jobs}))
            for row in ledger.answers(meter, setup, jobs):
                rows[row.key] = row
                self._progress.advance()
            return rows

        entrants = (trial.entrants[role] for trial in planned.trials if role in trial.entrants)
        tune(side, entrants, self._contents.search, self._contents.timing.rounds, answered)

    def _pairing(self, rival: str, ledger: Ledger) -> Pairing:
        duel = Duel(self._rigs[rival], self._rigs["baseline"], self._machine.renew)
        # A row's key names the baseline's family and case, and not the rival's.
        side = self.sides.get(rival)
        own = (side.family, side.arm.dtype, side.arm.layout) if side else ()
        apart = self._rigs[rival] is not self._rigs["baseline"]
        setup = short_hash(rival, own, apart, self._setup(rival), self._setup("baseline"))
        return Pairing(duel, self._meter(rival, duel, ledger), setup)

    def _meter(self, name: str, rig: Rig, ledger: Ledger) -> Meter:
        return Meter(name, rig, self._contents.timing.patience_s, ledger.void, self._progress)

    def _setup(self, role: str) -> str:
        rig, env = self._rigs[role], self._venues[role].stack.env
        software = StackState(rig.identity, rig.instrument).setup
        # The source's hash leaves out a library's modules that hold no kernel.
        arm = self.sides["baseline" if role == "control" else role].arm
        commit = arm.revision and self._venues[role].revision
        return short_hash(software, env, commit, rig.identity.device, self._contents.timing.rounds)


def _comparison(
    arms: Mapping[str, Mapping[str, Any]], tallies: Sequence[Tally], skipped: list[str]
) -> Comparison:
    usable, shapes, noise = observe(tallies)
    broken = [
        f"{tally.trial.name}: the baseline failed: {tally.baseline_failure}"
        for tally in tallies
        if tally.baseline_failure
    ]
    if not usable:
        raise CheckError(f"Nothing could be compared. On {broken[0]}.", "Correct the baseline.")
    notes = []
    if lost := [tally for tally in usable if tally.failure("reference")]:
        first = f"{lost[0].trial.name}: {lost[0].failure('reference')}"
        notes.append(f"The reference has no time for {len(lost)} shapes, such as {first}.")
    if any(row.host_bound for tally in usable for rows in tally.rows.values() for row in rows):
        notes.append("Some times are the host's launch cost, and not the kernel's.")
    bands = {band: asdict(each) for band, each in noise.items()}
    return Comparison(arms, shapes, "us", [*broken, *skipped], bands, notes)
