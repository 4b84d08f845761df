"""Stored hashes do not depend on the names of classes or the order of their fields."""

import hashlib
from types import SimpleNamespace

import pytest

from tunecamp.store.digest import short_hash, spelled, spelled_shape


def test_the_hashed_text_is_that_of_format_1():
    entry = spelled("EntryId", SimpleNamespace(key="M=1", section="shapes", later=0))
    parts = (entry, [spelled_shape({"M": 1, "N": 2})], {"a": (1.5,)}, None)
    text = "(EntryId(section='shapes', key='M=1'), [Shape(M=1,N=2)], {'a': (1.5,)}, None)"
    assert short_hash(*parts) == hashlib.sha256(text.encode()).hexdigest()[:12]


def test_an_object_with_no_fixed_spelling_cannot_be_hashed():
    with pytest.raises(TypeError, match="SimpleNamespace has no spelling"):
        short_hash([SimpleNamespace()])
