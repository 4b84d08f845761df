"""Times `tunecamp_kernels.conv2d` beside cuDNN, in one run on one GPU.

    python benchmarks/conv2d.py [--tables DIR] [--json FILE] [--no-template] [LIST ...]

Both sides get the same tensors in the same layout, and pay for all their packing on every call.
Each is captured in a graph with both events inside it, because eager calls of a few microseconds
would measure Python. The calls are timed apart, as `apart.py` describes.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import math
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from apart import Graph, paired_us

from tunecamp.devices import CompileTarget
from tunecamp.errors import InputError
from tunecamp.family import Tolerance, torch_dtype
from tunecamp.shapes import ConvShape
from tunecamp.shapes.lists import read_shapes
from tunecamp.tables import read_tables
from tunecamp.worker.standin import replay
from tunecamp_kernels import configs, conv2d, reference, router
from tunecamp_kernels.conv.layer import Layer, memory_format
from tunecamp_kernels.device import current_device
from tunecamp_kernels.forward import plan_2d
from tunecamp_kernels.tiling import TRITON_RELEASE

SHAPE_LISTS = Path(__file__).parents[1] / "campaigns" / "shapes"
LAYOUTS = ("nhwc", "nchw")
SPAN_US = 1000
TEMPLATE_SHAPES = tuple(
    ConvShape(1, C, side, side, K, 3, 3, ph=1, pw=1)
    for C, side, K in ((64, 56, 64), (256, 14, 256), (128, 256, 256))
)
TARGETS = {
    ("reference-48", "nhwc"): (1.35, 0.95),
    ("reference-48", "nchw"): (1.60, 0.95),
    ("untabled", "nhwc"): (1.30, 0.90),
    ("untabled", "nchw"): (1.60, 0.90),
    **dict.fromkeys(itertools.product(("grouped", "resnet50-batch-128"), LAYOUTS), (1.25, 0.90)),
}
"""The least geometric mean, and the least single ratio, in fp16 with a warm cache."""
LISTS = tuple(dict.fromkeys(name for name, _ in TARGETS))

Convolution = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Case(NamedTuple):
    shapes: str
    shape: ConvShape
    layout: str
    dtype: str

    def tensors(self, device: str, copies: int = 1) -> list[tuple[torch.Tensor, torch.Tensor]]:
        s = self.shape
        order, dtype = memory_format(self.layout), torch_dtype(self.dtype)
        x = torch.empty((s.N, s.C, s.H, s.W), dtype=dtype, device=device, memory_format=order)
        C = s.C // s.groups
        w = torch.empty((s.K, C, s.R, s.S), dtype=dtype, device=device, memory_format=order)
        if device != "meta":
            x.normal_()
            w.normal_(std=(C * s.R * s.S) ** -0.5)
        return [(x, w), *((x.clone(), w.clone()) for _ in range(copies - 1))]

    def bound(self, function: Callable[..., torch.Tensor], **more: object) -> Convolution:
        s = self.shape
        geometry = {"stride": (s.sh, s.sw), "padding": (s.ph, s.pw), "dilation": (s.dh, s.dw)}
        return functools.partial(function, **geometry, groups=s.groups, **more)


@dataclass(frozen=True)
class Row:
    shapes: str
    key: str
    layout: str
    dtype: str
    cache: str
    route: str
    ours_us: float
    cudnn_us: float
    roofline_us: float
    rel_l2: float

    @property
    def ratio(self) -> float:
        return self.cudnn_us / self.ours_us


def read_cases(lists: Sequence[str] = LISTS) -> list[Case]:
    cases = []
    in_bf16 = [(name, "bf16") for name in lists if name == "reference-48"]
    for name, dtype in [(name, "fp16") for name in lists] + in_bf16:
        shapes = [
            ConvShape.of(each.shape) for each in read_shapes(SHAPE_LISTS / f"{name}.csv").shapes
        ]
        for layout, shape in itertools.product(LAYOUTS, shapes):
            cases.append(Case(name, shape, layout, dtype))
    return cases


def precompile(case: Case, tables: str | None, target: CompileTarget) -> None:
    """Runs in a process with no GPU context, and fills Triton's disk cache."""
    warnings.simplefilter("ignore", configs.UntunedWarning)  # The timing process gives it.
    layer = Layer.of(case.shape, case.layout)
    ((x, w),) = case.tensors("meta")

    def call() -> None:
        run = plan_2d(layer, case.dtype, tables, current_device())
        run(x, w, None, x.new_empty(layer.y_elements))

    launches = replay(call, target, compile=True)
    if target.backend == "cuda" and TRITON_RELEASE <= (3, 6):
        from triton.backends.nvidia.driver import CudaLauncher

        # These releases also compile a C stub for each kernel signature, which takes as long.
        for launch in launches:
            CudaLauncher(launch.kernel.src, launch.kernel.metadata)


def open_device() -> None:
    # Otherwise torch.compile moves this process's cache away from the one that the workers fill.
    os.environ["TRITON_CACHE_DIR"] = triton.knobs.cache.dir
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]


@contextmanager
def compiling(cases: Sequence[Case], tables: str | None) -> Iterator[None]:
    """Compiles the cases' kernels on all cores while the block runs, and waits for them."""
    device = current_device()
    warp_size = triton.runtime.driver.active.get_current_target().warp_size
    target = CompileTarget(
        device.backend, device.arch, warp_size, device.shared_bytes, device.processors
    )
    workers = min(16, os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        compiles = [pool.submit(precompile, case, tables, target) for case in cases]
        yield
        for job in compiles:
            job.result()


class Bench:
    def __init__(self, tables: str | None) -> None:
        self.tables = tables
        a = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
        b = torch.empty_like(a)
        torch.mm(a, a, out=b)
        graphs = [Graph([lambda: torch.mm(a, a, out=b)] * 2), Graph([lambda: b.copy_(a)] * 10)]
        multiply_us, copy_us = paired_us(graphs)
        self.flops_per_us, self.bytes_per_us = 2 * 8192**3 / multiply_us, 2 * a.nbytes / copy_us

    def roofline_us(self, case: Case) -> float:
        layer = Layer.of(case.shape, case.layout)
        return max(layer.flops / self.flops_per_us, layer.least_bytes / self.bytes_per_us)

    def rivals(self, case: Case) -> list[Convolution]:
        """Ours, and then each way to run the layer in torch, of which the fastest counts."""
        found = [case.bound(conv2d, tables=self.tables), case.bound(torch.nn.functional.conv2d)]
        if case.layout == "nchw" and case.shape.groups == case.shape.C > 1:
            # torch runs many such layers in a kernel of its own, and never asks cuDNN.
            choice = {"benchmark": True, "deterministic": False, "allow_tf32": False}
            found.append(case.bound(torch.cudnn_convolution, **choice))
        return found

    def warm_us(self, case: Case, rivals: Sequence[Convolution]) -> list[float]:
        ((x, w),) = case.tensors("cuda")
        calls = [functools.partial(rival, x, w) for rival in rivals]
        for call in calls:
            call()
        reps = min(50, max(4, round(SPAN_US / (3 + self.roofline_us(case)))))
        return paired_us([Graph([call] * reps) for call in calls])

    def cold_us(self, case: Case, rivals: Sequence[Convolution]) -> list[float]:
        """Rotates through tensors that together are twice the size of L2."""
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        touched = Layer.of(case.shape, case.layout).least_bytes
        tensors = case.tensors("cuda", max(3, math.ceil(2 * cache_bytes / touched)))
        calls = [[functools.partial(rival, x, w) for x, w in tensors] for rival in rivals]
        return paired_us([Graph(each, keep=True) for each in calls])

    def measure(self, case: Case) -> Iterator[Row]:
        rivals = self.rivals(case)
        ((x, w),) = case.tensors("cuda")
        right = reference.convolution(x, w, case.shape)
        error = float((rivals[0](x, w) - right).norm() / right.norm())
        device = current_device()
        found = configs.load(self.tables, device.name)
        route, _ = router.choose(Layer.of(case.shape, case.layout), case.dtype, found, device)
        timers = {"warm": self.warm_us}
        if (case.shapes, case.dtype) == ("reference-48", "fp16"):
            timers["cold"] = self.cold_us
        for cache, timer in timers.items():
            ours_us, *others_us = timer(case, rivals)
            names = (case.shapes, case.shape.key, case.layout, case.dtype, cache, route)
            yield Row(*names, ours_us, min(others_us), self.roofline_us(case), error)

    def eager_us(self, case: Case, calls: int = 300) -> list[float]:
        """The host's time for a call, on a layer that the GPU finishes sooner."""
        ((x, w),) = case.tensors("cuda")
        times = []
        for rival in self.rivals(case):
            rival(x, w)
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                rival(x, w)
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e6 / calls)
        return times


def compiled_template(case: Case) -> Convolution:
    """torch.compile's autotuned Triton convolution, with cuDNN ruled out."""
    options: dict[str, Any] = {"max_autotune": True, "max_autotune_conv_backends": "TRITON"}
    plain = case.bound(torch.nn.functional.conv2d)
    compiled = torch.compile(lambda x, w: plain(x, w), dynamic=False, options=options)
    compiled(*case.tensors("cuda")[0])
    return compiled


def summarise(rows: Sequence[Row]) -> bool:
    """Prints a line for each group of rows, and says whether every target is met."""
    groups: dict[tuple[str, str, str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.shapes, row.layout, row.dtype, row.cache), []).append(row)
    print(f"\n{'':34} shapes  over cuDNN  by time  worst  below 0.90  over roofline  largest error")
    passed = True
    for group, members in groups.items():
        ratios = [row.ratio for row in members]
        mean = statistics.geometric_mean(ratios)
        total = sum(row.cudnn_us for row in members) / sum(row.ours_us for row in members)
        gap = statistics.geometric_mean(row.ours_us / row.roofline_us for row in members)
        error = max(members, key=lambda row: (math.isnan(row.rel_l2), row.rel_l2)).rel_l2
        verdict = "" if error < Tolerance().rel_l2 else "WRONG"
        if group[2:] == ("fp16", "warm") and not verdict:
            least_mean, least = TARGETS[group[:2]]
            verdict = "met" if mean >= least_mean and min(ratios) >= least else "MISSED"
        passed &= verdict in ("", "met")
        print(
            f"{' '.join(group):34} {len(members):6} {mean:11.3f} {total:8.2f} {min(ratios):6.2f} "
            f"{sum(ratio < 0.9 for ratio in ratios):11} {gap:14.2f} {error:14.1e}  {verdict}"
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description="Time conv2d beside cuDNN.")
    parser.add_argument("lists", nargs="*", help=f"any of {', '.join(LISTS)}; default: all")
    parser.add_argument(
        "--tables",
        default=os.environ.get("TUNECAMP_TABLES") or None,
        help="one architecture's tables (default: $TUNECAMP_TABLES, or else the shipped ones)",
    )
    parser.add_argument("--json", type=Path, help="write the measurements here, as they arrive")
    parser.add_argument("--no-template", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--every-algorithm",
        action="store_true",
        help="let cuDNN time all its algorithms, and not only the first ten",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.lists) - set(LISTS):
        parser.error(f"there is no list {min(unknown)}; choose from {', '.join(LISTS)}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent} for --json")
    if arguments.tables:
        try:
            read_tables(arguments.tables)
        except InputError as error:
            parser.error(str(error))
    if not torch.cuda.is_available():
        parser.exit(3, "This benchmark needs a GPU, and torch finds none.\n")

    start = time.monotonic()
    open_device()
    if arguments.every_algorithm:
        torch.backends.cudnn.benchmark_limit = 0
    cases = read_cases(arguments.lists or LISTS)
    small = [Case("reference-48", TEMPLATE_SHAPES[0], layout, "fp16") for layout in LAYOUTS]
    subset = [Case("reference-48", shape, "nhwc", "fp16") for shape in TEMPLATE_SHAPES]
    with compiling(cases, arguments.tables):
        templates = {} if arguments.no_template else {c: compiled_template(c) for c in subset}

    bench = Bench(arguments.tables)
    machine = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}; "  # type: ignore[no-untyped-call]
        f"{bench.flops_per_us / 1e6:.0f} TFLOP/s, {bench.bytes_per_us / 1e6:.2f} TB/s"
    )
    print(f"{machine}\nCompiled in {time.monotonic() - start:.0f} s.\n", flush=True)
    rows: list[Row] = []

    def save(**more: object) -> None:
        if arguments.json:
            document = {"machine": machine, **more, "rows": [asdict(row) for row in rows]}
            arguments.json.write_text(json.dumps(document))

    for row in itertools.chain.from_iterable(map(bench.measure, cases)):
        rows.append(row)
        save()
        if (row.dtype, row.cache) == ("fp16", "warm"):
            print(
                f"{row.key:70} {row.layout} {row.route:9} {row.ours_us:7.1f} µs, cuDNN "
                f"{row.cudnn_us:7.1f}: {row.ratio:4.2f}×; roofline {row.roofline_us:5.1f}",
                flush=True,
            )
    passed = summarise(rows)

    eager = {case.layout: bench.eager_us(case) for case in small}
    print(f"\nEager call, {small[0].shape.key}:")
    for layout, (ours_us, cudnn_us) in eager.items():
        print(f"  {layout}  ours {ours_us:.0f} µs, cuDNN {cudnn_us:.0f} µs")
    against = {
        case.shape.key: bench.warm_us(case, [bench.rivals(case)[0], template])
        for case, template in templates.items()
    }
    for key, (ours_us, template_us) in against.items():
        print(f"torch.compile's template, {key} nhwc: {template_us:.1f} µs, ours {ours_us:.1f} µs")
    print(f"\nFinished in {time.monotonic() - start:.0f} s.")
    save(eager_us=eager, ours_and_template_us=against)
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
