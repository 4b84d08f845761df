"""How do tunecamp's MoE tables compare with an engine's own tables and tuning script?

    python benchmarks/moe.py ENGINE MODEL FOLDER campaign afresh exhaustive script

ENGINE is sglang or vllm, installed or made importable by engine_stand_ins.py. MODEL is a model's
config.json, or one of the layers named below. `campaign` comes first, and the other steps
use its records in FOLDER. All but `script` share the compile cache FOLDER/cache, which grows to
gigabytes. `exhaustive` takes longest, and resumes if it was interrupted.

campaign    runs `init` and `run` from an empty compile cache, and times them.
afresh      times what the engine looks up with and without the new tables, at every key and between
            keys. It has a timer of its own, and gives every call a new random routing.
exhaustive  tries the script's grid at --sizes, less the configs that cannot work or must spill, and
            times its best against the search's.
script      times a sample of the grid in the script's way, and scales that up to an estimate.

It exits 1 if a step misses its goal.
"""

import argparse
import itertools
import json
import logging
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import Campaign, Records, row_gain

from tunecamp.family import Config, Problem, Shape, Tensors

GOAL_S = 240
MOST_LOSS = 0.01
"""A size counts as slower, and the search as missing the best config, beyond this share."""

_QWEN = {"architectures": ["Qwen3MoeForCausalLM"], "hidden_size": 2048, "dtype": "bfloat16"}
LAYERS: dict[str, dict[str, Any]] = {
    "qwen3-30b-a3b": _QWEN
    | {"num_experts": 128, "moe_intermediate_size": 768, "num_experts_per_tok": 8},
    "e512-n128-fp8": _QWEN
    | {"num_experts": 512, "moe_intermediate_size": 128, "num_experts_per_tok": 10}
    | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}},
    # Neither engine ships a table for this layer on an H100 or H200.
    "e96-n640": _QWEN | {"num_experts": 96, "moe_intermediate_size": 640, "num_experts_per_tok": 6},
}
_CACHE, _RESULT = "cache", "result.json"
_ROUTINGS = 12
_ROUNDS = 15
_SCRIPT_SAMPLE = 10
_SCRIPT_REPLAYS = 15
"""The scripts capture ten calls in a graph, and replay it five times to warm up and ten to time."""


class Benchmark:
    """The steps for one engine and one model. Each returns whether it met its goal."""

    def __init__(self, engine: str, model: str, folder: Path, sizes: list[int]) -> None:
        self._engine, self._model, self._folder, self._sizes = engine, model, folder, sizes
        self._file = folder / "moe.toml"

    def campaign(self) -> bool:
        model = Path(self._model)
        if self._model in LAYERS:
            (model := self._folder / "config.json").write_text(json.dumps(LAYERS[self._model]))
        cache, records = self._folder / _CACHE, self._folder / "records"
        if records.exists() or cache.exists():
            sys.exit(f"{self._folder} has records or a cache, so the campaign would look fast")
        began = time.monotonic()
        if not self._file.exists():
            chosen = "--engine", self._engine, "--model", model, "--families", "fused_moe"
            _tunecamp("init", self._file, *chosen)
        result = _tunecamp("run", self._file, "--records", records)
        took_s = time.monotonic() - began
        binaries = sum(path.suffix in (".cubin", ".hsaco") for path in cache.glob("*/*"))
        (self._folder / _RESULT).write_text(json.dumps(result, indent=2))
        stored = Records(records)
        unmeasured = sum(
            bool(e.unmeasured or stored.state.pick(e).unmeasured) for e in stored.state.entries
        )
        late = int(stored.measurements.frame(["compiled"])["compiled"].sum())
        print(
            f"{result['device']}, {len(os.sched_getaffinity(0))} cores",
            *stored.state.notes,
            sep="\n",
        )
        print(f"{result['tuned']} of {result['entries']} entries tuned, {unmeasured} not measured.")
        print(f"{binaries} binaries, of which the timing workers compiled {late}.")
        print(f"{took_s:.0f} s against a goal of {GOAL_S} s: {stored.state.seconds}")
        return took_s < GOAL_S and not unmeasured

    def afresh(self) -> bool:
        from tunecamp_engines.layer import Layer

        keys = self._keys
        # Each key serves one size below it and one above it.
        between = {
            low + thirds * (high - low) // 3
            for low, high in itertools.pairwise(keys)
            for thirds in (1, 2)
        }
        engine, gains, controls = self._family.engine, {}, list[float]()
        serve = self._folder / "records/serve/moe"

        def looked_up(problem: Problem) -> Config:
            layer = Layer.of(problem)
            engine.load_moe(layer, down=False)  # This empties the loader's cache.
            first, second = engine.look_up(layer)
            return {**first, **{f"down.{name}": value for name, value in second.items()}}

        print("     M  routing   shipped, µs   tuned, µs    gain")
        for m, skewed in itertools.product(sorted({*keys, *between}), (False, True)):
            problem = self._problem(m, skewed)
            shipped = looked_up(problem)
            if serve.exists():
                os.environ[engine.variables[0]] = str(serve)
            tuned = looked_up(problem)
            os.environ.pop(engine.variables[0], None)
            before_us, after_us = self._times_us(problem, [shipped, tuned])
            gain = before_us / after_us
            # A config that is timed against itself shows only the noise.
            gains[m, skewed] = 1.0 if shipped == tuned else gain
            controls += [gain] * (shipped == tuned)
            routing, same = "skewed" if skewed else "even", "  (same config)" * (shipped == tuned)
            print(f"{m:6}  {routing:7} {before_us:13.1f} {after_us:11.1f} {gain:7.3f}{same}")
        at_keys = statistics.geometric_mean(gains[m, False] for m in keys)
        print(f"Geometric mean at the keys: {at_keys:.3f}. The least: {min(gains.values()):.3f}.")
        if controls:
            print(f"Unchanged configs count as 1: {min(controls):.3f} to {max(controls):.3f}.")
        return min(gains.values()) >= 1 - MOST_LOSS

    def exhaustive(self) -> bool:
        if unknown := sorted({*self._sizes} - {*self._keys}):
            sys.exit(f"The campaign did not search M={unknown[0]}; give --sizes from {self._keys}")
        file, text = self._folder / "exhaustive.toml", self._file.read_text()
        text = re.sub(r"(?m)^batch_sizes\b.*\n", "", text)
        text = text.replace('"climb"', '"exhaustive"\nfinalists = 12')
        file.write_text(text.replace("[options]\n", f"[options]\nbatch_sizes = {self._sizes}\n"))
        _tunecamp("sweep", file, "--records", self._folder / "exhaustive")
        both, regrets = (self._records, Records(self._folder / "exhaustive")), []
        for m in self._sizes:
            found_us, best_us = self._times_us(self._problem(m), [_best(each, m) for each in both])
            regrets.append(found_us / best_us)
            print(f"M={m}: the search's best takes {regrets[-1]:.3f} of the grid's best's time.")
        return max(regrets) <= 1 + MOST_LOSS

    def script(self) -> bool:
        import triton

        from tunecamp_engines import keys

        grid = self._family.space
        configs = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            os.environ["TRITON_CACHE_DIR"] = cache
            inputs = [(p := self._problem(m), self._inputs(p)) for m in keys.BATCH_SIZES]
            self._family.launch(inputs[0][0], dict(inputs[0][1]), configs[0])  # One-time costs.
            began = time.monotonic()
            for done, config in enumerate(_sample(configs[1:]), 1):
                for problem, tensors in inputs:
                    with suppress(triton.OutOfResources):
                        replay = self._graph(problem, [dict(tensors)] * 10, config)
                        for _ in range(_SCRIPT_REPLAYS):
                            replay()
                print(f"{done} configs in {time.monotonic() - began:.1f} s")
            each_s = (time.monotonic() - began) / _SCRIPT_SAMPLE
        print(
            f"An estimate, from {_SCRIPT_SAMPLE} configs at {each_s:.1f} s each: the script's "
            f"{len(configs):,} configs would take {each_s * len(configs) / 60:.0f} minutes on one "
            "GPU. It leaves out the script's new weights for each config, and its other kernels."
        )
        return True

    @cached_property
    def _records(self) -> Records:
        return Records(self._folder / "records")

    @property
    def _keys(self) -> list[int]:
        """The batch sizes that the campaign searched."""
        entries = self._records.state.entries
        return sorted(int(e.key or 0) for e in entries if e.choose and e.family == "fused_moe")

    @cached_property
    def _family(self) -> Any:
        from tunecamp_engines import families

        logging.disable(logging.WARNING)  # The engines warn at each look-up that finds no table.
        options = Campaign.read(self._file).kernels().options or {}
        return families({**options, "batch_sizes": []})[0]

    def _problem(self, m: int, skewed: bool = False) -> Problem:
        shape = self._family.served_shapes(Shape(M=m), m, m)[0]
        return Problem(shape.replace(skewed=1) if skewed else shape, self._family.dtypes[0])

    def _inputs(self, problem: Problem) -> Tensors:
        import torch

        return dict(self._family.inputs(problem, torch.device("cuda")))

    def _graph(
        self, problem: Problem, calls: Sequence[Tensors], config: Config
    ) -> Callable[[], float]:
        """Captures the calls. Returns a function that replays them, and gives one's time in µs."""
        import torch

        cuda: Any = torch.cuda
        separator = self._evictor[:1].fill_(1)
        for tensors in calls:
            self._family.launch(problem, tensors, config)
        graph, start, end = cuda.CUDAGraph(), *(cuda.Event(enable_timing=True) for _ in range(2))
        with cuda.graph(graph):
            for tensors in calls:
                # In service other kernels run between two layers, so that these cannot overlap.
                separator.fill_(1)
                self._family.launch(problem, tensors, config)

        def replay() -> float:
            self._evictor.max()  # This also keeps the GPU busy while the graph is launched.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) * 1e3 / len(calls)

        return replay

    @cached_property
    def _evictor(self) -> Any:
        import torch

        return torch.ones(2**27, device="cuda")

    def _times_us(self, problem: Problem, configs: Sequence[Config]) -> list[float]:
        """The median time of a call with each config, on the same routings, taking turns."""
        from tunecamp_engines.layer import Layer
        from tunecamp_engines.routing import route

        tensors = self._inputs(problem)
        routings = [route(Layer.of(problem), tensors["x"].device) for _ in range(_ROUTINGS)]
        replays = [
            self._graph(problem, [{**tensors, "ids": ids} for ids in routings], config)
            for config in configs
        ]
        samples: list[list[float]] = [[] for _ in configs]
        arms = list(zip(replays, samples, strict=True))
        for _ in range(_ROUNDS):
            for replay, own in arms:
                own.append(replay())
            arms.reverse()
        return list(map(statistics.median, samples))


def _sample(configs: Sequence[Config]) -> list[Config]:
    """Configs at even steps from the smallest accumulator for each warp to the largest.

    The largest spill, and take ten times as long as the rest. A plain random sample that held one
    too many of those would double the estimate.
    """
    ordered = random.Random(0).sample(configs, len(configs))
    ordered.sort(key=lambda each: each["BLOCK_SIZE_M"] * each["BLOCK_SIZE_N"] / each["num_warps"])
    step = len(ordered) / _SCRIPT_SAMPLE
    return [ordered[int((index + 0.5) * step)] for index in range(_SCRIPT_SAMPLE)]


def _best(records: Records, m: int) -> Config:
    """The config that was fastest at this key in the finals, whatever the rule made of it."""
    entry = next(e for e in records.state.entries if e.key == str(m) and e.family == "fused_moe")
    finals = [row for row in records.rows(["final"]) if row.problem == entry.claim[0].id]
    gains = {row.config: row_gain(row) or 0.0 for row in finals} | {json.dumps(entry.donor): 1.0}
    return dict(json.loads(max(gains, key=gains.__getitem__)))


def _tunecamp(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "tunecamp", *map(str, words), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)  # It has said why.
    return dict(json.loads(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engine", choices=["sglang", "vllm"])
    parser.add_argument("model", help=f"a config.json, or one of {', '.join(LAYERS)}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", nargs="+", choices=["campaign", "afresh", "exhaustive", "script"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[16, 256, 2048])
    arguments = parser.parse_args()
    engine, model, folder = arguments.engine, arguments.model, arguments.folder.resolve()
    if len(arguments.steps) > 1:
        # Each step gets a process of its own. One that kept the GPU open would count as a
        # disturbance in the next sweep, and its compiled kernels would shorten the script's time.
        command = [sys.executable, sys.argv[0], engine, model, str(folder)]
        sizes = ["--sizes", *map(str, arguments.sizes)]
        codes = [subprocess.call([*command, step, *sizes]) for step in arguments.steps]
        sys.exit(any(codes))
    (step,) = arguments.steps
    if step != "campaign" and not (folder / _RESULT).exists():
        sys.exit(f"{folder} has no finished campaign: run the step 'campaign' first")
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(folder / _CACHE)
    # What has been printed must survive a time limit that kills this process.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.exit(not getattr(Benchmark(engine, model, folder, arguments.sizes), step)())


if __name__ == "__main__":
    main()
