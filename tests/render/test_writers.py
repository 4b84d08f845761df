"""The four writers, on small documents that are full of other formats' markup."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tunecamp.render import terminal
from tunecamp.render.document import Bullets, Chart, Commands, Document, Section, Styled, TextTable
from tunecamp.render.html import to_html
from tunecamp.render.markdown import escape, to_markdown
from tunecamp.render.svg import Axis, Plot

KEY = "shapes[N=1,C=64,H=56,W=56,K=64,R=3,S=3,sh=1,sw=1,ph=1,pw=1,dh=1,dw=1]"
HOSTILE = '"><img src=x></svg>{{ 1 }} [/b]:smile: *a* | [b](c) &amp; \x1b[2J\ud800'
SHOWN = HOSTILE.replace("\x1b", r"\x1b").replace("\ud800", r"\ud800")


def plot_of(text):
    plot = Plot(text, Axis(text, 0, 1), Axis("y", 0, 1))
    plot.label(0.5, text)
    plot.dot(0.5, 0.5, "tuned", text)
    return plot


def document_of(text):
    """Has the text in seven places outside its chart."""
    table = TextTable(text, [text], [[text]])
    blocks = [Bullets([text]), Commands(["ls"]), table, Chart(text, text, plot_of(text))]
    return Document(text, [text, Styled(text)], [Section("Section", blocks)])


def as_github_shows_it(document):
    return MarkdownIt("commonmark").enable("table").render(to_markdown(document))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(("write", "places"), [(to_html, 13), (as_github_shows_it, 7)])
def test_text_stays_text_in_every_block_of_a_file(write, places):
    page = Page(write(document_of(HOSTILE)))
    assert page.tags == Page(write(document_of("plain"))).tags
    assert page.texts.count(SHOWN) == places


def test_text_stays_text_in_every_block_in_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "200")
    terminal.show(document_of(HOSTILE))
    lines = [line.strip().removeprefix("- ") for line in capsys.readouterr().out.splitlines()]
    assert lines.count(SHOWN) == 7 and {"Section", "ls"} <= set(lines)


def test_an_svg_file_is_valid_xml_and_carries_its_own_colours():
    svg = ElementTree.fromstring(plot_of(HOSTILE).to_svg().encode())
    assert [node.text for node in svg.iter()].count(SHOWN) == 4
    style = svg.find("{http://www.w3.org/2000/svg}style").text
    assert ".tuned" in style and "var(" not in style


def test_a_row_that_continues_another_is_filled_in_and_the_total_is_kept_apart():
    table = TextTable("t", ["entry", "n"], [["a,b", "1"], ["", "2"], ["all", "3"]], totalled=True)
    body, foot = to_html(Document("t", [table])).split("<tbody>")[1].split("<tfoot>")
    assert (body.count("<td>a,<wbr>b</td>"), "all" in body, ">all<" in foot) == (2, False, True)


def test_markdown_makes_no_links_and_escapes_no_more_than_it_must():
    assert escape("http://a.org www.b.org") == r"http\://a.org www\.b.org"
    assert escape("a|b <i>_c_ conv_1x1\n[x](y)") == r"a\|b \<i\>\_c\_ conv_1x1 \[x\](y)"


@pytest.mark.parametrize("name", ["- a", "+ a", "1. a", "2) a", "---", "=", "# a", "> a"])
def test_a_name_at_the_start_of_a_line_is_no_list_or_heading(name):
    html = as_github_shows_it(Document("t", [name, Bullets([name])]))
    assert re.findall(r"<(\w+)", html) == ["h1", "p", "ul", "li"]


def test_long_tables_are_shortened_to_fit_a_pull_request_only_on_request():
    table = TextTable("Many", ["entry"], [["x" * 400]] * 1000)
    document = Document("t", [], [Section("s", [table]), Section("Last", ["end"])])
    assert to_markdown(document).count("x" * 400) == 1000
    text = to_markdown(document, shorten=True)
    assert 40_000 < len(text) < 65_536
    assert "leaves out 900 of this table's 1,000 rows. See report.html." in text
    assert text.endswith("end\n")


def test_an_essential_table_is_the_last_to_lose_rows_and_a_total_is_never_lost():
    def shortened(rows):
        essential = TextTable("Changes", ["entry"], [["é" * 50]] * rows, essential=True)
        other = TextTable("Other", ["entry"], [*[["x" * 100]] * 999, ["all"]], totalled=True)
        return to_markdown(Document("t", [essential, other]), shorten=True)

    assert shortened(500).count("é" * 50) == 500
    text = shortened(2_000)
    kept = text.count("é" * 50)
    assert 64_000 < len(text.encode()) <= 65_000 and "| all |" in text
    assert f"leaves out {2_000 - kept:,} of this table's 2,000 rows" in text


@pytest.mark.parametrize(
    "blocks",
    [
        ["<" * 70_000],
        [Bullets(["item" * 10] * 2_000)],
        [TextTable("Wide", ["a"], [["x" * 70_000]], essential=True)],
        [TextTable("One of many", ["a"], [["x" * 100]])] * 2_000,
        ["A paragraph." * 10] * 1_000,
    ],
)
def test_any_document_fits_a_pull_request_and_says_where_the_rest_is(blocks):
    text = to_markdown(Document("t", ["The summary."], [Section("s", blocks)]), shorten=True)
    assert len(text.encode()) <= 65_000 and "The summary." in text and "See report.html." in text


def test_a_long_table_is_folded_and_is_still_a_table():
    def tags(rows):
        html = as_github_shows_it(Document("t", [TextTable("</details>", ["a"], [["1"]] * rows)]))
        return [tag for tag, _ in Page(html).tags if tag in ("details", "table")]

    assert (tags(12), tags(13)) == (["table"], ["details", "table"])


def test_markdown_mentions_nobody_and_links_no_issue():
    assert not re.search(r"@\w|#\d", as_github_shows_it(Document("t", ["@someone fixes #12"])))


def test_a_greppable_table_keeps_each_row_on_one_line_in_a_pipe(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "24")
    terminal.show(TextTable("", ["op", "shape"], [["conv", KEY]], 2, greppable=True))
    assert capsys.readouterr().out == f"op    shape\nconv  {KEY}\n"


@pytest.mark.parametrize("width", [24, 40, 60, 80, 200])
def test_a_table_fits_any_terminal_and_breaks_no_number(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    numbers = ["12.345", "12.111–12.999", "255 (128)"]
    headings = ["entry", "reason", "gain", "95% interval", "registers (donor)"]
    terminal.show(TextTable("Gains", headings, [[KEY, "regresses_on_other_stack", *numbers]], 2))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= width
    assert set(" ".join(numbers).split()) <= set(" ".join(lines).replace(",", " ").split())
    assert (KEY in "".join(lines)) >= (width == 200)
    words = set(re.split(r"[ ,]", " ".join(lines)))
    assert words >= {*KEY.split(","), "regresses_on_other_stack"}


@pytest.mark.parametrize("values", [[1], [0.99, 1.01], [0.8, 2.8], [1, 9], [0.002, 3e5]])
def test_an_axis_has_some_ticks_and_holds_its_values(values):
    axis = Axis.ratios("", values)
    assert 2 <= len(axis.ticks) <= 20
    assert all(0 < axis.place(value) < 1 for value in values)
