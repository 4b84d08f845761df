"""Prints a command's answer, as JSON or for people."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tunecamp.render.document import DocumentPart


def print_answer(
    as_json: bool, data: Mapping[str, Any], parts: Iterable[DocumentPart], *, wrap: bool = False
) -> None:
    """Prints either `data` as JSON or `parts` as text.

    Pass a generator for `parts`, so that the text is not made when JSON is asked for. With `wrap`,
    paragraphs are broken into lines even in a pipe.
    """
    if as_json:
        print(json.dumps(data, indent=2))
    else:
        from tunecamp.render.terminal import show

        show(*parts, wrap=wrap)
