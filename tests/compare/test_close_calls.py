"""Shapes that are much noisier than their latency band, on simulated times."""

import random
from types import SimpleNamespace

import pytest

from tunecamp.bench.interface import Job
from tunecamp.compare.contest import Contest, Pairing
from tunecamp.compare.standing import judge
from tunecamp.compare.tally import noise_by_band
from tunecamp.judge.stats import without_strays
from tunecamp.progress import Progress
from tunecamp.settings import Rule

SIGMAS = [0.002] * 42 + [0.02] * 6


def contest(seed, speedup, unlucky=0.0):
    """The standing and the count of repeats of each shape. The noisy ones have that speed-up, and
    in an `unlucky` share of their repeats each arm takes 1.3 times as long."""
    chance = random.Random(seed)

    def answers(meter, setup, jobs):
        for job in jobs:
            sigma = SIGMAS[job.case.index]
            gain = chance.lognormvariate(0, sigma)
            gain *= speedup if job.stage == "confirm" and sigma > 0.01 else 1
            if unlucky and sigma > 0.01:
                gain *= 1.3 ** ((chance.random() < unlucky) - (chance.random() < unlucky))
            times = {"time_us": 50, "donor_time_us": 50 * gain}
            samples = {"samples_us": [50] * 2, "donor_samples_us": [50 * gain] * 2}
            yield SimpleNamespace(status="ok", donor_status="ok", **times, **samples)

    duel = SimpleNamespace(job=lambda stage, e, *_: Job(stage, "family", e, {}), compiled=iter)
    trials = [
        SimpleNamespace(
            name=str(index),
            fields={},
            listed=SimpleNamespace(label=None, count=1),
            entrants=dict.fromkeys(
                ["baseline", "candidate"], SimpleNamespace(index=index, config={})
            ),
            refusals={},
        )
        for index in range(len(SIGMAS))
    ]
    pairings = dict.fromkeys(["control", "candidate"], Pairing(duel, None, ""))
    ledger = SimpleNamespace(answers=answers)
    tallies = Contest(pairings, 2, Rule(), 0.02, ledger, Progress()).run(trials, lambda: None)
    (noise,) = noise_by_band(tallies).values()
    observed = [tally.observed(noise) for tally in tallies]
    return [(judge(each, 0.02, None).standing, len(each.speedups)) for each in observed]


def share_with_a_false_change(unlucky=0.0):
    lists = [contest(seed, 1, unlucky) for seed in range(300)]
    return sum(any(standing != "neutral" for standing, _ in each) for each in lists) / len(lists)


def test_more_repeats_of_close_calls_remove_most_false_changes(monkeypatch):
    with_them = share_with_a_false_change()
    monkeypatch.setattr(Contest, "_settle_close_calls", lambda *_: None)
    without = share_with_a_false_change()
    print(with_them, without)
    assert with_them < 0.08 and without > 3 * with_them


def test_a_clear_change_and_a_quiet_shape_are_not_measured_again():
    assert contest(0, 0.8) == [("neutral", 3)] * 42 + [("regressed", 3)] * 6


def test_a_small_loss_on_noisy_shapes_is_still_found():
    found = [standing for seed in range(20) for standing, _ in contest(seed, 0.94)[42:]]
    assert found.count("regressed") > 0.95 * len(found)


def test_more_repeats_find_more_losses_and_fewer_false_ones_among_odd_slow_repeats(monkeypatch):
    def found():
        shapes = [standing for seed in range(100) for standing, _ in contest(seed, 0.91, 0.25)[42:]]
        return shapes.count("regressed") / len(shapes)

    found_with, false_with = found(), share_with_a_false_change(0.25)
    monkeypatch.setattr(Contest, "_settle_close_calls", lambda *_: None)
    assert found_with > max(0.6, found() + 0.05)
    assert false_with < share_with_a_false_change(0.25) / 2


@pytest.mark.parametrize(("count", "spared"), [(1, 0), (8, 0), (9, 1), (12, 2), (100, 39)])
def test_strays_are_spared_as_the_sign_tests_tables_allow(count, spared):
    assert without_strays(range(count, 0, -1)) == list(range(1 + spared, 1 + count - spared))
