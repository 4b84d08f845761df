"""tunecamp against triton.autotune and Helion, on one kernel, 480 configs and two shapes.

    python benchmarks/peers.py FOLDER tunecamp triton-parallel exhaustive judge

`triton-parallel` is the fairest rival: Triton's autotuner, after all its configs have been compiled
on all cores in the way that tunecamp compiles. The steps `triton` and `helion` compile on one core,
as those tools do by themselves, and `tunecamp-cold` tunes for a cold cache.

Each tool runs in a new process with an empty compile cache, and its wall time includes starting.
A tool that reaches --limit is stopped: its time is then a lower bound, and it has picks only for
the shapes that it finished. `judge` checks every pick and times it with timers that are not
tunecamp's, warm and cold, beside the leaders of the exhaustive sweep.

Steps can be run apart, even on another card of the model: all that they pass on is
FOLDER/results.json. Helion is not a dependency: install helion==1.5.1 first.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import peer_kernel
import torch
import triton
import triton.testing
from apart import Graph, paired_us
from peer_kernel import DEFAULT, SHAPES, SPACE

from tunecamp.devices import CompileTarget
from tunecamp.family import Problem, Shape, Tolerance
from tunecamp.worker.standin import replay

Picks = dict[str, list[dict[str, Any]]]
"""For each shape's key, the config that was chosen; for the exhaustive sweep, its leaders."""

CAMPAIGNS = {
    "tunecamp": "",
    "tunecamp-cold": '[timing]\ncache = "cold"',
    "exhaustive": '[search]\nstrategy = "exhaustive"\nfinalists = 8',
}
FAIREST = "triton-parallel"
_JUDGE_ROUNDS = 6
_JUDGE_CALLS = 20


def tensors(shape: Shape, device: str = "cuda") -> list[torch.Tensor]:
    return list(peer_kernel.Conv().inputs(Problem(shape, "fp16"), torch.device(device)).values())


def all_configs() -> list[dict[str, int]]:
    return [dict(zip(SPACE, values, strict=True)) for values in product(*SPACE.values())]


def compile_config(target: CompileTarget, config: dict[str, Any]) -> None:
    """Puts a config's binary for each shape in Triton's disk cache, without touching the GPU."""
    for shape in SHAPES:
        call = partial(peer_kernel.launch, peer_kernel.conv, *tensors(shape, "meta"), **config)
        with suppress(triton.TritonError):  # The autotuner meets the same error, and handles it.
            replay(call, target, compile=True)


def compile_on_all_cores(cores: int) -> None:
    """Compiles every config in forked processes, which take them from one queue."""
    gpu = triton.runtime.driver.active.get_current_target()
    compile_one = partial(compile_config, CompileTarget(gpu.backend, gpu.arch, gpu.warp_size, 0, 0))
    first, *rest = all_configs()
    compile_one(first)  # The first compile has imports and hashing that the forks then inherit.
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        list(pool.map(compile_one, reversed(rest)))  # The largest tiles take longest, and go first.


def tune_with_triton(shape: Shape) -> dict[str, Any]:
    listed = [
        triton.Config(c, num_warps=c.pop("num_warps"), num_stages=c.pop("num_stages"))
        for c in all_configs()
    ]
    tuner = triton.autotune(listed, key=["side"])(peer_kernel.conv)
    peer_kernel.launch(tuner, *tensors(shape))
    return {name: tuner.best_config.all_kwargs()[name] for name in SPACE}


def tune_with_helion(shape: Shape) -> dict[str, Any]:
    compat = importlib.import_module("torch._inductor.runtime.triton_compat")
    # Helion 1.5 imports this name, which torch 2.11 lacks.
    vars(compat).setdefault("IntelGPUError", type("IntelGPUError", (Exception,), {}))
    helion = importlib.import_module("helion.autotuner")
    tunables = {
        name: (helion.IntegerFragment if name == "num_stages" else helion.PowerOfTwoFragment)(
            values[0], values[-1], DEFAULT[name]
        )
        for name, values in SPACE.items()
    }

    def launcher(config: Mapping[str, Any]) -> Callable[..., torch.Tensor]:
        values = {name: config[name] for name in SPACE}
        return lambda *arguments: peer_kernel.launch(peer_kernel.conv, *arguments, **values)

    best = helion.autotune(
        tunables,
        launcher,
        tensors(shape),
        algorithm="LFBOTreeSearch",
        # Its subprocess takes only a module's own functions. Doing without saves Helion time.
        autotune_benchmark_subprocess=False,
        autotune_progress_bar=False,
    )
    return {name: best[name] for name in SPACE}


PEERS: dict[str, Callable[[Shape], dict[str, Any]]] = {
    FAIREST: tune_with_triton,
    "triton": tune_with_triton,
    "helion": tune_with_helion,
}


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / "results.json"
    return dict(json.loads(path.read_text())) if path.exists() else {}


def write_result(folder: Path, tool: str, result: dict[str, Any]) -> None:
    (folder / "results.json").write_text(json.dumps(read_results(folder) | {tool: result}))


def tune(folder: Path, tool: str, cores: int) -> None:
    """The process of a peer."""
    picks: Picks = {}
    cache_hits: list[bool] = []
    if tool == FAIREST:
        began = time.perf_counter()
        compile_on_all_cores(cores)
        print(f"{tool} compiled on {cores} cores for {time.perf_counter() - began:.1f} s.")
        triton.knobs.compilation.listener = lambda *, cache_hit, **_: cache_hits.append(cache_hit)
    for shape in SHAPES:
        picks[shape.key] = [PEERS[tool](shape)]
        (folder / "picks.json").write_text(json.dumps(picks))
    if not all(cache_hits):
        sys.exit(f"{tool} compiled {cache_hits.count(False)} configs again, so its time is unfair.")


def campaign_command(folder: Path, tool: str) -> list[str]:
    table = folder / "donor/triton/bench/peer_conv/DEFAULT.json"
    table.parent.mkdir(parents=True)
    table.write_text(json.dumps({"shapes": {shape.key: DEFAULT for shape in SHAPES}}))
    path = folder / f"{tool}.toml"
    head = f'kernels = {json.dumps(peer_kernel.__file__)}\ndonor = "donor"\ndtypes = ["fp16"]\n'
    path.write_text(head + CAMPAIGNS[tool])
    return ["-m", "tunecamp", "sweep", str(path), "--records", str(folder / "records")]


def picks_of(folder: Path, tool: str) -> Picks:
    if tool in PEERS:
        path = folder / "picks.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}
    from harness import Records

    records = Records(folder / "records")
    if not records.started or records.state.picks is None:
        return {}
    state, picks = records.state, {}
    finals = records.rows(["final"]) if tool == "exhaustive" else []
    for entry in state.entries:
        leaders = [r.config for r in finals if r.problem == entry.claim[0].id and r.status == "ok"]
        chosen = state.pick(entry).candidates[:1] or [entry.donor]
        picks[str(entry.key)] = [*chosen, *map(json.loads, leaders)]
    return picks


def run(folder: Path, tool: str, limit_s: float) -> None:
    from harness import usable_cores

    own = folder / tool
    shutil.rmtree(own, ignore_errors=True)  # A resumed sweep would look fast.
    own.mkdir()
    inside = [__file__, str(own), tool, "--inside", str(usable_cores())]
    words = inside if tool in PEERS else campaign_command(own, tool)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        environment = {**os.environ, "TRITON_CACHE_DIR": cache}
        began, finished = time.perf_counter(), True
        try:
            subprocess.run([sys.executable, *words], env=environment, check=True, timeout=limit_s)
        except subprocess.TimeoutExpired:
            finished = False
        seconds = time.perf_counter() - began
    result = {"seconds": seconds, "finished": finished, "picks": picks_of(own, tool)}
    write_result(folder, tool, result)
    print(wall_time(tool, result), flush=True)


def wall_time(tool: str, result: Mapping[str, Any]) -> str:
    return f"{tool:16}{'' if result['finished'] else 'over':4}{result['seconds']:6.1f} s"


def print_wall_times(results: Mapping[str, Any]) -> None:
    """Prints the figure against the fairest rival, and then every tool's time."""
    ours = results.get("tunecamp")
    if ours and not ours["finished"]:
        ours = None  # Its time is only a lower bound, so no ratio to it means anything.
    if ours and (rival := results.get(FAIREST)):
        print(
            "Triton's autotuner, after compiling on all cores, takes "
            f"{'' if rival['finished'] else 'over '}{rival['seconds'] / ours['seconds']:.1f}× "
            "tunecamp's time."
        )
    for tool in sorted(results, key=lambda tool: (tool != "tunecamp", tool != FAIREST)):
        ratio = f", {results[tool]['seconds'] / ours['seconds']:.1f}× tunecamp's" if ours else ""
        print(wall_time(tool, results[tool]) + ratio)


def judge(folder: Path) -> None:
    if not (results := read_results(folder)):
        raise SystemExit(f"{folder} holds no results. Run a tool first.")
    print_wall_times(results)
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}")
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    for shape in SHAPES:
        picks = {
            tool: [json.dumps(config, sort_keys=True) for config in result["picks"][shape.key]]
            for tool, result in results.items()
            if shape.key in result["picks"]
        }
        if picks:
            judge_shape(shape, picks)


def judge_shape(shape: Shape, picks: Mapping[str, list[str]]) -> None:
    x, w, out = tensors(shape)
    calls = {
        config: partial(peer_kernel.launch, peer_kernel.conv, x, w, out, **json.loads(config))
        for own in picks.values()
        for config in own
    }
    expected = peer_kernel.expected(x, w)
    for config, call in calls.items():
        out.fill_(torch.nan)
        if not (call() - expected).norm() < Tolerance().rel_l2 * expected.norm():
            print(f"{shape.key}: {config} gives a wrong result, and its times mean nothing")
    graphs = {config: Graph([call] * _JUDGE_CALLS) for config, call in calls.items()}
    timers: dict[str, Callable[[str], float]] = {
        "warm": lambda config: paired_us([graphs[config]])[0] / 1e3,
        # Triton clears the cache before each call, which also keeps the calls apart.
        "cold": lambda config: triton.testing.do_bench(calls[config], 5, 50, return_mode="median"),
    }
    for policy, timer in timers.items():
        samples: dict[str, list[float]] = {config: [] for config in calls}
        for round_ in range(_JUDGE_ROUNDS):
            for config in reversed(calls) if round_ % 2 else calls:
                samples[config].append(timer(config))
        medians = {config: statistics.median(own) for config, own in samples.items()}
        times = {tool: min(medians[config] for config in own) for tool, own in picks.items()}
        best = min(times.values())
        ratios = ", ".join(f"{tool} {ms / best:.3f}" for tool, ms in times.items())
        # The controls: each config against itself, from one round to the next.
        strays = [max(pair) / min(pair) for own in samples.values() for pair in pairwise(own)]
        p95 = statistics.quantiles(strays, n=20, method="inclusive")[-1]
        print(f"{shape.key}, {policy}: best {best * 1e3:.1f} µs; {ratios}; controls' p95 {p95:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="+", choices=[*CAMPAIGNS, *PEERS, "judge"])
    parser.add_argument("--limit", type=float, default=560, help="seconds for each tool")
    parser.add_argument("--inside", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if "helion" in arguments.steps:
        for module in ("helion", "filecheck", "sklearn"):  # Before any other step is paid for.
            if importlib.util.find_spec(module) is None:
                parser.error(f"the helion step needs the module '{module}'")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for step in arguments.steps:
        if arguments.inside:
            tune(folder, step, cores=arguments.inside)
        elif step == "judge":
            judge(folder)
        else:
            run(folder, step, arguments.limit)
    if not arguments.inside and "judge" not in arguments.steps:
        print_wall_times(read_results(folder))


if __name__ == "__main__":
    main()
