"""Captures the calls of a process's autotuned kernels, and the signatures of all its launches.

This module is loaded as soon as Triton has been, which may be in the middle of importing torch. So
whatever needs torch is imported at the first launch.
"""

from __future__ import annotations

import hashlib
import inspect
import itertools
import operator
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triton.runtime import Heuristics, JITFunction

from tunecamp.adapters.autotune import kernels, tuners
from tunecamp.adapters.autotune.folder import CapturedCall, OverLimit
from tunecamp.adapters.autotune.privacy import library_messages_withheld
from tunecamp.adapters.autotune.recording import Recorder
from tunecamp.adapters.autotune.sources import source_of
from tunecamp.adapters.autotune.tuners import KernelCall, TritonConfig
from tunecamp.devices.common import cards

if TYPE_CHECKING:
    from tunecamp.adapters.autotune.arguments import ArgumentEncoder


class _ThreadState(threading.local):
    in_tuner = False
    """Whether the launch that is being made comes from a tuner, and so is noted already."""


_thread = _ThreadState()


def capture(recorder: Recorder) -> None:
    """Captures every launch of this process from now on. No config is timed."""
    tuners.take_over(lambda tuner: TunerCapture(tuner, recorder).run)
    watch_untuned(recorder)


def watch_untuned(recorder: Recorder) -> None:
    """Notes the signatures of the launches for which no tuner chooses a config."""
    kinds = [JITFunction]
    with suppress(ImportError):  # The interpreter needs NumPy.
        from triton.runtime.interpreter import InterpretedFunction

        kinds.append(InterpretedFunction)
    known: dict[int, _KernelCapture] = {}

    def watched(real_run: Callable[..., Any]) -> Callable[..., Any]:
        def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if not (_thread.in_tuner or kwargs.get("warmup")):
                if id(kernel) not in known:
                    known[id(kernel)] = _KernelCapture(kernel, recorder)
                call = KernelCall(args, kwargs)
                known[id(kernel)].note_launch(call, call.named(kernel))
            return real_run(kernel, *args, **kwargs)

        run.__dict__["unwatched"] = real_run
        return run

    for kind in kinds:
        kind.run = watched(getattr(kind.run, "unwatched", kind.run))


@contextmanager
def launching_from_tuner() -> Iterator[None]:
    """Keeps the launches in this context from being noted as untuned ones."""
    before, _thread.in_tuner = _thread.in_tuner, True
    try:
        yield
    finally:
        _thread.in_tuner = before


class _KernelCapture:
    """Notes one launch of a kernel for each binary that it needs."""

    def __init__(self, kernel: Any, recorder: Recorder) -> None:
        self._kernel, self._recorder = kernel, recorder
        self._signatures: set[str] = set()

    @cached_property
    def _place(self) -> tuple[str, str]:
        """The kernel's address, and why no other process could import it, if that is so."""
        try:
            return kernels.address_of(self._kernel), ""
        except ValueError as error:
            return kernels.own_name(self._kernel), str(error)

    @cached_property
    def _source(self) -> str:
        return source_of(kernels.outermost(self._kernel))

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(kernels.chain(self._kernel)[-1].fn).parameters)

    @cached_property
    def _run_time_names(self) -> set[str]:
        parameters = self._parameters.items()
        return {name for name, each in parameters if "constexpr" not in str(each.annotation)}

    def note_launch(self, call: KernelCall, named: dict[str, Any], key: str | None = None) -> None:
        """`named` holds the arguments that reach the JIT function, and `key` is a tuned call's."""
        from tunecamp.adapters.autotune.arguments import ArgumentEncoder, specialisation

        address, problem = self._place
        recorder = self._recorder
        with recorder.reporting(f"a launch of {address}"):
            parts = [
                (name, specialisation(value) if name in self._run_time_names else value)
                for name, value in sorted(named.items())
                if name != "grid"
            ]
            if (signature := f"{key} {parts}") in self._signatures:
                return
            self._signatures.add(signature)
            launch: dict[str, Any] = {
                "id": hashlib.sha256(f"{address} {signature}".encode()).hexdigest()[:16],
                "kernel": address,
                "source": self._source,
                "key": key,
                "problem": problem,
            }
            try:
                encoder = ArgumentEncoder(self._kernel, call)
                launch |= {"arguments": encoder.encoded, "storage_bytes": encoder.storage_bytes}
                # Tables hold no absolute paths, but `warm` may run in a copy of this folder.
                if not problem and (root := Path(kernels.root_of(address))).is_relative_to(
                    Path.cwd()
                ):
                    launch["root"] = root.relative_to(Path.cwd()).as_posix()
            except ValueError as error:
                launch["problem"] = str(error)
            recorder.log.card = recorder.log.card or cards.describe(kernels.chain(self._kernel)[-1])
            recorder.log.launches.append(launch)
            recorder.save()


class TunerCapture(_KernelCapture):
    """Saves one call for each key of a tuner, and runs its calls without timing anything."""

    def __init__(self, tuner: Any, recorder: Recorder) -> None:
        super().__init__(tuner, recorder)
        self._calls: dict[tuple[Any, ...], CapturedCall] = {}
        self._offered_bytes: dict[str, int] = {}
        self._forced: dict[tuple[Any, ...], Any] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        tuner, call = self._kernel, KernelCall(args, kwargs)
        if len(tuner.configs) < 2:
            return tuners.run_unchanged(tuner, call)
        raw_key = tuners.raw_key(tuner, call.named(tuner))
        self.record(raw_key, call)
        with launching_from_tuner():
            if forced := self._forced.get(raw_key):
                tuner.best_config = forced.configs[0]
                return forced.run(*args, **kwargs)
            configs = tuners.allowed(tuner, call)
            self._forced[raw_key], result = tuners.run_first_usable(tuner, configs, call)
            return result

    def record(self, raw_key: tuple[Any, ...], call: KernelCall) -> None:
        """Counts a call that is about to be made, and saves it if it is new or much larger."""
        import torch

        tuner, recorder = self._kernel, self._recorder
        with recorder.reporting(f"a call of {self._place[0]}"):
            named = call.named(tuner)
            tensors = [each for each in named.values() if isinstance(each, torch.Tensor)]
            if call.kwargs.get("warmup") or any(tensor.is_meta for tensor in tensors):
                return
            if raw_key not in self._calls:
                self._calls[raw_key] = self._describe(raw_key)
            bare, counts = self._calls[raw_key], recorder.log.counts
            counts[f"{bare.table} {bare.key}"] = counts.get(f"{bare.table} {bare.key}", 0) + 1
            # A program often begins with a small call to warm up, which is not the one to tune for.
            size_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
            larger = _is_much_larger(size_bytes, self._offered_bytes.get(bare.key, -1))
            if larger and not cards.is_recording_graph(kernels.chain(tuner)[-1]):
                self._offered_bytes[bare.key] = size_bytes
                self._offer(replace(bare, size_bytes=size_bytes), call)
            if self._has_inner_heuristics:
                named = tuners.jit_arguments(tuner, tuner.configs[0], call)
            self.note_launch(call, named, bare.key)
            recorder.tick()

    @cached_property
    def _has_inner_heuristics(self) -> bool:
        return any(isinstance(link, Heuristics) for link in kernels.chain(self._kernel))

    def _describe(self, raw_key: tuple[Any, ...]) -> CapturedCall:
        address, problem = self._place
        key, parts = tuners.table_key(self._kernel, raw_key)
        table = kernels.table_name(address)
        return CapturedCall(address, table, self._source, key, parts, problem=problem)

    def _offer(self, bare: CapturedCall, call: KernelCall) -> None:
        """Saves the call, unless the folder or another process has one that is as good."""
        folder = self._recorder.folder
        old = folder.stored_call(bare)
        if old and not self._is_current(old):
            old = None
        if old and not _is_much_larger(bare.size_bytes, old.size_bytes):
            return
        if not folder.claim(self._recorder.session, bare):
            return
        try:
            with library_messages_withheld():
                captured = bare if bare.problem else self._with_contents(bare, call)
        except OverLimit:
            limit = f"{self._recorder.limit_bytes / 2**30:.3g} GiB"
            captured = replace(bare, problem=f"its tensors would pass the limit of {limit}")
        except Exception as error:
            cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            captured = replace(bare, problem=cause)
        if not (old and captured.problem):
            folder.save_call(captured)

    def _is_current(self, old: CapturedCall) -> bool:
        """Whether a stored call can be replayed, and came from this very library."""
        return (
            not old.problem
            and (old.source, old.root) == (self._source, kernels.root_of(old.kernel))
            and old.configs_hash == tuners.list_hash(self._kernel)
            and all(map(self._recorder.folder.tensor_file, old.storages))
        )

    def _with_contents(self, bare: CapturedCall, call: KernelCall) -> CapturedCall:
        from tunecamp.adapters.autotune.arguments import ArgumentEncoder

        tuner = self._kernel
        encoder, configs = ArgumentEncoder(tuner, call), tuners.allowed(tuner, call)
        listed = self._with_grids(configs, call)
        if not listed:
            raise ValueError("its grid could not be worked out for any config")
        widened = []
        with suppress(Exception):  # The library's pruning was not written for unlisted configs.
            widened = self._with_grids(tuners.unpruned(tuner, _variants(configs), call), call)
        return replace(
            bare,
            root=kernels.root_of(bare.kernel),
            arguments=encoder.encoded,
            storages=self._save_storages(encoder),
            configs_hash=tuners.list_hash(tuner),
            listed=listed,
            widened=widened,
        )

    def _with_grids(self, configs: list[TritonConfig], call: KernelCall) -> list[dict[str, Any]]:
        """Works out each config's grid now, since it is usually a closure that cannot be saved."""
        found: dict[str, dict[str, Any]] = {}
        parameters = self._parameters.items()
        defaults = {
            name: each.default for name, each in parameters if each.default is not each.empty
        }
        for config in configs:
            values, grid = tuners.values_of(config), call.kwargs["grid"]
            with suppress(Exception):  # The config could then not be launched either.
                if callable(grid):
                    grid = grid(defaults | tuners.jit_arguments(self._kernel, config, call))
                sizes = [operator.index(size) for size in grid]
                found.setdefault(tuners.text_of(values), {"config": values, "grid": sizes})
        return list(found.values())

    def _save_storages(self, encoder: ArgumentEncoder) -> list[dict[str, Any]]:
        """Copies each storage in this thread, whose stream it is on, and saves it in another."""
        recorder = self._recorder
        if max(encoder.storage_bytes, default=0) > recorder.limit_bytes:
            raise OverLimit
        save = partial(recorder.folder.save_tensor, limit_bytes=recorder.limit_bytes)
        with ThreadPoolExecutor() as threads:
            return list(threads.map(save, encoder.contents()))


def _is_much_larger(size_bytes: int, before_bytes: int) -> bool:
    """Whether a call should replace its key's earlier one, which takes about twice the size."""
    return size_bytes > 1.9 * before_bytes


def _variants(configs: list[TritonConfig]) -> list[TritonConfig]:
    """The configs that differ from these only in their warps and stages, without these."""
    found = {}
    for config in configs:
        for numbers in itertools.product(*tuners.WIDENED.values()):
            variant = tuners.varied(config, dict(zip(tuners.WIDENED, numbers, strict=True)))
            found[tuners.text_of(tuners.values_of(variant))] = variant
    for config in configs:
        found.pop(tuners.text_of(tuners.values_of(config)), None)
    return list(found.values())
