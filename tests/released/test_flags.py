"""Every command keeps the release's flags and arguments, as its help lists them."""

import json
import re

import pytest

from released.commands import STORED, tunecamp

_OPTION = re.compile(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", re.MULTILINE)


def released():
    return json.loads((STORED / "flags.json").read_bytes())


def interface(command):
    """Whether each flag takes a value, and whether each argument is required and may repeat."""
    done = tunecamp(STORED, f"{command} --help")
    assert done.returncode == 0, done.stderr
    usage = done.stdout.split("\n\n")[0].partition("[OPTIONS]")[2]
    return {
        "flags": {
            flag: bool(value)
            for flags, value in _OPTION.findall(done.stdout)
            for flag in flags.split(", ")
        },
        "arguments": [
            {"required": not word.startswith("["), "repeats": "..." in word}
            for word in usage.split()
        ],
    }


@pytest.mark.parametrize("command", released())
def test_a_command_keeps_its_flags_and_arguments(command):
    old, new = released()[command], interface(command)
    assert old["flags"].items() <= new["flags"].items()
    assert len(new["arguments"]) >= len(old["arguments"])
    for before, now in zip(old["arguments"], new["arguments"], strict=False):
        assert before["required"] or not now["required"]
        assert now["repeats"] or not before["repeats"]
    assert not any(added["required"] for added in new["arguments"][len(old["arguments"]) :])


def test_the_version_is_printed_after_the_programs_name():
    assert re.fullmatch(r"tunecamp \d\S*\n", tunecamp(STORED, "--version").stdout)


def test_a_misused_flag_exits_with_2():
    assert tunecamp(STORED, "status --no-such-flag").returncode == 2
