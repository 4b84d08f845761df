"""The hash of the kernels' source, which workers record and the audit checks."""

import hashlib
from collections.abc import Mapping
from pathlib import Path


def source_hash(files: Mapping[str, Path]) -> str:
    """The SHA-256 of the files' names and contents, which is the same for LF and CRLF line ends."""
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(name.encode() + b"\0" + file.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()
