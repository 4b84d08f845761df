"""The commands that need only records: emit-tables, status, report, explain and replay."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tunecamp.cli.options import AsJson, MaybeCampaignFile, RecordsFolder, Verbose, names
from tunecamp.cli.output import print_answer


def emit_tables(
    campaign: MaybeCampaignFile = None,
    records: RecordsFolder = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the tables here. [default: <records>/tables]"),
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(metavar="strict|plain", help="Make the verdicts again by this rule."),
    ] = None,
    min_gain: Annotated[
        float | None, typer.Option(help="The least gain to accept, such as 1.05.")
    ] = None,
    max_loss: Annotated[
        float | None,
        typer.Option(help="The greatest loss to accept on another stack, such as 0.02."),
    ] = None,
    fallback: Annotated[
        str | None,
        typer.Option(
            metavar="measured|vote|inherit",
            help="How to decide the entries that serve a range of shapes.",
        ),
    ] = None,
    min_votes: Annotated[
        int | None, typer.Option(help="With --fallback vote: the fewest pins that must agree.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that tunecamp did not write.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write the tables and their manifest from the records."""
    from tunecamp.cli.reporting import emit

    flags: dict[str, object] = {"name": rule, "min_gain": min_gain, "max_loss": max_loss}
    flags |= {"fallback": fallback, "min_votes": min_votes}
    given = {key: value for key, value in flags.items() if value is not None}
    emit(campaign, records, given, out, force, as_json)


def status(
    campaign: MaybeCampaignFile = None,
    records: RecordsFolder = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Show how far a campaign has come, and what to run next."""
    from tunecamp.cli.reporting import print_status

    print_status(campaign, records, as_json, verbose)


def report(
    campaign: MaybeCampaignFile = None,
    records: RecordsFolder = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Write the pull request's text and a page with charts, into the record folder."""
    from tunecamp.cli.reporting import write_report

    write_report(campaign, records, as_json, verbose)


def explain(
    campaign: MaybeCampaignFile = None,
    family: Annotated[str | None, typer.Option(help="Explain only this family of kernels.")] = None,
    entry: Annotated[
        str | None,
        typer.Option(help="Show the evidence for one entry, such as any, M_LEQ_64 or a key."),
    ] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="KEY", help="Show which entry serves this shape.")
    ] = None,
    m: Annotated[
        int | None, typer.Option(min=1, help="The shape's M, if the records cannot tell.")
    ] = None,
    records: RecordsFolder = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Say why an entry has its config, or which entry serves a shape."""
    from tunecamp.campaign.results import Results
    from tunecamp.cli.opening import find_records
    from tunecamp.report import evidence
    from tunecamp.report.explain import explain_entries, explain_shape

    if shape is not None and entry is not None:
        raise typer.BadParameter("give --entry or --shape, not both")
    results = Results(find_records(campaign, records))
    if shape is not None:
        found = explain_shape(results, family, shape, m)
        print_answer(as_json, {"lookups": found}, evidence.lookups(found))
    else:
        found = explain_entries(results, family, entry)
        brief, full = evidence.entries_in_brief(found), evidence.entries_in_full(found, verbose)
        print_answer(as_json, {"entries": found}, brief if entry is None else full)


def replay(
    campaign: MaybeCampaignFile = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The strategies to try. [default: race,protocol]"),
    ] = None,
    records: RecordsFolder = None,
    as_json: AsJson = False,
) -> None:
    """Try search strategies on a stored exhaustive sweep, and show how close each comes."""
    from tunecamp import codec
    from tunecamp.campaign.file import Campaign
    from tunecamp.campaign.replay import replay
    from tunecamp.cli.opening import find_records
    from tunecamp.report.planning import regrets
    from tunecamp.settings import Search

    found = find_records(campaign, records)
    in_file = campaign and campaign.is_file() and Campaign.read(campaign).contents.search
    settings = asdict(in_file or found.state.search)
    replayed = {
        name: replay(found, codec.load(Search, settings | {"strategy": name}, "--strategy"))
        for name in names(strategy) or ("race", "protocol")
    }
    strategies = {name: {"geomean": r.geomean, **asdict(r)} for name, r in replayed.items()}
    print_answer(as_json, {"strategies": strategies}, regrets(replayed))
