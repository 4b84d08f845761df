"""The timing worker on a mocked GPU, so that a slip in that code shows with no GPU.

Every time here is simulated.
"""

import itertools
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from devices.mock_gpu import COSTS_US, TIMER_US, MockGpu
from support import PLUGINS
from tunecamp.adapters import Kernels
from tunecamp.devices import NoDevice
from tunecamp.devices.amd import spans
from tunecamp.devices.amd.device import AmdDevice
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
        monkeypatch.setattr(spans, "time", SimpleNamespace(perf_counter=lambda: gpu.now_us / 1e6))
        yield gpu
    timers._streams.cache_clear()
    timers._cycles_per_us.cache_clear()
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
    rate = 2 * 32**3 / (COSTS_US["mm"] + TIMER_US / 3) * 1e6
    rates = [worker.peak_flops(dtype) for dtype in ("fp32", "float32", "int8", "no_such_dtype")]
    assert rates == pytest.approx([rate, rate, 2 * rate, None])
    assert worker.peak_bytes_per_s() == pytest.approx(
        2048 / (COSTS_US["copy_"] + TIMER_US / 3) * 1e6
    )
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


@pytest.mark.parametrize("false_us", [0.0, -3.0, 0.01, 1e6])
def test_false_readings_do_not_move_a_peak_rate(gpu, false_us):
    worker = started()
    true = worker.peak_flops("fp32"), worker.peak_bytes_per_s()
    gpu.false_spans_us = itertools.cycle([false_us, None, None])
    assert (worker.peak_flops("fp32"), worker.peak_bytes_per_s()) == pytest.approx(true)


def test_a_timer_that_never_advances_fails_the_probe_with_that_cause(gpu):
    gpu.false_spans_us = itertools.repeat(0.0)
    with pytest.raises(RuntimeError, match=r"the timer gave 0\.0 µs"):
        started().peak_bytes_per_s()


@pytest.mark.parametrize("gpu", ["hip"], indirect=True)
@pytest.mark.parametrize("false_us", [0.0, -3.0, 0.5])
@pytest.mark.parametrize("first", range(4))
def test_hips_false_readings_reach_neither_the_samples_nor_the_count_of_calls(gpu, false_us, first):
    worker, job = prepared("spin"), replace(JOB, rounds=8)
    true = measure(worker, job)
    gpu.false_spans_us = itertools.cycle([false_us if n == first else None for n in range(4)])
    result = measure(worker, job)
    assert result.config.samples_us == pytest.approx([10] * 8)
    assert (result.config.reps, result.donor.reps) == (true.config.reps, true.donor.reps)


@pytest.mark.parametrize("gpu", ["hip"], indirect=True)
@pytest.mark.parametrize(
    "false_us", [[1.0] * 4, [None, 0.3, 1.5, 0.3, 1.0, 1.0], [5000.0, *[None] * 7, 0.1]]
)
def test_neither_a_run_of_false_readings_nor_a_slow_one_lets_a_false_one_through(gpu, false_us):
    span = started()._device.spans["eager"](lambda: None, lambda: gpu.spend(200))
    gpu.false_spans_us = iter(false_us)
    assert min(span.measure_us() for _ in range(4)) == 200 + TIMER_US


@pytest.mark.parametrize("megahertz", [25, 100, 2000])
@pytest.mark.parametrize("delay_us", [0, 250])
def test_the_spin_is_short_and_backs_off_far_short_of_windows_reset(gpu, megahertz, delay_us):
    gpu.cycles_per_us, gpu.spin_delay_us = megahertz, delay_us
    span = started()._device.spans["spin"](lambda: None, lambda: None)
    span.measure_us()

    def spun_us():
        began = gpu.now_us
        span.measure_us()
        return gpu.now_us - began

    assert spun_us() == pytest.approx(100 + delay_us, rel=0.02)
    gpu.start_passes = True
    spun_us()
    assert span.host_bound and 50_000 < spun_us() < 200_000


def test_a_spin_kernel_that_does_not_wait_rules_that_mode_out(gpu):
    gpu.cycles_per_us = 1e12
    with pytest.raises(RuntimeError, match="does not keep the device busy"):
        started().resolution("spin")


@pytest.mark.parametrize("gpu", ["hip"], indirect=True)
@pytest.mark.parametrize("buses", [(3, 7), (3, 3), None], ids=["cards", "partitions", "no address"])
@pytest.mark.parametrize("uuid", ["00" * 16, "30" * 16, "5858" + "00" * 14, "3132" * 8])
def test_devices_with_null_or_shared_uuids_are_told_apart(gpu, monkeypatch, uuid, buses):
    for index, card in enumerate(gpu.cards):
        card.uuid = uuid
        if buses:
            vars(card).update(pci_domain_id=0, pci_bus_id=buses[index], pci_device_id=0)
    first, second, again = (AmdDevice(index).uuid() for index in (0, 1, 0))
    assert first == again != second
    monkeypatch.setattr("platform.node", lambda: "another-host")
    assert AmdDevice(0).uuid() != first


@pytest.mark.parametrize("gpu", ["hip"], indirect=True)
def test_a_null_uuid_is_not_used_even_if_the_other_card_has_a_real_one(gpu):
    vars(gpu.cards[1]).update(uuid="30" * 16, pci_domain_id=0, pci_bus_id=10, pci_device_id=0)
    assert started().identify()["uuid"].endswith("#0@0000:0a:00")


@pytest.mark.parametrize(
    ("gpu", "in_reference"), [("cuda", True), ("hip", False)], indirect=["gpu"]
)
def test_miopen_is_off_for_references_and_on_for_what_is_timed(gpu, monkeypatch, in_reference):
    worker, seen = prepared("spin"), set()
    family = worker.plugin.families["double"]

    def noted(name, method, *arguments):
        seen.add((name, torch.backends.cudnn.enabled))
        return method(*arguments)

    for name in ("reference", "launch"):
        monkeypatch.setattr(family, name, partial(noted, name, getattr(family, name)))
    assert measure(worker, JOB).status == "ok"
    assert seen == {("reference", in_reference), ("launch", True)}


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
