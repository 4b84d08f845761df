"""Plain kernels that take the parameters and tensors of AITER's, and are quick to interpret."""

import triton
import triton.language as tl


@triton.jit
def pixel(n, c, h, w, C, H, W, CB):
    """Channels lie in blocks of CB, which is 1 in NCHW and C in NHWC."""
    return (((n * tl.cdiv(C, CB) + c // CB) * H + h) * W + w) * CB + c % CB


@triton.jit
def convolve(
    x, weights, y, N, C, H, W, K, R, S, P, Q, stride, pad, x_block, y_block,
    TERMS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):  # fmt: skip
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    k = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    n, p, q = m // (P * Q), m // Q % P, m % Q
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, TERMS, BLOCK_K):
        across, down = (first + tl.arange(0, BLOCK_K))[None, :], first + tl.arange(0, BLOCK_K)
        h, w = p * stride - pad + across // S % R, q * stride - pad + across % S
        inside = (n < N) & (across < TERMS) & (h >= 0) & (h < H) & (w >= 0) & (w < W)
        a = tl.load(x + pixel(n, across // (R * S), h, w, C, H, W, x_block), inside, 0)
        b = tl.load(weights + down[:, None] * K + k, (down[:, None] < TERMS) & (k < K), 0)
        total = tl.dot(a, b, total)
    tl.store(y + pixel(n, k, p, q, K, P, Q, y_block), total, (n < N) & (k < K))


@triton.jit
def pack(x, y, C, HW, CB, BLOCK_C: tl.constexpr, BLOCK_M: tl.constexpr):
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    n = tl.program_id(2)
    values = tl.load(x + (n * C + c) * HW + m, (m < HW) & (c < C), 0)
    tl.store(y + pixel(n, c, 0, m, C, 1, HW, CB), values, (m < HW) & (c < tl.cdiv(C, CB) * CB))


@triton.jit
def spread(x, v, C, H, W, rows, columns, pad, x_block, transform, BLOCK_C: tl.constexpr):
    tile, i = tl.program_id(0), tl.arange(0, 64)[:, None]
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]
    h, w = tile // columns % rows * 4 - pad + i // 6, tile % columns * 4 - pad + i % 6
    inside = (i < 36) & (c < C) & (h >= 0) & (h < H) & (w >= 0) & (w < W)
    patch = tl.load(x + pixel(tile // (rows * columns), c, h, w, C, H, W, x_block), inside, 0)
    matrix = tl.load(transform + i * 64 + tl.arange(0, 64)[None, :])
    result = tl.dot(matrix, patch.to(tl.float32), input_precision="ieee")
    tl.store(v + (i * tl.num_programs(0) + tile) * C + c, result, (i < 36) & (c < C))


@triton.jit
def multiply(
    v, u, out, T, K, C: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr, GROUP_SIZE_M: tl.constexpr,
):  # fmt: skip
    t = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    k = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    i, total = tl.program_id(2), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, C, BLOCK_K):
        c = first + tl.arange(0, BLOCK_K)
        a = tl.load(v + (i * T + t) * C + c[None, :], (t < T) & (c[None, :] < C), 0)
        b = tl.load(u + (i * K + k) * C + c[:, None], (k < K) & (c[:, None] < C), 0)
        total = tl.dot(a, b, total)
    tl.store(out + (i * T + t) * K + k, total, (t < T) & (k < K))


@triton.jit
def gather(m, y, K, P, Q, rows, columns, y_block, transform, BLOCK_K: tl.constexpr):
    tile, i = tl.program_id(0), tl.arange(0, 64)[:, None]
    k = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    products = tl.load(m + (i * tl.num_programs(0) + tile) * K + k, (i < 36) & (k < K), 0)
    matrix = tl.load(transform + i * 64 + tl.arange(0, 64)[None, :])
    p, q = tile // columns % rows * 4 + i // 4, tile % columns * 4 + i % 4
    place = pixel(tile // (rows * columns), k, p, q, K, P, Q, y_block)
    result = tl.dot(matrix, products, input_precision="ieee")
    tl.store(y + place, result, (i < 16) & (k < K) & (p < P) & (q < Q))
