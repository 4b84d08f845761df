"""Writes all that `doctor` found into one file, which is free of personal details.

Only chosen facts go in. The text that other programs wrote, such as errors and logs, is redacted.
"""

import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tunecamp
from tunecamp.campaign.doctor import Diagnosis, Examined, inventory
from tunecamp.errors import InputError, TunecampError
from tunecamp.files import write_atomically, writing
from tunecamp.stack_program import ProgramFailed
from tunecamp.store.redact import anonymous, without_names
from tunecamp.store.state import TUNING_STACK

_MARK = "tunecamp_bug_report"
_LOG_LINES = 60
_LINE_CHARACTERS = 2000
_RELEVANT_NAME = re.compile(
    r"(TUNECAMP|TRITON|(PY)?TORCH|HIP|HSA|ROC[MR]|AMD|MIOPEN|GPU|CUDA)_"
    r"(?!.*(TOKEN|KEY|SECRET|PASS|AUTH|CRED|SERIAL|USER))[A-Z0-9_]+"
)
_PLAIN_WORD = (
    r"-?\d{1,4}(\.\d{1,5}){0,2}|gfx\w{3,4}|true|false|on|off|fast|normal|[a-z_]+:(true|false)"
)
_PLAIN_VALUE = re.compile(rf"(({_PLAIN_WORD})([,; ]|$))*", re.IGNORECASE)
"""Switches, small numbers, versions and architectures, and lists of them."""
_LEAST_PRIVATE = 6
"""Shorter values of variables are too often ordinary words."""
_FREE_TEXT = ("message", "error", "logs", "build", "reason", "refused_modes", "failed_probes")


@contextmanager
def bug_report(path: Path, diagnosis: Diagnosis) -> Iterator[None]:
    """Writes the report when the context ends, even if that is by an error or by Ctrl-C."""
    _refuse_other_file(path)
    _write(path, diagnosis, "It did not finish.")  # A bad path is reported before any measuring.
    try:
        yield
    except KeyboardInterrupt:
        _write(path, diagnosis, "It was interrupted.")
        raise
    except Exception as error:
        expected = isinstance(error, TunecampError)
        _finish(path, diagnosis, str(error) if expected else traceback.format_exc())
        raise
    _finish(path, diagnosis, None)


def _refuse_other_file(path: Path) -> None:
    """The flag's value is easily mistaken for the campaign, which must not be overwritten."""
    with writing(path), suppress(FileNotFoundError), path.open("rb") as file:
        if _MARK.encode() not in file.read(64):
            raise InputError(
                f"{path}: this file exists, and is not an earlier bug report.",
                "Give --bug-report the name of a new file, such as doctor.json.",
            )


def _finish(path: Path, diagnosis: Diagnosis, error: str | None) -> None:
    _write(path, diagnosis, error)  # Listing the GPUs may hang, if the card is the trouble.
    for examined in diagnosis.examined.values():
        if examined.python:
            try:
                examined.details["gpus"] = inventory(examined, "gpus")
            except ProgramFailed as failure:
                examined.details["gpus"] = {"error": failure.stderr or str(failure)}
    _write(path, diagnosis, error)


def _write(path: Path, diagnosis: Diagnosis, error: str | None) -> None:
    # A stack's name is the user's own word, or the path of its interpreter.
    others = [name for name in diagnosis.examined if name != TUNING_STACK]
    aliases = {name: f"#{number}" for number, name in enumerate(others, 2)}
    private = _private_texts(diagnosis.examined)

    def redacted(text: str) -> str:
        for name, alias in aliases.items():
            text = text.replace(f"'{name}'", f"'{alias}'")
        lines = text.splitlines()[-_LOG_LINES:]
        # A very long line is a dump of data, such as the environment, and not a message.
        kept = (line if len(line) <= _LINE_CHARACTERS else "(a long line)" for line in lines)
        return "\n".join(anonymous(line, private) for line in kept)

    def check_name(name: str) -> str:
        kind, _, stack = name.partition(" ")
        return f"{kind} {aliases.get(stack, stack)}".strip()

    report = {
        _MARK: 1,
        "tunecamp": tunecamp.__version__,
        "error": error,
        "checks": [{**asdict(each), "name": check_name(each.name)} for each in diagnosis.checks],
        "stacks": {
            aliases.get(name, name): _stack(diagnosis.stacks.get(name, {}), examined)
            for name, examined in diagnosis.examined.items()
        },
    }
    text = json.dumps(_cleaned(report, without_names, redacted), indent=1, ensure_ascii=False)
    write_atomically(path, text.encode(errors="replace") + b"\n")


def _stack(measured: Mapping[str, Any], examined: Examined) -> dict[str, Any]:
    return {
        # The card's identifier is a hash of its UUID, which would link all of one person's reports.
        **{name: value for name, value in measured.items() if name != "card"},
        "environment": {
            name: value if _PLAIN_VALUE.fullmatch(value) else "HIDDEN"
            for name, value in sorted(examined.environment.items())
            if _RELEVANT_NAME.fullmatch(name)
        },
        **examined.details,
    }


def _private_texts(stacks: Mapping[str, Examined]) -> set[str]:
    """The values of variables and the known folders, any of which a log might repeat."""
    texts = {os.path.expanduser("~"), os.getcwd(), sys.prefix, *os.environ.values()}  # noqa: PTH109, PTH111
    for examined in stacks.values():
        texts |= {examined.python or "", *examined.environment.values()}
    texts |= {part for text in texts for part in text.split(os.pathsep)}
    return {t for t in texts if len(t) >= _LEAST_PRIVATE and not _PLAIN_VALUE.fullmatch(t)}


def _cleaned(value: Any, clean: Callable[[str], str], clean_text: Callable[[str], str]) -> Any:
    """Applies `clean_text` to the strings under the keys that hold free text, else `clean`."""
    if isinstance(value, dict):
        return {
            without_names(key): _cleaned(
                each, clean_text if key in _FREE_TEXT else clean, clean_text
            )
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_cleaned(each, clean, clean_text) for each in value]
    return clean(value) if isinstance(value, str) else value
