"""Makes a family of each captured kernel. Its shapes are the keys, and it replays their calls."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import triton

from tunecamp.adapters.autotune import arguments, kernels, tuners
from tunecamp.adapters.autotune.folder import CapturedCall, CaptureFolder
from tunecamp.adapters.autotune.privacy import library_messages_withheld
from tunecamp.adapters.autotune.sources import source_of
from tunecamp.devices import backends
from tunecamp.devices.common import cards
from tunecamp.family import Config, CrossChecked, Tensors, Unsupported, for_backend
from tunecamp.shapes import Problem, Shape
from tunecamp.values import stored

_KEPT_BYTES = 2**32
_ORIGINAL = "{} before the call"


def adapt(path: Path) -> tuple[list[CapturedKernel], list[Path]]:
    """Returns the families of a capture folder, and the files whose hash stands for them."""
    folder, by_table = CaptureFolder(path), dict[str, list[CapturedCall]]()
    cards.answer_for_stand_in(folder.card())
    for call in folder.calls():
        by_table.setdefault(call.table, []).append(call)
    storages = _Storages(folder)
    families = [CapturedKernel(calls, storages) for calls in by_table.values()]
    failures = [family.import_error for family in families if family.import_error]
    if failures and not any(family.tuner for family in families):
        raise failures[0]
    return families, folder.call_files()


class _Storages:
    """Loads storages onto the device, and keeps the latest ones there. Nothing changes them."""

    def __init__(self, folder: CaptureFolder) -> None:
        self._folder = folder
        self._kept: dict[Path, torch.Tensor] = {}

    def of(self, call: CapturedCall, device: torch.device) -> list[torch.Tensor]:
        loaded: list[torch.Tensor] = []
        for storage in call.storages:
            if (file := self._folder.tensor_file(storage)) is None:
                raise ValueError("one of its tensors is missing or cut short; capture it again")
            data = torch.empty(0, dtype=torch.uint8, device=device)
            data = data.new_empty(storage["bytes"]) if data.is_meta else self._load(file, device)
            # Two storages with equal contents share a file, but must not come to share memory.
            loaded.append(data.clone() if any(data is each for each in loaded) else data)
        return loaded

    def _load(self, file: Path, device: torch.device) -> torch.Tensor:
        if (data := self._kept.pop(file, None)) is None:
            data = torch.from_file(str(file), size=file.stat().st_size, dtype=torch.uint8)
            data = data.to(device, copy=True)
        self._kept[file] = data
        while sum(map(len, self._kept.values())) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return data


class CapturedKernel(CrossChecked):
    """One autotuned kernel of a library."""

    dtypes = ("captured",)

    def __init__(self, calls: Sequence[CapturedCall], storages: _Storages) -> None:
        self.name = calls[0].table
        self._calls = {Shape.parse(call.key): call for call in calls}
        self._storages = storages
        self._forced: dict[tuple[str, str], Any] = {}
        self._trials = {call.key: _trials_by_config(call) for call in calls}
        self.shapes = list(self._calls)
        configs = (trial["config"] for call in calls for trial in call.listed + call.widened)
        distinct = {tuners.text_of(config): config for config in configs}.values()
        self.space = [{name: [value] for name, value in each.items()} for each in distinct] or [{}]
        self.tuner: Any = None
        self.import_error: Exception | None = None
        if call := next((call for call in calls if not call.problem), None):
            try:
                self.tuner = kernels.tuner_in(kernels.find(call.kernel, call.root))
            except Exception as error:
                self.import_error = error
        self.updated = tuple(self.tuner.restore_value) if self.tuner else ()
        self._source = self.tuner and source_of(kernels.outermost(self.tuner))

    def m(self, shape: Shape) -> int:
        self._call(shape)
        return 1

    def key(self, shape: Shape) -> str:
        return self._calls[shape].key

    def suggest(self, problem: Problem) -> Sequence[Config]:
        return [trial["config"] for trial in self._call(problem.shape).listed]

    def skip(self, problem: Problem, config: Config) -> str | None:
        known = tuners.text_of(stored(config)) in self._trials[self.key(problem.shape)]
        return None if known else "the library does not allow it for this key"

    def inputs(self, problem: Problem, device: torch.device) -> Tensors:
        call = self._call(problem.shape)
        # The script may have set an allocator, which kernels that make descriptors need.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
        tensors = arguments.views_of(call.arguments, self._storages.of(call, device))
        restored = tensors.keys() & set(self.tuner.restore_value)
        return tensors | {_ORIGINAL.format(name): tensors[name].clone() for name in restored}

    def launch(self, problem: Problem, tensors: Tensors, config: Config) -> None:
        captured, tuner = self._calls[problem.shape], self.tuner
        text = tuners.text_of(stored(config))
        if (trial := self._trials[captured.key].get(text)) is None:
            raise Unsupported("the library does not allow it for this key")
        call = arguments.decode(captured.arguments, tensors, trial["grid"])
        if (forced := self._forced.get((captured.key, text))) is None:
            found = tuners.rebuilt(tuner, trial["config"], call)
            forced = self._forced[captured.key, text] = tuners.forced(tuner, found)
        # Timing repeats the call, which must start from the same values every time.
        for name in tuner.restore_value:
            if name in tensors:
                tensors[name].copy_(tensors[_ORIGINAL.format(name)])
        with library_messages_withheld():
            tuners.reset(tuner, forced.configs[0], call)
            forced.run(*call.args, **call.kwargs)
        # Otherwise one config would be checked and timed under the names of all the others.
        ran = getattr(forced, "best_config", forced.configs[0])
        if ran is not forced.configs[0] and ran != forced.configs[0]:
            raise Unsupported("the library's tuner launches another config in its place")

    def _call(self, shape: Shape) -> CapturedCall:
        """The call of a key. Raises ValueError, with the cause, if it cannot be replayed."""
        if (call := self._calls.get(shape)) is None:
            raise ValueError("no call with this key was captured")
        if call.problem:
            raise ValueError(f"it cannot be replayed: {call.problem}")
        if error := self.import_error:
            raise ValueError(f"importing it raised {type(error).__name__}: {error}")
        if call.source != self._source:
            raise ValueError(
                "its source has changed since it was captured, or reads an environment variable "
                "that the program set; capture it again, or set that variable for this command"
            )
        return call


def _trials_by_config(call: CapturedCall) -> dict[str, dict[str, Any]]:
    """A call's configs and grids, by the text of the config with and without foreign options."""
    trials = call.listed + call.widened
    found = {tuners.text_of(trial["config"]): trial for trial in trials}
    for backend in backends():
        for trial in trials:
            found.setdefault(tuners.text_of(for_backend(trial["config"], backend)), trial)
    return found
