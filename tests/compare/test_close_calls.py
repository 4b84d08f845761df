"""Shapes that are much noisier than their latency band, on simulated times."""

import random
from types import SimpleNamespace

import pytest

from tunecamp.compare import repeats
from tunecamp.compare.shape_rows import noise_by_band
from tunecamp.compare.status import judge
from tunecamp.jobs import Job
from tunecamp.judge.stats import without_outliers
from tunecamp.progress import Progress
from tunecamp.settings import Rule

SIGMAS = [0.002] * 42 + [0.02] * 6


def simulate_comparison(seed, speedup, unlucky=0.0):
    """Simulates a comparison, and returns each shape's standing and number of repeats.

    The six noisy shapes have the given `speedup`. In an `unlucky` share of their repeats, each arm
    takes 1.3 times as long.
    """
    rng = random.Random(seed)

    def rows(jobs):
        for job in jobs:
            sigma = SIGMAS[job.case.index]
            gain = rng.lognormvariate(0, sigma)
            gain *= speedup if job.stage == "confirm" and sigma > 0.01 else 1
            if unlucky and sigma > 0.01:
                gain *= 1.3 ** ((rng.random() < unlucky) - (rng.random() < unlucky))
            times = {"time_us": 50, "donor_time_us": 50 * gain}
            samples = {"samples_us": [50] * 2, "donor_samples_us": [50 * gain] * 2}
            yield SimpleNamespace(status="ok", donor_status="ok", **times, **samples)

    pair = SimpleNamespace(job=lambda stage, e, *_: Job(stage, "family", e, {}), compiled=iter)
    shapes = [
        SimpleNamespace(
            name=str(index),
            fields={},
            listed=SimpleNamespace(label=None, count=1),
            calls=dict.fromkeys(["baseline", "candidate"], SimpleNamespace(index=index, config={})),
            refusals={},
        )
        for index in range(len(SIGMAS))
    ]
    pairs = dict.fromkeys(["control", "candidate"], pair)
    bench = SimpleNamespace(
        repeat=lambda numbers, batches: [list(batches(number)) for number in numbers],
        measure=lambda rival, jobs: dict(enumerate(rows(jobs))),
    )
    measured = repeats.ComparisonRepeats(bench, pairs, 2, Rule(), 0.02, Progress()).run(shapes)
    (noise,) = noise_by_band(measured).values()
    observed = [each.observed(noise) for each in measured]
    return [(judge(each, 0.02, None).status, len(each.speedups)) for each in observed]


def share_with_a_false_change(unlucky=0.0):
    lists = [simulate_comparison(seed, 1, unlucky) for seed in range(300)]
    return sum(any(standing != "neutral" for standing, _ in each) for each in lists) / len(lists)


@pytest.mark.slow
def test_more_repeats_of_close_calls_remove_most_false_changes(monkeypatch):
    with_them = share_with_a_false_change()
    monkeypatch.setattr(repeats, "_CLOSE_CALL_FACTOR", 1)
    without = share_with_a_false_change()
    assert with_them < 0.08 and without > 3 * with_them


def test_a_clear_change_and_a_quiet_shape_are_not_measured_again():
    assert simulate_comparison(0, 0.8) == [("neutral", 3)] * 42 + [("regressed", 3)] * 6


@pytest.mark.slow
def test_a_small_loss_on_noisy_shapes_is_still_found():
    found = [standing for seed in range(20) for standing, _ in simulate_comparison(seed, 0.94)[42:]]
    assert found.count("regressed") > 0.95 * len(found)


@pytest.mark.slow
def test_more_repeats_find_more_losses_and_fewer_false_ones_among_odd_slow_repeats(monkeypatch):
    def found():
        shapes = [
            standing
            for seed in range(100)
            for standing, _ in simulate_comparison(seed, 0.91, 0.25)[42:]
        ]
        return shapes.count("regressed") / len(shapes)

    found_with, false_with = found(), share_with_a_false_change(0.25)
    monkeypatch.setattr(repeats, "_CLOSE_CALL_FACTOR", 1)
    assert found_with > max(0.6, found() + 0.05)
    assert false_with < share_with_a_false_change(0.25) / 2


@pytest.mark.parametrize(("count", "dropped"), [(1, 0), (8, 0), (9, 1), (12, 2), (100, 39)])
def test_outliers_are_dropped_as_the_sign_tests_tables_allow(count, dropped):
    assert without_outliers(range(count, 0, -1)) == list(range(1 + dropped, 1 + count - dropped))
