"""Times whole networks under the `tunecamp` back end and its rivals, in one run on one GPU.

    python benchmarks/networks.py [NETWORK ...] [--arms ARM ...] [--json FILE]

It needs torchvision. Everything is fp16 and channels-last, with `cudnn.benchmark` on.

| Arm | What runs |
|---|---|
| eager | The model as it is |
| swapped | The same with `conv2d` in each convolution |
| compiled | `torch.compile` with frozen weights |
| max-autotune | The same with that mode's options. It takes minutes, and runs only if it is named |
| by-hand | The same as compiled, with folded batch norms and `conv2d` with its activation |
| tunecamp | `torch.compile` with the `tunecamp` back end |

Compiling takes far longer than timing, so the arms are built in parallel processes. Once all are
ready they are timed one at a time, in alternating order, so that the card's power cap slows all
alike. A ratio is the median of the ratios of samples from the same round. The exit code is 1 if an
arm fails or a target is missed.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import multiprocessing
import operator
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import network_worker
import torch
import triton
from harness import usable_cores
from network_models import NETWORKS

ROUNDS = 8
_EAGER_ARMS = ("eager", "swapped")
"""These share a process, since nothing is compiled for them."""
TRAINED = "resnet50-32"
COMPARISONS = (
    # The rival, our arm, the time, the least geometric mean and the least single ratio.
    ("compiled", "tunecamp", "graph_us", 1.35, 1.05),
    ("max-autotune", "tunecamp", "graph_us", 0.0, 0.0),
    ("by-hand", "tunecamp", "graph_us", 0.0, 1.0),
    ("compiled", "tunecamp", "eager_us", 0.0, 0.0),
    ("eager", "swapped", "graph_us", 0.0, 0.0),
    ("eager", "swapped", "eager_us", 0.0, 0.95),
)
Results = dict[str, dict[str, dict[str, Any]]]
"""For each network and arm, its facts and its samples."""


@dataclasses.dataclass
class Worker:
    row: str
    arms: Sequence[str]
    process: Any
    pipe: Connection

    def receive(self, results: Results) -> dict[str, Any]:
        """Its answer for each arm. A failure is recorded, and has no answers."""
        try:
            answer = self.pipe.recv()
        except EOFError:
            answer = "The process died."
        if isinstance(answer, dict):
            return answer
        self.fail(results, answer)
        return {}

    def fail(self, results: Results, reason: str) -> None:
        self.process.kill()
        print(f"FAILED {self.row}, {' and '.join(self.arms)}: {reason}", flush=True)
        for arm in self.arms:
            results[self.row][arm]["failure"] = reason

    def ask(self, results: Results, function: Callable[..., Any]) -> dict[str, Any]:
        if "failure" in results[self.row][self.arms[0]]:
            return {}
        self.pipe.send(function)
        return self.receive(results)


def start(networks: Sequence[str], named: Sequence[str], lock: Path) -> Iterator[Worker]:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    eager = [arm for arm in _EAGER_ARMS if arm in named]
    groups = [eager, *([arm] for arm in dict.fromkeys(named) if arm not in eager)]
    jobs = [(name, arms, False) for name in networks for arms in groups if arms]
    if eager and TRAINED in networks:
        jobs.append((TRAINED, eager, True))
    for network, arms, trains in jobs:
        # The workers are already parallel, and each would start a pool as large as the machine.
        # Only max-autotune has so much to compile that it needs one. Its pools overlap, because
        # each is idle while its candidates are timed.
        threads = math.ceil(2 * usable_cores() / len(networks)) if "max-autotune" in arms else 1
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
        ours, theirs = context.Pipe()
        arguments = (theirs, network, arms, trains, lock)
        process = context.Process(target=network_worker.serve, args=arguments)
        process.start()
        theirs.close()
        yield Worker(f"{network} training" if trains else network, arms, process, ours)


def await_builds(workers: Sequence[Worker], results: Results, limit_s: float) -> None:
    began, building = time.monotonic(), {worker.pipe: worker for worker in workers}
    while building and (left_s := began + limit_s - time.monotonic()) > 0:
        for pipe in wait(list(building), left_s):
            worker = building.pop(pipe)  # type: ignore[call-overload]
            for arm, facts in worker.receive(results).items():
                results[worker.row][arm].update(facts)
                seconds, error = time.monotonic() - began, facts["rel_l2"]
                print(f"{seconds:4.0f} s: built {worker.row}, {arm}; error {error:.1e}", flush=True)
    for worker in building.values():
        worker.fail(results, f"It was not built within {limit_s:.0f} s.")


def time_round(workers: Sequence[Worker], results: Results) -> None:
    for worker in workers:
        for arm, times in worker.ask(results, network_worker.time_round).items():
            for kind, samples in times.items():
                results[worker.row][arm].setdefault(kind, []).extend(samples)


def report(results: Results) -> list[str]:
    """Prints the comparisons, and returns the targets that are missed."""
    misses = []
    for rival, ours, kind, least_mean, least in COMPARISONS:
        pairs = {
            row: (arms[rival][kind], arms[ours][kind])
            for row, arms in results.items()
            if all(kind in arms.get(arm, ()) for arm in (rival, ours))
        }
        if not pairs:
            continue
        title = f"{rival} over {ours}, {'in a graph' if kind == 'graph_us' else 'with no graph'}"
        ratios = {
            row: statistics.median(map(operator.truediv, *pair)) for row, pair in pairs.items()
        }
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios.values())
        print(f"\n{title}: geometric mean {mean:.2f}, worst {worst:.2f}")
        for row, pair in pairs.items():
            theirs_us, ours_us = map(statistics.median, pair)
            print(f"  {row:24}{theirs_us:8.0f} µs{ours_us:8.0f} µs{ratios[row]:7.3f}")
        if mean < least_mean or worst < least:
            misses.append(title)

    for row, arms in results.items():
        if (layers := arms.get("swapped", {}).get("bundled_layers")) is not None:
            print(f"\nIn {row}, {layers} layers ran in the bundled kernels, and the rest in torch.")

    print("\nrel_l2 against float32")
    for row, arms in results.items():
        errors = {arm: facts["rel_l2"] for arm, facts in arms.items() if "rel_l2" in facts}
        print(f"  {row:24}" + ", ".join(f"{arm} {error:.1e}" for arm, error in errors.items()))
        allowed = max(1e-2, 1.5 * errors.get("eager", 0.0))
        misses += [f"{row}, {arm}: error" for arm, error in errors.items() if not error <= allowed]
        misses += [f"{row}, {arm}: failed" for arm, facts in arms.items() if "failure" in facts]
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", help=f"any of {', '.join(NETWORKS)}; default: all")
    parser.add_argument(
        "--arms",
        nargs="+",
        choices=list(network_worker.MODELS),
        default=[arm for arm in network_worker.MODELS if arm != "max-autotune"],
    )
    parser.add_argument("--profile", action="store_true", help="add each kernel's time to the JSON")
    parser.add_argument(
        "--build-seconds", type=float, default=3600, help="drop arms that take longer"
    )
    parser.add_argument("--json", type=Path, help="where to write all samples, as they arrive")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"there is no network {min(unknown)}; choose from {', '.join(NETWORKS)}")
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    stack = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"
    )
    print(stack, flush=True)
    results: Results = {}

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps({"stack": stack, "networks": results}, indent=1))

    save()
    with tempfile.TemporaryDirectory() as folder:
        workers = list(
            start(options.networks or list(NETWORKS), options.arms, Path(folder, "lock"))
        )
        try:
            for worker in workers:
                results.setdefault(worker.row, {}).update({arm: {} for arm in worker.arms})
            await_builds(workers, results, options.build_seconds)
            for round_ in range(ROUNDS):
                save()
                time_round(workers[::-1] if round_ % 2 else workers, results)
            save()
            misses = report(results)
            print("".join(f"\nMissed: {miss}" for miss in misses), flush=True)
            for worker in workers if options.profile else ():
                if worker.arms[0] in ("tunecamp", "compiled"):
                    for arm, kernels in worker.ask(results, network_worker.profiles).items():
                        results[worker.row][arm]["kernels"] = kernels
                    save()
        finally:
            for worker in workers:
                worker.process.kill()
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
