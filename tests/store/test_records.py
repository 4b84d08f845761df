"""The record folder under kills, damage and a full disk. Its rows come from a simulated card."""

import json
import signal
from contextlib import contextmanager

import pandas as pd
import pyarrow.parquet as pq
import pytest

from simulation import Card, Simulation
from support import snapshot
from tunecamp.errors import InputError, MachineError
from tunecamp.store.records import Records

WON = {"M=100": (1, "confirmed"), "M=1000": (1, "confirmed")}


def interrupted(folder, jobs):
    simulation = Simulation(folder, Card(stop_after=jobs))
    with pytest.raises(KeyboardInterrupt):
        simulation.sweep()
    simulation.card = Card()
    return simulation, simulation.records.folder / "journal.jsonl"


@contextmanager
def disk_with_room_for(size):
    """A limit on each file's size: writes are cut short and then fail, as on a full disk."""
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of files")
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_plain_pandas_reads_the_records_and_they_have_a_version(tmp_path):
    path = Simulation(tmp_path).run().records.folder / "measurements.parquet"
    frame = pd.read_parquet(path)
    assert frame.number.tolist() == list(range(1, len(frame) + 1))
    row = frame[frame.stage == "confirm"].iloc[0]
    assert (len(row.samples_us), len(row.donor_samples_us), row.reps) == (8, 8, 10)
    assert (row["mode"], row.cache, row.triton, row.quiet) == ("graph", "warm", "3.0", 1.0)
    assert pq.read_schema(path).metadata[b"tunecamp.format"] == b"2"
    assert not path.with_name("journal.jsonl").exists()


@pytest.mark.parametrize("tail", [b'{"number": 4, "sta', b'{"number": 4}\n', b"\0\0\0\0"])
def test_a_torn_tail_is_dropped_and_the_rest_is_kept(tmp_path, tail):
    simulation, journal = interrupted(tmp_path, 3)
    journal.write_bytes(journal.read_bytes() + tail)
    kept = simulation.rows()
    assert len(kept) == 3
    assert simulation.run().outcome() == WON
    assert simulation.rows()[:3] == kept
    assert {job.key for _, _, job in simulation.card.jobs}.isdisjoint(row.key for row in kept)


def test_a_kill_in_the_middle_of_compacting_doubles_nothing(tmp_path):
    simulation, journal = interrupted(tmp_path, 5)
    lines = journal.read_bytes()
    simulation.records.measurements.compact()
    journal.write_bytes(lines)
    assert [row.number for row in simulation.rows()] == [1, 2, 3, 4, 5]
    numbers = [row.number for row in simulation.run().rows()]
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize(
    "damage", [b"?", b'"number": "2"', b'"number": null', b'"number": 2, "colour": 1']
)
def test_damage_inside_the_journal_names_its_line(tmp_path, damage):
    simulation, journal = interrupted(tmp_path, 3)
    journal.write_bytes(journal.read_bytes().replace(b'"number": 2', damage))
    with pytest.raises(InputError, match=r"journal\.jsonl: line 2 is damaged"):
        simulation.sweep()


@pytest.mark.parametrize("name", ["measurements.parquet", "campaign.json"])
def test_a_truncated_file_is_named_and_left_as_it_is(tmp_path, name):
    simulation = Simulation(tmp_path).run()
    path = simulation.records.folder / name
    path.write_bytes(path.read_bytes()[:-200])
    damaged = snapshot(tmp_path)
    for command in (simulation.results, simulation.sweep, simulation.confirm):
        with pytest.raises(InputError, match=f"{name}: the file is damaged or cut short"):
            command()
    assert snapshot(tmp_path) == damaged


@pytest.mark.slow
def test_a_flipped_bit_is_noticed_or_changes_nothing(tmp_path):
    simulation = Simulation(tmp_path).run()
    path, rows = simulation.records.folder / "measurements.parquet", simulation.rows()
    whole, noticed = path.read_bytes(), 0
    for at in range(4, len(whole) // 2, len(whole) // 150):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            assert simulation.rows() == rows
        except InputError:
            noticed += 1
    assert noticed > 30


def test_with_the_measurements_moved_away_nothing_is_claimed_until_they_are_made_again(tmp_path):
    simulation = Simulation(tmp_path).run()
    (simulation.records.folder / "measurements.parquet").unlink()
    with pytest.raises(InputError, match="Rows are missing"):
        simulation.results().emitted()
    with pytest.raises(InputError, match="Rows are missing"):
        simulation.confirm()
    assert simulation.run().outcome() == WON
    assert "everything is measured again" in simulation.notes.said


@pytest.mark.parametrize("room", [500, 6_000, 15_000, 40_000])
@pytest.mark.slow
def test_a_full_disk_is_exit_3_and_loses_nothing(tmp_path, room):
    simulation = Simulation(tmp_path)
    with disk_with_room_for(room), pytest.raises(MachineError, match="Free some space"):
        simulation.run()
    assert not list(tmp_path.rglob("*.partial"))
    assert simulation.run().outcome() == WON
    assert len(simulation.card.jobs) <= len(simulation.rows()) + 1


@pytest.mark.slow
def test_a_second_writer_is_refused_and_changes_nothing(tmp_path):
    simulation = Simulation(tmp_path).sweep()
    with simulation.records.owned():
        before = snapshot(tmp_path)
        with (
            pytest.raises(MachineError, match="another tunecamp command"),
            simulation.records.owned(0.1),
        ):
            pass
        assert snapshot(tmp_path) == before
        assert simulation.results().next_stage == "confirm"


def test_a_folder_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "donor").mkdir()
    (tmp_path / "donor/mine.json").write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="not empty"), Records(tmp_path).owned():
        pass
    assert snapshot(tmp_path) == before


def test_records_of_a_later_format_ask_for_an_upgrade(tmp_path):
    path = Simulation(tmp_path).sweep().records.folder / "campaign.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 3, "new": 1}))
    with pytest.raises(InputError, match="Upgrade tunecamp"):
        _ = Records(path.parent).state
