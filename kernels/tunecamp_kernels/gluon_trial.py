"""Checks the Gluon kernels on the installed Triton: `python -m tunecamp_kernels.gluon_trial`.

Each layer is compared with its reference on a Hopper GPU. On a failure the exit status is 1, the
cause is the last line of standard output, and the traceback is on standard error.
"""

from __future__ import annotations

import sys

import torch

from tunecamp.shapes import ConvShape
from tunecamp_kernels import gluon_support, reference
from tunecamp_kernels.conv import implicit_gemm, stencil
from tunecamp_kernels.conv.layer import FusedRun, Layer, memory_format
from tunecamp_kernels.conv.stencil import Stencil
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device

_PATCH = Tiles(128, 64, 64, PATH="patch", PACK=1, num_stages=4)
_DEPTHWISE = ConvShape(3, 40, 19, 24, 40, 3, 3, ph=1, pw=1, groups=40)
# These have shared and strided patches, both kinds of store, two consumers and kept weights.
CASES: list[tuple[ConvShape, str, Tiles | Stencil]] = [
    (ConvShape(9, 72, 67, 72, 136, 3, 3, ph=1, pw=1), "nhwc", _PATCH),
    (ConvShape(2, 64, 37, 29, 72, 3, 3, 2, 2, 1, 1), "nchw", _PATCH),
    (ConvShape(17, 136, 56, 56, 64, 1, 1), "nchw", _PATCH._replace(PATH="pingpong", PACK=0)),
    (_DEPTHWISE, "nhwc", Stencil()),
    (_DEPTHWISE, "nchw", Stencil()),
]


def plan(shape: ConvShape, layout: str, config: Tiles | Stencil) -> FusedRun:
    layer, device = Layer.of(shape, layout)._replace(residual=True), current_device()
    if isinstance(config, Tiles):
        return implicit_gemm.plan(layer, config, device)
    return stencil.plan(layer, config, device)


def check(s: ConvShape, layout: str, run: FusedRun, where: str) -> None:
    """Raises unless every pixel is right, in the first call and in one that passes Triton by."""
    sizes = (s.N, s.C, s.H, s.W), (s.K, s.C // s.groups, s.R, s.S), *[(s.N, s.K, s.P, s.Q)] * 2
    x, w, residual, y = (
        torch.empty(size, dtype=torch.float16, device=where, memory_format=memory_format(layout))
        for size in sizes
    )
    for _ in range(2):
        run(x.normal_(), w.normal_(), None, y.fill_(torch.nan), None, residual.normal_())
        right = reference.convolution(x, w, s) + residual
        if not (y - right).norm(dim=1).max() < 1e-2 * right.norm(dim=1).mean():
            raise ArithmeticError(f"the result for {s.shape.key} in {layout} is wrong")


def main() -> None:
    gpu = gluon_support.first_hopper()
    if gpu is None:
        sys.exit("The trial needs a Hopper GPU, such as an H100, and torch finds none.")
    torch.cuda.set_device(gpu)
    gluon_support.on_trial = True
    try:
        for shape, layout, config in CASES:
            check(shape, layout, plan(shape, layout, config), "cuda")
    except Exception as error:
        # Triton wraps a compile error once for each function on the way to it.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        lines = str(cause).strip().splitlines()
        print(": ".join([type(cause).__name__, *lines[-1:]]))
        raise


if __name__ == "__main__":
    main()
