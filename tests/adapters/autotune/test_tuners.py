"""Forcing, keying and serving a tuner whose kernel only notes the configs that it is run with."""

import json
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import Autotuner, KernelInterface

from tunecamp.adapters.autotune import kernels, serving, tuners
from tunecamp.adapters.autotune.families import CapturedKernel
from tunecamp.adapters.autotune.folder import CapturedCall
from tunecamp.adapters.autotune.served import KernelTable
from tunecamp.adapters.autotune.sources import source_of
from tunecamp.errors import CheckError
from tunecamp.family import Unsupported
from tunecamp.shapes import Problem

CALL = tuners.KernelCall([8], {"grid": (1,)})
SECRET = torch.tensor([7654.25])


def body(n):
    pass


class Noting(KernelInterface):
    fn = staticmethod(body)

    def __init__(self):
        self.warps = []

    def run(self, n, num_warps, **options):
        self.warps.append(num_warps)


class AlwaysCaching(Autotuner):
    """Unlike Triton's tuner, it uses its cache and times its configs even if it has only one."""

    def run(self, n, **kwargs):
        self.nargs = {"n": n}
        if n not in self.cache:
            self.cache[n] = min(self.configs, key=lambda each: self._bench(n, config=each))
        self.best_config = self.cache[n]
        self.fn.run(n, **self.best_config.all_kwargs())


class Stubborn(Autotuner):
    def run(self, n, **kwargs):
        self.best_config = triton.Config({}, num_warps=16)


def tuner_of(*warps, kind=Autotuner, hook=None):
    configs = [triton.Config({}, num_warps=each, pre_hook=hook) for each in warps]
    return kind(Noting(), ["n"], configs, ["n"], None, None, do_bench=pytest.fail)


def replay(tuner):
    """Launches each of the tuner's configs as a worker does."""
    listed = [{"config": tuners.values_of(each), "grid": [1]} for each in tuner.configs]
    arguments = {"args": [8], "kwargs": {}}
    call = CapturedCall(
        "a:b", "a.b", "", "n=8", {}, problem="x", arguments=arguments, listed=listed
    )
    family = CapturedKernel([call], None)
    family.tuner = tuner
    for trial in listed:
        family.launch(Problem(family.shapes[0], "captured"), {}, trial["config"])


def test_a_subclass_with_its_own_cache_runs_each_forced_config_and_times_none():
    replay(tuner := tuner_of(2, 4, 8, kind=AlwaysCaching))
    assert tuner.fn.warps == [2, 4, 8] and tuner.cache == {}


def test_a_tuner_that_ignores_the_forced_config_is_not_measured():
    with pytest.raises(Unsupported, match="launches another config"):
        replay(tuner_of(2, 4, kind=Stubborn))


@pytest.mark.parametrize("kind", [AssertionError, KeyError, RuntimeError])
def test_the_message_of_a_librarys_error_is_replaced_by_its_line(kind):
    def hook(arguments):
        raise kind(f"bad {SECRET}")

    with pytest.raises(Exception, match=r"line \d+ of \S*test_tuners raised") as raised:
        replay(tuner_of(2, 4, hook=hook))
    assert "7654" not in str(raised.value) and kind.__name__ in repr(raised.value)


def test_tritons_own_errors_keep_their_messages():
    tuner = tuner_of(2, 4)
    tuner.fn.run = lambda *_, **__: tl.dtype("no such type")
    with pytest.raises(AssertionError, match="no such type"):
        replay(tuner)


@dataclass(frozen=True)
class Holder:
    held: object


@pytest.mark.parametrize("value", [(1, (SECRET,)), Holder(SECRET), tl.constexpr(SECRET)])
def test_a_key_shows_no_tensor_that_its_values_hold(value):
    assert "7654" not in json.dumps(tuners.table_key(tuner_of(2, 4), (value, None)))


def test_keys_of_other_values_stay_apart():
    values = [(1, 2), (2, 1), Holder(1), Holder(2), tl.float16, tl.float32, 0.5, -1e-9, "a b", None]
    assert len({tuners.table_key(tuner_of(2, 4), (each, None))[0] for each in values}) == 10


def served(monkeypatch, tuner, warps, captured, device=None, **changes):
    """The tuner under tables that have `warps` and came from `captured`, and its warnings."""
    monkeypatch.setattr(kernels, "address_of", lambda kernel: "a:b")
    key, parts = tuners.table_key(tuner, tuners.raw_key(tuner, CALL.named(tuner)))
    configs = {key: {"num_warps": warps, "num_stages": 3}}
    hashes = [tuners.list_hash(captured)]
    table = KernelTable(source_of(tuner), configs, {key: parts}, {}, hashes, set())
    if changes.get("edited"):
        table = replace(table, edited={key})
    tables = SimpleNamespace(
        folder="tables", device=device, tritons=[triton.__version__], kernels={"a:b": table}
    )
    warned = []
    note = lambda kind, message: warned.append(message)  # noqa: E731
    return serving._ServedTuner(tuner, tables, changes.get("on_miss", "error"), None, note), warned


def test_a_widened_config_is_served_but_a_withdrawn_one_is_not(monkeypatch):
    tuner = tuner_of(2, 4)
    served(monkeypatch, tuner, 8, captured=tuner)[0].run(8)
    assert tuner.fn.warps == [8]
    with pytest.raises(CheckError, match="does not allow their config"):
        served(monkeypatch, tuner, 8, captured=tuner_of(2, 4, 8))[0].run(8)


def test_a_pruned_first_call_does_not_keep_the_entry_from_calls_that_may_take_it(monkeypatch):
    tuner = tuner_of(2, 8)
    tuner.keys, tuner.do_bench = [], lambda call, quantiles: [1.0, 1.0, 1.0]
    tuner.early_config_prune = lambda configs, named, **_: [
        config for config in configs if config.num_warps <= named["n"]
    ]
    stand_in, warned = served(monkeypatch, tuner, 8, tuner, on_miss="autotune")
    for n in (2, 8, 4, 8):
        stand_in.run(n)
    assert tuner.fn.warps == [2, 8, 2, 8] and len(warned) == 1


def test_an_edited_entry_is_served_with_a_warning(monkeypatch):
    tuner = tuner_of(2, 4)
    stand_in, warned = served(monkeypatch, tuner, 4, tuner, edited=True)
    stand_in.run(8)
    assert tuner.fn.warps == [4] and "never checked" in warned[0]


def needs_a_gpu(call, quantiles):
    raise RuntimeError("0 active drivers")


def test_under_the_interpreter_a_miss_that_cannot_be_timed_takes_the_first_config(monkeypatch):
    tuner = tuner_of(2, 4)
    tuner.do_bench = needs_a_gpu
    stand_in, warned = served(monkeypatch, tuner, 4, tuner, on_miss="autotune")
    for n in (9, 9, 8):
        stand_in.run(n)
    assert tuner.fn.warps == [2, 2, 4] and "cannot time configs" in warned[-1]


def test_a_kernels_own_error_in_a_miss_is_not_hidden(monkeypatch):
    tuner = tuner_of(2, 4)
    tuner.do_bench, tuner.fn.run = needs_a_gpu, lambda *_, **__: 1 / 0
    stand_in, warned = served(monkeypatch, tuner, 4, tuner, on_miss="autotune")
    with pytest.raises(ZeroDivisionError):
        stand_in.run(9)
    assert not any("cannot time" in each for each in warned)


def test_on_a_gpu_an_error_of_the_librarys_timer_is_not_hidden(monkeypatch):
    monkeypatch.setattr(serving.cards, "name", lambda function: "H100")
    tuner = tuner_of(2, 4)
    tuner.do_bench = needs_a_gpu
    stand_in, _ = served(monkeypatch, tuner, 4, tuner, device="H100", on_miss="autotune")
    stand_in._has_mixed_cards = False
    with pytest.raises(RuntimeError, match="0 active drivers"):
        stand_in.run(9)


def test_in_a_process_with_two_models_of_card_only_the_right_one_is_served(monkeypatch):
    names, current = ["H100", "A100"], [0]
    gpus = SimpleNamespace(device_count=lambda: 2, get_device_name=names.__getitem__)
    driver = SimpleNamespace(active=SimpleNamespace(get_device_interface=lambda: gpus))
    monkeypatch.setattr(triton.runtime, "driver", driver)
    monkeypatch.setattr(serving.cards, "name", lambda function: names[current[0]])
    tuner = tuner_of(2, 4)
    stand_in, _ = served(monkeypatch, tuner, 4, tuner, device="H100")
    stand_in.run(8)
    current[0] = 1
    with pytest.raises(CheckError, match="tuned on H100, and this is A100"):
        stand_in.run(8)
    assert tuner.fn.warps == [4]


def test_a_library_that_exits_as_it_is_imported_does_not_end_the_worker(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "parses_arguments.py").write_text("raise SystemExit(2)")
    with pytest.raises(ImportError, match="exits as it is imported"):
        kernels.find("parses_arguments:kernel", str(tmp_path))
