"""Timings as Triton, pandas and tabulate print them. All figures are invented."""

import pytest

from support import answer, tunecamp
from tunecamp.compare.analysis import analyse
from tunecamp.compare.timings import read_timings
from tunecamp.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, baseline="old", candidate="new", name="t.txt", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        arms = {"baseline": baseline, "candidate": candidate}
        return read_timings(tmp_path / name, arms, **options)

    return read


def speedups(comparison):
    assert not comparison.skipped
    return {shape.shape: round(shape.speedup, 3) for shape in comparison.shapes}


# Each of these is the same table: twice as fast where M is 16, and half as fast where it is 512.
STYLES = {
    "pandas": """
     M  old (us)  new (us)
0   16      20.5     10.25
1  512      40.0     80.00

[2 rows x 3 columns]
""",
    "pandas with a named index": """
     old (us)  new (us)
M
16       20.5     10.25
512      40.0     80.00
""",
    "pandas with a column of text": """
     M   old    new speedup
0   16  20.5  10.25   2.00x
1  512  40.0  80.00   0.50x
""",
    "pandas wrapped": """
     M  old (us)  \\
0   16      20.5
1  512      40.0

   new (us)  diff
0     10.25 -10.2
1     80.00  40.0
""",
    "pandas with the spaces collapsed": "M old (us) new (us)\n0 16 20.5 10.25\n1 512 40.0 80.00",
    "pandas with the index named on a second row": ",old,new\nM,,\n16,2,1\n512,4,8",
    "pandas to_csv": ",M,old,new\n0,16,20.5,10.25\n1,512,40.0,80.0",
    "perf_report": """
Compiling 2 kernels for 1 device
softmax-performance:
       M  old (Time (ms))  new (Time (ms))
0   16.0             20.5            10.25
1  512.0             40.0            80.00
Done.
""",
    "perf_report with the unit in its name": """
matmul-fp16-TFLOPS:
       M   old   new
0   16.0  10.0  20.0
1  512.0  80.0  40.0
""",
    "perf_report saved": "M,old (GB/s),new (GB/s)\n16.000000,1.000000,2.000000\n512.000000,8,4",
    "simple": "  M    old    new\n---  -----  -----\n 16   20.5  10.25\n512   40    80",
    "rst": "===  ===  ===\n  M  old  new\n===  ===  ===\n 16    2    1\n512    4    8",
    "a header of two lines": "  M     old     new\n     (GB/s)  (GB/s)\n---  ------  ------\n"
    " 16       1       2\n512       8       4",
    "html": "<table>\n<tr><th>M</th><th>old</th><th>new</th></tr>\n<tr>\n <td>16</td>\n <td>2</td>"
    "\n <td><b>1</b></td>\n</tr><tr><td>512</td><td>4</td><td>8</td></tr></table>",
    "grid": "+---+---+---+\n|M|old|new|\n+===+===+===+\n|16|2|1|\n+---+---+---+\n|512|4|8|",
    "fancy_grid": "╒═══╤═══╕\n│ M │ old │ new │\n╞═══╪═══╡\n│ 16 │ 2 │ 1 │\n│ 512 │ 4 │ 8 │\n╘═══╛",
    "presto": "    |   M | old | new\n----+-----+\n  0 |  16 |   2 |   1\n  1 | 512 |   4 |   8",
    "jira": "|| M || old || new ||\n| 16 | 2 | 1 |\n| 512 | 4 | 8 |",
    "latex": "\\begin{tabular}{rrr}\n M & old\\_us & new\\_us \\\\\n\\hline\n"
    " 16 & 2 & 1 \\\\\n 512 & 4 & 8 \\\\\n\\end{tabular}",
    "a pull request": """
## Setup
| GPU | Triton |
|-|-|
| H100 | 3.5 |

Results:
| M | **old** | **new** | speed-up |
|:-:|--:|--:|--:|
| 16 | 2.0 us | **1.0 us** | 2.0x faster |
| 512 | 4 ± 0.1 us | 0.008ms | 0.5x |

Thanks for the review, it helped.
""",
    "a row of units": "M,old,new\n,GB/s,GB/s\n16,1,2\n512,8,4",
    "a column of units": "M,old,new,unit\n16,1,2,TFLOPS\n512,8000,4000,GFLOPS",
    "long form": "impl,M,time_us\nold,16,2\nnew,16,1\nnew,512,8\nold,512,4\nother,16,9",
    "long form as typed": "impl,M,us\nOld,16,2\nnew.,16,1\nnew+,16,9\n\x1b[1mnew\x1b[0m,512,8\n"
    "old,512,4",
    "long form in two units": "impl,M,value,unit\nold,16,2,ms\nnew,16,1000,us\n"
    "old,512,4,ms\nnew,512,8000,us",
    "long form printed": """
  impl    M  tokens/s
0  old   16       1.5
1  new   16       3.0
2  old  512       8.0
3  new  512       4.0
""",
    "a header on each page": "M,old,new\n16,2,1\nM,old,new\n512,4,8",
}


@pytest.mark.parametrize("style", STYLES)
def test_every_style_gives_the_same_speedups(read, style):
    assert speedups(read(STYLES[style])) == {"M=16": 2, "M=512": 0.5}


def test_a_row_with_a_missing_time_is_not_lost(read):
    found = read("shape old new\na 20.5 10.25\nb 21.5 -\nc - 3\nd OOM OOM")
    assert [(shape.shape, shape.speedup) for shape in found.shapes] == [("a", 2), ("b", None)]
    assert found.skipped == [f"line {line}: the baseline has no time" for line in (4, 5)]


def test_a_statistic_is_a_summary_only_under_sizes(read):
    assert read("M,old,new\n1,2,1\nAvg,2,1").skipped == ["line 3: 'Avg' is a summary of other rows"]
    assert speedups(read("shape,old,new\nmax,2,1\navg,1,2")) == {"max": 2, "avg": 0.5}


def test_a_pivot_table(read):
    text = "impl   old   new\nM  N\n16 1  10.0  20.0\n   2  10.0  40.0\n32 1  10.0   5.0"
    assert speedups(read(text)) == {"M=16,N=1": 0.5, "M=16,N=2": 0.25, "M=32,N=1": 2}


def test_a_pivot_table_that_was_saved_as_csv(read):
    text = ",,time_ms,time_ms\nimpl,,new,old\nM,N,,\n16,1,20.0,10.0\n32,1,5.0,10.0\n"
    assert speedups(read(text, name="t.csv")) == {"M=16,N=1": 0.5, "M=32,N=1": 2}
    text = ",time_ms,time_ms\nimpl,new,old\nM,,\n16,20.0,10.0\n32,5.0,10.0\n"
    assert speedups(read(text, name="t.csv")) == {"M=16": 0.5, "M=32": 2}


def test_a_printed_series_is_refused_with_the_way_to_print_it(read):
    with pytest.raises(InputError, match="reset_index"):
        read("M   impl\n64  new     1.74\n    old     0.74\nName: time_ms, dtype: float64")


def test_cells_with_spaces_and_an_index_of_two_levels(read):
    text = """
                   Torch Native (ms)  Triton [FP16] (ms)
dtype shape
fp16  (512, 256)                 2.0                 1.0
      (1024, 256)                2.0                 NaN
bf16  (512, 256)                 4.0                 8.0
"""
    shapes = read(text, "Torch Native", "Triton [FP16]").shapes
    assert [(shape.shape, shape.fields["dtype"], shape.speedup) for shape in shapes] == [
        ("(512, 256) dtype=fp16", "fp16", 2),
        ("(1024, 256)", "fp16", None),
        ("(512, 256) dtype=bf16", "bf16", 0.5),
    ]


RATES = "tokens/s|tok/sec|(TFLOPS)|TFLOP/s|[GB/s]|GiB/s|gbps|it/s|samples per second|img_per_s|QPS"
RATES += "|tokens_s|GB_s|TOPS|throughput|bandwidth|speedup|tokens/ms|(higher is better)|MFU|req/min"
TIMES = "us|(µs)|ms/token|s/it|[s]|latency|bandwidth_test (ms)|cycles|(fp16)|seconds|ms per step"


@pytest.mark.parametrize(
    ("unit", "speedup"),
    [*((unit, 2) for unit in RATES.split("|")), *((unit, 0.5) for unit in TIMES.split("|"))],
)
def test_the_unit_gives_the_direction(read, unit, speedup):
    arms = f"old {unit}", f"new {unit}"
    assert speedups(read(f"M,{','.join(arms)}\n1,10,20", *arms)) == {"M=1": speedup}


@pytest.mark.parametrize(
    ("header", "speedup", "unit"),
    [("old (ms),new_us", 4, "ms"), ("old TFLOPS,new GFLOPS", 0.25, "TFLOPS")],
)
def test_units_that_differ_are_converted(read, header, speedup, unit):
    found = read(f"M,{header}\n1,2,500")
    assert (speedups(found), found.unit, found.shapes[0].candidate) == ({"M=1": speedup}, unit, 0.5)


def test_rates_are_shown_as_they_are_and_have_no_totals(tmp_path):
    (tmp_path / "t.csv").write_text("M,old tok/s,new tok/s,torch tok/s\n1,100,80,50")
    arms = {"baseline": "old", "candidate": "new", "reference": "torch"}
    result = analyse(read_timings(tmp_path / "t.csv", arms), 0.05, None)
    [row] = result["rows"]
    assert (row["baseline"], row["candidate"], row["standing"]) == (100, 80, "regressed")
    assert (row["reference_over_baseline"], row["reference_over_candidate"]) == (2, 1.6)
    assert (result["higher_is_better"], result["baseline_total"]) == (True, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("softmax-performance:\n      M   old   new\n0  16.0  10.0  20.0", "gives no unit"),
        ("      M   old   new\n0  16.0  10.0  20.0", "gives no unit"),
        ("M,old,new,gain\n16,10,20,+100%", "the candidate over the baseline"),
        ("M,old (x),new (x)\n16,10,20", "neither a time nor a rate"),
        ("M,old (),new ()\n16,10,20", "gives no unit"),
        ("M,old,new\n16.000000,10.000000,20.000000", "gives no unit"),
        ("Better throughput on H100\nM,old,new\n16,10,20", "not times"),
        ("M,old,new\n16,10,20\n# Higher is better.", "not times"),
        ("M,old,new,speedup\n16,10,20,2.0x", "the candidate over the baseline"),
        ("M,old (score),new (score)\n16,10,20", "neither a time nor a rate"),
        ("M,old (MB),new (MB)\n16,10,20", "neither a time nor a rate"),
        ("M,old,new (GB/s)\n16,10,20", "named like a rate"),
    ],
)
def test_an_unclear_direction_is_for_the_user_to_give(read, text, cause):
    with pytest.raises(InputError, match=f"(?s){cause}.*--better"):
        read(text)
    assert [shape.speedup for shape in read(text, better="higher").shapes] == [2]
    assert [shape.speedup for shape in read(text, better="lower").shapes] == [0.5]


@pytest.mark.parametrize(
    "text",
    [
        "### N=8\n|M|old|new|\n|-|-|-|\n|1|2|1|\n\n### N=9\n|M|old|new|\n|-|-|-|\n|1|4|8|",
        "N=8\nM,old,new\n1,2,1\n\nN=9\nM,new,old\n1,8,4",
        "M,old,new\n# N=8\n1,2,1\n# N=9\n1,4,8",
        "M,old,new\nN=8,,\n1,2,1\nN=9,,\n1,4,8",
        "|M|old|new|\n|-|-|-|\n|**N=8**|||\n|1|2|1|\n|**N=9**|||\n|1|4|8|",
        "N=8:\n   M  old (us)  new (us)\n0  1         2         1\n"
        "N=9:\n   M  old (ms)  new (ms)\n0  1         4         8",
        "N=8\nResults:\nM,old,new\n1,2,1\nN=9\nResults:\nM,old,new\n1,4,8",
    ],
)
def test_sections_are_never_merged(read, text):
    found = read(text)
    assert speedups(found) == {"M=1 (N=8)": 2, "M=1 (N=9)": 0.5}
    assert [shape.fields for shape in found.shapes] == [{"M": 1, "N": 8}, {"M": 1, "N": 9}]
    assert speedups(read(text, sections=["n=9"])) == speedups(read(text, sections=["2"]))
    assert speedups(read(text, sections=["2"])) == {"M=1": 0.5}


def test_nested_headings_all_name_a_section(read):
    table = "|M|old|new|\n|1|2|1|\n"
    text = f"# Results\n## fp16\n### fwd\n{table}### bwd\n{table}## bf16\n### fwd\n{table}"
    assert [*speedups(read(text))] == ["M=1 (fp16 / fwd)", "M=1 (fp16 / bwd)", "M=1 (bf16 / fwd)"]


@pytest.mark.parametrize(
    "text",
    [
        "Run 1\nM,old,new\n1,2,1\nRun 2\nM,old,new\n1,4,2",
        "M,run,old,new\n1,1,2,1\nM,run,old,new\n1,2,4,2",
        ",M,old,new\n0,1,2,1\n1,1,4,2",
        "M,old,new,std,error,old_max,new-min (ms),p99,ratio,old/new\n"
        "1,2,1,1,0,3,1,5,2,2\n1,4,2,2,1,5,2,6,3,3",
        "impl,M,ms\nold,1,2\nold,1,4\nnew,1,1\nnew,1,2",
        "|M|old|new|\n+---+\n|1|2|1|\n+---+\n|1|4|2|",
    ],
)
def test_repeats_stay_repeats(read, text):
    [shape] = read(text).shapes
    assert (shape.fields, shape.speedups) == ({"M": 1}, [2, 2])


@pytest.mark.parametrize(
    "name",
    [
        "timesteps",
        "time_steps",
        "max_len",
        "gqa_ratio",
        "device_id",
        "torch_version",
        "units",
        "count",
        "",
    ],
)
def test_a_size_with_a_name_like_a_results_keeps_rows_apart(read, name):
    assert [*speedups(read(f"{name},M,old,new\n4,1,2,1\n8,1,4,8")).values()] == [2, 0.5]


LIGER = """name,kernel_provider,metric_name,metric_unit,x_value,y_value_50,y_value_80,timestamp
norm,old,speed,ms,512,0.2,0.3,2025-01-01 10:00:00
norm,new,speed,ms,512,0.1,0.3,2025-01-01 10:00:09
norm,old,memory,MB,512,16.5,16.5,2025-01-01 10:00:20
norm,new,memory,MB,512,33.0,33.0,2025-01-01 10:00:29
"""
TWO_METRICS = "a:\n   M  old (ms)  new (ms)\n0  1       2.0       1.0\n"
TWO_METRICS += "b:\n   M  old (GB/s)  new (GB/s)\n0  1         1.0         4.0\n"


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("M,old,new\n1,2,1\n\nM,old,new\n1,4,8", {}, "lines 2, 5 .* repeated header"),
        ("M,old,new\n1,2,1\n2,2,1\n\n1,4,8\n2,4,8", {}, "lines 2, 5 .* an empty line"),
        ("|M|old|new|\n|1|2|1|\n|2|2|1|\n|-|-|-|\n|1|4|8|", {}, "lines 2, 5 .* a rule"),
        ("name,old,new\nOutput (tok/s),100,120\nTTFT (ms),10,8", {}, "'name' mixes metrics"),
        ("a:\nM,old,new\n1,2,1\na:\nM,old,new\n1,4,8", {}, "no headings tell"),
        ("M,old,new\n1,2,1\nM,old,newer\n2,4,8", {}, "second header differs"),
        ("M,old,new\n1,2,1\nM,main,patch\n2,4,8", {}, "second header differs"),
        ("dtype,M,old,new\nfp16,1,2,1\n,2,2,1\nbf16,1,2,1\n,2,4,8", {}, "'dtype' is empty"),
        ("     M  old  new\n0    1  2.0  1.0\n..  ..  ...  ...\n99   9  2.0  1.0", {}, "truncated"),
        ("   M  ...  old  new\n0  1  ...  2.0  1.0", {}, "truncated"),
        ("   M  ...  new\n0  1  ...  1.0", {}, "truncated"),
        ("   shape  old  new\n0  ab...  2.0  1.0\n1  ab...  4.0  8.0", {}, "truncated"),
        ("   M  old  new  \\\n0  1  2.0  1.0", {}, "wrapped"),
        ("shape old new\na 2 1\nb 2 OOM", {}, "'OOM' is not a number"),
        ("M N old new\n1 2 3 4\n5 6 7", {}, "do not line up"),
        ('<table><tr><th colspan="2">old</th></tr></table>', {}, "merged cells"),
        ("M,old (ms),old (GB/s),new (ms)\n1,2,3,4", {}, "'old' may mean"),
        ("metric,old,new\nlatency,2,1\nthroughput,1,2", {"better": "lower"}, "'metric' mixes"),
        (TWO_METRICS, {}, "sections mix metrics"),
        (TWO_METRICS, {"sections": ["c"]}, r"1 \(a\), 2 \(b\)"),
        (LIGER, {}, "values of the column 'kernel_provider'.*'y_value_50' or 'y_value_80'"),
        (LIGER, {"values": "y_value_50"}, "'metric_name' mixes metrics"),
        (LIGER, {"values": "y_value_50", "where": ["metric_name=sped"]}, "Check --where"),
        (LIGER, {"candidate": "newer"}, "'kernel_provider', which has no 'newer'"),
        ("impl,commit,ms\nold,a1,2\nnew,b2,1", {}, "always differ in 'commit'"),
        ("impl,M,ms\nold,1,2\nold,1,3\nnew,1,1", {}, "2 for 'old' and 1 for 'new'"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)


def test_a_table_of_another_metric_is_left_out_with_a_note(read):
    found = read(TWO_METRICS, "old (ms)", "new (ms)")
    assert speedups(found) == {"M=1": 2}
    assert found.notes == ["The table on line 5 has neither arm, and was left out."]


@pytest.mark.slow
def test_the_command_takes_the_options_that_its_refusals_name(tmp_path):
    (tmp_path / "t.csv").write_text(LIGER)
    words = ["compare", "--timings", "t.csv", "--baseline", "old", "--candidate", "new"]
    words += ["--values", "y_value_50", "--section", "1", "--where"]
    assert answer(tmp_path, *words, "metric_name=speed")["geomean"] == pytest.approx(2)
    done = tunecamp(tmp_path, *words, "metric_name=memory", "--better", "higher")
    assert "MB, higher is better" in done.stdout and "Geometric mean 2.000" in done.stdout


def test_a_metric_named_in_only_a_later_section_is_refused_with_the_cause(read):
    with pytest.raises(InputError, match="the sections mix metrics: lines 2 and 4"):
        read("shape,old,new\na,2 us,1 us\n# More\nGB/s,3,4\n")
