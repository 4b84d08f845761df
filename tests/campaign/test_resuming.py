"""Stopping, resuming and changing things in between, on a simulated card."""

import pytest

from simulation import DONOR, OTHER, PINS, Card, Simulation, tiles
from support import snapshot, write_donor
from tunecamp.errors import InputError

TABLE = {**PINS, "any": DONOR}


@pytest.mark.slow
def test_stopped_anywhere_it_gives_the_same_table_and_measures_nothing_twice(tmp_path):
    whole = Simulation(tmp_path / "whole", table=TABLE, more=OTHER).run()
    pieces = Simulation(tmp_path / "pieces", table=TABLE, more=OTHER)
    stops = 0
    while stops < 100:
        pieces.card.stop_after = len(pieces.card.jobs) + (5 if stops < 12 else 29)
        try:
            pieces.run()
            break
        except KeyboardInterrupt:
            stops += 1
    assert 15 < stops < 100
    assert pieces.results().emitted().files == whole.results().emitted().files
    keys = [(stack, job.key) for stack, _, job in pieces.card.jobs]
    assert len(keys) == len(set(keys))
    assert len(pieces.rows("coarse", "confirm")) == len(whole.rows("coarse", "confirm"))


def test_a_finished_campaign_run_again_measures_nothing(tmp_path):
    simulation = Simulation(tmp_path, table=TABLE, more=OTHER).run()
    simulation.results().write_tables()
    simulation.card.jobs.clear()
    assert simulation.run().card.jobs == []
    assert simulation.results().next_stage == "audit-donor"


def test_another_card_of_the_model_resumes_with_controls_of_its_own(tmp_path):
    simulation = Simulation(tmp_path).sweep()
    simulation.card.stop_after = len(simulation.card.jobs) + 36
    with pytest.raises(KeyboardInterrupt):
        simulation.confirm()
    simulation.card = Card(serial="two")
    assert {verdict.reason for verdict in simulation.confirm().verdicts().values()} == {"confirmed"}
    assert {row.card for row in simulation.rows("confirm")} == {"one", "two"}
    assert sum(row.card == "two" for row in simulation.rows("control")) == 24


@pytest.mark.parametrize("stage", ["sweep", "confirm"])
def test_records_of_another_gpu_model_are_refused_untouched(tmp_path, stage):
    simulation = Simulation(tmp_path).sweep()
    before = snapshot(tmp_path)
    simulation.card = Card(name="Simulated B")
    with pytest.raises(InputError, match="came from Simulated A, and this is Simulated B"):
        getattr(simulation, stage)()
    assert snapshot(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"kernels": "source-2"}, "kernels' source has changed"),
        ({"triton": "3.2"}, "Triton 3.2"),
        ({"cache": "cold"}, "from graph, warm to graph, cold"),
    ],
)
def test_after_a_change_of_source_software_or_cache_policy_old_times_never_count(
    tmp_path, change, said
):
    simulation = Simulation(tmp_path, more=OTHER).run()
    old_rows = len(simulation.rows())
    simulation.card = Card(tiles(100, 103, 80), **change)
    with pytest.raises(InputError, match=said):
        simulation.confirm()
    simulation.sweep()
    assert said in simulation.notes.said
    with pytest.raises(InputError, match="`confirm` has not finished"):
        simulation.results().emitted()
    simulation.confirm([])
    with pytest.raises(InputError, match="missing on stack 'other'"):
        simulation.results().emitted()
    assert simulation.confirm().outcome()["M=100"] == (2, "confirmed")
    assert len(simulation.rows()) > old_rows and simulation.rows()[0].number == 1


def test_a_wider_space_measures_only_what_is_new(tmp_path):
    simulation = Simulation(tmp_path, more="[space.sim]\nTILE = [2]").run()
    assert simulation.outcome()["M=100"] == (2, "confirmed")
    simulation.path.write_text(simulation.path.read_text().replace("[2]", "[1, 2]"))
    with pytest.raises(InputError, match="changed since the sweep"):
        simulation.confirm()
    simulation.card.jobs.clear()
    assert simulation.run().outcome()["M=100"] == (1, "confirmed")
    assert {job.config["TILE"] for _, _, job in simulation.card.jobs if job.stage != "control"} == {
        1
    }


def test_another_donor_is_refused_and_an_edited_frozen_one_is_noticed(tmp_path):
    simulation = Simulation(tmp_path).run()
    write_donor(tmp_path, {"sim": TABLE})
    with pytest.raises(InputError, match="measured against another donor"):
        simulation.sweep()
    write_donor(simulation.records.folder / "donor", {"sim": TABLE})
    with pytest.raises(InputError, match="frozen donor has been edited"):
        simulation.results().emitted()


def test_stages_out_of_order_name_the_one_to_run(tmp_path):
    simulation = Simulation(tmp_path, Card(stop_after=3))
    with pytest.raises(InputError, match="tunecamp sweep"):
        simulation.confirm()
    assert not simulation.records.folder.exists()
    with pytest.raises(KeyboardInterrupt):
        simulation.sweep()
    with pytest.raises(InputError, match="sweep has not finished"):
        simulation.confirm()
    assert simulation.results().next_stage == "sweep"
