"""Views of a pool of shared memory that start at any 1 KiB page, in Gluon.

The patch path reads overlapping windows of one buffer, which a plain index cannot express. What
Gluon allows instead depends on the release:

| Triton | A view is |
|---|---|
| 3.6, 3.7 | One page, reinterpreted as the larger shape |
| 3.8 | The same, but first widened by a subslice, since a reinterpretation must keep the size |
| 3.9 on | A slice at a constant offset. A page known only at run time selects among slices |

A span is a pair of a descriptor and a first page. Up to Triton 3.8 the descriptor is the whole
pool. From 3.9 it holds exactly the span's pages, and the first page is 0.
"""

from __future__ import annotations

import math

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin

from tunecamp_kernels.tiling import TRITON_RELEASE

_SLICES = gl.constexpr(TRITON_RELEASE >= (3, 9))
_PAGE_LAYOUT = gl.constexpr(gl.NVMMASharedLayout(128, 16))


@gluon.jit
def allocate(PAGES: gl.constexpr):
    return gl.allocate_shared_memory(gl.float16, [PAGES, 8, 64], _PAGE_LAYOUT), 0


@gluon.jit
def part(span, START: gl.constexpr, SIZE: gl.constexpr):
    """The SIZE pages of `span` from page START on."""
    pool, first = span
    if _SLICES:
        pool = pool.slice(START, SIZE)
    else:
        first += START
    return pool, first


@gluon.jit
def nth(span, i, COUNT: gl.constexpr, STEP: gl.constexpr, SIZE: gl.constexpr):
    """The SIZE pages of `span` from page i · STEP on, where i is below COUNT."""
    pool, first = span
    if not _SLICES:
        first += i * STEP
    elif STEP == SIZE and SIZE & (SIZE - 1) == 0:
        pool = pool.reinterpret(gl.float16, [COUNT, 8 * SIZE, 64], _PAGE_LAYOUT).index(i)
        pool = pool.reinterpret(gl.float16, [SIZE, 8, 64], _PAGE_LAYOUT)
    else:
        chosen = pool.slice(0, SIZE)
        for other in gl.static_range(1, COUNT):
            chosen = _select(i == other, pool.slice(other * STEP, SIZE), chosen)
        pool = chosen
    return pool, first


@builtin
def _select(condition, first, second, _semantic=None):
    """One of two descriptors.

    With an `if`, Triton would repeat its slow analysis of shared memory for each branch.
    """
    handle = _semantic.builder.create_select(condition.handle, first.handle, second.handle)
    return first.type._unflatten_ir([handle], 0)[0]


@builtin
def view(span, dtype, shape, layout, _semantic=None):
    """The start of `span` as a block of that dtype, shape and layout."""
    pool, first = span
    dtype, layout, *shape = map(gl._unwrap_if_constexpr, (dtype, layout, *shape))
    if not _SLICES:
        pool = pool.index(_semantic.to_tensor(first), _semantic=_semantic)
    if TRITON_RELEASE == (3, 8):
        flat = gl.SwizzledSharedLayout(1, 1, 1, [0])
        page = _semantic.memdesc_reinterpret(pool, gl.int8, [1024], flat)
        size = [math.prod(shape) * dtype.primitive_bitwidth // 8]
        wide = gl.shared_memory_descriptor_type(gl.int8, size, flat, size).to_ir(_semantic.builder)
        handle = _semantic.builder.create_memdesc_subslice(wide, page.handle, [0])
        pool = gl.shared_memory_descriptor(handle, gl.int8, size, flat, size)
    return _semantic.memdesc_reinterpret(pool, dtype, shape, layout)
