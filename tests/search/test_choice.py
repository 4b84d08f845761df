"""Campaigns on a family with neither a reference nor a donor. Every time here is simulated."""

import json
from dataclasses import dataclass, field, replace

import pytest

from simulation import OTHER, Card, SimulatedRunner, Simulation
from tunecamp.campaign.audit import audit_with_records
from tunecamp.errors import CheckError
from tunecamp.jobs import Result
from tunecamp.report.sections import Report
from tunecamp.tables import read_tables
from tunecamp.tables.audit import read_manifest


@dataclass
class ListingCard(Card):
    """Lists one TILE for each time. `answers` says what each computes, and `layouts` where."""

    times: tuple = (100, 50, 80)
    answers: str = "aaaaaa"
    layouts: str = "xxxxxx"
    wide: dict = field(default_factory=dict)
    """The time of a TILE with eight warps, if that differs."""
    shapes: tuple = (100,)
    answers_elsewhere: str | None = None
    changes_nothing: bool = False

    def __post_init__(self):
        super().__post_init__()
        self.space = {"TILE": list(range(len(self.times))), "num_warps": [4, 8]}
        self.suggest = lambda shape: [tile(index) for index in range(len(self.times))]
        self.cost = self._cost

    def _cost(self, config, case, stack):
        usual = self.times[config["TILE"]]
        return self.wide.get(config["TILE"], usual) if config["num_warps"] == 8 else usual

    def open(self, stacks):
        return {name: ListingRunner(self, name, stack) for name, stack in stacks.items()}


class ListingRunner(SimulatedRunner):
    def _families(self):
        shapes = [{"M": m} for m in self.card.shapes]
        return [{**super()._families()[0], "cross_checked": True, "shapes": shapes}]

    def run(self, job):
        result, card = super().run(job), self.card
        if card.changes_nothing and job.donor is None:
            return replace(result, reason="simulated")
        if result.status != "ok" or job.donor is None:
            return result
        answers = card.answers if self.name == "main" else card.answers_elsewhere or card.answers
        ours, theirs = job.config["TILE"], job.donor["TILE"]
        if answers[ours] != answers[theirs]:
            return Result("disagrees", "simulated")
        return replace(
            result, reason=None if card.layouts[ours] == card.layouts[theirs] else "moved"
        )


def tile(index, warps=4):
    return {"TILE": index, "num_warps": warps}


def campaign(folder, more="", **card):
    simulation = Simulation(folder, ListingCard(**card), more=more)
    simulation.path.write_text(simulation.path.read_text().replace('"old"', '"kernels:default"'))
    return simulation


def shipped(simulation):
    """Each key's config in the written tables, which must pass the audit and give a report."""
    results = simulation.results()
    manifest = read_manifest(results.write_tables())
    tables = read_tables(results.tables_folder)
    checked = audit_with_records(tables, results.donor, simulation.records, manifest)
    assert checked.audit.problems == []
    assert Report(results).document.sections
    return {entry.key: config for entry, config in tables.tables["sim"].entries.items()}


def notes(simulation):
    return "\n".join(simulation.results().notes)


def test_the_fastest_config_ships_and_no_gain_is_claimed(tmp_path):
    simulation = campaign(tmp_path).run()
    assert shipped(simulation) == {"M=100": tile(1)}
    assert simulation.outcome() == {"M=100": (1, "fastest_listed")}
    assert "cannot see a fault that most configs share" in notes(simulation)


@pytest.mark.parametrize("seed", range(3))
def test_a_tie_goes_to_the_earlier_config_however_many_tie(tmp_path, seed):
    times = (100, 50.15, 50.1, 50.05, 50, 49.95)
    assert shipped(campaign(tmp_path, times=times, seed=seed).run()) == {"M=100": tile(1)}


def test_on_a_noisy_card_a_much_slower_config_does_not_tie(tmp_path):
    winners = [
        shipped(campaign(tmp_path / str(seed), times=(65, 50), noise=0.15, seed=seed).run())
        for seed in range(8)
    ]
    assert winners == [{"M=100": tile(1)}] * 8


@pytest.mark.parametrize(("answers", "wrong", "winner"), [("abaa", 1, 0), ("baaa", 0, 1)])
def test_a_config_that_the_majority_disagrees_with_is_named(tmp_path, answers, wrong, winner):
    simulation = campaign(tmp_path, times=(20, 10, 80, 90), answers=answers)
    assert shipped(simulation.run()) == {"M=100": tile(winner)}
    assert f"disagree with the majority, and do not ship: TILE={wrong} " in notes(simulation)


@pytest.mark.parametrize("answers", ["aabb", "abcd", "aabc"])
def test_with_no_majority_a_campaign_has_nothing_to_ship(tmp_path, answers):
    with pytest.raises(CheckError, match="no majority of its configs agree"):
        campaign(tmp_path, times=(1, 2, 3, 4), answers=answers).run()


@pytest.mark.parametrize("status", ["wrong_result", "crashed", "compile_error"])
def test_configs_that_fail_have_no_vote(tmp_path, status):
    simulation = campaign(tmp_path, times=(status, status, status, 80, 50)).run()
    assert shipped(simulation) == {"M=100": tile(4)}
    assert ("are unsafe" in notes(simulation)) == (status != "compile_error")


def test_a_key_with_no_working_config_is_left_out_and_the_others_ship(tmp_path):
    simulation = campaign(tmp_path, shapes=(100, 200))
    usual = simulation.card.cost
    simulation.card.cost = lambda c, case, s: "pruned" if case.m == 200 else usual(c, case, s)
    assert shipped(simulation.run()) == {"M=100": tile(1)}
    assert "M=200] gets no entry: none of its configs works; the first: pruned" in notes(simulation)


def test_configs_that_all_crash_may_have_been_given_stale_addresses(tmp_path):
    with pytest.raises(CheckError, match="if a captured tensor held addresses"):
        campaign(tmp_path, times=("crashed", "crashed")).run()


def test_a_config_that_is_unsafe_on_one_key_ships_on_none(tmp_path):
    simulation = campaign(tmp_path, shapes=(100, 200))
    usual = simulation.card.cost
    simulation.card.cost = lambda config, case, stack: (
        "crashed" if (case.m, config["TILE"]) == (200, 1) else usual(config, case, stack)
    )
    assert shipped(simulation.run()) == {"M=100": tile(2), "M=200": tile(2)}


@pytest.mark.parametrize(("layouts", "winner"), [("xyz", 1), ("xyx", 2), ("yxx", 1), ("xxy", 1)])
def test_another_layout_is_not_wrong_but_ships_only_if_none_has_a_majority(
    tmp_path, layouts, winner
):
    simulation = campaign(
        tmp_path, times=(40 if layouts == "yxx" else 100, 50, 80), layouts=layouts
    )
    assert shipped(simulation.run()) == {"M=100": tile(winner)}
    assert "disagree" not in notes(simulation)
    assert ("no layout of the results has a majority" in notes(simulation)) == (layouts == "xyz")


@pytest.mark.parametrize("changes_nothing", [False, True])
def test_a_call_that_changes_nothing_gets_an_entry_and_a_warning(tmp_path, changes_nothing):
    simulation = campaign(tmp_path, changes_nothing=changes_nothing).run()
    assert shipped(simulation) == {"M=100": tile(1)}
    assert ("changes no tensor" in notes(simulation)) == changes_nothing


def test_a_config_that_raises_is_named(tmp_path):
    simulation = campaign(tmp_path, times=(100, "launch_error", 80)).run()
    assert shipped(simulation) == {"M=100": tile(2)}
    assert "raise an error, and do not ship: TILE=1" in notes(simulation)


@pytest.mark.parametrize(
    ("more", "time_us", "expected"),
    [("", 25, tile(1)), ("widen = true", 25, tile(2, 8)), ("widen = true", 49, tile(1))],
)
def test_widening_must_gain_over_the_best_listed_config(tmp_path, more, time_us, expected):
    simulation = campaign(tmp_path, more, wide={2: time_us}).run()
    assert shipped(simulation) == {"M=100": expected}
    gain = simulation.verdicts()["M=100"].stacks.get("main")
    assert (gain and round(gain.gain, 1)) == (2.0 if expected == tile(2, 8) else None)


def test_widening_leaves_out_the_parameters_of_a_wrong_config(tmp_path):
    simulation = campaign(tmp_path, "widen = true", answers="aab").run()
    assert tile(2, 8) not in [job.config for _, _, job in simulation.card.jobs]
    assert tile(0, 8) in [job.config for _, _, job in simulation.card.jobs]


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ({"times": (100, 50, 49)}, (1, "below_bar")),
        ({"times": (100, 50, 30)}, (2, "confirmed")),
        ({"answers": "aba"}, (2, "fastest_listed")),
    ],
)
def test_a_base_changes_only_for_a_confirmed_gain_or_a_wrong_config(tmp_path, card, expected):
    shipped(campaign(tmp_path / "first").run())
    base = 'base = "../first/records/trial/tables"'
    simulation = campaign(tmp_path / "second", base, shapes=(100, 200), **card).run()
    assert simulation.outcome()["M=100"] == expected
    assert shipped(simulation) == {"M=100": tile(expected[0]), "M=200": tile(2)}


def test_a_base_keeps_an_unlisted_config_that_still_agrees(tmp_path):
    shipped(campaign(tmp_path / "first", "widen = true", wide={2: 25}).run())
    second = campaign(tmp_path / "second", 'base = "../first/records/trial/tables"', wide={2: 25})
    assert shipped(second.run()) == {"M=100": tile(2, 8)}


def test_a_base_loses_an_entry_that_can_no_longer_be_trusted(tmp_path):
    shipped(campaign(tmp_path / "first", shapes=(100, 200)).run())
    second = campaign(
        tmp_path / "second", 'base = "../first/records/trial/tables"', shapes=(100, 200)
    )
    second.card.cost = lambda config, case, stack: "launch_error" if case.m == 200 else 50
    assert shipped(second.run()) == {"M=100": tile(1)}


@pytest.mark.parametrize(("elsewhere", "entries"), [("aaa", 1), ("aba", 0)])
def test_another_stack_checks_the_chosen_config(tmp_path, elsewhere, entries):
    simulation = campaign(tmp_path, OTHER, answers_elsewhere=elsewhere).run()
    assert len(shipped(simulation)) == entries
    assert ("disagrees on stack 'other'" in notes(simulation)) == (not entries)


def test_an_interrupted_campaign_resumes_without_measuring_twice(tmp_path):
    whole = campaign(tmp_path / "whole", answers="baa").run()
    simulation = campaign(tmp_path / "parts", answers="baa", stop_after=4)
    with pytest.raises(KeyboardInterrupt):
        simulation.run()
    simulation.card.stop_after = 10**6
    assert shipped(simulation.run().run()) == shipped(whole)
    assert len(simulation.card.jobs) == len(whole.card.jobs)


def test_a_budget_does_not_cut_the_vote_short(tmp_path):
    simulation = campaign(tmp_path, "widen = true", times=(10, 50, 80), answers="baa")
    assert shipped(simulation.sweep(budget_s=0.001).confirm()) == {"M=100": tile(1)}


def test_a_sweep_that_starts_again_still_knows_the_bases_config(tmp_path):
    shipped(campaign(tmp_path / "first").run())
    simulation = campaign(
        tmp_path / "second", 'base = "../first/records/trial/tables"', answers="aba"
    )
    # The machine is slow until the choice has been made, which voids the rows up to then.
    simulation.card.slowness = lambda card: 3.0 if len(card.jobs) < 6 else 1.0
    assert shipped(simulation.run()) == {"M=100": tile(2)}
    assert "Measuring again" in simulation.notes.said


def test_the_audit_makes_the_choice_again(tmp_path):
    simulation = campaign(tmp_path).run()
    file = simulation.records.folder / "campaign.json"
    state = json.loads(file.read_text())
    state["entries"][0]["donor"] = tile(2)
    file.write_text(json.dumps(state))
    with pytest.raises(AssertionError, match="listed config that the rows choose"):
        shipped(simulation)
