"""Buckets and `any` on a simulated card."""

from dataclasses import replace

from simulation import DONOR, PINS, Card, Simulation
from tunecamp.settings import Rule

TABLE = {**PINS, "M_LEQ_512": DONOR, "M_LEQ_500": DONOR, "any": DONOR}
VOTERS = {
    "shapes": {f"M={m}": DONOR for m in (100, 200, 300, 1000)},
    "M_LEQ_512": DONOR,
    "any": DONOR,
}
VOTE = Rule(controls=24, fallback="vote")


def test_a_bucket_is_chosen_on_some_shapes_and_accepted_on_others(tmp_path):
    card = Card(lambda c, case, _: ((100, 50, 80) if case.m <= 512 else (100, 80, 50))[c["TILE"]])
    simulation = Simulation(tmp_path, card, TABLE).run()
    outcome = simulation.outcome()
    assert (outcome["M_LEQ_512"], outcome["any"]) == ((1, "confirmed"), (2, "confirmed"))
    assert outcome["M_LEQ_500"] == (0, "not_measured")
    searched = {row.problem for row in simulation.rows("coarse", "final")}
    for name, in_range in (("M_LEQ_512", lambda m: m <= 512), ("any", lambda m: m > 512)):
        verdict = simulation.verdicts()[name]
        chosen, held_out = verdict.entry.choose, verdict.entry.hold
        assert len(chosen) == len(held_out) == 3
        assert all(in_range(case.m) and case.m not in (100, 1000) for case in chosen + held_out)
        assert searched.isdisjoint(verdict.evidence()["held_out"])
        assert verdict.worst.gain == min(case.gain for case in verdict.cases)


def test_one_held_out_shape_that_regresses_keeps_the_donor(tmp_path):
    simulation = Simulation(tmp_path, table=TABLE).sweep()
    unlucky = simulation.verdicts()["any"].entry.hold[1]
    simulation.card.cost = lambda c, case, _: (100, 110 if case == unlucky else 50, 80)[c["TILE"]]
    verdict = simulation.confirm().verdicts()["any"]
    assert (verdict.status, verdict.reason) == ("inherited", "regresses_in_other_case")
    assert verdict.worst.case == unlucky.id


def test_the_users_unpinned_shapes_are_preferred_to_variations(tmp_path):
    mine = [1000, 600, 700, 800, 900, 1100, 1200]
    (tmp_path / "mine.txt").write_text("".join(f"M={m}\n" for m in mine))
    entry = (
        Simulation(tmp_path, table=TABLE, more='shapes = ["mine.txt"]')
        .sweep()
        .verdicts()["any"]
        .entry
    )
    assert [case.m for case in entry.choose] == [600, 800, 1100]
    assert [case.m for case in entry.hold] == [700, 900, 1200]


def test_a_range_with_too_few_shapes_is_not_measured(tmp_path):
    verdict = Simulation(tmp_path, table={**PINS, "M_LEQ_4": DONOR}).run().verdicts()["M_LEQ_4"]
    assert verdict.reason == "not_measured"
    assert "4 shapes that reach it were found, and 6 are needed" in verdict.detail


def test_an_open_ended_entry_gets_no_config_that_cannot_launch_at_larger_m(tmp_path):
    card = Card(grid_limit=lambda config, case: config["TILE"] == 1 and case.m > 65535)
    simulation = Simulation(tmp_path, card, VOTERS).run()
    assert simulation.outcome()["M_LEQ_512"] == (1, "confirmed")
    assert simulation.outcome()["any"] == (2, "confirmed")
    assert simulation.outcome(VOTE)["any"] == (0, "invalid")


def test_a_vote_needs_a_majority_and_its_minimum_count(tmp_path):
    card = Card(lambda c, case, _: ((100, 50, 80) if case.m != 300 else (100, 80, 50))[c["TILE"]])
    simulation = Simulation(tmp_path, card, VOTERS, rule='controls = 24\nfallback = "vote"').run()
    assert simulation.outcome()["any"] == (1, "voted")
    assert len(simulation.verdicts()["any"].voters) == 3
    assert simulation.outcome()["M_LEQ_512"] == (0, "too_few_votes")
    assert simulation.outcome(replace(VOTE, min_votes=2))["M_LEQ_512"] == (1, "voted")
    assert simulation.outcome(replace(VOTE, fallback="inherit"))["any"] == (0, "inherit_by_rule")
    assert simulation.outcome(replace(VOTE, fallback="measured"))["any"] == (0, "not_measured")


def test_a_vote_must_have_been_measured_in_every_dtype_that_reaches_the_bucket(tmp_path):
    card = Card(
        lambda c, case, _: 50 if (c["TILE"], case.dtype) == (1, "fp16") else 100,
        dtypes=("fp16", "bf16"),
    )
    table = {**VOTERS, "shapes_bf16": VOTERS["shapes"]}
    verdict = Simulation(tmp_path, card, table).run().verdicts(VOTE)["any"]
    assert verdict.status == "inherited"
    assert "none was measured in bf16" in verdict.detail


def test_under_the_interpreter_made_up_shapes_stay_near_the_campaigns_own(tmp_path):
    card = Card()
    runners = card.open

    def interpreted(stacks):
        opened = runners(stacks)
        for runner in opened.values():
            runner.identity = replace(runner.identity, backend="cpu")
        return opened

    card.open = interpreted
    simulation = Simulation(tmp_path, card, {"shapes": {"M=20": DONOR}, "any": DONOR}).sweep()
    bucket = simulation.records.state.entries[-1]
    assert len(bucket.claim) == 3 and max(case.m for case in bucket.choose + bucket.hold) <= 40
