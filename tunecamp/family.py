"""The interface that a kernel implements to be tuned.

A plug-in is a module or a `.py` file. Its families are the instances in its `FAMILIES` list or,
without one, the subclasses of `Family` that it defines. Only worker processes import it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tunecamp.devices import foreign_options
from tunecamp.devices.dtypes import torch_dtype
from tunecamp.shapes import Problem, Shape
from tunecamp.values import as_one_value, stored, unmarked

if TYPE_CHECKING:
    import torch

__all__ = [
    "EXACT",
    "Autotuned",
    "Config",
    "Family",
    "Grid",
    "Problem",
    "Router",
    "Shape",
    "Tensors",
    "Tolerance",
    "Unsupported",
    "Value",
    "Work",
    "for_backend",
    "torch_dtype",
]

Value: TypeAlias = int | float | str | bool | None
Config: TypeAlias = Mapping[str, Any]
"""The value of each parameter.

It is usually a `Value`, but may be anything that a `triton.Config` can hold.
"""
Grid: TypeAlias = Mapping[str, Any]
"""The values to try for each parameter, given as a sequence or as a single value.

A tuple that is one value must therefore go inside a list, as in `{"TILE": [(2, 8)]}`.
"""
Tensors: TypeAlias = Mapping[str, "torch.Tensor"]

_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def for_backend(config: Config, backend: str) -> dict[str, Any]:
    """Returns `config` without the compile options that only other backends accept.

    `backend` is a name such as `cuda` or `hip`.
    """
    foreign = foreign_options(backend)
    return {name: value for name, value in config.items() if name not in foreign}


def own_parameters(config: Config) -> dict[str, Any]:
    """Returns the part of `config` that the kernel takes, without any of Triton's options."""
    options = (*_CONFIG_OPTIONS, *foreign_options("none"))
    return {name: value for name, value in config.items() if name not in options}


class Unsupported(Exception):
    """`Family.launch` raises this for a config that cannot run this problem on this device."""


@dataclass(frozen=True)
class Tolerance:
    """How far a result may be from the reference.

    `rel_l2` bounds the norm of the whole error, divided by the norm of the reference. `row` bounds
    the norm of the error in the worst row, divided by the root mean square of the reference's row
    norms.
    """

    rel_l2: float = 1e-2
    row: float = 5e-2


EXACT = Tolerance(0.0, 0.0)


@dataclass(frozen=True)
class Work:
    """The least work that one call must do. A time that is too short for that work is rejected."""

    flops: float
    bytes: float


class CurrentTable(NamedTuple):
    """A table as a library would apply it on this device today, for `Family.current_tables`."""

    path: str
    """The path at which the library looks for it, below its folder of tables."""
    text: str
    origin: str
    """Where its configs come from, in words that can follow "judged against"."""


class Family(ABC):
    """One entry point of a kernel, which has a table of configs of its own.

    A subclass sets `name` and `space`, and implements `inputs`, `launch` and `reference`.
    """

    name: str
    space: Grid | Sequence[Grid]
    """The configs to search. It is one grid of values, or several grids whose union is searched."""

    default: Config | None = None
    """A conservative config that runs anywhere."""
    dtypes: Sequence[str] = ("fp16",)
    layouts: Sequence[str] = ()
    """The memory layouts that share this family's table. Leave it empty if there is only one."""
    shapes: Sequence[Shape] = ()
    """Typical shapes, which are measured if the donor's table has no entries for exact shapes."""

    outputs: Sequence[str] = ("out",)
    """The tensors that a launch must overwrite completely.

    They are filled with wrong values before each check.
    """
    updated: Sequence[str] = ()
    """Tensors that a launch reads and changes. They are restored before each check."""
    scratch: Sequence[str] = ()
    """Tensors that a launch may change freely. Any change to the others is a wrong result."""
    row_dim: int = -1
    """The dimension of the results along which a row runs, such as one pixel's channels."""
    tolerance: Tolerance | Mapping[str, Tolerance] = Tolerance()
    """One tolerance for all results, or one for each by name. By default, integers must match."""

    @abstractmethod
    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        """Creates every tensor that `launch` uses, with random contents, on `device`.

        torch's generator is seeded beforehand. `device` is `meta` while kernels are compiled in
        advance, so the contents must not be read. Raise ValueError for a shape that the family does
        not serve.
        """

    @abstractmethod
    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        """Makes one complete call, including any zeroing or reduction that the kernel needs.

        The call is replayed on meta tensors and captured in device graphs, so it must not read
        results back or synchronise.
        """

    @abstractmethod
    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor | Tensors:
        """Computes the right result in higher precision: a tensor or array, or several by name."""

    def m(self, shape: Shape) -> int:
        """Returns the size that chooses a bucket. Raise ValueError if the shape is not served."""
        return shape[self._bucketed(shape)]

    def resize(self, shape: Shape, m: int) -> Shape | None:
        """Returns a similar shape with about the given `m`, on which a bucket can be measured."""
        return shape.replace(**{self._bucketed(shape): m})

    def key(self, shape: Shape) -> str:
        """Returns the key of the shape in a table."""
        return self._ordered(shape).key

    def variants(self, problem: Problem) -> Sequence[str]:
        """Returns the `shapes_<variant>` sections that a look-up tries first, in order."""
        return ()

    def work(self, problem: Problem) -> Work | None:
        """Returns the least work of a call. With None, it is only assumed to write its outputs."""
        return None

    def skip(self, problem: Problem, config: Config) -> str | None:
        """Returns why a config must not be tried or shipped for a problem, or else None.

        The donor's config is measured regardless.
        """
        return None

    def suggest(self, problem: Problem) -> Sequence[Config]:
        """Returns configs that the search should try first on this problem."""
        return ()

    def neighbours(self, problem: Problem, config: Config) -> Sequence[Config] | None:
        """Returns the configs to try next to a good one. With None, the space's nearest are."""
        return None

    def served_shapes(self, shape: Shape, low: int, high: int | None) -> Sequence[Shape]:
        """Returns the shapes on which to measure an entry of a nearest-M table.

        `shape` has the entry's M and the sizes in the table's name, and the entry serves every M
        from `low` to `high`. It must gain on the first shape, and lose on none of the others.
        """
        return [shape]

    def next_call(self, problem: Problem, tensors: Tensors, call: int) -> Tensors | None:
        """Returns other tensors for a repeated call, if the inputs should differ from call to call.

        `tensors` have been launched once, and `call` counts from 1. The results are not checked,
        and must not overwrite those in `tensors`.
        """
        return None

    def collect_results(self, problem: Problem, tensors: Tensors) -> None:  # noqa: B027
        """Moves results into `outputs`, if a config left them in a layout of its own.

        It is called before each check, and is not timed. Nor is the first launch on a set of
        tensors, which may therefore add tensors that depend on the config.
        """

    def current_tables(self, device: str) -> Sequence[CurrentTable]:
        """Returns the tables to beat, if the kernels' adapter sets `supplies_tables`."""
        return ()

    def _ordered(self, shape: Shape) -> Shape:
        """Orders the sizes as the family's own shapes do, since a shape list may differ."""
        like = next((own for own in self.shapes if own.keys() == shape.keys()), shape)
        return Shape({name: shape[name] for name in like})

    def _bucketed(self, shape: Shape) -> str:
        """Returns the name of the size that chooses a bucket."""
        return "M" if "M" in shape else next(iter(self._ordered(shape)))


class CrossChecked(Family):
    """A family with neither a reference nor a donor, whose configs are checked against each other.

    Each of its `shapes` gets one pin. `suggest` gives the configs that vote on a problem, in the
    order in which ties are broken. The rest of `space` is searched only if the campaign sets
    `widen`. Every tensor is compared, so `outputs` and `tolerance` are not used. The tensors in
    `updated` must also agree in how much they change.
    """

    outputs = ()

    def reference(self, problem: Problem, tensors: Tensors) -> Tensors:
        raise TypeError("a cross-checked family has no reference")


class Router(Family):
    """A whole operation that can run by any of several routes, which `tunecamp route` compares.

    A plug-in lists its routers in `ROUTERS`. `launch` runs the route that `config["ROUTE"]` names,
    including all the packing that the route needs. For each stage that has a table,
    `config["<family>"]` is the section in which the look-up found an entry (`shapes`, `M_LEQ_64`,
    `any`), and `config["<family>.<PARAM>"]` are the parameters of that entry.
    """

    table: str
    """The family whose table decides the route, by whether it has an entry for the exact shape."""
    pinned_route: str
    """The route that a shape takes if that table has an entry for it."""

    @abstractmethod
    def routes(self, problem: Problem) -> Mapping[str, Sequence[tuple[str, Problem]]]:
        """Returns the stages of each route that can serve the problem.

        A stage is the name of a family and the problem that it gets. The first route is the one
        that is taken by a shape that has no entry in `table`.
        """


class Autotuned:
    """Wraps a kernel that is under `@triton.autotune`, to list its configs and force one."""

    def __init__(self, kernel: Any) -> None:
        # `@triton.heuristics` may be applied either outside the autotuner or inside it.
        while not hasattr(kernel, "configs"):
            if not hasattr(kernel, "fn"):
                raise TypeError("Autotuned needs a kernel that is under @triton.autotune")
            kernel = kernel.fn
        self._tuner, self._listed = kernel, list(kernel.configs)
        self.space: Sequence[Config] = [self._values(config) for config in self._listed]
        self._stored = [stored(config) for config in self.space]

    @contextmanager
    def using(self, config: Config) -> Iterator[None]:
        """In this context, every call of the kernel uses `config`, and Triton times nothing."""
        import triton

        wanted = stored(config)
        likeness = [
            (own == wanted, sum(name in wanted and wanted[name] == own[name] for name in own))
            for own in self._stored
        ]
        chosen = self._listed[likeness.index(best := max(likeness))]
        if not best[0]:
            # A donor's config need not be on the kernel's list. It then gets the `pre_hook` of the
            # listed config that is most like it.
            options = {name: config[name] for name in _CONFIG_OPTIONS if name in config}
            parameters = {k: unmarked(value) for k, value in config.items() if k not in options}
            chosen = triton.Config(parameters, pre_hook=chosen.pre_hook, **options)
        self._tuner.configs = [chosen]
        try:
            yield
        finally:
            self._tuner.configs = self._listed

    @staticmethod
    def _values(config: Any) -> Config:
        values = {name: as_one_value(value) for name, value in config.all_kwargs().items()}
        if values.get("num_ctas") == 1:
            del values["num_ctas"]
        return values
