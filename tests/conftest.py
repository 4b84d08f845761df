import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    for line in (
        "posix: needs signals or links that Windows lacks, and is skipped there",
        "windows: needs Windows, and is skipped elsewhere; `make test-windows` runs it under Wine",
    ):
        config.addinivalue_line("markers", line)


def pytest_itemcollected(item):
    # The tests that pin a release are never edited, so they get their marker here.
    if item.path.parent.name == "released" and item.path.stem in ("test_records", "test_answers"):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs POSIX")
    if item.get_closest_marker("windows") and sys.platform != "win32":
        pytest.skip("needs Windows; `make test-windows` runs it under Wine")
    if item.get_closest_marker("gpu"):
        import torch  # Most tests never need it.

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def data():
    """The folder of real third-party tables, shape lists and published results."""
    folder = os.environ.get("TUNECAMP_TEST_DATA")
    if not folder:
        pytest.skip("TUNECAMP_TEST_DATA does not name the third-party data")
    return Path(folder)
