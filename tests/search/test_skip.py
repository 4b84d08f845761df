"""A family's `skip` is obeyed on each shape separately. The timings are simulated."""

import pytest

from simulation import DONOR, OTHER, PINS, Card, Simulation, tiles

STRATEGIES = ["race", "protocol", "exhaustive", "budget"]


def sweep_and_confirm(folder, card, strategy, table=PINS, rule="controls = 24"):
    more = OTHER if strategy == "budget" else f'{OTHER}[search]\nstrategy = "{strategy}"'
    simulation = Simulation(folder, card, table, more, rule)
    return simulation.sweep(60 if strategy == "budget" else None).confirm()


def launched_at(simulation, tile):
    """The values of M at which the config with this tile ran."""
    return {job.case.m for _, _, job in simulation.card.jobs if job.config["TILE"] == tile}


def only_small(config, shape):
    return "the tile is too small" if config["TILE"] == 1 and shape["M"] > 500 else None


def crashing_where_skipped(config, case, stack):
    return "crashed" if only_small(config, case.shape) else (100, 50, 80)[config["TILE"]]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_candidate_is_not_launched_where_it_is_skipped_and_still_ships_elsewhere(
    tmp_path, strategy
):
    simulation = sweep_and_confirm(
        tmp_path, Card(crashing_where_skipped, skip=only_small), strategy
    )
    assert simulation.outcome() == {"M=100": (1, "confirmed"), "M=1000": (2, "confirmed")}
    assert launched_at(simulation, 1) == {100}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_bucket_takes_no_config_that_any_of_its_measured_shapes_skips(tmp_path, strategy):
    table = {**PINS, "M_LEQ_256": DONOR, "any": DONOR}
    simulation = sweep_and_confirm(tmp_path, Card(skip=only_small), strategy, table)
    outcome = simulation.outcome()
    assert (outcome["M_LEQ_256"], outcome["any"]) == ((1, "confirmed"), (2, "confirmed"))
    assert max(launched_at(simulation, 1)) <= 500


def test_a_vote_cannot_give_a_bucket_a_config_that_its_shapes_skip(tmp_path):
    table = {"shapes": {"M=100": DONOR, "M=200": DONOR}, "any": DONOR}
    card = Card(skip=lambda config, shape: config["TILE"] and shape["M"] > 200 and "too small")
    rule = 'controls = 24\nfallback = "vote"\nmin_votes = 2'
    verdict = sweep_and_confirm(tmp_path, card, "race", table, rule).verdicts()["any"]
    assert (verdict.status, verdict.config) == ("inherited", DONOR)
    assert verdict.detail.endswith("`skip` rules their config out here: too small")


def test_a_skipped_donor_is_measured_and_may_be_inherited(tmp_path):
    card = Card(tiles(50, 100, 100), skip=lambda config, shape: config == DONOR and "not this")
    simulation = sweep_and_confirm(tmp_path, card, "race")
    assert simulation.outcome()["M=100"] == (0, "no_better_candidate")
    assert launched_at(simulation, 0) == {100, 1000}


def test_a_donor_that_fails_where_it_is_skipped_may_still_be_another_pins_candidate(tmp_path):
    table = {"shapes": {"M=100": DONOR, "M=1000": {"TILE": 1}}}
    simulation = sweep_and_confirm(
        tmp_path, Card(crashing_where_skipped, skip=only_small), "race", table
    )
    assert simulation.outcome() == {
        "M=100": (1, "confirmed"),
        "M=1000": (2, "replaces_invalid_donor"),
    }


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_when_skip_rules_everything_out_its_reason_is_given(tmp_path, strategy):
    card = Card(skip=lambda config, shape: "K must divide by 64")
    simulation = sweep_and_confirm(tmp_path, card, strategy)
    detail = simulation.verdicts()["M=100"].detail
    assert detail == "the family's `skip` rules out every other config: K must divide by 64"
    assert launched_at(simulation, 1) == launched_at(simulation, 2) == set()
