"""The weight gradient's index arithmetic, which both pipelines use.

For each group the gradient is a matrix product. Its rows are the filters k, its columns the terms
t = (r, s, c) in the weight's own order, and its reduction runs over the output pixels (n, p, q):

    dw[k, r, s, c] = Σ dy[n, p, q, k] · x[n, p·sh − ph + r·dh, q·sw − pw + s·dw, c]

with x zero outside the image. An offset into x is one part that depends on the term, found once,
plus one that depends on the pixel, found in every step.

Callers pass index tensors that already have two axes, so the same code serves Triton and Gluon.
"""

from __future__ import annotations

import triton
import triton.language as tl

from tunecamp_kernels.tiling import aligned, index, quotient, within

SIZES = (
    *("C", "K", "R", "S", "groups", "pixels", "split_steps", "H", "W", "P", "Q"),
    *("sh", "sw", "ph", "pw", "dh", "dw", "p_factor", "p_shift", "q_factor", "q_shift"),
)
"""Both kernels' run-time arguments. None is specialised, so that shapes share binaries."""


@triton.jit
def locate(program, sizes, PLAN: tl.constexpr):
    """A program's group, split, first filter and first term; its first step, and how many it has.

    Programs are numbered (split, group, terms, filters), so neighbours read the same pixels.
    """
    C, K, R, S, groups, pixels, split_steps = sizes
    tiles_m = (K + PLAN.block_m - 1) // PLAN.block_m
    tiles_n = (R * S * C + PLAN.block_n - 1) // PLAN.block_n
    k, program = program % tiles_m * PLAN.block_m, program // tiles_m
    term, program = program % tiles_n * PLAN.block_n, program // tiles_n
    group, split = program % groups, program // groups
    first = split * split_steps
    left = (pixels + PLAN.block_k - 1) // PLAN.block_k - first
    return group, split, k, term, first, tl.maximum(tl.minimum(left, split_steps), 0)


@triton.jit
def taps(term, group, sizes, image, window, PLAN: tl.constexpr):
    """For each term: the row, column and offset that it reads for the first output pixel."""
    C, _, R, S, groups, _, _ = sizes
    H, W, _, _ = image
    _, _, ph, pw, dh, dw = window
    C = aligned(C, PLAN.c_align)
    tap = term // C
    row, column = tap // S * dh - ph, tap % S * dw - pw
    offsets = ((index(row, PLAN.int64) * W + column) * groups + group) * C + term % C
    # Terms past the last lie below the image, so the test for padding masks them too.
    return tl.where(tap < R * S, row, H), column, offsets


@triton.jit
def x_tile(pixel, columns, sizes, image, window, divisors, PLAN: tl.constexpr):
    """Offsets into x and their mask, as [pixel, term]. `columns` is the result of `taps`."""
    row, column, offsets = columns
    C, _, _, _, groups, pixels, _ = sizes
    H, W, P, Q = image
    sh, sw, _, _, _, _ = window
    p_factor, p_shift, q_factor, q_shift = divisors
    line = quotient(pixel, q_factor, q_shift)
    n = quotient(line, p_factor, p_shift)
    p, q = line - n * P, pixel - line * Q
    stride_w = groups * aligned(index(C, PLAN.int64), PLAN.c_align)
    offsets = offsets + n * (stride_w * W * H) + p * (stride_w * W * sh) + q * (stride_w * sw)
    inside = within(row + p * sh, H) & within(column + q * sw, W)
    return offsets, inside & (pixel < pixels)


@triton.jit
def dy_tile(pixel, k, group, sizes, PLAN: tl.constexpr):
    """Offsets into dy and their mask, as [pixel, filter]."""
    _, K, _, _, groups, pixels, _ = sizes
    K = aligned(K, PLAN.k_align)
    offsets = index(pixel, PLAN.int64) * (groups * K) + (group * K + k)
    return offsets, (pixel < pixels) & (k < K)


@triton.jit
def dw_tile(k, term, group, split, sizes, PLAN: tl.constexpr):
    """Offsets into dw and their mask, as [filter, term]. Each split has a dw of its own."""
    C, K, R, S, groups, _, _ = sizes
    terms = R * S * aligned(C, PLAN.c_align)
    row = (index(split, PLAN.int64) * groups + group) * K + k
    return row * terms + term, (k < K) & (term < terms)
