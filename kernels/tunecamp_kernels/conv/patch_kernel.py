"""The device code of the patch path, in Gluon. `patch.py` explains it and launches it."""

from __future__ import annotations

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tunecamp_kernels.tiling import activate, await_inputs, requantise

__all__ = ["TensorDescriptor", "patch_kernel", "shared_layout"]

# Triton 3.7 renamed it.
_barrier = getattr(gl, "barrier", None) or gl.thread_barrier

_SIZES = (
    *("tiles", "tiles_k", "tiles_w", "tiles_h", "tiles_n", "c_blocks", "split_blocks"),
    *("R", "S", "ph", "pw", "dh", "dw", "N", "P", "Q", "K"),
    *("stride_part", "stride_p", "stride_n", "stride_inner"),
)


def shared_layout(block: list[int], bits: int) -> object:
    dtype = {8: gl.int8, 16: gl.float16, 32: gl.float32}[bits]
    return gl.NVMMASharedLayout.get_default_for(block, dtype)


@gluon.jit
def _locate(tile, counts, PLAN: gl.constexpr):
    """A tile's first (n, p, q, k), its group or split, and its range of channel blocks."""
    _, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks = counts
    k, tile = tile % tiles_k * PLAN.block_n, tile // tiles_k
    q, tile = tile % tiles_w * PLAN.columns, tile // tiles_w
    p, tile = tile % tiles_h * PLAN.rows, tile // tiles_h
    n, part = tile % tiles_n * PLAN.images, tile // tiles_n
    if PLAN.banded:
        k, part = k + part * tiles_k * PLAN.block_n, 0
    first = part * split_blocks if PLAN.split else 0
    return n, p, q, k, part, first, gl.minimum(first + split_blocks, c_blocks)


@gluon.jit
def _box(pool, page, desc):
    """The pool from `page` on, as one block of `desc`."""
    return pool.index(page)._reinterpret(desc.dtype, desc.block_type.shape, desc.layout)


@gluon.jit
def _matrix(
    pages, DTYPE: gl.constexpr, SWIZZLE: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr
):
    """The same memory as an operand of the tensor cores."""
    layout: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, DTYPE.primitive_bitwidth)
    return pages._reinterpret(DTYPE, [ROWS, COLUMNS], layout)


@gluon.jit
def _fetch(desc, position, full, pool, page, pred):
    tma.async_copy_global_to_shared(desc, position, full, _box(pool, page, desc), pred)


@gluon.jit
def _load_step(ring, origin, filter_, step, r, s, PLAN: gl.constexpr):
    """A function, since Triton's front end walks a loop's body twice for each loop around it."""
    x_descs, w_desc, pool, fulls, empties = ring
    n, p, q, k, group, c, outer, inner = origin
    _, S, ph, pw, dh, dw = filter_
    x_desc = x_descs[0]
    stage = step % PLAN.stages
    full = fulls.index(stage)
    page = step // PLAN.reuse % PLAN.x_slots * PLAN.x_pages
    row, column = r * dh - ph, s * dw - pw
    # A fresh barrier counts as having completed the phase before its first.
    mbarrier.wait(empties.index(stage), (step // PLAN.stages & 1) ^ 1)
    fresh = step % PLAN.reuse == 0
    mbarrier.expect(full, PLAN.w_bytes + PLAN.x_bytes, pred=fresh)
    if PLAN.reuse > 1:
        mbarrier.expect(full, PLAN.w_bytes, pred=not fresh)
    if PLAN.x_planar:
        _fetch(x_desc, [group, 0, n, c, q], full, pool, page, fresh)
    elif PLAN.stride == 2:
        position = [outer, p + (row >> 1), n, q + (column >> 1), inner]
        for parity in gl.static_range(4):
            chosen = (row & 1) * 2 + (column & 1) == parity
            _fetch(x_descs[parity], position, full, pool, page, chosen)
    else:
        position = [outer, p + row, n, q + column, inner]
        _fetch(x_desc, position, full, pool, page, fresh)
        if PLAN.reuse > 1:
            below = [outer, p + row + PLAN.rows, n, q + column, inner]
            halo_page = page + PLAN.rows * PLAN.row_pages
            _fetch(x_descs[1], below, full, pool, halo_page, fresh)
    w_page = PLAN.w_start + stage * PLAN.w_pages
    _fetch(w_desc, [group, r * S + s, k, c], full, pool, w_page, True)


@gluon.jit
def _load_tiles(x_descs, w_desc, pool, fulls, empties, counts, filter_, PLAN: gl.constexpr):
    R, S = filter_[0], filter_[1]
    ring = (x_descs, w_desc, pool, fulls, empties)
    step = 0
    for tile in range(gl.program_id(0), counts[0], gl.num_programs(0)):
        n, p, q, k, part, first, last = _locate(tile, counts, PLAN)
        group = 0 if PLAN.split else part
        await_inputs(PLAN.overlap)
        for block in range(first, last):
            c = block * PLAN.block_k
            outer, inner = (c // 64, c % 64) if PLAN.x_blocked else (group, c)
            origin = (n, p, q, k, group, c, outer, inner)
            for s in range(S):
                for r in range(R):
                    _load_step(ring, origin, filter_, step, r, s, PLAN)
                    step += 1


@gluon.jit
def _fetch_residual(desc, arrived, pool, tile, counts, PLAN: gl.constexpr):
    """Starts to copy the residual of `tile`, unless that is past the last one."""
    n, p, q, k, part, _, _ = _locate(tile, counts, PLAN)
    BYTES: gl.constexpr = 2 * PLAN.rows * PLAN.images * PLAN.columns * PLAN.block_n
    exists = tile < counts[0]
    mbarrier.expect(arrived, BYTES, pred=exists)
    position = [part, p, n, k, q] if PLAN.y_planar else [part, p, n, q, k]
    _fetch(desc, position, arrived, pool, PLAN.residual_start, exists)


@gluon.jit
def _as_block(acc, PLAN: gl.constexpr):
    """A tile with the axes of the output's descriptor."""
    if PLAN.swap:
        acc = acc.permute(1, 0)
    acc = acc.reshape(1, PLAN.rows, PLAN.images, PLAN.columns, PLAN.block_n)
    if PLAN.y_planar:
        acc = acc.permute(0, 1, 2, 4, 3)
    return acc


@gluon.jit
def _copy_out(result, y_desc, pool, corner, PLAN: gl.constexpr):
    """Stores a block through shared memory, from where the copy engine takes it."""
    n, p, q, k, part = corner
    staging = _box(pool, PLAN.y_start, y_desc)
    staging.store(result)
    fence_async_shared()
    _barrier()
    position = [part, p, n, k, q] if PLAN.y_planar else [part, p, n, q, k]
    tma.async_copy_shared_to_global(y_desc, position, staging)


@gluon.jit
def _elements(ptr, part, row, image, column, channel, y_sizes, PLAN: gl.constexpr):
    """Pointers into a tensor that is laid out like the output."""
    _, _, _, _, stride_part, stride_p, stride_n, stride_inner = y_sizes
    ptrs = ptr + part * stride_part + row * stride_p + image * stride_n
    if PLAN.y_planar:
        ptrs = ptrs + column + channel * stride_inner
    else:
        ptrs = ptrs + column * stride_inner + channel
    return ptrs


@gluon.jit
def _scatter_out(acc, y_ptr, residual_ptr, y_sizes, corner, PLAN: gl.constexpr):
    """Adds the residual, applies the activation, and stores a tile from registers."""
    ACTIVATION: gl.constexpr = PLAN.activation
    if residual_ptr is None:
        acc = activate(acc, ACTIVATION)
    N, P, Q, K, _, _, _, _ = y_sizes
    n, p, q, k, part = corner
    m = gl.arange(0, acc.shape[0], gl.SliceLayout(1, acc.type.layout))[:, None]
    channel = k + gl.arange(0, acc.shape[1], gl.SliceLayout(0, acc.type.layout))[None, :]
    row = p + m // (PLAN.images * PLAN.columns)
    image, column = n + m // PLAN.columns % PLAN.images, q + m % PLAN.columns
    y_ptrs = _elements(y_ptr, part, row, image, column, channel, y_sizes, PLAN)
    inside = (row < P) & (image < N) & (column < Q)
    if residual_ptr is not None:
        residual_ptrs = _elements(residual_ptr, part, row, image, column, channel, y_sizes, PLAN)
        residual = gl.load(residual_ptrs, mask=inside & (channel < K), other=0)
        acc = activate(acc + residual.to(gl.float32), ACTIVATION)
    gl.store(y_ptrs, acc.to(y_ptr.dtype.element_ty), mask=inside & (channel < K))


@gluon.jit
def _multiply_tiles(
    w_desc, bias_ptr, y, scale_ptr, residual, pool, fulls, empties, counts, y_sizes, taps, dh,
    PLAN: gl.constexpr,
):  # fmt: skip
    BLOCK_M: gl.constexpr = PLAN.images * PLAN.rows * PLAN.columns
    HEIGHT: gl.constexpr = PLAN.block_n if PLAN.swap else BLOCK_M
    WIDTH: gl.constexpr = BLOCK_M if PLAN.swap else PLAN.block_n
    ACROSS: gl.constexpr = 2 if 16 * gl.num_warps() > HEIGHT else 1
    DTYPE: gl.constexpr = gl.int8 if PLAN.integer else w_desc.dtype
    DEPTH: gl.constexpr = 2 * PLAN.block_k if PLAN.integer else PLAN.block_k
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0],
        [gl.num_warps() // ACROSS, ACROSS],
        [16, WIDTH // ACROSS, 32 if PLAN.integer else 16],
    )
    AXIS: gl.constexpr = 1 if PLAN.swap else 0
    ACTIVATION: gl.constexpr = PLAN.activation
    FETCHES: gl.constexpr = residual is not None and not PLAN.scatter
    if FETCHES:
        arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        mbarrier.init(arrived, count=1)
        fence_async_shared()
        _barrier()
        await_inputs(PLAN.overlap)
        _fetch_residual(residual, arrived, pool, gl.program_id(0), counts, PLAN)
    phase = 0
    step = 0
    for tile in range(gl.program_id(0), counts[0], gl.num_programs(0)):
        n, p, q, k, part, first, last = _locate(tile, counts, PLAN)
        acc = gl.zeros([HEIGHT, WIDTH], gl.int32 if PLAN.integer else gl.float32, layout)
        for done in range((last - first) * taps):
            stage = step % PLAN.stages
            page = step // PLAN.reuse % PLAN.x_slots * PLAN.x_pages
            slot = pool.index(page + step % PLAN.reuse * dh * PLAN.row_pages)
            if PLAN.x_planar:
                x = _matrix(slot, DTYPE, PLAN.x_swizzle, DEPTH, BLOCK_M).permute((1, 0))
            else:
                x = _matrix(slot, DTYPE, PLAN.x_swizzle, BLOCK_M, DEPTH)
            w_pages = pool.index(PLAN.w_start + stage * PLAN.w_pages)
            w = _matrix(w_pages, DTYPE, w_desc.layout.swizzle_byte_width, PLAN.block_n, DEPTH)
            mbarrier.wait(fulls.index(stage), step // PLAN.stages & 1)
            if PLAN.swap:
                product = warpgroup_mma(w, x.permute((1, 0)), acc, is_async=True)
            else:
                product = warpgroup_mma(x, w.permute((1, 0)), acc, is_async=True)
            # This step's product stays in flight; the previous one is done with its stage.
            acc = warpgroup_mma_wait(1, deps=(product,))
            _barrier()
            mbarrier.arrive(empties.index((step + PLAN.stages - 1) % PLAN.stages), pred=done > 0)
            step += 1
        acc = warpgroup_mma_wait(0, deps=(acc,))
        tma.store_wait(0)
        _barrier()
        mbarrier.arrive(empties.index((step - 1) % PLAN.stages))

        await_inputs(PLAN.overlap)
        if FETCHES:
            # Waiting later would keep every scale and bias in a register, and wide tiles spill.
            mbarrier.wait(arrived, phase)
            phase ^= 1
        K = y_sizes[3]
        channel = k + gl.arange(0, PLAN.block_n, gl.SliceLayout(AXIS, layout))
        if scale_ptr is not None:
            scale = gl.load(scale_ptr + part * K + channel, mask=channel < K, other=0)
            acc *= gl.expand_dims(scale.to(gl.float32), AXIS)
        if bias_ptr is not None:
            bias = gl.load(bias_ptr + part * K + channel, mask=channel < K, other=0)
            if PLAN.integer:
                acc = requantise(acc, gl.expand_dims(bias, AXIS))
            else:
                acc += gl.expand_dims(bias.to(gl.float32), AXIS)
        corner = (n, p, q, k, part)
        if PLAN.scatter:
            _scatter_out(acc, y, residual, y_sizes, corner, PLAN)
        elif FETCHES:
            block = _as_block(acc, PLAN)
            block += _box(pool, PLAN.residual_start, y).load(block.type.layout).to(gl.float32)
            _copy_out(activate(block, ACTIVATION).to(y.dtype), y, pool, corner, PLAN)
            if PLAN.residual_start == PLAN.y_start:
                tma.store_wait(0)
                _barrier()
            _fetch_residual(residual, arrived, pool, tile + gl.num_programs(0), counts, PLAN)
        else:
            _copy_out(_as_block(activate(acc, ACTIVATION).to(y.dtype), PLAN), y, pool, corner, PLAN)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=_SIZES)
def patch_kernel(
    x0_desc, x1_desc, x2_desc, x3_desc, w_desc, bias_ptr, y, scale_ptr, residual,
    tiles, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks, R, S, ph, pw, dh, dw,
    N, P, Q, K, stride_part, stride_p, stride_n, stride_inner,
    PLAN: gl.constexpr,
):  # fmt: skip
    """`y` and `residual` are descriptors, or with `PLAN.scatter` pointers with the four strides."""
    pool = gl.allocate_shared_memory(gl.float16, [PLAN.pages, 8, 64], gl.NVMMASharedLayout(128, 16))
    fulls = gl.allocate_shared_memory(gl.int64, [PLAN.stages, 1], mbarrier.MBarrierLayout())
    empties = gl.allocate_shared_memory(gl.int64, [PLAN.stages, 1], mbarrier.MBarrierLayout())
    STAGES: gl.constexpr = PLAN.stages
    for stage in gl.static_range(STAGES):
        mbarrier.init(fulls.index(stage), count=1)
        mbarrier.init(empties.index(stage), count=1)
    fence_async_shared()

    pair = (x0_desc, x1_desc) if PLAN.reuse > 1 else (x0_desc,)
    x_descs = (x0_desc, x1_desc, x2_desc, x3_desc) if PLAN.stride == 2 else pair
    counts = (tiles, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks)
    y_sizes = (N, P, Q, K, stride_part, stride_p, stride_n, stride_inner)
    gl.warp_specialize(
        [
            (
                _multiply_tiles,
                (
                    w_desc, bias_ptr, y, scale_ptr, residual, pool, fulls, empties, counts,
                    y_sizes, R * S, dh, PLAN,
                ),
            ),
            (
                _load_tiles,
                (x_descs, w_desc, pool, fulls, empties, counts, (R, S, ph, pw, dh, dw), PLAN),
            ),
        ],
        worker_num_warps=[1],
        worker_num_regs=[40],
    )  # fmt: skip
