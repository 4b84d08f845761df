"""The sweep's own work is linear. It is counted in Python calls, which no other load can change."""

import cProfile
import pstats

import pytest

from simulation import Card, Simulation
from tunecamp.jobs import Case
from tunecamp.search.similar import most_similar


def calls_per_job(folder, entries, values, strategy):
    card = Card(lambda config, *_: 100 / (1 + config["TILE"]), {"TILE": list(range(values))})
    table = {"shapes": {f"M={100 + n}": {"TILE": 0} for n in range(entries)}}
    simulation = Simulation(folder, card, table, f'[search]\nstrategy = "{strategy}"')
    with cProfile.Profile() as profiler:
        simulation.sweep()
    return pstats.Stats(profiler).total_calls / len(card.jobs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("small", "large"),
    [((30, 2, "race"), (240, 2, "race")), ((1, 100, "exhaustive"), (1, 800, "exhaustive"))],
)
def test_a_larger_sweep_does_no_more_for_each_job(tmp_path, small, large):
    calls_per_job(tmp_path / "imports", 2, 2, "race")
    each_of_few = calls_per_job(tmp_path / "small", *small)
    assert calls_per_job(tmp_path / "large", *large) < 1.1 * each_of_few


def test_similar_entries_share_a_layout_and_are_nearest_in_the_ratios_of_their_sizes():
    def entry(m, n, *layouts):
        return [Case({"M": m, "N": n}, "fp16", each, "", m, [], 0, 0, 0) for each in layouts]

    entries = [
        entry(100, 8, "a"),
        entry(40, 8, "a"),
        entry(200, 8, "a", "b"),
        entry(100, 64, "a"),
        entry(101, 8, "b"),
        entry(100, 8, "c"),
    ]
    assert most_similar(entries, 2) == [[2, 1], [0, 2], [4, 0], [0, 2], [2], []]
