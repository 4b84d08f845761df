"""A script of two processes, which checks its own results and prints what each process did."""

import json
import multiprocessing
import sys

import torch
import triton
import triton.language as tl
from toylib import ops, timing

N = 512
SECRET = 1234.5677490234375


@triton.autotune(ops.blocks(256, 512), key=["n"], do_bench=timing.do_bench)
@triton.jit
def own_kernel(out, n, BLOCK: tl.constexpr):
    tl.store(out + ops.indices(BLOCK), 1.0)


def work(rank):
    torch.manual_seed(rank)
    x, bias = torch.randn(N, 2)[:, 1].requires_grad_(), torch.randn(N)
    for _ in range(3):
        y = ops.Scale.apply(x, bias)
    y.backward(torch.ones(N))
    torch.testing.assert_close(y, 3 * x + bias)
    torch.testing.assert_close(x.grad, torch.full((N,), 3.0))
    torch.testing.assert_close(ops.add_(bias.clone(), torch.full((N,), SECRET)), bias + SECRET)
    torch.testing.assert_close(ops.mean(bias[:8]), bias[:8].mean()[None])
    torch.testing.assert_close(ops.mean(bias), bias.mean()[None])
    torch.testing.assert_close(ops.total(bias), bias.sum(), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ops.negate(bias), -bias)
    torch.ones(4, 8) @ torch.ones(8, 2)
    if "--all" in sys.argv:
        ops.block_size(N, "cpu")
        own_kernel[ops.grid(N)](torch.empty(N), N)
    tuners = ("scale_kernel", "add_kernel", "sum_kernel", "partial_kernel")
    found = {name: getattr(ops, name) for name in tuners} | {"scale_kernel": ops.scale_kernel.fn}
    blocks = {name: tuner.best_config.kwargs["BLOCK"] for name, tuner in found.items()}
    facts = {"benchmarks": len(timing.BENCHMARKS), "subclass_runs": ops.Subclass.runs}
    print(json.dumps({"rank": rank, **facts, **blocks}), flush=True)


if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work, args=(1,))
    child.start()
    work(0)
    child.join()
    sys.exit(child.exitcode)
