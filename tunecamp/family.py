"""The interface that a kernel implements to be tuned.

A plug-in is a module or a `.py` file. Its families are the instances in its `FAMILIES` list or,
without one, the subclasses of `Family` that it defines. Only worker processes import it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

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
"""Each parameter's value: usually a `Value`, but anything that a `triton.Config` can hold."""
Grid: TypeAlias = Mapping[str, Any]
"""Each parameter's values as a sequence, or its only value. A tuple that is one value therefore
goes inside a list, as in `{"TILE": [(2, 8)]}`."""
Tensors: TypeAlias = Mapping[str, "torch.Tensor"]

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp8": "float8_e4m3fn"}
_BACKEND_OF_OPTION = {
    "waves_per_eu": "hip",
    "kpack": "hip",
    "matrix_instr_nonkdim": "hip",
    "maxnreg": "cuda",
}
_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def torch_dtype(name: str) -> torch.dtype:
    """The torch dtype for a problem's: fp16, bf16, fp32, fp8 (e4m3), or torch's own name."""
    import torch

    dtype = getattr(torch, _DTYPES.get(name, name), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"unknown dtype '{name}'")
    return dtype


def for_backend(config: Config, backend: str) -> dict[str, Any]:
    """`config` without the compile options of backends other than `backend` (`cuda`, `hip`)."""
    return {k: v for k, v in config.items() if _BACKEND_OF_OPTION.get(k, backend) == backend}


class Unsupported(Exception):
    """Raised by `Family.launch` for a config that cannot run this problem on this device."""


@dataclass(frozen=True)
class Tolerance:
    """Bounds on the error norm: of the whole output over the reference's norm (`rel_l2`), and of
    the worst row over the reference's root-mean-square row norm (`row`)."""

    rel_l2: float = 1e-2
    row: float = 5e-2


EXACT = Tolerance(0.0, 0.0)


@dataclass(frozen=True)
class Work:
    """The least that one call must do. A time that is too short for it cannot win."""

    flops: float
    bytes: float


class Family(ABC):
    """One kernel entry point with its own table.

    A subclass sets `name` and `space`, and implements `inputs`, `launch` and `reference`.
    """

    name: str
    space: Grid | Sequence[Grid]
    """Each parameter's values, or several such grids, whose union is searched."""

    default: Config | None = None
    """A conservative config that runs anywhere."""
    dtypes: Sequence[str] = ("fp16",)
    layouts: Sequence[str] = ()
    """Layouts that share this family's table. Empty if there is only one."""
    shapes: Sequence[Shape] = ()
    """Typical shapes, for tables that pin none of their own."""

    outputs: Sequence[str] = ("out",)
    """Tensors that a launch must overwrite completely. They are poisoned before each check."""
    updated: Sequence[str] = ()
    """Tensors that a launch reads and changes. They are restored before each check."""
    scratch: Sequence[str] = ()
    """Tensors that a launch may change freely. Any change to the others is a wrong result."""
    row_dim: int = -1
    """The dimension of the results along which a row runs, such as one pixel's channels."""
    tolerance: Tolerance | Mapping[str, Tolerance] = Tolerance()
    """For all results, or for each by name. Unless this is set, integers must be equal."""

    @abstractmethod
    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        """Every tensor that `launch` uses, with random contents, on `device`.

        torch's generator is seeded beforehand. `device` is `meta` while precompiling, so the
        contents must not be read. Raise ValueError for a shape that the family does not serve.
        """

    @abstractmethod
    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        """One complete call, including any zeroing or reduction that it needs.

        It is replayed on meta tensors and captured in device graphs, so it must not read
        results back or synchronise.
        """

    @abstractmethod
    def reference(self, problem: Problem, tensors: Tensors) -> torch.Tensor | Tensors:
        """The right result in higher precision: one tensor or array, or several by name."""

    def m(self, shape: Shape) -> int:
        """The size that chooses a bucket. Raise ValueError for a shape that is not served."""
        return shape[self._bucketed(shape)]

    def resize(self, shape: Shape, m: int) -> Shape | None:
        """A shape like this one whose `m` is near the given one, for measuring buckets."""
        return shape.replace(**{self._bucketed(shape): m})

    def key(self, shape: Shape) -> str:
        """The shape's key in a table."""
        return self._ordered(shape).key

    def variants(self, problem: Problem) -> Sequence[str]:
        """The `shapes_<variant>` sections that a look-up tries first, in order."""
        return ()

    def work(self, problem: Problem) -> Work | None:
        """With None, all that is assumed of a call is that it writes its outputs."""
        return None

    def skip(self, problem: Problem, config: Config) -> str | None:
        """Why this config must not be tried or shipped here. A donor's config is still measured."""
        return None

    def suggest(self, problem: Problem) -> Sequence[Config]:
        """Configs that the search should try first on this problem."""
        return ()

    def _ordered(self, shape: Shape) -> Shape:
        """In the order of the family's own shapes, whatever that of a shape list's columns."""
        like = next((own for own in self.shapes if own.keys() == shape.keys()), shape)
        return Shape({name: shape[name] for name in like})

    def _bucketed(self, shape: Shape) -> str:
        return "M" if "M" in shape else next(iter(self._ordered(shape)))


class Router(Family):
    """A whole operation by any of several routes, for `tunecamp route`. List these in `ROUTERS`.

    `launch` runs the route named in `config["ROUTE"]`, with all the packing that it pays for. For
    each stage that has a table, `config["<family>"]` is the section that its look-up hit (`shapes`,
    `M_LEQ_64`, `any`), and `config["<family>.<PARAM>"]` are that entry's parameters.
    """

    table: str
    """The routing table: the family whose pins decide which kernel runs."""
    pinned_route: str
    """The route that a shape takes if that table pins it."""

    @abstractmethod
    def routes(self, problem: Problem) -> Mapping[str, Sequence[tuple[str, Problem]]]:
        """Each eligible route's stages, as a family's name and its problem. The first route is the
        one taken without a pin."""


class Autotuned:
    """A kernel that is under `@triton.autotune`: its config list, and a way to force one config."""

    def __init__(self, kernel: Any) -> None:
        # `@triton.heuristics` may wrap the autotuner, as well as lie within it.
        while not hasattr(kernel, "configs"):
            if not hasattr(kernel, "fn"):
                raise TypeError("Autotuned needs a kernel that is under @triton.autotune")
            kernel = kernel.fn
        self._tuner, self._listed = kernel, list(kernel.configs)
        self.space: Sequence[Config] = [self._values(config) for config in self._listed]
        self._stored = [stored(config) for config in self.space]

    @contextmanager
    def using(self, config: Config) -> Iterator[None]:
        """Within this, every call of the kernel takes `config`, and Triton times nothing."""
        import triton

        wanted = stored(config)
        likeness = [
            (own == wanted, sum(name in wanted and wanted[name] == own[name] for name in own))
            for own in self._stored
        ]
        chosen = self._listed[likeness.index(best := max(likeness))]
        if not best[0]:
            # A donor's config need not be on the list, and gets the hook of the one most like it.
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
