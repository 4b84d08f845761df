"""A parsed table of launch configs, and the set of such tables for one architecture."""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tunecamp.errors import InputError
from tunecamp.shapes.problem import Shape
from tunecamp.tables.document import JsonDocument, JsonMember, JsonNode
from tunecamp.tables.entry import NEAREST, PINS_ONLY, ROUTE_FLAG, EntryId
from tunecamp.tables.formats import Starts, Step, TableFormat, TableName, table_formats
from tunecamp.tables.splice import EMPTY, Splicer
from tunecamp.tables.values import NULL

if TYPE_CHECKING:
    from tunecamp.family import Config, Value


class NoEntries(InputError):
    """Raised for valid JSON that is not a table of any known format."""


class Table:
    """One family's table: its exact bytes, and the entries in them. Treat it as read-only.

    Attributes:
        family: a name that is unique in its set, and the same on every GPU.
        kernel: `family` without the sizes and options that the file name fixes.
        path: where the file lies below its library's folder of tables.
        sizes: the sizes that the file name fixes.
        format: the name of its format.
        format_rules: the `TableFormat` of that name, which knows the library's own rules.
        entries: every config, in file order. A null entry has no parameters; see `is_null`.
        metadata: the top-level values that hold no entries.
        duplicates: where a key is written twice. As in `json.load`, the later value counts.
        exact_only: whether `route_exact_only` is set. As for AITER, any truthy value sets it.
        pins_only: whether it says that the program has its own config for any shape that it lacks.
        routes: whether the table's keys decide which kernel runs.
        bounds: the bucket bounds that its loader tries. Buckets with others are never used.
        steps: the ranges of M from 1 upwards, each with the entry that serves it.
    """

    def __init__(self, name: TableName, data: bytes, source: str | None = None) -> None:
        """Parses `data`. `source` names the file in errors."""
        self.name, self.data = name, data
        self.family, self.kernel = name.family, name.kernel
        self.path, self.sizes = name.path, name.sizes
        self.document = JsonDocument(data, source or name.path)
        self.format_rules = self._recognise_format()
        self.format = self.format_rules.name
        self.members: dict[EntryId, JsonMember] = {}
        self.sections: dict[str, JsonMember] = {}
        self.metadata: dict[str, object] = {}
        self._classify_members()
        self.entries: Mapping[EntryId, Config] = {
            entry: NULL if member.value is None else member.value
            for entry, member in self.members.items()
        }
        twice = _duplicate_keys(self.document.root)
        self.duplicates = tuple(dict.fromkeys(map(self.locate, twice)))
        self.exact_only = bool(self.metadata.get(ROUTE_FLAG))
        self.pins_only = bool(self.metadata.get(PINS_ONLY))
        self.routes = self.family in name.format_rules.routing_families or self.exact_only
        try:
            self.bounds = self.format_rules.bounds(self.kernel, self.metadata)
        except ValueError as error:
            raise InputError(
                f"{self.document.source}: {error}.", "Edit that list in the table."
            ) from error
        self.steps = _steps(self.format_rules.starts(self.entries, self.bounds))
        self._highs = [step.high for step in self.steps if step.high is not None]
        self._served = [step.entry for step in self.steps]
        pins = {s: {k: EntryId(s, k) for k in member.value} for s, member in self.sections.items()}
        self._pins = pins.pop("shapes", {})
        self._variant_pins = {s.removeprefix("shapes_"): keys for s, keys in pins.items()}

    def __repr__(self) -> str:
        return f"Table({self.path}, {len(self.entries)} entries)"

    @property
    def optional(self) -> bool:
        """Whether the library works without this table."""
        return self.routes

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the contents, ignoring a byte-order mark and the whole file's line ends."""
        return hashlib.sha256(self.document.comparable(self.document.text).encode()).hexdigest()

    def lookup(self, key: str, m: int, variants: Sequence[str] = ()) -> EntryId | None:
        """The entry that the library's own loader picks, or None where it would find none."""
        if self._variant_pins:
            for variant in variants:
                pins = self._variant_pins.get(variant)
                if pins and key in pins:
                    return pins[key]
        return self._pins.get(key) or self._served[bisect_left(self._highs, m)]

    def is_null(self, entry: EntryId | None) -> bool:
        """Whether the entry is `null`, which leaves its shapes to another backend.

        A look-up ends at a null entry just as it does at any other.
        """
        return entry is not None and self.entries.get(entry) is NULL

    def pinned(self, entry: EntryId) -> Shape | None:
        """The shape that a pin or a nearest-M entry is for. Buckets and `any` have none."""
        if entry.key is None:
            return None
        try:
            if entry.section == NEAREST:
                return Shape({"M": int(entry.key), **self.sizes})
            return Shape.parse(entry.key)
        except ValueError as error:
            member = self.members.get(entry)
            where = self.document.where(member) if member else self.document.source
            raise InputError(
                f"{where}: the key of {entry} is not a shape: {error}.",
                "Write it as NAME=NUMBER pairs with commas between them, or remove the entry.",
            ) from error

    def reach(self, entry: EntryId) -> tuple[int, int | None] | None:
        """The inclusive range of M that an entry serves for shapes that have no pin.

        The upper end is None if there is none. Returns None for a pin, and for an entry that no M
        reaches.
        """
        return next(((step.low, step.high) for step in self.steps if step.entry == entry), None)

    def splice(
        self, changes: Mapping[EntryId, Config | None], metadata: Mapping[str, Value] | None = None
    ) -> bytes:
        """Returns the file's bytes with these entries and top-level values set.

        An entry is added if the table lacks it, and removed if its config is None. Every other
        byte stays as it is, and so do the bytes of a value that is already equal.
        """
        if changes and self.duplicates:
            raise InputError(
                f"{self.document.source}: a key is written twice in {self.duplicates[0]}.",
                "Remove one of the two; loaders use the later.",
            )
        splicer = Splicer(self.document)
        top: dict[str, str | None] = {
            key: json.dumps(value)
            for key, value in (metadata or {}).items()
            if key not in self.metadata or json.dumps(value) != json.dumps(self.metadata[key])
        }
        pins: dict[str, dict[EntryId, Config | None]] = {}
        lead = splicer.member_lead(self.document.root, splicer.top_lead)
        for entry, config in changes.items():
            if self._is_pin(entry):
                pins.setdefault(entry.section, {})[entry] = config
            else:
                top[entry.key or entry.section] = self._entry_text(splicer, entry, config, lead)
        for section, section_changes in pins.items():
            top[section] = self._section_text(splicer, section, section_changes, lead)
        if not top:
            return self.data
        return self.document.with_root(splicer.edit(self.document.root, top, "\n"))

    def locate(self, keys: Sequence[str]) -> EntryId:
        """The entry that holds the value at this path of JSON keys, or else its top-level key."""
        if keys[0] in self.sections and len(keys) > 1:
            return EntryId(keys[0], keys[1])
        return self.format_rules.entry_at(keys[0]) or EntryId(keys[0])

    def _recognise_format(self) -> TableFormat:
        """The format that the path suggests if the contents match it, or else another that does."""
        named = self.name.format_rules
        candidates = (named, *table_formats().values()) if named.shares_paths else (named,)
        found = next((f for f in candidates if f.matches(self.name, self.document.value)), None)
        if found is None:
            raise NoEntries(
                f"{self.document.source}: no entries: no top-level key is {named.entry_keys}.",
                "Check that this is a table of configs, and the spelling of its keys.",
            )
        return found

    def _classify_members(self) -> None:
        """Files each top-level key as an entry, a section of pins, or metadata."""
        for key, member in self.document.root.by_key().items():
            if entry := self.format_rules.entry_at(key):
                self._add_entry(entry, member)
            elif self.format_rules.holds_pins(key):
                self.sections[key] = member
                pins = self._require_object(member, f"{key} must map shapes to configs")
                for pin in pins.members:
                    self._add_entry(EntryId(key, pin.key), pin)
            else:
                self.metadata[key] = member.value

    def _add_entry(self, entry: EntryId, member: JsonMember) -> None:
        if member.value is not None:
            self._require_object(member, f"{entry} must map parameters to values")
        self.members[entry] = member

    def _require_object(self, member: JsonMember, rule: str) -> JsonNode:
        if member.node is None:
            raise InputError(
                f"{self.document.where(member)}: {rule}, but is {member.text[:40]}.",
                "Write it as a JSON object, or remove it.",
            )
        return member.node

    def _is_pin(self, entry: EntryId) -> bool:
        """Whether the entry is in a section of pins. Raises InputError if it has no place here."""
        if self.format_rules.entry_at(entry.key or entry.section) == entry:
            return False
        if entry.key and self.format_rules.holds_pins(entry.section):
            return True
        raise InputError(
            f"{self.document.source}: a table in the {self.format} format cannot hold {entry}.",
            "Tune the entries that it has, or use a table with a 'shapes' section.",
        )

    def _entry_text(
        self, splicer: Splicer, entry: EntryId, config: Config | None, lead: str
    ) -> str | None:
        """The JSON text of an entry's new config, or None if the entry is to be removed."""
        if config is None:
            return None
        if config is NULL:
            return "null"
        member = self.members.get(entry)
        if member and member.node:
            return splicer.config(member, config, member.lead)
        # A new config copies the layout of the last config in its section, or else in the table.
        configs = {e: m for e, m in self.members.items() if m.node}
        neighbours = [m for e, m in configs.items() if e.section == entry.section]
        models = neighbours or list(configs.values())
        return splicer.config(models[-1] if models else None, config, lead)

    def _section_text(
        self, splicer: Splicer, section: str, changes: Mapping[EntryId, Config | None], lead: str
    ) -> str | None:
        """The JSON text of a section of pins after the changes, or None if none is needed."""
        member = self.sections.get(section)
        if member is None and all(config is None for config in changes.values()):
            return None
        node, lead = (member.node or EMPTY, member.lead) if member else (EMPTY, lead)
        inner = splicer.member_lead(node, lead)
        texts = {e.key or "": self._entry_text(splicer, e, c, inner) for e, c in changes.items()}
        return splicer.edit(node, texts, lead)


class TableSet:
    """The tables of one architecture, by family. For vLLM and SGLang, `arch` is a device name."""

    def __init__(
        self,
        arch: str,
        tables: Iterable[Table],
        revision: str | Callable[[], str | None] | None = None,
    ) -> None:
        """`revision` may be a function, so that git is run only if the revision is needed."""
        self.arch = arch
        self.tables: Mapping[str, Table] = {
            table.family: table for table in sorted(tables, key=lambda table: table.family)
        }
        self._revision = revision

    def __repr__(self) -> str:
        return f"TableSet({self.arch}: {', '.join(self.tables)})"

    @cached_property
    def revision(self) -> str | None:
        """The git commit, if the tables came from git or are unchanged in a checkout."""
        return self._revision() if callable(self._revision) else self._revision

    @property
    def files(self) -> Mapping[str, bytes]:
        """Each table's bytes by path. Written into an empty folder, they read back as this set."""
        return {table.path: table.data for table in self.tables.values()}


def _steps(starts: Starts) -> list[Step]:
    """Gives each start the upper end that the next one implies, and leaves out empty ranges."""
    highs = [*(low - 1 for low, _ in starts[1:]), None]
    steps = (Step(low, high, entry) for (low, entry), high in zip(starts, highs, strict=True))
    return [step for step in steps if step.high is None or step.low <= step.high]


def _duplicate_keys(node: JsonNode, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields the path to every key that an object holds more than once."""
    seen = set()
    for member in node.members:
        if member.key in seen:
            yield (*above, member.key)
        seen.add(member.key)
        if member.node:
            yield from _duplicate_keys(member.node, (*above, member.key))
