"""Notes on a campaign, each of which carries its kind so that those of one kind can be grouped."""

from __future__ import annotations

from enum import Enum


class NoteKind(Enum):
    """The kinds of note, with the gravest first. A value is the line that stands for its kind."""

    DOUBLED_ROWS = "The records hold some measurements twice."
    LOST_ROWS = "The records have lost measurements."
    REPLACED_ROWS = "The measurements are not the ones that were saved."
    OTHER_CAMPAIGN = "Some measurements are from another campaign."
    OTHER_MODEL_OF_CARD = "Some measurements are from another model of GPU."
    EDITED_KERNELS = "The kernels have changed since they were timed."
    CHANGED_INPUTS = "The kernels' inputs have changed since they were timed."
    PAST_WRONG_RESULT = "A config that ships once gave a wrong result."
    SUSPECT_DONOR = "An inherited config failed on another shape."
    BROKEN_STACK = "Nothing ran on one of the stacks."
    DROPPED_KEY = "Some keys get no entry."
    MIXED_LAYOUTS = "Some configs agree only apart from their layout."
    UNCHANGED_TENSORS = "Some captured calls change nothing, and so check nothing."
    FAILED_CONFIGS = "Some listed configs failed their check, and do not ship."
    TUNED_BY_WITHDRAWAL = "Some entries are tuned only as a stack was withdrawn."
    SLOWER_CASE = "Some tuned entries are slower than before in some case."
    UNREPEATABLE = "Some tuned configs do not repeat bit for bit."
    INTERPRETED = "These times are the interpreter's, and not a GPU's."
    CROSS_CHECKED = "Configs were checked only against each other."
    OTHER_LAYOUT = "Some listed configs use another layout, and do not ship."
    SAME_LAUNCHES = "Some parameters have no effect on the kernel."
    HOST_BOUND = "Some times are the host's launch cost, not the kernel's."
    BACK_TO_BACK = "Calls were timed back to back, which can flatter them."
    UNSEEN_PROCESSES = "Other processes on the card could not be seen."
    UNSTEADY_MACHINE = "The machine's speed varied between runs."
    OTHER_CARD = "The measurements are from another card of this model."
    LAX_RULE = "The rule asks for less than the default."
    ONE_STACK = "No gain was checked on a second stack."
    WITHDRAWN_STACKS = "Some stacks were withdrawn, and do not count."
    UNUSED_ROWS = "Some confirming measurements no longer count."
    RETRIED = "Earlier failures were tried again on request."
    OUTDATED_ROUTES = "The routes are outdated. Run `tunecamp route` again."
    UNMEASURED_ROUTES = "A routing table is not written until `route` has run."
    ROUTES_MAY_CHANGE = "Some shapes may change kernel without being measured."
    UNMEASURED_DTYPES = "Some families were not measured in every dtype and layout."
    UNREAD_TABLE = "The library never opens some of the tables."
    UNUSED_KERNEL = "No shape will run the kernels of some families."
    UNREACHABLE_ENTRY = "No look-up reaches some entries."
    UNSERVED_SIZES = "Some sizes of M have no entry."
    LOST_KEYS = "Some tables seem to have lost keys."
    SHARED_KEY = "Some entries serve several shapes with the same key."
    NULL_ENTRY = "Some shapes get no entry, since another backend serves them."
    ONLY_BUCKETS = "Some tables cannot hold an entry for a single shape."
    FOREIGN_OPTIONS = "Options of another backend were left out of launches."
    UNKNOWN_CARD = "The architecture of the card is not known."
    OTHER = "There are other warnings."
    INFORMATION = "This asks nothing of the reader."


class Note(str):
    """A sentence or two with their kind. In JSON and in the records, it is only its text."""

    kind: NoteKind

    def __new__(cls, kind: NoteKind, text: str) -> Note:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[type[Note], tuple[NoteKind, str]]:
        return Note, (self.kind, str(self))


def kind_of(text: str) -> NoteKind:
    """The kind of a note. Plain text is a warning of no particular kind."""
    return text.kind if isinstance(text, Note) else NoteKind.OTHER


def about(subject: str, text: str) -> Note:
    """The same note, beginning with the name of what it is about."""
    return Note(kind_of(text), f"{subject}: {text}")
