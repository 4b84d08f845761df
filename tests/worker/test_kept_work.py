"""What the timing worker keeps between jobs, and what it must not trust. Times are simulated."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from devices.mock_gpu import MockGpu
from tunecamp.devices.common import timers
from tunecamp.family import Family, Unsupported
from tunecamp.jobs import Case, Job
from tunecamp.worker import identity
from tunecamp.worker.comparison import Comparer
from tunecamp.worker.phase import Announcer
from tunecamp.worker.sampling import Stopwatch


class Double(Family):
    """It notes the tensors that it hands over, so that a launch can stray into them."""

    name = "double"
    space = ()

    def __init__(self, gpu):
        self.gpu, self.built, self.originals, self.extra = gpu, [], {}, {}

    def inputs(self, problem, device):
        x = torch.rand(problem.shape.M, 8, device=device) + 1
        self.originals[problem.shape.M, "input"] = x
        return {"x": x, "out": torch.empty_like(x), **self.extra}

    def reference(self, problem, tensors):
        self.built.append(problem.shape.M)
        self.originals[problem.shape.M, "reference"] = expected = tensors["x"] * 2
        return expected

    def launch(self, problem, tensors, config):
        torch.mul(tensors["x"], config.get("TIMES", 2), out=tensors["out"])
        if damaged := config.get("HALVES"):
            self.originals.pop(tuple(damaged), torch.ones(1)).mul_(0.5)
        self.gpu.spend(config["US"])


@pytest.fixture
def gpu(monkeypatch):
    with MockGpu(monkeypatch, "cuda") as gpu:
        yield gpu
    timers._streams.cache_clear()


def started(gpu):
    """Returns the family, and a function that measures a config on the problem of a size."""
    family, device = Double(gpu), identity.open_device("0")[1]
    stopwatch = Stopwatch(device.spans["graph"], 2.0, "warm", 0, device)
    comparer = Comparer({"double": family}, device, "cuda", stopwatch, Announcer())

    def measure(m, stage="coarse", dtype="fp32", repeat=0, **config):
        case = Case({"M": m}, dtype, None, f"M={m}", m, [], 0, 0, 64 * m)
        job = Job(stage, "double", case, {"US": 10, **config})
        gpu.calls.clear()
        return comparer.measure(replace(job, repeat=repeat), {})

    return family, measure


def test_a_search_computes_each_reference_once_and_still_checks_every_config(gpu):
    family, measure = started(gpu)
    assert [measure(m).status for m in (1, 2, 3) * 3] == ["ok"] * 9
    assert measure(1, TIMES=3).status == "wrong_result"
    assert (measure(1, "final").status, family.built) == ("ok", [1, 2, 3])


def test_each_confirming_repeat_has_new_inputs_and_frees_those_of_the_search(gpu):
    family, measure = started(gpu)
    inputs = []
    for stage, repeat in (("coarse", 0), ("confirm", 0), ("confirm", 1), ("coarse", 0)):
        measure(1, stage, repeat=repeat)
        inputs.append(float(family.originals[1, "input"].sum()))
    assert len(family.built) == 4 and len(set(inputs[:3])) == 3


@pytest.mark.parametrize("part", ["input", "reference"])
@pytest.mark.parametrize(("times", "status"), [(2, "ok"), (1, "wrong_result"), (4, "wrong_result")])
def test_damage_to_a_kept_problem_neither_fails_a_right_config_nor_passes_a_wrong_one(
    gpu, part, times, status
):
    family, measure = started(gpu)
    measure(1)
    measure(2, HALVES=[1, part])
    assert (measure(1, TIMES=times).status, family.built) == (status, [1, 2, 1])


@pytest.mark.parametrize("part", ["input", "reference"])
@pytest.mark.parametrize("stage", ["coarse", "confirm"])
def test_a_config_that_damages_its_own_problem_fails_alone(gpu, stage, part):
    _, measure = started(gpu)
    assert measure(1, stage, HALVES=[1, part]).status == "wrong_result"
    assert measure(1, stage).status == "ok"


def test_a_config_that_never_ran_does_not_cost_a_new_reference(gpu):
    family, measure = started(gpu)
    measure(1, "confirm")
    with mock.patch.object(family, "launch", side_effect=Unsupported("too large")):
        assert measure(1, "confirm").status == "pruned"
    assert (measure(1, "confirm").status, family.built) == ("ok", [1])


def test_the_largest_problems_are_dropped_when_memory_is_short(gpu):
    for card in gpu.cards:
        card.total_memory = 8 * 56_000  # Checking M=100 needs 51,200 bytes, and keeping it 9,600.
    family, measure = started(gpu)
    for m in (1, 99, 2, 100) * 2:
        measure(m)
    assert family.built == [1, 99, 2, 100, 99, 100]


def test_inputs_that_no_checksum_covers_are_not_kept(gpu):
    family, measure = started(gpu)
    family.extra = {"scales": [torch.ones(2)]}
    assert [measure(m).status for m in (1, 2, 1)] == ["ok"] * 3
    assert family.built == [1, 2, 1]


@pytest.mark.parametrize(("us", "graphs"), [(2, 1), (5, 1), (40, 2), (0.5, 2)])
def test_a_trial_near_the_best_so_far_needs_one_graph_and_any_gets_its_true_time(gpu, us, graphs):
    _, measure = started(gpu)
    measure(1, US=2)
    timed = measure(1, US=us, OTHER=1).config
    assert gpu.calls.count("capture_begin") == graphs
    assert timed.samples_us == pytest.approx([us, us])
    assert 42 < timed.reps * us < 150  # A brief span is 50 µs.


@pytest.mark.parametrize(("us", "graphs"), [(2, 1), (3, 3)])
def test_a_finalist_is_calibrated_in_one_dtype_only(gpu, us, graphs):
    _, measure = started(gpu)
    measure(1, "final", "fp16", US=2)
    assert measure(1, "final", "bf16", US=us).config.reps * us == pytest.approx(150, rel=0.05)
    assert gpu.calls.count("capture_begin") == graphs
