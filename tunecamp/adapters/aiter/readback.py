"""Reads emitted tables back through AITER's own loader, in a process of the tuning stack."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tunecamp.adapters.aiter.names import (
    FAMILIES_MODULE,
    arch_name,
    families_folder,
    is_conv,
    table_name,
)
from tunecamp.errors import CheckError, InputError
from tunecamp.stack_program import ProgramFailed, ask_stack
from tunecamp.tables import EntryId, Table, read_tables
from tunecamp.tables.manifest import FILE_NAME, declared, read_manifest

_TIMEOUT_S = 300
_LARGE_M = 2**31 - 1
# Appended, so that the stack's own packages come before any that lie beside the adapter.
_PROGRAM = f"sys.path.append(sys.argv[1]); from {FAMILIES_MODULE}.readback import main; main()"


class _Question(NamedTuple):
    about: str
    function: str
    arguments: list[Any]
    expected: Any


def read_back(
    checkout: str,
    tables_folder: Path,
    emitted_arch: str,
    python: str,
    environment: Mapping[str, str],
) -> int:
    """Counts the entries that the loader serves as the manifest declares them.

    Raises CheckError if it serves anything else.
    """
    questions, arch = list(_questions(tables_folder)), arch_name(emitted_arch)
    request = {
        "checkout": checkout,
        "arch": arch,
        "tables": str(tables_folder.resolve()),
        "questions": [(question.function, question.arguments) for question in questions],
    }
    root = str(families_folder().parent)
    try:
        answers = ask_stack(
            python, environment, _PROGRAM, root, request=request, timeout_s=_TIMEOUT_S
        )
    except ProgramFailed as error:
        raise InputError(
            f"{checkout}: the tables are written, but AITER's loader could not be run: {error}.",
            "Check the checkout and the tuning stack's Triton, then run `emit-tables` again.",
        ) from error
    wrong = [(q, a) for q, a in zip(questions, answers, strict=True) if a != {"value": q.expected}]
    if wrong:
        question, answer = wrong[0]
        got = answer.get("error") or f"it gives {answer['value']}, not {question.expected}"
        raise CheckError(
            f"{tables_folder}: AITER's loader does not serve {len({q.about for q, _ in wrong})} "
            f"of the entries as emitted. For {question.about}, {got}.",
            f'AITER calls this GPU {arch}: set `arch = "{arch}"` and run the campaign again.'
            if arch != emitted_arch
            else "Take the donor from the same revision of AITER as the kernels.",
        )
    return len({question.about for question in questions})


def _questions(folder: Path) -> Iterator[_Question]:
    manifest = read_manifest(folder / FILE_NAME)
    for family, described in manifest["tables"].items():
        if is_conv(family):
            (table,) = read_tables(folder / described["path"]).tables.values()
            for entry, decision in declared(manifest, family).items():
                if decision.config is not None and not table.is_null(entry):
                    yield from _about_entry(family, table, entry, decision.config)


def _about_entry(family: str, table: Table, entry: EntryId, config: Any) -> Iterator[_Question]:
    """A pin by its key, and a bucket at both ends of its range, unless no look-up reaches it."""
    about, name = f"{family} {entry}", table_name(family)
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
