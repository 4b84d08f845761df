"""`conv2d` against torch's, computed in float64 on the CPU."""

import json
import warnings

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape
from tunecamp_kernels import configs, conv2d, dispatch, router
from tunecamp_kernels.conv import gather, layer, pack, split, winograd
from tunecamp_kernels.device import current_device
from tunecamp_kernels.epilogue import ACTIVATIONS

pytestmark = [
    pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning"),
    pytest.mark.filterwarnings("ignore:Using padding='same'"),
]
FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(scope="module")
def randn(device):
    def draw(*size, order=torch.contiguous_format):
        return torch.randn(size, device=device).half().contiguous(memory_format=order)

    torch.manual_seed(0)
    return draw


def in_float64(*tensors):
    return [None if tensor is None else tensor.detach().cpu().double() for tensor in tensors]


def assert_near(result, right, bound=2e-3):
    assert result.shape == right.shape
    assert (result.detach().cpu() - right).norm() <= bound * right.norm()


def check(x, w, bias=None, **options):
    result = conv2d(x, w, bias, **options)
    assert result.dtype == x.dtype
    assert_near(result, F.conv2d(*in_float64(x, w, bias), **options))
    return result


@settings(max_examples=40)
@given(
    channels=st.sampled_from(
        [(20, 24, 1), (3, 8, 1), (1, 1, 10), (1, 2, 5), (18, 3, 2), (1, 5, 1), (4, 4, 4)]
    ),
    filter_=st.sampled_from([(3, 3), (1, 1), (2, 4), (1, 5)]),
    geometry=st.sampled_from([(1, "same"), (1, "valid"), (2, 1), ((1, 3), (0, 2))]),
    dilation=st.sampled_from([1, (2, 1)]),
    size=st.tuples(st.integers(5, 8), st.integers(5, 9)),
    orders=st.tuples(*[st.sampled_from(FORMATS)] * 2),
    biased=st.booleans(),
)
def test_it_matches_torch(randn, channels, filter_, geometry, dilation, size, orders, biased):
    C, K, groups = channels
    x = randn(2, C * groups, *size, order=orders[0])
    w = randn(K * groups, C, *filter_, order=orders[1])
    bias = randn(K * groups) if biased else None
    y = check(x, w, bias, stride=geometry[0], padding=geometry[1], dilation=dilation, groups=groups)
    assert C * groups == 1 or y.is_contiguous(memory_format=orders[0])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :16, ::2, 1:],
        lambda x: x[:, 1:17].transpose(2, 3),
        lambda x: x[:1, :16].expand(2, -1, -1, -1),
        lambda x: x.contiguous().flatten()[1:401].view(1, 16, 5, 5),
        lambda x: x[0, :16],
        lambda x: x[:0, :16],
        lambda x: x[:, :16, :1, :1],
        lambda x: torch._neg_view(x[:, :16].clone()),
    ],
    ids=["sliced", "turned", "expanded", "misaligned", "unbatched", "empty", "pixel", "negated"],
)
@pytest.mark.parametrize("order", FORMATS)
def test_any_view_is_an_input(randn, view, order):
    x = view(randn(2, 20, 6, 5, order=order))
    check(x, randn(8, 32, 3, 3)[:, ::2], randn(16)[::2], padding=1)


def test_same_padding_serves_an_image_smaller_than_an_even_filter(randn):
    check(randn(1, 8, 1, 2), randn(8, 8, 2, 4), padding="same")


def test_an_empty_batch_may_have_empty_images(randn):
    check(randn(0, 8, 0, 5), randn(4, 8, 3, 3), padding=2)


@pytest.mark.parametrize("order", FORMATS)
@pytest.mark.parametrize(("C", "groups"), [(16, 1), (2, 1), (2, 2)])
def test_padding_may_reach_past_32_bit_offsets_of_a_small_image(randn, C, groups, order):
    x, w = randn(1, C, 4, 4, order=order), randn(C, C // groups, 3, 3, order=order)
    far = 2**31 // x.stride(2)
    right = F.conv2d(*in_float64(x, w[:, :, 1:2]), padding=(0, 1), groups=groups)
    assert_near(conv2d(x, w, padding=(far, 1), dilation=(far, 1), groups=groups), right)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_follows_the_bias_and_passes_nan_on(randn, activation):
    x, w, bias = randn(1, 16, 4, 4), randn(8, 16, 1, 1), randn(8)
    right = getattr(F, activation)(F.conv2d(*in_float64(x, w, bias)))
    assert_near(conv2d(x, w, bias, activation=activation), right)
    x[0, 0, 0, 0] = torch.nan
    assert conv2d(x, w, bias, activation=activation)[0, :, 0, 0].isnan().all()


@pytest.mark.parametrize("int64", [False, True])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("route", "stages"),
    [
        ("general", [{"SPLIT_K": 4, "PACK": 1}]),
        ("general", [{"PATH": "narrow"}]),
        ("winograd", [winograd.INPUT_DEFAULT, {}, winograd.OUTPUT_DEFAULT]),
    ],
    ids=["split", "narrow", "winograd"],
)
def test_each_epilogue_works_with_either_offsets(randn, monkeypatch, route, stages, layout, int64):
    for module in (layer, gather, pack, split):
        monkeypatch.setattr(module, "needs_int64", lambda *_: int64)
    order = layer.memory_format(layout)
    x, w, bias = randn(2, 32, 5, 6, order=order), randn(3, 32, 3, 3, order=order), 9 * randn(3)
    y = randn(2, 3, 5, 6, order=order)
    planned = layer.Layer.of(ConvShape(2, 32, 5, 6, 3, 3, 3, ph=1, pw=1), layout)
    router.plan_route(route, planned._replace(activation="relu"), stages, current_device())(
        x, w, bias, y
    )
    assert_near(y, F.conv2d(*in_float64(x, w, bias), padding=1).relu(), 3e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_update_that_no_version_counter_sees_takes_effect(randn, mode):
    with mode():
        x, w = randn(1, 16, 4, 4), randn(8, 16, 3, 3)
        check(x, w)
        w.data.copy_(randn(8, 16, 3, 3))
        check(x, w)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda x, w, bias: conv2d(x, w, bias, 1.0), TypeError),
        (lambda x, w, bias: conv2d(x, w, bias[:4]), RuntimeError),
        (lambda x, w, bias: conv2d(x, w.float(), bias), RuntimeError),
        (lambda x, w, bias: conv2d(x, w, bias, activation="tanh"), ValueError),
    ],
    ids=["stride", "bias", "dtype", "activation"],
)
def test_a_call_that_was_accepted_does_not_excuse_a_similar_one(randn, change, error):
    operands = randn(1, 16, 4, 4), randn(8, 16, 1, 1), randn(8)
    check(*operands)
    with pytest.raises(error):
        change(*operands)


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(("padding", "activation"), [(1, None), ("same", "silu")])
def test_gradients_reach_every_argument(randn, monkeypatch, padding, activation, short):
    monkeypatch.setattr(dispatch, "_is_short", lambda *_: short)
    monkeypatch.setattr(dispatch, "_CALLS", {})
    ours = [t.requires_grad_() for t in (randn(2, 8, 5, 5), randn(6, 4, 2, 3), randn(6))]
    theirs = [tensor.requires_grad_() for tensor in in_float64(*ours)]
    conv2d(*ours, padding=padding, groups=2, activation=activation).square().mean().backward()
    y = F.conv2d(*theirs, padding=padding, groups=2)
    (F.silu(y) if activation else y).square().mean().backward()
    for mine, right in zip(ours, theirs, strict=True):
        assert_near(mine.grad, right.grad, 5e-3)


@pytest.mark.parametrize("short", [False, True])
def test_autocast_never_keeps_an_old_weight(randn, monkeypatch, short):
    monkeypatch.setattr(dispatch, "_is_short", lambda *_: short)
    monkeypatch.setattr(dispatch, "_CALLS", {})
    x = randn(1, 8, 3, 3)
    w, bias = (each.float().requires_grad_() for each in (randn(4, 8, 1, 1), randn(4)))
    with torch.autocast(x.device.type, torch.float16):
        before = conv2d(x, w, bias)
        w.data.neg_()
        bias.data.neg_()
        after = conv2d(x, w, bias)
    assert after.dtype == torch.float16
    assert_near(after, -before)
    after.sum().backward()
    assert (w.grad.dtype, bias.grad.tolist()) == (torch.float32, [9.0] * 4)
    with pytest.raises((RuntimeError, TypeError), match="float"):
        conv2d(x, w, bias)


def test_an_exported_program_follows_autocast(randn):
    class Layer(torch.nn.Module):
        def forward(self, x, w):
            return conv2d(x, w)

    x, w = randn(1, 8, 3, 3), randn(4, 8, 1, 1)
    exported = torch.export.export(Layer(), (x, w)).module()
    with torch.autocast(x.device.type, torch.float16):
        assert torch.equal(exported(x.float(), w.float()), conv2d(x, w))


def test_a_forward_mode_tangent_is_refused_and_not_dropped(randn):
    x = randn(1, 8, 3, 3)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        conv2d(forward_ad.make_dual(x, x), randn(8, 8, 1, 1))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_each_sample_gets_its_own_gradient_from_torch_func(randn):
    def gradients(convolve, x, w):
        def loss(w, sample):
            return convolve(sample, w, padding="same").square().mean()

        return torch.vmap(torch.func.grad(loss), (None, 0))(w, x)

    x, w = randn(2, 8, 4, 4), randn(4, 8, 2, 3)
    assert_near(gradients(conv2d, x, w), gradients(F.conv2d, *in_float64(x, w)), 5e-3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda block, *example: make_fx(block)(*example),
        lambda block, *example: make_fx(block, pre_dispatch=True)(*example),
        lambda block, *example: torch.jit.trace(block, example, check_trace=False),
    ],
    ids=["make_fx", "pre_dispatch", "jit"],
)
def test_a_trace_of_real_tensors_serves_other_values(randn, trace):
    x, w = randn(1, 8, 4, 4), randn(4, 8, 2, 3)
    traced = trace(lambda x, w: conv2d(x, w, padding="same"), x * 0, w)
    assert_near(traced(x, w), F.conv2d(*in_float64(x, w), padding="same"))


def test_the_operator_passes_torchs_own_checks(randn):
    x, w = randn(1, 8, 3, 3, order=torch.channels_last), randn(4, 8, 2, 2)
    operands = [tensor.requires_grad_() for tensor in (x, w, randn(4))]
    arguments = (*operands, [1, 1], [0, 0, 1, 1], [1, 1], 1, "nhwc", None, None)
    outcomes = torch.library.opcheck(torch.ops.tunecamp.conv2d.default, arguments)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_torch_compile_keeps_it_in_one_graph_with_dynamic_sizes(randn):
    def block(x, w):
        return conv2d(x, w, padding="same", activation="relu") + 1

    graphs = []
    compiled = torch.compile(
        block, backend=lambda g, _: graphs.append(g) or g.forward, fullgraph=True, dynamic=True
    )
    w = randn(8, 16, 3, 3)
    for x in (randn(2, 16, 5, 6), randn(4, 16, 7, 9)):
        assert_near(compiled(x, w), F.conv2d(*in_float64(x, w), padding=1).relu() + 1)
    assert len(graphs) == 1
    assert "tunecamp.conv2d" in graphs[0].code


@pytest.mark.parametrize("named", [False, True], ids=["shipped", "another kernel's"])
def test_a_gpu_without_tables_gets_one_warning(randn, monkeypatch, tmp_path, named):
    monkeypatch.setattr(configs, "SHIPPED", tmp_path)
    if named:
        table = tmp_path / "triton/kernels/softmax/DEFAULT.json"
        table.parent.mkdir(parents=True)
        table.write_text(json.dumps({"any": {"BLOCK": 64}}))
        monkeypatch.setenv("TUNECAMP_TABLES", str(tmp_path))
    configs.tables_for.cache_clear()
    configs.load.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(randn(1, 9, 3, 3), randn(8, 9, 1, 1))
        check(randn(1, 9, 4, 3), randn(8, 9, 3, 3))
    configs.tables_for.cache_clear()
    configs.load.cache_clear()
    assert [warning.category for warning in caught] == [configs.UntunedWarning]


@pytest.mark.parametrize(
    ("name", "warned"),
    [
        *(("sm_90", 0), ("sm90", 0), ("sm_90a", 0), ("portable", 0)),
        *(("sm_80", 1), ("gfx942", 1), ("cpu-interpreter", 1)),
    ],
)
def test_another_architectures_tables_are_used_with_one_warning(tmp_path, name, warned):
    table = tmp_path / name / "triton/conv/conv_1x1/DEFAULT.json"
    table.parent.mkdir(parents=True)
    table.write_text(json.dumps({"any": {"BLOCK_M": 32}}))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        configs.load(str(tmp_path), "sm_90")
        assert list(configs.tables_for(str(tmp_path), "sm_90")) == ["conv_1x1"]
    assert [warning.category for warning in caught] == [configs.UntunedWarning] * warned
    assert all(f"for {name}, and this device is sm_90" in str(w.message) for w in caught)


def test_a_named_folder_of_tables_decides_the_launch(randn, monkeypatch, tmp_path):
    table = tmp_path / "triton/conv/conv_1x1/DEFAULT.json"
    table.parent.mkdir(parents=True)
    key = ConvShape(1, 8, 3, 3, 8, 1, 1).key
    table.write_text(json.dumps({"shapes": {key: {"BLOCK_M": 16}}, "any": {"BLOCK_M": 32}}))
    planned, plan = [], gather.plan
    monkeypatch.setattr(gather, "plan", lambda *given: planned.append(given[1]) or plan(*given))
    monkeypatch.setenv("TUNECAMP_TABLES", str(tmp_path))
    x, w = randn(1, 8, 3, 3), randn(8, 8, 1, 1)
    check(x, w)
    assert [tiles.BLOCK_M for tiles in planned] == [16]
    with pytest.raises(InputError, match="absent"):
        conv2d(x, w, tables=tmp_path / "absent")
    monkeypatch.setenv("TUNECAMP_TABLES", str(tmp_path / "stale"))
    with pytest.raises(InputError, match=r"TUNECAMP_TABLES cannot be used\. .*stale"):
        conv2d(x, w)
