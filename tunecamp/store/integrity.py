"""Finds rows that are lost, doubled or from other records.

Rows are numbered from 1 without a gap, in every format. From format 2, `campaign.json` also notes
how many rows there were when a stage last began or ended, with a hash of them, and each row
carries the folder's random name. This catches mistakes with files. It cannot stop a forger, who
can rewrite all of it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tunecamp.notes import Note, NoteKind
from tunecamp.store.measurements import Measurements
from tunecamp.store.state import Checkpoint, State

if TYPE_CHECKING:
    import pandas as pd

_MOST_RANGES = 4


class Damage(NamedTuple):
    """One way in which the rows are not those that the campaign wrote."""

    kind: Literal["lost_rows", "doubled_rows", "foreign_rows"]
    message: str


def checkpoint_of(measurements: Measurements) -> Checkpoint:
    """The number and the hash of the rows that are stored now."""
    rows = measurements.frame(["number", "at"])
    return Checkpoint(len(rows), _digest(rows))


def find_damage(state: State, measurements: Measurements) -> Iterator[Damage]:
    """Checks the rows against each other, and against the state's checkpoint."""
    rows = measurements.frame(["number", "at", "device", "records_id"])
    checkpoint, numbers = state.checkpoint, rows["number"]
    noted = checkpoint.rows if checkpoint else 0
    if len(doubled := np.unique(numbers[numbers.duplicated()])):
        message = Note(
            NoteKind.DOUBLED_ROWS,
            f"Some row numbers occur twice ({_listed(doubled)}), so rows have been added.",
        )
        yield Damage("doubled_rows", message)
    if foreign := _foreign_rows(state, rows):
        yield Damage("foreign_rows", foreign)
    elif gaps := _gaps(numbers[numbers > 0].unique(), noted):
        count = sum(last - first + 1 for first, last in gaps)
        message = Note(NoteKind.LOST_ROWS, f"Rows are missing, {count:,} in all: {_ranges(gaps)}.")
        yield Damage("lost_rows", message)
    elif checkpoint and not len(doubled) and _digest(rows[numbers <= noted]) != checkpoint.digest:
        message = Note(
            NoteKind.REPLACED_ROWS,
            f"The first {noted:,} rows are not the ones that campaign.json was saved with.",
        )
        yield Damage("foreign_rows", message)


def _foreign_rows(state: State, rows: pd.DataFrame) -> str | None:
    """A message if some of the rows cannot have been measured for this folder, and else None."""
    device = state.tuning.identity.device
    if len(others := rows["device"][rows["device"] != device]):
        return Note(
            NoteKind.OTHER_MODEL_OF_CARD,
            f"This campaign ran on {device}, but {_share(others, rows)} from {others.iloc[0]}.",
        )
    names, numbers = rows["records_id"], rows["number"]
    foreign = (names.notna() & (names != state.records_id)) | ~(numbers > 0)
    if state.checkpoint:
        # Rows after the checkpoint are legitimate only while a stage is unfinished.
        foreign |= (numbers > state.checkpoint.rows) & (names.isna() | (not state.unfinished))
    if len(others := numbers[foreign]):
        return Note(
            NoteKind.OTHER_CAMPAIGN,
            f"The measurements do not belong with campaign.json: {_share(others, rows)} from "
            f"another campaign, or from another copy of this one ({_listed(others.unique())}).",
        )
    return None


def _digest(rows: pd.DataFrame) -> str:
    """Hashes the rows' timestamps, which tell them from the same rows of another run."""
    moments = rows.sort_values("number")["at"].to_numpy("<f8")
    return hashlib.sha256(moments.tobytes()).hexdigest()[:16]


def _gaps(numbers: np.typing.ArrayLike, expected: int) -> list[tuple[int, int]]:
    """The ranges of numbers that are absent, from 1 up to the highest or the `expected` one."""
    present = np.sort(np.asarray(numbers, dtype=np.int64))
    edges = np.concatenate([[0], present, [max(expected, present.max(initial=0)) + 1]])
    return [(int(edges[i]) + 1, int(edges[i + 1]) - 1) for i in np.flatnonzero(np.diff(edges) > 1)]


def _listed(numbers: np.typing.ArrayLike) -> str:
    """Row numbers for a message, with consecutive ones joined into ranges."""
    ordered = np.sort(np.asarray(numbers, dtype=np.float64))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1)[:_MOST_RANGES] + 1)
    return _ranges([(run[0], run[-1]) for run in runs])


def _ranges(ranges: list[tuple[int, int]]) -> str:
    shown = [f"{a:.0f}" if a == b else f"{a:.0f} to {b:.0f}" for a, b in ranges[:_MOST_RANGES]]
    several = len(ranges) > 1 or ranges[0][0] != ranges[0][1]
    more = " and more" if len(ranges) > _MOST_RANGES else ""
    return f"number{'s' if several else ''} {', '.join(shown)}{more}"


def _share(some: pd.Series, rows: pd.DataFrame) -> str:
    return f"{len(some):,} of {len(rows):,} rows {'is' if len(some) == 1 else 'are'}"
