"""Takes over Triton's autotuners, and answers what their own `run` would work out for a call.

A config is forced by running a shallow copy of the tuner that lists only that config, remembers no
earlier choice and times nothing. The copy still runs the config's `pre_hook`, and the `run` of a
library's subclass. The tuner itself is never changed, so threads cannot disturb each other.
"""

from __future__ import annotations

import copy
import gc
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.language import constexpr
from triton.runtime import Autotuner, Heuristics
from triton.runtime.errors import OutOfResources, PTXASError

from tunecamp.adapters.autotune.kernels import chain
from tunecamp.values import stored

TritonConfig: TypeAlias = Any

WIDENED = {"num_warps": (1, 2, 4, 8, 16), "num_stages": (1, 2, 3, 4, 5)}
"""The values that `widen` tries."""
_UNUSABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""The errors for which Triton's tuner passes over a config."""
_KEY_ID = "key_id"
_plain_init = Autotuner.__init__


class KernelCall(NamedTuple):
    """The arguments with which a tuner's `run` is called. `kwargs` includes the grid."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def named(self, kernel: Any) -> dict[str, Any]:
        return {**dict(zip(kernel.arg_names, self.args, strict=False)), **self.kwargs}


def take_over(run_for: Callable[[Any], Callable[..., Any]]) -> None:
    """Gives every autotuner, present and future, the `run` that `run_for` returns for it.

    It is set on the instance, and so comes before the `run` of any subclass.
    """

    def init(tuner: Any, *args: Any, **kwargs: Any) -> None:
        _plain_init(tuner, *args, **kwargs)
        tuner.run = run_for(tuner)

    Autotuner.__init__ = init
    for each in gc.get_objects():
        # `isinstance` would ask each object for its class, which wakes up lazy proxies.
        if issubclass(type(each), Autotuner) and "is_forced" not in vars(each):
            each.run = run_for(each)


def run_unchanged(tuner: Any, call: KernelCall) -> Any:
    """Makes the call as the library would without tunecamp."""
    return type(tuner).run(tuner, *call.args, **call.kwargs)


def forced(tuner: Any, *configs: TritonConfig) -> Any:
    """A copy of the tuner that lists only these configs."""
    forced_tuner = copy.copy(tuner)
    vars(forced_tuner).pop("run", None)
    vars(forced_tuner).pop("best_config", None)
    forced_tuner.configs, forced_tuner.is_forced = list(configs), True
    # A subclass's own `run` may look in its cache, and time the configs, even if there is only one.
    if isinstance(getattr(forced_tuner, "cache", None), dict):
        forced_tuner.cache = copy.copy(forced_tuner.cache)
        forced_tuner.cache.clear()
    forced_tuner._bench = lambda *_, **__: [0.0, 0.0, 0.0]
    return forced_tuner


def run_first_usable(
    tuner: Any, configs: Sequence[TritonConfig], call: KernelCall
) -> tuple[Any, Any]:
    """Makes a key's first call, with the first config that the device can run.

    Returns the forced tuner for the key's later calls, and the result of this one.
    """
    for config in configs:
        forced_tuner, tuner.best_config = forced(tuner, config), config
        reset(tuner, config, call)
        try:
            return forced_tuner, forced_tuner.run(*call.args, **call.kwargs)
        except _UNUSABLE:
            if config is configs[-1]:
                raise
    raise ValueError("there is no config to run")


def reset(tuner: Any, config: TritonConfig, call: KernelCall) -> None:
    """Applies `reset_to_zero` or the tuner's own `pre_hook`, as Triton does once it has tuned."""
    if tuner.reset_to_zero or tuner.user_defined_pre_hook:
        tuner.pre_hook({**call.named(tuner), **config.all_kwargs()}, reset_only=True)


def raw_key(tuner: Any, named: dict[str, Any]) -> tuple[Any, ...]:
    """What a call is tuned by: the values of the tuner's key, and then each argument's dtype.

    This runs in every launch that is served, in place of the slower key of Triton's own.
    """
    # FlagGems's tuner rounds sizes by its `strategy`, so that near ones share a config.
    if hasattr(tuner, "strategy") and hasattr(tuner, "get_key"):
        arguments = {name: named[name] for name in tuner.arg_names if name in named}
        values = tuner.get_key(arguments)[: len(tuner.keys)]
    else:
        values = map(named.get, tuner.keys)
    # A tensor descriptor has no dtype of its own.
    return *values, *[
        getattr(each, "dtype", None) or getattr(getattr(each, "base", None), "dtype", None)
        for each in map(named.get, tuner.arg_names)
    ]


def table_key(tuner: Any, raw_key: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    """The key under which tables hold a `raw_key`, and its parts as JSON data.

    A table's key can hold only whole numbers, so it ends with a hash of all the parts.
    """
    values = {name: _key_value(value) for name, value in zip(tuner.keys, raw_key, strict=False)}
    dtypes = zip(tuner.arg_names, raw_key[len(tuner.keys) :], strict=True)
    parts = {"values": values, "dtypes": {name: str(dtype) for name, dtype in dtypes if dtype}}
    sizes = {
        name: value
        for name, value in values.items()
        if isinstance(value, int) and abs(value) < 10**18 and name.isascii()
    }
    sizes.pop(_KEY_ID, None)
    sizes[_KEY_ID] = int(_hash_of(parts)[:8], 16)
    return ",".join(f"{name}={size}" for name, size in sizes.items()), parts


def _key_value(value: Any) -> Any:
    if hasattr(value, "data_ptr"):  # The contents of a tensor must stay out of tables.
        return "tensor"
    if isinstance(value, constexpr):
        return _key_value(value.value)
    if isinstance(value, tuple | list):
        return [_key_value(each) for each in value]
    try:
        plain = stored(value)
    except ValueError:
        return type(value).__name__
    # The repr of an object may show the tensors that it holds, so only a plain name is kept.
    if not (isinstance(value, str) or re.fullmatch(r"[\w.+-]+", str(plain))):
        return f"{type(value).__name__} {_hash_of(plain)}"
    # Triton's key takes True, 1 and 1.0 for the same value.
    return int(plain) if isinstance(plain, bool | float) and plain == int(plain) else plain


def text_of(data: object) -> str:
    """JSON text that is equal for equal data."""
    return json.dumps(data, sort_keys=True)


def values_of(config: TritonConfig) -> dict[str, Any]:
    """A config as tables hold it."""
    values: dict[str, Any] = stored(config.all_kwargs())
    if values.get("num_ctas") == 1:
        del values["num_ctas"]
    return values


def list_hash(tuner: Any) -> str:
    """A hash of the tuner's whole list, which may change while the kernel's source does not."""
    return _hash_of([values_of(config) for config in tuner.configs])


def _hash_of(data: object) -> str:
    return hashlib.sha256(text_of(data).encode()).hexdigest()[:16]


def allowed(tuner: Any, call: KernelCall) -> list[TritonConfig]:
    """The listed configs that the library's own pruning allows for this call, in their order."""
    forced_tuner = forced(tuner, *tuner.configs)
    forced_tuner.nargs = dict(zip(tuner.arg_names, call.args, strict=False))
    kept = list(forced_tuner.prune_configs(dict(call.kwargs)))
    # A performance model sorts the configs by its estimates.
    places = {id(config): place for place, config in enumerate(tuner.configs)}
    return sorted(kept, key=lambda config: places.get(id(config), len(places)))


def unpruned(tuner: Any, configs: list[TritonConfig], call: KernelCall) -> list[TritonConfig]:
    """Those of some unlisted configs that the library's `early_config_prune` lets through."""
    if not tuner.early_config_prune:
        return configs
    positional = dict(zip(tuner.arg_names, call.args, strict=False))
    # The listed ones go in too, since a function may fall back to a config that it would reject.
    kept = tuner.early_config_prune([*tuner.configs, *configs], positional, **call.kwargs)
    texts = {text_of(values_of(config)) for config in kept}
    return [config for config in configs if text_of(values_of(config)) in texts]


def varied(config: TritonConfig, options: Mapping[str, Any]) -> TritonConfig:
    """A copy of a config, with its `pre_hook`, that has the warps and stages in `options`."""
    changed = copy.copy(config)
    vars(changed).update(
        vars(config), **{name: options[name] for name in WIDENED if name in options}
    )
    return changed


def matching(configs: Iterable[TritonConfig], values: Mapping[str, Any]) -> TritonConfig | None:
    """The config that has these values or, failing that, a copy of one with their warps and stages.

    A table cannot hold a config's `pre_hook`, nor values such as dtypes, so they come from here.
    """
    configs, wanted = list(configs), text_of(stored(values))
    variants = (varied(config, values) for config in configs)
    for group in (configs, variants):
        for config in group:
            if text_of(values_of(config)) == wanted:
                return config
    return None


def rebuilt(tuner: Any, values: Mapping[str, Any], call: KernelCall) -> TritonConfig:
    """The config with these values, for a worker that is to replay or compile it.

    A library's pruning may make configs of its own. Its list may also depend on the GPU, and so
    lack the config in a worker that has none. The values then replace those of its first config.
    """
    if config := matching(tuner.configs, values):
        return config
    with suppress(Exception):  # Pruning may need the contents of tensors, which may be absent.
        if config := matching(allowed(tuner, call), values):
            return config
    changed = varied(tuner.configs[0], {})
    options = {name: values[name] for name in vars(changed) if name in values}
    parameters = {name: value for name, value in values.items() if name not in options}
    for name, value in {"num_ctas": 1, "maxnreg": None, **options, "kwargs": parameters}.items():
        setattr(changed, name, value)
    return changed


def jit_arguments(tuner: Any, config: TritonConfig, call: KernelCall) -> dict[str, Any]:
    """The arguments that reach the JIT function, after any heuristics below the tuner."""
    named = {**call.named(tuner), **config.all_kwargs()}
    for link in chain(tuner):
        if isinstance(link, Heuristics):
            for name, heuristic in link.values.items():
                named[name] = heuristic(dict(named))
    return named
