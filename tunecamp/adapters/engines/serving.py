"""Lays emitted tables out as an engine loads them, and has its own loaders read them back."""

import shlex
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tunecamp.adapters import StackCommand, package_folder
from tunecamp.adapters.engines.facts import FAMILIES_MODULE, EngineFacts
from tunecamp.errors import CheckError, InputError
from tunecamp.files import read_bytes, remove_file, write_atomically, writing
from tunecamp.stack_program import ProgramFailed, ask_stack
from tunecamp.tables import Table, read_tables
from tunecamp.tables.manifest import FILE_NAME, TUNED, declared, read_manifest
from tunecamp.tables.pairs import SUFFIX
from tunecamp.tables.read import MAX_TABLE_BYTES

_TIMEOUT_S = 600
_MOE, _DENSE = "moe", "block_gemm"
_WRITTEN = ".written-by-tunecamp"
# The folders are appended, so that the stack's own packages come before any that lie in them.
_READ_BACK = f"sys.path += sys.argv[1:]; from {FAMILIES_MODULE}.readback import main; main()"
_LOCATE = (
    "import importlib.util, json; found = importlib.util.find_spec(sys.argv[1]); "
    "print(json.dumps([found.origin])) if found else sys.exit('it is not installed')"
)


class Serving:
    """The tables that a campaign emitted, and the engine that is installed in its tuning stack."""

    def __init__(self, engine: EngineFacts, folder: Path, stack: StackCommand) -> None:
        self._engine, self._folder = engine, folder
        self._python, self._environment = stack()
        self._manifest = read_manifest(folder / FILE_NAME)
        self._tables = [
            table
            for described in self._manifest["tables"].values()
            for table in read_tables(folder / described["path"]).tables.values()
        ]
        self._package = Path(self._ask(_LOCATE, [engine.name])[0]).parent

    def read_back(self, any_release: bool) -> int:
        """Counts the entries that the engine chooses as emitted. Raises CheckError for others."""
        with tempfile.TemporaryDirectory() as scratch:
            self._lay_out(self._tables, Path(scratch))
            request = {
                "engine": self._engine.name,
                "any_release": any_release,
                "environment": {self._engine.variable: str(Path(scratch, _MOE))},
                "dense": str(Path(scratch, _DENSE)),
                "tables": list(map(_question, self._tables)),
            }
            roots = [str(package_folder(name).parent) for name in ("tunecamp", FAMILIES_MODULE)]
            answers = self._ask(_READ_BACK, roots, request)
        for table, answer in zip(self._tables, answers, strict=True):
            for entry, decision in declared(self._manifest, table.family).items():
                if (chosen := answer.get(entry.key)) != decision.config:
                    raise CheckError(
                        f"{self._folder}: {self._engine.title} does not load {table.path} as "
                        f"emitted. For M={entry.key} it chooses {chosen}, not {decision.config}.",
                        "Use the release of the engine that the campaign was measured with.",
                    )
        return sum(len(table.entries) for table in self._tables)

    def deploy(self, target: Path) -> list[str]:
        """Writes the retuned tables to `target`, and returns the lines that make them load."""
        engine, tables = self._engine, retuned(self._tables, self._manifest)
        self._lay_out(tables, target)
        if not tables:
            return [f"No entry gained, so {engine.title} needs no new table."]
        lines, target = [], target.resolve()
        if any(not is_moe(table) for table in tables):
            source, own = target / _DENSE / "configs", self._package / engine.dense_folder
            lines += [
                f"{engine.title} reads block-FP8 GEMM tables only from its own folder:",
                f"cp {shlex.quote(str(source))}/*.json {shlex.quote(str(own))}",
            ]
        if any(map(is_moe, tables)):
            lines += [
                f"To make {engine.title} load the MoE tables:",
                f"export {engine.variable}={shlex.quote(str(target / _MOE))}",
            ]
        return lines

    def _lay_out(self, tables: Collection[Table], target: Path) -> None:
        """Writes the tables below `target`. Of other files there, it removes only its own."""
        moe, files = _MOE, {}
        if self._engine.replaces_shipped and any(map(is_moe, tables)):
            # The engine's other tables are copied, or they would be hidden. Its older versions of
            # ours are not, because a build of Triton with a suffix takes the newest folder's.
            moe, shipped = f"{_MOE}/configs", self._package / self._engine.moe_folder
            ours = {Path(table.path).name for table in tables}
            for file in shipped.glob("triton_*/*.json"):
                if file.name not in ours:
                    data = read_bytes(file, "table", MAX_TABLE_BYTES)
                    files[f"{moe}/{file.parent.name}/{file.name}"] = data
        for table in tables:
            folder = moe if is_moe(table) else f"{_DENSE}/configs"
            files[f"{folder}/{table.path}"] = table.data
        with writing(target):
            listing = target / _WRITTEN
            earlier = listing.read_text("utf-8", "replace").splitlines() if listing.exists() else []
            for path, data in files.items():
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                (target / path).write_bytes(data)
            for file in list(target.rglob("*.json")):
                if (path := file.relative_to(target).as_posix()) in earlier and path not in files:
                    remove_file(file)
        write_atomically(listing, "\n".join(files).encode())

    def _ask(self, program: str, arguments: list[str], request: object = None) -> Any:
        stack = self._python, self._environment
        try:
            return ask_stack(*stack, program, *arguments, request=request, timeout_s=_TIMEOUT_S)
        except ProgramFailed as error:
            title = self._engine.title
            raise InputError(
                f"{self._folder}: the tables are written, but {title} could not be asked to read "
                f"them: {error}.",
                f"Run `emit-tables` again where the tuning stack has {title}.",
            ) from error


def is_moe(table: Table) -> bool:
    return table.kernel == "fused_moe"


def retuned(tables: Collection[Table], manifest: Mapping[str, Any]) -> list[Table]:
    """The tables in which an entry changed, and those that were measured as a pair with one."""
    changed = {
        table.family.removesuffix(SUFFIX)
        for table in tables
        if any(each.status == TUNED for each in declared(manifest, table.family).values())
    }
    return [table for table in tables if table.family.removesuffix(SUFFIX) in changed]


def _question(table: Table) -> dict[str, Any]:
    return {
        "sizes": dict(table.sizes),
        "dtype": table.name.dtype or "bf16",
        "device": table.name.arch,
        "down": table.family.endswith(SUFFIX),
        "keys": [entry.key for entry in table.entries],
    }
