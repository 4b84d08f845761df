"""The report's last sections, which tell the reviewer and the author what to do next."""

from collections.abc import Iterator

from tunecamp.adapters import adapter_named, library_notes
from tunecamp.campaign.results import Results
from tunecamp.render.document import Bullets, Commands, Section, TextTable


def recheck(results: Results) -> Section:
    """Gives the commands with which a reviewer can check the report against the records."""
    emit = ["tunecamp emit-tables --records ."] if results.next_stage == "emit-tables" else []
    commands = [
        *emit,
        "tunecamp audit-donor tables --donor donor --manifest tables/manifest.json --records .",
        "tunecamp explain --records .",
    ]
    lead = (
        "In the record folder, with no GPU. The audit makes every verdict again from the raw "
        "samples, and proves the other entries byte-identical. To check a pull request, give it "
        "the library's own folders in place of tables and donor."
    )
    return Section("Recheck it", [lead, Commands(commands)])


def files_to_add(results: Results) -> Iterator[Section]:
    """Lists the files of the pull request, if the kernels' adapter knows where they belong."""
    adapter = adapter_named(results.state.kernels.name)
    if rows := [list(each) for each in adapter.destinations(results.so_far).items()]:
        table = TextTable("From the folder tables", ["file", "goes below"], rows, 2)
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
