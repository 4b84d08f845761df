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

from tunecamp_kernels.conv import descriptors, pages
from tunecamp_kernels.epilogue import activate, requantise
from tunecamp_kernels.gluon_names import barrier, tma_load, tma_store
from tunecamp_kernels.tiling import aligned, await_inputs, divide

__all__ = ["TensorDescriptor", "patch_kernel", "shared_layout"]

_SIZES = (
    *("tiles", "tiles_k", "tiles_w", "tiles_h", "tiles_n", "c_blocks", "split_blocks"),
    *("by_k", "by_w", "by_h", "by_n", "ph", "pw", "dh", "dw", "N", "P", "Q", "K"),
    *("stride_part", "stride_p", "stride_n", "stride_inner"),
)


def shared_layout(block: list[int], bits: int) -> object:
    dtype = {8: gl.int8, 16: gl.float16, 32: gl.float32}[bits]
    return gl.NVMMASharedLayout.get_default_for(block, dtype)


@gluon.jit
def _locate(tile, counts, PLAN: gl.constexpr):
    """A tile's first (n, p, q, k), its group or split, and its range of channel blocks."""
    _, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks, by_k, by_w, by_h, by_n = counts
    tile, across = divide(tile, tiles_k, by_k)
    tile, q = divide(tile, tiles_w, by_w)
    tile, p = divide(tile, tiles_h, by_h)
    part, n = divide(tile, tiles_n, by_n)
    n, p, q, k = n * PLAN.images, p * PLAN.rows, q * PLAN.columns, across * PLAN.block_n
    if PLAN.groups_first:
        k, part = 0, across
    if PLAN.banded:
        k, part = k + part * tiles_k * PLAN.block_n, 0
    first = part * split_blocks if PLAN.split else 0
    return n, p, q, k, part, first, gl.minimum(first + split_blocks, c_blocks)


@gluon.jit
def _next(i, COUNT: gl.constexpr):
    """(i + 1) % COUNT. Small tiles wait for the few instructions of each step, so these count."""
    return gl.where(i == COUNT - 1, 0, i + 1)


@gluon.jit
def _previous(i, COUNT: gl.constexpr):
    return gl.where(i == 0, COUNT - 1, i - 1)


@gluon.jit
def _x_slot(pool, slot, PLAN: gl.constexpr):
    slots = pages.part(pool, 0, PLAN.w_start)
    return pages.nth(slots, slot, PLAN.x_slots, PLAN.x_pages, PLAN.x_pages)


@gluon.jit
def _w_slot(pool, slot, PLAN: gl.constexpr):
    slots = pages.part(pool, PLAN.w_start, PLAN.w_slots * PLAN.w_pages)
    return pages.nth(slots, slot, PLAN.w_slots, PLAN.w_pages, PLAN.w_pages)


@gluon.jit
def _box(span, desc):
    """Pages of the pool as one block of `desc`."""
    return pages.view(span, desc.dtype, desc.block_type.shape, desc.layout)


@gluon.jit
def _matrix(
    span, DTYPE: gl.constexpr, SWIZZLE: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr
):
    """The same memory as an operand of the tensor cores."""
    layout: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, DTYPE.primitive_bitwidth)
    return pages.view(span, DTYPE, [ROWS, COLUMNS], layout)


@gluon.jit
def _fetch(desc, position, full, span, pred):
    tma_load(desc, position, full, _box(span, desc), pred)


@gluon.jit
def _load_step(ring, origin, filter_, cursor, r, s, PLAN: gl.constexpr):
    """A function, since Triton's front end walks a loop's body twice for each loop around it."""
    x_descs, w_desc, pool, fulls, empties = ring
    n, p, q, k, group, block, outer, inner, needs_w = origin
    ph, pw, dh, dw = filter_
    stage, phase, x_slot = cursor
    x_desc, c = x_descs[0], block * PLAN.block_k
    full = fulls.index(stage)
    slot = _x_slot(pool, x_slot if PLAN.reuse > 1 else stage, PLAN)
    w_slot = (block * PLAN.S + s) * PLAN.R + r if PLAN.keeps_weights else stage
    row, column = r * dh - ph, s * dw - pw
    fresh = r == 0 if PLAN.reuse > 1 else gl.to_tensor(True)
    mbarrier.wait(empties.index(stage), phase)
    mbarrier.expect(full, PLAN.w_bytes + PLAN.x_bytes, pred=fresh & needs_w)
    if PLAN.reuse > 1:
        mbarrier.expect(full, PLAN.w_bytes, pred=~fresh & needs_w)
    if PLAN.keeps_weights:
        mbarrier.expect(full, PLAN.x_bytes, pred=fresh & ~needs_w)
        if PLAN.reuse > 1:
            mbarrier.arrive(full, pred=~fresh & ~needs_w)
    if PLAN.x_planar:
        _fetch(x_desc, [group, 0, n, c, q], full, slot, fresh)
    elif PLAN.stride == 2:
        position = [outer, p + (row >> 1), n, q + (column >> 1), inner]
        for parity in gl.static_range(4):
            chosen = (row & 1) * 2 + (column & 1) == parity
            _fetch(x_descs[parity], position, full, slot, chosen)
    else:
        position = [outer, p + row, n, q + column, inner]
        _fetch(x_desc, position, full, slot, fresh)
        if PLAN.reuse > 1:
            below = [outer, p + row + PLAN.rows, n, q + column, inner]
            halo = pages.part(slot, PLAN.window_pages, PLAN.x_pages - PLAN.window_pages)
            _fetch(x_descs[1], below, full, halo, fresh)
    _fetch(w_desc, [group, r * PLAN.S + s, k, c], full, _w_slot(pool, w_slot, PLAN), needs_w)


@gluon.jit
def _load_tiles(x_descs, w_desc, pool, fulls, empties, counts, filter_, PLAN: gl.constexpr):
    ring = (x_descs, w_desc, pool, fulls, empties)
    stage = 0
    x_slot = 0
    # A fresh barrier counts as having completed the phase before its first.
    phase = 1
    for tile in range(gl.program_id(0), counts[0], gl.num_programs(0)):
        n, p, q, k, part, first, last = _locate(tile, counts, PLAN)
        group = 0 if PLAN.split else part
        needs_w = tile == gl.program_id(0) if PLAN.keeps_weights else gl.to_tensor(True)
        await_inputs(PLAN.overlap)
        for block in range(first, last):
            c = block * PLAN.block_k
            outer, inner = (c // 64, c % 64) if PLAN.x_blocked else (group, c)
            origin = (n, p, q, k, group, block, outer, inner, needs_w)
            for s in range(PLAN.S):
                for r in range(PLAN.R):
                    _load_step(ring, origin, filter_, (stage, phase, x_slot), r, s, PLAN)
                    stage = _next(stage, PLAN.stages)
                    phase ^= (stage == 0).to(gl.int32)
                x_slot = _next(x_slot, PLAN.x_slots)


@gluon.jit
def _fetch_residual(desc, arrived, span, tile, counts, PLAN: gl.constexpr):
    """Starts to copy the residual of `tile`, unless that is past the last one."""
    n, p, q, k, part, _, _ = _locate(tile, counts, PLAN)
    BYTES: gl.constexpr = 2 * PLAN.rows * PLAN.images * PLAN.columns * PLAN.block_n
    exists = tile < counts[0]
    mbarrier.expect(arrived, BYTES, pred=exists)
    position = [part, p, n, k, q] if PLAN.y_planar else [part, p, n, q, k]
    _fetch(desc, position, arrived, span, exists)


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
def _copy_out(result, y_desc, span, corner, PLAN: gl.constexpr):
    """Stores a block through shared memory, from where the copy engine takes it."""
    n, p, q, k, part = corner
    staging = _box(span, y_desc)
    staging.store(result)
    fence_async_shared()
    barrier()
    position = [part, p, n, k, q] if PLAN.y_planar else [part, p, n, q, k]
    tma_store(y_desc, position, staging)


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
def _transpose_out(result, y_ptr, span, y_sizes, corner, PLAN: gl.constexpr):
    """Stores a tile of [channels, pixels] through shared memory, so that a warp writes whole runs.

    Straight from the accumulators, each access would fill only a part of a cache sector.
    """
    N, P, Q, K, _, _, _, _ = y_sizes
    n, p, q, k, part = corner
    BLOCK_M: gl.constexpr = result.shape[1]
    V: gl.constexpr = PLAN.y_vector
    LANES: gl.constexpr = 32 if BLOCK_M >= 32 * V else BLOCK_M // V
    layout: gl.constexpr = gl.BlockedLayout(
        [1, V], [32 // LANES, LANES], [gl.num_warps(), 1], [1, 0]
    )
    staging = _matrix(span, result.dtype, 128, PLAN.block_n, BLOCK_M)
    staging.store(result)
    barrier()
    m = gl.arange(0, BLOCK_M, gl.SliceLayout(0, layout))[None, :]
    channel = k + gl.arange(0, PLAN.block_n, gl.SliceLayout(1, layout))[:, None]
    row = p + m // (PLAN.images * PLAN.columns)
    image, column = n + m // PLAN.columns % PLAN.images, q + m % PLAN.columns
    _, _, _, _, stride_part, stride_p, stride_n, stride_k = y_sizes
    pixel = (
        part * aligned(stride_part, V) + image * aligned(stride_n, V) + row * aligned(stride_p, V)
    )
    inside = (row < P) & (image < N) & (column < aligned(Q, V))
    y_ptrs = y_ptr + (pixel + column + channel * aligned(stride_k, V))
    gl.store(y_ptrs, staging.load(layout), mask=inside & (channel < K))


@gluon.jit
def _per_channel(ptr, corner, K, LAYOUT: gl.constexpr, PLAN: gl.constexpr):
    """The scales or the biases of a tile's channels."""
    _, _, _, k, part = corner
    # Where K is known to be aligned, a thread loads its two adjacent channels together.
    K = aligned(K, 1 if PLAN.scatter or PLAN.y_planar else 8)
    channel = k + gl.arange(0, PLAN.block_n, LAYOUT)
    return gl.load(ptr + part * K + channel, mask=channel < K, other=0)


@gluon.jit
def _multiply_steps(acc, ring, step, steps, PLAN: gl.constexpr):
    """Adds a tile's products to `acc`. The program has loaded `step` steps for earlier tiles."""
    w_desc, pool, fulls, empties, _, _ = ring
    BLOCK_M: gl.constexpr = PLAN.images * PLAN.rows * PLAN.columns
    DTYPE: gl.constexpr = gl.int8 if PLAN.integer else w_desc.dtype
    DEPTH: gl.constexpr = 2 * PLAN.block_k if PLAN.integer else PLAN.block_k
    stage, phase = step % PLAN.stages, step // PLAN.stages & 1
    x_slot = step // PLAN.reuse % PLAN.x_slots
    for start in range(0, steps, PLAN.reuse):
        for row in range(PLAN.reuse):
            slot = _x_slot(pool, x_slot if PLAN.reuse > 1 else stage, PLAN)
            if PLAN.reuse > 1:
                slot = pages.nth(slot, row, PLAN.reuse, PLAN.tap_pages, PLAN.window_pages)
            if PLAN.x_planar:
                x = _matrix(slot, DTYPE, PLAN.x_swizzle, DEPTH, BLOCK_M).permute((1, 0))
            else:
                x = _matrix(slot, DTYPE, PLAN.x_swizzle, BLOCK_M, DEPTH)
            w_pages = _w_slot(pool, start + row if PLAN.keeps_weights else stage, PLAN)
            w = _matrix(w_pages, DTYPE, w_desc.layout.swizzle_byte_width, PLAN.block_n, DEPTH)
            mbarrier.wait(fulls.index(stage), phase)
            if PLAN.swap:
                product = warpgroup_mma(w, x.permute((1, 0)), acc, is_async=True)
            else:
                product = warpgroup_mma(x, w.permute((1, 0)), acc, is_async=True)
            # This step's product stays in flight; the previous one is done with its stage.
            acc = warpgroup_mma_wait(1, deps=(product,))
            barrier()
            mbarrier.arrive(empties.index(_previous(stage, PLAN.stages)), pred=start + row > 0)
            stage = _next(stage, PLAN.stages)
            phase ^= (stage == 0).to(gl.int32)
        x_slot = _next(x_slot, PLAN.x_slots)
    return acc, _previous(stage, PLAN.stages)


@gluon.jit
def _multiply_tiles(
    bias_ptr, y, scale_ptr, residual, ring, sizes, PLAN: gl.constexpr, CONSUMER: gl.constexpr
):
    """With two consumers, each takes every other one of the program's tiles."""
    _, pool, _, empties, turns, arrivals = ring
    counts, y_sizes = sizes
    BLOCK_M: gl.constexpr = PLAN.images * PLAN.rows * PLAN.columns
    HEIGHT: gl.constexpr = PLAN.block_n if PLAN.swap else BLOCK_M
    WIDTH: gl.constexpr = BLOCK_M if PLAN.swap else PLAN.block_n
    ACROSS: gl.constexpr = 2 if 16 * gl.num_warps() > HEIGHT else 1
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0],
        [gl.num_warps() // ACROSS, ACROSS],
        [16, WIDTH // ACROSS, 32 if PLAN.integer else 16],
    )
    AXIS: gl.constexpr = 1 if PLAN.swap else 0
    CHANNELS: gl.constexpr = gl.SliceLayout(AXIS, layout)
    ACTIVATION: gl.constexpr = PLAN.activation
    FETCHES: gl.constexpr = residual is not None and not PLAN.scatter
    # Scales and biases arrive while the products run, unless they would take many registers.
    EARLY: gl.constexpr = PLAN.swap or PLAN.block_n <= (64 if scale_ptr is not None else 128)
    first_tile = gl.program_id(0) + CONSUMER * gl.num_programs(0)
    stride = PLAN.consumers * gl.num_programs(0)
    if PLAN.y_pages > 0:
        y_span = pages.part(pool, PLAN.y_start + CONSUMER * PLAN.y_pages, PLAN.y_pages)
    await_inputs(PLAN.overlap)
    if FETCHES:
        arrived = arrivals.index(CONSUMER)
        fetched = pages.part(pool, PLAN.residual_start + CONSUMER * PLAN.y_pages, PLAN.y_pages)
        _fetch_residual(residual, arrived, fetched, first_tile, counts, PLAN)
    phase = 0
    step = CONSUMER * counts[5] * PLAN.R * PLAN.S
    for tile in range(first_tile, counts[0], stride):
        n, p, q, k, part, first, last = _locate(tile, counts, PLAN)
        corner, steps = (n, p, q, k, part), (last - first) * PLAN.R * PLAN.S
        if EARLY and scale_ptr is not None:
            scale = _per_channel(scale_ptr, corner, y_sizes[3], CHANNELS, PLAN)
        if EARLY and bias_ptr is not None:
            bias = _per_channel(bias_ptr, corner, y_sizes[3], CHANNELS, PLAN)
        acc = gl.zeros([HEIGHT, WIDTH], gl.int32 if PLAN.integer else gl.float32, layout)
        if PLAN.consumers > 1:
            # Out of turn, a consumer could take a stage's earlier phase for the one that it needs.
            mbarrier.wait(turns.index(CONSUMER), phase ^ (1 - CONSUMER))
        acc, last_stage = _multiply_steps(acc, ring, step, steps, PLAN)
        if PLAN.consumers > 1:
            mbarrier.arrive(turns.index(1 - CONSUMER))
        acc = warpgroup_mma_wait(0, deps=(acc,))
        tma.store_wait(0)
        barrier()
        mbarrier.arrive(empties.index(last_stage))
        step += PLAN.consumers * steps

        if FETCHES:
            # Waiting later would keep every scale and bias in a register, and wide tiles spill.
            mbarrier.wait(arrived, phase)
        phase ^= 1
        if scale_ptr is not None:
            if not EARLY:
                scale = _per_channel(scale_ptr, corner, y_sizes[3], CHANNELS, PLAN)
            acc *= gl.expand_dims(scale.to(gl.float32), AXIS)
        if bias_ptr is not None:
            if not EARLY:
                bias = _per_channel(bias_ptr, corner, y_sizes[3], CHANNELS, PLAN)
            if PLAN.integer:
                acc = requantise(acc, gl.expand_dims(bias, AXIS))
            else:
                acc += gl.expand_dims(bias.to(gl.float32), AXIS)
        if PLAN.y_vector > 0:
            result = activate(acc, ACTIVATION).to(y.dtype.element_ty)
            _transpose_out(
                result if PLAN.swap else result.permute(1, 0), y, y_span, y_sizes, corner, PLAN
            )
        elif PLAN.scatter:
            _scatter_out(acc, y, residual, y_sizes, corner, PLAN)
        elif FETCHES:
            block = _as_block(acc, PLAN)
            block += _box(fetched, y).load(block.type.layout).to(gl.float32)
            _copy_out(activate(block, ACTIVATION).to(y.dtype), y, y_span, corner, PLAN)
            if PLAN.residual_start == PLAN.y_start:
                tma.store_wait(0)
                barrier()
            _fetch_residual(residual, arrived, fetched, tile + stride, counts, PLAN)
        else:
            block = _as_block(activate(acc, ACTIVATION).to(y.dtype), PLAN)
            _copy_out(block, y, y_span, corner, PLAN)
    tma.store_wait(0)


@gluon.jit
def _barriers(COUNT: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(COUNT):
        mbarrier.init(barriers.index(i), count=1)
    return barriers


@gluon.jit(do_not_specialize=_SIZES)
def patch_kernel(
    x0_desc, x1_desc, x2_desc, x3_desc, w_desc, bias_ptr, y, scale_ptr, residual,
    tiles, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks, by_k, by_w, by_h, by_n,
    ph, pw, dh, dw, N, P, Q, K, stride_part, stride_p, stride_n, stride_inner,
    PLAN: gl.constexpr,
):  # fmt: skip
    """`y` and `residual` are descriptors, or with `PLAN.scatter` pointers with the four strides."""
    descriptors.prefetch(
        "patch_kernel", x0_desc, x1_desc, x2_desc, x3_desc, w_desc, bias_ptr, y, scale_ptr, residual
    )
    pool = pages.allocate(PLAN.pages)
    fulls, empties = _barriers(PLAN.stages), _barriers(PLAN.stages)
    # Those that are not needed are never used, so any descriptor stands in for them.
    turns = _barriers(2) if PLAN.consumers > 1 else fulls
    arrivals = _barriers(PLAN.consumers) if residual is not None else fulls
    ring = (w_desc, pool, fulls, empties, turns, arrivals)
    fence_async_shared()

    pair = (x0_desc, x1_desc) if PLAN.reuse > 1 else (x0_desc,)
    x_descs = (x0_desc, x1_desc, x2_desc, x3_desc) if PLAN.stride == 2 else pair
    counts = (
        tiles, tiles_k, tiles_w, tiles_h, tiles_n, c_blocks, split_blocks, by_k, by_w, by_h, by_n,
    )  # fmt: skip
    y_sizes = (N, P, Q, K, stride_part, stride_p, stride_n, stride_inner)
    filter_, sizes = (ph, pw, dh, dw), (counts, y_sizes)
    if PLAN.consumers == 1:
        gl.warp_specialize(
            [
                (_multiply_tiles, (bias_ptr, y, scale_ptr, residual, ring, sizes, PLAN, 0)),
                (_load_tiles, (x_descs, w_desc, pool, fulls, empties, counts, filter_, PLAN)),
            ],
            worker_num_warps=[1],
            worker_num_regs=[40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply_tiles, (bias_ptr, y, scale_ptr, residual, ring, sizes, PLAN, 0)),
                (_multiply_tiles, (bias_ptr, y, scale_ptr, residual, ring, sizes, PLAN, 1)),
                (_load_tiles, (x_descs, w_desc, pool, fulls, empties, counts, filter_, PLAN)),
            ],
            worker_num_warps=[4, 1],
            worker_num_regs=[232, 40],
        )
