import pytest

from tunecamp.shapes.lists import read_shapes


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads text or bytes as a shape list. The file's name gives no hint of its format."""
    path = tmp_path_factory.mktemp("lists") / "list"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes(path, **options)

    return read


@pytest.fixture(scope="session")
def reason(read):
    """Why a line is skipped when it follows a usable one."""

    def reason(line, after="M=1,N=2\nM=1,N=3", **options):
        found = read(f"{after}\n{line}\n", **options)
        assert found.shapes == read(after, **options).shapes
        [skipped] = found.skipped
        assert skipped.line == after.count("\n") + 2
        return skipped.reason

    return reason
