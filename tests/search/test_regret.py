"""The searches, replayed on an exhaustive sweep of conv_1x1 that was measured on an H100."""

import statistics
from pathlib import Path

import pytest

from tunecamp.campaign.replay import replay, replays
from tunecamp.settings import Search
from tunecamp.store.records import Records

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep():
    return Records(Path(__file__).parents[2] / "records/exhaustive-1x1")


@pytest.mark.parametrize("noise", [0, 0.005])
def test_the_default_search_is_within_1_per_cent_of_the_best_and_5_on_its_worst_shape(sweep, noise):
    races = list(replays(sweep, [Search(seed=seed) for seed in range(3)], noise))
    for race in races:
        assert (len(race.regrets), race.stored_trials) == (21, 15_798)
        assert 1 < race.geomean < 1.01
        assert race.trials < race.stored_trials / 16 and race.configs < 240
    assert statistics.median(max(race.regrets.values()) for race in races) < 1.05


def test_the_protocol_strategy_is_over_3_per_cent_from_the_best(sweep):
    assert replay(sweep, Search("protocol")).geomean > 1.03
