"""The search strategies, on a simulated card whose best config is known for every shape."""

import math
from dataclasses import replace

import pytest

from simulation import Card, SimulatedRunner, Simulation, tiles
from tunecamp.campaign.replay import replay
from tunecamp.errors import InputError
from tunecamp.search.budget import parse_duration
from tunecamp.search.scores import score
from tunecamp.search.space import Space, overridden
from tunecamp.search.strategies import STRATEGIES
from tunecamp.settings import Search

SIZES = [16, 32, 64, 128, 256]
SPACE = {"TILE": SIZES, "DEPTH": SIZES, "STAGES": [1, 2, 3, 4]}
BEST_TILE = {2**k: SIZES[(k - 4) // 2] for k in range(4, 14)}
TABLE = {"shapes": {f"M={m}": {"TILE": 16, "DEPTH": 256, "STAGES": 1} for m in BEST_TILE}}


def bowl_time_us(config, case, stack):
    """A time of 20 µs for the shape's best config, which grows with the distance from it."""
    distance = abs(math.log2(config["TILE"] / BEST_TILE[case.m])) + abs(
        math.log2(config["DEPTH"] / 64)
    )
    return 20 * 1.2**distance * 1.1 ** abs(config["STAGES"] - 3)


def searched(folder, settings, **card):
    """Sweeps with these `[search]` settings, and returns the simulation and the picks by M."""
    simulation = Simulation(
        folder, Card(bowl_time_us, SPACE, **card), TABLE, f"[search]\n{settings}"
    ).sweep()
    state = simulation.records.state
    return simulation, {e.claim[0].m: state.pick(e).candidates[0] for e in state.entries}


@pytest.mark.slow
def test_racing_finds_what_the_exhaustive_search_does_with_far_fewer_trials(tmp_path):
    exhaustive, best = searched(tmp_path / "all", 'strategy = "exhaustive"')
    race, picks = searched(tmp_path / "race", "sample = 12")
    assert picks == best == {m: {"TILE": t, "DEPTH": 64, "STAGES": 3} for m, t in BEST_TILE.items()}
    assert len(exhaustive.rows("coarse")) == 10 * 99
    assert len(race.rows("coarse")) < 10 * 99 / 2


@pytest.mark.slow
def test_good_suggestions_save_trials_and_bad_ones_do_not_cost_the_winner(tmp_path):
    def good(shape):
        return [{"TILE": BEST_TILE[shape["M"]], "DEPTH": 64, "STAGES": 2}]

    def bad(shape):
        return [{"TILE": 16, "DEPTH": 16, "STAGES": 1}]

    plain, best = searched(tmp_path / "none", "")
    informed, picks = searched(tmp_path / "good", "", suggest=good)
    assert picks == best == searched(tmp_path / "bad", "", suggest=bad)[1]
    assert len(informed.rows("coarse")) < 0.7 * len(plain.rows("coarse"))


def test_climbing_makes_the_changes_that_helped_together(tmp_path):
    def one_step_off_in_each(shape):
        return [{"TILE": BEST_TILE[shape["M"]], "DEPTH": 128, "STAGES": 2}]

    settings = 'strategy = "climb"\nrefine_steps = 1\nneighbours = 6\nfinalists = 1'
    simulation, picks = searched(tmp_path, settings, suggest=one_step_off_in_each)
    assert picks == {m: {"TILE": t, "DEPTH": 64, "STAGES": 3} for m, t in BEST_TILE.items()}
    assert len(simulation.rows("coarse")) < 15 * len(BEST_TILE)


def test_a_family_whose_configs_are_all_alike_gets_few_trials(tmp_path):
    def trials(name, steepness):
        def cost(config, case, stack):
            return bowl_time_us(config, case, stack) ** steepness

        card = Card(
            cost,
            SPACE,
            suggest=lambda shape: [{"TILE": 64, "DEPTH": 64, "STAGES": n} for n in (2, 3, 4)],
        )
        return len(Simulation(tmp_path / name, card, TABLE).sweep().rows("coarse"))

    assert trials("flat", 0.01) < trials("steep", 1) / 2


def test_the_search_leaves_a_peak_for_a_higher_one_beyond_a_valley(tmp_path):
    times_us = (100, 90, 80, 70, 50, 70, 75, 60, 40, 60, 80, 90)
    card = Card(tiles(*times_us), {"TILE": list(range(12))}, suggest=lambda shape: [{"TILE": 4}])
    state = Simulation(tmp_path, card).sweep().records.state
    assert [pick.candidates for pick in state.picks.values()] == [[{"TILE": 8}]] * 2


@pytest.mark.parametrize(("settings", "tile"), [("", 1), ("sample = 60", 50)])
def test_a_larger_sample_is_taken_even_if_the_suggestions_look_good(tmp_path, settings, tile):
    card = Card(
        lambda config, *_: {1: 50, 50: 20}.get(config["TILE"], 100),
        {"TILE": list(range(60))},
        suggest=lambda shape: [{"TILE": 1}],
    )
    state = Simulation(tmp_path, card, more=f"[search]\n{settings}").sweep().records.state
    assert [pick.candidates for pick in state.picks.values()] == [[{"TILE": tile}]] * 2


def test_a_finished_sweep_of_an_earlier_search_keeps_its_picks_until_the_rule_changes(
    tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.setattr("tunecamp.campaign.sweep.SEARCH_VERSION", 1)
        earlier.setitem(STRATEGIES, "race", STRATEGIES["protocol"])
        simulation, _ = searched(tmp_path, "coarse_shapes = 1")
    picks = simulation.records.state.picks
    simulation.card.jobs.clear()
    assert (simulation.sweep().card.jobs, simulation.records.state.picks) == ([], picks)
    simulation.path.write_text(simulation.path.read_text() + "min_gain = 1.02")
    assert simulation.sweep().records.state.picks != picks


@pytest.mark.parametrize(
    ("samples_us", "donor_samples_us"), [([5.0, 13.0], [10.0, 10.0]), ([5.0, 5.0], [26.0, 10.0])]
)
def test_an_interrupted_round_does_not_move_a_trials_score(tmp_path, samples_us, donor_samples_us):
    row = searched(tmp_path, "")[0].rows("coarse")[0]
    row = replace(row, samples_us=samples_us, donor_samples_us=donor_samples_us)
    assert score([row], paired=True) == pytest.approx(2)
    assert score([row], paired=False) == pytest.approx(1 / 5)


@pytest.mark.parametrize("strategy", ["race", "protocol"])
@pytest.mark.slow
def test_the_first_trials_compile_while_the_donor_is_checked(tmp_path, monkeypatch, strategy):
    asked = []

    def compiled(runner, jobs):
        asked.append((len(runner.card.jobs), [job.key for job in jobs if job.stage == "coarse"]))
        return iter(jobs)

    monkeypatch.setattr(SimulatedRunner, "compiled", compiled)
    searched(tmp_path, f'strategy = "{strategy}"')
    (run_before, early), (run_by_then, first) = [each for each in asked if each[1]][:2]
    assert (run_before, run_by_then, early) == (0, len(BEST_TILE), first)


@pytest.mark.slow
def test_the_protocol_sweeps_five_shapes_and_its_finalists_cover_them(tmp_path):
    simulation, picks = searched(tmp_path, 'strategy = "protocol"')
    assert sorted({row.m for row in simulation.rows("coarse")}) == [16, 64, 256, 2048, 8192]
    assert len(simulation.rows("final")) == 10 * 4
    # If they were chosen by mean rank, all four would have a middling tile.
    assert len({config["TILE"] for config in picks.values()}) == 4


@pytest.mark.slow
def test_what_the_family_skips_is_never_run_and_is_counted(tmp_path):
    def skip(config, shape):
        return "too deep" if config["DEPTH"] == 256 else None

    simulation, _ = searched(tmp_path, 'strategy = "exhaustive"', skip=skip)
    assert not any('"DEPTH": 256' in row.config for row in simulation.rows("coarse", "final"))
    assert simulation.records.state.skipped == {"sim": {"too deep": 10 * 19}}


@pytest.mark.slow
def test_pruning_by_spills_saves_trials_and_keeps_a_winner_that_spills(tmp_path):
    plain, best = searched(tmp_path / "plain", "sample = 40")
    pruned, picks = searched(
        tmp_path / "pruned", "sample = 40", spills=lambda c: 100 * (c["TILE"] == 256)
    )
    assert picks == best and picks[8192]["TILE"] == 256
    assert len(pruned.rows("coarse")) < len(plain.rows("coarse"))
    assert "spilled" in next(iter(pruned.records.state.skipped["sim"]))


def test_neighbours_are_nearest_first_even_from_a_config_outside_the_space():
    space = Space([{"A": [1, 2, 4, 8, 16], "B": [1]}, {"A": [16], "B": [1], "C": [1]}], "cuda", 0)
    near = [space.configs[index] for index in space.neighbours({"A": 32, "B": 1})]
    assert near[0] == {"A": 16, "B": 1}
    assert sorted(map(str, near[1:3])) == ["{'A': 16, 'B': 1, 'C': 1}", "{'A': 8, 'B': 1}"]
    assert near[3:] == [{"A": a, "B": 1} for a in (4, 2, 1)]


@pytest.mark.parametrize(
    ("others", "steps"), [([1], list(range(8))), ([1, 2, 3], [0, 1, 1, 1, 2, 2, 2, 2, 2, 2])]
)
def test_neighbours_reach_two_steps_or_as_far_as_it_takes_to_find_eight(others, steps):
    space = Space([{"A": list(range(20)), "B": others, "C": others}], "cuda", 0)
    near = [space.configs[index] for index in space.neighbours({"A": 0, "B": 1, "C": 1})]
    assert [sum(config.values()) - 2 for config in near] == steps


def test_any_two_names_are_one_step_apart():
    space = Space([{"PATH": ["a", "b", "c", "d"], "N": [1, 2, 3, 4]}], "cuda", 0)
    ends = {"name": {"PATH": "d", "N": 1}, "number": {"PATH": "a", "N": 4}, "absent": {"N": 1}}
    start = space.positions({"start": {"PATH": "a", "N": 1}})
    assert space.steps(start, space.positions(ends)).tolist() == [[1, 3, 1]]


def test_an_override_replaces_values_only_in_the_grids_that_have_the_parameter():
    grids = [{"A": [1, 2]}, {"A": [4], "B": [1, 2]}]
    assert overridden(grids, {"B": 2, "num_warps": [8]}) == [
        {"A": [1, 2], "num_warps": [8]},
        {"A": [4], "B": [2], "num_warps": [8]},
    ]
    assert overridden(grids, [{"A": 7}]) == [{"A": [7]}]
    with pytest.raises(InputError, match="Did you mean 'num_warps'"):
        overridden(grids, {"num_warp": 4})


def test_a_huge_space_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="at most 100,000"):
        Space([{name: list(range(100)) for name in "ABCDEFGH"}], "cuda", 0)


@pytest.mark.slow
def test_a_replay_gives_the_regret_and_the_cost_that_the_live_search_has(tmp_path):
    stored, best = searched(tmp_path / "all", 'strategy = "exhaustive"', noise=0)
    for strategy in ("protocol", "race"):
        live, picks = searched(
            tmp_path / strategy, f'strategy = "{strategy}"\nsample = 12', noise=0
        )
        replayed = replay(stored.records, Search(strategy, sample=12))
        cases = {entry.id: entry.claim[0] for entry in live.records.state.entries}
        regrets = {
            name: bowl_time_us(picks[c.m], c, "") / bowl_time_us(best[c.m], c, "")
            for name, c in cases.items()
        }
        assert replayed.regrets == pytest.approx(regrets)
        assert (replayed.trials, replayed.stored_trials) == (len(live.rows("coarse")), 990)
        assert (replayed.geomean > 1.01) == (strategy == "protocol")
    with pytest.raises(InputError, match="exhaustive"):
        replay(live.records, Search())


def budgeted(folder, budget_s):
    """Returns the simulation, the sweep's seconds, and its picks' time relative to the best."""

    def slow_cost(config, case, stack):
        card.now += 0.05
        return bowl_time_us(config, case, stack)

    card = Card(slow_cost, SPACE)
    simulation = Simulation(folder, card, TABLE).sweep(budget_s)
    spent_s = card.now
    verdicts = simulation.confirm().results().verdicts
    return (
        simulation,
        spent_s,
        sum(bowl_time_us(v.config, v.entry.claim[0], "") for v in verdicts) / 200,
    )


@pytest.mark.slow
def test_a_budget_is_kept_and_more_of_it_buys_better_tables(tmp_path):
    results = [budgeted(tmp_path / str(budget_s), budget_s) for budget_s in (8, 16, 50)]
    for budget_s, (_, spent_s, _) in zip((8, 16, 50), results, strict=True):
        assert 0.75 * budget_s < spent_s <= budget_s
    assert results[0][2] > results[1][2] > results[2][2] == pytest.approx(1)
    simulation = results[0][0]
    simulation.card.jobs.clear()
    assert simulation.sweep(8).card.jobs == []


@pytest.mark.slow
def test_a_budget_too_small_for_anything_still_ends_with_a_result_and_says_so(tmp_path):
    simulation, _, _ = budgeted(tmp_path, 0.1)
    assert simulation.results().next_stage == "emit-tables"
    assert any(verdict.status == "tuned" for verdict in simulation.results().verdicts)
    assert "over the budget" in simulation.notes.said


def test_a_budget_does_not_wait_for_a_slow_compile_nor_ask_for_it_again(tmp_path):
    card = Card(tiles(100, 50, 80), compile_s=lambda config: 600 * (config == {"TILE": 1}))
    simulation = Simulation(tmp_path, card).sweep(60)
    assert card.now < 15  # Five seconds for each of the two shapes.
    assert simulation.confirm().outcome() == dict.fromkeys(["M=100", "M=1000"], (2, "confirmed"))
    # No failure was recorded, so a sweep with time to spare finds it.
    assert simulation.sweep().confirm().outcome()["M=100"] == (1, "confirmed")


def test_an_entry_that_ran_out_of_time_says_so_but_one_whose_donor_fails_waits(tmp_path):
    def swept(name, donor_us):
        card = Card(
            tiles(donor_us, 50), {"TILE": [0, 1]}, compile_s=lambda config: 600 * config["TILE"]
        )
        table = {"shapes": {"M=100": {"TILE": 0}}}
        state = Simulation(tmp_path / name, card, table).sweep(60).records.state
        return card.now, state.pick(state.entries[0])

    spent_s, pick = swept("works", 100)
    assert spent_s < 66 and pick.remark == "every candidate failed (1 out of time)"
    assert swept("fails", "wrong_result")[1].candidates == [{"TILE": 1}]


@pytest.mark.slow
def test_a_small_budget_after_a_whole_sweep_keeps_its_picks(tmp_path):
    simulation, _ = searched(tmp_path, 'strategy = "exhaustive"')
    picks = simulation.records.state.picks
    assert simulation.sweep(0.001).records.state.picks == picks


def test_lengths_of_time():
    assert [parse_duration(text) for text in ("8m", "90 s", "1h30m", "1.5 MIN")] == [
        480,
        90,
        5400,
        90,
    ]
    for text in ("8", "", "0s", "8m later", "-1m"):
        with pytest.raises(InputError, match="like 90s"):
            parse_duration(text)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("values", [8, 16])
def test_a_long_parameter_that_the_donor_lacks_is_searched(tmp_path, values, seed):
    def cost(config, case, stack):
        off_best = abs(math.log2(config["TILE"] / 64)) + abs(math.log2(config["N"] / 64))
        return 100 * 1.1**off_best / (1 + 0.02 * config.get("num_stages", 3))

    space = {"TILE": [16, 32, 64, 128], "N": [32, 64, 128], "num_stages": [*range(1, values + 1)]}
    table = {"shapes": {key: {"TILE": 64, "N": 64} for key in ("M=100", "M=1000")}}
    simulation = Simulation(tmp_path, Card(cost, space), table, f"[search]\nseed = {seed}").run()
    assert all(v.config["num_stages"] >= values - 2 for v in simulation.verdicts().values())


@pytest.mark.parametrize("rule", ["min_gain = 1.2", "repeats = 5"])
@pytest.mark.parametrize("version", [1, None], ids=["an earlier search", "this search"])
def test_a_stricter_rule_does_not_start_a_finished_search_again(tmp_path, rule, version):
    def cost(config, case, stack):
        off_best = abs(config["TILE"] - 5) + abs(config["DEPTH"] - 3)
        return 20 * 1.04**off_best * (1 + 0.05 * math.sin(config["TILE"] * case.m))

    card = Card(cost, {"TILE": list(range(8)), "DEPTH": list(range(8))})
    table = {"shapes": {f"M={100 + i}": {"TILE": 3, "DEPTH": 2} for i in range(16)}}
    records = Simulation(tmp_path, card, table).sweep().records
    if version:
        # An earlier search made other trials, which a search that starts again would add to.
        records.state.search_version = version
        records.save()
        card.suggest = lambda shape: [{"TILE": 0, "DEPTH": 7}]
    card.jobs.clear()
    Simulation(tmp_path, card, table, rule=rule).sweep()
    assert {job.stage for *_, job in card.jobs} <= {"final"}
