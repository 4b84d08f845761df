"""The host's half of the patch path, whose kernel needs a Hopper GPU."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tunecamp.shapes import ConvShape
from tunecamp_kernels.conv import implicit_gemm, patch, patch_schedule
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import PATCH_PATHS, Tiles
from tunecamp_kernels.device import Device

HOPPER = Device("cuda", 90, 132, 232_448)


def scheduled(layer, tiles, path="patch"):
    fitted = implicit_gemm.fit(layer, tiles._replace(PATH=path), HOPPER)
    assert fitted.tiles.reads_patches
    return patch_schedule.schedule(fitted.core, fitted.tiles, HOPPER, None)


@given(
    size=st.tuples(st.integers(1, 40), st.integers(8, 300), st.integers(8, 300)),
    taps=st.sampled_from([1, 2, 3, 5, 7]),
    stride=st.sampled_from([1, 2]),
    blocks=st.sampled_from([(64, 16, 128), (128, 64, 32), (256, 128, 64), (128, 256, 64)]),
    stages=st.integers(1, 8),
    layout=st.sampled_from(["nhwc", "nchw"]),
    residual=st.booleans(),
    path=st.sampled_from(PATCH_PATHS),
)
def test_tiles_cover_the_output_and_never_overwrite_what_is_in_use(
    size, taps, stride, blocks, stages, layout, residual, path
):
    N, H, W = size
    layer = Layer.of(ConvShape(N, 136, H, W, 264, taps, taps, stride, stride, 1, 1), layout)
    layer = layer._replace(residual=residual)
    config = Tiles(*blocks, PACK=1, num_stages=stages)
    plan, counts, tiles, resident, _ = scheduled(layer, config, path)
    patch_size = (plan.block_n, plan.columns, plan.rows, plan.images)
    for count, side, whole in zip(counts, patch_size, (264, layer.Q, layer.P, N), strict=True):
        assert (count - 1) * side < whole <= count * side

    # A slot is refilled at the first step of a later group, when the steps that lie `stages` or
    # more before it are complete. The last step that read the slot must be among those.
    assert plan.reuse - 1 <= plan.x_slots * plan.reuse - plan.stages
    ring = plan.w_start + plan.w_slots * plan.w_pages
    assert ring <= plan.pages < HOPPER.shared_bytes // 1024
    single = tiles <= resident * HOPPER.processors and plan.consumers == 1
    assert not plan.y_pages or plan.y_start >= ring or single
    assert plan.y_start + plan.consumers * plan.y_pages <= plan.pages
    if residual and not plan.scatter:
        y_pages = blocks[0] * plan.block_n * 2 // 1024
        assert ring <= plan.residual_start <= plan.pages - plan.consumers * y_pages
        assert plan.y_start >= ring and plan.residual_start - plan.y_start in (0, y_pages)


@pytest.mark.parametrize(("K", "programs"), [(64, 264), (320, 260)])
def test_a_program_that_keeps_its_weights_always_has_the_same_output_channels(K, programs):
    layer = Layer.of(ConvShape(31, 128, 56, 56, K, 1, 1), "nhwc")
    schedule = scheduled(layer, Tiles(128, 64, 64, num_stages=4))
    assert schedule.plan.keeps_weights
    assert patch_schedule.program_count(schedule, HOPPER) == programs


def test_a_batch_of_small_images_is_tiled_across_images():
    layer = Layer.of(ConvShape(32, 64, 28, 28, 64, 3, 3, ph=1, pw=1), "nhwc")
    schedule = scheduled(layer, Tiles(128, 64, 64))
    assert schedule.tiles * 128 == layer.M
    assert schedule.plan.reuse == 3


@pytest.mark.parametrize(
    ("C", "K", "band"), [(4096, 8192, 8), (4096, 4600, 6), (4096, 4864, 19), (512, 8192, 32)]
)
def test_weights_that_overflow_the_cache_are_taken_in_equal_bands(C, K, band):
    schedule = scheduled(Layer.of(ConvShape(1, C, 64, 64, K, 1, 1), "nhwc"), Tiles(128, 256, 64))
    assert schedule.counts[0] == band
    assert schedule.plan.banded == (band * 256 < K)


@pytest.mark.parametrize(("H", "W"), [(7, 6), (4, 9)])
def test_with_stride_two_each_view_holds_one_parity(H, W):
    layer = Layer.of(ConvShape(2, 16, H, W, 16, 3, 3, 2, 2, groups=2), "nhwc")
    x = torch.arange(layer.x_elements).view(2, H, W, 2, 8)
    views = patch.input_views(layer, scheduled(layer, Tiles()).plan)
    for view, (row, column) in zip(views, itertools.product((0, 1), repeat=2), strict=True):
        seen = x.as_strided(view.shape, view.strides, view.offset)
        assert torch.equal(seen, x[:, row::2, column::2].permute(3, 1, 0, 2, 4))
