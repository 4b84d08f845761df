"""JSON that remembers where each member is written, so that one can change and the rest stay."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from tunecamp.errors import InputError
from tunecamp.files import decode, sniff

MAX_NESTING = 32

# The closing quote is optional, or an unterminated string would be rescanned from each quote.
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]|NaN|Infinity')
_SPACE = re.compile(r"[ \t\r\n]*")
_LINE_END = re.compile(r"\r\n|\r|\n")
_scan = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class Member:
    """One `"key": value`, in pieces that give its exact text when joined in order."""

    key: str
    lead: str
    quoted_key: str
    colon: str
    text: str
    trail: str
    value: Any
    node: Node | None
    """The value's own members, if it is an object."""


@dataclass(frozen=True, slots=True)
class Node:
    """One object. `closing` is the space before its closing brace."""

    members: tuple[Member, ...]
    closing: str

    def by_key(self) -> dict[str, Member]:
        """The members as `json.load` sees them: of two with one key, the later wins."""
        return {member.key: member for member in self.members}


class Document:
    """A file that holds one JSON object."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.mark, self.codec = sniff(data)
        self.text = decode(data, source)
        self.value = load_object(self.text, source)
        start = _skip(self.text, 0)
        self.root, end = _read_node(self.text, start)
        self.before, self.after = self.text[:start], self.text[end:]
        self.line_ends = frozenset(_LINE_END.findall(self.text))

    @property
    def digest(self) -> str:
        """SHA-256 of the text, whatever encoding and line ends the whole file was saved with."""
        text = self.text if len(self.line_ends) > 1 else unix_lines(self.text)
        return hashlib.sha256(text.encode()).hexdigest()

    def with_root(self, root: str) -> bytes:
        """The file's bytes with another text for its object."""
        return self.mark + (self.before + root + self.after).encode(self.codec)

    def where(self, member: Member) -> str:
        """The file and line of a member, for a message."""
        offset = _offset(self.root, member, len(self.before))
        return _place(self.source, self.text, offset or 0)


def unix_lines(text: str) -> str:
    return _LINE_END.sub("\n", text)


def members_of(text: str) -> Node:
    """The members of the valid JSON object in `text`."""
    return _read_node(text, 0)[0]


def items_of(text: str) -> tuple[list[tuple[str, str]], str]:
    """Each item of the valid JSON list in `text` as the space before it and its text, and the
    space before the closing bracket."""
    items = []
    at = 1
    while text[start := _skip(text, at)] != "]":
        end = _scan(text, start)[1]
        items.append((text[at:start], text[start:end]))
        after = _skip(text, end)
        at = after + 1 if text[after] == "," else end
    return items, text[at:start]


def load_object(text: str, source: str) -> dict[str, Any]:
    """The JSON object in `text`. Anything else raises InputError."""
    if not text.strip():
        raise InputError(f"{source}: the file is empty.", "Restore it from its source.")
    _check_tokens(text, source)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{_place(source, text, error.pos)}: not valid JSON: {error.msg.removesuffix(' at')}.",
            "Correct that line. JSON allows no comments, single quotes or trailing commas.",
        ) from error
    except ValueError as error:
        raise InputError(f"{source}: a number has too many digits.", "Correct it.") from error
    if not isinstance(value, dict):
        raise InputError(
            f"{_place(source, text, _skip(text, 0))}: expected a JSON object.",
            "Check that this is the right file.",
        )
    return value


def _check_tokens(text: str, source: str) -> None:
    """Refuses what Python's parser would accept wrongly, or overflow its stack on."""
    depth = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth > MAX_NESTING:
            raise InputError(
                f"{_place(source, text, match.start())}: nested more than {MAX_NESTING} deep.",
                "Check that this is the right file.",
            )
        if token in ("NaN", "Infinity"):
            raise InputError(
                f"{_place(source, text, match.start())}: not valid JSON: {token}.",
                "Write a finite number, or null.",
            )


def _place(source: str, text: str, offset: int) -> str:
    return f"{source}, line {len(_LINE_END.findall(text, 0, offset)) + 1}"


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _read_node(text: str, brace: int) -> tuple[Node, int]:
    """The object that opens at `brace`, and where it ends. The text is known to be valid."""
    members = []
    at = brace + 1
    while text[key_start := _skip(text, at)] != "}":
        key, key_end = _scan(text, key_start)
        start = _skip(text, _skip(text, key_end) + 1)
        value, end = _scan(text, start)
        after = _skip(text, end)
        more = text[after] == ","
        members.append(
            Member(
                key=key,
                lead=text[at:key_start],
                quoted_key=text[key_start:key_end],
                colon=text[key_end:start],
                text=text[start:end],
                trail=text[end:after] if more else "",
                value=value,
                node=_read_node(text, start)[0] if isinstance(value, dict) else None,
            )
        )
        at = after + 1 if more else end
    return Node(tuple(members), text[at:key_start]), key_start + 1


def _offset(node: Node, wanted: Member, brace: int) -> int | None:
    at = brace + 1
    for member in node.members:
        at += len(member.lead)
        if member is wanted:
            return at
        at += len(member.quoted_key) + len(member.colon)
        if member.node and (found := _offset(member.node, wanted, at)) is not None:
            return found
        at += len(member.text) + len(member.trail) + 1
    return None
