"""Which parts of a model the back end gives to the kernels, and what they compute."""

import pytest
import torch
from torch import nn
from torch._inductor.select_algorithm import extern_kernels
from torch.nn import functional as F

from kernels.running.backend.models import (
    Fused,
    Net,
    assert_right,
    check,
    compiled,
    conv,
    image,
    norm,
    vector,
)
from tunecamp_kernels.backend import choice, folding, group_norm, runtime, upsampling

pytestmark = pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning")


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


@pytest.mark.parametrize("processors", [1, 132])
def test_group_statistics_are_not_spoilt_by_an_extreme_first_pixel(device, monkeypatch, processors):
    card = group_norm.current_device()._replace(processors=processors)
    monkeypatch.setattr(group_norm, "current_device", lambda: card)
    monkeypatch.setattr(group_norm, "_plan", group_norm._plan.__wrapped__)
    x = 0.3 + 0.01 * torch.randn(1, 8, 500, 500)
    x[..., 0, 0] = 30
    x = x.to(device, torch.float16, memory_format=torch.channels_last)
    out = torch.empty(1, 2, 8, device=device)
    group_norm.statistics(x, None, None, 2, 1e-5, out=out)
    variances = x.double().reshape(2, -1).var(1, correction=0)
    torch.testing.assert_close(
        out[0, 0, ::4].double(), (variances + 1e-5).rsqrt(), atol=0, rtol=2e-4
    )


def with_upsampling_pass(model, x, monkeypatch):
    """The model's result after that pass alone, and whether the pass joined anything."""

    def backend(module, inputs):
        upsampling.fuse_upsampling(module)
        targets.extend(node.target for node in module.graph.nodes)
        return module

    targets = []
    monkeypatch.setattr(upsampling, "LEAST_CHANNELS", 8)
    return torch.compile(model, backend=backend)(x), upsampling.upsampled_conv2d in targets


def test_upsampling_joins_a_call_with_keywords(device, monkeypatch):
    def forward(self, x):
        w = self.layer.weight
        return F.conv2d(F.interpolate(x, scale_factor=2), w, padding=1)

    model, x = Net(forward, layer=conv(6)).to(device, torch.float16), image(device)
    y, joined = with_upsampling_pass(model, x, monkeypatch)
    assert_right(y, model, x)
    assert joined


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
    x = image(device, order=torch.contiguous_format)
    model = nn.Sequential(nn.Upsample(**enlarge), conv(6, **layer)).to(device, torch.float16)
    y, was_joined = with_upsampling_pass(model, x, monkeypatch)
    assert_right(y, model, x)
    assert (was_joined, y.is_contiguous()) == (joined, True)
