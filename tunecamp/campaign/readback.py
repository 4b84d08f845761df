"""Reads emitted tables back through the loader of the library that they are for."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tunecamp.bench import aiter
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.results import MANIFEST
from tunecamp.errors import CheckError, InputError
from tunecamp.progress import Progress
from tunecamp.store.state import TUNING_STACK, State
from tunecamp.tables import EntryId, Table, read_tables
from tunecamp.tables.manifest import declared, read_manifest

_TIMEOUT_S = 300
_LARGE_M = 2**31 - 1
# Appended, so that the stack's own packages come before any that lie beside the adapter.
_PROGRAM = (
    f"import sys; sys.path.append(sys.argv[1]); from {aiter.ADAPTER}.readback import main; main()"
)


class _Question(NamedTuple):
    about: str
    function: str
    arguments: list[Any]
    expected: Any


def read_back(campaign: Campaign, state: State, tables_folder: Path) -> int:
    """The number of entries that AITER's loader serves as the manifest declares; 0 for other
    kernels. Raises CheckError if it serves anything else."""
    if not campaign.contents.kernels.startswith(aiter.PREFIX):
        return 0
    questions = list(_questions(tables_folder))
    arch = aiter.arch_name(state.arch)
    answers = _ask(campaign, arch, tables_folder, questions)
    wrong = [(q, a) for q, a in zip(questions, answers, strict=True) if a != {"value": q.expected}]
    if wrong:
        question, answer = wrong[0]
        got = answer.get("error") or f"it gives {answer['value']}, not {question.expected}"
        raise CheckError(
            f"{tables_folder}: AITER's loader does not serve {len({q.about for q, _ in wrong})} "
            f"of the entries as emitted. For {question.about}, {got}.",
            f'AITER calls this GPU {arch}: set `arch = "{arch}"` and run the campaign again.'
            if arch != state.arch
            else "Take the donor from the same revision of AITER as the kernels.",
        )
    return len({question.about for question in questions})


def _questions(folder: Path) -> Iterator[_Question]:
    manifest = read_manifest(folder / MANIFEST)
    for family, described in manifest["tables"].items():
        if family.startswith("conv_"):
            (table,) = read_tables(folder / described["path"]).tables.values()
            for entry, decision in declared(manifest, family).items():
                if decision.config is not None and not table.is_null(entry):
                    yield from _about_entry(family, table, entry, decision.config)


def _about_entry(family: str, table: Table, entry: EntryId, config: Any) -> Iterator[_Question]:
    """A pin by its key, and a bucket at both ends of its range, unless no look-up reaches it."""
    about, name = f"{family} {entry}", aiter.table_name(family)
    if entry.key is None:
        for m in table.reach(entry) or ():
            arguments = [name, None, _LARGE_M if m is None else m]
            yield _Question(about, "get_conv_config", arguments, config)
    elif entry.section != "shapes":
        variants = [entry.section.removeprefix("shapes_")]
        yield _Question(about, "get_conv_config", [name, entry.key, 1, variants], config)
    else:
        yield _Question(about, "get_conv_config", [name, entry.key, 1], config)
        if table.exact_only:
            yield _Question(about, "conv_config_uses_exact_routes", [name], True)
            yield _Question(about, "has_exact_conv_config", [name, entry.key], True)


def _ask(
    campaign: Campaign, arch: str, folder: Path, questions: list[_Question]
) -> list[dict[str, Any]]:
    checkout, stack = campaign.kernels().checkout, campaign.stacks([])[TUNING_STACK]
    request = {
        "checkout": checkout,
        "arch": arch,
        "tables": str(folder.resolve()),
        "questions": [(question.function, question.arguments) for question in questions],
    }
    python = stack.interpreter(TUNING_STACK, Progress())
    try:
        done = subprocess.run(
            [python, "-c", _PROGRAM, aiter.adapter_folder().parent],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            env=stack.environment(),
            cwd=folder,  # `-c` imports from the working folder, and this one holds no code.
            timeout=_TIMEOUT_S,
        )
        if done.returncode == 0:
            return list(json.loads(done.stdout.splitlines()[-1]))
        cause = [f"exit code {done.returncode}", *done.stderr.strip().splitlines()][-1]
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_TIMEOUT_S} s"
    except OSError as error:
        cause = f"{python}: {error.strerror}"
    raise InputError(
        f"{checkout}: the tables are written, but AITER's loader could not be run: {cause}.",
        "Check the checkout, and that the tuning stack has Triton; then run `emit-tables` again.",
    )
