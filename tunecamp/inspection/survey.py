"""Compiles each arm for a target, and builds the JSON document that `inspect` prints."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tunecamp.campaign.file import Campaign
from tunecamp.compare.arm import Arm
from tunecamp.compare.environment import ArmEnvironment
from tunecamp.compare.loaded_arm import LoadedArm, Refused
from tunecamp.devices import backend_of
from tunecamp.devices.listing import mix
from tunecamp.errors import CheckError, InputError, suggestion
from tunecamp.inspection import counters
from tunecamp.inspection.loops import Loop, find_loops, hot_loop
from tunecamp.progress import Progress
from tunecamp.runners.local import RunnerSettings
from tunecamp.runners.paired import ArmCall
from tunecamp.runners.shared import SharedMachine
from tunecamp.shapes import Problem, Shape
from tunecamp.shapes.ops import normalised
from tunecamp.worker.messages import TARGETS, Message, problem_to_json


@dataclass(frozen=True)
class Survey:
    """The result of `inspect`."""

    document: dict[str, Any]
    assembly: Mapping[str, str]
    """The disassembly of each launch, keyed by the name of the file to save it in."""


def survey(
    campaign: Campaign, arms: Sequence[Arm], shape: Shape, target: str, device: str | None
) -> Survey:
    """Inspects the arms on one shape. With a `device`, each also runs there under a profiler."""
    _check(arms, target, counting=device is not None)
    find_profiler = backend_of(TARGETS[target].backend).profiler
    profiler = find_profiler() if device and find_profiler else None
    settings = RunnerSettings(campaign.kernels(), target, campaign.contents.timing, ())
    described, assembly = [], {}
    with SharedMachine(settings, Progress()) as machine, ExitStack() as counting:
        environments = [ArmEnvironment.of(arm, campaign, machine.scratch) for arm in arms]
        runners = {
            e: machine.inspect_runner(e.stack_name, e.stack, e.kernels) for e in set(environments)
        }
        loaded_arms = [
            LoadedArm(a, runners[e], campaign) for a, e in zip(arms, environments, strict=True)
        ]
        if device is not None:
            reservation = counters.reserved(environments[0], settings.timing, device, target)
            counting.enter_context(reservation)
        for letter, loaded, environment in zip("ab", loaded_arms, environments, strict=False):
            call = _call(loaded, loaded.family or _only_family(loaded_arms), shape)
            launches = _launches(loaded, call)
            arm = _arm(loaded, call, [_kernel(launch, target) for launch in launches])
            if profiler and device:
                arm["counters"] = counters.count(profiler, environment, call, device)
            described.append(arm)
            for index, launch in enumerate(launches, 1):
                assembly[f"{letter}{index}-{launch['name']}.{target}.s"] = launch["assembly"]
    return Survey({"target": target, "arms": described}, assembly)


def parse_shape(text: str) -> Shape:
    """Parses `--shape`. Sizes for which its operator has defaults may be left out."""
    try:
        return normalised(Shape.parse(",".join(text.replace(",", " ").split())))
    except ValueError as error:
        raise InputError(f"--shape: {error}.", "Write it as in M=64,N=128,K=256.") from error


def _check(arms: Sequence[Arm], target: str, *, counting: bool) -> None:
    if target not in TARGETS:
        raise InputError(f"'{target}' is not a target.", suggestion(target, TARGETS))
    if counting and not backend_of(TARGETS[target].backend).profiler:
        raise InputError(f"Nsight Compute cannot count on {target}.", "Leave out --counters.")
    if len(arms) > 2:
        raise InputError(
            f"{len(arms)} arms are given, and two fit side by side.",
            "Put each arm's words in one pair of quotes.",
        )
    for arm in arms:
        if arm.torch or arm.tune:
            cause = "torch and tune have no config to compile"
            raise arm.fault(cause, "Give the parameters; `compare --json` lists tuned ones.")


def _only_family(arms: Sequence[LoadedArm]) -> str:
    names = [arm.family for arm in arms if arm.family][:1] or arms[0].all_families()
    if len(names) > 1:
        raise InputError("No family is named.", f"Give --family, one of: {', '.join(names)}.")
    return names[0]


def _call(loaded: LoadedArm, family: str, shape: Shape) -> ArmCall:
    try:
        return loaded.call(family, Problem(shape, *loaded.dtypes_and_layouts(family)[0]))
    except Refused as refusal:
        raise loaded.arm.fault(
            str(refusal), "Give a shape and a config that the family accepts."
        ) from refusal


def _launches(loaded: LoadedArm, call: ArmCall) -> list[Message]:
    problem, config = problem_to_json(call.case.problem), dict(call.config)
    answer = loaded.runner.ask("disassemble", family=call.family, problem=problem, config=config)
    if not answer.get("launches"):
        cause = answer.get("failure", "it launches no Triton kernel")
        raise CheckError(
            f"The arm '{loaded.arm.name}' has no code for {loaded.runner.identity.arch}: {cause}.",
            "Choose another config or target.",
        )
    return list(answer["launches"])


def _arm(loaded: LoadedArm, call: ArmCall, kernels: list[Message]) -> Message:
    return {
        "name": loaded.arm.name,
        "family": call.family,
        "problem": call.case.id,
        "config": call.config,
        "triton": loaded.runner.identity.triton,
        "kernels": kernels,
        "counters": None,
    }


def _kernel(launch: Message, target: str) -> Message:
    backend = backend_of(TARGETS[target].backend)
    listing = backend.read_listing(launch["assembly"], launch["usage"])
    loops = find_loops(listing)

    def described(loop: Loop) -> Message:
        return {"depth": loop.depth, **mix(listing.instructions[i] for i in loop.members)}

    hot = hot_loop(listing, loops)
    return {
        **{key: launch[key] for key in ("name", "grid", "warps", "shared_bytes")},
        "fits": launch["shared_bytes"] <= TARGETS[target].shared_bytes,
        "registers": listing.registers,
        "spills": listing.spills,
        "whole": mix(listing.instructions),
        "hot_loop": described(hot) if hot else None,
        "loops": [described(loop) for loop in loops],
    }
