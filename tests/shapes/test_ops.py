"""Operators: what they derive from a shape, and that a new one is one new file."""

import sys

import pytest
import torch

from tunecamp.extensions import extensions
from tunecamp.family import Family, Unsupported
from tunecamp.shapes import ConvShape, Problem, Shape, ops
from tunecamp.shapes.lists import read_shapes
from tunecamp.worker.operators import TorchOperator

TOY = """
from tunecamp.shapes import Shape
from tunecamp.shapes.ops import Operator


class Softmax(Operator):
    name = "softmax"

    def normalised(self, sizes):
        if sizes.keys() - {"rows"} != {"cols"}:
            raise ValueError("a softmax has rows and cols")
        return Shape({"rows": 1, **sizes})

    def derived_sizes(self, shape):
        return {**shape, "elements": shape.rows * shape.cols}

    def run_torch(self, shape, tensors):
        return tensors["logits"].softmax(-1) if "logits" in tensors else None


OPERATOR = Softmax()
"""


class Rows(Family):
    name = "rows"
    inputs = launch = reference = None


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "softmax.py").write_text(TOY)
    monkeypatch.setattr(ops, "__path__", [*ops.__path__, str(tmp_path)])
    extensions.cache_clear()
    yield
    extensions.cache_clear()
    sys.modules.pop("tunecamp.shapes.ops.softmax", None)


def test_a_convolution_gains_its_defaults_and_its_output_sizes():
    given = {"N": 2, "C": 3, "H": 9, "W": 7, "K": 4, "R": 3, "S": 3, "sh": 2}
    assert ops.normalised(given).key == ConvShape(**given).key
    defaults = {"sw": 1, "ph": 0, "pw": 0, "dh": 1, "dw": 1, "groups": 1}
    assert ops.derived_sizes(given) == {**given, **defaults, "P": 4, "Q": 5, "M": 40}


@pytest.mark.parametrize("key", ["K=8,M=4,N=2", "cols=8", "N=1,C=1,H=1,W=1,K=1,R=3,S=3"])
def test_other_shapes_stay_as_they_are(key):
    assert ops.normalised(Shape.parse(key)).key == key
    assert ops.derived_sizes(Shape.parse(key)) == Shape.parse(key)


def test_a_new_operator_is_one_new_file(toy):
    assert ops.normalised({"cols": 4}).key == "rows=1,cols=4"
    assert ops.derived_sizes({"rows": 2, "cols": 4})["elements"] == 8
    tensors = {"logits": torch.zeros(1, 4), "out": torch.zeros(1, 4)}
    TorchOperator(Rows()).launch(Problem(Shape(cols=4), "fp32"), tensors, {})
    assert tensors["out"].tolist() == [[0.25] * 4]
    with pytest.raises(Unsupported, match="not known"):
        TorchOperator(Rows()).launch(Problem(Shape(M=4), "fp32"), {}, {})


def test_a_list_that_names_a_new_operator_gets_its_defaults(toy, tmp_path):
    (tmp_path / "a.csv").write_text("op,cols,dtype\nSoftmax,4,float64\nsoftmin,4,fp16\n")
    found = read_shapes(tmp_path / "a.csv")
    (listed,) = found.shapes
    assert (listed.op, listed.shape.key, listed.dtype) == ("softmax", "rows=1,cols=4", "float64")
    assert "'softmin' does not fit" in found.skipped[0].reason
    found.save(tmp_path / "saved.json")
    assert read_shapes(tmp_path / "saved.json").shapes == found.shapes


def test_a_shape_belongs_only_to_the_operator_that_its_sizes_describe(toy):
    conv = {"N": 1, "C": 3, "H": 9, "W": 7, "K": 4, "R": 3, "S": 3}
    assert (ops.operator_of(conv).name, ops.operator_of({"cols": 4}).name) == (
        "conv_fwd",
        "softmax",
    )
    assert ops.operator_of({"L": 4}) is ops.operator_of(conv, "softmax") is None
