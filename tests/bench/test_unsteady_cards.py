"""The real guard, on simulated cards that drift, have two speeds, or run another process."""

import pytest

from simulation import DONOR, Card, Simulation, tiles
from tunecamp.bench.guard import Level
from tunecamp.errors import MachineError
from tunecamp.jobs import Reading, Sensed

BOTH_CONFIRMED = {"M=100": (1, "confirmed"), "M=1000": (1, "confirmed")}


def during(first_job, seconds, value, otherwise):
    """A function of the card that gives `value` for `seconds` from the start of that job."""
    began = []

    def read(card):
        if len(card.jobs) >= first_job and not began:
            began.append(card.now)
        return value if began and card.now < began[0] + seconds else otherwise

    return read


def test_15_percent_drift_does_not_hide_a_best_config_that_comes_last(tmp_path):
    order = []

    def cost(config, case, stack):
        if config != DONOR and config["TILE"] not in order:
            order.append(config["TILE"])
        return 150 if config == DONOR else 100 if order.index(config["TILE"]) == 39 else 108

    card = Card(
        cost, {"TILE": list(range(41))}, slowness=lambda c: 1 + 0.15 * min(1, len(c.jobs) / 41)
    )
    more = '[search]\nstrategy = "exhaustive"'
    simulation = Simulation(tmp_path, card, {"shapes": {"M=100": DONOR}}, more).run()
    assert simulation.outcome()["M=100"] == (order[-1], "confirmed")
    assert max(row.quiet for row in simulation.rows("coarse")) == pytest.approx(1.15, abs=0.01)


@pytest.mark.parametrize(("seconds", "reported"), [(0.05, False), (5, True)])
def test_a_disturbance_costs_little_more_than_it_lasts_and_only_a_long_one_is_reported(
    tmp_path, seconds, reported
):
    quiet, card = Card(), Card(slowness=during(4, seconds, 3.0, 1.0))
    Simulation(tmp_path / "quiet", quiet).sweep()
    simulation = Simulation(tmp_path / "disturbed", card).sweep()
    assert "disturbed" in {row.status for row in simulation.rows()}
    assert card.now - quiet.now < 1.2 * seconds + 0.1
    assert ("Waiting for it" in simulation.notes.said) == reported


@pytest.mark.parametrize(("strangers", "said"), [(0, "and alone"), (None, "second idle mode")])
def test_a_bimodal_card_that_starts_slow_finishes_with_the_right_winner(tmp_path, strangers, said):
    def slowness(card):
        return 57 / 27.9 if len(card.jobs) < 5 or 20 <= len(card.jobs) % 30 < 26 else 1.0

    simulation = Simulation(
        tmp_path, Card(slowness=slowness, strangers=lambda card: strangers)
    ).run()
    assert simulation.outcome() == BOTH_CONFIRMED
    assert "baseline was taken on a slow machine" in simulation.notes.said
    assert simulation.notes.said.count(said) == 1
    rows, void = simulation.rows(), simulation.records.state.void_levels
    assert void == [rows[0].level]
    counted = simulation.records.rows(["donor", "coarse", "final", "control", "confirm"])
    assert {r.key for r in rows if r.level in void and r.status == "ok"} <= {r.key for r in counted}
    assert {round(row.baseline_us) for row in counted} == {100, 204}
    for row in counted:
        true_us = tiles(100, 50, 80)({"TILE": int(row.config[-2])}, None, None)
        assert row.time_us == pytest.approx(true_us * row.baseline_us / 100, rel=0.02)


def test_a_passing_load_is_waited_out_and_the_job_is_measured_again(tmp_path):
    card = Card(slowness=during(6, 20, 3.0, 1.0), strangers=during(6, 20, 1, 0))
    simulation = Simulation(tmp_path, card).run()
    assert simulation.outcome() == BOTH_CONFIRMED
    (disturbed,) = [row for row in simulation.rows() if row.status == "disturbed"]
    assert (disturbed.quiet, disturbed.other_processes) == (3.0, 1)
    assert [row.quiet for row in simulation.records.rows([]) if row.key == disturbed.key] == [1.0]


@pytest.mark.parametrize("strangers", [1, None])
def test_a_lasting_load_is_exit_3_and_the_command_resumes_after_it(tmp_path, strangers):
    """Without sensors, a card that is three times slower is not taken to be in an idle mode."""
    card = Card(slowness=during(6, 500, 3.0, 1.0), strangers=during(6, 500, strangers, 0))
    simulation = Simulation(tmp_path, card)
    with pytest.raises(MachineError, match="not quiet") as caught:
        simulation.sweep()
    assert caught.value.exit_code == 3
    assert 60 <= card.now < 65
    assert "sweep" in simulation.records.state.seconds
    card.now += 1000
    assert simulation.run().outcome() == BOTH_CONFIRMED
    assert len(simulation.rows("donor")) == 2


def test_a_card_that_works_while_we_rest_is_busy_even_if_no_process_can_be_seen(tmp_path):
    slowness, utilisation = during(6, 500, 2.0, 1.0), during(6, 500, 100, 0)
    card = Card(slowness=slowness, strangers=lambda card: None, utilisation=utilisation)
    with pytest.raises(MachineError, match="not quiet"):
        Simulation(tmp_path, card).sweep()


def test_a_slowdown_that_ends_as_the_patience_does_is_no_reason_to_give_up(tmp_path):
    waited_out, more_readings = during(6, 60, 3.0, None), iter([3.0] * 8)

    def slowness(card):
        return 1.0 if len(card.jobs) < 6 else waited_out(card) or next(more_readings, 1.0)

    simulation = Simulation(tmp_path, Card(slowness=slowness)).run()
    assert simulation.outcome() == BOTH_CONFIRMED
    assert {round(row.baseline_us) for row in simulation.rows()} == {100}


def test_a_load_that_is_there_from_the_start_never_becomes_the_baseline(tmp_path):
    simulation = Simulation(tmp_path, Card(slowness=lambda card: 3.0, strangers=lambda card: 1))
    with pytest.raises(MachineError, match="Another process keeps it 100% busy"):
        simulation.sweep()
    assert simulation.rows() == []


@pytest.mark.parametrize(
    ("sensed", "quiet"),
    [
        (Sensed(1200, ["power_cap"], 0), True),
        (Sensed(1200, ["power_cap"], 1), False),
        (Sensed(1200, ["thermal"], 0), False),
        (Sensed(1980, ["power_cap"], 0), False),
    ],
)
def test_the_cards_own_power_cap_is_not_a_busy_machine(sensed, quiet):
    assert Level(100.0, 1980, provisional=True).holds(Reading(165.0, sensed)) is quiet
