"""The device code of the depthwise stencil path, in Gluon. `stencil.py` explains and launches it.

Every tensor here holds one value, or one short vector, for each thread. A tile's rows and columns
are tuples of such tensors, so all loops are unrolled and every index into a tile is a constant.
"""

from __future__ import annotations

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tunecamp_kernels.epilogue import activate, add_residual, scale_and_shift
from tunecamp_kernels.tiling import aligned, await_inputs, divide, within

_SIZES = (
    *("N", "H", "W", "P", "Q", "planes", "tiles_w", "tiles_h", "repeats"),
    *("by_planes", "by_w", "by_h"),
)


@gluon.constexpr_function
def _line(warps):
    return gl.BlockedLayout([1], [32], [warps], [0])


@gluon.constexpr_function
def _vectors(width, warps):
    return gl.BlockedLayout([1, width], [32, 1], [warps, 1], [1, 0])


@gluon.jit
def _column(value, WIDTH: gl.constexpr):
    """Each thread's value, ready to be broadcast along its vector of WIDTH elements."""
    return gl.convert_layout(value, gl.SliceLayout(1, _vectors(WIDTH, gl.num_warps())))[:, None]


@gluon.jit
def _lanes(WIDTH: gl.constexpr):
    return gl.arange(0, WIDTH, gl.SliceLayout(0, _vectors(WIDTH, gl.num_warps())))[None, :]


@gluon.jit
def _runs(first, WIDTH: gl.constexpr):
    """WIDTH consecutive offsets from each thread's `first`, which is a multiple of WIDTH."""
    return _column(aligned(first, WIDTH), WIDTH) + _lanes(WIDTH)


@gluon.jit
def _unstack(tile):
    """The columns of a [threads, width] tensor, each of which is in its threads' registers."""
    THREADS: gl.constexpr = tile.shape[0]
    WIDTH: gl.constexpr = tile.shape[1]
    if WIDTH == 1:
        columns = (gl.convert_layout(tile.reshape(THREADS), _line(gl.num_warps())),)
    else:
        low, high = gl.split(tile.reshape(THREADS, 2, WIDTH // 2).permute(0, 2, 1))
        layout: gl.constexpr = _vectors(WIDTH // 2, gl.num_warps())
        columns = _unstack(gl.convert_layout(low, layout))
        columns += _unstack(gl.convert_layout(high, layout))
    return columns


@gluon.jit
def _stack(columns, FIRST: gl.constexpr, WIDTH: gl.constexpr):
    """WIDTH of `columns` as one tensor. The compiler folds the selections away."""
    tile, _ = gl.broadcast(_column(columns[FIRST], WIDTH), _lanes(WIDTH))
    for i in gl.static_range(1, WIDTH):
        tile = gl.where(_lanes(WIDTH) == i, _column(columns[FIRST + i], WIDTH), tile)
    return tile


@gluon.jit
def _load_row(source, row, PLAN: gl.constexpr):
    """The vectors of one input row that the tile reads, with zeros for padding."""
    x_ptrs, top, H, stride_h, stride_w, columns_inside = source
    inside = _column(within(top + row, H), PLAN.x_vector)
    x_ptrs += row * stride_h
    vectors = ()
    for i in gl.static_range(len(PLAN.x_columns)):
        pointers = x_ptrs + PLAN.x_columns[i] * stride_w
        vectors += (gl.load(pointers, mask=inside & columns_inside[i], other=0.0),)
    return vectors


@gluon.jit
def _widen(vectors, PLAN: gl.constexpr):
    """A loaded row as float32 columns."""
    columns = ()
    for i in gl.static_range(len(vectors)):
        if PLAN.planar:
            columns += _unstack(vectors[i].to(gl.float32))
        else:
            columns += (vectors[i].to(gl.float32),)
    return columns


@gluon.jit
def _load_slab(w_ptr, first_k, PLAN: gl.constexpr):
    """The weights of the program's channels, which start at `first_k`.

    A weight's taps are adjacent, so threads that read their own would each touch another cache
    line. The program reads its slab's weights as one run, and hands them out in shared memory.
    """
    TAPS: gl.constexpr = PLAN.R * PLAN.S
    layout: gl.constexpr = gl.BlockedLayout([8], [32], [gl.num_warps()], [0])
    offsets = gl.arange(0, PLAN.slab_weights, layout)
    start, end = aligned(first_k * TAPS, 8), PLAN.groups * PLAN.multiplier * TAPS
    return gl.load(w_ptr + start + offsets, mask=start + offsets < end, other=0.0)


@gluon.jit
def _slab_filters(slab, k, PLAN: gl.constexpr):
    """Each tap's weights for the thread's channels, which start at the slab's channel `k`."""
    TAPS: gl.constexpr = PLAN.R * PLAN.S
    V: gl.constexpr = PLAN.x_vector
    WIDTH: gl.constexpr = PLAN.thread_weights
    slot = _lanes(WIDTH)
    wanted = _column(k * TAPS, WIDTH) + gl.minimum(slot, TAPS * V - 1)
    own = gl.gather(slab, wanted.reshape(32 * gl.num_warps() * WIDTH), 0).reshape(wanted.shape)
    own = _unstack(gl.convert_layout(own, wanted.type.layout).to(gl.float32))
    filters = ()
    for tap in gl.static_range(TAPS):
        channels = ()
        for channel in gl.static_range(V):
            channels += (own[channel * TAPS + tap],)
        filters += (_stack(channels, 0, V),)
    return filters


@gluon.jit
def _plane_filters(w_ptr, k, PLAN: gl.constexpr):
    """Each tap's weight for the thread's channel. The threads of a warp share a few channels."""
    TAPS: gl.constexpr = PLAN.R * PLAN.S
    w_ptrs = w_ptr + k * TAPS
    filters = ()
    for tap in gl.static_range(TAPS):
        filters += (gl.load(w_ptrs + tap).to(gl.float32),)
    return filters


@gluon.jit
def _add_row(sums, columns, weights, PLAN: gl.constexpr):
    """Adds an input row, times a filter row, to the sums of an output row."""
    TILE_W: gl.constexpr = len(sums)
    S: gl.constexpr = len(weights)
    added = ()
    for q in gl.static_range(TILE_W):
        total = sums[q]
        for s in gl.static_range(S):
            if PLAN.reads[q][s] >= 0:
                total = gl.fma(columns[PLAN.reads[q][s]], weights[s], total)
        added += (total,)
    return added


@gluon.jit
def _store_row(sums, target, residual_ptr, row, PLAN: gl.constexpr):
    y_ptr, image, offsets, p, P, stride_p, stride_q, columns_inside = target
    V: gl.constexpr = PLAN.y_vector
    STEP: gl.constexpr = V if PLAN.planar else 1
    ACTIVATION: gl.constexpr = PLAN.activation
    inside = _column(p + row < P, V)
    offsets += row * stride_p
    for i in gl.static_range(len(columns_inside)):
        result = _stack(sums, i * STEP, V) if PLAN.planar else sums[i]
        own, mask = offsets + i * STEP * stride_q, inside & columns_inside[i]
        if residual_ptr is not None:
            result = add_residual(result, residual_ptr + image, own, mask)
        result = activate(result, ACTIVATION).to(y_ptr.dtype.element_ty)
        gl.store(y_ptr + image + own, result, mask=mask)


@gluon.jit
def _compute_tile(source, target, loaded, weights, scale_ptr, residual_ptr, PLAN: gl.constexpr):
    """`loaded` holds the tile's first input rows. Without a scale, sums start from the bias."""
    filters, scale, bias = weights
    TILE_H: gl.constexpr = PLAN.tile_h
    TILE_W: gl.constexpr = PLAN.tile_w
    S: gl.constexpr = PLAN.S
    empty_row, sums = (), ()
    for _ in gl.static_range(TILE_W):
        empty_row += (bias if scale_ptr is None else gl.zeros_like(bias),)
    for _ in gl.static_range(TILE_H):
        sums += (empty_row,)
    for i in gl.static_range(len(PLAN.x_rows)):
        if i + PLAN.prefetch < len(PLAN.x_rows):
            loaded += (_load_row(source, gl.to_tensor(PLAN.x_rows[i + PLAN.prefetch]), PLAN),)
        columns = _widen(loaded[i], PLAN)
        added = ()
        for row in gl.static_range(TILE_H):
            row_sums = sums[row]
            if PLAN.feeds[i][row] >= 0:
                taps = ()
                for s in gl.static_range(S):
                    taps += (filters[PLAN.feeds[i][row] * S + s],)
                row_sums = _add_row(row_sums, columns, taps, PLAN)
            if PLAN.last_rows[row] == i:
                if scale_ptr is not None:
                    row_sums = [gl.fma(total, scale, bias) for total in row_sums]
                _store_row(row_sums, target, residual_ptr, gl.to_tensor(row), PLAN)
            added += (row_sums,)
        sums = added


@gluon.jit
def _first_rows(source, PLAN: gl.constexpr):
    PREFETCH: gl.constexpr = PLAN.prefetch
    loaded = ()
    for i in gl.static_range(PREFETCH):
        loaded += (_load_row(source, gl.to_tensor(PLAN.x_rows[i]), PLAN),)
    return loaded


@gluon.jit(do_not_specialize=_SIZES)
def stencil_kernel(
    x_ptr, w_ptr, bias_ptr, y_ptr, scale_ptr, residual_ptr,
    N, H, W, P, Q, planes, tiles_w, tiles_h, repeats, by_planes, by_w, by_h,
    PLAN: gl.constexpr,
):  # fmt: skip
    """`planes` counts the output's channels. In NHWC, PLAN has them as constants."""
    XV: gl.constexpr = PLAN.x_vector
    YV: gl.constexpr = PLAN.y_vector
    TILE_W: gl.constexpr = PLAN.tile_w
    THREADS: gl.constexpr = 32 * gl.num_warps()
    thread = gl.arange(0, THREADS, _line(gl.num_warps()))
    if PLAN.planar:
        K, tile = planes, gl.program_id(0) * THREADS + thread
    else:
        K = gl.to_tensor(PLAN.groups * PLAN.multiplier)
        item = gl.program_id(0) // PLAN.slabs * THREADS + thread
        first_k = gl.program_id(0) % PLAN.slabs * (PLAN.lanes * XV)
        tile, k = item // PLAN.lanes, first_k + item % PLAN.lanes * XV
    tile, q = divide(tile, tiles_w, by_w)
    image, p = divide(tile, tiles_h, by_h)
    p, q = p * repeats * PLAN.tile_h, q * TILE_W
    top, left = p * PLAN.sh, q * PLAN.sw

    # Offsets within an image (in NCHW, a plane) have 32 bits. Only its start needs 64.
    if PLAN.planar:
        n, k = divide(image, planes, by_planes)
        W, Q = aligned(W, XV), aligned(Q, YV)
        x_image = (image // PLAN.multiplier).to(gl.int64) * (H * W)
        y_image = image.to(gl.int64) * (P * Q)
        x_first, y_first = top * W + left, p * Q + q
        stride_w, stride_q = 1, 1
        channels = k
    else:
        n = image
        stride_w, stride_q = PLAN.groups, PLAN.groups * PLAN.multiplier
        x_image, y_image = n.to(gl.int64) * (H * W * stride_w), n.to(gl.int64) * (P * Q * stride_q)
        x_first = (top * W + left) * stride_w + k // PLAN.multiplier
        y_first = (p * Q + q) * stride_q + k
        channels = _runs(k, YV)
    live = (n < N) & (k < K)

    x_inside, y_inside = (), ()
    for i in gl.static_range(len(PLAN.x_columns)):
        x_inside += (_column(live & within(left + PLAN.x_columns[i], W), XV),)
    for i in gl.static_range(0, TILE_W, YV if PLAN.planar else 1):
        y_inside += (_column(live & (q + i < Q), YV),)
    x_ptrs = x_ptr + _column(x_image, XV) + _runs(x_first, XV)
    y_image, y_offsets = _column(y_image, YV), _runs(y_first, YV)
    stride_h, stride_p = W * stride_w, Q * stride_q
    source = (x_ptrs, top, H, stride_h, stride_w, x_inside)

    await_inputs(PLAN.overlap)
    if PLAN.planar:
        filters = _plane_filters(w_ptr, k, PLAN)
    else:
        slab = _load_slab(w_ptr, first_k, PLAN)
    if not PLAN.loops:
        loaded = _first_rows(source, PLAN)
    zeros = gl.full(channels.shape, 0, gl.float32, channels.type.layout)
    scale = scale_and_shift(zeros + 1.0, scale_ptr, None, channels, channels < K)
    bias = scale_and_shift(zeros, None, bias_ptr, channels, channels < K)
    if not PLAN.planar:
        filters = _slab_filters(slab, k - first_k, PLAN)
    weights = (filters, scale, bias)
    if PLAN.loops:
        for down in range(0, repeats * PLAN.tile_h, PLAN.tile_h):
            rows = down * PLAN.sh
            lower = (x_ptrs + rows * stride_h, top + rows, H, stride_h, stride_w, x_inside)
            y_lower = y_offsets + down * stride_p
            below = (y_ptr, y_image, y_lower, p + down, P, stride_p, stride_q, y_inside)
            ahead = _first_rows(lower, PLAN)
            _compute_tile(lower, below, ahead, weights, scale_ptr, residual_ptr, PLAN)
    else:
        target = (y_ptr, y_image, y_offsets, p, P, stride_p, stride_q, y_inside)
        _compute_tile(source, target, loaded, weights, scale_ptr, residual_ptr, PLAN)
