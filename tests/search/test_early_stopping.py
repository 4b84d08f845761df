"""Which configs are tried on all of an entry's cases, on a simulated card."""

import json

import pytest

from simulation import DONOR, Card, Simulation

SUGGESTED_US = {0: (100, 100), 1: (50, 50), 2: (70, 30), 3: (80, 80)}
"""Each tile's time in the two layouts. Tile 2 leads with a geometric mean of 45.8."""


def swept(folder, cost, tiles, table=("M=100",), more="", **card):
    """Sweeps these pins in two layouts. Tiles 1 to 3 are suggested."""
    card = Card(
        lambda config, case, stack: cost(config["TILE"], case),
        {"TILE": list(range(tiles))},
        layouts=("first", "second"),
        suggest=lambda shape: [{"TILE": tile} for tile in (1, 2, 3)],
        **card,
    )
    return Simulation(folder, card, {"shapes": dict.fromkeys(table, DONOR)}, more).sweep()


def picked(simulation):
    """The tiles that each pin picked."""
    state = simulation.records.state
    return [[config["TILE"] for config in state.pick(e).candidates] for e in state.entries]


def sweep(folder, times_us, strategy="race"):
    """Returns the simulation, the layouts in which tile 4 had trials, and the tile that won."""

    def cost(tile, case):
        return (SUGGESTED_US | {4: times_us})[tile][case.layout == "second"]

    simulation = swept(folder, cost, 5, more=f'[search]\nstrategy = "{strategy}"')
    trials = [row for row in simulation.rows("coarse") if json.loads(row.config)["TILE"] == 4]
    return simulation, [row.problem.split()[-1] for row in trials], picked(simulation)[0][0]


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


def test_stopped_configs_do_not_take_the_place_of_a_measured_finalist(tmp_path):
    def cost(tile, case):
        if (tile, case.dtype) == (1, "bf16"):
            return "wrong_result"
        times_us = {0: (100, 100), 1: (60, 20), 2: (70, 70), 3: (95, 95)}.get(tile, (110, 110))
        return times_us[case.layout == "second"]

    simulation = swept(tmp_path, cost, 12, dtypes=("fp16", "bf16"))
    assert picked(simulation) == [[2]]


def test_a_config_that_spills_and_is_stopped_on_one_entry_can_win_another(tmp_path):
    def cost(tile, case):
        return (100, 50, 70, 80, 400 if case.m == 100 else 20)[tile]

    def spills(config):
        return 64 * (config["TILE"] == 4)

    simulation = swept(tmp_path, cost, 5, ("M=100", "M=1000"), spills=spills)
    assert picked(simulation) == [[1], [4]]


def test_stopped_configs_show_that_the_launch_does_pass_the_config_on(tmp_path):
    def cost(tile, case):
        return 100 if tile < 4 else 150

    def launches(config):
        return "same" if config["TILE"] < 4 else str(config)

    simulation = swept(tmp_path, cost, 6, more="[search]\nfinalists = 3", launches=launches)
    assert picked(simulation) == [[]]
