"""`audit-donor --records` on simulated campaigns, honest and doctored."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import varied
from simulation import DONOR, PINS, Card, Simulation, tiles
from support import answer, write_donor
from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.results import Results
from tunecamp.errors import InputError
from tunecamp.settings import Rule
from tunecamp.store.records import Records, tables_source
from tunecamp.tables import read_tables
from tunecamp.tables.audit import read_manifest

WEAK = f"M={varied.BELOW_BAR}"


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    results = varied.campaign(tmp_path_factory.mktemp("honest")).results()
    results.write_tables()
    return results.records.folder


@pytest.fixture
def folder(honest, tmp_path):
    return shutil.copytree(honest, tmp_path / "records")


def check(folder, manifest=False, least=None, donor="donor"):
    declarations = read_manifest(folder / "tables/manifest.json") if manifest else None
    tables = read_tables(folder / "tables")
    return audit_with_records(
        tables, read_tables(folder / donor), Records(folder), declarations, least
    )


def problems(support):
    return [(p.kind, p.entry and (p.entry.key or p.entry.section)) for p in support.audit.problems]


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data, indent=4) + "\n")


def ship(folder, key, config):
    edit(next(folder.glob("tables/**/sim/*.json")), lambda t: t["shapes"].update({key: config}))


def edit_rows(folder, change):
    table = pq.read_table(path := folder / "measurements.parquet")
    rows = table.to_pylist()
    for row in rows:
        change(row)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def reemit(folder, rule=None):
    Results(Records(folder), rule).write_tables(force=True)


@pytest.mark.slow
def test_honest_tables_pass_with_or_without_their_manifest(honest):
    for manifest in (False, True):
        support = check(honest, manifest)
        assert (problems(support), support.supported) == ([], 22)
    found = answer(honest.parent, "audit-donor", "--records", honest)
    assert (found["ok"], found["tuned"], found["records"]["supported"]) == (True, 22, 22)


@pytest.mark.parametrize(
    ("key", "config", "said"),
    [
        (WEAK, {"TILE": 1}, "below_bar"),
        (f"M={varied.LOSES_ELSEWHERE}", {"TILE": 1}, "regresses_on_other_stack"),
        ("M=8", {"TILE": 2}, "another config than the records confirm"),
    ],
)
def test_an_entry_that_the_samples_do_not_give_is_named(folder, key, config, said):
    ship(folder, key, config)
    support = check(folder)
    assert problems(support) == [("unsupported", key)]
    assert said in support.audit.problems[0].message


def test_shipping_less_than_was_confirmed_is_fine(folder):
    ship(folder, "M=8", DONOR)
    support = check(folder)
    assert (problems(support), support.supported) == ([], 21)


@pytest.mark.slow
def test_verdicts_come_from_the_samples_and_not_from_their_summary(folder):
    def level(row):
        if (row["stage"], row["problem"], row["repeat"]) == ("confirm", "M=8 fp16", 1):
            row["samples_us"] = [sample * 1.001 for sample in row["donor_samples_us"]]

    edit_rows(folder, level)
    found = answer(folder, "audit-donor", "--records", ".", code=1)
    assert (found["problems"][0]["kind"], found["problems"][0]["key"]) == ("unsupported", "M=8")


@pytest.mark.parametrize("samples", [[1.0], [0.0] * 8, [None] * 8])
def test_samples_that_cannot_be_are_bad_input(folder, samples):
    edit_rows(
        folder, lambda row: row.update(samples_us=samples) if row["stage"] == "confirm" else 0
    )
    with pytest.raises(InputError, match="is damaged"):
        check(folder)


def test_a_manifest_that_overstates_a_gain_fails(folder):
    def overstate(manifest):
        manifest["tables"]["sim"]["entries"][0]["evidence"]["stacks"]["main"]["gain"] = 9

    edit(folder / "tables/manifest.json", overstate)
    assert problems(check(folder, manifest=True)) == [("records_mismatch", "M=8")]


@pytest.mark.slow
def test_a_lax_rule_is_noted_and_a_reviewer_can_demand_more(folder):
    reemit(folder, Rule(min_gain=1.01, controls=24))
    support = check(folder, manifest=True)
    assert support.audit.ok and any("min_gain = 1.01" in n.message for n in support.audit.notes)
    assert problems(check(folder, True, Rule(controls=24))) == [("unsupported", WEAK)]
    words = ("audit-donor", "--records", ".", "--rule")
    assert "too_few_controls" in answer(folder, *words, "strict", code=1)["problems"][0]["message"]
    assert "Did you mean 'strict'" in answer(folder, *words, "strikt", code=2)["next_step"]


def test_a_plan_that_waives_the_gain_is_not_believed(folder):
    def claim_nothing(state):
        next(entry for entry in state["entries"] if entry["key"] == WEAK)["claim"] = []

    edit(folder / "campaign.json", claim_nothing)
    reemit(folder)
    assert problems(check(folder)) == [("unsupported", WEAK)]


def test_a_stack_that_was_struck_from_the_plan_is_still_mentioned(folder):
    edit(folder / "campaign.json", lambda state: state["stacks"].pop("other"))
    reemit(folder)
    notes = " ".join(note.message for note in check(folder).audit.notes)
    assert "confirming measurements no longer count" in notes and "on Triton 3.1" in notes


def test_a_gain_over_a_falsely_slow_donor_is_not_believed(tmp_path):
    made = Simulation(tmp_path, Card(tiles(100, 50, 40), {"TILE": [0, 1]})).run()
    records, real = (
        made.records,
        write_donor(
            tmp_path, {"sim": {"shapes": {key: {"TILE": 2} for key in PINS["shapes"]}}}, "real"
        ),
    )
    made.results().write_tables()
    assert ("records_mismatch", None) in problems(check(records.folder, donor=real))
    donor = read_tables(real)
    records.start(replace(records.state, donor=tables_source(donor)), donor, None)
    reemit(records.folder)
    support = check(records.folder)
    assert problems(support) == [("unsupported", key) for key in PINS["shapes"]]
    assert "not timed against the donor's config" in support.audit.problems[0].message


def test_a_donor_that_fails_must_be_seen_to_and_must_be_replaced(tmp_path):
    made = Simulation(tmp_path, Card(tiles("wrong_result", 50, 80))).run()
    made.results().write_tables()
    folder = made.records.folder
    support = check(folder)
    assert support.audit.ok and [n.kind for n in support.audit.notes].count("no_gain_shown") == 2
    ship(folder, "M=100", DONOR)
    assert problems(check(folder)) == [("unsupported", "M=100")]
    edit_rows(
        folder, lambda row: row.update(status="out_of_memory") if row["stage"] == "donor" else 0
    )
    assert "no measurement shows" in check(folder).audit.problems[-1].message


def test_tables_of_another_gpu_or_with_unmeasured_routing_fail(folder):
    shutil.copytree(
        folder / "donor/old/triton/test/conv_3x3_nchw",
        folder / "tables/sim_1/triton/test/conv_3x3_nchw",
    )
    (folder / "tables/sim_1").rename(folder / "tables/sim_2")
    assert problems(check(folder)) == [("records_mismatch", None), ("unsupported", None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "TABLES is missing"),
        (["tables"], "--donor is missing"),
        (["tables", "--donor", "donor", "--rule", "strict"], "judges the raw samples"),
        (["--records", "tables"], "no records here"),
    ],
)
def test_misuse_is_exit_2(honest, words, said):
    assert said in answer(honest, "audit-donor", *words, code=2)["error"]


def test_a_case_that_was_struck_from_the_plan_is_still_mentioned(folder):
    def narrow(state):
        state["entries"][-1]["hold"].pop(), state["entries"][-1]["claim"].pop()

    edit(folder / "campaign.json", narrow)
    assert any(
        "6 confirming measurements no longer count" in n.message for n in check(folder).audit.notes
    )


def test_a_manifest_must_name_the_software_that_was_measured(folder):
    edit(folder / "tables/manifest.json", lambda m: m["stacks"]["other"].update(triton="9.9"))
    assert problems(check(folder, manifest=True)) == [("records_mismatch", None)]


def test_loose_files_and_a_family_that_came_later_pass(folder):
    new, old = (next(folder.glob(f"{side}/**/sim/*.json")) for side in ("tables", "donor"))
    loose = [
        read_tables(shutil.copy(path, folder / f"{n}.json")) for n, path in (("a", new), ("b", old))
    ]
    support = audit_with_records(*loose, Records(folder))
    assert (problems(support), support.confirmed) == ([], 22)
    shutil.copytree(folder / "donor", folder / "library")
    write_donor(folder / "library", {"later": {"any": DONOR}})
    write_donor(folder / "tables", {"later": {"any": DONOR}}, "sim_1")
    assert check(folder, donor="library").audit.ok


def test_a_pin_that_shields_its_shape_may_not_be_left_out(tmp_path):
    (tmp_path / "mine.txt").write_text("M=300\nM=400\n")
    card = Card(
        lambda config, case, _: 100 if config["TILE"] != 1 else 300 if case.m == 400 else 50
    )
    made = Simulation(
        tmp_path, card, {"any": DONOR}, 'shapes = "mine.txt"\npin_shapes = true'
    ).run()
    made.results().write_tables()
    table = next(made.records.folder.glob("tables/**/sim/*.json"))
    edit(table, lambda t: t["shapes"].pop("M=300"))
    assert check(made.records.folder).audit.ok  # `any` gives it the same config.
    edit(table, lambda t: t["shapes"].pop("M=400"))
    assert problems(check(made.records.folder))[-1] == ("unsupported", "M=400")


@pytest.mark.slow
def test_a_follow_up_is_judged_against_its_base(tmp_path):
    now = {"shapes": {"M=100": {"TILE": 2}, "M=1000": {"TILE": 1}, "M=7": {"TILE": 1}}}
    base = write_donor(tmp_path / "library", {"sim": now}, "sim_1")
    made = Simulation(tmp_path, more='base = "library/sim_1"').run()
    made.results().write_tables()
    folder, least = made.records.folder, Rule(controls=24)
    for manifest in (False, True):
        assert "base" in [note.kind for note in check(folder, manifest).audit.notes]
        assert problems(check(folder, manifest, least)) == [("base", None)]
        support = check(folder, manifest, least, donor=base)
        assert (problems(support), support.supported, support.confirmed) == ([], 1, 1)
    ship(folder, "M=100", {"TILE": 2})
    assert check(folder).audit.ok
    ship(folder, "M=1000", DONOR)
    edit(next(folder.glob("tables/**/sim/*.json")), lambda table: table["shapes"].pop("M=7"))
    assert problems(check(folder)) == [("unsupported", "M=1000"), ("unsupported", "M=7")]
    made.results().write_tables(tmp_path / "library")  # Over the base, which the records keep.
    assert read_tables(base).files == made.results().emitted().files


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "measurements.parquet").unlink(),
        lambda folder: edit_rows(folder, lambda row: row.update(host_bound=None)),
        lambda folder: edit_rows(folder, lambda row: row.update(at=1e30)),
        lambda folder: edit(folder / "campaign.json", lambda s: s["entries"][0].update(table="z")),
        lambda folder: edit(folder / "campaign.json", lambda s: s.update(calls={"M=8": 0})),
    ],
)
def test_damaged_records_are_bad_input(folder, damage):
    damage(folder)
    with pytest.raises(InputError):
        check(folder)
