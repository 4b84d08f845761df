"""Offers the launches that serving will make as one family, for the compile pool to build."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from tunecamp.adapters.autotune import arguments, kernels, tuners
from tunecamp.adapters.autotune.served import WARMING_FAMILY, ServedTables
from tunecamp.adapters.autotune.sources import source_of
from tunecamp.devices.common import cards
from tunecamp.family import Config, CrossChecked, Tensors, Unsupported
from tunecamp.shapes import Problem


def adapt(path: Path) -> tuple[list[ServedLaunches], list[Path]]:
    """Returns the family for a folder of tables."""
    tables = ServedTables(path)
    cards.answer_for_stand_in(tables.card)
    for launch in tables.launches:
        # Importing must not count as compiling time. A launch reports its own failure.
        with suppress(Exception):
            _find(launch)
    return [ServedLaunches(tables)], []


class ServedLaunches(CrossChecked):
    """A problem's one size, `launch`, is the number of a launch in the manifest."""

    name = WARMING_FAMILY
    space = ({},)

    def __init__(self, tables: ServedTables) -> None:
        self._tables = tables

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        return {}

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        try:
            self._launch(self._tables.launches[problem.shape["launch"]])
        except (Unsupported, OSError, MemoryError):
            raise
        except Exception as error:  # The pool would leave any other error to a timing worker.
            raise Unsupported(f"{type(error).__name__}: {error}") from error

    def _launch(self, launch: dict[str, Any]) -> None:
        links, encoded = _find(launch), launch["arguments"]
        if source_of(links[0]) != launch["source"]:
            raise Unsupported(
                "its source has changed since it was captured, or reads a constant that has "
                "another value on this target"
            )
        sizes = launch["storage_bytes"]
        storages = [torch.empty(size, dtype=torch.uint8, device="meta") for size in sizes]
        call = arguments.decode(encoded, arguments.views_of(encoded, storages), (1,))
        kernel = links[-1]
        if launch["key"] is not None:
            tuner = kernels.tuner_in(links)
            values = self._tables.kernels[launch["kernel"]].configs[launch["key"]]
            kernel = tuners.forced(tuner, tuners.rebuilt(tuner, values, call))
        kernel.run(*call.args, **call.kwargs)


def _find(launch: dict[str, Any]) -> list[Any]:
    root = Path(launch.get("root", ".")).absolute()
    return kernels.find(launch["kernel"], str(root))
