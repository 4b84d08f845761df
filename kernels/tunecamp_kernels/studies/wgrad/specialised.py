"""The warp-specialised pipeline, in Gluon: load warps fill shared memory, math warps multiply.

The copy engine needs rows on 16-byte boundaries, which 36 filters do not give. So the load warps
compute every address, and copy asynchronously. Step i uses stage i mod S of a ring, and each stage
has two barriers, `full` and `empty`, that expect one arrival in each round of the ring.

    load, step i:  wait for empty(i − S); start copying i; await copy i − LAG; arrive at full
    math, step i:  wait for full(i); multiply, to the end; arrive at empty

Neither role can wait for ever:

- Both take their number of steps from one value. After its loop, the load role announces the up to
  LAG steps that it still owes, so each `full` that is awaited gets exactly one arrival.
- Waiting at step i, it has announced every step before i − LAG. With LAG = S − 2 that includes
  i − S, the one that it needs back, and one more to keep the math warps busy.
- No barrier gets a phase ahead of its waiter, as each arrival follows the other role's last one.
- With no steps, neither role touches a barrier, and the tile is stored as zeros.
"""

from __future__ import annotations

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from tunecamp_kernels.gluon_names import async_load, barrier
from tunecamp_kernels.studies.wgrad.addresses import SIZES, dw_tile, dy_tile, locate, taps, x_tile
from tunecamp_kernels.tiling import await_inputs


@gluon.constexpr_function
def _copy_layout(width, align, warps):
    """Each thread takes `align` neighbouring elements, and a warp whole rows where they fit."""
    across = min(32, width // align)
    return gl.BlockedLayout([1, align], [32 // across, across], [warps, 1], [1, 0])


@gluon.jit
def _indices(ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return rows[:, None], gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def _copy(stage, pointers, mask, ALIGN: gl.constexpr):
    """What the mask leaves out becomes zero. An asynchronous copy moves at least four bytes."""
    if ALIGN > 1:
        async_load(stage, pointers, mask)
    else:
        stage.store(gl.load(pointers, mask=mask, other=0.0))


@gluon.jit
def _publish():
    """Lets the tensor cores see every load warp's finished copies. One thread then arrives."""
    fence_async_shared()
    barrier()


@gluon.jit
def _load(x_ptr, dy_ptr, ring, place, sizes, image, window, divisors, PLAN: gl.constexpr):
    xs, dys, fulls, empties = ring
    group, _, k0, term0, first, steps = place
    STAGES: gl.constexpr = PLAN.stages
    LAG: gl.constexpr = STAGES - 2
    X_LAYOUT: gl.constexpr = _copy_layout(PLAN.block_n, PLAN.c_align, PLAN.load_warps)
    DY_LAYOUT: gl.constexpr = _copy_layout(PLAN.block_m, PLAN.k_align, PLAN.load_warps)
    x_rows, term = _indices(PLAN.block_k, PLAN.block_n, X_LAYOUT)
    dy_rows, k = _indices(PLAN.block_k, PLAN.block_m, DY_LAYOUT)
    # What is known of a value's alignment does not pass into a role.
    term += term0 // PLAN.block_n * PLAN.block_n
    k += k0 // PLAN.block_m * PLAN.block_m
    columns = taps(term, group, sizes, image, window, PLAN)

    await_inputs(PLAN.overlap)
    for step in range(steps):
        stage, pixel = step % STAGES, (first + step) * PLAN.block_k
        x_offsets, x_mask = x_tile(pixel + x_rows, columns, sizes, image, window, divisors, PLAN)
        dy_offsets, dy_mask = dy_tile(pixel + dy_rows, k, group, sizes, PLAN)
        # A fresh barrier counts as having completed the phase before its first.
        mbarrier.wait(empties.index(stage), (step // STAGES & 1) ^ 1)
        _copy(xs.index(stage), x_ptr + x_offsets, x_mask, PLAN.c_align)
        _copy(dys.index(stage), dy_ptr + dy_offsets, dy_mask, PLAN.k_align)
        async_copy.commit_group()
        async_copy.wait_group(LAG)
        _publish()
        mbarrier.arrive(fulls.index((step + STAGES - LAG) % STAGES), pred=step >= LAG)
    async_copy.wait_group(0)
    _publish()
    for owed in range(gl.maximum(steps - LAG, 0), steps):
        mbarrier.arrive(fulls.index(owed % STAGES))


@gluon.jit
def _multiply(dw_ptr, ring, place, sizes, PLAN: gl.constexpr):
    xs, dys, fulls, empties = ring
    group, split, k0, term0, _, steps = place
    BLOCK_M: gl.constexpr = PLAN.block_m
    BLOCK_N: gl.constexpr = PLAN.block_n
    ACROSS: gl.constexpr = 2 if 16 * gl.num_warps() > BLOCK_M else 1
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps() // ACROSS, ACROSS], [16, BLOCK_N // ACROSS, 16]
    )
    acc = gl.zeros([BLOCK_M, BLOCK_N], gl.float32, LAYOUT)
    for step in range(steps):
        stage = step % PLAN.stages
        mbarrier.wait(fulls.index(stage), step // PLAN.stages & 1)
        dy = dys.index(stage).permute((1, 0))
        product = warpgroup_mma(dy, xs.index(stage), acc, is_async=True)
        acc = warpgroup_mma_wait(0, deps=(product,))
        barrier()
        mbarrier.arrive(empties.index(stage))

    k, term = _indices(BLOCK_M, BLOCK_N, LAYOUT)
    offsets, mask = dw_tile(k0 + k, term0 + term, group, split, sizes, PLAN)
    await_inputs(PLAN.overlap)
    gl.store(dw_ptr + offsets, acc.to(dw_ptr.dtype.element_ty), mask=mask)


@gluon.jit
def _stages(dtype: gl.constexpr, WIDTH: gl.constexpr, PLAN: gl.constexpr):
    BLOCK_K: gl.constexpr = PLAN.block_k
    STAGES: gl.constexpr = PLAN.stages
    LAYOUT: gl.constexpr = gl.NVMMASharedLayout.get_default_for([BLOCK_K, WIDTH], dtype)
    return gl.allocate_shared_memory(dtype, [STAGES, BLOCK_K, WIDTH], LAYOUT)


@gluon.jit(do_not_specialize=SIZES)
def wgrad_specialised_kernel(
    x_ptr, dy_ptr, dw_ptr, C, K, R, S, groups, pixels, split_steps, H, W, P, Q,
    sh, sw, ph, pw, dh, dw, p_factor, p_shift, q_factor, q_shift,
    PLAN: gl.constexpr,
):  # fmt: skip
    STAGES: gl.constexpr = PLAN.stages
    LOAD_WARPS: gl.constexpr = PLAN.load_warps
    LOAD_REGISTERS: gl.constexpr = PLAN.registers
    xs = _stages(x_ptr.dtype.element_ty, PLAN.block_n, PLAN)
    dys = _stages(dy_ptr.dtype.element_ty, PLAN.block_m, PLAN)
    fulls = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empties = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(fulls.index(stage), count=1)
        mbarrier.init(empties.index(stage), count=1)

    sizes, image = (C, K, R, S, groups, pixels, split_steps), (H, W, P, Q)
    window, divisors = (sh, sw, ph, pw, dh, dw), (p_factor, p_shift, q_factor, q_shift)
    ring, place = (xs, dys, fulls, empties), locate(gl.program_id(0), sizes, PLAN)
    gl.warp_specialize(
        [
            (_multiply, (dw_ptr, ring, place, sizes, PLAN)),
            (_load, (x_ptr, dy_ptr, ring, place, sizes, image, window, divisors, PLAN)),
        ],
        worker_num_warps=[LOAD_WARPS],
        worker_num_regs=[LOAD_REGISTERS],
    )
