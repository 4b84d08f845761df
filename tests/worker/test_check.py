"""The correctness gate."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tunecamp.devices.interpreter.device import HostSpan, InterpreterDevice
from tunecamp.family import EXACT, Family, Problem, Shape, Tolerance
from tunecamp.jobs import Case, Job
from tunecamp.worker import accuracy
from tunecamp.worker.check import Expectation
from tunecamp.worker.comparison import Comparer
from tunecamp.worker.messages import Failure, PluginError
from tunecamp.worker.phase import Announcer
from tunecamp.worker.sampling import Stopwatch

CPU = torch.device("cpu")


class Gemm(Family):
    """Sums tiles of K in the order that the config gives."""

    name = "gemm"
    space = ()

    def inputs(self, problem, device):
        s = problem.shape
        a, b = torch.randn(s.M, s.K).half(), torch.randn(s.K, s.N).half()
        return {"a": a, "b": b, "out": torch.empty(s.M, s.N, dtype=torch.half)}

    def launch(self, problem, tensors, config):
        tiles = list(
            zip(tensors["a"].float().split(256, 1), tensors["b"].float().split(256), strict=True)
        )
        total = sum(a @ b for a, b in tiles[config.get("first", 0) :][:: config.get("step", 1)])
        if config.get("adds"):
            if config["adds"] == "after_zeroing":
                tensors["out"].zero_()
            tensors["out"] += total
        else:
            tensors["out"].copy_(total)

    def reference(self, problem, tensors):
        return tensors["a"].double() @ tensors["b"].double()


def verdict(family, config, **sizes):
    problem = Problem(Shape(sizes), "fp16")
    expectation = Expectation(family, problem, CPU, 0)
    tensors = expectation.tensors()
    family.launch(problem, tensors, config)
    try:
        expectation.verify(tensors)
    except Failure as failure:
        return failure.reason
    return "ok"


def test_a_long_reduction_passes_in_either_order_and_fails_without_one_tile():
    sizes = {"M": 64, "N": 64, "K": 32768}
    assert verdict(Gemm(), {}, **sizes) == verdict(Gemm(), {"step": -1}, **sizes) == "ok"
    assert verdict(Gemm(), {"first": 1}, **sizes).startswith("rel_l2 of 'out' is 0.08")


def test_a_kernel_that_adds_into_its_output_must_zero_it_within_its_own_launch():
    assert verdict(Gemm(), {"adds": "after_zeroing"}, M=8, N=8, K=512) == "ok"
    assert "holds NaN" in verdict(Gemm(), {"adds": "blindly"}, M=8, N=8, K=512)


@pytest.mark.parametrize("row", [0, 65599])
def test_one_wrong_row_in_a_large_result_cannot_hide(monkeypatch, row):
    monkeypatch.setattr(accuracy, "_CHUNK_ELEMENTS", 100_000)
    reference = torch.randn(65600, 16, generator=torch.Generator().manual_seed(0))
    result = reference.clone()
    result[row] = 0
    loose = Tolerance(9, 9)
    rel_l2, worst_row = accuracy.Approximate("y", reference, torch.float, loose, -1).verify(result)
    assert rel_l2 == pytest.approx(float(reference[row].norm() / reference.norm()), rel=1e-4)
    assert rel_l2 < 1e-2 and worst_row == pytest.approx(rel_l2 * 65600**0.5, rel=1e-4)
    turned = accuracy.Approximate("y", reference.T, torch.float, loose, 0)
    assert turned.verify(result.T) == pytest.approx((rel_l2, worst_row))


class Copy(Family):
    name = "copy"
    space = ()
    tolerance = EXACT

    def __init__(self, dtype):
        self.dtype = dtype

    def inputs(self, problem, device):
        x = torch.randint(-1, 2, (problem.shape.M,)).to(self.dtype)
        return {"x": x, "out": x.clone()}

    def launch(self, problem, tensors, config):
        tensors["out"][config["skip"] :] = tensors["x"][config["skip"] :]

    def reference(self, problem, tensors):
        return tensors["x"].double() if self.dtype.is_floating_point else tensors["x"].long()


@pytest.mark.parametrize("dtype", [torch.int8, torch.half])
def test_an_exact_family_fails_on_one_unwritten_element(dtype):
    assert verdict(Copy(dtype), {"skip": 0}, M=1000) == "ok"
    assert verdict(Copy(dtype), {"skip": 1}, M=1000).startswith("1 of 1000 of 'out' differ")


@pytest.mark.parametrize(
    "view",
    [
        lambda out: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        lambda out: torch.randn(4, 6)[:, :3],
        lambda out: torch.randn(9)[1:],
        lambda out: torch.randn(4).as_strided((2, 2), (1, 1)),
        lambda out: out.view(2, 4),
        lambda out: torch.empty(4, dtype=torch.uint4),
    ],
    ids=["dense", "padded", "offset", "overlapping", "alias", "sub-byte"],
)
def test_a_copy_is_private_and_keeps_strides_offsets_and_aliasing(view):
    def placing(tensors):
        x, out = tensors["x"], tensors["out"]
        return x.stride(), x.storage_offset(), x.data_ptr() == out.data_ptr()

    family, out = Copy(torch.float), torch.empty(8)
    pristine = {"x": view(out), "out": out}
    family.inputs = lambda problem, device: pristine
    family.reference = lambda problem, tensors: torch.ones(8)
    tensors = Expectation(family, Problem(Shape(M=8), "fp32"), CPU, 0).tensors()
    assert placing(tensors) == placing(pristine)
    assert tensors["x"].data_ptr() != pristine["x"].data_ptr()


class Increment(Family):
    name = "increment"
    space = ()
    updated = ("x",)

    def inputs(self, problem, device):
        return {"x": torch.randn(4, 4)}

    def launch(self, problem, tensors, config):
        tensors["x"] += 1

    def reference(self, problem, tensors):
        return tensors["x"].add_(1)


class Stale(Copy):
    """Right once, like a kernel that does not reset its counter."""

    scratch = ("calls",)

    def inputs(self, problem, device):
        return {**super().inputs(problem, device), "calls": torch.zeros(1, dtype=self.dtype)}

    def launch(self, problem, tensors, config):
        torch.add(tensors["x"], tensors["calls"], out=tensors["out"])
        tensors["calls"].fill_(1)


CASE = Case({"M": 8}, "fp16", None, "M=8", 8, [], 0, 0, 0)
JOB = Job("confirm", "f", CASE, {}, {}, rounds=50, candidate=True)


def comparer_of(family, monkeypatch):
    monkeypatch.setattr(Comparer, "_watch_compiles", lambda self: None)
    device = InterpreterDevice()
    stopwatch = Stopwatch(HostSpan, 0.1, "warm", 0, device)
    return Comparer({"f": family}, device, "cpu", stopwatch, Announcer())


def compare(family, monkeypatch, times):
    comparer = comparer_of(family, monkeypatch)
    return [comparer.measure(JOB, {}).status for _ in range(times)]


def test_an_in_place_kernel_is_checked_on_restored_inputs_however_often_it_was_timed(monkeypatch):
    assert compare(Increment(), monkeypatch, 3) == ["ok"] * 3


def test_a_kernel_that_is_right_only_once_is_caught_when_confirming(monkeypatch):
    assert compare(Stale(torch.half), monkeypatch, 1) == ["wrong_result"]


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (lambda tensors: tensors["out"], "is that tensor itself"),
        (lambda tensors: torch.zeros(3), r"is \(3,\), not \(8,\)"),
        (lambda tensors: tensors["x"] * torch.nan, "holds NaN"),
        (lambda tensors: [1.0] * 8, "is a list; return a tensor or a NumPy array"),
        (lambda tensors: 1 / 0, "`reference` raised ZeroDivisionError"),
        (lambda tensors: None, "is missing"),
    ],
)
def test_a_reference_that_could_check_nothing_is_the_plug_ins_error(reference, said):
    family = Copy(torch.half)
    family.reference = lambda problem, tensors: reference(tensors)
    with pytest.raises(PluginError, match=said):
        verdict(family, {"skip": 0}, M=8)


class Racy(Copy):
    """Every `period`-th call is off by `error`, as if two programs raced."""

    tolerance = Tolerance()

    def __init__(self, period, error):
        super().__init__(torch.float)
        self.period, self.error, self.calls = period, error, 0

    def launch(self, problem, tensors, config):
        self.calls += 1
        off = self.calls % self.period == 0
        torch.mul(tensors["x"], 1 + self.error * off, out=tensors["out"])


def checked_repeatedly(family, monkeypatch):
    """The answer to a job whose timing is left out, so that only the checks call the kernel."""
    sampler = SimpleNamespace(reps=1, span=HostSpan, sample_us=lambda: 1.0)
    monkeypatch.setattr(Stopwatch, "sampler", lambda *_, **__: sampler)
    return comparer_of(family, monkeypatch).measure(replace(JOB, donor=None), {})


@pytest.mark.parametrize("period", [2, 4])
def test_a_config_that_is_right_only_some_of_the_time_is_wrong(monkeypatch, period):
    answer = checked_repeatedly(Racy(period, 0.5), monkeypatch)
    assert answer.status == "wrong_result"
    assert answer.reason.startswith(f"it is right only some of the time: in check {period},")


@pytest.mark.parametrize(("error", "repeatable"), [(0, True), (1e-6, False)])
def test_it_is_recorded_whether_results_repeat_bit_for_bit(monkeypatch, error, repeatable):
    facts = checked_repeatedly(Racy(3, error), monkeypatch).config
    assert (facts.repeatable, facts.checks >= 4) == (repeatable, True)


def test_the_worker_never_launches_a_candidate_that_skip_rules_out(monkeypatch):
    family = Racy(1, 0)
    family.skip = lambda problem, config: "not on this stack"
    answer = comparer_of(family, monkeypatch).measure(replace(JOB, donor=None), {})
    assert (answer.status, answer.reason, family.calls) == ("pruned", "not on this stack", 0)


def test_a_fault_in_tunecamps_own_code_is_not_given_a_configs_status(monkeypatch):
    monkeypatch.setattr(Stopwatch, "sampler", lambda *_, **__: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        comparer_of(Racy(1, 0), monkeypatch).measure(JOB, {})
