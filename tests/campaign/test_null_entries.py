"""A campaign leaves null entries, and their shapes, to the other backend.

The timings are simulated.
"""

import json

import pytest

from campaign.test_other_tables import with_donor
from campaign.test_routing import ROUTING, routed, routing_card, wins_at
from simulation import DONOR, Card, Notes, SimulatedRunner, Simulation
from support import PLUGINS, answer, tunecamp, write_campaign, write_donor
from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.ranking import rank_donors
from tunecamp.render.markdown import to_markdown
from tunecamp.report.explain import explain_entries, explain_shape
from tunecamp.report.sections import Report
from tunecamp.runners.stacks import Stack
from tunecamp.tables import Table, TableSet, read_tables

FAST = {"TILE": 1}
TABLE = {"shapes": {"M=100": DONOR, "M=200": None, "M=300": DONOR}, "M_LEQ_64": None, "any": DONOR}
REASON = "the entry is null, so another backend serves its shapes"


def shipped(made, family=None):
    """A table's contents, once the audit has passed with and without the manifest."""
    result, records = made.results().emitted(), made.records
    for manifest in (None, result.manifest):
        checked = audit_with_records(result.tables, records.donor(), records, manifest)
        assert checked.audit.problems == []
    return json.loads(result.tables.tables[family or min(result.tables.tables)].data)


def measured_ms(made):
    return {job.case.m for _, _, job in made.card.jobs}


@pytest.mark.parametrize("fallback", ["measured", "vote", "inherit"])
def test_null_entries_are_inherited_and_never_measured(tmp_path, fallback):
    rule = f'controls = 24\nmin_votes = 1\nfallback = "{fallback}"'
    made = Simulation(tmp_path, table=TABLE, rule=rule).run()
    assert shipped(made) == {
        "shapes": {"M=100": FAST, "M=200": None, "M=300": FAST},
        "M_LEQ_64": None,
        "any": DONOR if fallback == "inherit" else FAST,
    }
    assert min(measured_ms(made)) > 64
    assert 200 not in measured_ms(made)
    for name in ("M=200", "M_LEQ_64"):
        verdict = made.verdicts()[name]
        assert (verdict.status, verdict.reason) == ("inherited", "excluded")
        assert verdict.detail == REASON


@pytest.mark.slow
def test_explain_and_the_report_say_why(tmp_path):
    results = Simulation(tmp_path, table=TABLE).run().results()
    (entry,) = explain_entries(results, None, "M_LEQ_64")
    assert (entry["donor"], entry["config"], entry["detail"]) == (None, None, REASON)
    (lookup,) = explain_shape(results, None, "M=40", None)
    assert (lookup["entry"], lookup["before"], lookup["after"]) == ("M_LEQ_64", None, None)
    assert REASON in to_markdown(Report(results).document)
    for asked in (("--shape", "M=40"), ("--entry", "M=200")):
        assert REASON in tunecamp(tmp_path, "explain", *asked).stdout


def test_the_records_do_not_support_a_config_in_place_of_a_null_entry(tmp_path):
    made = Simulation(tmp_path, table=TABLE).run()
    tables = made.results().emitted().tables
    table = tables.tables["sim"]
    filled = Table(table.name, table.data.replace(b"null", json.dumps(FAST).encode(), 1))
    checked = audit_with_records(
        TableSet(tables.arch, [filled]), made.records.donor(), made.records
    )
    assert {problem.kind for problem in checked.audit.problems} == {"null_entry", "unsupported"}


def test_a_null_entry_of_the_base_is_kept(tmp_path):
    made = Simulation(tmp_path, table=TABLE | {"M_LEQ_64": DONOR}, more='base = "today"')
    write_donor(tmp_path, {"sim": TABLE}, "today")
    assert shipped(made.run())["M_LEQ_64"] is None


def test_pin_shapes_adds_no_pin_inside_a_null_bucket(tmp_path):
    (tmp_path / "mine.txt").write_text("M=40\nM=200\nM=500\n")
    made = Simulation(tmp_path, table=TABLE, more='shapes = "mine.txt"\npin_shapes = true').run()
    assert shipped(made)["shapes"] == {"M=100": FAST, "M=200": None, "M=300": FAST, "M=500": FAST}
    assert any("shapes[M=40] is not added" in note for note in made.records.state.notes)


def test_pin_shapes_adds_no_key_beside_a_null_one(tmp_path):
    """The donor's key 256 serves M=2000, but a key 2000 would also take M=3000 from the null."""
    (tmp_path / "mine.txt").write_text("".join(f"M={m},E=4,N=64\n" for m in (2, 12, 64, 2000)))
    files = {"E=4,N=64,device_name=Old.json": {"1": None, "16": DONOR, "256": DONOR, "4096": None}}
    more = 'shapes = "mine.txt"\npin_shapes = true'
    made = with_donor(tmp_path, "configs", files, "fused_moe", more).run()
    assert shipped(made) == {"1": None, "16": FAST, "64": FAST, "256": FAST, "4096": None}
    assert measured_ms(made) == {12, 16, 64, 256, 2000}  # The old keys still serve 12 and 2000.


def test_a_key_is_not_routed_if_a_stage_reaches_a_null_entry(tmp_path):
    table = {"shapes": {"M=100": DONOR, "M=200": None}, "any": DONOR}
    made = Simulation(tmp_path, routing_card(wins_at(100, 200)), table)
    write_donor(tmp_path, {"straight": ROUTING})
    assert shipped(routed(made.run()), "straight")["shapes"] == {"M=100": FAST}
    assert [route.key for route in made.records.state.routes if route.move] == ["M=100"]


def test_donors_are_ranked_on_the_shapes_that_none_leaves_to_another_backend(tmp_path):
    campaign = Campaign.read(Simulation(tmp_path, table=TABLE).path)
    other = write_donor(tmp_path, {"sim": {"shapes": {"M=300": None}, "any": FAST}}, "other")
    donors = {"own": campaign.donor(), "other": read_tables(other)}
    ranks = rank_donors(campaign, donors, SimulatedRunner(Card(), "main", Stack()), Notes())
    assert [(r.donor, r.cases, r.failures) for r in ranks] == [("other", 1, []), ("own", 1, [])]
    assert ranks[0].gain == pytest.approx(2, rel=0.01)


@pytest.mark.slow
def test_a_comparison_skips_the_shapes_of_a_null_entry_and_says_so(tmp_path):
    table = {"shapes": {"M=4": {"DELAY_MS": 2, "FAULT": "none"}, "M=8": None}}
    more = "[rule]\nrepeats = 2\ncontrols = 2"
    campaign = write_campaign(tmp_path, PLUGINS / "cpu_faults.py", {"double": table}, more)
    found = answer(tmp_path, "compare", campaign, "--candidate", "DELAY_MS=1", "--device", "cpu")
    assert [row["shape"] for row in found["rows"]] == ["M=4 fp32"]
    (skipped,) = found["skipped"]
    assert "shapes[M=8] is null, so another backend serves it" in skipped
