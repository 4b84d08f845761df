"""A note carries its kind, which neither its words nor a stay in the records may change."""

import ast
import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

from tunecamp import codec
from tunecamp.notes import Note, NoteKind, about, kind_of
from tunecamp.report.attention import grouped
from tunecamp.store.state import State, as_json
from tunecamp.store.stored_notes import PHRASES, with_kind

PACKAGE = Path(__file__).parents[2] / "tunecamp"
STORED_FROM = ("campaign/inputs.py", "campaign/plan.py", "search/*.py", "tables/**/*.py")
"""The modules whose notes go into campaign.json."""


def notes_in(*patterns):
    """The kind and the fixed words of every note that these modules make."""
    for file in (file for pattern in patterns for file in PACKAGE.glob(pattern)):
        tree = ast.parse(file.read_bytes())
        constants = {
            each.targets[0].id: each.value
            for each in tree.body
            if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node).startswith("Note(NoteKind."):
                parts = [constants.get(getattr(n, "id", None), n) for n in ast.walk(node.args[1])]
                words = "".join(str(n.value) for n in parts if isinstance(n, ast.Constant))
                yield NoteKind[node.args[0].attr], words


def test_a_warning_that_quotes_the_words_of_another_kind_keeps_its_own():
    errors = ("x is judged against y", "Rows are missing")
    notes = [Note(NoteKind.DROPPED_KEY, f"k gets no entry: {error}.") for error in errors]
    (concern,) = grouped(notes)
    assert (concern.headline, concern.messages) == (NoteKind.DROPPED_KEY.value, notes)


def test_a_note_is_plain_text_in_json_and_keeps_its_kind_when_copied():
    note = about("gemm", Note(NoteKind.LOST_KEYS, "Some text."))
    assert json.dumps(note) == '"gemm: Some text."'
    for twin in (copy.deepcopy(note), pickle.loads(pickle.dumps(note))):
        assert (twin, kind_of(twin)) == (note, NoteKind.LOST_KEYS)


def test_the_program_gives_every_kind_of_note():
    source = "".join(file.read_text("utf-8") for file in PACKAGE.glob("**/*.py"))
    assert [kind for kind in NoteKind if f"NoteKind.{kind.name}" not in source] == []


def test_every_note_that_is_stored_gets_its_own_kind_back(report):
    made = [Note(kind, words) for kind, words in notes_in(*STORED_FROM)]
    assert {note.kind for note in made} == set(PHRASES.values())
    state = replace(report.results.state, notes=made, sweep_notes=made)
    loaded = codec.load(State, json.loads(json.dumps(state, default=as_json)), "campaign.json")
    for notes in (loaded.notes, loaded.sweep_notes):
        assert [(note, kind_of(note)) for note in notes] == [(note, note.kind) for note in made]


def test_a_stored_warning_is_not_hidden_by_the_words_that_it_quotes():
    stored = "For k, these configs raise an error, and do not ship: x is judged against y."
    assert with_kind(stored).kind is NoteKind.FAILED_CONFIGS
