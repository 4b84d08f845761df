"""Finds one architecture's tables in a folder, under a prefix, in a file or in git."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from tunecamp.errors import InputError, suggestion
from tunecamp.files import check_limit, is_lfs_pointer, read_bytes, user_path
from tunecamp.tables import git
from tunecamp.tables.formats import TableName, table_formats
from tunecamp.tables.naming import loose_name, parse_name
from tunecamp.tables.table import NoEntries, Table, TableSet

MAX_TABLE_BYTES = 4 * 2**20
MAX_FILES_SEARCHED = 100_000

_LAYOUTS = (
    "Name an architecture's folder (holding triton/conv/<family>/DEFAULT.json), a prefix such as "
    "conv/gfx1201 (for gfx1201-CONV-1X1.json), one table, or REPO@REV:ARCH."
)


def read_tables(spec: str | Path, base: Path | None = None) -> TableSet:
    """The tables of the one architecture that `spec` names, relative to `base`.

    `spec` is a folder, a flat prefix such as `flat/gfx1201`, a file, or `REPO@REV:ARCH`. For vLLM
    and SGLang the device's name stands for the architecture. Raises InputError for anything else.
    """
    text = str(spec)
    if not text.strip() or "\0" in text:
        raise InputError(f"{text!r} names no tables.", _LAYOUTS)
    path = _resolve(text, base)
    try:
        if path.is_file():
            return _from_file(path)
        if not path.is_dir() and re.search(r"@.+:", text):
            return _from_git(text, base)
        return _from_folder(path)
    except OSError as error:
        raise InputError(
            f"{error.filename or path}: cannot read tables: {error.strerror}.", "Check the path."
        ) from error


def _resolve(text: str, base: Path | None) -> Path:
    return (base or Path()) / user_path(text)


def _from_file(path: Path) -> TableSet:
    folder = path.parent.resolve()
    full = (folder / path.name).as_posix()
    usual = re.sub(r"(?i)\.json$", ".json", full)
    name = parse_name(usual) or loose_name(usual)
    table = Table(name, read_bytes(path, "table", MAX_TABLE_BYTES), str(path))
    return TableSet(name.arch, [table], partial(git.clean_commit, folder, full.__eq__))


def _from_folder(path: Path) -> TableSet:
    """Reads the tables inside the folder `path`, and those beside it that have it as a prefix.

    Both may exist, because AITER keeps one card's tables in its nested and its flat layout.
    """
    parent = path.parent.resolve()
    inside = _names(_walk(path.resolve())) if path.is_dir() else {}
    beside = {} if inside and not _of_arch(inside, path.name) else _names(_flat_files(parent))
    names = {**inside, **_of_arch(beside, path.name)}
    if not names and path.is_dir():
        raise InputError(f"{path}: the folder holds no tables.", _LAYOUTS)
    if not names:
        _refuse_missing(str(path), path.name, beside)
    arch = _single_arch(str(path), names, f"as in {_place_of(*max(names.items()), path)}")
    files = {file: read_bytes(Path(file), "table", MAX_TABLE_BYTES) for file in names}
    tables = _parse(str(path), [(names[file], data, file) for file, data in files.items()])
    folder = path.resolve() if names.keys() == inside.keys() else parent
    return TableSet(arch, tables, partial(git.clean_commit, folder, partial(_is_table_of, arch)))


def _place_of(file: str, name: TableName, path: Path) -> str:
    """The folder or prefix that names the architecture of a table that was found from `path`."""
    folders = Path(file).parts[len(path.resolve().parts) : -1]
    above = itertools.takewhile(lambda folder: folder != name.arch, folders)
    return path.joinpath(*above, name.arch).as_posix()


def _from_git(spec: str, base: Path | None) -> TableSet:
    repo, revision, wanted = _split_git_spec(spec, base)
    commit = git.commit_of(repo, revision)
    blobs = {path: blob for path, blob in git.files(repo, commit).items() if path.endswith(".json")}
    every = _names(blobs)
    names = {file: name for file, name in every.items() if _selects(wanted, file, name)}
    if not names:
        _refuse_missing(spec, wanted.rpartition("/")[2], every)
    last = max(name.arch for name in names.values())
    arch = _single_arch(spec, names, f"after the colon, as in {last}")
    sources = [f"{repo}@{revision}:{file}" for file in names]
    for file, source in zip(names, sources, strict=True):
        advice = "Check that this is the right file."
        check_limit(source, "table", blobs[file].size, MAX_TABLE_BYTES, "bytes", advice)
    contents = git.contents(repo, [blobs[file] for file in names])
    for source, data in zip(sources, contents, strict=True):
        if is_lfs_pointer(data):
            raise InputError(
                f"{source}: this is a Git LFS pointer, not the file itself.",
                "Check that revision out, run `git lfs pull`, and name the tables' folder.",
            )
    files = list(zip(names.values(), contents, sources, strict=True))
    return TableSet(arch, _parse(spec, files), commit)


def _split_git_spec(spec: str, base: Path | None) -> tuple[Path, str, str]:
    """Splits `REPO@REV:ARCH` into its three parts.

    A folder and a revision may both hold an @, so the split is at the first @ that ends a folder.
    """
    left, _, wanted = spec.rpartition(":")
    for at in re.finditer("@", left):
        repo = _resolve(left[: at.start()], base)
        if repo.is_dir():
            return repo, left[at.end() :], wanted.replace("\\", "/").strip("/")
    raise InputError(
        f"{spec}: there is no repository at {_resolve(left.rpartition('@')[0], base)}.",
        "Clone it, and name the clone's folder, as in aiter@main:gfx1100.",
    )


def _selects(wanted: str, file: str, name: TableName) -> bool:
    """Whether the part after the colon names this file, its folder, prefix or architecture."""
    folder, _, last = wanted.rpartition("/")
    if not wanted or f"/{wanted}/" in f"/{file}/":
        return True
    return name.arch == last and (not folder or f"/{folder}/" in f"/{file}")


def _walk(folder: Path) -> Iterator[str]:
    """Yields every file below `folder`, following links and skipping hidden folders."""

    def fail(error: OSError) -> NoReturn:
        raise error

    seen = 0
    for top, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(top)
        folders[:] = sorted(
            f for f in folders if not f.startswith(".") and not _links_to_ancestor(here / f)
        )
        seen += len(folders) + len(files)
        if seen > MAX_FILES_SEARCHED:
            raise InputError(f"{folder} holds over {MAX_FILES_SEARCHED:,} files.", _LAYOUTS)
        yield from ((here / file).as_posix() for file in sorted(files))


def _links_to_ancestor(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.parents)


def _flat_files(folder: Path) -> Iterator[str]:
    """Yields the JSON files in `folder` and in the subfolders that the formats name."""
    folders = (below for each in table_formats().values() for below in each.folders)
    for below in dict.fromkeys((".", *folders)):
        yield from (file.as_posix() for file in sorted(folder.glob(f"{below}/*.json")))


def _names(files: Iterable[str]) -> dict[str, TableName]:
    """The files whose paths are those of tables, each with its parsed name."""
    # Hidden files are skipped: in archives, macOS puts one named "._<name>" beside each file.
    visible = (f for f in files if f.endswith(".json") and not f.rpartition("/")[2].startswith("."))
    return {file: name for file in visible if (name := parse_name(file))}


def _of_arch(names: Mapping[str, TableName], arch: str) -> dict[str, TableName]:
    return {file: name for file, name in names.items() if name.arch == arch}


def _is_table_of(arch: str, file: str) -> bool:
    """Whether a path that git lists as changed is, or may contain, a table of `arch`."""
    return file.endswith("/") or bool(_of_arch(_names([file]), arch))


def _refuse_missing(spec: str, wanted: str, nearby: Mapping[str, TableName]) -> NoReturn:
    """Raises the error for tables that do not exist, and suggests one of those `nearby`."""
    known = {name.arch for name in nearby.values()}
    known.update(folder.parent.name for folder in Path(spec).parent.glob("*/triton"))
    step = suggestion(wanted, sorted(known)) if known and wanted not in known else _LAYOUTS
    raise InputError(f"{spec}: there is no such folder, file or prefix of tables.", step)


def _single_arch(spec: str, names: Mapping[str, TableName], how: str) -> str:
    """The architecture that all the names share. `how` says how to name one, for the error."""
    arches = sorted({name.arch for name in names.values()})
    if not any(all(n.format_rules.is_for(n, arch) for n in names.values()) for arch in arches):
        listed = ", ".join(arch or "(no name)" for arch in arches[:12])
        raise InputError(
            f"{spec} holds tables of {len(arches)} architectures: {listed}"
            f"{', ...' if len(arches) > 12 else '.'}",
            f"Name one, {how}.",
        )
    return min(names.values(), key=lambda name: name.family).arch


def _parse(spec: str, files: Sequence[tuple[TableName, bytes, str]]) -> list[Table]:
    """Parses the files that a loader would read. Each comes as its name, bytes and source."""
    tables: dict[str, Table] = {}
    names = [name for name, _, _ in files]
    ignored = {path for each in table_formats().values() for path in each.ignored_paths(names)}
    for name, data, source in files:
        if name.path in ignored:
            continue
        try:
            table = Table(name, data, source)
        except NoEntries:
            if name.format_rules.is_always_table(name):
                raise
            continue
        if other := tables.get(table.family):
            raise InputError(
                f"{other.document.source} and {source} are both the table of {table.family}.",
                "Name the folder, prefix or file that holds just one of them.",
            )
        tables[table.family] = table
    if not tables:
        raise InputError(f"{spec}: none of its JSON files holds entries.", _LAYOUTS)
    return list(tables.values())


def name_within(folder: Path, tables: TableSet) -> Path:
    """The path by which `read_tables` finds `tables` in a folder that has other GPUs' too."""
    names = [table.name for table in tables.tables.values()]
    paths = [Path(name.path) for name in names if name.format_rules.named_for_device]
    return folder / (paths[0].parent if paths else "") / tables.arch
