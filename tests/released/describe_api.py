"""Prints the public Python names as JSON, with their signatures and members.

It is a script, so that importing the kernels cannot disturb Triton in the process of the tests.
"""

import dataclasses
import importlib
import inspect
import json
from collections.abc import Mapping
from pathlib import Path

NAMES = {
    "tunecamp.family": "Family Router Autotuned Problem Shape Config Grid Value Tensors Tolerance "
    "EXACT Work Unsupported for_backend torch_dtype",
    "tunecamp.tables": "EntryId Table TableSet read_tables",
    "tunecamp.tables.audit": "Audit Counts Finding audit read_manifest",
    "tunecamp.shapes": "ConvShape Problem Shape",
    "tunecamp.shapes.lists": "FORMATS Listed ShapeList Skipped read_shapes",
    "tunecamp.shapes.capture": "capture_shapes",
    "tunecamp_kernels": "conv1d conv2d FAMILIES ROUTERS",
    "tunecamp_kernels.studies.conv1d": "FAMILIES",
    "tunecamp_kernels.studies.gemm": "FAMILIES",
    "tunecamp_kernels.studies.int8": "FAMILIES",
    "tunecamp_kernels.studies.wgrad": "FAMILIES",
}
_TYPE_ALIASES = ("Config", "Grid", "Value", "Tensors")
_STANDARD_BASES = (Exception, Mapping, tuple)


def parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name, "default": _default(each)}
        for each in inspect.signature(function).parameters.values()
    ]


def _default(parameter):
    return None if parameter.default is parameter.empty else repr(parameter.default)


def describe_class(cls, example):
    """`example` is an instance, for a class that sets its attributes in `__init__`."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("tunecamp")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= vars(example).keys() if example else set()
    public = sorted(name for name in names if not name.startswith("_"))
    methods = {name: getattr(cls, name, None) for name in public}
    calls = {
        name: parameters(each)
        for name, each in methods.items()
        if inspect.isroutine(each) and callable(each)
    }
    if {"__init__", "__new__"} & names or dataclasses.is_dataclass(cls):
        calls["()"] = parameters(cls)
    return {
        "members": [name for name in public if name not in calls],
        "bases": [base.__name__ for base in _STANDARD_BASES if issubclass(cls, base)],
        "abstract": sorted(getattr(cls, "__abstractmethods__", ())),
        "calls": calls,
    }


def describe(name, value, examples):
    if name in _TYPE_ALIASES:
        return {}
    if inspect.isclass(value):
        return describe_class(value, examples.get(name))
    if callable(value):
        return {"calls": {"()": parameters(value)}}
    if name == "EXACT":
        return {"members": [f"rel_l2={value.rel_l2}", f"row={value.row}"]}
    return {"members": [getattr(each, "name", each) for each in value]}


def main():
    from tunecamp.tables import read_tables

    tables = read_tables(Path(__file__).parent / "stored/old")
    examples = {"TableSet": tables, "Table": tables.tables["double"]}
    described = {
        f"{module}.{name}": describe(name, getattr(importlib.import_module(module), name), examples)
        for module, names in NAMES.items()
        for name in names.split()
    }
    print(json.dumps(described, indent=1))


if __name__ == "__main__":
    main()
