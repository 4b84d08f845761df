"""The pull request's text, for simulated campaigns whose right answers are known."""

import math
import re
import shlex
import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

import varied
from simulation import DONOR, OTHER, Card, Simulation, tiles
from support import tunecamp, write_donor
from tunecamp.campaign.results import Results
from tunecamp.render.markdown import to_markdown
from tunecamp.report import output
from tunecamp.report.counts import rule_name
from tunecamp.report.sections import Report
from tunecamp.settings import Rule
from tunecamp.store.records import Records


def parts(report):
    _, *sections = to_markdown(report.document).split("\n## ")
    return dict(section.split("\n", 1) for section in sections)


def rendered(document):
    return MarkdownIt("commonmark").enable("table").render(to_markdown(document))


def test_it_opens_with_a_summary_and_then_what_needs_attention_and_what_changed(report):
    lead = to_markdown(report.document).split("\n## ")[0].splitlines()
    assert "22 tuned and 7 inherited (left as before). The tuned entries are 1.2" in lead[2]
    assert "The files hold 30 entries, of which 22 changed." in lead[2]
    assert "- Stack main: Triton 3.0, torch 2.0, Python 3.12.0" in lead
    assert "- Stack other: Triton 3.1, torch 2.0, Python 3.12.0" in lead
    assert list(parts(report))[:3] == ["Needs attention", "Changed entries", "Recheck it"]
    assert parts(report)["Routing changes"].strip() == "No shape will run another kernel."


@pytest.mark.parametrize(
    ("donor_us", "row"),
    [
        (100, "| TILE=0 | TILE=1 | 100.0 | 50.0 | 2.00 |"),
        ("wrong_result", "so there was no time to beat | – | 50.0 | – |"),
    ],
)
def test_a_changed_entry_has_its_old_and_new_config_and_times(tmp_path, donor_us, row):
    made = Simulation(tmp_path, Card(tiles(donor_us, 50, 80), noise=0)).run()
    assert parts(Report(made.results()))["Changed entries"].count(row) == 2


def test_only_entries_that_main_would_accept_failed_on_another_stack_alone(report):
    assert report.summary["failed_on_another_stack_alone"] == [
        f"sim shapes[M={m}]" for m in (varied.LOSES_ELSEWHERE, varied.FAILS_ELSEWHERE)
    ]
    gains = re.findall(r"stack 'other'.*\| ([0-9.]+) \|", parts(report)["Rejections"])
    assert list(map(float, gains)) == pytest.approx([1.5, 2 + 0.8 * math.sin(103)], rel=0.02)
    assert re.search(r"below_bar \| .* under the bar.* \| 2 \|", parts(report)["Rejections"])


def test_measured_and_insufficient_is_told_from_not_measured(report):
    found = report.summary["not_claimed"]
    assert {each["why"]: each["entries"] for each in found["insufficient"]} == {
        "below_bar": 2,
        "regresses_on_other_stack": 1,
        "invalid_on_other_stack": 1,
        "no_better_candidate": 1,
    }
    assert [each["family"] for each in found["not_measured"]] == ["sim", "sim", "untouched"]
    said = parts(report)["What is not claimed"]
    assert "These families have no changed entry: untouched." in said
    assert "No look-up reaches these families: conv_3x3_nchw (its routing table is not" in said
    assert "No look-up reaches these buckets: sim M_LEQ_100." in said
    assert "flatters" not in to_markdown(report.document)


def test_each_bucket_has_its_evidence_and_a_vote_claims_no_gain(report):
    buckets = parts(report)["Buckets and any"]
    assert len(re.findall(r"^\| sim (M_LEQ|any)", buckets, re.MULTILINE)) == 4
    assert "| sim any | tuned: confirmed | chosen on 3 shapes, judged on 3 held out" in buckets
    voted = Report(Results(report.results.records, Rule(controls=24, fallback="vote")))
    assert (
        "| sim any | tuned: voted | 20 of 20 confirmed pins agree |"
        in parts(voted)["Buckets and any"]
    )
    assert voted.summary["not_claimed"]["changed_without_gain"][0]["why"].startswith(
        "chosen by a vote"
    )


@pytest.mark.slow
def test_the_protocol_is_the_one_that_ran_and_the_bar_is_placed_in_the_noise(tmp_path):
    made = Simulation(tmp_path, Card(noise=0.3), rule="controls = 200").run()
    rounds = made.records.state.tuning.rounds
    assert rounds > made.records.state.timing.rounds
    assert f"a new process and {rounds} rounds" in parts(Report(made.results()))["Protocol"]
    controls = [row for row in made.results().rows if row.stage == "control"]
    assert len(controls) == 200

    def percent_that_reach_the_bar(rule):
        noise = parts(Report(made.results(rule)))["Noise"]
        return float(re.search(r"\| ([0-9.]+)% \| [01]", noise)[1])

    assert percent_that_reach_the_bar(Rule()) == 5
    assert 10 < percent_that_reach_the_bar(Rule("plain")) < 30


def test_a_rule_with_weaker_thresholds_is_not_simply_called_strict():
    assert rule_name(Rule(min_gain=1.2)) == "the strict rule"
    assert rule_name(Rule("plain")) == "the plain rule"
    assert rule_name(Rule(controls=4)) == "the strict rule, weakened (controls = 4, not 200)"


def test_the_distances_to_the_roofline_and_to_torch_are_those_of_the_config_that_ships(tmp_path):
    card = Card(
        lambda config, case, stack: tiles(100, 50 if case.m == 100 else 200, 300)(
            config, case, stack
        )
    )
    made = Simulation(tmp_path, card, more="[timing]\ntorch_shapes = 8").run()
    said = parts(Report(made.results()))["Headroom"]
    roofline, torch = (
        list(map(float, re.findall(r"([0-9.]+)[%×]", line))) for line in said.strip().splitlines()
    )
    assert roofline == pytest.approx([math.sqrt(2), 1, 2], rel=0.01)  # The work needs 1 µs.
    assert torch == pytest.approx([math.sqrt(0.75 * 1.5), 0.75, 1.5], rel=0.01)
    inherited = parts(Report(made.results(Rule(min_gain=3))))["Headroom"]
    assert "geometric mean of 1 entry, ranging from 0.7" in inherited


def test_a_family_that_torch_lacks_is_tried_once_and_changes_no_verdict(tmp_path):
    card = Card(torch_us=lambda case: "wrong_result")
    made = Simulation(tmp_path, card, more="[timing]\ntorch_shapes = 8").run().confirm()
    report = Report(made.results())
    assert len(made.rows("torch")) == 1
    assert (report.summary["tuned"], list(report.summary["statuses"])) == (2, ["ok"])
    assert "Against torch: not measured." in parts(report)["Headroom"]


@pytest.mark.slow
def test_the_closing_commands_pass_in_a_copy_of_the_records(report, tmp_path):
    folder = shutil.copytree(report.results.records.folder, tmp_path / "copy")
    shutil.rmtree(folder / "tables")
    commands = (
        parts(Report(Results(Records(folder))))["Recheck it"].split("```")[1].splitlines()[1:]
    )
    assert len(commands) == 3
    for command in commands:
        done = tunecamp(folder, *shlex.split(command)[1:])
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_new_architecture_of_aiters_gets_its_edits_and_a_follow_up_does_not(tmp_path):
    made = Simulation(tmp_path).run()
    results = made.results()
    assert "Edits for AITER" not in parts(Report(results))
    results.state.kernels = replace(results.state.kernels, name="aiter")
    edits = parts(Report(results))["Edits for AITER"]
    assert "Add sim_1 to SUPPORTED_ARCHS" in edits
    assert "layout document" in edits
    write_donor(tmp_path / "next", {"sim": {"shapes": {"M=100": DONOR}}}, "now")
    results = Simulation(tmp_path / "next", more='base = "now"').run().results()
    results.state.kernels = replace(results.state.kernels, name="aiter")
    assert "Edits for AITER" not in parts(Report(results))


def test_it_is_the_same_wherever_the_records_lie_and_an_edited_one_is_kept(report, tmp_path):
    folder = shutil.copytree(report.results.records.folder, tmp_path / "copy")
    paths = output.write(folder, Report(Results(Records(folder))).document, "0" * 12)
    before = [path.read_bytes() for path in paths]
    assert output.write(folder, report.document, "0" * 12) == paths
    assert [path.read_bytes() for path in paths] == before
    paths[0].write_bytes(b"My own words.\n" + before[0])
    assert [p.name for p in output.write(folder, report.document, "0" * 12)] == [
        "report-2.md",
        "report.html",
    ]
    assert paths[0].read_bytes().startswith(b"My own words.")


def test_names_stay_text(report):
    html = rendered(report.document)
    assert "&lt;script&gt;alert(1)" in html and "\x1b" not in html
    assert not re.search("<(script|img|a)\\b", html)


def test_call_counts_weight_the_totals(tmp_path):
    def cost(config, case, stack):
        return case.m * (1, 0.25 if case.m == 100 else 2, 3)[config["TILE"]]

    (tmp_path / "calls.csv").write_text("M,count\n100,30\n1000,1\n77,5\n")
    report = Report(Simulation(tmp_path, Card(cost), more='shapes = "calls.csv"').run().results())
    load = report.summary["workload"]
    assert (load["shapes"], load["calls"]) == (3, 36)
    expected = {"shapes": 2, "calls": 31, "before_us": 4000, "after_us": 1750, "gain": 4000 / 1750}
    assert load["families"]["sim"] == pytest.approx(expected, rel=0.01)
    assert "| sim | 2 | 31 (86%) | " in parts(report)["Results"]


def test_a_loss_that_a_withdrawal_or_a_lax_rule_lets_through_is_named(tmp_path):
    def cost(config, case, stack):
        loses = case.dtype == "bf16" if case.m == 1000 else stack == "other"
        return tiles(100, 125 if loses else 50, 200)(config, case, stack)

    card = Card(cost, dtypes=("fp16", "bf16"), noise=0)
    made = Simulation(tmp_path, card, more=OTHER).run().confirm([], ["other"])
    said = parts(Report(made.results()))
    assert "| sim shapes\\[M=100\\] | the gain is 0.800 on stack 'other'" in said["Rejections"]
    assert "tuned only because a stack was withdrawn: sim shapes" in said["Needs attention"]
    said = parts(Report(made.results(Rule("plain"))))
    assert "for M=1000 bf16 on stack 'main': 0.800" in said["Needs attention"]
    assert "no case on another stack" in said["Noise"]


@pytest.mark.parametrize(("broken", "blamed"), [((0, 1), True), ((1,), False)])
def test_a_stack_on_which_even_the_donor_fails_is_blamed(tmp_path, broken, blamed):
    def cost(config, case, stack):
        fails = stack == "other" and config["TILE"] in broken
        return "launch_error" if fails else (100, 50, 80)[config["TILE"]]

    notes = " ".join(Simulation(tmp_path, Card(cost), more=OTHER).run().results().notes)
    assert ("Nothing ran on stack 'other'" in notes) == blamed
