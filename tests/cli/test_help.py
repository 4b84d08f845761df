"""`tunecamp --help` lists every command under the jobs that it serves."""

import typer.main
from typer.testing import CliRunner

from tunecamp.cli.help import JOBS
from tunecamp.cli.main import app


def test_the_jobs_name_every_command_and_no_other():
    listed = {name for commands in JOBS.values() for name in commands}
    assert listed == set(typer.main.get_command(app).commands)


def test_each_command_has_one_whole_line_under_its_job():
    shown = CliRunner().invoke(app, ["--help"], terminal_width=78).stdout
    for job, commands in JOBS.items():
        lines = shown.split(f"\n{job}:\n")[1].split("\n\n")[0].splitlines()
        assert dict(line.split(maxsplit=1) for line in lines) == commands


def test_a_command_of_no_job_is_still_listed(monkeypatch):
    monkeypatch.delitem(JOBS, "Read the results")
    assert "Other commands:\n  report " in CliRunner().invoke(app, ["--help"]).stdout
