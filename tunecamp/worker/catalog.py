"""Describes families and problems in plain data, so that the coordinator never imports them."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress

import torch

from tunecamp.family import CrossChecked, Family, Router, Tolerance, Work
from tunecamp.shapes import Problem
from tunecamp.values import grid_values, stored
from tunecamp.worker.configs import originals
from tunecamp.worker.messages import Message

_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)


def faults(family: Family) -> Iterator[str]:
    """Yields the mistakes in a family's attributes, which would be hard to trace later."""
    name, space = getattr(family, "name", None), getattr(family, "space", None)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        yield "`name` must be letters, digits and . _ + -, as it names the table's folder"
    grids = [space] if isinstance(space, Mapping) else space
    if not grids or not _holds(grids, Mapping):
        yield '`space` must give each parameter\'s values, as in {"BLOCK": [64, 128]}'
        return
    for parameter, values in (item for grid in grids for item in grid.items()):
        if not grid_values(values) or isinstance(values, Set | Iterator):
            yield f"`space` must give a list of at least one value for '{parameter}'"
    if family.default is not None and not isinstance(family.default, Mapping):
        yield "`default` must give one value for each parameter"
        return
    try:
        originals(family)
    except ValueError as error:
        yield f"in `space` or `default`, {error}"
    given = family.tolerance
    if not _holds(list(given.values()) if isinstance(given, Mapping) else [given], Tolerance):
        yield "`tolerance` must be a Tolerance, or a dict of them by the names of results"
    elif isinstance(given, Mapping) and given.keys() - {*family.outputs, *family.updated}:
        yield "`tolerance` may name only tensors that are in `outputs` or `updated`"
    for member in ("dtypes", "layouts", "outputs", "updated", "scratch"):
        if not _holds(getattr(family, member), str):
            yield f"`{member}` must be a list of names"
    if not _holds(family.shapes, Mapping):
        yield "`shapes` must be a list, as in [Shape(M=64, N=4096)]"


def _holds(values: object, kind: type) -> bool:
    listed = isinstance(values, Sequence) and not isinstance(values, str)
    return listed and all(isinstance(value, kind) for value in grid_values(values))


def describe_family(family: Family) -> Message:
    grids = [family.space] if isinstance(family.space, Mapping) else family.space
    return {
        "name": family.name,
        "space": [{name: stored(grid_values(each)) for name, each in g.items()} for g in grids],
        "default": stored(family.default),
        "dtypes": list(family.dtypes),
        "layouts": list(family.layouts),
        "shapes": [dict(shape) for shape in family.shapes],
        "defines": [
            method
            for method in ("neighbours", "served_shapes")
            if getattr(type(family), method) is not getattr(Family, method)
        ],
        "routes": [family.table, family.pinned_route] if isinstance(family, Router) else None,
        "cross_checked": isinstance(family, CrossChecked),
    }


def describe_problem(family: Family, problem: Problem) -> Message:
    """Returns the problem's table key, sizes and work, or the reason why the family refuses it."""
    try:
        m = family.m(problem.shape)
        footprint, written = _sizes_in_bytes(family, problem)
    except ValueError as error:
        return {"refused": str(error)}
    # A kernel may read any small part of its inputs, such as a few experts' weights. All that is
    # certain is that it writes its outputs.
    work = family.work(problem) or Work(0, written)
    return {
        "key": family.key(problem.shape),
        "m": m,
        "variants": list(family.variants(problem)),
        "flops": float(work.flops),
        "bytes": float(work.bytes),
        "footprint_bytes": footprint or int(work.bytes),
    }


def _sizes_in_bytes(family: Family, problem: Problem) -> tuple[int, int]:
    """Returns the size of all of a problem's tensors together, and that of its largest output.

    The sizes come from meta tensors, so nothing is allocated. Both are 0 if the family cannot
    create meta tensors.
    """
    with suppress(RuntimeError, TypeError):
        sizes = {
            name: tensor.numel() * tensor.element_size()
            for name, tensor in family.inputs(problem, torch.device("meta")).items()
            if isinstance(tensor, torch.Tensor) and name not in family.scratch
        }
        # Outputs may be views of one another, so their sizes cannot be added up.
        written = [sizes.get(name, 0) for name in family.outputs if name not in family.updated]
        return sum(sizes.values()), max(written, default=0)
    return 0, 0


def describe_routes(families: Mapping[str, Family], name: str, problem: Problem) -> Message:
    """Describes the problem of each stage of each route that can serve the problem."""
    router = families[name]
    assert isinstance(router, Router)
    return {
        route: [{"family": f, **describe_problem(families[f], stage)} for f, stage in stages]
        for route, stages in router.routes(problem).items()
    }
