"""Stores a comparison's rows. If they are kept in a folder, the same command resumes from them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tunecamp import codec
from tunecamp.bench import RowsInMemory, RowStore
from tunecamp.errors import InputError
from tunecamp.files import write_atomically, writing
from tunecamp.jobs import Spacing
from tunecamp.readers.text import read_text
from tunecamp.store.lock import lock_folder
from tunecamp.store.measurements import Measurements, check_format
from tunecamp.store.row import Row
from tunecamp.store.state import FORMAT, as_json

_STATE = "comparison.json"


@dataclass
class _State:
    """The contents of comparison.json."""

    void_levels: list[str] = field(default_factory=list)
    """The ids of the guard's baselines whose rows no longer count."""
    spacing: Spacing = "back_to_back"
    """Format 1 does not have this field, and its calls were all timed back to back."""
    format: int = FORMAT


def stored_spacing(folder: Path | None) -> Spacing | None:
    """The spacing with which the comparison in `folder` was timed, or None if it holds none."""
    return _read_state(folder / _STATE).spacing if folder and (folder / _STATE).exists() else None


class ComparisonRecords(RowsInMemory):
    """A store for the bench that also writes everything to a folder."""

    def __init__(self, folder: Path, spacing: Spacing) -> None:
        self.measurements = Measurements(folder)
        super().__init__(self.measurements.rows(()), _read_state(folder / _STATE).void_levels)
        self._folder, self._state = folder, _State(self.void_levels, spacing)
        _write_state(folder, self._state)

    def append(self, row: Row) -> None:
        self.measurements.append(row)
        super().append(row)

    def void(self, level: str) -> None:
        super().void(level)
        _write_state(self._folder, self._state)


@contextmanager
def open_store(folder: Path | None, spacing: Spacing) -> Iterator[RowStore]:
    """Opens the store in `folder`, and locks it. With no folder, rows stay in memory."""
    if folder is None:
        yield RowsInMemory()
        return
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _STATE).exists():
            if any(folder.iterdir()):
                raise InputError(
                    f"{folder}: the folder is not empty, and holds no comparison.",
                    "Name a new or empty folder with --records.",
                )
            _write_state(folder, _State(spacing=spacing))
    with ExitStack() as held:
        held.callback(lock_folder(folder).release)
        records = ComparisonRecords(folder, spacing)
        held.callback(records.measurements.close)
        yield records
        records.measurements.compact()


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
