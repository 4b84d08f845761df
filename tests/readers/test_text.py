"""Turning bytes into text. The short samples are ones that guessing by language gets wrong."""

import gzip
import subprocess
import sys

import pytest

from tunecamp.errors import InputError
from tunecamp.readers.text import read_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["M=1", "M=1# é \n", "M\n1\xa0024\n", "layer,M\nété,4\n# é \n", "a (µs);b\n1,5 ± 2;3\n"]


@pytest.fixture
def text_of(tmp_path):
    def text_of(data, limit=1000):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file", "list", limit)

    return text_of


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", WESTERN)
def test_every_encoding_gives_the_same_text(text_of, text, encoding):
    assert text_of(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("encoding", UNICODE)
def test_coloured_output_with_symbols(text_of, encoding):
    assert text_of("\x1b[1m✅ 5 µs\x1b[0m\n".encode(encoding)) == "✅ 5 µs\n"


def test_another_code_page_spoils_only_its_own_letters(text_of):
    assert text_of("name,M\n表、,4\n".encode("shift_jis")).endswith(",4\n")


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(b"M=1\n", mtime=0),
        b"M=1\n\0M=2\n\n",
        "M=1\nM=2\n".encode("utf-16")[:-1],
        "N,M\n1,2\n".encode("utf-8-sig") + b"\xff",
    ],
)
def test_binary_and_damaged_files_are_refused(text_of, data):
    with pytest.raises(InputError, match="not a text file, or it is damaged"):
        text_of(data)


def test_the_caller_sets_the_limit(text_of):
    with pytest.raises(InputError, match="a list may hold at most 3 bytes"):
        text_of(b"M=1\n", limit=3)


@pytest.mark.slow
def test_capturing_needs_none_of_the_readers():
    code = "import sys, tunecamp.shapes.capture; print('tunecamp.readers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
