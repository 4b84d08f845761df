"""The manual's commands, taken from its pages: all must parse, and the guides' must run."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
import typer.main

from manual import ROOT, blocks, lines, run
from support import tunecamp, write_donor, write_plugin
from tunecamp.cli.main import app

pytestmark = pytest.mark.slow

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_documented_command_is_one_that_the_program_takes(page):
    for program, name, *words in lines(page):
        if program == "tunecamp" and not name.startswith("-"):
            words = words[: words.index("&&")] if "&&" in words else words
            assert COMMANDS[name].make_context(name, words).params


def test_porting_tables(tmp_path):
    """The times are simulated, and the library's other Triton only claims to be one."""
    page = ROOT / "docs/porting.md"
    for arch, delay_ms in (("gfx1100", 12), ("gfx1151", 16)):
        slow = {"DELAY_MS": delay_ms, "FAULT": "none"}
        write_donor(
            tmp_path / "library/configs", {"double": {"shapes": {"M=8": slow}, "any": slow}}, arch
        )
    write_plugin(tmp_path / "library/families.py")
    for words in lines(page):
        if words[0] == "pip":
            (site := tmp_path / words[words.index("--target") + 1]).mkdir()
            (site / "sitecustomize.py").write_text("import triton\ntriton.__version__ = '9.9'")
            with (tmp_path / "port.toml").open("a") as campaign:
                quick = "[timing]\nrounds = 4\nmax_rounds = 4\n[rule]\ncontrols = 6\n"
                campaign.write(blocks(page, "toml")[0] + quick)
        else:
            run(tmp_path, words)
    assert "Stack other: Triton 9.9" in (tmp_path / "records/port/report.md").read_text()
    assert "AITER" not in (tmp_path / "records/port/report.md").read_text()
    budgeted = run(tmp_path, ["tunecamp", "run", "port.toml", "--dry-run", "--budget", "10m"])
    assert "up to its budget of 10 min" in budgeted
    check = "tunecamp audit-donor library/configs/cpu-interpreter --records records/port"
    assert "Audit passed" in run(tmp_path, check.split())


def test_trying_the_committed_records(tmp_path):
    copy, *commands = lines(ROOT / "docs/report.md", "sh")
    shutil.copytree(ROOT / copy[-2], tmp_path / copy[-1])
    screen, _, audited = [run(tmp_path, words) for words in commands]
    assert screen.split() == blocks(ROOT / "docs/report.md", "text")[0].split()
    assert "Audit passed: 118 entries changed, 5 removed, and 40 unchanged" in audited
    assert "source was not checked" in audited and (tmp_path / copy[-1] / "report.html").exists()


def test_deciding_again_and_explaining(tmp_path):
    shutil.copytree(ROOT / "records/conv", tmp_path / "records/conv")
    commands = [words for words in lines("docs/commands.md") if "records/conv" in words]
    emitted, entry, shape = (run(tmp_path, words) for words in commands)
    assert "Tables: plain" in emitted and "regresses_in_other_case" in entry
    assert "M=25088: M_LEQ_65536" in shape


def test_the_step_for_github_actions_passes_a_supported_table_and_fails_another(tmp_path):
    records = shutil.copytree(ROOT / "records/conv", tmp_path / "tuning")
    shutil.copytree(records / "donor/portable", tmp_path / "configs/gfx1100")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "configs"], ["commit", "--message", "The donor"]):
        subprocess.run([*git, *words], cwd=tmp_path, check=True, capture_output=True)
    new = shutil.copytree(records / "tables/sm_90", tmp_path / "configs/sm_90")
    *installs, step = lines(ROOT / "docs/report.md", "yaml")
    step = [word.replace("$TARGET", "HEAD").replace("gfx1101", new.name) for word in step]
    # What the step does not install must not be needed.
    (hidden := tmp_path / "hidden").mkdir()
    for package in ("torch", "triton", "pynvml"):
        assert package not in installs[0]
        (hidden / f"{package}.py").write_text("raise ImportError")
    env = {"PYTHONPATH": os.fspath(hidden)}
    # The bundled kernels have been edited since these records were made, which the step notices.
    shutil.copytree(ROOT / "kernels/tunecamp_kernels", tmp_path / "tunecamp_kernels")
    problems = json.loads(tunecamp(tmp_path, *step[1:], "--json", env=env).stdout)["problems"]
    assert [problem["kind"] for problem in problems] == ["kernels_mismatch"]
    step = step[: step.index("--kernels")]
    assert tunecamp(tmp_path, *step[1:], env=env).returncode == 0
    table = new / "triton/conv/conv_general/DEFAULT.json"
    table.write_text(table.read_text().replace('"num_warps": 4', '"num_warps": 8', 1))
    done = tunecamp(tmp_path, *step[1:], env=env)
    assert (done.returncode, "problem unsupported in conv_general" in done.stdout) == (1, True)


@pytest.mark.parametrize("page", ["docs/compare.md", "docs/shapes.md"])
def test_the_examples_that_show_their_input_print_what_the_page_shows(tmp_path, page):
    examples = [block for block in blocks(page, "console") if block.startswith("$ cat ")]
    for example in examples:
        _, cat, command = example.split("$ ")
        name, _, content = cat.removeprefix("cat ").partition("\n")
        (tmp_path / name).write_text(content)
        words, _, shown = command.partition("\n")
        assert " ".join(shown.split()) in " ".join(run(tmp_path, shlex.split(words)).split())
    assert examples


@pytest.mark.parametrize(
    ("page", "command", "printed"),
    [
        ("README.md", "audit-donor", "Audit passed"),
        ("docs/method.md", "explain", "1.335 1.328 1.332"),
        ("docs/inspect.md", "inspect", "gfx942"),
    ],
)
def test_the_commands_that_need_only_the_checkout(page, command, printed):
    words = next(words for words in lines(page) if words[:2] == ["tunecamp", command])
    assert printed in run(ROOT, words)
