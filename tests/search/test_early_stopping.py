"""Which configs are tried on all of an entry's cases, on a simulated card."""

import json

import pytest

from simulation import DONOR, Card, Simulation

SUGGESTED_US = {0: (100, 100), 1: (50, 50), 2: (70, 30), 3: (80, 80)}
"""Each tile's time in the two layouts. Tile 2 leads with a geometric mean of 45.8."""


def sweep(folder, times_us, strategy="race"):
    """Returns the simulation, the layouts in which tile 4 had trials, and the tile that won."""
    layouts = ("first", "second")
    card = Card(
        lambda config, case, stack: (SUGGESTED_US | {4: times_us})[config["TILE"]][
            layouts.index(case.layout)
        ],
        {"TILE": list(range(5))},
        layouts=layouts,
        suggest=lambda shape: [{"TILE": tile} for tile in (1, 2, 3)],
    )
    more = f'[search]\nstrategy = "{strategy}"'
    simulation = Simulation(folder, card, {"shapes": {"M=100": DONOR}}, more).sweep()
    state = simulation.records.state
    trials = [row for row in simulation.rows("coarse") if json.loads(row.config)["TILE"] == 4]
    tried = [row.problem.split()[-1] for row in trials]
    return simulation, tried, state.pick(state.entries[0]).candidates[0]["TILE"]


def test_a_config_that_cannot_catch_up_is_tried_on_half_of_the_cases(tmp_path):
    assert sweep(tmp_path, (90, 90))[1:] == (["first"], 2)


def test_a_config_that_trails_the_leader_but_could_catch_up_is_tried_once_on_each(tmp_path):
    assert sweep(tmp_path, (72, 20))[1:] == (["first", "second"], 4)


def test_an_exhaustive_search_stops_nothing(tmp_path):
    assert sweep(tmp_path, (90, 10), "exhaustive")[1:] == (["first", "second"], 4)


@pytest.mark.parametrize("times_us", [(90, 90), (72, 20), ("crashed", 20)])
def test_sweeping_again_measures_nothing(tmp_path, times_us):
    simulation = sweep(tmp_path, times_us)[0]
    before = len(simulation.card.jobs)
    assert len(simulation.sweep().card.jobs) == before
