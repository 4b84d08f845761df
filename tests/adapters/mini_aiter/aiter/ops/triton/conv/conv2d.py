"""A miniature with the entry points of AITER's conv2d, for square strides and paddings."""

from functools import partial

import numpy as np
import torch
from aiter.ops.triton.conv import kernels
from aiter.ops.triton.utils import conv_config_utils as tables
from aiter.ops.triton.utils.conv_config_utils import get_conv_config
from triton import cdiv

CB = 8
POINTS = [0, 1, -1, 2, -2]
OTHERS = [[other for other in POINTS if other != point] for point in POINTS]
B_T = np.array([[*np.poly(roots)[::-1], 0] for roots in OTHERS] + [np.poly(POINTS)[::-1]])
A_T = np.column_stack([np.vander(POINTS, 4, increasing=True).T, [0, 0, 0, 1]])
SCALES = [[np.prod(np.subtract(p, roots))] for p, roots in zip(POINTS, OTHERS, strict=True)]
G = np.vstack([np.vander(POINTS, 3, increasing=True) / SCALES, [0, 0, 1]])


def _both_ways(matrix, device):
    square = np.kron(matrix, matrix)
    square = np.pad(square, [(0, 64 - size) for size in square.shape])
    return torch.tensor(square, dtype=torch.float32).to(device)


def _start(x, w, stride, padding, layout):
    assert x.is_cuda and w.is_cuda
    (N, C, H, W), (K, _, R, S), s, p = x.shape, w.shape, stride[0], padding[0]
    size = (N, K, (H + 2 * p - R) // s + 1, (W + 2 * p - S) // s + 1)
    order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    key = f"N={N},C={C},H={H},W={W},K={K},R={R},S={S},sh={s},sw={s},ph={p},pw={p},dh=1,dw=1"
    blocks = (C, K) if layout == "nhwc" else (1, 1)
    return torch.empty(size, dtype=x.dtype, device=x.device, memory_format=order), key, *blocks


def _blocked(x):
    N, C, H, W = x.shape
    y = torch.empty((N, cdiv(C, CB), H, W, CB), dtype=x.dtype, device=x.device)
    key = tables.format_prepack_shape_key(N, C, H, W, CB)
    config = get_conv_config("CONV-PREPACK", shape_key=key, M=H * W)
    grid = (cdiv(H * W, config["BLOCK_M"]), cdiv(y.shape[1] * CB, config["BLOCK_C"]), N)
    kernels.pack[grid](x, y, C, H * W, CB, **config)
    return y


def _direct(table, side, x, w, stride, padding, dilation, layout="nchw", blocked=False):
    if side not in (None, w.shape[-1]):
        raise ValueError(f"{table} needs filters of side {side}")
    y, key, x_block, y_block = _start(x, w, stride, padding, layout)
    M, K = y.numel() // y.shape[1], y.shape[1]
    config = get_conv_config(table, shape_key=key, M=M, variants=(layout,))
    source, x_block = (_blocked(x), CB) if blocked else (x, x_block)
    weights = torch.empty((w.numel() // K, K), dtype=w.dtype, device=w.device)
    if not w.is_meta:
        weights.copy_(w.flatten(1).T)
    sizes = (*x.shape, K, *w.shape[2:], *y.shape[2:], stride[0], padding[0], x_block, y_block)
    grid = (cdiv(M, config["BLOCK_M"]), cdiv(K, config["BLOCK_N"]))
    kernels.convolve[grid](source, weights, y, *sizes, len(weights), **config)
    return y


def _winograd(x, w, stride, padding, dilation, layout="nchw", blocked=False):
    if w.shape[-1] != 3 or stride != (1, 1):
        raise ValueError("Winograd needs 3×3 filters and stride 1")
    y, key, x_block, y_block = _start(x, w, stride, padding, layout)
    (N, C, H, W), (_, K, P, Q) = x.shape, y.shape
    tiles = (cdiv(P, 4), cdiv(Q, 4))
    T = N * tiles[0] * tiles[1]
    first, second, third = (
        get_conv_config(f"CONV-WINO-F4X3-{stage}", shape_key=key, M=T)
        for stage in ("INPUT", "GEMM", "OUTPUT")
    )
    source, x_block = (_blocked(x), CB) if blocked else (x, x_block)
    v, u = (torch.empty((36, size, C), dtype=x.dtype, device=x.device) for size in (T, K))
    if not w.is_meta:
        u.copy_((w.flatten(2).float() @ _both_ways(G, w.device)[:36, :9].T).permute(2, 0, 1))
    m = torch.empty((36, T, K), device=x.device)
    first["transform"], third["transform"] = _both_ways(B_T, x.device), _both_ways(A_T, x.device)
    grid = (T, cdiv(C, first["BLOCK_C"]))
    kernels.spread[grid](source, v, C, H, W, *tiles, padding[0], x_block, **first)
    grid = (cdiv(T, second["BLOCK_M"]), cdiv(K, second["BLOCK_N"]), 36)
    kernels.multiply[grid](v, u, m, T, K, C, **second)
    kernels.gather[T, cdiv(K, third["BLOCK_K"])](m, y, K, P, Q, *tiles, y_block, **third)
    return y


conv2d_1x1 = partial(_direct, "CONV-1X1", 1)
conv2d_general = partial(_direct, "CONV-GENERAL", None)
conv2d_nhwc_3x3 = partial(_direct, "CONV-3X3-NHWC", 3, layout="nhwc")
conv2d_nchw_cblocked = partial(_direct, "CONV-3X3-CBLOCKED", 3, blocked=True)
conv2d_nchw_3x3_direct = partial(_direct, "CONV-3X3-NCHW", 3)
conv2d_winograd_f4x3 = _winograd
conv2d_winograd_f4x3_cblocked = partial(_winograd, blocked=True)


def conv2d_nchw(x, w, **geometry):
    if len(w) >= 64:
        return conv2d_winograd_f4x3_cblocked(x, w, **geometry)
    key, name = _start(x, w, geometry["stride"], geometry["padding"], "nchw")[1], "CONV-3X3-NCHW"
    pinned = tables.has_conv_config(name) and tables.has_exact_conv_config(name, key)
    return (conv2d_nchw_3x3_direct if pinned else conv2d_nchw_cblocked)(x, w, **geometry)
