"""Calibration, pairing and the cache policy, against a simulated timer and cache."""

import math
import random
from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tunecamp.judge.stats import paired_gain
from tunecamp.worker.sampling import Separator, Stopwatch, Subject, paired_samples

MB = 2**20
L2_BYTES = 50 * MB
GPU = SimpleNamespace(slowest_repeated_us=math.inf, spans={})


class Device:
    """Each span costs 20 µs to launch, with 5 µs of jitter. The cache keeps what was used last."""

    def __init__(self):
        self.now_us, self.cache, self.calls, chance = 0.0, OrderedDict(), [], random.Random(0)
        device = self

        class Span:
            host_bound = False

            def __init__(self, before, body):
                self.before, self.body = before, body

            def measure_us(self):
                self.before()
                began = device.now_us
                self.body()
                return device.now_us - began + 20 + chance.uniform(-5, 5)

        self.span = Span

    def touch(self, name, size):
        hit = self.cache.pop(name, None) is not None
        self.cache[name] = size
        while sum(self.cache.values()) > L2_BYTES:
            self.cache.popitem(last=False)
        return hit

    def max(self):
        self.now_us += 1000
        self.touch("evictor", L2_BYTES)

    def subject(self, warm_us, cold_us, size):
        def launch(tensors):
            self.calls.append(warm_us)
            self.now_us += warm_us if self.touch(id(tensors), size) else cold_us

        return Subject(launch, {}, dict, size)

    def samplers(self, cache, *subjects):
        stopwatch = Stopwatch(self.span, 20, cache, L2_BYTES, GPU)
        stopwatch._evictor = self
        return [stopwatch.sampler(subject, 0, brief=False) for subject in subjects]


def test_launch_cost_is_amortised_and_cancels_in_the_gain():
    device = Device()
    samplers = device.samplers("warm", device.subject(6, 6, MB), device.subject(4, 4, MB))
    slow, fast = paired_samples(samplers, 8)
    assert paired_gain(slow, fast) == pytest.approx(1.5, rel=0.01)
    assert max(fast) < 4 * 1.04
    assert samplers[1].reps > samplers[0].reps > 100


@pytest.mark.parametrize("call_us", [2, 200, 320])
def test_a_brief_sample_leaves_out_the_timers_cost_however_few_its_calls(call_us):
    device = Device()
    stopwatch = Stopwatch(device.span, 20, "warm", L2_BYTES, GPU)
    sampler = stopwatch.sampler(device.subject(call_us, call_us, MB), 0, brief=True)
    assert sampler.sample_us() == pytest.approx(call_us, abs=5 / sampler.reps)  # The jitter.


def test_rivals_take_turns_to_go_first():
    device = Device()
    samplers = device.samplers("warm", device.subject(5000, 0, 1), device.subject(6000, 0, 1))
    device.calls.clear()
    paired_samples(samplers, 4)
    assert device.calls[1::2] == [5000, 6000, 6000, 5000] * 2


@pytest.mark.parametrize(
    ("flops", "size", "warm_ups"), [(1e12, 200 * MB, 0), (1e12, 20 * MB, 1), (1e9, 200 * MB, 1)]
)
def test_only_a_long_problem_that_overflows_the_cache_has_no_warm_up(flops, size, warm_ups):
    device = Device()
    rivals = [replace(device.subject(us, us, size), flops=flops) for us in (300, 2000)]
    for sampler in device.samplers("warm", *rivals):
        device.calls.clear()
        sampler.sample_us()
        assert len(device.calls) == sampler.reps + warm_ups


@pytest.mark.parametrize("size", [16 * MB, MB // 16])
@pytest.mark.parametrize(("cache", "gain"), [("warm", 20 / 10), ("cold", 25 / 40)])
def test_the_cache_policy_decides_the_winner_and_evicting_is_not_timed(size, cache, gain):
    device = Device()
    donor, candidate = device.subject(20, 25, size), device.subject(10, 40, size)
    samples = paired_samples(device.samplers(cache, donor, candidate), 8)
    assert paired_gain(*samples) == pytest.approx(gain, rel=0.02)


@pytest.mark.parametrize("expected_us", [4.1, 8, 2, 0, float("nan"), float("inf"), None])
def test_an_expected_time_spares_the_calibration_only_if_it_is_borne_out(expected_us):
    device, graphs = Device(), []
    span = device.span
    device.span = lambda *calls: graphs.append(calls) or span(*calls)
    (sampler,) = device.samplers("warm", replace(device.subject(4, 4, MB), expected_us=expected_us))
    assert sampler.reps == pytest.approx(1000 / 4, rel=0.2)
    assert (len(graphs) == 1) == (expected_us == 4.1)


def test_a_slow_call_is_not_repeated_on_the_word_of_a_faulty_timer():
    device = Device()
    stopwatch = Stopwatch(device.span, 20, "warm", L2_BYTES, GPU)
    subject = replace(device.subject(80_000, 80_000, MB), expected_us=0.1)
    assert stopwatch.sampler(subject, 80_000, brief=False).reps == 1
    assert len(device.calls) == 2


@pytest.mark.parametrize("brief", [False, True])
@pytest.mark.parametrize("call_us", [3, 400])
def test_calls_are_timed_apart_and_the_time_between_them_is_taken_off(call_us, brief):
    """The simulated call saves a third of its time if the last thing to run was itself."""
    device = Device()

    def separate():
        device.now_us += 1.5
        device.calls.append("separator")

    def launch(tensors):
        device.now_us += call_us * (2 / 3 if device.calls[-1:] == ["call"] else 1)
        device.calls.append("call")

    def time_us(separator):
        # The resolution is the span of one separator.
        stopwatch = Stopwatch(device.span, 21.5, "warm", L2_BYTES, GPU, separator)
        sampler = stopwatch.sampler(Subject(launch, {}, dict, MB), 0, brief=brief)
        return sum(sampler.sample_us() for _ in range(8)) / 8

    assert time_us(Separator(separate, 1.5)) == pytest.approx(call_us, rel=0.01)
    assert time_us(None) < 0.7 * call_us


def test_a_family_that_varies_its_inputs_gets_other_tensors_in_each_call():
    device, launched = Device(), []
    usual = device.subject(10, 10, 1000 * MB)

    def launch(tensors):
        launched.append(tensors.get("call", 0))
        usual.launch(tensors)

    varying = replace(usual, launch=launch, next_call=lambda tensors, call: {"call": call})
    (sampler,) = device.samplers("warm", varying)
    sampler.sample_us()
    assert sampler.reps > 8
    assert launched[-sampler.reps :] == [call % 64 for call in range(sampler.reps)]
