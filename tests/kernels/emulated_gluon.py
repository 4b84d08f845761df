"""Runs a Gluon kernel's source on CPU tensors, since Triton's interpreter does not run Gluon.

It knows only loads, stores and arithmetic. Layouts are ignored, so this checks a kernel's indices
and masks, and nothing that depends on the compiler.
"""

import types
from dataclasses import dataclass

import torch
import triton.language as tl
from triton.runtime.jit import JITCallable

_DTYPES = {tl.float32: torch.float32, tl.int32: torch.int32, tl.int64: torch.int64}
_DTYPES |= {tl.uint32: torch.uint32, tl.uint64: torch.int64}


class Tensor(torch.Tensor):
    type = types.SimpleNamespace(layout=None)

    def to(self, dtype):
        wanted = _DTYPES.get(dtype, dtype) if isinstance(dtype, tl.dtype) else dtype
        return super().to(torch.int64) % 2**32 if wanted == torch.uint32 else super().to(wanted)

    def __iadd__(self, other):
        return self + other


def tensor(value):
    return torch.as_tensor(value).as_subclass(Tensor)


@dataclass(frozen=True)
class Pointer:
    """An access outside `memory` raises an error, unless it is masked."""

    memory: torch.Tensor
    offsets: object = 0

    @property
    def dtype(self):
        return types.SimpleNamespace(element_ty=self.memory.dtype)

    def __add__(self, offsets):
        return Pointer(self.memory, self.offsets + offsets)

    def select(self, mask):
        offsets, mask = torch.broadcast_tensors(tensor(self.offsets), tensor(mask))
        chosen = offsets[mask]
        assert ((chosen >= 0) & (chosen < len(self.memory))).all(), "an access is out of bounds"
        return chosen, mask


def _load(pointer, mask=True, other=0.0):
    chosen, mask = pointer.select(mask)
    values = tensor(torch.full(mask.shape, other, dtype=pointer.memory.dtype))
    values[mask] = pointer.memory[chosen]
    return values


def _store(pointer, values, mask=True):
    chosen, mask = pointer.select(mask)
    pointer.memory[chosen] = values.expand(mask.shape)[mask]


def _language(program, warps):
    return types.SimpleNamespace(
        **{name: getattr(tl, name) for name in ("float32", "int32", "int64", "uint32", "uint64")},
        **dict.fromkeys(("BlockedLayout", "SliceLayout"), lambda *_: None),
        PropagateNan=tl.PropagateNan,
        static_range=range,
        program_id=lambda axis: tensor(program),
        num_warps=lambda: warps,
        to_tensor=tensor,
        zeros_like=torch.zeros_like,
        arange=lambda start, end, layout: tensor(torch.arange(start, end)),
        full=lambda shape, value, dtype, layout: tensor(torch.full(shape, value)).to(dtype),
        convert_layout=lambda value, layout: value,
        broadcast=torch.broadcast_tensors,
        split=lambda pairs: pairs.unbind(-1),
        gather=lambda source, index, axis: source.gather(axis, index),
        where=torch.where,
        minimum=lambda a, b, **_: a.clamp(max=b),
        maximum=lambda a, b, **_: a.clamp(min=b),
        fma=lambda a, b, c: a * b + c,
        load=_load,
        store=_store,
    )


def _as_python(kernel, language, namespaces):
    """`kernel` as a plain function, in a copy of its module that uses `language`."""
    source = kernel.fn
    if source.__module__ not in namespaces:
        names = namespaces[source.__module__] = dict(source.__globals__)
        for name, value in source.__globals__.items():
            if isinstance(value, JITCallable) and value.fn.__module__.startswith("tunecamp"):
                names[name] = _as_python(value, language, namespaces)
        names["gl"] = names["tl"] = language
    return types.FunctionType(source.__code__, namespaces[source.__module__])


def launcher(kernel, programs, *sizes, num_warps, **_):
    """Stands in for `Launcher`. Tensors must be dense."""

    def launch(*tensors):
        flat = [t if t is None else Pointer(t.as_strided((t.numel(),), (1,))) for t in tensors]
        scalars = [tensor(size) if isinstance(size, int) else size for size in sizes]
        for program in range(programs):
            _as_python(kernel, _language(program, num_warps), {})(*flat, *scalars)

    return launch
