"""The hash of the kernels' source, which workers record and the audit checks."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path


def source_hash(files: Mapping[str, Path]) -> str:
    """Covers each file's name and text, whichever line ends a checkout has given it."""
    digest = hashlib.sha256()
    for name, file in sorted(files.items()):
        digest.update(name.encode() + b"\0" + file.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()
