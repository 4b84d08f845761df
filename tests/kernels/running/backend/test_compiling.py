"""The back end under `torch.compile`: weights, shapes, training, options and caches."""

import copy
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.backends import registry
from torch._dynamo.utils import counters

from kernels.running.backend.models import (
    BLOCK,
    Fused,
    Net,
    assert_right,
    block,
    check,
    compiled,
    conv,
    image,
    norm,
)
from tunecamp.shapes import ConvShape
from tunecamp.shapes.capture import operator_recorder
from tunecamp.shapes.listed import Listed
from tunecamp_kernels import configs, router
from tunecamp_kernels.backend import choice, compile_graph, runtime
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import current_device

pytestmark = pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning")
on_a_gpu = pytest.mark.gpu


def test_the_entry_point_names_the_back_end(tmp_path, monkeypatch):
    project = tomllib.loads((Path(__file__).parents[4] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tunecamp"]
    (installed := tmp_path / "example-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: example\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntunecamp = {target}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    registry._discover_entrypoint_backends.__wrapped__()
    assert registry.lookup_backend("tunecamp") is compile_graph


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


def test_a_batch_that_depends_on_the_data_stays_with_torch(device, launched, monkeypatch):
    def forward(self, x):
        return self.head(self.body(x)[self.kept])

    # With oneDNN, Inductor makes every convolution on a CPU channels-last.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    model = Net(forward, body=conv(), head=conv())
    model.register_buffer("kept", torch.tensor([False, True]))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(model, device)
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
    with pytest.warns(UserWarning, match="They need fp16 or bf16"):
        assert_right(compiled(model)(x), model, x)
    assert compiled(model.half())(image(device, batch=0)).shape == (0, 8, 5, 5)
    assert launched == []


def test_training_has_torchs_gradients_and_evaluation_its_statistics(device, launched):
    model, x = nn.Sequential(conv(bias=False), norm()).to(device, torch.float16), image(device)
    reference, network, grad = copy.deepcopy(model).float(), compiled(model), image(device)
    with torch.enable_grad(), pytest.warns(UserWarning, match="results need gradients"):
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
