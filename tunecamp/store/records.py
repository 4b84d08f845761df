"""Opens, creates and updates a campaign's record folder."""

import json
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunecamp import codec
from tunecamp.errors import InputError
from tunecamp.files import read_bytes, remove_folder, write_atomically, writing
from tunecamp.jobs import SWEEP_STAGES, Stage
from tunecamp.store.digest import short_hash
from tunecamp.store.frozen import read_frozen
from tunecamp.store.integrity import Damage, checkpoint_of, find_damage
from tunecamp.store.lock import LOCK, lock_folder
from tunecamp.store.measurements import Measurements, check_format
from tunecamp.store.row import Row
from tunecamp.store.state import FORMAT, Source, State, as_json
from tunecamp.tables import TableSet
from tunecamp.tables.document import decode_json

_STATE = "campaign.json"
_MAX_STATE_BYTES = 2**29


def tables_source(tables: TableSet) -> Source:
    """Identifies a set of tables by its architecture, its revision and a hash of its contents."""
    digests = sorted((name, table.digest) for name, table in tables.tables.items())
    return Source(tables.arch, tables.revision, short_hash(digests))


class Records:
    """One record folder. Anyone may read it, and a writer must be inside `owned()`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.measurements = Measurements(folder)
        self._state: State | None = None

    @property
    def started(self) -> bool:
        """Whether a campaign has begun in this folder."""
        return (self.folder / _STATE).exists()

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self._read_state()
        return self._state

    def start(self, state: State, donor: TableSet, base: TableSet | None) -> None:
        """Begins a campaign by copying its tables into the folder and saving the state.

        The state is written last, so a folder that has a state also has all its tables.
        """
        for role, tables in (("donor", donor), ("base", base)):
            with writing(self.folder):
                remove_folder(self.folder / role)
            for name, data in (tables.files if tables else {}).items():
                write_atomically(self.folder / role / name, data)
        self._state = state
        self.save()

    def save(self) -> None:
        self.state.format = FORMAT
        text = json.dumps(self.state, default=as_json, separators=(",", ":"), allow_nan=False)
        write_atomically(self.folder / _STATE, text.encode() + b"\n")

    def append(self, row: Row) -> None:
        row.records_id = self.state.records_id
        self.measurements.append(row)

    def checkpoint(self) -> None:
        """Saves the state with the count and hash of the rows, so that lost rows are noticed."""
        self.measurements.sync()
        self.state.records_id = self.state.records_id or secrets.token_hex(6)
        self.state.checkpoint = checkpoint_of(self.measurements)
        self.save()

    def damage(self) -> list[Damage]:
        """The rows that are lost, doubled or from other records."""
        return list(find_damage(self.state, self.measurements))

    def require_whole(self) -> None:
        """Raises InputError if any rows are lost, doubled or from other records.

        A lost row may have been a wrong result or a slow repeat, so no verdict could be trusted.
        """
        if self.started and (damage := self.damage()):
            raise InputError(
                f"{self.folder}: {' '.join(each.message for each in damage)}",
                "Restore the folder's own files from a copy, or start again in another folder "
                "with --records.",
            )

    def start_over_if_emptied(self) -> bool:
        """Resets the campaign if all its measurements were removed, and says whether it did."""
        checkpoint = self.state.checkpoint if self.started else None
        if checkpoint is None or not checkpoint.rows or self.measurements.last_number():
            return False
        state = self.state
        state.picks, state.routed_configs, state.retried_up_to = None, "", 0
        state.records_id = None
        for stack in state.stacks.values():
            stack.rounds = None
        self.checkpoint()
        return True

    def donor(self) -> TableSet:
        return self._frozen("donor", self.state.donor)

    def base(self) -> TableSet | None:
        return self._frozen("base", self.state.base) if self.state.base else None

    def rows(self, stages: Collection[Stage]) -> list[Row]:
        """The rows of these stages that still count.

        They are those of the current stacks and kernels that were taken on a quiet machine, without
        the failures that `retry_failed` has set aside.
        """
        setups = {stack.setup for stack in self.state.stacks.values()}
        void, retried = set(self.state.void_levels), self.state.retried_up_to

        def counts(row: Row) -> bool:
            wrong = "wrong_result" in (row.status, row.donor_status)
            if row.failed and not wrong and row.number <= retried:
                return False
            timed_too_slowly = row.level in void and row.stage != "limit" and not wrong
            return row.setup in setups and row.status != "disturbed" and not timed_too_slowly

        return list(filter(counts, self.measurements.rows(stages)))

    def retry_failed(self) -> None:
        """Forgets the failures so far, which the machine may have caused. Wrong results stay."""
        if not self.started:
            return
        state, before = self.state, len(self.rows(SWEEP_STAGES))
        state.retried_up_to = self.measurements.last_number()
        # The sweep chose its candidates without the configs that failed, so it must run again.
        if len(self.rows(SWEEP_STAGES)) < before:
            state.unfinished = sorted({*state.unfinished, "sweep"})
        self.save()

    @contextmanager
    def owned(self, wait_s: float = 2.0) -> Iterator[None]:
        """Locks the folder, so that this process is its only writer.

        If an error comes before a campaign has started in a folder that this call made, the folder
        is removed again.
        """
        self._refuse_foreign_folder()
        created = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        lock = lock_folder(self.folder, wait_s)
        self._state = None
        try:
            self.measurements.last_number()  # Damage is reported before anything is changed.
            yield
        except Exception:
            if created and not self.started:
                lock.release()
                shutil.rmtree(self.folder, ignore_errors=True)
                with suppress(OSError):
                    for parent in created[1:]:
                        parent.rmdir()
            raise
        finally:
            self.measurements.close()
            lock.release()

    def _refuse_foreign_folder(self) -> None:
        """Refuses a folder of other files, because `start` would delete its `donor` and `base`."""
        if self.started or not self.folder.is_dir():
            return
        names = {path.name for path in self.folder.iterdir()}
        unfinished_start = {LOCK, "donor", "base", f".{_STATE}.partial"}
        if names and not (LOCK in names and names <= unfinished_start):
            raise InputError(
                f"{self.folder}: the folder is not empty, and has no {_STATE}.",
                "Name a new or empty folder with --records.",
            )

    def _read_state(self) -> State:
        path = self.folder / _STATE
        if not self.started:
            raise InputError(
                f"{self.folder}: there are no records here.",
                "Run `tunecamp sweep CAMPAIGN` first, or name their folder with --records.",
            )
        try:
            text = decode_json(read_bytes(path, "state file", _MAX_STATE_BYTES), str(path))
            data = json.loads(text)
            version = data["format"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path}: the file is damaged or cut short ({error}).",
                "Restore it from a copy, or start again in another folder with --records.",
            ) from error
        check_format(version, path)
        return codec.load(State, data, str(path))

    def _frozen(self, role: str, source: Source) -> TableSet:
        def unchanged(tables: TableSet) -> bool:
            return tables_source(tables).sha256 == source.sha256

        return read_frozen(self.folder, role, self.state, unchanged)
