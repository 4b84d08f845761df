"""Prefetches a Gluon kernel's tensor descriptors, for which Gluon has no operation.

The copy engine reads a descriptor through a cache of its own, so the first copy with each one waits
for memory twice. For a layer of a few microseconds, those waits are worth starting early.
"""

from __future__ import annotations

from typing import Any

from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin

from tunecamp_kernels.tiling import NEWEST_KNOWN, TRITON_RELEASE


@builtin
def prefetch(kernel: Any, *arguments: Any, _semantic: Any = None) -> None:
    """`arguments` are the leading ones of the kernel named `kernel`, in their order.

    Assembly can name a descriptor only by its place among the kernel's parameters. Triton passes
    each with its sizes and strides, and leaves out an argument that is None. A later release may
    count differently, so nothing is prefetched there.
    """
    if TRITON_RELEASE > NEWEST_KNOWN:
        return
    lines = [
        ".reg .pred first; .reg .b64 address;",
        "mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0;",
    ]
    kernel, place = gl._unwrap_if_constexpr(kernel), 0
    for argument in map(gl._unwrap_if_constexpr, arguments):
        if hasattr(argument, "block_type"):
            lines.append(
                f"mov.b64 address, {kernel}_param_{place}; cvta.param.u64 address, address; "
                "@first prefetch.tensormap [address];"
            )
            place += 2 * len(argument.block_type.shape)
        place += argument is not None
    code = "{\n" + "\n".join(lines) + "\n}"
    gl.inline_asm_elementwise(code, "=r", [], gl.int32, False, 1, _semantic=_semantic)
