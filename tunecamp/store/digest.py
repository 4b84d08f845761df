"""The hashes that records and manifests store.

A stored hash must come out the same in every later release. So the text that is hashed is spelled
out here from literal names, and never taken from a class, whose name and fields may change.
"""

import hashlib
from collections.abc import Mapping

_LAYOUTS = {
    "EntryId": "section key",
    "Pick": "candidates donor_failure unmeasured remark suspicion",
    "Rule": "name min_gain max_loss repeats controls fallback min_votes",
    "Search": "strategy coarse_shapes finalists sample refine_steps neighbours seed",
}
"""The name under which each kind of object is hashed, and the attributes that are hashed."""


class _Verbatim(str):
    """Text that is hashed as it stands, without quotation marks."""


def short_hash(*parts: object) -> str:
    """A 12-digit hash of the parts, which are plain data or text from the functions below."""
    return hashlib.sha256(_text(parts).encode()).hexdigest()[:12]


def spelled(kind: str, value: object) -> str:
    """The text by which an object is hashed. `kind` is one of the names in `_LAYOUTS`."""
    fields = ", ".join(f"{name}={_text(getattr(value, name))}" for name in _LAYOUTS[kind].split())
    return _Verbatim(f"{kind}({fields})")


def spelled_shape(sizes: Mapping[str, int]) -> str:
    """The text by which a shape is hashed."""
    return _Verbatim(f"Shape({','.join(f'{name}={size}' for name, size in sizes.items())})")


def _text(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    if type(value) in (str, int, float, bool, type(None)):
        return repr(value)
    if type(value) is list:
        return f"[{', '.join(map(_text, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(_text, value))}{',' if len(value) == 1 else ''})"
    if type(value) is dict:
        return f"{{{', '.join(f'{_text(k)}: {_text(v)}' for k, v in value.items())}}}"
    raise TypeError(f"a {type(value).__name__} has no spelling that is fixed across releases")
