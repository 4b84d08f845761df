"""Gives a process's autotuned kernels their configs from tables. It imports only Triton."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import triton
from triton.errors import TritonError

from tunecamp.adapters.autotune import kernels, tuners
from tunecamp.adapters.autotune.served import ON_MISS, KernelTable, ServedTables
from tunecamp.adapters.autotune.sources import source_of
from tunecamp.adapters.autotune.tuners import KernelCall, TritonConfig
from tunecamp.devices.common import cards
from tunecamp.errors import CheckError, InputError, suggestion

if TYPE_CHECKING:
    from tunecamp.adapters.autotune.capturing import TunerCapture
    from tunecamp.adapters.autotune.recording import Recorder

_INTERPRETER = "Triton's interpreter"


class _Miss(Exception):
    """The tables have no config for a call. Misses of one `kind` share a single warning."""

    def __init__(self, cause: str, kind: str = "key") -> None:
        super().__init__(cause)
        self.kind = kind


class _Pruned(_Miss):
    """The key has an entry, but the library does not allow its config for this call."""


def serve(tables: ServedTables, on_miss: str, misses: Recorder | None) -> None:
    """Makes every autotuner of this process use the tables. `misses` captures the other calls."""
    if on_miss not in ON_MISS:
        raise InputError(f"on_miss cannot be {on_miss!r}.", suggestion(str(on_miss), ON_MISS))
    if misses:
        from tunecamp.adapters.autotune.capturing import watch_untuned

        # An untuned kernel may take its constants from a tuned one's config, and then needs another
        # binary than it did in the capture.
        watch_untuned(misses)
    warned: set[str] = set()

    def warn_once(kind: str, message: str) -> None:
        if kind not in warned:
            warned.add(kind)
            warnings.warn(f"tunecamp: {message}", RuntimeWarning, stacklevel=2)

    tuners.take_over(lambda tuner: _ServedTuner(tuner, tables, on_miss, misses, warn_once).run)


class _ServedTuner:
    """Stands in for the `run` of one tuner. All the work is done in the first call of each key."""

    def __init__(
        self,
        tuner: Any,
        tables: ServedTables,
        on_miss: str,
        misses: Recorder | None,
        warn_once: Callable[[str, str], None],
    ) -> None:
        self._tuner, self._tables, self._on_miss = tuner, tables, on_miss
        self._misses, self._warn_once = misses, warn_once
        self._hits: dict[tuple[Any, ...], Any] = {}
        """The forced tuner of each key that has an entry."""
        self._missed: dict[tuple[Any, ...], Any] = {}
        """The forced tuner of each other key, or None if the library tunes it."""
        self._by_sizes: dict[tuple[Any, ...], dict[tuple[Any, ...], Any]] = {}
        """For each key whose first call was pruned: the forced tuner, or None, by a call's sizes.

        Pruning may read sizes that are not in the key, so other calls may still take the entry.
        """
        self._on_other_cards: dict[str | None, _ServedTuner] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        tuner = self._tuner
        if len(tuner.configs) < 2:
            return type(tuner).run(tuner, *args, **kwargs)
        if self._has_mixed_cards and (card := cards.name(self._function)) != self._card:
            return self._on_card(card).run(*args, **kwargs)
        raw_key = tuners.raw_key(tuner, dict(zip(tuner.arg_names, args, strict=False), **kwargs))
        if (forced := self._hits.get(raw_key)) is None:
            return self._run_other(raw_key, KernelCall(args, kwargs))
        tuner.best_config = forced.configs[0]  # Some libraries read it after the call.
        return forced.run(*args, **kwargs)

    @cached_property
    def _function(self) -> Any:
        return kernels.chain(self._tuner)[-1]

    @cached_property
    def _card(self) -> str | None:
        """The model of GPU whose calls this serves, which is that of its first call."""
        return cards.name(self._function)

    @cached_property
    def _has_mixed_cards(self) -> bool:
        """Whether the process sees several models of GPU, so that each call must ask which."""
        if self._card is None:
            return False
        gpus = triton.runtime.driver.active.get_device_interface()
        return len({gpus.get_device_name(index) for index in range(gpus.device_count())}) > 1

    def _on_card(self, card: str | None) -> _ServedTuner:
        if card not in self._on_other_cards:
            self._on_other_cards[card] = _ServedTuner(
                self._tuner, self._tables, self._on_miss, self._misses, self._warn_once
            )
        return self._on_other_cards[card]

    def _run_other(self, raw_key: tuple[Any, ...], call: KernelCall) -> Any:
        """Makes the first call of a key, or any call of one that misses."""
        tuner = self._tuner
        if raw_key not in self._missed:
            key, parts = tuners.table_key(tuner, raw_key)
            try:
                config = self._look_up(key, call)
            except _Miss as miss:
                if isinstance(miss, _Pruned):
                    self._by_sizes[raw_key] = {}
                self._record(raw_key, call)
                return self._run_first_miss(miss, raw_key, parts, call)
            self._hits[raw_key], result = tuners.run_first_usable(tuner, [config], call)
            return result
        if (forced := self._allowed_after_all(raw_key, call)) is None:
            self._record(raw_key, call)
            if (forced := self._missed[raw_key]) is None:
                return tuners.run_unchanged(tuner, call)
        tuner.best_config = forced.configs[0]
        return forced.run(*call.args, **call.kwargs)

    def _allowed_after_all(self, raw_key: tuple[Any, ...], call: KernelCall) -> Any:
        """Returns a tuner that runs the table's config, or None if the library prunes that config.

        It is asked only about keys whose first call pruned it, since other sizes may allow it.
        """
        if (forced_tuners := self._by_sizes.get(raw_key)) is None:
            return None
        values = call.named(self._tuner).values()
        sizes = tuple(v if isinstance(v, int) else (*getattr(v, "shape", ()),) for v in values)
        if sizes not in forced_tuners:
            forced_tuners[sizes] = None
            with suppress(_Miss):
                config = self._look_up(tuners.table_key(self._tuner, raw_key)[0], call)
                forced_tuners[sizes] = tuners.forced(self._tuner, config)
        return forced_tuners[sizes]

    def _look_up(self, key: str, call: KernelCall) -> TritonConfig:
        table = self._table
        if key not in table.configs:
            why = f" ({table.dropped[key]})" if key in table.dropped else ""
            raise _Miss(f"they have no entry for {key}{why}")
        if not (usable := self._usable([table.configs[key]], call)):
            raise _Pruned(f"the library does not allow their config for {key}")
        if key in table.edited:
            self._warn_once(
                "edited",
                f"{self._tables.folder} has been changed since the campaign wrote it. The config "
                f"of {kernels.own_name(self._tuner)} for {key} is used, but was never checked.",
            )
        if triton.__version__ not in self._tables.tritons:
            self._warn_once(
                "triton",
                f"{self._tables.folder} was checked on Triton {', '.join(self._tables.tritons)}, "
                f"and is being used on {triton.__version__}. Run the campaign on this one.",
            )
        return usable[0]

    @cached_property
    def _table(self) -> KernelTable:
        """The kernel's table. Raises _Miss unless it is for this card and this source."""
        tuner, tuned_on = self._tuner, self._tables.device
        if (card := self._card) != tuned_on:
            cause = (
                f"they were tuned on {tuned_on or _INTERPRETER}, and this is {card or _INTERPRETER}"
            )
            raise _Miss(cause, "card")
        try:
            address = kernels.address_of(tuner)
        except ValueError as error:
            raise _Miss(str(error)) from None
        if (table := self._tables.kernels.get(address)) is None:
            raise _Miss("they have no table for it")
        if table.source != source_of(kernels.outermost(tuner)):
            raise _Miss("they were tuned for another source of it", f"source of {address}")
        return table

    def _usable(self, wanted: list[Mapping[str, Any]], call: KernelCall) -> list[TritonConfig]:
        """Those of the tables' configs that the library's own pruning allows for this call."""
        tuner = self._tuner
        listed = tuners.allowed(tuner, call)
        found = [config for values in wanted if (config := tuners.matching(listed, values))]
        # In a list that has changed, an unlisted config may be one that the library withdrew.
        may_widen = tuners.list_hash(tuner) in self._table.configs_hashes if found else False
        return [
            config
            for config in found
            if any(config is each for each in listed)
            or (may_widen and tuners.unpruned(tuner, [config], call))
        ]

    def _run_first_miss(
        self, miss: _Miss, raw_key: tuple[Any, ...], parts: Mapping[str, Any], call: KernelCall
    ) -> Any:
        tuner = self._tuner
        cause = (
            f"The tables in {self._tables.folder} do not serve {kernels.own_name(tuner)}: {miss}."
        )
        if self._on_miss == "error":
            advice = "Capture this call and run the campaign again."
            if isinstance(miss, _Pruned):
                advice += " If it is smaller than its key's other calls, use another --on-miss."
            raise CheckError(cause, advice) from None
        near = []
        if self._on_miss == "nearest" and "_table" in vars(self):
            near = self._usable(self._table.nearest(parts), call)
        if near:
            self._missed[raw_key], result = tuners.run_first_usable(tuner, near, call)
            return result
        later = " Later misses are not reported." if miss.kind == "key" else ""
        self._warn_once(miss.kind, f"{cause} The library's own autotuner takes over.{later}")
        self._missed[raw_key] = None
        try:
            return self._tune(call)
        except Exception as error:
            # Most timers need a GPU, and there is no telling beforehand whether a library's does.
            if self._card is not None or isinstance(error, TritonError):
                raise
            failure = type(error).__name__
        # An error that has nothing to do with timing is raised again here.
        configs = tuners.allowed(tuner, call)
        self._missed[raw_key], result = tuners.run_first_usable(tuner, configs, call)
        self._warn_once(
            "interpreter",
            f"The library's autotuner cannot time configs under {_INTERPRETER} ({failure}), so a "
            "miss takes the first config that the library allows, unchecked.",
        )
        return result

    def _tune(self, call: KernelCall) -> Any:
        """Makes a key's first call with the library's own autotuner."""
        if not self._misses:
            return tuners.run_unchanged(self._tuner, call)
        from tunecamp.adapters.autotune.capturing import launching_from_tuner

        with launching_from_tuner():  # The configs that it only times need no warming.
            return tuners.run_unchanged(self._tuner, call)

    def _record(self, raw_key: tuple[Any, ...], call: KernelCall) -> None:
        if self._misses:
            self._capture.record(raw_key, call)

    @cached_property
    def _capture(self) -> TunerCapture:
        from tunecamp.adapters.autotune.capturing import TunerCapture

        assert self._misses is not None
        return TunerCapture(self._tuner, self._misses)
