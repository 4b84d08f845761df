"""The report's last sections, which tell the reviewer and the author what to do next."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from tunecamp.adapters import adapter_named, library_notes
from tunecamp.campaign.results import Results
from tunecamp.render.document import Bullets, Commands, Section, TextTable
from tunecamp.settings import Rule


def audit_command(results: Results, folder: Path) -> str:
    """The command that audits the tables of the record folder `folder` under their own rule.

    It names the rule and every threshold that is not the default. The audit then passes, and the
    reviewer sees in the command itself what they are asked to accept.
    """
    words: list[object] = ["tunecamp", "audit-donor", "--records", folder]
    if results.state.base:
        words += ["--donor", folder / "base"]
    return shlex.join(map(str, [*words, *rule_flags(results.rule)]))


def rule_flags(rule: Rule) -> list[str]:
    """The flags with which `audit-donor` demands exactly this rule."""
    flags, usual = ["--rule", rule.name], asdict(Rule())
    for name, value in asdict(rule).items():
        if name not in ("name", "fallback") and value != usual[name]:
            flags += [f"--{name.replace('_', '-')}", str(value)]
    return flags


def recheck(results: Results) -> Section:
    """Gives the commands with which a reviewer can check the report against the records."""
    emit = ["tunecamp emit-tables --records ."] if results.next_stage == "emit-tables" else []
    commands = [*emit, audit_command(results, Path()), "tunecamp explain --records ."]
    lead = (
        "Run these commands in the record folder. They need no GPU. The audit makes every verdict "
        "again from the raw samples, and proves that the unchanged entries are byte-identical."
    )
    more = (
        "To check the files of a pull request, add their folder after audit-donor, and name the "
        "tables that they replace with --donor. To check that the kernels are the ones that were "
        "measured, add --kernels with the checkout that holds them."
    )
    return Section("Recheck it", [lead, Commands(commands), more])


def files_to_add(results: Results) -> Iterator[Section]:
    """Lists the files of the pull request, if the kernels' adapter knows where they belong."""
    adapter = adapter_named(results.state.kernels.name)
    if rows := [list(each) for each in adapter.destinations(results.so_far).items()]:
        table = TextTable(
            "Where each file goes", ["file in the folder tables", "folder in the library"], rows, 2
        )
        yield Section(f"Files for {adapter.title}", [table])


def library_edits(results: Results) -> Iterator[Section]:
    """Lists what each library concerned needs, beside its tables, for a new architecture."""
    state = results.state
    if state.base:  # The library already ships tables for this architecture.
        return
    for adapter, edits in library_notes(state.kernels.name, results.donor, state.arch):
        lead = "A new architecture needs these beside its tables."
        if adapter.name != state.kernels.name:
            lead += (
                f" The tables were measured with {state.kernels.name}, and belong in "
                f"{adapter.title} only if that launches {adapter.title}'s kernels."
            )
        yield Section(f"Edits for {adapter.title}", [lead, Bullets(edits)])
