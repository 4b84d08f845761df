"""Whole campaigns on a simulated card: what is tuned, what is inherited, and why."""

from dataclasses import replace

import pytest

from simulation import DONOR, OTHER, Card, Simulation, tiles
from support import write_donor
from tunecamp.errors import CheckError, InputError
from tunecamp.report.summary import summarise
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Rule
from tunecamp.tables import EntryId
from tunecamp.tables.audit import audit

ONE_PIN = {"shapes": {"M=100": DONOR}}
RULE = Rule(controls=24)


def by_stack(main, other):
    return lambda config, case, stack: (main if stack == "main" else other)[config["TILE"]]


def by_dtype(fp16, bf16):
    return lambda config, case, stack: (fp16 if case.dtype == "fp16" else bf16)[config["TILE"]]


def test_the_fastest_config_is_shipped_with_its_gain_and_interval(tmp_path):
    simulation = Simulation(tmp_path).run()
    assert simulation.outcome() == {"M=100": (1, "confirmed"), "M=1000": (1, "confirmed")}
    gain = simulation.verdicts()["M=100"].stacks["main"]
    assert gain.gain == pytest.approx(2, rel=0.01)
    assert 1.95 < gain.interval[0] < 2 < gain.interval[1] < 2.05
    emitted = simulation.results().emitted()
    assert emitted.tables.tables["sim"].entries[EntryId("shapes", "M=100")] == {"TILE": 1}
    assert next(iter(emitted.manifest)) == "kernels"
    assert emitted.manifest["one_stack_only"] is True
    assert audit(emitted.tables, simulation.records.donor(), emitted.manifest).ok


@pytest.mark.parametrize(
    ("times_us", "expected"),
    [
        ((100, 97, 120), (0, "below_bar")),
        ((100, 93, 120), (1, "confirmed")),
        ((100, 110, 120), (0, "no_better_candidate")),
    ],
)
def test_a_gain_must_clear_the_bar(tmp_path, times_us, expected):
    assert (
        Simulation(tmp_path, Card(tiles(*times_us)), ONE_PIN).run().outcome()["M=100"] == expected
    )


def test_a_winner_of_the_sweep_alone_is_not_accepted(tmp_path):
    simulation = Simulation(tmp_path, table=ONE_PIN).sweep()
    simulation.card.cost = tiles(100, 101, 101)
    assert simulation.confirm().outcome()["M=100"] == (0, "repeat_not_faster")


def test_each_repeat_on_each_stack_has_a_process_of_its_own(tmp_path):
    jobs = Simulation(tmp_path, more=OTHER).run().card.jobs
    seen = {(stack, process, job.repeat) for stack, process, job in jobs if job.stage == "confirm"}
    assert len(seen) == len({(stack, process) for stack, process, _ in seen}) == 6
    controls = [job for _, _, job in jobs if job.stage == "control"]
    assert all(job.fresh and job.config == job.donor == DONOR for job in controls)
    assert {job.rounds for job in controls} == {8}


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ((100, 104, 200), "regresses_on_other_stack"),
        ((100, 101.5, 200), "regresses_on_other_stack"),  # Within 2%, but beyond the noise.
        ((100, 100, 200), "confirmed"),
        ((100, "wrong_result", 200), "invalid_on_other_stack"),
        ((100, "compile_error", 200), "invalid_on_other_stack"),
        (("compile_error", 500, 200), "confirmed"),
    ],
)
def test_a_gain_must_hold_on_the_other_stack(tmp_path, other, reason):
    card = Card(by_stack((100, 50, 200), other))
    assert Simulation(tmp_path, card, ONE_PIN, OTHER).run().outcome()["M=100"][1] == reason


@pytest.mark.parametrize(("mode", "early"), [("graph", True), ("eager", False)])
def test_the_other_stack_compiles_beside_the_first_unless_the_host_is_timed(tmp_path, mode, early):
    card = Card(mode=mode)
    Simulation(tmp_path, card, ONE_PIN, OTHER).run()
    claims = [n for n, (_, _, job) in enumerate(card.jobs) if job.stage == "confirm"]
    began = next(count for stack, count in card.batches if stack == "other")
    assert (began <= claims[0]) == early


def test_a_gain_that_differs_between_stacks_is_shown_with_registers(tmp_path):
    card = Card(by_stack((100, 50, 200), (100, 90, 200)))
    summary = summarise(Simulation(tmp_path, card, ONE_PIN, OTHER).run().results())
    (difference,) = summary["stack_differences"]
    assert {name: s["registers"] for name, s in difference["stacks"].items()} == {
        "main": 32,
        "other": 255,
    }
    assert summary["stacks"]["other"]["median_gain"] == pytest.approx(100 / 90, rel=0.01)


def test_a_wrong_result_on_one_shape_rules_the_config_out_on_all(tmp_path):
    def cost(config, case, stack):
        wrong = (config["TILE"], case.m, stack) == (1, 1000, "other")
        return "wrong_result" if wrong else (100, 50, 200)[config["TILE"]]

    assert Simulation(tmp_path, Card(cost), more=OTHER).run().outcome() == {
        "M=100": (0, "unsafe_on_other_shape"),
        "M=1000": (0, "invalid_on_other_stack"),
    }


def test_the_pick_suits_every_dtype_that_reaches_the_entry(tmp_path):
    card = Card(by_dtype((100, 30, 80), (100, 110, 80)), dtypes=("fp16", "bf16"))
    assert Simulation(tmp_path, card, ONE_PIN).run().outcome()["M=100"] == (2, "confirmed")


def test_a_regression_in_another_dtype_counts_only_if_that_dtype_reaches_the_entry(tmp_path):
    cost = by_dtype((100, 50, 200), (100, 110, 200))
    shared = Simulation(tmp_path / "a", Card(cost, dtypes=("fp16", "bf16")), ONE_PIN).run()
    assert shared.outcome()["M=100"] == (0, "regresses_in_other_case")
    assert shared.outcome(replace(RULE, name="plain"))["M=100"] == (1, "confirmed")
    table = {**ONE_PIN, "shapes_bf16": {"M=100": DONOR}}
    apart = Simulation(tmp_path / "b", Card(cost, dtypes=("fp16", "bf16")), table).run()
    assert [(v.entry.section, v.status) for v in apart.results().verdicts] == [
        ("shapes", "tuned"),
        ("shapes_bf16", "inherited"),
    ]


def test_an_invalid_donor_config_is_replaced_by_the_best_that_works_everywhere(tmp_path):
    card = Card(by_stack(("out_of_resources", 50, 80), (100, "crashed", 500)))
    simulation = Simulation(tmp_path, card, ONE_PIN, OTHER).run()
    assert simulation.outcome()["M=100"] == (2, "replaces_invalid_donor")
    assert "out_of_resources" in simulation.verdicts()["M=100"].detail


def test_with_no_config_that_works_the_sweep_fails_and_nothing_is_emitted(tmp_path):
    simulation = Simulation(tmp_path, Card(tiles(*["compile_error"] * 3)), ONE_PIN)
    with pytest.raises(CheckError, match=r"No config works .*2 compile_error"):
        simulation.sweep()
    with pytest.raises(CheckError, match="no table can be shipped"):
        simulation.confirm().results().write_tables()
    assert not (simulation.records.folder / "tables").exists()


def test_failed_candidates_leave_a_working_donor_in_place(tmp_path):
    simulation = Simulation(tmp_path, Card(tiles(100, "launch_error", "capture_failed")), ONE_PIN)
    verdict = simulation.run().verdicts()["M=100"]
    assert (verdict.status, verdict.reason) == ("inherited", "no_better_candidate")
    assert "1 launch_error" in verdict.detail and "1 capture_failed" in verdict.detail


@pytest.mark.parametrize("time_us", [0.0, -5.0, float("nan"), float("inf"), 0.01, 0.1])
def test_an_impossible_time_is_measured_again_and_cannot_win(tmp_path, time_us):
    """The last is ten times the simulated card's peak rate."""
    simulation = Simulation(tmp_path, Card(tiles(100, time_us, 80)), ONE_PIN).run()
    assert simulation.outcome()["M=100"] == (2, "confirmed")
    assert [row.status for row in simulation.rows() if row.config == '{"TILE": 1}'] == [
        "implausible"
    ]
    assert sum(job.config == {"TILE": 1} for _, _, job in simulation.card.jobs) == 3


@pytest.mark.slow
def test_two_candidates_within_the_noise_give_one_table_under_every_seed(tmp_path):
    def shipped(seed, donor_us):
        card = Card(tiles(donor_us, 100, 99.5), noise=0.03, seed=seed)
        return (
            Simulation(tmp_path / f"{seed}-{donor_us}", card, ONE_PIN).run().outcome()["M=100"][0]
        )

    assert {shipped(seed, 200) for seed in range(10)} == {1}
    assert {shipped(seed, 100) for seed in range(10)} == {0}


def test_each_band_has_its_own_controls_and_bar(tmp_path):
    def cost(config, case, stack):
        luck = card.chance.lognormvariate(0, 0.1 if case.m == 1000 else 0.0)
        return (1, 0.5, 2)[config["TILE"]] * case.m * luck / 2

    card = Card(cost)
    simulation = Simulation(tmp_path, card, more="[timing]\nmax_rounds = 8", rule="").run()
    bands = summarise(simulation.results())["stacks"]["main"]["bands"]
    quiet, noisy = bands.values()
    assert (quiet["controls"], noisy["controls"]) == (200, 200)
    assert quiet["bar"] == simulation.verdicts()["M=100"].bar == 1.05
    assert noisy["bar"] == noisy["p95"] == simulation.verdicts()["M=1000"].bar
    assert noisy["p95"] == pytest.approx(1.26, abs=0.05)


def test_the_interpreter_gets_no_more_rounds_however_noisy_it_is(tmp_path):
    simulation = Simulation(tmp_path, Card(noise=0.3, backend="cpu")).run()
    assert simulation.records.state.tuning.rounds == 8 and not simulation.rows("pilot")


def test_a_noisy_card_gets_more_rounds_which_lower_its_bar(tmp_path):
    def confirmed(folder, more):
        simulation = Simulation(folder, Card(noise=0.1), ONE_PIN, more, "controls = 100").run()
        return simulation.records.state.tuning.rounds, simulation.verdicts()["M=100"].bar

    rounds, bar = confirmed(tmp_path / "free", "")
    capped_rounds, capped_bar = confirmed(tmp_path / "capped", "[timing]\nmax_rounds = 8")
    assert capped_rounds == 8 < rounds
    assert bar < capped_bar - 0.02


def test_a_band_with_too_few_controls_says_so_and_gets_more(tmp_path):
    simulation = Simulation(tmp_path, table=ONE_PIN).run()
    stricter = replace(RULE, controls=60)
    assert simulation.outcome(stricter)["M=100"] == (0, "too_few_controls")
    simulation.path.write_text(simulation.path.read_text().replace("24", "60"))
    assert simulation.confirm().outcome()["M=100"] == (1, "confirmed")
    assert "too few controls" in simulation.notes.said
    assert (len(simulation.rows("control")), len(simulation.rows("confirm"))) == (60, 3)


def test_a_stack_added_later_repeats_nothing_and_goes_on_counting(tmp_path):
    card = Card(by_stack((100, 50, 200), (100, 120, 200)))
    simulation = Simulation(tmp_path, card, ONE_PIN, OTHER).sweep().confirm([])
    assert simulation.outcome()["M=100"] == (1, "confirmed")
    card.jobs.clear()
    simulation.confirm(["other"])
    assert {stack for stack, _, _ in card.jobs} == {"other"}
    assert simulation.confirm([]).outcome()["M=100"] == (0, "regresses_on_other_stack")
    assert simulation.confirm([], ["other"]).outcome()["M=100"] == (1, "confirmed")
    assert simulation.results().emitted().manifest["withdrawn_stacks"] == ["other"]


def test_two_stacks_of_one_software_are_refused_before_any_timing(tmp_path):
    simulation = Simulation(tmp_path, more='[stacks.twin]\nenv = { COLOUR = "red" }').sweep()
    simulation.card.jobs.clear()
    with pytest.raises(InputError, match="'main' and 'twin' are the same software"):
        simulation.confirm()
    assert simulation.card.jobs == []


def test_a_follow_up_is_judged_against_the_base_and_keeps_its_other_values(tmp_path):
    write_donor(tmp_path, {"sim": {"shapes": {"M=100": {"TILE": 1}, "M=1000": {"TILE": 2}}}}, "now")
    simulation = Simulation(tmp_path, more='base = "now"').run()
    assert simulation.outcome() == {"M=100": (1, "no_better_candidate"), "M=1000": (1, "confirmed")}
    assert simulation.verdicts()["M=1000"].stacks["main"].gain == pytest.approx(1.6, rel=0.01)
    emitted = simulation.results().emitted()
    assert list(emitted.tables.tables["sim"].entries.values()) == [{"TILE": 1}] * 2
    assert audit(emitted.tables, simulation.records.donor(), emitted.manifest).ok


def test_another_backends_options_are_named_and_kept_where_inherited(tmp_path):
    amd = {"TILE": 0, "waves_per_eu": 2, "kpack": 2}
    card = Card(lambda config, case, stack: 50 if (config["TILE"], case.m) == (1, 100) else 100)
    simulation = Simulation(tmp_path, card, {"shapes": {"M=100": amd, "M=1000": amd}}).run()
    assert "(kpack, waves_per_eu)" in simulation.notes.said
    table = simulation.results().emitted().tables.tables["sim"]
    assert list(table.entries.values()) == [{"TILE": 1}, amd]


def test_a_shape_that_the_key_cannot_tell_apart_is_reported_and_must_hold(tmp_path):
    (tmp_path / "mine.txt").write_text("M=100,groups=4\n")
    card = Card(lambda c, case, _: (100, 120 if "groups" in case.shape else 50, 200)[c["TILE"]])
    simulation = Simulation(tmp_path, card, ONE_PIN, 'shapes = "mine.txt"').run()
    assert "also serves M=100,groups=4" in simulation.notes.said
    assert simulation.outcome()["M=100"] == (0, "regresses_in_other_case")
    assert {row.problem for row in simulation.rows("confirm")} == {
        "M=100 fp16",
        "M=100,groups=4 fp16",
    }


def test_a_shape_too_large_for_the_device_is_never_allocated(tmp_path):
    table = {"shapes": {"M=100": DONOR, "M=4000000000": DONOR}}
    simulation = Simulation(tmp_path, table=table).run()
    assert simulation.outcome()["M=4000000000"] == (0, "not_measured")
    assert {job.case.m for _, _, job in simulation.card.jobs} == {100}


def test_a_stack_given_by_path_is_named_for_its_triton_and_found_again(tmp_path):
    simulation = Simulation(tmp_path).sweep()
    opened = simulation.card.open
    simulation.card.open = lambda stacks: opened(
        {name: Stack(env={"TRITON": "3.5"}) if s.python else s for name, s in stacks.items()}
    )
    simulation.confirm([str(tmp_path / "env/bin/python")])
    assert {row.stack for row in simulation.rows()} == {"main", "triton-3.5"}
    simulation.card.jobs.clear()
    assert simulation.confirm([str(tmp_path / "moved/python")]).card.jobs == []
    assert list(simulation.records.state.stacks) == ["main", "triton-3.5"]
