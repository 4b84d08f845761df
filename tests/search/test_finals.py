"""Which finalists get full rounds, on a simulated card."""

import json

import pytest

from simulation import DONOR, Card, Simulation

TIMES_US = (100, 50, 51, 60, 110)


def two_alike(config):
    """The hash of a config's launches, which is the same for the tiles 1 and 2."""
    return "same" if config["TILE"] in (1, 2) else str(config)


def run_finals(folder, cost=lambda tile, case, in_finals: TIMES_US[tile], strategy="race", **card):
    """Sweeps one pin, and returns the tiles that ran in the finals and the tile that won."""

    def timed(config, case, stack):
        return cost(config["TILE"], case, device.jobs[-1][2].stage == "final")

    device = Card(timed, {"TILE": list(range(len(TIMES_US)))}, **card)
    more = f'[search]\nstrategy = "{strategy}"'
    simulation = Simulation(folder, device, {"shapes": {"M=100": DONOR}}, more).sweep()
    state = simulation.records.state
    ran = {json.loads(row.config)["TILE"] for row in simulation.rows("final")}
    return ran, state.pick(state.entries[0]).candidates[0]["TILE"]


@pytest.mark.parametrize("dtypes", [("fp16",), ("fp16", "bf16")])
def test_the_race_does_not_run_finalists_that_trail_clearly(tmp_path, dtypes):
    assert run_finals(tmp_path, dtypes=dtypes) == ({1, 2}, 1)


@pytest.mark.parametrize(
    ("second_us", "dtypes", "outcome"),
    [
        (49, ("fp16",), ({1}, 1)),
        (40, ("fp16",), ({2}, 2)),
        (49, ("fp16", "fp32"), ({1, 2, 3, 4}, 1)),
    ],
)
def test_finalists_with_the_same_launches_run_once_unless_other_work_sets_them_apart(
    tmp_path, second_us, dtypes, outcome
):
    def cost(tile, case, in_finals):
        return second_us if tile == 2 else TIMES_US[tile]

    assert run_finals(tmp_path, cost, launches=two_alike, dtypes=dtypes) == outcome


def test_a_duplicate_runs_when_the_finalist_that_stood_for_it_fails(tmp_path):
    def cost(tile, case, in_finals):
        return "launch_error" if in_finals and tile == 1 else TIMES_US[tile]

    assert run_finals(tmp_path, cost, launches=two_alike)[1] == 2


def test_the_same_launches_at_a_nearest_m_key_say_nothing_of_its_other_sizes(tmp_path):
    times_us = {100: (100, 50, 50), 80: (100, 120, 60)}
    card = Card(lambda config, case, stack: times_us[case.m][config["TILE"]], launches=two_alike)
    (tmp_path / "shapes.json").write_text('[{"M": 80}]')
    state = (
        Simulation(tmp_path, card, {"100": DONOR}, 'shapes = "shapes.json"').sweep().records.state
    )
    assert state.pick(state.entries[0]).candidates == [{"TILE": 2}]


@pytest.mark.parametrize("strategy", ["protocol", "exhaustive"])
def test_other_strategies_run_every_finalist(tmp_path, strategy):
    assert run_finals(tmp_path, strategy=strategy) == ({1, 2, 3, 4}, 1)


@pytest.mark.parametrize(("leaders", "ran"), [(70, {1, 2, 3}), ("wrong_result", {1, 2, 3, 4})])
def test_a_trailing_finalist_runs_when_the_leaders_do_worse_than_in_trials(tmp_path, leaders, ran):
    def cost(tile, case, in_finals):
        return leaders if in_finals and tile in (1, 2) else TIMES_US[tile]

    assert run_finals(tmp_path, cost) == (ran, 3)


def test_a_trailing_finalist_runs_when_the_leaders_lose_in_another_dtype(tmp_path):
    def cost(tile, case, in_finals):
        if tile in (1, 2):
            return 120 if case.dtype == "bf16" else 10
        return TIMES_US[tile]

    assert run_finals(tmp_path, cost, dtypes=("fp16", "bf16")) == ({1, 2, 3}, 3)


def test_every_finalist_runs_when_the_dtypes_differ_in_width(tmp_path):
    def cost(tile, case, in_finals):
        return 10 if (tile, case.dtype) == (3, "fp32") else TIMES_US[tile]

    assert run_finals(tmp_path, cost, dtypes=("fp16", "fp32")) == ({1, 2, 3, 4}, 3)


def test_on_a_noisy_card_a_trial_rules_out_less(tmp_path):
    assert 3 in run_finals(tmp_path, noise=0.08)[0]


def test_a_trailing_finalist_runs_when_its_leader_is_wrong_for_another_entry(tmp_path):
    def cost(config, case, stack):
        tile = config["TILE"]
        if case.m == 100:
            return (100, 50, 90, 60)[tile]
        if case.dtype == "bf16" and tile in (1, 2):
            return "wrong_result"
        return (100, 60, 50, 90)[tile]

    card = Card(cost, {"TILE": [0, 1, 2, 3]}, dtypes=("fp16", "bf16"))
    assert Simulation(tmp_path, card).run().outcome()["M=100"] == (3, "confirmed")


@pytest.mark.parametrize("found_beside", [1, 2])
def test_all_run_and_are_ranked_alike_once_the_finals_find_the_donor_wrong(tmp_path, found_beside):
    def cost(config, case, stack):
        job, tile = card.jobs[-1][2], config["TILE"]
        if job.stage == "final" and (tile, job.config["TILE"]) == (0, found_beside):
            return "wrong_result"
        return 70 if job.stage == "final" and tile == 1 else (100, 50, 60, 90)[tile]

    card = Card(cost, {"TILE": [0, 1, 2, 3]})
    state = Simulation(tmp_path, card, {"shapes": {"M=100": DONOR}}).sweep().records.state
    assert [config["TILE"] for config in state.pick(state.entries[0]).candidates] == [2, 1, 3]


@pytest.mark.parametrize(("third_us", "candidates"), [(90, [{"TILE": 3}]), (101, [])])
def test_finalists_that_lose_beside_a_nearest_m_key_make_way_and_never_win(
    tmp_path, third_us, candidates
):
    times_us = {100: (100, 50, 51, 70, 99), 80: (100, 120, 101, third_us, 100)}
    card = Card(
        lambda config, case, stack: times_us[case.m][config["TILE"]], {"TILE": [0, 1, 2, 3, 4]}
    )
    (tmp_path / "shapes.json").write_text('[{"M": 80}]')
    more = 'shapes = "shapes.json"\n[search]\nfinalists = 2'
    simulation = Simulation(tmp_path, card, {"100": DONOR}, more).sweep()
    state = simulation.records.state
    assert {row.m for row in simulation.rows("coarse")} == {100}
    pick = state.pick(state.entries[0])
    assert pick.candidates == candidates
    assert ("lost on another case" in pick.remark) == (not candidates)
