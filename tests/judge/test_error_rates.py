"""How often each rule accepts, on simulated noise shaped like a consumer RDNA3 card's.

Its controls strayed from 1.0 by up to 1.049, 1.235 and 1.118 nine times in ten, by latency band,
with tails like those of Student's t with two degrees of freedom. One ratio in a hundred is also
hit by an outlier of up to 6×, either way. `pytest -s` prints the table in docs/method.md.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tunecamp.judge.noise import Noise
from tunecamp.judge.rule import Series, failed_conditions
from tunecamp.judge.stats import interval
from tunecamp.settings import Rule

pytestmark = pytest.mark.slow

BAND_P90 = (1.049, 1.235, 1.118)
CANDIDATES = 20_000
PER_CAMPAIGN = 50
GAINS = (1.0, 1.1, 1.2, 1.5)


def ratios(chance, p90, size):
    logs = chance.standard_t(2, size) * np.log(p90) / stats.t.ppf(0.95, 2)
    outliers = np.log(chance.uniform(1, 6, size)) * chance.choice([-1, 1], size)
    return np.exp(logs + outliers * (chance.random(size) < 0.01))


def candidates(true_gain):
    """Three independent repeats each. Every few candidates are a campaign with its own controls."""
    chance = np.random.default_rng(0)
    for campaign in range(CANDIDATES // PER_CAMPAIGN):
        p90 = BAND_P90[campaign % 3]
        noise = Noise.of(ratios(chance, p90, Rule().controls).tolist())
        for gains in (true_gain * ratios(chance, p90, (PER_CAMPAIGN, 3))).tolist():
            yield Series("main", "case", True, gains, noise)


@cache
def accepted(true_gain):
    counts = np.zeros(3)
    rules = Rule("strict"), Rule("plain")
    for series in candidates(true_gain):
        counts += [
            *(not failed_conditions([series], rule) for rule in rules),
            series.gains[0] > 1.05,
        ]
    return dict(
        zip(
            ("`strict`", "`plain`", "best of one run, above 1.05"), counts / CANDIDATES, strict=True
        )
    )


def test_the_noise_has_the_cards_percentiles():
    for p90 in BAND_P90:
        logs = np.log(ratios(np.random.default_rng(1), p90, 200_000))
        assert np.quantile(abs(logs), 0.9) == pytest.approx(np.log(p90), rel=0.07)


def test_equal_candidates_are_hardly_ever_accepted():
    assert accepted(1.0)["`strict`"] <= 0.005


def test_candidates_half_as_fast_again_are_nearly_always_accepted():
    assert accepted(1.5)["`strict`"] >= 0.9


def test_the_manual_gives_these_figures():
    table = "\n".join(
        f"| {rule} | {' | '.join(f'{accepted(gain)[rule]:.2%}' for gain in GAINS)} |"
        for rule in accepted(1.0)
    )
    print(table)
    assert table in (Path(__file__).parents[2] / "docs/method.md").read_text(encoding="utf-8")


def test_intervals_contain_the_true_gain_as_often_as_they_say():
    ends = [interval(series.gains, series.noise.p95) for series in list(candidates(1.2))[:3000]]
    assert 0.95 <= np.mean([low <= 1.2 <= high for low, high in ends]) < 1
