"""Gathers the JSON of `explain`: why an entry has its config, or which entry serves a shape."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from tunecamp.campaign.plan import shapes_for
from tunecamp.campaign.results import Results
from tunecamp.errors import InputError, suggestion
from tunecamp.jobs import SWEEP_STAGES, Case
from tunecamp.judge.verdict import Verdict
from tunecamp.report.names import brief
from tunecamp.shapes import Shape
from tunecamp.shapes.ops import SizeFormula, derived_sizes, normalised, operator_of
from tunecamp.store.row import Row
from tunecamp.store.state import PlannedEntry
from tunecamp.tables import EntryId, Table
from tunecamp.tables.values import NULL_MEANING

_LEFT_OUT = {"status": "left out", "reason": "routing_not_measured"}
_NOT_MEASURED = {"status": "inherited", "reason": "not_measured"}


def explain_entries(
    results: Results, family: str | None, entry: str | None
) -> list[dict[str, Any]]:
    """The status of each matching entry, with the evidence behind it.

    `entry` is `any`, a bucket, `shapes[KEY]` or a bare key. None matches every entry.
    """
    planned = _of_family(results, family)
    if entry is not None:
        wanted, names = "".join(entry.split()).lower(), [str(each.entry) for each in planned]
        planned = [each for each in planned if wanted in _spellings(each)]
        if not planned:
            advice = suggestion(entry, names[:200])
            raise InputError(f"The campaign has no entry '{entry}'.", advice)
    sweep, statuses = results.records.rows(SWEEP_STAGES), _statuses(results)
    verdicts = {(v.entry.table, v.entry.entry): v for v in results.verdicts}
    routes = {(key.planned.table, key.planned.entry): key.evidence() for key in results.routed_keys}
    explained = []
    for name in dict.fromkeys((each.table, each.entry) for each in planned):
        found = _explained(verdicts[name], sweep) if name in verdicts else {}
        table, (section, key) = name
        if found and results.before.tables[table].is_null(name[1]):
            found |= {"donor": None, "config": None}
        named = {"family": table, "section": section, "key": key, "entry": str(name[1])}
        explained.append({**named, **statuses[name], **found, **routes.get(name, {})})
    return explained


def explain_shape(
    results: Results, family: str | None, key: str, m: int | None
) -> list[dict[str, Any]]:
    """Looks a shape up in the old and the new tables.

    There is one result for each table that could serve the shape, in each dtype and layout.
    """
    try:
        given = Shape.parse(key)
    except ValueError as error:
        raise InputError(
            f"'{key}' is not a shape: {error}.", "Write it like N=1,C=64,H=56."
        ) from error
    known: dict[str, list[Case]] = {}
    for entry in _of_family(results, family):
        known.setdefault(entry.table, []).extend(entry.choose + entry.hold)
    before, after = results.before.tables, results.so_far.tables.tables
    statuses = _statuses(results)
    lookups = []
    for name, cases in known.items():
        old, new = before.get(name), after.get(name)
        siblings = [table for table in before.values() if old and table.kernel == old.kernel]
        if old and not shapes_for(old, siblings, [given]):
            continue
        own_m = 1 if old and old.pins_only else m  # Such a table has no bucket for M to choose.
        for case in _cases_for(given, cases, own_m, family_named=family is not None):
            (was, old_config), (now, new_config) = _served(old, case), _served(new, case)
            if not (entry_id := now or was):
                continue
            asked = {"family": name, "dtype": case.dtype, "layout": case.layout, "m": case.m}
            found = {"entry": str(entry_id), **statuses.get((name, entry_id), _NOT_MEASURED)}
            lookups.append({**asked, **found, "before": old_config, "after": new_config})
            if (old and old.is_null(was)) or (new and new.is_null(now)):
                lookups[-1]["detail"] = NULL_MEANING
    if not lookups and all(table.pins_only for table in before.values()):
        raise InputError(
            f"These tables have no pin for {key}, so the kernels choose its config as before.",
            "To tune it, add it to the campaign's shapes and run the campaign again.",
        )
    if not lookups:
        keys = (case.problem.shape.key for cases in known.values() for case in cases)
        raise InputError(
            f"No table of this campaign serves shapes like {key}.",
            f"Give every size, as in {next(keys, 'M=64')}, and name the family with --family.",
        )
    return lookups


def _spellings(entry: PlannedEntry) -> set[str]:
    """The ways to name an entry, in lower case: with or without its section, in full or brief."""
    names = str(entry.entry), entry.key or ""
    return {spelling.lower() for name in names for spelling in (name, brief(name))}


def _served(table: Table | None, case: Case) -> tuple[EntryId | None, dict[str, Any] | None]:
    """The entry that a table gives a case, and its config.

    A routing table serves only the keys that it pins, and a null entry has no config.
    """
    entry = table.lookup(case.key, case.m, case.variants) if table else None
    if table is None or entry is None or (table.routes and entry.key is None):
        return None, None
    return entry, None if table.is_null(entry) else dict(table.entries[entry])


def _statuses(results: Results) -> dict[tuple[str, EntryId], dict[str, str]]:
    """Each entry's status in the new tables, with the reason.

    An entry of a routing table may be left out despite its verdict, if its route did not win.
    """
    statuses = {}
    for verdict in results.verdicts:
        own: dict[str, str] = {"status": verdict.status, "reason": verdict.reason}
        name = verdict.entry.table, verdict.entry.entry
        statuses[name] = _LEFT_OUT if results.left_out(verdict.entry) else own
    for key in results.routed_keys:
        status = "pinned" if key.pinned else "left out"
        statuses[key.planned.table, key.planned.entry] = {"status": status, "reason": key.reason}
    return statuses


def _of_family(results: Results, family: str | None) -> list[PlannedEntry]:
    planned = [*results.state.entries, *(key.planned for key in results.routed_keys)]
    chosen = [entry for entry in planned if family in (None, entry.table)]
    if family is not None and not chosen:
        known = dict.fromkeys(entry.table for entry in planned)
        raise InputError(f"The campaign has no family '{family}'.", suggestion(family, known))
    return chosen


def _explained(verdict: Verdict, sweep: Sequence[Row]) -> dict[str, Any]:
    entry = verdict.entry
    problems = {case.id for case in entry.choose + entry.hold}
    rows = [row for row in sweep if row.family == entry.family and row.problem in problems]
    failed = {row.config: row for row in rows if row.status != "ok"}
    return {
        "donor": dict(entry.donor),
        "config": dict(verdict.config),
        **verdict.evidence(),
        "cases": [vars(case) for case in verdict.cases],
        "configs_tried": len({row.config for row in rows if row.stage != "donor"}),
        "failures": [
            {"config": json.loads(row.config), "status": row.status, "reason": row.reason}
            for row in failed.values()
        ],
    }


def _cases_for(
    given: Shape, known: list[Case], m: int | None, *, family_named: bool
) -> Iterator[Case]:
    """Yields the cases that a family would make of a shape, one for each dtype and layout.

    They are worked out from the `known` cases that it made of the measured shapes. The family
    itself cannot be asked, because a reviewer has only the records.

    Unless the user named the family, it is not assumed to serve a shape whose specialised sizes,
    such as those of a convolution's filter, differ from those of every measured case.
    """
    shape = normalised(given)
    if measured := {case.dtype_layout: case for case in known if case.problem.shape == shape}:
        yield from measured.values()
        return
    names = derived_sizes(shape).keys()
    alike = [case for case in known if derived_sizes(case.shape).keys() == names]
    specialised = operator.specialised_sizes if (operator := operator_of(shape)) else ()
    same_kind = any(all(c.shape.get(n) == shape.get(n) for n in specialised) for c in alike)
    if not alike or not (family_named or same_kind):
        return
    m = m or _inferred_m(shape, alike)
    for case in {case.dtype_layout: case for case in alike}.values():
        # The key names every size, so that the shape cannot hit the pin of a similar one.
        yield Case(dict(shape), case.dtype, case.layout, shape.key, m, case.variants, 0.0, 0.0, 0)


def _inferred_m(shape: Shape, known: list[Case]) -> int:
    """Finds the shape's M by the formula that gives the recorded M of every measured case."""
    sizes, answers = derived_sizes(shape), set()
    usual = operator.m_formulas if (operator := operator_of(shape)) else ()
    formulas: list[SizeFormula] = [*usual, *map(itemgetter, sizes)]
    for formula in formulas:
        with suppress(KeyError):
            if all(formula(derived_sizes(case.shape)) == case.m for case in known):
                answers.add(formula(sizes))
    if len(answers) != 1:
        raise InputError(
            f"The records do not show which M the family gives {shape.key}.",
            "Give it with --m. M is the size that chooses a bucket, such as the number of a "
            "convolution's output pixels in the whole batch.",
        )
    return answers.pop()
