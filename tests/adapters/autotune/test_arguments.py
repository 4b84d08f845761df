"""A call's arguments come back from JSON and raw bytes as they were."""

import json
import math
from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tunecamp.adapters.autotune import arguments
from tunecamp.adapters.autotune.tuners import KernelCall


class Kernel:
    arg_names = ("a", "b", "c")


class Strides(NamedTuple):
    row: int
    column: int


def replayed(*args, **kwargs):
    encoder = arguments.ArgumentEncoder(Kernel, KernelCall(args, {**kwargs, "grid": print}))
    encoded = json.loads(json.dumps(encoder.encoded, allow_nan=False))
    storages = [torch.tensor(list(bytes(data)), dtype=torch.uint8) for data in encoder.contents()]
    return arguments.decode(encoded, arguments.views_of(encoded, storages), [1])


def test_views_keep_their_values_strides_offsets_and_aliasing():
    whole = torch.randn(6, 8).bfloat16()
    views = whole.T[1:], whole.view(torch.int16)[2], torch.tensor([True]).expand(4)
    a, b, c = replayed(*views).args
    for ours, theirs in zip((a, b, c), views, strict=True):
        assert torch.equal(ours, theirs)
        assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    b.zero_()
    assert not a[:, 2].any() and whole[2].any()


def test_a_small_slice_of_a_large_storage_is_kept_alone_with_its_alignment(monkeypatch):
    monkeypatch.setattr(arguments, "_SMALL_STORAGE_BYTES", 0)
    view = torch.arange(10_000.0)[5001:5011]
    (ours,) = replayed(view).args
    assert torch.equal(ours, view)
    assert ours.untyped_storage().nbytes() < 400 and ours.storage_offset() % 64 == 5001 % 64


@pytest.mark.parametrize(
    "value",
    [None, True, 2**40, 0.1, -math.inf, "relu", (1, (2.0, None)), tl.float16, torch.bfloat16],
    ids=repr,
)
def test_a_scalar_keeps_its_value_and_type(value):
    found = replayed(b=value).kwargs["b"]
    assert found == value and type(found) is type(value)


def test_tensors_inside_other_arguments_are_found():
    x = torch.randn(4, 16)
    descriptor = TensorDescriptor.from_tensor(x, [2, 16])
    call = replayed((x, Strides(16, 1)), descriptor, triton.reinterpret(x, tl.int32))
    (inner, strides), descriptor, wrapper = call.args
    assert torch.equal(inner, x) and strides.row == 16
    assert list(descriptor.block_shape) == [2, 16] and wrapper.dtype == tl.int32
    assert descriptor.base.data_ptr() == wrapper.data_ptr() == inner.data_ptr()


def test_an_unknown_object_is_refused_by_name():
    with pytest.raises(ValueError, match="its argument b is a set, which cannot be saved"):
        replayed(1, {2})


def test_a_capture_cannot_name_anything_but_a_dtype_of_torch():
    encoded = {"args": [{"kind": "torch.dtype", "name": "load"}], "kwargs": {}}
    with pytest.raises(ValueError, match="no dtype load"):
        arguments.decode(encoded, {}, [1])


def test_arguments_are_alike_exactly_when_triton_compiles_them_alike():
    x, same = torch.zeros(64), arguments.specialisation
    assert same(32) == same(4096) and same(3) == same(77) and same(x) == same(x[4:])
    assert len({same(value) for value in (1, 3, 32, 2**32, 0.5, None, x, x[1:], x.half())}) == 9
