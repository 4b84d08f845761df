"""The folder that `capture` writes. It holds only JSON and raw bytes, so reading it runs no code.

    campaign.toml             the campaign that tunes what is here
    shapes.json               the convolutions and matrix products, as a shape list
    calls/<kernel>/<id>.json  one call for each key of each autotuned kernel
    tensors/<hash>            the bytes of a storage, which several calls may share
    processes/<name>.json     what one process counted, and the signatures of its launches
    running/<session>/        which process saves which call, while a command runs

Many processes write here at once. Each file is therefore written whole under a name of its own,
and then renamed.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tunecamp.adapters.autotune.schema import CALL, LOG, check_form
from tunecamp.errors import InputError
from tunecamp.files import read_bytes, remove_file, replace_file
from tunecamp.shapes import Shape
from tunecamp.shapes.listed import Listed
from tunecamp.tables.document import decode_json, load_object

T = TypeVar("T")

FORMAT = 1
DEFAULT_LIMIT_BYTES = 16 * 2**30
STARTUP = Path(__file__).with_name("startup")
_MAX_JSON_BYTES = 64 * 2**20
_ABANDONED_AFTER_S = 24 * 3600
_TENSOR_NAME = re.compile(r"[0-9a-f]{32}")
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{16}")
_IGNORE_ALL = b"# Written by `tunecamp capture`. These tensors are your program's data.\n*\n"
_CAPTURE_AGAIN = "Remove that file, and run `tunecamp capture` again."
_CAMPAIGN = """\
# Written by `tunecamp capture`, which leaves this file alone from now on.
kernels = "autotune:."
donor = "kernels:default"
name = {name}

# Also search num_warps and num_stages beyond the library's own lists.
widen = false

# To retune, name the tables that are served today.
# base = "tables"

[search]
sample = 8

# The environment in which the calls were captured.
[stacks.main]
python = {python}
env = {{ PYTHONPATH = {search_path} }}
"""


class OverLimit(Exception):
    """A tensor would take the folder past its limit."""


@dataclass(frozen=True)
class CapturedCall:
    """One call of an autotuned kernel, which stands for all the calls that have its key."""

    kernel: str
    """Where a worker finds the kernel, as `module:attribute`."""
    table: str
    """The name of the kernel's family and table."""
    source: str
    """A hash of the kernel's source."""
    key: str
    """The key in the table."""
    key_parts: dict[str, Any]
    """The `values` of the arguments that the kernel is tuned by, and its tensors' `dtypes`."""
    size_bytes: int = 0
    """The size of its tensors together."""
    problem: str = ""
    """Why the call cannot be replayed, if it cannot. The fields below are then empty."""
    root: str = ""
    """The folder from which the kernel's top-level package was imported."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The arguments, as `tunecamp.adapters.autotune.arguments` encodes them."""
    storages: list[dict[str, Any]] = field(default_factory=list)
    """The `file` in `tensors/` and the `bytes` of each storage that the arguments view."""
    configs_hash: str = ""
    """A hash of the tuner's whole list, which may change while the kernel's source does not."""
    listed: list[dict[str, Any]] = field(default_factory=list)
    """Each `config` that the library's pruning allows, in the library's order, with its `grid`."""
    widened: list[dict[str, Any]] = field(default_factory=list)
    """The same for those configs with other numbers of warps and stages."""


@dataclass
class ProcessLog:
    """What one process saw."""

    card: dict[str, Any] | None = None
    """The GPU on which it launched kernels. It is None under the interpreter."""
    counts: dict[str, int] = field(default_factory=dict)
    """How often each key was called, by the names of its table and key with a space between."""
    launches: list[dict[str, Any]] = field(default_factory=list)
    """One launch for each binary that it needed.

    Each has an `id`, the `kernel`, its `source` and perhaps its `root`, the `key` if it is tuned,
    and either `arguments` and `storage_bytes` or a `problem`.
    """
    shapes: list[dict[str, Any]] = field(default_factory=list)
    """Its convolutions and matrix products, with the fields of a `Listed`."""

    def listed_shapes(self) -> list[Listed]:
        return [Listed(**{**each, "shape": Shape(each["shape"])}) for each in self.shapes]


class CaptureFolder:
    """Reads and writes one capture folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.campaign = path / "campaign.toml"
        self.shapes = path / "shapes.json"
        self._tensors = path / "tensors"

    def create(self) -> None:
        """Makes the folder ready. Only its owner can read the tensors, and git ignores them."""
        ignore, running = self._tensors / ".gitignore", self.path / "running"
        taken = [path for path in (self.campaign, self.shapes, ignore, running) if path.exists()]
        for pattern in ("tensors/[!.]*", "processes/*.json", "calls/*/[0-9]*.json"):
            taken += self.path.glob(pattern)
        # A capture may have lost its tensors, to git or to a user who wanted the space.
        if taken and not (
            (ignore.is_file() and ignore.read_bytes() == _IGNORE_ALL)
            or any(self.path.glob(f"processes/{'[0-9]' * 19}-{'[0-9a-f]' * 8}.json"))
        ):
            raise InputError(
                f"{taken[0]} was not written by `tunecamp capture`.",
                "Capture into another folder.",
            )
        self._tensors.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write(ignore, _IGNORE_ALL)

    def call_files(self) -> list[Path]:
        # In the parent of a capture that is named `calls`, the pattern finds that capture's logs.
        return sorted(path for path in self.path.glob("calls/*/*.json") if path.stem.isdigit())

    def calls(self) -> list[CapturedCall]:
        return [_read(CapturedCall, file) for file in self.call_files()]

    def stored_call(self, like: CapturedCall) -> CapturedCall | None:
        """The call that the folder has for the same kernel and key, if it can be read."""
        with suppress(InputError):
            return _read(CapturedCall, self._call_file(like))
        return None

    def save_call(self, call: CapturedCall) -> None:
        """Saves the call, and removes those that were captured from another source of its kernel.

        The first call also writes the campaign file, which names the environment of this process.
        """
        file = self._call_file(call)
        _write_json(file, call)
        for other in file.parent.glob("[0-9]*.json"):
            with suppress(InputError):
                if _read(CapturedCall, other).source != call.source:
                    remove_file(other)
        if not self.campaign.exists():
            _write(self.campaign, self._campaign_text().encode())

    def claim(self, session: str, call: CapturedCall) -> bool:
        """Whether this is the first process of its session to offer such a call, at this size."""
        name = f"{call.table}.{self._call_file(call).stem}.{call.size_bytes.bit_length()}"
        claims = self.path / "running" / session
        claims.mkdir(parents=True, exist_ok=True)
        try:
            (claims / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def tensor_file(self, storage: dict[str, Any]) -> Path | None:
        """The file of one of a call's `storages`, or None if it is missing or cut short."""
        name = str(storage.get("file"))
        if _TENSOR_NAME.fullmatch(name) and (file := self._tensors / name).is_file():
            return file if file.stat().st_size == storage.get("bytes") else None
        return None

    def save_tensor(self, data: memoryview, limit_bytes: int) -> dict[str, Any]:
        """Saves the bytes of a storage unless they are here already, and returns its record."""
        storage = {"file": hashlib.sha256(data).hexdigest()[:32], "bytes": data.nbytes}
        if self.tensor_file(storage):
            return storage
        partial = self._tensors / f".{os.urandom(8).hex()}"
        try:
            with partial.open("wb") as file:
                # The file takes its full size first, so that other processes count it too.
                file.truncate(data.nbytes)
                if self.tensor_bytes() > limit_bytes:
                    raise OverLimit
                file.write(data)
            replace_file(partial, self._tensors / str(storage["file"]))
        finally:
            partial.unlink(missing_ok=True)
        return storage

    def tensor_bytes(self) -> int:
        """The size of all the tensors in the folder."""
        total = 0
        for file in self._tensors.glob("*"):
            with suppress(FileNotFoundError):  # Another process has just renamed it.
                total += file.stat().st_size if file.name != ".gitignore" else 0
        return total

    def log_files(self) -> list[Path]:
        return sorted(self.path.glob("processes/[0-9]*.json"))

    def logs(self) -> list[ProcessLog]:
        """What each process saw, with the latest process last."""
        return [_read(ProcessLog, file) for file in self.log_files()]

    def save_log(self, name: str, log: ProcessLog) -> None:
        _write_json(self.path / "processes" / f"{name}.json", log)

    def card(self) -> dict[str, Any] | None:
        """The GPU of the latest process that used one."""
        return next((log.card for log in reversed(self.logs()) if log.card), None)

    def counts(self) -> Counter[str]:
        """How often each key was called, as in `ProcessLog.counts`, by all processes together."""
        return sum((Counter(log.counts) for log in self.logs()), Counter())

    def end_session(self, session: str) -> None:
        """Removes the tensors that no call uses, unless another command may be about to use one."""
        running = self.path / "running"
        for claims in running.glob("*"):
            if claims.name == session or time.time() - claims.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(claims, ignore_errors=True)
        if not any(running.glob("*")):
            shutil.rmtree(running, ignore_errors=True)
            used = {storage.get("file") for call in self.calls() for storage in call.storages}
            for file in self._tensors.glob("*"):
                ours = _TENSOR_NAME.fullmatch(file.name) or _PARTIAL_NAME.fullmatch(file.name)
                if ours and file.name not in used:
                    remove_file(file)

    def for_manifest(self) -> dict[str, Any]:
        """What serving and `warm` need beside the configs. It holds no tensors and no paths."""
        kernels: dict[str, Any] = {}
        counts = self.counts()
        for call in self.calls():
            about = {"kernel": call.kernel, "source": call.source, "keys": {}}
            kernel = kernels.setdefault(call.table, about)
            calls = counts[f"{call.table} {call.key}"]
            kernel["keys"][call.key] = {**call.key_parts, "calls": calls}
            hashes = {*kernel.get("configs_hashes", ()), call.configs_hash} - {""}
            kernel["configs_hashes"] = sorted(hashes)
        launches = [launch for log in self.logs() for launch in log.launches]
        latest = {launch["kernel"]: launch["source"] for launch in launches}
        current = {
            each["id"]: each for each in launches if each["source"] == latest[each["kernel"]]
        }
        return {"card": self.card(), "kernels": kernels, "launches": list(current.values())}

    def _call_file(self, call: CapturedCall) -> Path:
        return self.path / "calls" / call.table / f"{call.key.rpartition('=')[2]}.json"

    def _campaign_text(self) -> str:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        search_path = [str(Path(each).absolute()) for each in entries if each]
        values = {
            "name": re.sub(r"[^A-Za-z0-9._+-]+", "-", self.path.name).lstrip("._+-")[:80]
            or "calls",
            "python": sys.executable,
            "search_path": os.pathsep.join(each for each in search_path if each != str(STARTUP)),
        }
        # A JSON string is also a TOML string.
        return _CAMPAIGN.format(**{k: json.dumps(v, ensure_ascii=False) for k, v in values.items()})


def _read(kind: type[T], file: Path) -> T:
    text = decode_json(read_bytes(file, "captured file", _MAX_JSON_BYTES), str(file))
    fields = dict(load_object(text, str(file)))
    if fields.pop("format", None) != FORMAT:
        raise InputError(f"{file}: this is not a capture of format {FORMAT}.", _CAPTURE_AGAIN)
    try:
        check_form(CALL if kind is CapturedCall else LOG, fields)
        found = kind(**fields)
        if isinstance(found, ProcessLog):
            for listed in found.listed_shapes():
                listed.to_json()  # This fails if an operator lacks one of its sizes.
        return found
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"{file}: the file is damaged ({error}).", _CAPTURE_AGAIN) from error


def _write_json(file: Path, value: CapturedCall | ProcessLog) -> None:
    _write(file, json.dumps({"format": FORMAT, **vars(value)}).encode())


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{os.urandom(8).hex()}")
    try:
        partial.write_bytes(data)
        replace_file(partial, file)
    finally:
        partial.unlink(missing_ok=True)
