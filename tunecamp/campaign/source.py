"""Checks whether the kernels' source is still what was measured, without running any of it."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunecamp.adapters import PLAIN, Kernels, adapter_named
from tunecamp.campaign import kernel_files
from tunecamp.errors import InputError, first_few
from tunecamp.files import user_path
from tunecamp.store.records import Records
from tunecamp.store.state import State
from tunecamp.worker.source import source_hash

_NEVER_HASHED = {*sys.stdlib_module_names, "numpy", "torch", "triton", "tunecamp"}
_MAX_NAMES = 3


@dataclass(frozen=True)
class Mismatch:
    """A difference from the measured source, or a reason why it could not be checked."""

    message: str
    certain: bool
    """This is False if the source could not be checked, and so may still be the same."""
    in_source: bool = True
    """This is False if only other data under the same hash has changed, such as captured calls."""


def changed_data(state: State, kernels: Kernels) -> str | None:
    """For kernels whose hash has changed, names the cause if it is not their source."""
    adapter = kernels.adapter
    if adapter.hashed_data and adapter.same_source(state.library, adapter.manifest_data(kernels)):
        return adapter.hashed_data
    return None


def edit_since_tuning(records: Records, kernels: Kernels | None) -> Mismatch | None:
    """Says how the kernels differ from the measured ones, if they are found and certainly differ.

    Without `kernels`, they are looked for where the records say that they were.
    """
    state = records.state
    with suppress(InputError):
        if kernels is None and state.kernels_path is not None:
            kernels = Kernels.locate(state.kernels_path, records.folder)
        if kernels is None and (adapter := adapter_named(state.kernels.name)).name != PLAIN:
            kernels = adapter.locate_in(Path())
        kernels = kernels or Kernels.locate(state.kernels.name, Path())
        if (found := _mismatch(state, kernels)) and found.certain:
            return found
    return None


def mismatch_with(state: State, given: Sequence[str]) -> Mismatch | None:
    """Compares the source that the `--kernels` options name with the source that was measured.

    Each of `given` either names the kernels as a campaign file does, or is a folder to search.
    """
    folders = [user_path(each) for each in given if user_path(each).is_dir()]
    named = [each for each in given if not user_path(each).is_dir()]
    if len(named) > 1:
        raise InputError("--kernels names two sets of kernels.", "Name one, and any folders.")
    name = state.kernels.name
    kernels = Kernels.locate(named[0], Path()) if named else kernel_files.locate(folders, name)
    found = _mismatch(state, kernels, folders)
    return found if found and found.in_source else None


def _mismatch(state: State, kernels: Kernels, folders: Sequence[Path] = ()) -> Mismatch | None:
    """Compares the kernels with the recorded hash.

    Libraries that the plug-in wraps are looked for in `folders`, and then where Python would look.
    """
    if kernels.path is None:
        return Mismatch(f"The module {kernels.module} was not found, to check its source.", False)
    entry = Path(kernels.path)
    if not state.kernel_files:
        return _mismatch_without_list(state, kernels, entry)
    files = {
        name: kernel_files.find(name, file, entry, kernels.checkout, folders)
        for name, file in state.kernel_files.items()
    }
    if entry.name == "__init__.py":  # A package's hash covers any module that is added to it.
        files = kernel_files.of_package(entry.parent) | files
    found = {name: path for name, path in files.items() if path and path.is_file()}
    if len(found) == len(files) and source_hash(found) == state.kernels.sha256:
        return None
    absent = files.keys() - found.keys()
    mismatch = _describe_mismatch(state, absent, found, adapted=kernels.adapter_name != PLAIN)
    if mismatch and (data := changed_data(state, kernels)):
        message = f"The kernels are the same, but {data} have changed since they were measured."
        return Mismatch(message, certain=True, in_source=False)
    return mismatch


def _describe_mismatch(
    state: State, absent: set[str], found: Mapping[str, Path], *, adapted: bool
) -> Mismatch | None:
    """Names the files that changed or were not found, once the overall hash has not matched."""
    listed = state.kernel_files
    libraries = {name for name in absent if listed[name].kind == "library"}
    changed = (absent - libraries) | {
        name
        for name, path in found.items()
        if name not in listed or not source_hash({name: path}).startswith(listed[name].sha256)
    }
    if adapted and changed:
        # Only the library's files count. The adapter's own are part of tunecamp, of which a
        # reviewer may have another release.
        changed = {name for name in changed if name in listed and listed[name].kind != "own"}
        if not changed and not libraries:
            return None
    if changed or not libraries:
        return Mismatch(_changed_message(state, sorted(changed)), True)
    names = ", ".join(sorted(libraries)[:_MAX_NAMES])
    message = f"The hash also covers {names}, which was not found. Add its folder to --kernels."
    return Mismatch(message, False)


def _mismatch_without_list(state: State, kernels: Kernels, entry: Path) -> Mismatch | None:
    """Checks records of format 1, which list no files, by finding the files as a worker would."""
    is_package = entry.name == "__init__.py"
    own = kernel_files.of_package(entry.parent) if is_package else kernel_files.of_module(entry)
    if kernels.checkout is None and source_hash(own) == state.kernels.sha256:
        return None
    local = {kernels.module.partition(".")[0], *(Path(name).parts[0] for name in own)}
    modules = (module for file in own.values() for module in kernel_files.imports(file))
    imported = {module.partition(".")[0] for module in modules}
    others = imported - _NEVER_HASHED - {name.removesuffix(".py") for name in local}
    if kernels.checkout is None and not others:
        return Mismatch(_changed_message(state, []), True)
    return Mismatch(
        "These records do not list the files behind their source hash, which may cover a "
        "library's too. Running `tunecamp sweep` again on the same kernels adds the list.",
        False,
    )


def _changed_message(state: State, names: Sequence[str]) -> str:
    where = f", in {first_few(names, _MAX_NAMES)}" if names else ""
    return (
        f"The kernels' source has changed since it was measured (hash {state.kernels.sha256[:12]})"
        f"{where}. The tables hold only for the measured source."
    )
