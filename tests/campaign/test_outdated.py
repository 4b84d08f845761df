"""Reports, wrong results and timings from before a change. The timings are simulated."""

import json

import pytest

from campaign.test_lost_rows import as_format_1, finished, kinds
from campaign.test_routing import routed, routing_card, wins_at
from campaign.test_routing import simulation as routing_simulation
from simulation import OTHER, Card, Notes, Simulation, tiles
from support import answer, snapshot, tunecamp
from tunecamp.campaign.file import Campaign
from tunecamp.cli.opening import _timed_as_begun
from tunecamp.errors import InputError
from tunecamp.judge.caveats import BACK_TO_BACK


@pytest.fixture
def reported(tmp_path):
    simulation = finished(tmp_path)
    answer(tmp_path, "report")
    return simulation, simulation.records.folder / "report.md"


@pytest.mark.slow
def test_emitting_under_another_rule_renews_the_report(tmp_path, reported):
    simulation, report = reported
    before = report.read_bytes()
    answer(tmp_path, "emit-tables")
    assert report.read_bytes() == before
    assert answer(tmp_path, "emit-tables", "--min-gain", 3)["tuned"] == 0
    renewed = report.read_bytes()
    assert (renewed != before, kinds(simulation)) == (True, set())
    answer(tmp_path, "report")
    assert report.read_bytes() == renewed
    report.write_bytes(before)
    assert kinds(simulation) == {"outdated_report"}


@pytest.mark.slow
def test_an_edited_report_that_is_outdated_is_kept_under_another_name(tmp_path, reported):
    simulation, report = reported
    report.write_bytes(edited := b"My own words.\n" + report.read_bytes())
    answer(tmp_path, "emit-tables", "--min-gain", 3)
    assert report.with_name("report.outdated-1.md").read_bytes() == edited
    assert b"My own words" not in report.read_bytes()
    assert kinds(simulation) == set()


@pytest.mark.slow
def test_a_report_that_does_not_name_its_verdicts_is_noted_and_renewed(tmp_path, reported):
    simulation, report = reported
    current = report.read_bytes()
    report.write_text("Of 2 entries, 0 tuned.\n")
    audit = answer(tmp_path, "audit-donor", "--records", simulation.records.folder)
    assert "outdated_report" in {note["kind"] for note in audit["notes"]}
    answer(tmp_path, "emit-tables")
    assert report.read_bytes() == current


@pytest.mark.slow
def test_emitting_elsewhere_renews_only_a_report_that_is_known_to_be_outdated(tmp_path, reported):
    simulation, report = reported
    answer(tmp_path, "emit-tables", "--min-gain", 3)
    outdated = report.read_bytes()
    answer(tmp_path, "emit-tables")
    current = report.read_bytes()
    for text, expected in [(outdated, current), (current, current), (b"No stamp.", b"No stamp.")]:
        report.write_bytes(text)
        answer(tmp_path, "emit-tables", "--out", tmp_path / "library", "--min-gain", 3)
        assert report.read_bytes() == expected
        assert kinds(simulation) == set()


@pytest.fixture
def routed_after_reporting(tmp_path):
    simulation = routing_simulation(tmp_path, routing_card(wins_at(100))).run()
    answer(tmp_path, "emit-tables")
    answer(tmp_path, "report")
    routed(simulation)
    answer(tmp_path, "audit-donor", "--records", simulation.records.folder, code=1)
    return simulation


@pytest.mark.slow
def test_emitting_elsewhere_after_route_leaves_records_that_pass_the_audit(
    tmp_path, routed_after_reporting
):
    answer(tmp_path, "emit-tables", "--out", tmp_path / "library")
    folder = routed_after_reporting.records.folder
    assert answer(tmp_path, "audit-donor", "--records", folder)["ok"]
    assert (folder / "report.md").exists()
    assert (folder / "tables/manifest.json").read_bytes() == (
        tmp_path / "library/manifest.json"
    ).read_bytes()


@pytest.mark.slow
def test_emitting_elsewhere_keeps_outdated_tables_that_were_edited(
    tmp_path, routed_after_reporting
):
    own = routed_after_reporting.records.folder / "tables"
    table = next(own.rglob("DEFAULT.json"))
    table.write_bytes(table.read_bytes() + b"\n")
    before = snapshot(own)
    done = tunecamp(tmp_path, "emit-tables", "--out", tmp_path / "library")
    assert (done.returncode, snapshot(own)) == (0, before)
    assert "The record folder's own tables are outdated." in done.stderr


def test_a_config_that_was_wrong_under_an_earlier_source_ships_with_a_caveat(tmp_path):
    simulation = finished(tmp_path, Card(tiles(100, "wrong_result", 80)))
    assert not any("once gave" in note for note in simulation.results().notes)
    simulation.card = Card(kernels="source-2")
    (caveat,) = (note for note in simulation.run().results().notes if "once gave" in note)
    assert caveat.startswith('The config {"TILE": 1}, which ships in sim shapes[M=100] and 1 more')
    assert "under an earlier source of the kernels (hash source-1)" in caveat


def test_times_taken_back_to_back_say_so_and_never_mix_with_times_taken_apart(tmp_path):
    simulation = as_format_1(finished(tmp_path, Card(spacing="back_to_back")))
    assert BACK_TO_BACK in simulation.results().notes
    assert {row.spacing for row in simulation.rows()} == {"back_to_back"}
    simulation.card = Card(tiles(100, 99, 80))
    with pytest.raises(InputError, match="from graph, warm, back to back to graph, warm"):
        simulation.confirm()
    results = simulation.run().results()
    assert simulation.outcome()["M=100"] == (2, "confirmed")
    assert {row.spacing for row in results.rows} == {"apart"}
    assert BACK_TO_BACK not in results.notes
    manifest = json.loads(results.write_tables().read_text())
    assert [stack["spacing"] for stack in manifest["stacks"].values()] == ["apart", "apart"]
    assert kinds(simulation) == set()


def test_new_records_are_timed_apart_and_old_ones_go_on_as_they_began(tmp_path, monkeypatch):
    monkeypatch.setattr("tunecamp.cli.opening.edit_since_tuning", lambda *_: None)

    def spacing(simulation):
        file, notes = Campaign.read(simulation.path), Notes()
        return _timed_as_begun(file, simulation.records, notes).contents.timing.spacing, notes.said

    simulation = Simulation(tmp_path, Card(spacing="back_to_back"), more=OTHER)
    assert spacing(simulation) == (None, "")
    assert spacing(simulation.sweep()) == ("back_to_back", BACK_TO_BACK + "\n")
    assert spacing(Simulation(tmp_path, more='[timing]\nspacing = "apart"')) == ("apart", "")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('shapes = "both.txt"\npin_shapes = true', ""),
        ('dtypes = ["fp16", "bf16"]', 'dtypes = ["fp16"]'),
    ],
    ids=["its shape", "its dtype"],
)
def test_a_wrong_result_still_counts_after_its_case_has_left_the_campaign(tmp_path, before, after):
    def cost(config, case, stack):
        wrong = config["TILE"] == 1 and (case.m == 777 or case.dtype == "bf16")
        return "wrong_result" if wrong else (100, 50, 80)[config["TILE"]]

    (tmp_path / "both.txt").write_text("M=100\nM=777\n")
    card = Card(cost, dtypes=("fp16", "bf16") if after else ("fp16",))
    table = {"shapes": {"M=100": {"TILE": 0}}, "any": {"TILE": 0}}
    for more in (before, after):
        outcome = Simulation(tmp_path, card, table, more).run().outcome()
        assert (outcome["M=100"], outcome["any"]) == ((2, "confirmed"), (2, "confirmed"))


def test_a_wrong_result_still_counts_when_another_search_does_not_meet_it_again(tmp_path):
    def cost(config, case, stack):
        times = (100, "wrong_result", 80) if case.m == 1000 else (100, 50, 80)
        return times[config["TILE"]]

    Simulation(tmp_path, Card(cost)).sweep()
    few = '[search]\nstrategy = "protocol"\ncoarse_shapes = 1\nfinalists = 2'
    card = Card(tiles(100, 50, 80))
    assert Simulation(tmp_path, card, more=few).run().outcome()["M=100"] == (2, "confirmed")
