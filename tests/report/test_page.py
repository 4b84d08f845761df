"""The report's page, in a real browser with no network."""

import math
import shutil

import pytest
from playwright.sync_api import sync_playwright

import varied
from tunecamp.render.html import to_html

pytestmark = pytest.mark.slow

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser, report, tmp_path):
    """Opens the page. It must ask for nothing, log nothing and show no dialog."""
    (path := tmp_path / "report.html").write_text(to_html(report.document), encoding="utf-8")
    events = []

    def open_page(**settings):
        page = browser.new_page(offline=True, **settings)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happening: events.append(happening))
        page.on("request", lambda asked: asked.url == path.as_uri() or events.append(asked))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert not events


def column(page, number):
    return page.locator(f"#every-entry tbody tr:visible td:nth-child({number})").all_text_contents()


def test_every_chart_is_drawn_from_the_campaigns_figures(opened):
    page = opened()
    gains, close, stacks, controls, quiet, roofline, torch = page.locator("svg").all()
    assert [c.locator("circle").count() for c in (gains, stacks, roofline, torch)] == [
        25,
        25,
        27,
        8,
    ]
    assert (gains.locator(".tuned").count(), gains.locator(".interval").count()) == (22, 25)
    assert 2 <= close.locator("circle").count() < 10
    assert controls.locator(".noise").count() == 8 and quiet.locator(".disturbed").count() >= 1

    def height(mark):
        box = mark.bounding_box()
        return -(box["y"] + box["height"] / 2)

    def dot(chart, m):
        return chart.locator("circle", has_text=f"[M={m}]")

    bar, even = height(gains.locator(".bar").first), height(gains.locator(".even"))
    assert even < height(dot(gains, varied.BELOW_BAR)) < bar
    rise = (height(dot(gains, varied.LOSES_ELSEWHERE)) - even) / (bar - even)
    assert rise == pytest.approx(math.log(1.5) / math.log(1.05), rel=0.05)
    assert height(dot(stacks, varied.LOSES_ELSEWHERE)) < height(stacks.locator(".bar"))


def test_tables_sort_by_value_and_filter(opened):
    page = opened()
    heading = page.locator("#every-entry th button", has_text="µs")
    for descending in (False, True):
        heading.click()
        *times, last, _ = column(page, 8)
        assert last == "–" and len(times) == 27
        assert (
            times
            == sorted(times, key=float, reverse=descending)
            != sorted(times, reverse=descending)
        )
    page.locator("#every-entry input").fill("BELOW_BAR shapes")
    assert sorted(column(page, 1)) == [
        f"sim shapes[M={m}]" for m in (varied.BELOW_BAR, varied.WEAK_EVERYWHERE)
    ]
    assert page.locator("#every-entry output").text_content() == "2 of 29"


def test_names_stay_text(opened):
    page = opened()
    assert varied.HOSTILE.replace("\x1b", "\\x1b") in page.locator("h1").text_content()
    assert (page.locator("script").count(), page.locator("img, a:not(nav a)").count()) == (1, 0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_fits_a_phone(opened, scheme):
    page = opened(color_scheme=scheme, viewport={"width": 380, "height": 700})

    def brightness(selector, part):
        colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{part}")
        return sum(map(int, colour.strip("rgb()").split(","))) / 765

    paper = brightness("body", "backgroundColor")
    assert (paper < 0.2) if scheme == "dark" else (paper > 0.9)
    for ink in (("td", "color"), ("svg text", "fill"), ("svg .tuned", "fill")):
        assert abs(brightness(*ink) - paper) > 0.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
