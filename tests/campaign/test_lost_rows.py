"""Rows that are lost, doubled or from other records. The timings are simulated."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from campaign.test_audit import check
from simulation import OTHER, Card, Simulation, tiles
from support import answer, snapshot, tunecamp
from tunecamp.errors import InputError

FORMAT_2_COLUMNS = ["spacing", "launches", "donor_launches", "checks", "repeatable", "records_id"]
FORMAT_2_KEYS = ["sweep_notes", "kernel_files", "kernels_path", "records_id", "checkpoint"]


def wrong_on_the_other_stack(config, case, stack):
    return (
        "wrong_result" if (stack, config["TILE"]) == ("other", 1) else (100, 50, 80)[config["TILE"]]
    )


def finished(folder, card=None, more=OTHER):
    simulation = Simulation(folder, card, more=more).run()
    simulation.results().write_tables()
    return simulation


def parquet(simulation):
    return simulation.records.folder / "measurements.parquet"


def rewrite(simulation, change):
    table = pq.read_table(parquet(simulation))
    rows = change(table.to_pylist())
    pq.write_table(pa.Table.from_pylist(rows, table.schema), parquet(simulation))


def as_format_1(simulation):
    """Strips what format 2 added. The campaign must have been timed back to back."""
    table = pq.read_table(parquet(simulation)).drop_columns(FORMAT_2_COLUMNS)
    pq.write_table(table.replace_schema_metadata({"tunecamp.format": "1"}), parquet(simulation))
    path = simulation.records.folder / "campaign.json"
    state = {k: v for k, v in json.loads(path.read_text()).items() if k not in FORMAT_2_KEYS}
    path.write_text(json.dumps(state | {"format": 1}))
    return simulation


def kinds(simulation):
    return {problem.kind for problem in check(simulation.records.folder).audit.problems}


def assert_refused(simulation, kind):
    assert kind in kinds(simulation)
    before = snapshot(simulation.records.folder)
    for step in (simulation.sweep, simulation.confirm, simulation.results().write_tables):
        with pytest.raises(InputError, match="Restore the folder's own files"):
            step()
    assert snapshot(simulation.records.folder) == before


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def make(request):
    def made(folder, **traits):
        if request.param == 2:
            return finished(folder, Card(**traits))
        return as_format_1(finished(folder, Card(**traits, spacing="back_to_back")))

    return made


@pytest.mark.slow
def test_a_deleted_wrong_result_cannot_be_confirmed_away(tmp_path, make):
    simulation = make(tmp_path, cost=wrong_on_the_other_stack)
    assert kinds(simulation) == set()
    # A format 1 folder shows a gap only if some later row is left.
    first = next(row for row in simulation.rows() if row.status == "wrong_result")
    rewrite(simulation, lambda rows: [row for row in rows if row["number"] != first.number])
    simulation.card.cost = tiles(100, 50, 80)
    assert_refused(simulation, "lost_rows")


@pytest.mark.slow
@pytest.mark.parametrize("stages", [["confirm"], ["donor", "coarse", "final", "limit"]])
def test_a_deleted_stage_is_noticed(tmp_path, make, stages):
    simulation = make(tmp_path)
    rewrite(simulation, lambda rows: [row for row in rows if row["stage"] not in stages])
    assert_refused(simulation, "lost_rows")


@pytest.mark.slow
def test_a_doubled_row_is_noticed(tmp_path, make):
    simulation = make(tmp_path)
    rewrite(simulation, lambda rows: [*rows, rows[5]])
    assert_refused(simulation, "doubled_rows")


@pytest.mark.slow
def test_the_appended_rows_of_another_campaign_are_noticed(tmp_path, make):
    simulation, other = make(tmp_path / "ours"), make(tmp_path / "theirs", seed=1)
    rewrite(simulation, lambda rows: rows + pq.read_table(parquet(other)).to_pylist())
    assert_refused(simulation, "doubled_rows")


@pytest.mark.slow
def test_the_same_campaigns_file_from_another_model_of_card_is_noticed(tmp_path, make):
    simulation, other = make(tmp_path / "ours"), make(tmp_path / "theirs", name="Simulated B")
    shutil.copy(parquet(other), parquet(simulation))
    assert_refused(simulation, "foreign_rows")


def test_format_1_warns_of_the_file_of_another_card_of_the_same_model(tmp_path):
    ours, theirs = (
        as_format_1(finished(tmp_path / serial, Card(serial=serial, spacing="back_to_back")))
        for serial in "12"
    )
    assert not any("No measurement is from the card" in note for note in ours.results().notes)
    shutil.copy(parquet(theirs), parquet(ours))
    assert any("No measurement is from the card" in note for note in ours.results().notes)


@pytest.mark.slow
def test_format_2_also_notices_the_file_of_another_run_on_the_same_model(tmp_path):
    simulation, other = finished(tmp_path / "ours"), finished(tmp_path / "theirs", Card(serial="2"))
    shutil.copy(parquet(other), parquet(simulation))
    assert_refused(simulation, "foreign_rows")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda rows: rows[:-1], "lost_rows"),
        (lambda rows: [r | {"number": n} for n, r in enumerate(rows[1:], 1)], "lost_rows"),
        (lambda rows: [*rows, rows[3] | {"number": len(rows) + 1}], "foreign_rows"),
        (lambda rows: [rows[0] | {"at": 5.0}, *rows[1:]], "foreign_rows"),
    ],
    ids=["the last row", "a gap that is closed", "a renumbered copy", "a replaced row"],
)
def test_format_2_also_notices_what_leaves_the_numbers_in_order(tmp_path, change, kind):
    simulation = finished(tmp_path)
    rewrite(simulation, change)
    assert_refused(simulation, kind)


@pytest.mark.slow
def test_each_command_says_what_is_missing(tmp_path):
    simulation = finished(tmp_path)
    rewrite(simulation, lambda rows: rows[:2] + rows[5:])
    said = "Rows are missing, 3 in all: numbers 3 to 5."
    for command in ("emit-tables", "report"):
        done = tunecamp(tmp_path, command)
        assert (done.returncode, said in done.stderr) == (2, True)
    assert any(said in note for note in answer(tmp_path, "status")["notes"])
    found = answer(tmp_path, "audit-donor", "--records", simulation.records.folder, code=1)
    assert said in [problem["message"] for problem in found["problems"]]


@pytest.mark.parametrize("jobs", [3, 30, 90])
def test_honest_records_pass_after_a_kill(tmp_path, jobs):
    """A kill leaves rows in the journal that campaign.json has never heard of."""
    simulation = Simulation(tmp_path, more=OTHER)

    def cost(config, case, stack):
        if len(simulation.card.jobs) == jobs:
            raise SystemExit
        return (100, 50, 80)[config["TILE"]]

    simulation.card = Card(cost)
    with pytest.raises(SystemExit):
        simulation.run()
    simulation.card = Card()
    simulation.run().results().write_tables()
    assert kinds(simulation) == set()


def test_honest_records_pass_after_retrying_failures_and_after_an_edit_of_the_kernels(tmp_path):
    simulation = finished(tmp_path, Card(tiles(100, "launch_error", 80)))
    for card in (Card(), Card(kernels="source-2")):
        simulation.card = card
        simulation.retry_failed().run().results().write_tables()
        assert kinds(simulation) == set()
        assert simulation.outcome()["M=100"] == (1, "confirmed")


def test_a_folder_whose_measurements_were_all_moved_away_starts_over(tmp_path):
    simulation = finished(tmp_path)
    parquet(simulation).unlink()
    simulation.run().results().write_tables()
    assert "everything is measured again" in simulation.notes.said
    assert kinds(simulation) == set()


def test_a_git_lfs_pointer_is_named_and_nothing_is_swept_again(tmp_path):
    simulation = finished(tmp_path)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'3f' * 32}\nsize 9\n"
    parquet(simulation).write_text(pointer)
    with pytest.raises(InputError, match="Git LFS pointer") as raised:
        simulation.sweep()
    assert "git lfs pull" in raised.value.next_step
    assert parquet(simulation).read_text() == pointer


@pytest.mark.slow
def test_a_lost_manifest_suggests_emit_tables(tmp_path):
    folder = finished(tmp_path).records.folder
    (folder / "tables/manifest.json").unlink()
    done = tunecamp(tmp_path, "audit-donor", "--records", folder)
    assert (done.returncode, "tunecamp emit-tables" in done.stderr) == (2, True)
    answer(tmp_path, "emit-tables", "--records", folder)
    assert answer(tmp_path, "audit-donor", "--records", folder)["ok"]
