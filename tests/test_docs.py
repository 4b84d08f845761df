"""The manual's links lead somewhere, and it covers every command and campaign key."""

import ast
import dataclasses
import importlib
import re
from pathlib import Path

import pytest
import typer.main

from tunecamp.campaign.file import Contents
from tunecamp.cli.main import app
from tunecamp.judge.verdict import MEANINGS
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Rule, Search, Timing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text(page), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_command_and_campaign_key_is_documented():
    commands, keys = (text(ROOT / f"docs/{name}.md") for name in ("commands", "campaign-file"))
    for name in typer.main.get_command(app).commands:
        assert f"| `{name}" in commands
    for kind in (Contents, Search, Timing, Rule, Stack):
        for field in dataclasses.fields(kind):
            assert re.search(rf"`\[?{field.name}\b", keys), field.name


def test_every_reason_for_a_verdict_is_documented():
    assert [why for why in MEANINGS if f"`{why}`" not in text(ROOT / "docs/method.md")] == []


def test_the_page_of_the_python_interface_lists_exactly_what_each_module_exports():
    listed = {}
    rows = re.findall(r"^\| `([\w.]+)` \|(.*?)\|", text(ROOT / "docs/python-api.md"), re.MULTILINE)
    for module, names in rows:
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", names))
    assert listed == {module: set(importlib.import_module(module).__all__) for module in listed}
    assert "Family" in listed["tunecamp.family"]


def test_the_family_in_the_manual_is_the_one_that_init_writes():
    shown = text(ROOT / "docs/own-kernels.md").split("```python\n")[1].split("```")[0]
    template = ast.parse(text(ROOT / "campaigns/examples/softmax.py"))
    assert ast.unparse(ast.parse(shown)) in ast.unparse(template)
