"""A measured comparison: starts the arms, tunes those that ask for it, and runs the repeats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from tunecamp.bench import Bench
from tunecamp.compare.environment import ArmEnvironment
from tunecamp.compare.loaded_arm import LoadedArm
from tunecamp.compare.observed import Comparison
from tunecamp.compare.plan import Plan, plan, read_lists
from tunecamp.compare.predicate import Predicate
from tunecamp.compare.records import open_store, stored_spacing
from tunecamp.compare.repeats import ComparisonRepeats
from tunecamp.compare.shape_rows import ShapeRows, observe
from tunecamp.compare.spec import ROLES, ComparisonSpec
from tunecamp.compare.tuning import tune
from tunecamp.errors import CheckError, InputError
from tunecamp.judge.caveats import BACK_TO_BACK
from tunecamp.progress import Progress
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.paired import PairedRunner
from tunecamp.runners.shared import SharedMachine, SharedRunner
from tunecamp.shapes.listed import DTYPES
from tunecamp.store.digest import short_hash
from tunecamp.store.redact import without_paths
from tunecamp.store.state import StackState


def measure(
    spec: ComparisonSpec,
    band: float,
    predicate: Predicate | None,
    device: str,
    records: Path | None,
    progress: Progress,
) -> Comparison:
    """Runs a comparison on `device`, and returns what was observed on each shape.

    Changes smaller than `band` are neutral. `predicate` is not applied here: it is only tried on
    the shapes, so that a mistake in it shows before anything is timed. With a `records` folder, the
    rows are kept and the same call resumes.
    """
    listed, unread, assumed = read_lists(spec.shape_lists)
    # The result repeats these notes, but the user should see a wrong assumption before time is
    # spent on it.
    for note in assumed:
        progress.note(note)
    timing, dtypes = spec.campaign.contents.timing, list(dict.fromkeys(DTYPES.values()))
    timing = replace(timing, spacing=timing.spacing or stored_spacing(records))
    settings = RunnerSettings(spec.campaign.kernels(), device, timing, dtypes)
    with SharedMachine(settings, progress) as machine:
        running = _RunningArms(spec, machine, progress)
        planned = plan(running.arms, listed)
        if predicate is not None:
            predicate.require(dict.fromkeys(n for shape in planned.shapes for n in shape.fields))
            for shape in planned.shapes:
                predicate(shape.fields)
        running.calibrate()
        with open_store(records, timing.spacing or "apart") as store:
            # Tuning and pairing both name their runners after the arm's role, so each needs a bench
            # of its own.
            tuning, pairing = (Bench({}, timing.patience_s, progress, store) for _ in range(2))
            if tuning.run(partial(running.tune, planned, tuning)):
                planned = plan(running.arms, listed)
            measured = pairing.run(partial(running.repeats(pairing, band).run, planned.shapes))
        result = _comparison(running.described(), measured, [*unread, *planned.skipped])
        return replace(result, notes=[*assumed, *result.notes, *running.caveats()])


class _RunningArms:
    """The arms of a comparison with their worker processes, by role.

    Arms with the same environment share a process. Besides the user's roles there is `control`, a
    second copy of the baseline whose times show the noise.
    """

    def __init__(self, spec: ComparisonSpec, machine: SharedMachine, progress: Progress) -> None:
        self._machine, self._progress = machine, progress
        campaign, self._contents = spec.campaign, spec.campaign.contents
        given = {role: spec.arms[role] for role in ROLES if role in spec.arms}
        environments = {r: ArmEnvironment.of(given[r], campaign, machine.scratch) for r in given}
        shared = {each: each.runner(machine) for each in dict.fromkeys(environments.values())}
        self._runners = {role: shared[each] for role, each in environments.items()}
        # The control must differ from the baseline in every way that the candidate does, except in
        # its code. If the candidate has a process of its own, so does the control.
        baseline = environments["baseline"]
        separate = environments["candidate"] != baseline
        self._runners["control"] = baseline.runner(machine) if separate else shared[baseline]
        self._environments = {**environments, "control": baseline}
        machine.renew()
        self.arms = {role: LoadedArm(given[role], self._runners[role], campaign) for role in given}

    def calibrate(self) -> None:
        """Calibrates the timer once for each stack.

        Raises InputError if the arms differ in card or timing mode, since such times are never
        compared.
        """
        baseline = self._runners["baseline"]
        self._runners["control"].compile_with(baseline)
        first_of_stack: dict[str, SharedRunner] = {}
        for role, runner in self._runners.items():
            if runner.identity.card != baseline.identity.card:
                raise InputError(
                    f"The baseline and the {role} see different devices.",
                    "Remove whatever changes the visible devices from the stack's `env`.",
                )
            first = first_of_stack.setdefault(self._environments[role].stack_name, runner)
            runner.instrument = first.instrument
            if (mode := runner.instrument.mode) != baseline.instrument.mode:
                raise InputError(
                    f"The baseline times by {baseline.instrument.mode}, and the {role} by {mode}.",
                    "Set a `mode` that both stacks have under [timing] in the campaign file.",
                )

    def tune(self, planned: Plan, bench: Bench) -> bool:
        """Tunes the arms that ask for it, and says whether there were any."""
        roles = [role for role, loaded in self.arms.items() if loaded.arm.tune]
        for role in roles:
            bench.runners[role], bench.setups[role] = self.arms[role].runner, self._setup(role)
            tune(self.arms[role], role, planned.shapes, self._contents, bench)
        return bool(roles)

    def repeats(self, bench: Bench, band: float) -> ComparisonRepeats:
        """Gives the bench a runner for each pairing with the baseline, and prepares the repeats."""
        pairs, baseline = {}, self._runners["baseline"]
        for rival in ["control", *(role for role in self.arms if role != "baseline")]:
            pairs[rival] = PairedRunner(self._runners[rival], baseline, self._machine.renew)
            # A row's key names only the baseline's family and case, so the rival's go into the
            # setup.
            loaded = self.arms.get(rival)
            own = (loaded.family, loaded.arm.dtype, loaded.arm.layout) if loaded else ()
            separate = self._runners[rival] is not baseline
            setups = map(self._setup, (rival, "baseline"))
            bench.setups[rival] = short_hash(rival, own, separate, *setups)
        bench.runners |= pairs
        rounds, rule = self._contents.timing.rounds, self._contents.rule
        return ComparisonRepeats(bench, pairs, rounds, rule, band, self._progress)

    def described(self) -> dict[str, dict[str, Any]]:
        """The description of each arm for the `arms` member of the result."""
        return {
            role: {
                "name": without_paths(loaded.arm.name),
                "kernels": self._environments[role].kernels.name,
                "revision": self._environments[role].revision,
                "kernels_sha256": loaded.runner.identity.kernels_sha256,
                "software": str(loaded.runner.identity),
                "device": loaded.runner.identity.device,
                "timing": str(loaded.runner.instrument),
            }
            for role, loaded in self.arms.items()
        }

    def caveats(self) -> Iterator[str]:
        """Yields notes on whatever limits the meaning of the result."""
        baseline, candidate = self.arms["baseline"], self.arms["candidate"]
        same = baseline.runner.identity.kernels_sha256 == candidate.runner.identity.kernels_sha256
        if same and baseline.arm.revision != candidate.arm.revision:
            yield (
                "Both revisions' kernels have the same source. A revision does not replace a "
                "library that is installed outside the repository."
            )
        if baseline.runner.instrument.spacing == "back_to_back":
            yield BACK_TO_BACK
        if not baseline.runner.identity.traits.real_times:
            yield "These are the interpreter's times, which predict nothing about a GPU."

    def _setup(self, role: str) -> str:
        """The hash of everything that the times of this role depend on."""
        runner, env = self._runners[role], self._environments[role].stack.env
        software = StackState(runner.identity, runner.instrument).setup
        # The commit counts too, since the source's hash leaves out a library's modules that hold no
        # kernel.
        arm = self.arms["baseline" if role == "control" else role].arm
        commit = arm.revision and self._environments[role].revision
        rounds = self._contents.timing.rounds
        return short_hash(software, env, commit, runner.identity.device, rounds)


def _comparison(
    arms: Mapping[str, Mapping[str, Any]], measured: Sequence[ShapeRows], skipped: list[str]
) -> Comparison:
    """Builds the result from the rows. Raises CheckError if the baseline failed on every shape."""
    usable, observed, noise = observe(measured)
    broken = [
        f"{each.planned.name}: the baseline failed: {each.baseline_failure}"
        for each in measured
        if each.baseline_failure
    ]
    if not usable:
        raise CheckError(
            f"Nothing could be compared. On {broken[0]}.",
            "Give --baseline a config that works on these shapes.",
        )
    notes = []
    if no_reference := [each for each in usable if each.failure("reference")]:
        first = f"{no_reference[0].planned.name}: {no_reference[0].failure('reference')}"
        notes.append(f"The reference has no time for {len(no_reference)} shapes, such as {first}.")
    if any(row.host_bound for each in usable for rows in each.rows.values() for row in rows):
        notes.append("Some times are the host's launch cost, and not the kernel's.")
    bands = {band: asdict(each) for band, each in noise.items()}
    return Comparison(arms, observed, "us", [*broken, *skipped], bands, notes)
