"""Compares a command's JSON document with the one that the release printed."""

import json
import math

from released.commands import STORED, tunecamp

# Only the types of these are promised: they hold text for people, or the time that a command took.
_FREE_TO_CHANGE = {"notes", "message", "detail", "error", "next_step", "next", "timing", "seconds"}


def ask(folder, words, exit_code=0):
    """The JSON document of a command that must exit with `exit_code`."""
    command, _, arguments = words.partition(" ")
    done = tunecamp(folder, f"{command} --json {arguments}")
    assert done.returncode == exit_code, done.stderr + done.stdout
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def check_answer(folder, name, command):
    released = json.loads((STORED / f"answers/{name}.json").read_bytes())
    today = ask(folder, command.words, command.exit_code)
    assert list(differences(released, today, command.same_values)) == []


def differences(old, new, same_values=True, path=""):
    """Yields each field that is lost, has another type or, with `same_values`, another value.

    New fields are allowed. A field that was null may hold anything where values may differ.
    """
    if old is None and not same_values:
        return
    if type(old) is not type(new):
        yield f"{path} was {old!r}, and is {new!r}"
    elif isinstance(old, dict):
        for key, value in old.items():
            if key.isdigit() and not same_values:
                continue  # Such a key is data, like the width of a compiled load.
            if key not in new:
                yield f"{path}.{key} is lost"
            else:
                # A reason is a code in a verdict, and a sentence elsewhere.
                free = key in _FREE_TO_CHANGE or (key == "reason" and " " in str(value))
                same = same_values and not free
                yield from differences(value, new[key], same, f"{path}.{key}")
    elif isinstance(old, list) and not same_values:
        # Items may come and go, so each old item needs only some new one with its fields.
        for item in old:
            found = (list(differences(item, other, False, f"{path}[]")) for other in new)
            yield from min(found, key=len, default=[f"{path} is empty"])
    elif isinstance(old, list):
        if len(old) != len(new):
            yield f"{path} had {len(old)} items, and has {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from differences(*pair, True, f"{path}[{index}]")
    elif same_values and not _equal(old, new):
        yield f"{path} was {old!r}, and is {new!r}"


def _equal(old, new):
    return math.isclose(old, new, rel_tol=1e-6) if isinstance(old, float) else old == new
