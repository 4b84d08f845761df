"""Stores rows in an append-only journal, which is compacted atomically into a Parquet file.

Rows are numbered. If a kill comes between replacing the Parquet file and emptying the journal,
the journal's rows are recognised by their numbers as already compacted.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection
from io import FileIO
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunecamp.errors import InputError
from tunecamp.files import refuse_lfs_pointer, remove_file, write_atomically, writing
from tunecamp.jobs import Stage
from tunecamp.store.row import Row
from tunecamp.store.state import FORMAT, as_json

if TYPE_CHECKING:
    import pandas as pd

_GROUP_ROWS = 16_384
_VERSION_KEY = b"tunecamp.format"


_SAMPLES = pa.list_(pa.float64())
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), list: _SAMPLES}


def _column_type(hint: Any) -> type:
    """The Python type of a column's values. Whatever is not in `_ARROW_TYPES` is text."""
    options = (get_origin(option) or option for option in (hint, *get_args(hint)))
    return next((option for option in options if option in _ARROW_TYPES), str)


_HINTS = get_type_hints(Row)
_COLUMN_TYPES = {name: _column_type(hint) for name, hint in _HINTS.items()}
_SCHEMA = pa.schema(
    [(name, _ARROW_TYPES.get(kind, pa.string())) for name, kind in _COLUMN_TYPES.items()],
    metadata={_VERSION_KEY: str(FORMAT)},
)

_ADDED_IN_FORMAT_2: dict[str, str | None] = {
    "spacing": "back_to_back",
    **dict.fromkeys(("launches", "donor_launches", "checks", "repeatable", "records_id")),
}
"""The columns that rows of format 1 lack, and the value that those rows have in each."""

_required = attrgetter(*(name for name, hint in _HINTS.items() if NoneType not in get_args(hint)))
_LARGEST = 1e11
"""No real time is this large. In µs it is over a day, and as a Unix time it is millennia away."""


class Measurements:
    """The rows of one folder. Reads cover both the Parquet file and the journal."""

    def __init__(self, folder: Path) -> None:
        self._parquet = folder / "measurements.parquet"
        self._journal = folder / "journal.jsonl"
        self._appending: FileIO | None = None
        self._last_number = 0
        self._parsed: tuple[bytes, list[dict[str, Any]]] = b"", []
        """The journal's complete lines when it was last read, and their rows."""

    def rows(self, stages: Collection[Stage]) -> list[Row]:
        """The rows of these stages, or of every stage if `stages` is empty."""
        return self._as_rows(self._table(stages=stages))

    def wrong_results(self) -> list[Row]:
        """Every row in which the config or the donor's config gave a wrong result."""
        statuses = self._table(["status", "donor_status"])
        if not any(pc.any(pc.equal(each, "wrong_result")).as_py() for each in statuses.columns):
            return []
        status, donor_status = pc.field("status"), pc.field("donor_status")
        wrong = (status == "wrong_result") | (donor_status == "wrong_result")
        return self._as_rows(self._table(where=wrong))

    def _as_rows(self, table: Any) -> list[Row]:
        columns = table.to_pydict()
        # Interning the names is much faster, because Python compares any other keyword argument
        # with each parameter's name in turn.
        names = list(map(sys.intern, columns))
        rows = [
            Row(**dict(zip(names, values, strict=True)))
            for values in zip(*columns.values(), strict=True)
        ]
        if damaged := next((row for row in rows if not _is_valid(row)), None):
            raise InputError(
                f"{self._parquet}: row {damaged.number} is damaged: it cannot be a measurement.",
                "Restore the file from a copy, or move it away and sweep again.",
            )
        return rows

    def frame(self, columns: list[str], stages: Collection[Stage] = ()) -> pd.DataFrame:
        """The given columns of the rows of these stages, or of every stage."""
        frame: pd.DataFrame = self._table(columns, stages).to_pandas(strings_to_categorical=True)
        return frame

    def last_number(self) -> int:
        """The number of the last row, or 0 if there are no rows."""
        return pc.max(self._table(["number"])["number"]).as_py() or 0

    def append(self, row: Row) -> None:
        """Numbers the row and writes it unbuffered, so that killing the process cannot lose it."""
        with writing(self._journal):
            if self._appending is None:
                self._appending = self._open_journal()
            row.number = self._last_number + 1
            line = memoryview(json.dumps(as_json(row), allow_nan=False).encode() + b"\n")
            try:
                while line:
                    line = line[self._appending.write(line) :]
            except BaseException:
                self.close()  # The incomplete line is cut off when the journal is next opened.
                raise
            self._last_number = row.number

    def sync(self) -> None:
        """Makes the journal's rows safe against a loss of power."""
        if self._journal.exists():
            with writing(self._journal), self._journal.open("ab") as journal:
                os.fsync(journal.fileno())

    def compact(self) -> None:
        """Moves the journal's rows into the Parquet file."""
        self.close()
        if not self._journal.exists():
            return
        write_atomically(self._parquet, parquet_bytes(self._table()))
        with writing(self._journal):
            remove_file(self._journal)
        self._parsed = b"", []

    def close(self) -> None:
        if self._appending is not None:
            self._appending.close()
            self._appending = None

    def _open_journal(self) -> FileIO:
        self._last_number = self.last_number()
        if self._journal.exists():
            os.truncate(self._journal, self._read_journal()[1])
        return FileIO(self._journal, "a")

    def _table(
        self, columns: list[str] | None = None, stages: Collection[Stage] = (), where: Any = None
    ) -> Any:
        """The rows as an Arrow table. `where` is an Arrow expression that they must satisfy."""
        # The journal is read first. If another process compacts it between the two reads, its rows
        # are then seen twice and told apart by number, instead of being missed.
        journal = self._read_journal()[0]
        compacted, last_number = self._read_parquet(columns, stages, where)
        fresh = [
            _ADDED_IN_FORMAT_2 | fields
            for fields in journal
            if fields["number"] > last_number and (not stages or fields["stage"] in stages)
        ]
        added = pa.Table.from_pylist(fresh, compacted.schema)
        return pa.concat_tables([compacted, added if where is None else added.filter(where)])

    def _read_parquet(
        self, columns: list[str] | None, stages: Collection[Stage], where: Any
    ) -> tuple[Any, int]:
        """The compacted rows, and the number of the last of them."""
        columns = columns or _SCHEMA.names
        schema = pa.schema([_SCHEMA.field(name) for name in columns], _SCHEMA.metadata)
        if not self._parquet.exists():
            return schema.empty_table(), 0
        try:
            with self._parquet.open("rb") as start:
                refuse_lfs_pointer(self._parquet, start.read(1024))
            with pq.ParquetFile(self._parquet, page_checksum_verification=True) as file:
                version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY, b"%d" % FORMAT)
                check_format(int(version), self._parquet)
                last_number = pc.max(file.read(["number"])["number"]).as_py() or 0
                groups = (_row_group(file, n, columns, stages) for n in range(file.num_row_groups))
                parts = (_upgraded(group, schema) for group in groups if group)
                kept = [part if where is None else part.filter(where) for part in parts]
            table = pa.concat_tables([schema.empty_table(), *kept])
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self._parquet}: the file is damaged or cut short ({str(error)[:120]}).",
                "Restore it from a copy, or move it away and sweep again.",
            ) from error
        return table, last_number

    def _read_journal(self) -> tuple[list[dict[str, Any]], int]:
        """The journal's complete rows, and their length in bytes. A torn last line is left out."""
        try:
            data = self._journal.read_bytes()
        except FileNotFoundError:
            return [], 0
        except OSError as error:
            raise InputError(
                f"{self._journal}: cannot read: {error.strerror}.",
                "Make sure that you may read that file, and run the command again.",
            ) from error
        # A stage reads its journal several times, and only the new lines need parsing and checking.
        known, known_rows = self._parsed if data.startswith(self._parsed[0]) else (b"", [])
        rows, length = list(known_rows), len(known)
        lines = data[length:].split(b"\n")[:-1]
        for index, line in enumerate(lines):
            try:
                fields = json.loads(line)
                _validate(fields)
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                if index == len(lines) - 1:
                    break
                raise InputError(
                    f"{self._journal}: line {len(rows) + 1} is damaged.",
                    "Delete that line and all after it; their measurements will be made again.",
                ) from error
            rows.append(fields)
            length += len(line) + 1
        self._parsed = data[:length], rows
        return rows, length


def parquet_bytes(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", write_page_checksum=True, row_group_size=_GROUP_ROWS
    )
    return bytes(sink.getvalue())


def _row_group(file: Any, index: int, columns: list[str], stages: Collection[Stage]) -> Any:
    """One row group's rows of these stages, or None if it has none.

    The stage column is read first. Most of a large file is the search, which verdicts never need.
    """
    if not stages:
        return file.read_row_group(index, columns)
    wanted = pc.is_in(file.read_row_group(index, ["stage"])["stage"], pa.array(list(stages)))
    return file.read_row_group(index, columns).filter(wanted) if pc.any(wanted).as_py() else None


def _upgraded(table: Any, schema: Any) -> Any:
    """Adds the columns that a table of an older format lacks."""
    for name in _ADDED_IN_FORMAT_2.keys() & set(schema.names) - set(table.column_names):
        value = pa.scalar(_ADDED_IN_FORMAT_2[name], schema.field(name).type)
        table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table.select(schema.names).cast(schema)


def _validate(fields: dict[str, Any]) -> None:
    """Raises TypeError or ValueError unless a line of the journal is a possible row."""
    row = Row(**fields)
    for name, value in fields.items():
        kind = _COLUMN_TYPES[name]
        if value is not None and not isinstance(value, (int, float) if kind is float else kind):
            raise TypeError(name)
    if not _is_valid(row):
        raise ValueError("not a measurement")


def _is_valid(row: Row) -> bool:
    """Whether the row has its required fields, and times that a measurement could give."""
    if None in _required(row) or not 0 <= row.at < _LARGEST:
        return False
    ours, theirs = row.samples_us or [], row.donor_samples_us or row.samples_us or []
    possible = all(
        isinstance(s, int | float) and 1 / _LARGEST < s < _LARGEST for s in ours + theirs
    )
    return row.status != "ok" or (possible and len(ours) == len(theirs))


def check_format(version: object, path: Path) -> None:
    """Raises InputError if this release cannot read records of that format."""
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: these records have format {version}, and this tunecamp reads up to {FORMAT}.",
            "Upgrade tunecamp.",
        )
