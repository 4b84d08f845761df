"""The timing worker on a mocked GPU, so that a slip in that code shows with no GPU.

Every time here is simulated.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from devices.mock_gpu import COSTS_US, TIMER_US, MockGpu
from support import PLUGINS
from tunecamp.adapters import Kernels
from tunecamp.devices import NoDevice
from tunecamp.devices.common import calibration, timers
from tunecamp.devices.common.gpu import GpuDevice
from tunecamp.jobs import Case, Job
from tunecamp.store.state import Identity
from tunecamp.worker.messages import job_to_json, problem_to_json, result_from_json
from tunecamp.worker.phase import Announcer
from tunecamp.worker.timing import TimingWorker

CASE = Case({"M": 8}, "fp32", None, "M=8", 8, [], 0, 0, 0)
JOB = Job("confirm", "double", CASE, {"US": 10}, {"US": 20})


@pytest.fixture
def gpu(request, monkeypatch):
    monkeypatch.setattr(calibration, "_MATRIX_SIDE", 32)
    monkeypatch.setattr(GpuDevice, "workload_elements", 16)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with MockGpu(monkeypatch, getattr(request, "param", "cuda")) as gpu:
        yield gpu
    timers._streams.cache_clear()
    sys.modules.pop("mock_launches", None)


def started(index="1"):
    kernels = Kernels.locate(str(PLUGINS / "mock_launches.py"), Path())
    return TimingWorker(Announcer(), kernels.request, index)


def prepared(mode, cache="warm"):
    worker = started()
    worker.prepare(mode, worker.resolution(mode), worker.separator_time(mode), cache)
    return worker


def sent(message):
    return json.loads(json.dumps(message))


def measure(worker, job):
    return result_from_json(sent(worker.measure(sent(job_to_json(job)), {})))


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [("cuda", ("cuda", "sm_90", "CUDA", 2**10)), ("hip", ("hip", "gfx942", "HIP", 2**28))],
    indirect=["gpu"],
)
def test_an_index_opens_the_gpu_of_the_vendor_that_torch_was_built_for(gpu, expected):
    facts = sent(started().identify())
    assert (facts.pop("uuid"), facts.pop("target")["shared_bytes"]) == ("1234", 65_536)
    found = Identity(**facts, kernels_sha256="")
    assert (found.backend, found.arch, found.runtime.split()[0], found.l2_bytes) == expected
    assert not torch.backends.cudnn.allow_tf32


def test_an_index_past_the_last_gpu_is_refused(gpu):
    with pytest.raises(NoDevice, match="sees no GPU 2"):
        started("2")


def test_the_peak_rates_and_the_reference_workload_are_measured(gpu):
    worker = started()
    ceilings = worker.ceilings(["fp32", "int8", "no_such_dtype"])
    rate = 2 * 32**3 / (COSTS_US["mm"] + TIMER_US / 3) * 1e6
    assert ceilings["flops"] == pytest.approx({"fp32": rate, "int8": 2 * rate})
    assert ceilings["bytes_per_s"] == pytest.approx(2048 / (COSTS_US["copy_"] + TIMER_US / 3) * 1e6)
    gpu.calls.clear()
    assert worker.reading() > 0
    assert gpu.calls == ["synchronize"] * 4


@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize("mode", ["graph", "spin", "eager"])
def test_each_mode_times_a_job_without_the_timer_and_the_separators(gpu, mode, cache):
    result = measure(prepared(mode, cache), JOB)
    assert (result.status, "manual_seed" in gpu.calls) == ("ok", True)
    assert result.config.samples_us == pytest.approx([10, 10])
    assert result.donor.samples_us == pytest.approx([20, 20])
    assert result.config.checks >= 8 and result.config.launches != result.donor.launches


def test_the_hash_of_a_launch_names_the_binary_and_not_its_address(gpu):
    result = measure(prepared("graph"), replace(JOB, donor=JOB.config))
    assert result.config.launches == result.donor.launches is not None


def test_a_launch_that_cannot_be_captured_is_fatal_and_blamed_on_its_arm(gpu):
    result = measure(prepared("graph"), replace(JOB, donor={"US": 20, "SYNCHRONISES": True}))
    assert (result.status, result.culprit, result.fatal) == ("capture_failed", "donor", True)
    assert result.reason.startswith("RuntimeError: CUDA error: operation not permitted")


def test_an_arm_is_held_sampled_and_released(gpu):
    worker = prepared("graph")
    assert worker.hold("slot", sent(job_to_json(replace(JOB, donor=None))))["status"] == "ok"
    assert result_from_json(worker.sample("slot")).config.samples_us == pytest.approx([10])
    assert result_from_json(worker.release("slot")).config.repeatable


def test_only_the_second_call_is_marked_for_the_profiler(gpu):
    started().profile("double", problem_to_json(CASE.problem), {"US": 10})
    assert gpu.calls.count("launch") == 2
    assert gpu.calls[-4:] == ["profile", "launch", "synchronize", "end of profile"]


@pytest.mark.parametrize(("allocated_bytes", "emptied"), [(2**26, True), (2**29 - 2**26, False)])
def test_dead_graphs_pools_are_freed_between_the_jobs_of_one_case(gpu, allocated_bytes, emptied):
    worker = prepared("graph")
    measure(worker, JOB)
    gpu.reserved_bytes, gpu.allocated_bytes = 2**29, allocated_bytes
    measure(worker, JOB)
    assert (gpu.calls.count("manual_seed"), "empty_cache" in gpu.calls) == (1, emptied)
