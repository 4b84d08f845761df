"""Decides whether existing records still fit a campaign, and updates them to its new plan."""

from dataclasses import replace

from tunecamp.campaign import current
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.run import CampaignRun
from tunecamp.campaign.source import changed_data
from tunecamp.errors import InputError
from tunecamp.store.digest import short_hash, spelled, spelled_shape
from tunecamp.store.records import Records, tables_source
from tunecamp.store.state import TUNING_STACK, StackState, State
from tunecamp.tables import TableSet

_DONORS_FROM_KERNELS = ("default", current.NAME)
_PLANNED_FIELDS = (
    *("name", "arch", "kernels", "kernel_files", "kernels_path"),
    *("search", "timing", "rule", "entries", "request", "notes", "spaces", "calls", "library"),
)
"""The fields of the state that follow from the campaign file, and not from measurements."""


def resume(run: CampaignRun, planned: State) -> None:
    """Updates the records' state to a new plan.

    Rows that were measured with other kernels or software stay on disk, but no longer count.
    """
    state, now = run.records.state, planned.tuning
    if changed := what_changed(run, state.tuning, now):
        run.progress.note(
            f"Since these records were made, {changed}. Earlier measurements are kept, but cannot "
            "be compared with new ones, so everything is measured again."
        )
    if changed or (state.request, state.entries) != (planned.request, planned.entries):
        state.picks, state.routed_configs = None, ""
    state.stacks[TUNING_STACK] = replace(now, rounds=None if changed else state.tuning.rounds)
    for name, stack in list(state.stacks.items()):
        if name != TUNING_STACK and stack.identity.fingerprint == now.identity.fingerprint:
            del state.stacks[name]
        # Other stacks still count towards verdicts, so they must confirm under the new conditions.
        stack.identity = replace(stack.identity, kernels_sha256=now.identity.kernels_sha256)
        cache, spacing = now.instrument.cache, now.instrument.spacing
        stack.instrument = replace(stack.instrument, cache=cache, spacing=spacing)
    for field in _PLANNED_FIELDS:
        setattr(state, field, getattr(planned, field))
    run.records.save()


def refuse_other_tables(records: Records, donor: TableSet | None, base: TableSet | None) -> None:
    """Raises InputError if the records were measured against another donor or base."""
    if not records.started:
        return
    from_kernels = records.state.library_tables or records.state.donor.name in _DONORS_FROM_KERNELS
    for role, tables, frozen in (
        ("donor", donor, records.state.donor),
        ("base", base, records.state.base),
    ):
        if tables is None and role == "donor" and from_kernels:
            continue  # The donor comes from the kernels, whose own hash is checked.
        if (tables and tables_source(tables).sha256) != (frozen and frozen.sha256):
            raise InputError(
                f"{records.folder}: these records were measured against another {role}.",
                "Name that one again, or start new records in another folder with --records.",
            )


def request_hash(campaign: Campaign) -> str:
    """Hashes whatever in a campaign file would change the sweep's picks."""
    contents = campaign.contents
    scope = (contents.families, contents.dtypes, contents.layouts, contents.pin_shapes)
    measures_buckets = contents.rule.fallback == "measured"
    search = (contents.space, spelled("Search", contents.search), measures_buckets)
    widen = ["widen"] if contents.widen else []  # Earlier hashes have no such part.
    return short_hash(scope, list(map(spelled_shape, campaign.shapes())), search, *widen)


def what_changed(run: CampaignRun, before: StackState, now: StackState) -> str | None:
    """Says why measurements from `before` cannot be used with those from `now`, if they cannot."""
    if before.identity.kernels_sha256 != now.identity.kernels_sha256:
        data = changed_data(run.records.state, run.campaign.kernels())
        return f"{data} have changed" if data else "the kernels' source has changed"
    if before.identity.fingerprint != now.identity.fingerprint:
        return f"the software has changed from {before.identity} to {now.identity}"
    if before.setup != now.setup:
        return f"timing has changed from {before.instrument} to {now.instrument}"
    return None
