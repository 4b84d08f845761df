"""The searches, replayed on an exhaustive sweep of conv_1x1 that was measured on an H200."""

from pathlib import Path

import pytest

from tunecamp.campaign.replay import replay
from tunecamp.settings import Search
from tunecamp.store.records import Records

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep():
    return Records(Path(__file__).parents[2] / "records/exhaustive-1x1")


@pytest.mark.parametrize("seed", range(3))
def test_the_default_search_is_within_3_per_cent_of_the_best_on_a_twentieth_of_the_trials(
    sweep, seed
):
    race = replay(sweep, Search(seed=seed))
    assert (len(race.regrets), race.stored_trials) == (21, 11_473)
    assert 1 < race.geomean < 1.03
    assert race.trials < race.stored_trials / 20


def test_the_protocol_strategy_is_over_3_per_cent_from_the_best(sweep):
    assert replay(sweep, Search("protocol")).geomean > 1.03
