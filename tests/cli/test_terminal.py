"""Completion, the version, Ctrl-C and colour."""

import json
import os
import re
import subprocess
import sys

import pytest

import tunecamp as package
from simulation import Simulation
from support import TUNECAMP, tunecamp
from tunecamp.cli.main import main

COLOUR = re.compile(rb"\x1b\[(?:\d+;)*[39][0-8][;m]")


@pytest.mark.slow
def test_the_version(tmp_path):
    assert tunecamp(tmp_path, "--version").stdout == f"tunecamp {package.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("au", ["audit-donor"]), ("report --re", ["--records"])]
)
@pytest.mark.slow
def test_the_shell_completes_commands_and_options(tmp_path, typed, offered):
    asked = {
        "_TUNECAMP_COMPLETE": "complete_bash",
        "COMP_WORDS": f"tunecamp {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert tunecamp(tmp_path, env=asked).stdout.split() == offered


def test_ctrl_c_in_any_command_ends_with_a_json_document(monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tunecamp.tables.read_tables", interrupted)
    monkeypatch.setattr(sys, "argv", ["tunecamp", "audit-donor", "a", "--donor", "b", "--json"])
    with pytest.raises(SystemExit, match="130"):
        main()
    assert json.loads(capsys.readouterr().out)["error"] == "Interrupted."


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_gets_colour_unless_no_color_is_set(tmp_path):
    Simulation(tmp_path).run().results().write_tables()

    def shown(**more):
        env = {k: v for k, v in os.environ.items() if "COLOR" not in k} | {"TERM": "xterm", **more}
        reader, writer = os.openpty()
        subprocess.run(
            [*TUNECAMP, "audit-donor", "--records", "records/trial"],
            cwd=tmp_path,
            env=env,
            stdout=writer,
            check=True,
        )
        text = os.read(reader, 2**16)
        os.close(reader), os.close(writer)
        return text

    assert COLOUR.search(shown())
    plain = shown(NO_COLOR="1")
    assert b"family" in plain and not COLOUR.search(plain)
