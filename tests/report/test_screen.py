"""A command ends on one screen, whatever the campaign's size, and hides no warning."""

import re
import shutil
from pathlib import Path

import pytest
from rich.console import Console

from support import tunecamp
from tunecamp.cli.progress import ProgressLines
from tunecamp.notes import Note, NoteKind
from tunecamp.render.document import Commands
from tunecamp.render.markdown import to_markdown
from tunecamp.render.terminal import show
from tunecamp.report.attention import concerns
from tunecamp.report.findings import problems_in_brief
from tunecamp.report.screen import screen
from tunecamp.report.sections import Report
from tunecamp.tables.audit import Audit, Finding

ROOT = Path(__file__).parents[2]
KEY = "shapes[N=1,C=1024,H=512,W=512,K=1024,R=3,S=3,sh=1,sw=1,ph=1,pw=1,dh=1,dw=1,groups=32]"
KINDS = [kind for kind in NoteKind if kind not in (NoteKind.OTHER, NoteKind.INFORMATION)]
NAMES = {
    "conv": "conv_{}",
    "engines": "w8a8_block-N={}-K=7168-dtype=fp8_w8a8-block_shape=128x128",
    "autotune": "fla.ops.gated_delta_rule.chunk_{}.chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
}


@pytest.fixture
def shown(report, monkeypatch, capsys):
    """The lines of the screen for the report's summary, with some of its fields replaced."""
    monkeypatch.setenv("COLUMNS", "80")

    def lines(**fields):
        summary = report.summary | {"device": "A simulated card"} | fields
        closing = Commands([f"line {number}" for number in range(10)])  # As many as `run` has.
        show(*screen(summary, concerns(summary), [closing]), wrap=True)
        return capsys.readouterr().out.splitlines()

    return lines


def warnings(kinds, each):
    return [Note(k, f"For family_{n} {KEY}, {k.name} here.") for k in kinds for n in range(each)]


@pytest.mark.slow
def test_the_reference_records_take_one_screen_and_their_text_lists_every_change(tmp_path):
    shutil.copytree(ROOT / "records/conv", tmp_path / "conv")
    lines = tunecamp(tmp_path, "report", "conv", env={"COLUMNS": "80"}).stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    assert "Needs attention:" in lines
    assert lines[-1] == "Next: tunecamp audit-donor --records conv --rule strict"
    text = (tmp_path / "conv/report.md").read_text("utf-8")
    tuned = re.search(r"(\d+) tuned", " ".join(lines))[1]
    assert f"### {tuned} changed entries\n\n<details><summary>Show {tuned} rows" in text
    assert len(text) <= 65_536


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
@pytest.mark.parametrize("kinds", [1, 6, 18])
def test_a_huge_campaign_takes_one_screen_and_names_every_kind_of_warning(
    report, shown, name, kinds
):
    families = {name.format(n): report.summary["families"]["sim"] for n in range(500)}
    chosen = KINDS[5 : 5 + kinds]
    lines = shown(families=families, notes=warnings(chosen, 300))
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    text = " ".join(" ".join(lines).split())
    for kind in chosen:
        assert text.count(f"{kind.value[:-1]} (300 warnings).") == 1
    # A line may end after a comma of a key, and nowhere else inside it.
    assert all(line.endswith(",") for line in lines if line.count("[") > line.count("]"))


def test_no_warning_is_dropped_to_save_room(shown):
    text = " ".join(shown(notes=[*warnings(KINDS, 1), "Of no known kind."]))
    assert all(kind.value[:-1] in text for kind in [*KINDS, NoteKind.OTHER])


def test_a_warning_is_given_in_full_if_there_is_room(shown):
    notes = ["Of no known kind.", Note(NoteKind.BROKEN_STACK, "Nothing ran."), "Of no known kind."]
    lines = shown(
        notes=[*notes, Note(NoteKind.INFORMATION, "t.json is judged against its defaults.")]
    )
    assert [lines.count(f"- {note}") for note in notes[:2]] == [1, 1]
    assert not any("judged against" in line for line in lines)


def test_the_families_that_share_a_row_still_add_up(report, shown):
    own = report.summary["families"]["sim"]
    lines = shown(families={f"f{n}": own for n in range(100)})
    rows = [line.split() for line in lines if re.match(r"f\d|\d+ others", line)]
    assert sum(int(row[-4].replace(",", "")) for row in rows) == 100 * own["tuned"]


def test_the_problems_of_a_failed_audit_are_counted_and_the_first_is_given():
    audit = Audit(problems=[Finding("unsupported", "sim", f"M={m} is wrong.") for m in range(99)])
    (concern,) = problems_in_brief(audit)
    (text,) = concern.paragraphs
    assert "(99 warnings)" in text and text.endswith("in sim: M=0 is wrong.")
    assert problems_in_brief(Audit()) == []


def test_progress_gives_one_warning_of_a_kind(capsys):
    progress = ProgressLines(Console())
    for note in [*warnings([NoteKind.UNMEASURED_DTYPES], 9), "Waiting.", "Waiting."]:
        progress.note(note)
    said = capsys.readouterr().out
    assert (said.count("DTYPES"), said.count("Waiting.")) == (1, 2)


def test_the_pull_request_gives_one_warning_of_a_kind_and_lists_the_rest_last(report):
    notes = warnings([NoteKind.UNMEASURED_DTYPES], 9)
    text = to_markdown(Report(report.results, notes).document)
    first, last = (text.split(title)[1] for title in ("## Needs attention", "## Further notes"))
    assert first.split("\n## ")[0].count("DTYPES") == 1 and last.count("DTYPES") == 8


def test_the_line_of_every_kind_of_warning_fits_the_screen():
    assert [kind for kind in NoteKind if len(f"- {kind.value} (1,000 warnings)") > 80] == []
