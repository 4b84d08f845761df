"""Third-party lists. Expected values are transcribed from their lines, or recomputed plainly."""

import csv
import json
from collections import Counter
from itertools import pairwise

import pytest

from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.lists import read_shapes

FWD, DATA, WEIGHT = "conv_fwd", "conv_bwd_data", "conv_bwd_weight"
SHORT = "-n -c -H -W -k -y -x -u -v -p -q -l -j -g"
LONG = (
    "--batchsize --in_channels --in_h --in_w --out_channels --fil_h --fil_w --conv_stride_h "
    "--conv_stride_w --pad_h --pad_w --dilation_h --dilation_w --group_count"
)
DEFAULTS = (100, 3, 32, 32, 32, 3, 3, 1, 1, 0, 0, 1, 1, 1)

# For each file: its dtype, its layout, and which lines give no shape.
CONV_LISTS = {
    "miopen/Mobilenet_v1_FP32_BS4.txt": ("fp32", "nchw", None),
    "miopen/Resnet50_v1.5_FP16_BS256.txt": ("fp16", "nchw", lambda n, line: "NHWC" in line),
    "miopen/VGG19_v1_FP16_BS512.txt": ("fp16", "nchw", None),
    "mituna/all.txt": (
        "fp32",
        "nchw",
        lambda n, line: " bnorm " in line or " pool " in line or n in (762, 763, 1281, 1341),
    ),
    "mituna/conv_configs_NHWC.txt": ("fp32", "nhwc", None),
    "mituna/csmoke-94.txt": (None, None, None),
    "mituna/resnet50.txt": ("fp32", "nchw", lambda n, line: n == 60),
    "mituna/resnet50_pytorch.txt": ("fp32", "nchw", None),
    "iree-turbine/sample_commands.txt": ("bf16", "nhwc", lambda n, line: n > 4),
    "rocmlir/resnet50-miopen-configs": (None, None, None),
    "rocmlir/sdxl-conv-configs": ("fp16", "nhwc", None),
    "rocmlir/strix-convbwd-configs.excerpt": ("fp16", "nchw", None),
    "rocmlir/tier1-conv-configs.int8.excerpt": ("int8", "nchw", None),
}


def numbered(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return [(n, line) for n, line in lines if line.strip() and not line.startswith("#")]


def following(line):
    words = line.split()
    return dict(pairwise(words))


def counted(found):
    return [((s.op, s.shape, s.dtype, s.layout), s.count) for s in found.shapes]


@pytest.mark.parametrize("name", CONV_LISTS)
def test_conv_commands(data, name):
    dtype, layout, unusable = CONV_LISTS[name]
    expected, skipped = Counter(), []
    for n, line in numbered(data / "shapes" / name):
        if unusable and unusable(n, line):
            skipped.append(n)
            continue
        value = following(line)
        flags = zip(SHORT.split(), LONG.split(), DEFAULTS, strict=True)
        conv = ConvShape(*(int(value.get(s, value.get(long, d))) for s, long, d in flags))
        forw = value.get("-F", value.get("--forw", "1" if "Forward:" in line else "0"))
        for op in {"0": [FWD, DATA, WEIGHT], "1": [FWD], "2": [DATA], "4": [WEIGHT]}[forw]:
            expected[op, conv.shape, dtype, layout] += 1
    found = read_shapes(data / "shapes" / name)
    assert counted(found) == list(expected.items())
    assert [item.line for item in found.skipped] == skipped


def test_only_uniform_rocmlir_layouts_are_translated(data):
    found = read_shapes(data / "shapes/rocmlir/tier1-conv-configs.layouts.excerpt")
    assert counted(found) == [
        ((FWD, ConvShape(1, 256, 1, 1, 3, 1, 1).shape, None, "nchw"), 1),
        ((FWD, ConvShape(100, 256, 28, 28, 81, 1, 1).shape, None, "nchw"), 1),
        ((FWD, ConvShape(1, 1280, 3000, 1, 1280, 3, 1, sh=2, ph=1).shape, None, "nhwc"), 1),
    ]
    assert [item.line for item in found.skipped] == [1, 3, 4, 8]


@pytest.mark.parametrize("name", ["sdxl-gemm-configs", "tier1-gemm-configs.excerpt"])
def test_gemm_commands(data, name):
    expected = [
        {
            "op": "gemm",
            **{size: int(value[f"-{flag}"]) for size, flag in zip("MNKB", "mnkg", strict=True)},
            "dtype": {"f16": "fp16", "f32": "fp32", "i8": "int8"}[value["-t"]],
            "layout": "nt" if value["-transB"] == "true" else "nn",
            "count": 1,
        }
        for value in (following(line) for _, line in numbered(data / "shapes/rocmlir" / name))
    ]
    assert read_shapes(data / "shapes/rocmlir" / name).to_json() == {
        "shapes": expected,
        "skipped": [],
    }


def deepbench(w, h, c, n, k, s, r, pw, ph, sw, sh):
    return ConvShape(n, c, h, w, k, r, s, sh, sw, ph, pw).shape


def scale_sim(h, w, r, s, c, k, stride):
    return ConvShape(1, c, h, w, k, r, s, stride, stride).shape


def gemm(m, n, k):
    return Shape(M=m, N=n, K=k)


@pytest.mark.parametrize(
    ("name", "cells", "build", "columns"),
    [
        ("shapes/reference-48.csv", slice(13), lambda *sizes: ConvShape(*sizes).shape, None),
        ("shapes/ucudnn/alexnet.csv", slice(1, 12), deepbench, None),
        ("shapes/ucudnn/deepbench_conv_train.csv", slice(1, 12), deepbench, None),
        ("shapes/scale-sim/Resnet50.csv", slice(1, 8), scale_sim, None),
        ("shapes/scale-sim/DeepBench.csv", slice(1, 8), scale_sim, "label,H,W,R,S,C,K,stride"),
        ("shapes/scale-sim/gpt2.csv", slice(1, 4), gemm, None),
        ("published/gemm-86-shapes.csv", slice(3), gemm, None),
    ],
)
def test_sheets(data, name, cells, build, columns):
    rows = list(csv.reader((data / name).read_text("utf-8-sig").splitlines()))[1:]
    expected = Counter(build(*map(int, row[cells])) for row in rows if any(row))
    found = read_shapes(data / name, columns=columns and columns.split(","))
    assert [(listed.shape, listed.count) for listed in found.shapes] == list(expected.items())
    assert found.skipped == []


def test_a_header_that_names_a_column_twice_is_refused(data):
    with pytest.raises(InputError, match=r"'IFMAP Width' is named twice.*\n.*--columns"):
        read_shapes(data / "shapes/scale-sim/DeepBench.csv")


def test_published_lists_keep_their_labels(data):
    conv1d = read_shapes(data / "published/conv1d-padding.csv").shapes[2]
    assert conv1d.shape == ConvShape(16, 24, 1, 2048, 96, 1, 7, pw=3, groups=2).shape
    assert conv1d.label == "K7g2"
    timed = read_shapes(data / "published/gemm-86-gfx942.csv", columns=["MxNxK", "label", "-", "-"])
    assert timed.shapes == read_shapes(data / "published/gemm-86-shapes.csv").shapes
    assert timed.shapes[0].label == "llama2_7b_fc1"


@pytest.mark.parametrize("model", [None, "resnet", "diffusion", "flux"])
def test_aiter_models(data, model):
    path = data / "shapes/aiter/conv_shapes.json"
    expected = Counter(
        (FWD, ConvShape(*layer.values()).shape, None, None)
        for name, operations in json.loads(path.read_text()).items()
        if (model or "") in name.lower()
        for layer in operations["conv2d"]
    )
    assert counted(read_shapes(path, model=model)) == list(expected.items())
