"""Turns the arguments of a launch into JSON data and storages, and back.

None, booleans, whole numbers and text stand for themselves. Any other value becomes an object whose
`kind` says how to rebuild it. A tensor names one of the encoded `tensors`, each of which is a view
of a numbered storage, so that strides, offsets and aliasing survive.
"""

from __future__ import annotations

import ctypes
import dataclasses
import numbers
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from tunecamp.adapters.autotune import kernels
from tunecamp.adapters.autotune.tuners import KernelCall

_NOT_ARGUMENTS = ("grid", "warmup")
_ALIGNMENT = 256
_SMALL_STORAGE_BYTES = 2**26
_SLICE_SHARE = 4


class ArgumentEncoder:
    """Encodes one call. Raises ValueError for an argument that could not be rebuilt."""

    def __init__(self, kernel: Any, call: KernelCall) -> None:
        self._tensors: dict[str, torch.Tensor] = {}
        names = kernel.arg_names
        if len(call.args) > len(names):
            raise ValueError("it takes a variable number of arguments")
        args = [self._encode(name, value) for name, value in zip(names, call.args, strict=False)]
        kwargs = {k: self._encode(k, v) for k, v in call.kwargs.items() if k not in _NOT_ARGUMENTS}
        self._groups: dict[object, list[str]] = {}
        for name, tensor in self._tensors.items():
            storage = tensor.untyped_storage()
            self._groups.setdefault((storage.device, storage.data_ptr()), []).append(name)
        self._spans = [self._span(names) for names in self._groups.values()]
        views = {
            name: self._view(self._tensors[name], number)
            for number, names in enumerate(self._groups.values())
            for name in names
        }
        self.encoded = {"args": args, "kwargs": kwargs, "tensors": views}
        self.storage_bytes = [end - start for start, end in self._spans]

    def contents(self) -> Iterator[memoryview]:
        """Copies each storage to the host, once the work that is queued on its device has ended."""
        for names, (start, end) in zip(self._groups.values(), self._spans, strict=True):
            tensor = self._tensors[names[0]]
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            host = whole.set_(tensor.untyped_storage())[start:end].cpu()
            # torch offers its memory only through NumPy, which the script's environment may lack.
            data: Any = (ctypes.c_char * (end - start)).from_address(host.data_ptr())
            data.owner = host
            yield memoryview(data)

    def _span(self, names: Sequence[str]) -> tuple[int, int]:
        """The range of bytes to keep of the storage that these tensors share.

        A kernel may reach outside its views, so a storage is kept whole unless they are only a
        small slice of a large one, such as one layer's part of a flat buffer of parameters.
        """
        views = [self._tensors[name] for name in names]
        total = views[0].untyped_storage().nbytes()
        start = min(int(view.storage_offset()) * view.element_size() for view in views)
        end = max(map(_end_byte, views))
        if total <= max(_SMALL_STORAGE_BYTES, _SLICE_SHARE * (end - start)):
            return 0, total
        return start - start % _ALIGNMENT, end

    def _view(self, tensor: torch.Tensor, number: int) -> dict[str, Any]:
        return {
            "storage": number,
            "dtype": _dtype_name(tensor.dtype),
            "shape": list(tensor.shape),
            "stride": list(tensor.stride()),
            "offset": tensor.storage_offset() - self._spans[number][0] // tensor.element_size(),
        }

    def _encode(self, name: str, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, torch.Tensor):
            self._tensors[name] = value
            return {"kind": "tensor", "name": name}
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, numbers.Real):  # As text, since JSON has no infinity.
            return {"kind": "float", "value": repr(float(value))}
        if isinstance(value, tuple | list):
            items = [self._encode(f"{name}[{index}]", each) for index, each in enumerate(value)]
            if hasattr(value, "_fields"):
                about = {"type": type(value).__name__, "fields": list(value._fields)}
                return {"kind": "namedtuple", "items": items, **about}
            return {"kind": "list" if isinstance(value, list) else "tuple", "items": items}
        if isinstance(value, tl.constexpr):
            return {"kind": "constexpr", "value": self._encode(name, value.value)}
        if type(value) is tl.dtype:
            return {"kind": "dtype", "name": value.name}
        if isinstance(value, torch.dtype):
            return {"kind": "torch.dtype", "name": _dtype_name(value)}
        if isinstance(value, TensorWrapper):
            parts = {part: self._encode(name, getattr(value, part)) for part in ("base", "dtype")}
            return {"kind": "reinterpreted", **parts}
        if type(value) is TensorDescriptor:
            fields = (field.name for field in dataclasses.fields(value))
            parts = {field: self._encode(name, getattr(value, field)) for field in fields}
            return {"kind": "descriptor", "fields": parts}
        if kernels.chain(value):
            return {"kind": "function", "address": kernels.address_of(value)}
        raise ValueError(f"its argument {name} is a {type(value).__name__}, which cannot be saved")


def views_of(
    encoded: Mapping[str, Any], storages: Sequence[torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Rebuilds a call's tensors on storages that are given as tensors of bytes."""
    tensors = {}
    for name, view in encoded["tensors"].items():
        storage = storages[view["storage"]]
        empty = torch.empty(0, dtype=_torch_dtype(view["dtype"]), device=storage.device)
        layout = view["offset"], view["shape"], view["stride"]
        tensors[name] = empty.set_(storage.untyped_storage(), *layout)
    return tensors


def decode(encoded: Mapping[str, Any], tensors: Mapping[str, Any], grid: Any) -> KernelCall:
    """Rebuilds a call on these tensors."""
    kwargs = {name: _decode(value, tensors) for name, value in encoded["kwargs"].items()}
    args = [_decode(value, tensors) for value in encoded["args"]]
    return KernelCall(args, {**kwargs, "grid": tuple(grid), "warmup": False})


def _decode(value: Any, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(value, dict):
        return value
    items = [_decode(each, tensors) for each in value.get("items", ())]
    match value["kind"]:
        case "tensor":
            return tensors[value["name"]]
        case "float":
            return float(value["value"])
        case "list":
            return items
        case "tuple":
            return tuple(items)
        case "namedtuple":
            return namedtuple(value["type"], value["fields"])(*items)
        case "constexpr":
            return tl.constexpr(_decode(value["value"], tensors))
        case "dtype":
            return tl.dtype(value["name"])
        case "torch.dtype":
            return _torch_dtype(value["name"])
        case "reinterpreted":
            return triton.reinterpret(*(_decode(value[p], tensors) for p in ("base", "dtype")))
        case "descriptor":
            return TensorDescriptor(**{k: _decode(v, tensors) for k, v in value["fields"].items()})
        case "function":
            return kernels.find(value["address"])[0]
    raise ValueError(f"an argument is of the unknown kind {value['kind']!r}")


def specialisation(value: Any) -> Any:
    """A stand-in for a run-time argument, which is equal for those that compile to the same code.

    Triton specialises on a number's type, on whether it is 1 or a multiple of 16, and on a
    pointer's alignment. On AMD it also matters whether a storage fits in 2 GiB.
    """
    if isinstance(value, torch.Tensor):
        large = value.untyped_storage().nbytes() >= 2**31
        return value.dtype, value.data_ptr() % 16 == 0, large
    if isinstance(value, TensorWrapper):
        return value.dtype, specialisation(value.base)
    if isinstance(value, TensorDescriptor):
        return value.base.dtype, tuple(value.block_shape)
    if isinstance(value, tuple):
        return tuple(map(specialisation, value))
    if type(value) is int and value != 1:
        return value % 16 == 0, -(2**31) <= value < 2**31, value < 2**63
    return float if isinstance(value, float) else value


def _end_byte(view: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    return (int(view.storage_offset()) + (last + 1 if view.numel() else 0)) * view.element_size()


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _torch_dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"this torch has no dtype {name}")
    return dtype
