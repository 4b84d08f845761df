import json

import pytest

from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.lists import Listed, Skipped

LAYER = '"N": 1, "C": 3, "H": 8, "W": 9, "K": 4, "R": 3, "S": 1'
PLAIN = ConvShape(1, 3, 8, 9, 4, 3, 1).shape
MODELS = f"""{{
  "resnet": {{"conv2d": [
    {{{LAYER}}},
    {{{LAYER}, "stride_h": 2, "pad_w": 1, "dilation_h": 2}},
    {{"N": 1, "C": 3, "H": 8, "W": 9, "K": 4,
     "R": 3}}]}},
  "resnet-wide": {{"conv2d": [{{{LAYER}}}], "conv3d": []}},
  "FLUX": {{"conv2d": [{{{LAYER}}}]}}
}}"""


def test_models_are_read_together_with_the_lines_of_bad_entries(read):
    found = read(MODELS)
    strided = ConvShape(1, 3, 8, 9, 4, 3, 1, sh=2, pw=1, dh=2).shape
    assert found.shapes == [
        Listed("conv_fwd", PLAIN, count=3, label="resnet"),
        Listed("conv_fwd", strided, label="resnet"),
    ]
    assert [skipped.line for skipped in found.skipped] == [5, 7]
    assert found.skipped[0].reason == "nothing gives the convolution's S"


@pytest.mark.parametrize(("model", "label"), [("flu", "FLUX"), ("resnet", "resnet")])
def test_a_model_is_chosen_by_its_name_or_a_part(read, model, label):
    assert read(MODELS, model=model).shapes[0] == Listed("conv_fwd", PLAIN, label=label)


@pytest.mark.parametrize(
    "text",
    [
        f"[{{{LAYER}}}]",
        f"{{{LAYER}}}",
        json.dumps([PLAIN.key]),
        json.dumps({"shapes": {PLAIN.key: {"BLOCK_M": 64}}, "any": {"BLOCK_M": 32}}),
        '[{"c": 3, "h": 8.0, "w": "9", "k": 4, "kernel_size": [3, 1], "dtype": null}]',
    ],
)
def test_other_arrangements(read, text):
    assert read(text).shapes == [Listed("conv_fwd", PLAIN)]


def test_json_lines(read):
    found = read('{"M": 1, "N": 2, "K": 3}\n\n{"M": null, "N": 2, "K": 3}\n{"M":true,"N":2,"K":3}')
    assert found.shapes == [Listed("gemm", Shape(M=1, N=2, K=3))]
    assert found.skipped[0] == Skipped(3, "M is empty")
    assert found.skipped[1].line == 4


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (MODELS, {"model": "res"}, "several models: resnet, resnet-wide"),
        (MODELS, {"model": "flax"}, "Did you mean 'FLUX'"),
        ("M=1", {"model": "a"}, "not divided into models"),
        ('["M=1"]', {"model": "a"}, "not divided into models"),
        ('[\n{"M": 1, "M": 2}]', {}, ":2: 'M' is named twice"),
        ('[\n{"M" 1}]', {}, ":2: not valid JSON"),
        ('// mine\n[{"M": 1}]', {}, ":1: not valid JSON"),
        ('{"shapes": 3}', {}, "no list of shapes"),
        ("[[1, 2, 3]]", {}, "item 1: neither an object"),
        ("M=1", {"format": "jsn"}, "Did you mean 'json'"),
        ("M=1", {"format": "keys", "columns": ["M"]}, "has no columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors(read, text, options, expected):
    with pytest.raises(InputError, match=expected):
        read(text, **options)
