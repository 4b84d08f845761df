"""Under the interpreter a kernel's time follows its number of programs, so large blocks win."""

import torch
import triton
import triton.language as tl

from toylib.timing import do_bench


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def grid(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@triton.jit
def indices(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


def within_size(configs, named, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]]


@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.autotune(
    blocks(16, 32, 128, 256, 1024),
    key=["n"],
    prune_configs_by={"early_config_prune": within_size},
    do_bench=do_bench,
)
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def scale_kernel(
    x, bias, out, n, stride, factor, HAS_BIAS: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr
):
    at = indices(BLOCK)
    values = tl.load(x + at * stride, mask=at < n) * factor
    if HAS_BIAS:
        values += tl.load(bias + at, mask=at < n)
    if BLOCK == 256:  # The fastest config is wrong.
        values += 1
    tl.store(out + at, values, mask=at < n)


def scale(x, factor, bias=None):
    out, n = torch.empty(len(x), dtype=x.dtype, device=x.device), len(x)
    scale_kernel[grid(n)](x, bias, out, n, x.stride(0), factor)
    return out


class Subclass(triton.runtime.Autotuner):
    """A tuner with a `run` of its own, as fla's and FlagGems's have."""

    runs = 0

    def run(self, *args, **kwargs):
        Subclass.runs += 1
        return super().run(*args, **kwargs)


@triton.jit
def add_to(x, step, n, BLOCK: tl.constexpr):
    at = indices(BLOCK)
    values = tl.load(x + at, mask=at < n) + tl.load(step + at, mask=at < n)
    tl.store(x + at, values, mask=at < n)


add_kernel = Subclass(
    add_to, add_to.arg_names, blocks(32, 256), ["n"], None, ["x"], do_bench=do_bench
)


def add_(x, step):
    add_kernel[grid(len(x))](x, step, len(x))
    return x


@triton.autotune(
    blocks(32, 256, pre_hook=lambda args: args["count"].zero_()),
    key=[],
    reset_to_zero=["total"],
    do_bench=do_bench,
)
@triton.jit
def sum_kernel(x, total, count, n, BLOCK: tl.constexpr):
    at = indices(BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at, mask=at < n, other=0.0)))
    tl.atomic_add(count, tl.sum((at < n).to(tl.int32)))


def mean(x):
    total = torch.zeros(1, device=x.device)
    count = torch.full((1,), 99, dtype=torch.int32, device=x.device)
    sum_kernel[grid(len(x))](x, total, count, len(x))
    return total / count


@triton.autotune(blocks(32, 64, 256), key=["n"], do_bench=do_bench)
@triton.jit
def partial_kernel(x, partials, n, BLOCK: tl.constexpr):
    at = indices(BLOCK)
    tl.store(partials + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0.0)))


def total(x):
    """The config sets how many partial sums there are."""
    partials = torch.full((triton.cdiv(len(x), 32),), torch.nan, device=x.device)
    partial_kernel[grid(len(x))](x, partials, len(x))
    return partials[: triton.cdiv(len(x), partial_kernel.best_config.kwargs["BLOCK"])].sum()


@triton.autotune(blocks(64, 128), key=["n"], do_bench=do_bench)
@triton.jit
def block_size_kernel(out, n, BLOCK: tl.constexpr):
    at = indices(BLOCK)
    tl.store(out + at, BLOCK, mask=at < n)


def block_size(n, device):
    """No two configs agree."""
    out = torch.zeros(n, device=device)
    block_size_kernel[grid(n)](out, n)
    return out


@triton.jit
def negate_kernel(x, out, n, BLOCK: tl.constexpr):
    at = indices(BLOCK)
    tl.store(out + at, -tl.load(x + at, mask=at < n), mask=at < n)


def negate(x):
    """The wrapper fixes the config."""
    out = torch.empty_like(x)
    negate_kernel[grid(len(x))](x, out, len(x), BLOCK=128, num_warps=2)
    return out


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return scale(x, 3.0, bias)

    @staticmethod
    def backward(ctx, gradient):
        return scale(gradient, 3.0), None
