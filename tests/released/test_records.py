"""The release's record folders still give their tables, and resume without measuring again.

No test here computes a digest. Each would fail if one that the release stored came out otherwise.
"""

import json

import pyarrow.parquet as pq
import pytest

from released.answers import ask, check_answer, differences
from released.commands import RESUMING, STORED

_JOB = ("stack", "stage", "family", "problem", "config", "donor_config", "repeat", "serial")


def rows(records):
    """The compacted rows, and then the journal's without its torn last line."""
    parquet, journal = records / "measurements.parquet", records / "journal.jsonl"
    compacted = pq.read_table(parquet).to_pylist() if parquet.exists() else []
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    return compacted + [json.loads(line) for line in lines]


def added_rows(folder, name):
    """Checks that every stored row is still there, and returns those that came after them."""
    stored, now = rows(STORED / "records" / name), rows(folder / "records" / name)
    assert stored
    assert [{key: row[key] for key in stored[0]} for row in now[: len(stored)]] == stored
    return now[len(stored) :]


def table_bytes(tables):
    return {path.relative_to(tables): path.read_bytes() for path in tables.rglob("DEFAULT.json")}


@pytest.mark.parametrize("name", ["simulated", "finished"])
def test_the_stored_tables_and_manifest_are_emitted_again(folder, name):
    ask(folder, f"emit-tables --records records/{name} --out again")
    stored = STORED / "records" / name / "tables"
    assert len(table_bytes(stored)) == 2  # One of them is emitted only if the routes still count.
    assert table_bytes(folder / "again") == table_bytes(stored)
    old, new = (
        json.loads((each / "manifest.json").read_bytes()) for each in (stored, folder / "again")
    )
    del old["tunecamp"]
    assert list(differences(old, new)) == []


@pytest.mark.parametrize("name", RESUMING)
def test_finished_records_are_resumed_without_measuring(folder, name):
    check_answer(folder, name, RESUMING[name])
    assert added_rows(folder, "comparison" if name == "compare" else "finished") == []


@pytest.mark.parametrize("stage", ["sweep", "confirm"])
def test_a_killed_campaign_is_finished_from_its_rows(folder, stage):
    name = f"killed-in-{stage}"
    stored = STORED / "records" / name
    assert not (stored / "journal.jsonl").read_bytes().endswith(b"\n")
    answer = ask(folder, f"run small.toml --device cpu --records records/{name}")
    assert answer["audit"]["ok"]
    assert (answer["entries"], answer["pending"]) == (5, 0)
    added = added_rows(folder, name)
    assert "confirm" in {row["stage"] for row in added}
    answered = {tuple(map(row.get, _JOB)) for row in rows(stored)}
    assert [row for row in added if tuple(map(row.get, _JOB)) in answered] == []
    assert {row["setup"] for row in added} == {row["setup"] for row in rows(stored)}


def test_other_software_does_not_reuse_the_stored_rows(folder):
    """The tests above would prove nothing if a stack's fingerprint were ignored."""
    campaign = folder / "every-key.toml"
    campaign.write_text(campaign.read_text().replace('"3.7.1"', '"3.7.0"'))
    refusal = ask(folder, RESUMING["confirm"].words, exit_code=2)
    assert "3.7.0" in refusal["error"]


def test_another_request_is_not_taken_for_the_stored_one(folder):
    campaign = folder / "every-key.toml"
    campaign.write_text(campaign.read_text().replace("seed = 7", "seed = 8"))
    assert "sweep" in ask(folder, RESUMING["confirm"].words, exit_code=2)["next_step"]
