import pytest

from released.commands import copy_stored


@pytest.fixture
def folder(tmp_path):
    return copy_stored(tmp_path)
