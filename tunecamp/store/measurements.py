"""Rows on disk: an append-only journal, compacted atomically into Parquet.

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
from tunecamp.files import refuse_lfs_pointer, write_atomically, writing
from tunecamp.store.row import Row, Stage
from tunecamp.store.state import FORMAT, as_json

if TYPE_CHECKING:
    import pandas as pd

_GROUP_ROWS = 16_384
_VERSION_KEY = b"tunecamp.format"


def _column_type(hint: Any) -> Any:
    for option in (hint, *get_args(hint)):
        if get_origin(option) is list:
            return pa.list_(pa.float64())
        if option in (int, float, bool):
            return {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}[option]
    return pa.string()


_SCHEMA = pa.schema(
    [(name, _column_type(hint)) for name, hint in get_type_hints(Row).items()],
    metadata={_VERSION_KEY: str(FORMAT)},
)


_ADDED_IN_FORMAT_2: dict[str, str | None] = {
    "spacing": "back_to_back",
    **dict.fromkeys(("launches", "donor_launches", "checks", "repeatable", "records_id")),
}
"""The columns that rows of format 1 lack, and the value that those rows have in each."""

_PYTHON_TYPES: dict[str, Any] = {
    field.name: {"int64": int, "double": (int, float), "bool": bool, "string": str}.get(
        str(field.type), list
    )
    for field in _SCHEMA
}
_required = attrgetter(
    *(n for n, hint in get_type_hints(Row).items() if NoneType not in get_args(hint))
)
_LARGEST = 1e11
"""Of a time in µs, a day; and as a Unix time, far off."""


class Measurements:
    def __init__(self, folder: Path) -> None:
        self._parquet = folder / "measurements.parquet"
        self._journal = folder / "journal.jsonl"
        self._appending: FileIO | None = None
        self._last_number = 0

    def rows(self, stages: Collection[Stage]) -> list[Row]:
        return self._as_rows(self._table(stages=stages))

    def wrong_results(self) -> list[Row]:
        """The rows of any stage, stack and source in which either arm gave a wrong result."""
        statuses = self._table(["status", "donor_status"])
        if not any(pc.any(pc.equal(each, "wrong_result")).as_py() for each in statuses.columns):
            return []
        status, donor_status = pc.field("status"), pc.field("donor_status")
        wrong = (status == "wrong_result") | (donor_status == "wrong_result")
        return self._as_rows(self._table(where=wrong))

    def _as_rows(self, table: Any) -> list[Row]:
        columns = table.to_pydict()
        # A keyword that is not interned is compared with every parameter's name in turn.
        names = list(map(sys.intern, columns))
        rows = [
            Row(**dict(zip(names, values, strict=True)))
            for values in zip(*columns.values(), strict=True)
        ]
        if damaged := next((row for row in rows if not _is_sound(row)), None):
            raise InputError(
                f"{self._parquet}: row {damaged.number} is damaged: it cannot be a measurement.",
                "Restore the file from a copy, or move it away and sweep again.",
            )
        return rows

    def frame(self, columns: list[str], stages: Collection[Stage] = ()) -> pd.DataFrame:
        frame: pd.DataFrame = self._table(columns, stages).to_pandas(strings_to_categorical=True)
        return frame

    def last_number(self) -> int:
        return pc.max(self._table(["number"])["number"]).as_py() or 0

    def append(self, row: Row) -> None:
        """Hands the row to the operating system at once, so that no kill can lose it."""
        with writing(self._journal):
            if self._appending is None:
                self._appending = self._open_journal()
            row.number = self._last_number + 1
            line = memoryview(json.dumps(as_json(row), allow_nan=False).encode() + b"\n")
            try:
                while line:
                    line = line[self._appending.write(line) :]
            except BaseException:
                self.close()  # Opening it again cuts off the torn line.
                raise
            self._last_number = row.number

    def sync(self) -> None:
        """Makes the journal's rows safe against a loss of power."""
        if self._journal.exists():
            with writing(self._journal), self._journal.open("ab") as journal:
                os.fsync(journal.fileno())

    def compact(self) -> None:
        self.close()
        if not self._journal.exists():
            return
        write_atomically(self._parquet, parquet_bytes(self._table()))
        self._journal.unlink()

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
        """`where` is an Arrow expression that the rows must satisfy."""
        # The journal is read first: if a compaction comes between, its rows are in both.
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
                parts = (_completed(group, schema) for group in groups if group)
                kept = [part if where is None else part.filter(where) for part in parts]
            table = pa.concat_tables([schema.empty_table(), *kept])
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self._parquet}: the file is damaged or cut short ({str(error)[:120]}).",
                "Restore it from a copy, or move it away and sweep again.",
            ) from error
        return table, last_number

    def _read_journal(self) -> tuple[list[dict[str, Any]], int]:
        """The whole rows, and the length of the bytes that hold them."""
        try:
            data = self._journal.read_bytes()
        except FileNotFoundError:
            return [], 0
        except OSError as error:
            raise InputError(
                f"{self._journal}: cannot read: {error.strerror}.", "Check it."
            ) from error
        rows, length = [], 0
        lines = data.split(b"\n")[:-1]
        for index, line in enumerate(lines):
            try:
                fields = json.loads(line)
                _validate(fields)
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                if index == len(lines) - 1:
                    break
                raise InputError(
                    f"{self._journal}: line {index + 1} is damaged.",
                    "Delete that line and all after it; their measurements will be made again.",
                ) from error
            rows.append(fields)
            length += len(line) + 1
        return rows, length


def parquet_bytes(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", write_page_checksum=True, row_group_size=_GROUP_ROWS
    )
    return bytes(sink.getvalue())


def _row_group(file: Any, index: int, columns: list[str], stages: Collection[Stage]) -> Any:
    """Most of a large file is the search, which verdicts never read; so the stage is read first."""
    if not stages:
        return file.read_row_group(index, columns)
    wanted = pc.is_in(file.read_row_group(index, ["stage"])["stage"], pa.array(list(stages)))
    return file.read_row_group(index, columns).filter(wanted) if pc.any(wanted).as_py() else None


def _completed(table: Any, schema: Any) -> Any:
    """The table with the columns that its format did not have yet."""
    for name in _ADDED_IN_FORMAT_2.keys() & set(schema.names) - set(table.column_names):
        value = pa.scalar(_ADDED_IN_FORMAT_2[name], schema.field(name).type)
        table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table.select(schema.names).cast(schema)


def _validate(fields: dict[str, Any]) -> None:
    row = Row(**fields)
    for name, value in fields.items():
        if value is not None and not isinstance(value, _PYTHON_TYPES[name]):
            raise TypeError(name)
    if not _is_sound(row):
        raise ValueError("not a measurement")


def _is_sound(row: Row) -> bool:
    if None in _required(row) or not 0 <= row.at < _LARGEST:
        return False
    ours, theirs = row.samples_us or [], row.donor_samples_us or row.samples_us or []
    possible = all(
        isinstance(s, int | float) and 1 / _LARGEST < s < _LARGEST for s in ours + theirs
    )
    return row.status != "ok" or (possible and len(ours) == len(theirs))


def check_format(version: object, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: these records have format {version}, and this tunecamp reads up to {FORMAT}.",
            "Upgrade tunecamp.",
        )
