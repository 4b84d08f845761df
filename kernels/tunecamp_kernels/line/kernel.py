"""One-dimensional convolution as a matrix product.

A program computes BLOCK_N output channels at BLOCK_M positions of one signal:

    y[n, k, q] = Σ w[k, c, s] · x[n, c, q·STRIDE − PAD + s·DILATION]

Positions are the tile's columns, because they are contiguous in `x` and `y`. A tap shifts `x` by a
few elements, which spoils its alignment. The `gather` path accepts that, and loads single
elements. The `window` path loads aligned vectors once for all taps, and shifts in registers.
"""

from __future__ import annotations

import triton
import triton.language as tl

from tunecamp_kernels.epilogue import finish
from tunecamp_kernels.tiling import LAST_AXIS_FIRST, aligned, await_inputs, index, outer


@triton.jit
def _unzip(tile, WIDTH: tl.constexpr):
    """(tile[:, 0::WIDTH], tile[:, 1::WIDTH], ...). Free, if a thread holds runs of WIDTH.

    Each step doubles the number of lanes. Triton 3.4 cannot compile a recursive function.
    """
    lanes = (tile,)
    for count in tl.static_range(1, WIDTH):
        if count & (count - 1) == 0:
            evens, odds = (), ()
            for i in tl.static_range(count):
                pairs = tl.reshape(lanes[i], (tile.shape[0], tile.shape[1] // (2 * count), 2))
                even, odd = tl.split(pairs)
                evens += (even,)
                odds += (odd,)
            lanes = evens + odds
    return lanes


@triton.jit
def _zip(lanes, WIDTH: tl.constexpr):
    """The inverse of `_unzip`."""
    for count in tl.static_range(WIDTH // 2, 0, -1):
        if count & (count - 1) == 0:
            joined = ()
            for i in tl.static_range(count):
                joined += (tl.interleave(lanes[i], lanes[i + count]),)
            lanes = joined
    return lanes[0]


@triton.jit
def _windows(
    row_ptrs, live_rows, start, end,
    COLUMNS: tl.constexpr, STEP: tl.constexpr, VECTORS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Gives each run of WIDTH columns a window of VECTORS·WIDTH elements of its row.

    Run j's window begins at start + j·WIDTH·STEP, and is zero outside [0, end). Element i of all
    windows is lane i of the result. Lanes i, i + STEP, ... zip to row[start + i + column·STEP].
    `start`, `end` and the rows are aligned to WIDTH, so each vector is one load under one mask.
    """
    column = tl.arange(0, COLUMNS)
    lanes = ()
    for vector in tl.static_range(VECTORS):
        first = start + (column // WIDTH * STEP + vector) * WIDTH
        mask = live_rows[:, None] & ((first >= 0) & (first < end))[None, :]
        ptrs = row_ptrs[:, None] + (first + column % WIDTH)[None, :]
        lanes += _unzip(tl.load(ptrs, mask=mask, other=0.0), WIDTH)
    return lanes


@triton.jit
def _window_product(
    x_ptr, w_ptrs, live_filters, q0, C, L,
    TAPS: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr, DILATION: tl.constexpr,
    X_WIDTH: tl.constexpr, W_WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """A step takes all taps of BLOCK_K channels.

    One tap of the weight is every TAPS-th element of a filter, so the same windows serve it, and it
    needs no packing.
    """
    HALO: tl.constexpr = (PAD + X_WIDTH - 1) // X_WIDTH * X_WIDTH
    LAST: tl.constexpr = HALO - PAD + (TAPS - 1) * DILATION + (X_WIDTH - 1) * STRIDE
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for c0 in range(0, C, BLOCK_K):
        c = c0 + tl.arange(0, BLOCK_K)
        x_lanes = _windows(
            x_ptr + c * L, c < C, q0 * STRIDE - HALO, L,
            BLOCK_M, STRIDE, LAST // X_WIDTH + 1, X_WIDTH,
        )  # fmt: skip
        w_lanes = _windows(w_ptrs, live_filters, c0 * TAPS, C * TAPS, BLOCK_K, TAPS, TAPS, W_WIDTH)
        for tap in tl.static_range(TAPS):
            x, w = (), ()
            for i in tl.static_range(X_WIDTH):
                x += (x_lanes[HALO - PAD + tap * DILATION + i * STRIDE],)
            for i in tl.static_range(W_WIDTH):
                w += (w_lanes[tap + i * TAPS],)
            acc = tl.dot(_zip(w, W_WIDTH), _zip(x, X_WIDTH), acc)
    return acc


@triton.jit
def _gather_product(
    x_ptr, w_ptrs, live_filters, q0, C, L,
    TAPS: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr, DILATION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """A step takes the next BLOCK_K terms c·TAPS + s, which is the weight's own order."""
    left = outer((q0 + tl.arange(0, BLOCK_M)) * STRIDE - PAD, LAST_AXIS_FIRST)
    acc = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    for first in range(0, C * TAPS, BLOCK_K):
        term = first + tl.arange(0, BLOCK_K)
        live = term < C * TAPS
        terms = outer(term, not LAST_AXIS_FIRST)
        position = left + terms % TAPS * DILATION
        inside = outer(live, not LAST_AXIS_FIRST) & (position >= 0) & (position < L)
        x = tl.load(x_ptr + terms // TAPS * L + position, mask=inside, other=0.0)
        w_mask = live_filters[:, None] & live[None, :]
        w = tl.load(w_ptrs[:, None] + term[None, :], mask=w_mask, other=0.0)
        acc = tl.dot(w, x if LAST_AXIS_FIRST else tl.trans(x), acc)
    return acc


@triton.jit(do_not_specialize=("C", "L", "K", "Q", "groups"))
def conv1d_kernel(
    x_ptr, w_ptr, bias_ptr, y_ptr, C, L, K, Q, groups,
    TAPS: tl.constexpr, STRIDE: tl.constexpr, PAD: tl.constexpr, DILATION: tl.constexpr,
    PATH: tl.constexpr, X_WIDTH: tl.constexpr, W_WIDTH: tl.constexpr, Y_WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr, INT64: tl.constexpr, OVERLAP: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """C and K count one group. PAD is on the left, and Q implies the right's, which may differ."""
    C = aligned(index(C, INT64), W_WIDTH)
    L = aligned(index(L, INT64), X_WIDTH)
    Q = aligned(index(Q, INT64), Y_WIDTH)

    # Programs are numbered (n, group, positions, channels), so neighbours read the same input.
    tiles_m, tiles_n = tl.cdiv(Q, BLOCK_M), tl.cdiv(K, BLOCK_N)
    program = index(tl.program_id(0), INT64)
    k = program % tiles_n * BLOCK_N + tl.arange(0, BLOCK_N)
    q0 = program // tiles_n % tiles_m * BLOCK_M
    signal = program // tiles_n // tiles_m
    channel = signal % groups * K + k
    x_ptr += signal * C * L
    w_ptrs = w_ptr + channel * (C * TAPS)

    await_inputs(OVERLAP)
    if PATH == "window":
        acc = _window_product(
            x_ptr, w_ptrs, k < K, q0, C, L,
            TAPS, STRIDE, PAD, DILATION, X_WIDTH, W_WIDTH, BLOCK_M, BLOCK_N, BLOCK_K,
        )  # fmt: skip
    else:
        acc = _gather_product(
            x_ptr, w_ptrs, k < K, q0, C, L,
            TAPS, STRIDE, PAD, DILATION, BLOCK_M, BLOCK_N, BLOCK_K,
        )  # fmt: skip

    acc = finish(acc, bias_ptr, channel[:, None], (k < K)[:, None], ACTIVATION)
    result = acc.to(y_ptr.dtype.element_ty)
    q = q0 + tl.arange(0, BLOCK_M)
    y_ptrs = y_ptr + ((signal * K + k) * Q)[:, None] + q[None, :]
    tl.store(y_ptrs, result, mask=(k < K)[:, None] & (q < Q)[None, :])
