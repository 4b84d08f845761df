"""Reads a repository through the git program, without changing it."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tunecamp.errors import InputError

_TIMEOUT_S = 60
# These variables are removed for git, because inside a git hook they point every command at the
# hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Blob(NamedTuple):
    """A file in git's object store: its hash, and its size in bytes."""

    id: str
    size: int


def commit_of(repo: Path, revision: str) -> str:
    """The hash of the commit that `revision` names."""
    run(repo, "rev-parse", "--git-dir")  # This fails with its own error if there is no repository.
    try:
        found = run(repo, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InputError as error:
        raise InputError(
            f"{repo}: there is no revision '{revision}'.", "Check its spelling, or fetch it first."
        ) from error
    return found.decode().strip()


def files(repo: Path, commit: str, folder: str = ".") -> dict[str, Blob]:
    """The commit's plain files below `folder`, by their path from the repository's top."""
    found = {}
    listing = run(repo, "ls-tree", "-r", "-l", "-z", "--full-tree", commit, "--", folder)
    for record in listing.split(b"\0"):
        about, _, path = record.partition(b"\t")
        if about.startswith(b"100") and b".." not in path.split(b"/"):
            _, _, blob, size = about.decode().split()
            found[os.fsdecode(path)] = Blob(blob, int(size) if size.isdigit() else 0)
    return found


def contents(repo: Path, blobs: Sequence[Blob]) -> list[bytes]:
    """The bytes of each blob. All of them are read in one run of git."""
    output = run(repo, "cat-file", "--batch", feed="".join(f"{blob.id}\n" for blob in blobs))
    found, at = [], 0
    for blob in blobs:
        start = output.index(b"\n", at) + 1
        if output[at:start].endswith(b"missing\n"):
            raise InputError(
                f"{repo}: the object {blob.id} is missing.",
                "Run `git fetch` there to get the revision.",
            )
        found.append(output[start : start + blob.size])
        at = start + blob.size + 1
    return found


def clean_commit(folder: Path, matters: Callable[[str], bool]) -> str | None:
    """The commit that is checked out at `folder`.

    Returns None if there is none, or if `matters` is true of a path below `folder` that differs
    from the commit.
    """
    try:
        top, commit = os.fsdecode(run(folder, "rev-parse", "--show-toplevel", "HEAD")).splitlines()
        status = run(
            folder, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored", "--", "."
        )
    except InputError:
        return None
    changed = (f"{top}/{os.fsdecode(record[3:])}" for record in status.split(b"\0") if record)
    return None if any(map(matters, changed)) else commit


def run(repo: Path, *arguments: str, feed: str = "") -> bytes:
    """Runs git with `feed` as its input, and returns its output. Raises InputError if it fails."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(repo)]
    try:
        done = subprocess.run(
            [*command, *arguments],
            input=feed.encode(),
            capture_output=True,
            timeout=_TIMEOUT_S,
            env={k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"{repo}: cannot run git: {error}.", "Install git, or name a folder of tables."
        ) from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise InputError(f"{repo}: git says: {said}", "Name a local clone of the repository.")
    return done.stdout
