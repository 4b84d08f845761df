"""Rewrites JSON objects so that a diff shows only what changed.

Unchanged members keep their text, and new ones copy the spacing of their neighbours. In this module
a lead is the white space before a member's key, which is usually a line end and an indentation.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunecamp.tables.document import JsonDocument, JsonMember, JsonNode, items_of, members_of
from tunecamp.tables.entry import is_number
from tunecamp.tables.values import same_value

EMPTY = JsonNode((), "")


class Splicer:
    """Writes objects in the style of one document."""

    def __init__(self, document: JsonDocument) -> None:
        first = document.root.members[0] if document.root.members else None
        self.top_lead = first.lead if first else "\n    "
        self._colon = first.colon if first else ": "
        self._space = " " if self._colon.endswith(" ") else ""
        self._indent = _line_start(self.top_lead).lstrip("\r\n")

    def edit(self, node: JsonNode, texts: Mapping[str, str | None], lead: str) -> str:
        """The text of `node` with these members replaced or added, or removed if given None.

        `lead` is the lead of the member whose value `node` is. If `node` is empty, its new members
        are indented one level further than that.
        """
        members = [
            replace(member, text=text)
            for member in node.members
            if (text := texts.get(member.key, member.text)) is not None
        ]
        known = node.by_key()
        for key, text in texts.items():
            if key not in known and text is not None:
                members.insert(_position(members, key), self._new_member(node, key, text, lead))
        if not members:
            return "{" + ("" if node.members else node.closing) + "}"
        # In `{"a": 1, "b": 2}` the first member has no space before it and the others have one, so
        # the first lead belongs to the position, and stays when that member is removed.
        first_lead = node.members[0].lead if node.members else self._nested_lead(lead)
        leads = [first_lead, *(self._later_lead(node, m, lead) for m in members[1:])]
        body = ",".join(
            f"{space}{m.quoted_key}{m.colon}{m.text}{m.trail}"
            for space, m in zip(leads, members, strict=True)
        )
        return "{" + body + (node.closing if node.members else _line_start(lead)) + "}"

    def config(self, model: JsonMember | None, config: Mapping[str, object], lead: str) -> str:
        """The text of `config` in the layout and key order of `model`, indented to suit `lead`."""
        node = model.node if model and model.node else EMPTY
        text = self._object(node, config, model.lead if model else lead)
        if model and _line_start(model.lead) and _line_start(lead):
            return text.replace(_line_start(model.lead), _line_start(lead))
        return text

    def member_lead(self, node: JsonNode, lead: str) -> str:
        """The lead for a member that is appended to `node`. `lead` is as in `edit`."""
        if len(node.members) > 1:
            return _line_start(node.members[-1].lead) or node.members[-1].lead
        only = node.members[0].lead if node.members else self._nested_lead(lead)
        return only or self._space

    def _object(self, node: JsonNode, values: Mapping[str, object], lead: str) -> str:
        old = node.by_key()
        texts: dict[str, str | None] = {name: None for name in old if name not in values}
        for name, value in values.items():
            own = [old[name].text] if name in old else []
            texts[name] = self._value(value, own, [member.text for member in node.members])
        return self.edit(node, texts, lead)

    def _value(self, value: object, own: Sequence[str], neighbours: Sequence[str]) -> str:
        """The text of one value. `own` holds the text that it replaces, if there is any.

        A list or an object is laid out like that text, or else like a neighbour of the same type,
        or else on one line.
        """
        if own and same_value(json.loads(own[0]), value):
            return own[0]
        bracket = "{" if isinstance(value, Mapping) else "["
        models = [text for text in (*own, *neighbours) if text[0] == bracket and text[1:-1].strip()]
        if value and models and isinstance(value, Mapping):
            return self._object(members_of(models[0]), value, "")
        if value and models and isinstance(value, list | tuple):
            return self._list(value, models[0])
        separators = ("," + self._space, ":" + self._space)
        return json.dumps(value, allow_nan=False, separators=separators)

    def _list(self, values: Sequence[object], model: str) -> str:
        """The text of a list, spaced like the list in `model`."""
        items, closing = items_of(model)
        leads, texts = zip(*items, strict=True)
        later = leads[-1] if len(leads) > 1 else leads[0] or self._space
        pieces = (
            (leads[at] if at < len(leads) else later)
            + self._value(value, texts[at : at + 1], texts)
            for at, value in enumerate(values)
        )
        return "[" + ",".join(pieces) + closing + "]"

    def _nested_lead(self, lead: str) -> str:
        return _line_start(lead) + self._indent if _line_start(lead) else ""

    def _later_lead(self, node: JsonNode, member: JsonMember, lead: str) -> str:
        """The lead for a member that does not come first after the edit."""
        was_first = bool(node.members) and member.key == node.members[0].key
        return self.member_lead(node, lead) if was_first else member.lead

    def _new_member(self, node: JsonNode, key: str, text: str, lead: str) -> JsonMember:
        colon = node.members[-1].colon if node.members else self._colon
        space = self.member_lead(node, lead)
        return JsonMember(key, space, json.dumps(key), colon, text, "", None, None)


def _line_start(space: str) -> str:
    """The last line end in `space` and the indentation after it; empty if it has no line end."""
    at = max(space.rfind("\n"), space.rfind("\r"))
    if at < 0:
        return ""
    return space[at - 1 :] if space[max(at - 1, 0) : at + 1] == "\r\n" else space[at:]


def _position(members: list[JsonMember], key: str) -> int:
    """The index for a new key. A number goes in order if the keys ascend; all else goes last."""
    numbered = [(int(m.key), at) for at, m in enumerate(members) if is_number(m.key)]
    if not is_number(key) or numbered != sorted(numbered):
        return len(members)
    return next((at for number, at in numbered if number > int(key)), len(members))
