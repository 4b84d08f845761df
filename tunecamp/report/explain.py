"""Why an entry is what it is, and which entry a shape resolves to before and after."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from tunecamp.campaign.plan import shapes_for
from tunecamp.campaign.results import Results
from tunecamp.errors import InputError, suggestion
from tunecamp.judge.verdict import Verdict
from tunecamp.shapes import ConvShape, Shape
from tunecamp.store.row import SWEEP_STAGES, Row
from tunecamp.store.state import Case, PlannedEntry
from tunecamp.tables import EntryId, Table
from tunecamp.tables.values import NULL_MEANING


def explain_entries(
    results: Results, family: str | None, entry: str | None
) -> list[dict[str, Any]]:
    """`entry` is `any`, a bucket, `shapes[KEY]` or a bare key; None stands for them all."""
    planned = _of_family(results, family)
    if entry is not None:
        wanted, names = "".join(entry.split()).lower(), [str(each.entry) for each in planned]
        planned = [e for e in planned if wanted in (str(e.entry).lower(), (e.key or "").lower())]
        if not planned:
            raise InputError(
                f"The campaign has no entry '{entry}'.", suggestion(entry, names[:200])
            )
    sweep, standings = results.records.rows(SWEEP_STAGES), _standings(results)
    verdicts = {(v.entry.table, v.entry.entry): v for v in results.verdicts}
    routes = {(key.planned.table, key.planned.entry): key.evidence() for key in results.routed_keys}
    explained = []
    for name in dict.fromkeys((each.table, each.entry) for each in planned):
        found = _explained(verdicts[name], sweep) if name in verdicts else {}
        table, (section, key) = name
        if found and results.before.tables[table].is_null(name[1]):
            found |= {"donor": None, "config": None}
        named = {"family": table, "section": section, "key": key, "entry": str(name[1])}
        explained.append({**named, **standings[name], **found, **routes.get(name, {})})
    return explained


def explain_shape(
    results: Results, family: str | None, key: str, m: int | None
) -> list[dict[str, Any]]:
    """One look-up for each table that could serve the shape, in each dtype and layout."""
    try:
        given = Shape.parse(key)
    except ValueError as error:
        raise InputError(
            f"'{key}' is not a shape: {error}.", "Write it like N=1,C=64,H=56."
        ) from error
    known: dict[str, list[Case]] = {}
    for entry in _of_family(results, family):
        known.setdefault(entry.table, []).extend(_cases(entry))
    before, after, standings = (
        results.before.tables,
        results.so_far.tables.tables,
        _standings(results),
    )
    lookups = []
    for name, cases in known.items():
        old, new = before.get(name), after.get(name)
        siblings = [table for table in before.values() if old and table.kernel == old.kernel]
        if old and not shapes_for(old, siblings, [given]):
            continue
        for case in _described(given, cases, m, loosely=family is not None):
            (was, old_config), (now, new_config) = _served(old, case), _served(new, case)
            null = any(t and t.is_null(e) for t, e in ((old, was), (new, now)))
            if entry_id := now or was:
                lookups.append(
                    {
                        "family": name,
                        "dtype": case.dtype,
                        "layout": case.layout,
                        "m": case.m,
                        "entry": str(entry_id),
                        **standings.get(
                            (name, entry_id), {"status": "inherited", "reason": "not_measured"}
                        ),
                        "before": old_config,
                        "after": new_config,
                        **({"detail": NULL_MEANING} if null else {}),
                    }
                )
    if not lookups:
        example = next(
            (case.problem.shape.key for cases in known.values() for case in cases), "M=64"
        )
        raise InputError(
            f"No table of this campaign serves shapes like {key}.",
            f"Give every size, as in {example}, and name the family with --family.",
        )
    return lookups


def _served(table: Table | None, case: Case) -> tuple[EntryId | None, dict[str, Any] | None]:
    """A routing table serves only the keys that it pins."""
    entry = table.lookup(case.key, case.m, case.variants) if table else None
    if table is None or entry is None or (table.routes and entry.key is None):
        return None, None
    return entry, None if table.is_null(entry) else dict(table.entries[entry])


def _standings(results: Results) -> dict[tuple[str, EntryId], dict[str, str]]:
    """Each entry's status in the tables, which for a routing table is not only its verdict."""
    standings: dict[tuple[str, EntryId], dict[str, str]] = {
        (v.entry.table, v.entry.entry): {"status": "left out", "reason": "routing_not_measured"}
        if results.left_out(v.entry)
        else {"status": v.status, "reason": v.reason}
        for v in results.verdicts
    }
    for key in results.routed_keys:
        status = "pinned" if key.pinned else "left out"
        standings[key.planned.table, key.planned.entry] = {"status": status, "reason": key.reason}
    return standings


def _of_family(results: Results, family: str | None) -> list[PlannedEntry]:
    planned = [*results.state.entries, *(key.planned for key in results.routed_keys)]
    chosen = [entry for entry in planned if family in (None, entry.table)]
    if family is not None and not chosen:
        known = dict.fromkeys(entry.table for entry in planned)
        raise InputError(f"The campaign has no family '{family}'.", suggestion(family, known))
    return chosen


def _cases(entry: PlannedEntry) -> list[Case]:
    return entry.choose + entry.hold


def _explained(verdict: Verdict, sweep: Sequence[Row]) -> dict[str, Any]:
    entry = verdict.entry
    problems = {case.id for case in _cases(entry)}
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


def _described(given: Shape, known: list[Case], m: int | None, *, loosely: bool) -> Iterator[Case]:
    """What the family would say of a shape, worked out from what it said of the measured ones.

    The plug-in cannot be asked, since a reviewer has only the records.
    """
    shape = given
    with suppress(ValueError):
        shape = ConvShape.of(given).shape
    if measured := {case.reader: case for case in known if case.problem.shape == shape}:
        yield from measured.values()
        return
    alike = [case for case in known if case.shape.keys() - {"groups"} == shape.keys() - {"groups"}]
    filters = {(case.shape.get("R"), case.shape.get("S")) for case in alike}
    if not alike or not (loosely or (shape.get("R"), shape.get("S")) in filters):
        return
    m = m or _inferred_m(shape, alike)
    for case in {case.reader: case for case in alike}.values():
        # This key names any groups, so that a grouped layer does not hit another layer's pin.
        yield Case(dict(shape), case.dtype, case.layout, shape.key, m, case.variants, 0.0, 0.0, 0)


def _inferred_m(shape: Shape, known: list[Case]) -> int:
    """M by whichever of the usual formulas gives the recorded M of every measured shape."""

    def tiles(sizes: Shape, side: int) -> int:
        conv = ConvShape.of(sizes)
        return conv.N * math.ceil(conv.P / side) * math.ceil(conv.Q / side)

    formulas: list[Callable[[Shape], int]] = [
        lambda sizes: tiles(sizes, 1),
        lambda sizes: tiles(sizes, 4),
        lambda sizes: sizes["H"] * sizes["W"],
        *map(itemgetter, shape),
    ]
    answers = set()
    for formula in formulas:
        with suppress(KeyError, ValueError):
            if all(formula(case.problem.shape) == case.m for case in known):
                answers.add(formula(shape))
    if len(answers) != 1:
        raise InputError(
            f"The records do not show which M the family gives {shape.key}.", "Give it with --m."
        )
    return answers.pop()
