import time

import pytest

from tunecamp.errors import InputError
from tunecamp.readers.sheet import MAX_COLUMNS, MAX_ROWS
from tunecamp.readers.text import MAX_BYTES, MAX_LINES
from tunecamp.shapes.listed import MAX_SHAPES
from tunecamp.shapes.lists import read_shapes

OVERSIZED = {
    "at most 1,000,000 lines": lambda: "M=1\n" * (MAX_LINES + 1),
    "at most 100,000 rows": lambda: "M,N,K\n" + "1,2,3\n" * MAX_ROWS,
    "at most 1,000 cells": lambda: "M,N,K\n" + "1," * MAX_COLUMNS + "1",
    "at most 20,000 distinct": lambda: "\n".join(f"M={m}" for m in range(MAX_SHAPES + 1)),
    "at most 16 deep": lambda: "[" * 1_000_000,
    "at most 1,000,000 values": lambda: "[" + "{}," * 600_000 + "{}]",
    "field larger": lambda: "M,N,K\n1,2," + "3" * 1_000_000,
    "not a whole number": lambda: '[{"M": ' + "9" * 100_000 + "}]",
    "not a shape key": lambda: '["' + "a=1 " * 100_000 + '!"]',
    "must be from 0 to 1,099,511,627,776": lambda: f"M={2**40 + 1}",
}


@pytest.mark.parametrize("expected", OVERSIZED)
def test_input_past_a_limit_is_refused_quickly(read, expected):
    text = OVERSIZED[expected]()
    start = time.process_time()
    with pytest.raises(InputError, match=expected):
        read(text)
    assert time.process_time() - start < 2


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    path = tmp_path / "huge"
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="at most 67,108,864 bytes"):
        read_shapes(path)
