"""Whatever a `triton.Config` can hold comes back from JSON as the value that the family listed."""

import enum
import json
import math
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

from tunecamp.family import Autotuned, Problem, Shape
from tunecamp.worker.catalog import describe_family, describe_problem, faults
from tunecamp.worker.configs import restored
from worker.test_check import Gemm


class Order(enum.Enum):
    ROWS = 0
    COLUMNS = 1


def activation(x):
    return x


VALUES = [
    (2, 8),
    [2, 8],
    ((1, 2), (3, tl.float16)),
    tl.float32,
    torch.bfloat16,
    tl.constexpr(4),
    Order.COLUMNS,
    activation,
    {"order": (0, 1)},
    -math.inf,
    None,
    "ieee",
    True,
    0.5,
]


def family_of(*values):
    family = Gemm()
    configs = [triton.Config({"VALUE": value}) for value in values]
    family.space = Autotuned(SimpleNamespace(configs=configs)).space
    return family


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_survives_the_trip_through_a_table(value):
    family = family_of(value)
    assert list(faults(family)) == []
    (grid,) = json.loads(json.dumps(describe_family(family), allow_nan=False))["space"]
    (stored,) = grid["VALUE"]
    given = restored(family, {"VALUE": stored})["VALUE"]
    assert (type(given), given) == (type(value), value)


def test_a_donors_list_that_the_space_lacks_becomes_a_tuple():
    assert restored(family_of((2, 8)), {"VALUE": [4, [1, 2]]}) == {"VALUE": (4, (1, 2))}


def test_a_launcher_may_change_its_config_at_any_depth():
    family, config = family_of([2, 8]), {"VALUE": [2, 8], "num_warps": 4}
    first = restored(family, config)
    first.pop("num_warps")
    first["VALUE"].append(1)
    assert restored(family, config) == config == {"VALUE": [2, 8], "num_warps": 4}


@pytest.mark.parametrize(
    ("values", "said"),
    [([object()], "needs a __repr__"), ([(1, 2), [1, 2]], "would both be stored as")],
)
def test_a_value_that_a_table_cannot_tell_apart_is_refused(values, said):
    family = Gemm()
    family.space = {"VALUE": values}
    (fault,) = faults(family)
    assert said in fault


def test_with_no_stated_work_a_call_need_only_write_its_output():
    """A kernel of a mixture of experts reads a few of the weights that it is given."""
    facts = describe_problem(Gemm(), Problem(Shape(M=1, N=8, K=4096), "fp16"))
    assert (facts["flops"], facts["bytes"]) == (0, 2 * 8)
    assert facts["footprint_bytes"] == 2 * (4096 + 4096 * 8 + 8)
