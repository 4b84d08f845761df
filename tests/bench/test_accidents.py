"""Failures that are no config's fault, and events that could make a result look too good."""

import pytest

from simulation import DONOR, OTHER, PINS, Card, Simulation, tiles
from tunecamp.errors import CheckError, InputError
from tunecamp.settings import Rule

ONE_PIN = {"shapes": {"M=100": DONOR}}


def donor_fails(status, when, others_us=(300, 300)):
    """A card on which the donor's config takes 100 µs, but fails whenever `when(card)` holds."""

    def cost(config, case, stack):
        return (status if when(card) else 100, *others_us)[config["TILE"]]

    card = Card(cost)
    return card


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ("launch_timeout", "no_better_candidate"),
        ("crashed", "no_better_candidate"),
        ("compile_timeout", "not_measured"),
    ],
)
def test_one_accident_does_not_get_the_donor_replaced_by_something_slower(tmp_path, status, reason):
    card = donor_fails(status, lambda card: len(card.jobs) == 1)
    assert Simulation(tmp_path, card).run().outcome()["M=100"] == (0, reason)


@pytest.mark.parametrize(
    ("status", "expected"),
    [("launch_timeout", (0, "not_measured")), ("wrong_result", (1, "replaces_invalid_donor"))],
)
def test_a_donor_that_passed_the_sweep_is_replaced_only_for_a_wrong_result(
    tmp_path, status, expected
):
    card = donor_fails(
        status, lambda c: (c.jobs[-1][2].stage, c.jobs[-1][2].repeat) == ("confirm", 2), (50, 80)
    )
    assert Simulation(tmp_path, card, ONE_PIN).run().outcome()["M=100"] == expected


def test_a_timeout_under_a_foreign_load_does_not_count(tmp_path):
    def busy(card):
        return len(card.jobs) == 2 and card.now < 5

    card = Card(
        lambda c, *_: "launch_timeout" if busy(card) else (100, 50)[c["TILE"]], {"TILE": [1]}
    )
    card.slowness = lambda card: 3.0 if busy(card) else 1.0
    simulation = Simulation(tmp_path, card, ONE_PIN).run()
    assert simulation.outcome()["M=100"] == (1, "confirmed")
    assert [row.status for row in simulation.rows("coarse")] == ["disturbed", "ok"]


def test_a_replacement_must_have_been_seen_to_work_on_every_stack(tmp_path):
    times = {"main": ("compile_error", 50, 80), "other": (100, "out_of_memory", 80)}
    card = Card(lambda config, case, stack: times[stack][config["TILE"]])
    assert Simulation(tmp_path, card, ONE_PIN, OTHER).run().outcome()["M=100"][0] == 2


@pytest.mark.parametrize("fallback", ["measured", "vote", "inherit"])
def test_no_bucket_keeps_a_config_that_is_wrong_on_some_shape(tmp_path, fallback):
    card = Card(
        lambda c, case, _: "wrong_result" if (c, case.m) == (DONOR, 100) else 100 + c["TILE"] * 20
    )
    rule = f'controls = 24\nfallback = "{fallback}"'
    simulation = Simulation(tmp_path, card, {**PINS, "any": DONOR}, rule=rule).run()
    assert simulation.outcome() == {
        "M=100": (1, "replaces_invalid_donor"),
        "M=1000": (0, "no_better_candidate"),  # It was seen to be right there.
        "any": (1, "replaces_invalid_donor"),
    }
    (note,) = [note for note in simulation.results().emitted().manifest["notes"] if "wrong" in note]
    assert "shapes[M=1000]" in note and "wrong_result for M=100 " in note


def test_a_baseline_reset_while_confirming_leaves_good_records(tmp_path):
    card = Card(slowness=lambda card: 2.0 if len(card.jobs) < 30 else 1.0)
    simulation = Simulation(tmp_path, card).run()
    assert simulation.rows("donor")[0].level in simulation.records.state.void_levels
    assert set(simulation.outcome().values()) == {(1, "confirmed")}


def test_failures_are_tried_again_only_on_request_and_wrong_results_never(tmp_path):
    simulation = Simulation(tmp_path, Card(tiles("compile_error", "wrong_result", "compile_error")))
    for _ in range(2):
        with pytest.raises(CheckError, match="--retry-failed"):
            simulation.sweep()
        simulation.card = Card(tiles(100, 50, 80))
    assert simulation.retry_failed().run().outcome()["M=100"] == (2, "confirmed")


def test_tables_wait_until_every_requested_stack_has_been_measured(tmp_path):
    card = Card(lambda c, case, stack: (100, 50, 80)[c["TILE"]] if stack == "main" else 1 / 0)
    simulation = Simulation(tmp_path, card, more=OTHER)
    with pytest.raises(ZeroDivisionError):
        simulation.run()
    with pytest.raises(InputError, match="missing on stack 'other'"):
        simulation.confirm([]).results().emitted()


def test_tables_wait_for_the_last_controls(tmp_path):
    jobs = len(Simulation(tmp_path / "whole").run().card.jobs)
    simulation = Simulation(tmp_path, Card(stop_after=jobs - 1))
    with pytest.raises(KeyboardInterrupt):
        simulation.run()
    assert simulation.results().next_stage == "confirm"


def test_fewer_repeats_afterwards_do_not_hide_a_bad_one(tmp_path):
    card = Card(
        lambda c, *_: (
            101 if card.jobs[-1][2].repeat == 2 and c != DONOR else (100, 50, 80)[c["TILE"]]
        )
    )
    simulation = Simulation(tmp_path, card, ONE_PIN).run()
    assert simulation.outcome(Rule(controls=24, repeats=2))["M=100"] == (0, "repeat_not_faster")


@pytest.mark.slow
def test_new_comparisons_are_judged_with_new_controls(tmp_path):
    more = "[timing]\nmax_rounds = 8\n[space.sim]\nTILE = [2]"
    simulation = Simulation(tmp_path, table=ONE_PIN, more=more, rule="").run()
    simulation.path.write_text(simulation.path.read_text().replace("[2]", "[1, 2]"))
    simulation.card = Card(noise=0.15)
    assert simulation.run().verdicts()["M=100"].bar > 1.1


@pytest.mark.slow
def test_the_manifest_says_what_limits_its_claims(tmp_path):
    card = Card(dtypes=("fp16", "bf16"), strangers=lambda card: None)
    simulation = Simulation(tmp_path, card, more=f'dtypes = ["fp16"]\n{OTHER}').run()
    simulation.path.write_text(simulation.path.read_text().replace("3.1", "3.2"))
    notes = " ".join(simulation.confirm().results().emitted().manifest["notes"])
    for said in ("not measured in bf16", "other (Triton 3.1", "could not be seen", "controls = 24"):
        assert said in notes


def test_the_frozen_donor_is_never_overwritten(tmp_path):
    results = Simulation(tmp_path).run().results()
    with pytest.raises(InputError, match="frozen tables"):
        results.write_tables(results.records.folder / "donor")


@pytest.mark.parametrize("budget_s", [None, 100])
def test_retrying_a_donors_failure_undoes_the_picks_that_were_made_around_it(tmp_path, budget_s):
    simulation = Simulation(tmp_path, Card(tiles("crashed", 200, 300))).sweep(budget_s)
    simulation.card = Card(tiles(100, 200, 300))
    with pytest.raises(InputError, match="failures to try again"):
        simulation.retry_failed().confirm()
    assert simulation.sweep(budget_s).confirm().outcome()["M=100"] == (0, "no_better_candidate")


@pytest.mark.parametrize("stage", ["pilot", "confirm"])
@pytest.mark.parametrize("status", ["wrong_result", "crashed"])
def test_a_config_that_is_unsafe_as_a_donor_is_no_other_entrys_candidate(tmp_path, status, stage):
    """TILE=1 is the donor of one pin, and the candidate of the other."""

    def cost(config, case, stack):
        if (config["TILE"], case.m, card.jobs[-1][2].stage) == (1, 1000, stage):
            return status
        return {100: (100, 50, 80), 1000: (100, 80, 50)}[case.m][config["TILE"]]

    card = Card(cost)
    simulation = Simulation(tmp_path, card, {"shapes": {"M=100": DONOR, "M=1000": {"TILE": 1}}})
    assert simulation.run().outcome()["M=100"] == (0, "unsafe_on_other_shape")
    assert simulation.results().next_stage == "emit-tables"


def test_a_config_that_is_wrong_as_a_donor_in_the_search_is_not_picked_elsewhere(tmp_path):
    def cost(config, case, stack):
        if (config["TILE"], case.m, card.jobs[-1][2].stage) == (1, 1000, "coarse"):
            return "wrong_result"
        return {100: (100, 50, 80), 1000: (100, 80, 50)}[case.m][config["TILE"]]

    card = Card(cost)
    simulation = Simulation(tmp_path, card, {"shapes": {"M=100": DONOR, "M=1000": {"TILE": 1}}})
    assert simulation.run().outcome()["M=100"] == (2, "confirmed")


def test_a_campaign_whose_only_dtype_the_device_cannot_run_is_told_so(tmp_path):
    card = Card(dtypes=("bf16",), backend="cpu")
    with pytest.raises(InputError, match="this device cannot run bf16"):
        Simulation(tmp_path, card).sweep()


def test_a_campaign_with_nothing_to_measure_is_refused(tmp_path):
    simulation = Simulation(tmp_path, Card(), {"M_LEQ_3": DONOR})
    with pytest.raises(InputError, match="no entry can be measured"):
        simulation.sweep()
    assert simulation.card.jobs == []


def test_a_sweep_in_which_nothing_could_be_measured_fails(tmp_path):
    simulation = Simulation(tmp_path, Card(tiles(*["out_of_memory"] * 3)))
    with pytest.raises(CheckError, match=r"Nothing could be measured.*out_of_memory"):
        simulation.sweep()
