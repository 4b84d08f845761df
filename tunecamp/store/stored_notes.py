"""Gives the notes in `campaign.json` their kinds again.

That file holds the notes of the plan and the sweep as bare sentences, so these alone are recognised
by their words. A phrase must stay here for as long as records that hold it can be read.
"""

from tunecamp.notes import Note, NoteKind

PHRASES = {
    "no layout of the results has a majority": NoteKind.MIXED_LAYOUTS,
    "the captured call changes no tensor": NoteKind.UNCHANGED_TENSORS,
    "cannot be compared closely": NoteKind.OTHER_LAYOUT,
    "and do not ship": NoteKind.FAILED_CONFIGS,
    "ran the same binary with the same grid": NoteKind.SAME_LAUNCHES,
    "though look-ups there may reach": NoteKind.UNMEASURED_DTYPES,
    "The library never opens": NoteKind.UNREAD_TABLE,
    "is never used": NoteKind.UNREACHABLE_ENTRY,
    "Nothing serves": NoteKind.UNSERVED_SIZES,
    "keys may have been lost": NoteKind.LOST_KEYS,
    "which its key cannot tell apart": NoteKind.SHARED_KEY,
    "is not added, because": NoteKind.NULL_ENTRY,
    "has only buckets": NoteKind.ONLY_BUCKETS,
    "Options of another backend": NoteKind.FOREIGN_OPTIONS,
    # These come last, so that a warning which quotes one of them is still a warning.
    " is judged against ": NoteKind.INFORMATION,
    " will be written as ": NoteKind.INFORMATION,
}


def with_kind(text: str) -> Note:
    """The note that was stored as this text."""
    if isinstance(text, Note):
        return text
    kinds = (kind for phrase, kind in PHRASES.items() if phrase in text)
    return Note(next(kinds, NoteKind.OTHER), text)
