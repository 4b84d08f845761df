"""A comparison's rows. With a folder they outlive the command, and the same command resumes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tunecamp import codec
from tunecamp.bench.interface import Job
from tunecamp.bench.meter import Meter
from tunecamp.errors import InputError
from tunecamp.files import write_atomically, writing
from tunecamp.shapes.text import read_text
from tunecamp.store.lock import lock_folder
from tunecamp.store.measurements import Measurements, check_format
from tunecamp.store.row import CONFIRM_STAGES, SWEEP_STAGES, Key, Row
from tunecamp.store.state import FORMAT, as_json
from tunecamp.worker.messages import Spacing

_STATE = "comparison.json"


@dataclass
class _State:
    void_levels: list[str] = field(default_factory=list)
    spacing: Spacing = "back_to_back"
    """Format 1 does not have this field, and its calls were all timed back to back."""
    format: int = FORMAT


def stored_spacing(folder: Path | None) -> Spacing | None:
    """How the calls of the comparison in `folder` have been timed, if it holds one."""
    return _read_state(folder / _STATE).spacing if folder and (folder / _STATE).exists() else None


class Ledger:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._state = _read_state(folder / _STATE) if folder else _State()
        self._measurements = Measurements(folder) if folder else None
        stages = (*SWEEP_STAGES, *CONFIRM_STAGES)
        rows = self._measurements.rows(stages) if self._measurements else []
        self._known = {(row.setup, row.key): row for row in rows if row.status != "disturbed"}

    @classmethod
    @contextmanager
    def opened(cls, folder: Path | None, spacing: Spacing) -> Iterator[Ledger]:
        if folder is None:
            yield cls(None)
            return
        with _owned(folder, spacing):
            ledger = cls(folder)
            assert ledger._measurements is not None
            ledger._state.spacing, ledger._state.format = spacing, FORMAT
            _write_state(folder, ledger._state)
            try:
                yield ledger
                ledger._measurements.compact()
            finally:
                ledger._measurements.close()

    @property
    def voided(self) -> int:
        return len(self._state.void_levels)

    def void(self, level: str) -> None:
        """The guard found that this baseline came from a slow machine."""
        self._state.void_levels.append(level)
        if self._folder is not None:
            _write_state(self._folder, self._state)

    def answers(self, meter: Meter, setup: str, jobs: Sequence[Job]) -> Iterator[Row]:
        """A row for each distinct job. `setup` covers whatever else its time depends on."""
        missing: dict[Key, Job] = {}
        for key, job in {job.key: job for job in jobs}.items():
            row = self._known.get((setup, key))
            if row is None or row.level in self._state.void_levels:
                missing[key] = job
            else:
                yield row
        for row in meter.measure(list(missing.values())):
            row.setup = setup
            if self._measurements is not None:
                self._measurements.append(row)
            if row.status != "disturbed":
                self._known[setup, row.key] = row
                yield row


@contextmanager
def _owned(folder: Path, spacing: Spacing) -> Iterator[None]:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _STATE).exists():
            if any(folder.iterdir()):
                raise InputError(
                    f"{folder}: the folder is not empty, and holds no comparison.",
                    "Name a new or empty folder with --records.",
                )
            _write_state(folder, _State(spacing=spacing))
    lock = lock_folder(folder)
    try:
        yield
    finally:
        lock.release()


def _read_state(path: Path) -> _State:
    try:
        data = json.loads(read_text(path, "state file"))
        check_format(data["format"], path)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path}: the file is damaged.", "Start again in another folder with --records."
        ) from error
    return codec.load(_State, data, str(path))


def _write_state(folder: Path, state: _State) -> None:
    write_atomically(folder / _STATE, json.dumps(as_json(state)).encode() + b"\n")
