"""The part of the audit that compares one table with the donor's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tunecamp.tables.coverage import allows_triton_version
from tunecamp.tables.document import Document, unix_lines
from tunecamp.tables.entry import EntryId
from tunecamp.tables.findings import Audit, Counts, Finding
from tunecamp.tables.formats import NEAREST_M, ROUTE_FLAG, TRITON_VERSION
from tunecamp.tables.manifest import ADDED, DROPPED, Decision, supports
from tunecamp.tables.table import Table
from tunecamp.tables.values import same_value

_LINE_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}


@dataclass
class Comparison:
    """`claims` is what a manifest declares, and `routed` whether it declares the routing."""

    result: Audit
    table: Table
    donor: Table
    claims: Mapping[EntryId, Decision]
    routed: bool

    def run(self) -> None:
        findings = len(self.result.problems), len(self.result.notes)
        self._structure()
        self._metadata()
        same_structure = findings == (len(self.result.problems), len(self.result.notes))
        self._encoding()
        self._null_ranges()
        reformatted = self._values()
        if self._same_order() and same_structure and not reformatted:
            self._spacing()

    def _problem(self, kind: str, message: str, entry: EntryId | None = None) -> None:
        self.result.problems.append(Finding(kind, self.table.family, message, entry))

    def _note(
        self, kind: str, message: str, entry: EntryId | None = None, change: str | None = None
    ) -> None:
        self.result.notes.append(Finding(kind, self.table.family, message, entry, change))

    def _ignore(self, kind: str, message: str, entry: EntryId | None = None) -> None:
        self._note(kind, message, entry)
        self.result.byte_identical = False

    def _comparable(self, text: str) -> str:
        """Line ends count only in a file that mixes them, which no checkout does by itself."""
        return text if len(self.table.document.line_ends) > 1 else unix_lines(text)

    def _encoding(self) -> None:
        ours, theirs = self.table.document, self.donor.document
        lines = len(ours.line_ends) == 1 and theirs.line_ends and ours.line_ends != theirs.line_ends
        if lines or (ours.mark, ours.codec) != (theirs.mark, theirs.codec):
            message = f"Saved as {_saved_as(ours)}, and the donor as {_saved_as(theirs)}; ignored."
            self._ignore("line_ends", message)

    def _structure(self) -> None:
        self._one_sided(self.table, self.donor, ADDED, "is not in the donor")
        self._one_sided(self.donor, self.table, DROPPED, "is in the donor, but missing here")

    def _one_sided(self, has: Table, lacks: Table, status: str, what: str) -> None:
        """Reports the sections and entries that only `has` has."""
        sections = has.sections.keys() - lacks.sections.keys()
        declared, undeclared = set(), set()
        for entry in has.entries:
            if entry in lacks.entries:
                continue
            claim = self.claims.get(entry)
            if claim and supports(claim, status, self.table.routes):
                declared.add(entry.section)
                kind = "extension" if status == ADDED else "dropped_key"
                self._note(kind, f"{entry} {what}, as declared: {claim.reason or status}.", entry)
            elif entry.section in sections:
                undeclared.add(entry.section)
            else:
                kind = "section_set" if entry.key is None else "key_set"
                self._problem(kind, f"{entry} {what}.", entry)
        for section in sorted(sections - (declared - undeclared)):
            self._problem("section_set", f"The section {section} {what}.", EntryId(section))

    def _metadata(self) -> None:
        ours, theirs = self.table.metadata, self.donor.metadata
        for key in dict.fromkeys([*ours, *theirs]):
            if key in ours and key in theirs and same_value(ours[key], theirs[key]):
                continue
            message = (
                f"{key} is {_shown(self.table, key)}, and {_shown(self.donor, key)} in the donor."
            )
            if key == ROUTE_FLAG and self.routed and self.table.exact_only:
                self._note("routing", f"{message} The manifest declares it.", EntryId(key))
            elif key == ROUTE_FLAG:
                self._problem("route_flag", message, EntryId(key))
            elif key == TRITON_VERSION and (key not in ours or allows_triton_version(self.table)):
                self._ignore("triton_version", message, EntryId(key))
            else:
                self._problem("metadata", message, EntryId(key))

    def _values(self) -> bool:
        """Counts the entries, and says whether any was reformatted."""
        inherited, reformatted = 0, False
        for entry, member in self.table.members.items():
            original = self.donor.members.get(entry)
            if original is None:
                continue
            if self._comparable(member.text) == self._comparable(original.text):
                inherited += 1
            elif same_value(member.value, original.value):
                inherited += 1
                reformatted = True
                self.result.byte_identical = False
                self._problem(
                    "reformatted", f"{entry} has the donor's value in other bytes.", entry
                )
            elif self.table.is_null(entry):
                self._null(entry, "is null, and a config in the donor", [entry])
            elif self.donor.is_null(entry):
                self._null(entry, "is a config, and null in the donor", [entry])
            else:
                self._parameters(entry)
        tuned = len(self.table.entries) - inherited
        self.result.families[self.table.family] = Counts(tuned, inherited)
        return reformatted

    def _null_ranges(self) -> None:
        """A key that comes or goes beside a null entry moves shapes between the backends."""
        one_sided = self.table.entries.keys() ^ self.donor.entries.keys()
        for entry in self.table.entries:
            if self.table.is_null(entry) and self.donor.is_null(entry):
                if self.table.reach(entry) != self.donor.reach(entry):
                    self._null(entry, "is null for other M than in the donor", one_sided)
            elif self.table.is_null(entry) and entry in one_sided:
                self._null(entry, "is null, and not in the donor", [entry])

    def _null(self, entry: EntryId, change: str, causes: Iterable[EntryId]) -> None:
        """No campaign makes such a change, so it is accepted only from the base."""
        message = f"{entry} {change}, so shapes move to or from another backend."
        if any(cause in self.claims and "base" in self.claims[cause].evidence for cause in causes):
            self._note("null_entry", f"{message} The base already ships that.", entry)
        else:
            self._problem("null_entry", message, entry)

    def _parameters(self, entry: EntryId) -> None:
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
            self._note("parameters", message, entry, change)

    def _same_order(self) -> bool:
        ours = [entry for entry in self.table.entries if entry in self.donor.entries]
        theirs = [entry for entry in self.donor.entries if entry in self.table.entries]
        moved = next((a for a, b in zip(ours, theirs, strict=True) if a != b), None)
        if moved is None:
            return True
        message = f"The keys are in another order than the donor's, first at {moved}"
        if self.table.format in NEAREST_M:
            self.result.byte_identical = False
            self._problem("key_order", f"{message}; order decides ties between them.", moved)
        else:
            self._ignore("layout", f"{message}; look-up does not depend on it.", moved)
        return False

    def _spacing(self) -> None:
        if self.table.duplicates or self.donor.duplicates:
            return
        if self._comparable(_frame(self.table)) != self._comparable(_frame(self.donor)):
            self._ignore("layout", "The text around the entries differs from the donor's; ignored.")


def _frame(table: Table) -> str:
    """The table's text without its configs."""
    pieces = [table.document.before]
    for member in table.document.root.members:
        pieces += [member.lead, member.quoted_key, member.colon]
        if member.key in table.metadata:
            pieces.append(member.text)
        elif member.key in table.sections and member.node:
            pieces += [f"{m.lead}{m.quoted_key}{m.colon}{m.trail}," for m in member.node.members]
            pieces.append(member.node.closing)
        pieces.append(member.trail)
    return "\0".join([*pieces, table.document.root.closing, table.document.after])


def _saved_as(document: Document) -> str:
    lines = " and ".join(sorted(_LINE_END_NAMES[end] for end in document.line_ends)) or "no"
    return f"{document.codec.upper()}{' with a BOM' if document.mark else ''}, {lines} line ends"


def _shown(table: Table, key: str) -> str:
    if key not in table.metadata:
        return "absent"
    text = " ".join(table.document.root.by_key()[key].text.split())
    return text if len(text) <= 60 else f"{text[:57]}..."
