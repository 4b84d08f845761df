"""The part of the audit that compares one table with the donor's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tunecamp.tables.document import JsonDocument
from tunecamp.tables.entry import ROUTE_FLAG, TRITON_VERSION, EntryId
from tunecamp.tables.findings import Audit, Counts, Finding
from tunecamp.tables.manifest import ADDED, DROPPED, Decision, declared, excuses
from tunecamp.tables.table import Table
from tunecamp.tables.values import same_value, type_changes

_LINE_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}


@dataclass
class TableDiff:
    """Compares `table` with `donor`, and adds the counts and findings to `result`.

    `claims` holds what a manifest declares of each entry, and `routed` says whether it declares
    that the table routes.
    """

    result: Audit
    table: Table
    donor: Table
    claims: Mapping[EntryId, Decision]
    routed: bool

    def run(self) -> None:
        findings = len(self.result.problems), len(self.result.notes)
        self._compare_structure()
        self._compare_metadata()
        same_structure = findings == (len(self.result.problems), len(self.result.notes))
        self._compare_encoding()
        self._compare_null_ranges()
        reformatted = self._compare_values()
        if self._same_order() and same_structure and self.donor.entries and not reformatted:
            self._compare_spacing()

    def _problem(self, kind: str, message: str, entry: EntryId | None = None) -> None:
        self.result.problems.append(Finding(kind, self.table.family, message, entry))

    def _note(self, kind: str, message: str, entry: EntryId | None = None) -> None:
        self.result.notes.append(Finding(kind, self.table.family, message, entry))

    def _harmless(self, kind: str, message: str, entry: EntryId | None = None) -> None:
        """Notes a difference in the bytes that has no effect on any look-up."""
        self._note(kind, message, entry)
        self.result.byte_identical = False

    def _compare_encoding(self) -> None:
        ours, theirs = self.table.document, self.donor.document
        lines = len(ours.line_ends) == 1 and theirs.line_ends and ours.line_ends != theirs.line_ends
        if lines or (ours.mark, ours.codec) != (theirs.mark, theirs.codec):
            message = f"It is saved as {_saved_as(ours)}, and the donor as {_saved_as(theirs)}."
            self._harmless("line_ends", f"{message} No look-up depends on that.")

    def _compare_structure(self) -> None:
        self._one_sided(self.table, self.donor, ADDED, "is not in the donor")
        self._one_sided(self.donor, self.table, DROPPED, "is in the donor, but missing here")

    def _one_sided(self, has: Table, lacks: Table, status: str, what: str) -> None:
        """Reports the sections and entries that only `has` has."""
        sections = has.sections.keys() - lacks.sections.keys()
        excused, unexcused = set(), set()
        for entry in has.entries:
            if entry in lacks.entries:
                continue
            claim = self.claims.get(entry)
            if claim and excuses(claim, status, self.table.routes):
                excused.add(entry.section)
                kind = "extension" if status == ADDED else "dropped_key"
                message = f"{entry} {what}. The manifest gives the reason {claim.reason or status}."
                if lacks.entries:  # Every entry extends an empty donor, which is not worth a note.
                    self._note(kind, message, entry)
            elif entry.section in sections:
                unexcused.add(entry.section)
            else:
                kind = "section_set" if entry.key is None else "key_set"
                self._problem(kind, f"{entry} {what}.", entry)
        for section in sorted(sections - (excused - unexcused)):
            self._problem("section_set", f"The section {section} {what}.", EntryId(section))

    def _compare_metadata(self) -> None:
        ours, theirs = self.table.metadata, self.donor.metadata
        version_allowed = self.table.format_rules.allows_triton_version(self.table.kernel)
        for key in dict.fromkeys([*ours, *theirs]):
            if key in ours and key in theirs and same_value(ours[key], theirs[key]):
                continue
            here, there = _shown(self.table, key), _shown(self.donor, key)
            message = f"{key} is {here}, and {there} in the donor."
            if key == ROUTE_FLAG and self.routed and self.table.exact_only:
                self._note("routing", f"{message} The manifest declares it.", EntryId(key))
            elif key == ROUTE_FLAG:
                self._problem("route_flag", message, EntryId(key))
            elif key == TRITON_VERSION and (key not in ours or version_allowed):
                self._harmless("triton_version", message, EntryId(key))
            else:
                self._problem("metadata", message, EntryId(key))

    def _compare_values(self) -> bool:
        """Counts the entries, and says whether any was reformatted."""
        comparable = self.table.document.comparable
        inherited, reformatted = 0, False
        for entry, member in self.table.members.items():
            original = self.donor.members.get(entry)
            if original is None:
                continue
            if comparable(member.text) == comparable(original.text):
                inherited += 1
            elif same_value(member.value, original.value):
                inherited += 1
                reformatted = True
                self.result.byte_identical = False
                message = f"{entry} has the donor's value, but is formatted in another way."
                self._problem("reformatted", message, entry)
            elif self.table.is_null(entry):
                self._report_null(entry, "is null, and a config in the donor", [entry])
            elif self.donor.is_null(entry):
                self._report_null(entry, "is a config, and null in the donor", [entry])
            else:
                self._compare_parameters(entry)
        tuned = len(self.table.entries) - inherited
        self.result.families[self.table.family] = Counts(tuned, inherited)
        return reformatted

    def _compare_null_ranges(self) -> None:
        """Reports added or removed keys that change which M a null entry serves."""
        one_sided = self.table.entries.keys() ^ self.donor.entries.keys()
        for entry in self.table.entries:
            if self.table.is_null(entry) and self.donor.is_null(entry):
                if self.table.reach(entry) != self.donor.reach(entry):
                    self._report_null(entry, "is null for other M than in the donor", one_sided)
            elif self.table.is_null(entry) and entry in one_sided:
                self._report_null(entry, "is null, and not in the donor", [entry])

    def _report_null(self, entry: EntryId, change: str, causes: Iterable[EntryId]) -> None:
        """Reports a change that moves shapes to or from another backend.

        No campaign makes such a change, so it is a problem unless the base already has it.
        """
        message = f"{entry} {change}, so shapes move to or from another backend."
        if any(cause in self.claims and "base" in self.claims[cause].evidence for cause in causes):
            self._note("null_entry", f"{message} The base already ships that.", entry)
        else:
            self._problem("null_entry", message, entry)

    def _compare_parameters(self, entry: EntryId) -> None:
        """Notes parameters that a tuned entry adds, lacks, or no longer gives as integers."""
        ours, theirs = self.table.entries[entry], self.donor.entries[entry]
        retyped = {n for n in ours if type(theirs.get(n)) is int and type(ours[n]) is not int}
        differences = {
            "adds": ours.keys() - theirs.keys(),
            "lacks": theirs.keys() - ours.keys(),
            "no longer has an integer for": retyped,
        }
        changes = [f"{verb} {', '.join(sorted(n))}" for verb, n in differences.items() if n]
        if change := " and ".join(changes):
            message = f"Against the donor's parameters, {entry} {change}."
            finding = Finding("parameters", self.table.family, message, entry, change)
            self.result.notes.append(finding)

    def _same_order(self) -> bool:
        """Whether the shared entries are in the donor's order. Reports it if they are not."""
        ours = [entry for entry in self.table.entries if entry in self.donor.entries]
        theirs = [entry for entry in self.donor.entries if entry in self.table.entries]
        moved = next((a for a, b in zip(ours, theirs, strict=True) if a != b), None)
        if moved is None:
            return True
        message = f"The keys are in another order than the donor's, first at {moved}"
        if self.table.format_rules.nearest_m:
            self.result.byte_identical = False
            self._problem("key_order", f"{message}; order decides ties between them.", moved)
        else:
            self._harmless("layout", f"{message}; look-up does not depend on it.", moved)
        return False

    def _compare_spacing(self) -> None:
        if self.table.duplicates or self.donor.duplicates:
            return
        ours, theirs = _text_around_configs(self.table), _text_around_configs(self.donor)
        if self.table.document.comparable(ours) != self.table.document.comparable(theirs):
            message = "The text around the entries differs from the donor's, which is harmless."
            self._harmless("layout", message)


def report_extra(result: Audit, table: Table, claims: Mapping[EntryId, Decision]) -> None:
    """Reports a table that the donor lacks, which is a problem unless a manifest declares it."""
    result.families[table.family] = Counts(len(table.entries), 0)
    if claims and all(excuses(claims.get(e), ADDED, table.routes) for e in table.entries):
        message = "The donor has no such family; the manifest declares it."
        result.notes.append(Finding("extension", table.family, message))
    else:
        message = f"The donor has no table like {table.path}."
        result.problems.append(Finding("extra_family", table.family, message))


def type_problems(
    table: Table, donor: Table, vouched: Mapping[str, Any] | None
) -> Iterator[Finding]:
    """Yields a problem for each entry in which a parameter has another type than the donor's.

    Loaders pass "64" and 64.0 on as they are, and the kernel then fails to compile or compiles to
    other code.

    `vouched` is the manifest recomputed from the records, which has each table's search `space`.
    Another type is accepted if that manifest has the same config and the value was searched.
    """
    recorded = declared(vouched, table.family) if vouched else {}
    grids = vouched["tables"].get(table.family, {}).get("space", ()) if vouched else ()
    donors_values = _values_by_name(donor)
    for entry, config in table.entries.items():
        before, changes = donor.entries.get(entry, {}), list[str]()
        confirmed = entry in recorded and same_value(recorded[entry].config, config)
        for name, value in config.items():
            # A new entry or a new parameter is compared with the rest of the donor's table.
            elsewhere = donors_values.get(name, [])
            models = [before[name]] if name in before else elsewhere
            # A search tries the values of its space, and the configs of the donor's other entries.
            searched = (each for grid in (*grids, donors_values) for each in grid.get(name, ()))
            if not (confirmed and any(same_value(value, each) for each in searched)):
                changes += type_changes(name, value, models)
        if changes:
            message = (
                f"In {entry}, {'; '.join(changes)}. Another type is accepted only with records "
                "that confirm the value from their search space."
            )
            yield Finding("parameter_type", table.family, message, entry)


def _values_by_name(table: Table) -> dict[str, list[object]]:
    """The distinct values that each parameter has in the table."""
    values: dict[str, dict[str, object]] = {}
    for config in table.entries.values():
        for name, value in config.items():
            values.setdefault(name, {})[repr(value)] = value
    return {name: list(distinct.values()) for name, distinct in values.items()}


def _text_around_configs(table: Table) -> str:
    """The table's text with a NUL in place of each config. No key may be written twice."""
    text, pieces, end = table.document.text, [], 0
    for member in table.members.values():
        start = member.offset + len(member.quoted_key) + len(member.colon)
        pieces.append(text[end:start])
        end = start + len(member.text)
    return "\0".join([*pieces, text[end:]])


def _saved_as(document: JsonDocument) -> str:
    lines = " and ".join(sorted(_LINE_END_NAMES[end] for end in document.line_ends)) or "no"
    return f"{document.codec.upper()}{' with a BOM' if document.mark else ''}, {lines} line ends"


def _shown(table: Table, key: str) -> str:
    """A top-level value as a message shows it: on one line, and cut short if it is long."""
    if key not in table.metadata:
        return "absent"
    text = " ".join(table.document.root.by_key()[key].text.split())
    return text if len(text) <= 60 else f"{text[:57]}..."
