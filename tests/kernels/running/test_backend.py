"""`torch.compile` with the back end: which layers reach the kernels, and what they compute."""

import copy
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch._dynamo.backends import registry
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import fresh_inductor_cache
from torch.nn import functional as F

from tunecamp.shapes import ConvShape
from tunecamp.shapes.capture import operator_recorder
from tunecamp.shapes.listed import Listed
from tunecamp_kernels import configs, router
from tunecamp_kernels.backend import choice, compile_graph, folding, group_norm, runtime, upsampling
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import current_device

pytestmark = pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning")
on_a_gpu = pytest.mark.gpu


class Fused(NamedTuple):
    scale: bool = False
    residual: bool = False
    activation: str | None = None


@pytest.fixture(scope="module", autouse=True)
def inductor():
    """Keeps Inductor's C++ work short: it probes nothing, and gathers its loops in few files."""
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    quick |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}
    # On a GPU, a timing decides whether an odd matrix product is padded, and then it is not fused.
    with fresh_inductor_cache(), config.patch({**quick, "shape_padding": False}):
        yield


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The epilogue of each layer that has run in the bundled kernels."""
    layers = []

    def convolve(x, w, scale, bias, residual, geometry, activation, *choices, out):
        layers.append(Fused(scale is not None, residual is not None, activation))
        runtime.convolve(x, w, scale, bias, residual, geometry, activation, *choices, out=out)

    monkeypatch.setattr(extern_kernels, "tunecamp_convolve", convolve)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield layers


class Net(nn.Module):
    """`forward(self, x)` over the given modules and parameters."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def conv(outputs=8, taps=3, **options):
    return nn.Conv2d(8, outputs, taps, **{"padding": taps // 2, **options})


def norm(channels=8, **options):
    module = nn.BatchNorm2d(channels, **options)
    for tensor in (*module.parameters(), module.running_mean):
        tensor.data.normal_()
    module.running_var.uniform_(0.5, 2)
    return module


def vector(*size):
    return nn.Parameter(torch.randn(size))


def block():
    def forward(self, x):
        y = self.second(self.first(x))
        y += x
        return y.relu_()

    first = nn.Sequential(conv(bias=False), norm(), nn.ReLU(inplace=True))
    return Net(forward, first=first, second=nn.Sequential(conv(bias=False), norm()))


BLOCK = [Fused(True, False, "relu"), Fused(True, True, "relu")]


def image(device, batch=2, side=5, dtype=torch.float16, order=torch.channels_last):
    return torch.randn(batch, 8, side, side).to(device, dtype, memory_format=order)


def compiled(model, measure=False, **options):
    options = {"tunecamp.measure": measure, **options}
    return torch.compile(model, backend=compile_graph, options=options)


def assert_right(result, model, x, tolerance=3e-3):
    expected = copy.deepcopy(model).float()(x.float())
    results, expected = ((each,) if torch.is_tensor(each) else each for each in (result, expected))
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def check(model, device):
    model, x = model.eval().to(device, torch.float16), image(device)
    assert_right(compiled(model)(x), model, x)


def test_the_entry_point_names_the_back_end(tmp_path, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tunecamp"]
    (installed := tmp_path / "example-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: example\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntunecamp = {target}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    registry._discover_entrypoint_backends.__wrapped__()
    assert registry.lookup_backend("tunecamp") is compile_graph


def test_each_activation_is_fused_in_one_launch_of_the_fold(device, launched, monkeypatch):
    folds = []

    def fold(channels, *arguments, out):
        folds.append(channels)
        folding.fold(channels, *arguments, out=out)

    monkeypatch.setattr(extern_kernels, "tunecamp_fold", fold)
    kinds = [nn.ReLU, nn.ReLU6, nn.GELU, nn.SiLU, nn.Hardswish, nn.Hardsigmoid, nn.Sigmoid]
    layers = [nn.Sequential(conv(3 + i, 1), norm(3 + i), kind()) for i, kind in enumerate(kinds)]
    check(Net(lambda self, x: [each(x) for each in self.all], all=nn.ModuleList(layers)), device)
    assert sorted(launched) == sorted(Fused(True, False, kind.__name__.lower()) for kind in kinds)
    assert [sorted(channels) for channels in folds] == [list(range(3, 10))]


def test_strides_groups_and_unlike_norms(device, launched, monkeypatch):
    monkeypatch.setattr(folding, "MOST_LAYERS", 2)
    model = nn.Sequential(
        *(conv(groups=8), norm(), conv(groups=2, dilation=2, padding=(2, 3)), norm()),
        *(conv(taps=1), norm(), conv(bias=False), norm(affine=False, eps=0.5), nn.Dropout()),
        *(nn.ReLU(), conv(stride=(2, 1), padding="valid")),
    )
    check(model, device)
    assert launched == [Fused(True)] * 3 + [Fused(True, False, "relu"), Fused()]


def test_only_one_of_two_convolutions_takes_their_sum(device, launched):
    check(Net(lambda self, x: (self.a(x) + self.b(x)).relu(), a=conv(), b=conv(taps=1)), device)
    assert launched == [Fused(), Fused(False, True, "relu")]


def test_a_frozen_batch_norm_is_a_scale_and_a_bias(device, launched):
    def forward(self, x):
        return (self.conv(x) * self.scale.view(1, 8, 1, 1) + self.bias).relu()

    check(Net(forward, conv=conv(), scale=vector(8), bias=vector(8, 1, 1)), device)
    assert launched == [Fused(True, False, "relu")]


def test_a_detectors_frozen_batch_norm_is_folded_from_its_own_vectors(device, monkeypatch):
    def forward(self, x):
        parts = (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var)
        weight, bias, mean, variance = (each.reshape(1, -1, 1, 1) for each in parts)
        scale = weight * (variance + 0.25).rsqrt()
        return (self.conv(x) * scale + (bias - mean * scale)).relu()

    def fold(channels, eps, *vectors, out):
        folded.append((eps, [each.data_ptr() for each in vectors]))
        folding.fold(channels, eps, *vectors, out=out)

    folded, model = [], Net(forward, conv=conv(), norm=norm())
    monkeypatch.setattr(extern_kernels, "tunecamp_fold", fold)
    check(model, device)
    own = (model.conv.bias, *list(model.norm.buffers())[:2], *model.norm.parameters())
    assert folded == [(0.25, [each.data_ptr() for each in own])]


def test_linear_layers_over_channels_are_pointwise_convolutions(device, launched):
    def forward(self, x):
        y = self.out(F.gelu(self.wide(self.conv(x).permute(0, 2, 3, 1))))
        return x + self.scale * y.permute(0, 3, 1, 2)

    linear = {"wide": nn.Linear(8, 16), "out": nn.Linear(16, 8, bias=False)}
    check(Net(forward, conv=conv(groups=8), scale=vector(8, 1, 1), **linear), device)
    assert launched == [Fused(), Fused(activation="gelu"), Fused(True, True)]


def test_what_an_epilogue_cannot_do_is_left_to_inductor(device, launched):
    def forward(self, x):
        gate, transposed = self.convs[0](x[:1, :, :1, :1]), self.transposed(x)
        y = [each(x) for each in self.convs[1:]]
        activated = y[10].relu()
        return (
            *(transposed, y[0], F.hardswish(self.norm(y[0])), y[1] + y[1], y[2] * gate),
            *(torch.add(y[3], x, alpha=2), y[4] + x[:1], y[5] + x.float(), y[6] * self.row),
            *(F.gelu(y[7], approximate="tanh"), F.hardtanh(y[8], -0.5, 0.5)),
            *(self.across(y[9].transpose(1, 2)), activated + x),
        )

    convs = nn.ModuleList(conv(taps=1) for _ in range(12))
    parts = {"norm": norm(), "across": norm(5), "transposed": nn.ConvTranspose2d(8, 8, 2)}
    check(Net(forward, convs=convs, row=vector(5), **parts), device)
    assert (len(launched), launched.count(Fused())) == (12, 11)
    assert Fused(activation="relu") in launched


def test_a_model_in_nchw_keeps_its_strides_and_its_mutations(device, launched):
    def forward(self, x):
        y = self.conv(x)
        x.mul_(2)
        return (y + x).relu(), self.conv(x).view(2, -1)

    model = Net(forward, conv=conv()).to(device, torch.float16)
    x = image(device, order=torch.contiguous_format)
    changed = x.clone()
    results = compiled(model)(changed)
    assert_right(results, model, x)
    assert torch.equal(changed, 2 * x)
    assert results[0].is_contiguous()
    assert len(launched) == 2


def test_group_norm_takes_its_statistics_from_the_kernels(device, launched, monkeypatch):
    groups = []

    def statistics(*arguments, out):
        groups.append(arguments[3])
        group_norm.statistics(*arguments, out=out)

    monkeypatch.setattr(extern_kernels, "tunecamp_group_statistics", statistics)
    model = nn.Sequential(
        conv(12), nn.GroupNorm(4, 12), nn.SiLU(), nn.GroupNorm(1, 12, affine=False)
    )
    for parameter in model[1].parameters():
        parameter.normal_()
    check(model, device)
    assert (launched, groups) == ([Fused()], [4, 1])


def test_a_unets_block_stores_neither_its_time_embeddings_sum_nor_a_quotient_by_one(
    device, launched, monkeypatch
):
    def forward(self, x):
        y = self.norm(self.first(x) + self.embedding[:, :, None, None])
        return F.silu((self.second(y) + x) / 1.0)

    def statistics(x, weight, bias, groups, eps, shift, *, out):
        shifts.append(shift.shape)
        group_norm.statistics(x, weight, bias, groups, eps, shift, out=out)

    shifts, parts = [], {"norm": nn.GroupNorm(2, 8), "embedding": vector(2, 8)}
    monkeypatch.setattr(extern_kernels, "tunecamp_group_statistics", statistics)
    check(Net(forward, first=conv(taps=1), second=conv(taps=1), **parts), device)
    assert (launched, shifts) == ([Fused(), Fused(False, True, "silu")], [(2, 8, 1, 1)])


def test_cudnn_is_charged_a_pass_only_where_inductor_would_add_one(device, monkeypatch):
    def forward(self, x):
        y = [each(x) for each in self.convs]
        return (
            *(self.last(y[0]), self.groups(y[1]), y[2].mean((2, 3)), F.leaky_relu(self.norm(y[3]))),
            *(torch.cat([y[4].relu(), x], 1), F.max_pool2d(y[5].relu(), 2), y[6] + y[7]),
        )

    def fastest(match, candidates):
        charged.append(choice.Case.of(match).saves_pass)
        if len(charged) == 9:
            raise LookupError("enough")  # Compiling the rest would only take time.
        return 0

    charged, convs = [], nn.ModuleList(conv(taps=1) for _ in range(8))
    parts = {"last": conv(bias=False), "groups": nn.GroupNorm(2, 8), "norm": norm()}
    model = Net(forward, convs=convs, **parts).eval().to(device, torch.float16)
    monkeypatch.setattr(choice, "fastest", fastest)
    with pytest.raises(Exception, match="enough"):
        compiled(model, measure=True)(image(device))
    assert charged == [True, True, False, False, False, True, True, True, False]


@pytest.mark.parametrize(("size", "groups"), [((1, 160, 17, 19), 32), ((3, 6, 1, 2), 6)])
def test_group_statistics_keep_the_variance_beside_a_large_mean(device, size, groups):
    x = (500 + torch.randn(size)).to(device, torch.float16, memory_format=torch.channels_last)
    out = torch.empty(size[0], 2, size[1], device=device)
    group_norm.statistics(x, None, None, groups, 0.1, out=out)
    scale, bias = out.double()[..., None, None].unbind(1)
    expected = F.group_norm(x.double(), groups, eps=0.1)
    torch.testing.assert_close(x * scale + bias, expected, atol=1e-3, rtol=0)


def test_upsampling_by_two_joins_the_convolution_after_it(device, monkeypatch):
    def convolve(x, w, *arguments, out):
        filters.append(w.shape)
        runtime.convolve(x, w, *arguments, out=out)

    filters = []
    monkeypatch.setattr(extern_kernels, "tunecamp_convolve", convolve)
    monkeypatch.setattr(upsampling, "LEAST_CHANNELS", 8)
    check(nn.Sequential(nn.Upsample(scale_factor=2), conv(6)), device)
    assert filters == [(24, 8, 2, 2)]


@pytest.mark.parametrize(
    ("enlarge", "layer", "joined"),
    [
        ({"size": (10, 10)}, {"bias": False, "padding": "same"}, True),
        ({"scale_factor": 3}, {}, False),
        ({"scale_factor": 2.15}, {}, False),
        ({"scale_factor": 2, "mode": "bilinear"}, {}, False),
        ({"scale_factor": 2}, {"stride": 2}, False),
        ({"scale_factor": 2}, {"groups": 2}, False),
        ({"scale_factor": 2}, {"padding_mode": "reflect"}, False),
    ],
)
def test_other_upsampling_is_left_alone(device, monkeypatch, enlarge, layer, joined):
    def backend(module, inputs):
        upsampling.fuse_upsampling(module)
        targets.extend(node.target for node in module.graph.nodes)
        return module

    targets, x = [], image(device, order=torch.contiguous_format)
    monkeypatch.setattr(upsampling, "LEAST_CHANNELS", 8)
    model = nn.Sequential(nn.Upsample(**enlarge), conv(6, **layer)).to(device, torch.float16)
    y = torch.compile(model, backend=backend)(x)
    assert_right(y, model, x)
    assert (upsampling.upsampled_conv2d in targets, y.is_contiguous()) == (joined, True)


def updates(model):
    """Changes the weights in each way that a user might, and yields after each."""
    weight, statistics = model.first[0].weight, model.second[1]
    yield weight.mul_(-1)
    yield weight.data.mul_(2)
    yield statistics.running_var.data.add_(3)
    yield model.load_state_dict(block().state_dict())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    yield torch.optim.SGD(model.parameters(), lr=0.1).step()


def replacements(model):
    weight, statistics = model.first[0].weight, model.second[1]
    weight.data = torch.randn_like(weight) / 8
    statistics.bias.data = torch.randn_like(statistics.bias)
    yield
    model.first[0].weight = nn.Parameter(torch.randn_like(weight) / 8)
    statistics.running_mean = torch.randn_like(statistics.running_mean)
    yield
    yield model.load_state_dict(block().to(weight).state_dict(), assign=True)


@pytest.mark.parametrize("graphs", [False, pytest.param(True, marks=on_a_gpu)])
def test_weights_are_never_stale(device, launched, graphs):
    model, x = block().eval().to(device, torch.float16), image(device)
    network = compiled(model, **{"triton.cudagraphs": graphs})
    for _ in range(3 if graphs else 1):  # The third call replays a graph.
        assert_right(network(x), model, x)
    assert launched[:2] == BLOCK
    for change in (updates, replacements):
        for _ in change(model):
            assert_right(network(x), model, x)


@on_a_gpu
def test_a_captured_graph_sees_updates_in_place(device):
    model, x = block().eval().to(device, torch.float16), image(device)
    network, graph = compiled(model), torch.cuda.CUDAGraph()
    network(x)
    with torch.cuda.graph(graph):
        y = network(x)
    for _ in updates(model):
        graph.replay()
        assert_right(y, model, x)


def test_dynamic_sizes_share_one_graph_that_uses_the_kernels(device, launched):
    model = block().eval().to(device, torch.float16)
    network = torch.compile(
        model, backend=compile_graph, dynamic=True, options={"tunecamp.measure": False}
    )
    counters.clear()
    for batch, side in ((2, 5), (3, 7), (4, 3)):
        x = image(device, batch, side)
        assert_right(network(x), model, x)
    assert (launched, counters["stats"]["unique_graphs"]) == (3 * BLOCK, 1)


def test_both_sides_of_a_graph_break_use_the_kernels(device, launched):
    def forward(self, x):
        y = self.conv(x)
        torch._dynamo.graph_break()
        return self.conv(y).relu()

    check(Net(forward, conv=conv()), device)
    assert launched == [Fused(), Fused(activation="relu")]


def test_the_branches_of_a_condition_stay_with_torch(device, launched):
    def forward(self, x):
        return torch.cond(chosen, self.first, self.second, (self.conv(x),))

    chosen = torch.tensor(False)
    check(Net(forward, conv=conv(), first=conv(bias=False), second=conv(bias=False)), device)
    assert launched == [Fused()]


def test_autocast_fuses_norms_that_are_in_float32(device, launched):
    model = nn.Sequential(conv(), norm(), nn.ReLU()).eval().to(device)
    x = image(device, dtype=torch.float32)
    with torch.autocast(device.type, torch.float16):
        y = compiled(model)(x)
    assert_right(y, model, x)
    assert (y.dtype, launched) == (torch.float16, BLOCK[:1])


def test_other_dtypes_and_empty_batches_stay_with_torch(device, launched):
    model, x = conv(taps=1, bias=False).to(device, torch.float64), image(device).double()
    assert_right(compiled(model)(x), model, x)
    assert compiled(model.half())(image(device, batch=0)).shape == (0, 8, 5, 5)
    assert launched == []


def test_training_has_torchs_gradients_and_evaluation_its_statistics(device, launched):
    model, x = nn.Sequential(conv(bias=False), norm()).to(device, torch.float16), image(device)
    reference, network, grad = copy.deepcopy(model).float(), compiled(model), image(device)
    with torch.enable_grad():
        network(x).backward(grad)
        reference(x.float()).backward(grad.float())
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 5e-3 * theirs.grad.norm()
    assert launched == []
    assert_right(network.eval()(x), reference.eval(), x)
    assert launched == [Fused(True)]


def test_a_layer_that_is_slower_stays_with_torch(device, launched, monkeypatch):
    monkeypatch.setattr(
        choice, "fastest", lambda match, _: {1: 0}.get(choice.Case.of(match).w_size[2])
    )
    model = Net(lambda self, x: (self.a(x) + self.b(x)).relu(), a=conv(), b=conv(taps=1))
    model, x = model.to(device, torch.float16), image(device)
    assert_right(compiled(model, measure=True)(x), model, x)
    assert launched == [Fused(False, True, "relu")]


@pytest.mark.parametrize(
    ("options", "candidates"),
    [({}, 3), ({"max_autotune": True}, 7), ({"tunecamp.candidates": 2}, 2)],
)
def test_the_candidate_that_wins_is_the_one_that_runs(device, monkeypatch, options, candidates):
    def plan_route(route, layer, chosen, device):
        planned.append(chosen)
        return real_plan_route(route, layer, chosen, device)

    planned, real_plan_route = [], router.plan_route
    monkeypatch.setattr(router, "plan_route", plan_route)
    monkeypatch.setattr(choice, "fastest", lambda match, candidates: candidates - 1)
    runtime._plan.cache_clear()
    model, x = conv().to(device, torch.float16), image(device)
    assert_right(compiled(model, measure=True, **options)(x), model, x)
    layer = Layer.of(ConvShape(*x.shape, model.out_channels, 3, 3, ph=1, pw=1), "nhwc")
    here = current_device()
    offered = [c for _, c in router.candidates(layer, "fp16", configs.load(None, here.name), here)]
    assert planned == offered[:candidates][-1:] != offered[:1]


@on_a_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_measuring_leaves_the_random_numbers_alone(device, caplog, dtype):
    model, x = block().eval().to(device, dtype), image(device, dtype=dtype)
    state = torch.cuda.get_rng_state()
    with caplog.at_level("INFO", "tunecamp_kernels.backend"):
        assert_right(compiled(model, measure=True)(x), model, x, 2e-2)
    assert caplog.text.count("against torch's") == 2
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_a_capture_sees_the_layers_that_compiled_code_gives_to_the_kernels(device, launched):
    model, x, calls = block().eval().to(device, torch.float16), image(device), Counter()
    run = compiled(model)
    run(x)
    with operator_recorder(calls, Counter(), compiles=True):
        run(x)
    shape = ConvShape(*x.shape, 8, 3, 3, ph=1, pw=1).shape
    assert launched == 2 * BLOCK and calls == {Listed("conv_fwd", shape, "fp16", "nhwc"): 2}


def test_cached_code_keeps_its_kernels_and_tells_the_options_apart(device, launched, monkeypatch):
    monkeypatch.setattr(choice, "fastest", lambda match, candidates: None)
    model, x = conv(3, bias=False).to(device, torch.float16), image(device)
    counters.clear()
    for measure in (False, True, False):
        torch.compiler.reset()
        assert_right(compiled(model, measure)(x), model, x)
    assert (launched, counters["inductor"]["fxgraph_cache_hit"]) == ([Fused()] * 2, 1)


@pytest.mark.parametrize("count", [1, 2])
def test_the_users_own_passes_still_run(device, launched, count):
    graphs, model = [], conv().to(device, torch.float16)
    passes = graphs.append if count == 1 else [graphs.append] * count
    compiled(model, post_grad_custom_pre_pass=passes)(image(device))
    assert (len(graphs), launched) == (count, [Fused()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tunecamp.measure": "no"}, "must be True or False"),
        ({"tunecamp.candidates": 0}, "must be from 1 to 7"),
        ({"tunecamp.candidates": "3"}, "must be from 1 to 7"),
        ({"tunecamp.mesure": False}, "'tunecamp.mesure' is neither"),
        ({"cpp-wrapper": True}, "cpp_wrapper must be off"),
        ({"fx_wrapper": True}, "fx_wrapper must be off"),
    ],
)
def test_bad_options_are_refused(device, options, message):
    network = torch.compile(
        conv().to(device, torch.float16), backend=compile_graph, options=options
    )
    with pytest.raises(Exception, match=message):
        network(image(device))
