"""Timings from a file: reading, standings, totals and outputs."""

import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support import answer, tunecamp
from tunecamp.compare import export, report
from tunecamp.compare.analysis import analyse, regresses
from tunecamp.compare.predicate import Predicate
from tunecamp.compare.status import parse_band
from tunecamp.compare.timings import read_timings
from tunecamp.errors import InputError
from tunecamp.render.html import to_html
from tunecamp.render.markdown import to_markdown

COLUMNS = {"baseline": "old", "candidate": "new"}
WORDS = ["compare", "--timings", "t.csv", "--baseline", "old", "--candidate", "new"]
PLAIN = """shape,label,calls,old,new
64x8x32,mlp,3,20.5,10.25
128x8x32,mlp,1,10.0,12.5
256x8x32,attention,1,10.1,10.0
"""


@pytest.fixture
def result_of(tmp_path):
    def result(text, band=0.05, predicate=None, encoding="utf-8", **columns):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        comparison = read_timings(tmp_path / "t.csv", COLUMNS | columns)
        return analyse(comparison, band, predicate and Predicate(predicate))

    return result


def column(result, key):
    return [row[key] for row in result["rows"]]


def published(data, name, band, **columns):
    columns = {"baseline": "before", "candidate": "after", **columns}
    return analyse(read_timings(data / "published" / name, columns), band, None)


def test_the_published_conv1d_prototype_does_not_land(data):
    columns = {"baseline": "canonical", "candidate": "prototype", "reference": "torch"}
    result = published(data, "conv1d-padding.csv", 0.05, **columns)
    assert column(result, "speedup") == pytest.approx([1.004, 0.848, 1.870, 1.0], abs=5e-4)
    assert column(result, "dispatch") == ["forced", "forced", "dispatch-hit", "fallback"]
    assert result["rows"][2]["reference_over_candidate"] == pytest.approx(73.0 / 79.4)
    assert result["verdict"] == "do not land"
    assert "One isolated win" in result["reason"]


@pytest.mark.parametrize(
    ("card", "counts", "gain"), [("gfx942", (86, 0, 0), 6.2), ("gfx950", (85, 1, 0), 16.3)]
)
def test_the_published_gemm_gains(data, card, counts, gain):
    result = published(data, f"gemm-86-{card}.csv", 0.01)
    assert (result["improved"], result["neutral"], result["regressed"]) == counts
    assert round(result["mean_gain_pct"], 1) == gain


def test_the_published_int8_speedups(data):
    result = published(data, "int8-resnet50.csv", 0.05)
    with (data / "published/int8-resnet50.csv").open() as file:
        expected = [float(row["published_speedup"]) for row in csv.DictReader(file)]
    assert len(expected) == 24
    assert [round(speedup, 2) for speedup in column(result, "speedup")] == expected
    assert (result["improved"], result["regressed"]) == (11, 0)


def test_totals_are_weighted_by_count_and_means_are_not(result_of):
    result = result_of(PLAIN)
    assert column(result, "standing") == ["improved", "regressed", "neutral"]
    assert result["geomean"] == pytest.approx((2 * 0.8 * 1.01) ** (1 / 3))
    assert result["mean_gain_pct"] == pytest.approx((100 - 20 + 1) / 3)
    mlp = result["labels"][0]
    assert (mlp["label"], mlp["baseline_total"], mlp["candidate_total"]) == ("mlp", 71.5, 43.25)
    assert "no noise estimate" in result["notes"][0]


def test_the_edge_of_the_band_is_neutral_on_both_sides(result_of):
    result = result_of("shape,old,new\na,101,100\nb,100,101\nc,101.1,100\nd,100,101.1", band=0.01)
    assert column(result, "standing") == ["neutral", "neutral", "improved", "regressed"]


def test_repeated_rows_give_intervals_and_must_agree(result_of):
    rows = ["a,1,20,10", "b,1,20,10", "a,2,21,10", "b,2,9,10", "a,3,19,10", "b,3,15,10"]
    result = result_of("\n".join(["shape,run,old,new", *rows]))
    assert column(result, "speedup") == [2.0, 1.5]
    assert column(result, "standing") == ["improved", "neutral"]
    assert result["rows"][0]["interval"] == pytest.approx((1.765, 2.263), abs=1e-3)
    assert not result["notes"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("shape,card,old,new\na,A,2,1\na,B,1,2\nb,A,1,1", ["a card=A", "a card=B", "b"]),
        ("shape,B,old,new\na,1,2,1\na,8,1,2", ["a B=1", "a B=8"]),
        ("shape,fill,old,new\na,.5,2,1\na,.9,1,2", ["a fill=.5", "a fill=.9"]),
        (
            "K,run,p,old,new\n7,1,.5,2,1\n7,2,.5,2,1\n7,1,.9,1,2\n7,2,.9,1,2",
            ["K=7 p=.5", "K=7 p=.9"],
        ),
        ("shape,run,other,old,new\na,1,3.1,2,1\na,2,3.2,2,1", ["a"]),
    ],
)
def test_rows_of_different_settings_are_not_repeats(result_of, text, names):
    assert column(result_of(text), "shape") == names


def test_columns_that_cannot_be_compared_are_refused(result_of):
    with pytest.raises(InputError, match="both the baseline and the candidate"):
        result_of(PLAIN, candidate="OLD")
    with pytest.raises(InputError, match="cannot be converted: ms and GB/s"):
        result_of("shape,old (ms),new GB/s\na,1,900", baseline="old (ms)", candidate="new GB/s")
    same = result_of("shape,old [µs],new_us\na,2,1", baseline="old [µs]", candidate="new_us")
    assert column(same, "speedup") == [2]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("Timings of old and new\n\n" + PLAIN.replace("old,new", " OLD , New"), "utf-8"),
        (PLAIN + ",,,,\nTotal,,,40.6,32.75\n", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(result_of, text, encoding):
    assert result_of(text, encoding=encoding)["rows"] == result_of(PLAIN)["rows"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("shape,old,new\na,1,2\nb,0,2", "t.csv:3: old: '0' cannot be a time"),
        ("shape,old,new\na,1,-2", "'-2' cannot be a time"),
        ("shape,old,new\na,1,2 ms", "'1' has no unit"),
        ("shape,old,new\na,1,2\nb,OOM,OOM\nc,1,2", "t.csv:3: old: 'OOM' is not a number"),
        ("shape,old,new\na,1,2\nb,1,5,2", "t.csv:3: the row has more cells"),
        ("shape,old,newer\na,1,2", "Did you mean 'newer'"),
        ("shape,old,new,new\na,1,2,3", "named twice"),
        ("shape,old,new\na,1,", "no row has both"),
        ("shape,count,old,new\na,0,1,2", "not a count"),
        ("", "t.csv"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(result_of, text, complaint):
    with pytest.raises(InputError, match=complaint):
        result_of(text)


def test_only_sizes_and_kinds_become_fields(tmp_path):
    (tmp_path / "t.csv").write_text("id,MxNxK,batch size,dtype,torch,old,new\n1,2x3x4,5,int8,7,2,1")
    [shape] = read_timings(tmp_path / "t.csv", COLUMNS).shapes
    assert shape.fields == {"M": 2, "N": 3, "K": 4, "batch_size": 5, "dtype": "int8"}


def test_rates_are_not_taken_for_times(result_of):
    with pytest.raises(InputError, match="named like a rate"):
        result_of("shape,old,new TFLOPS\na,1,2", candidate="new TFLOPS")


@pytest.mark.parametrize("text", ["5", "0.5", "-1%", "nan%", "inf%", "five"])
def test_an_unclear_band_is_refused(text):
    assert parse_band("2,5 %") == parse_band("0.025") == 0.025
    with pytest.raises(InputError, match="not a band"):
        parse_band(text)


def test_a_missing_candidate_time_fails_unless_the_predicate_leaves_it_out(result_of):
    text = "K,torch,old,new\n1,5,10,\n2,5,10,10\n3,5,10,20\n4,5,10,4\n5,5,10,5\n6,5,,1\n"
    alone = result_of(text, reference="torch")
    assert (alone["failed"], alone["skipped"]) == (1, ["line 7: the baseline has no time"])
    assert regresses(alone)
    result = result_of(text, predicate="K >= 4", reference="torch")
    assert column(result, "dispatch") == ["fallback"] * 2 + ["forced"] + ["dispatch-hit"] * 2
    assert column(result, "speedup") == [1, 1, 0.5, 2.5, 2]
    assert column(result, "reference_over_baseline") == [0.5] * 5
    assert column(result, "reference_over_candidate") == [0.5, 0.5, 0.25, 1.25, 1]
    assert (result["verdict"], result["region"]) == ("land, for this region", "K >= 4")
    assert not regresses(result)
    assert regresses(result_of(text, predicate="K >= 3"))


HOSTILE = [
    "<script>alert(1)</script>",
    "=HYPERLINK(1)",
    "@all | [a](b) *c* `d` ![e](f)",
    '-2+3,"x"\n# y',
    "</text></svg><img src=x>&amp;",
]


@pytest.fixture
def hostile(result_of):
    text = io.StringIO()
    rows = [(name, name, 2 + index % 2 * 8, 5) for index, name in enumerate(HOSTILE)]
    csv.writer(text).writerows([("shape", "label", "<b>old", "new"), *rows])
    return result_of(text.getvalue(), baseline="<b>old")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.add(" ".join(data.split()))


def rendered(result):
    return MarkdownIt("commonmark").enable("table").render(to_markdown(report.document(result)))


@pytest.mark.parametrize("html_of", [lambda result: to_html(report.document(result)), rendered])
def test_labels_stay_text_in_html_and_markdown(hostile, result_of, html_of):
    page = Page(html_of(hostile))
    folding = {"details", "summary"}  # Only the longer table is folded.
    assert page.tags - folding == Page(html_of(result_of(PLAIN))).tags - folding
    visible = {text.replace("\N{ZERO WIDTH SPACE}", "") for text in page.texts}
    assert {" ".join(name.split()) for name in HOSTILE} <= visible


def test_labels_stay_text_in_csv_and_svg(hostile, tmp_path):
    rows = list(csv.DictReader(io.StringIO(export.as_csv(hostile))))
    assert len(rows) == len(HOSTILE)
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]
    assert "'=HYPERLINK(1)" in {row["label"] for row in rows}
    export.write(hostile, tmp_path / "chart.svg")
    assert HOSTILE[-1] in {node.text for node in ElementTree.parse(tmp_path / "chart.svg").iter()}


@pytest.mark.slow
def test_the_command_prints_the_worst_first_and_can_fail_a_build(tmp_path):
    (tmp_path / "t.csv").write_text(PLAIN)
    done = tunecamp(tmp_path, *WORDS, "--fail-on-regression", "--out", "out/r.json")
    assert done.returncode == 1
    assert done.stdout.index("128x8x32") < done.stdout.index("256x8x32")
    assert "no noise estimate" in done.stdout and "Verdict: do not land" in done.stdout
    assert answer(tmp_path, *WORDS) == json.loads((tmp_path / "out/r.json").read_text())


@pytest.mark.slow
def test_a_narrow_terminal_breaks_no_word_or_number(tmp_path):
    (tmp_path / "t.csv").write_text(PLAIN + "64x8x32,mlp,3,21.5,10.25\n")
    lines = {}
    for width in (50, 200):
        done = tunecamp(tmp_path, *WORDS, "--predicate", "M < 99", env={"COLUMNS": str(width)})
        lines[width] = done.stdout.partition("Baseline:")[0].replace("─", " ").splitlines()
    assert max(map(len, lines[50])) <= 50
    wide, narrow = (set(" ".join(lines[w]).replace(",", " ").split()) for w in (200, 50))
    assert wide - narrow <= {"shape", "dispatch", "label"}  # Cells that name a row need no heading.


@pytest.mark.slow
def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "t.csv").write_text(PLAIN)
    assert "one of the inputs" in answer(tmp_path, *WORDS, "--out", "t.csv", code=2)["error"]
    assert (tmp_path / "t.csv").read_text() == PLAIN


@pytest.mark.slow
def test_the_coordinator_imports_neither_torch_nor_triton():
    modules = "tunecamp.cli.main, tunecamp.compare.measure, tunecamp.inspection.survey"
    code = f"import sys, {modules}; print(sorted({{'torch', 'triton'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
