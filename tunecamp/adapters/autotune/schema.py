"""The form of the data in a capture and in its tables' manifest, by which damage is found early.

A form is a type or a union of types, a list that holds the form of every item, or a dict of the
forms of fields. A name that ends in `?` may be absent or null, and `*` stands for every name.
"""

from __future__ import annotations

from typing import Any

_KEY_PARTS = {"values": dict, "dtypes": {"*": str}}
_VIEW = {"storage": int, "dtype": str, "shape": [int], "stride": [int], "offset": int}
_ARGUMENTS = {"args?": list, "kwargs?": dict, "tensors?": {"*": _VIEW}}
_TRIAL = {"config": dict, "grid": [int]}
_SIZES = dict.fromkeys(("warp_size", "shared_bytes", "processors"), int)
_CARD = {"name": str, "target": {"backend": str, "arch": int | str, **_SIZES}, "properties": dict}
_LAUNCH = {
    **dict.fromkeys(("id", "kernel", "source", "problem", "root?"), str),
    "key": str | None,
    "arguments?": _ARGUMENTS,
    "storage_bytes?": [int],
}
_OPERATOR = {
    **dict.fromkeys(("op", "dtype", "layout", "label"), str | None),
    "shape": {"*": int},
    "count": int,
}

CALL = {
    **dict.fromkeys(("kernel", "table", "source", "key", "problem", "root", "configs_hash"), str),
    "key_parts": _KEY_PARTS,
    "size_bytes": int,
    "arguments": _ARGUMENTS,
    "storages": [{"file": str, "bytes": int}],
    "listed": [_TRIAL],
    "widened": [_TRIAL],
}
"""The form of a `CapturedCall`."""
LOG = {"card?": _CARD, "counts": {"*": int}, "launches": [_LAUNCH], "shapes": [_OPERATOR]}
"""The form of a `ProcessLog`."""
LIBRARY = {
    "card?": _CARD,
    "kernels": {
        "*": {"kernel": str, "source": str, "keys": {"*": _KEY_PARTS}, "configs_hashes?": [str]}
    },
    "launches": [_LAUNCH],
}
"""The form of what `CaptureFolder.for_manifest` returns."""


def check_form(form: Any, data: Any, path: str = "") -> None:
    """Raises ValueError, naming the field, unless the data that is at `path` has this form."""
    kind: Any = type(form) if isinstance(form, list | dict) else form
    if not isinstance(data, kind):
        raise ValueError(f"'{path}' cannot be {data!r:.60}")
    if isinstance(form, list):
        for index, item in enumerate(data):
            check_form(form[0], item, f"{path}[{index}]")
    elif isinstance(form, dict):
        for pattern, inner in form.items():
            for name in data if pattern == "*" else [pattern.removesuffix("?")]:
                place = f"{path}.{name}" if path else name
                if pattern.endswith("?") and data.get(name) is None:
                    continue
                if name not in data:
                    raise ValueError(f"'{place}' is missing")
                check_form(inner, data[name], place)
