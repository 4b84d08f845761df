import os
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


def pytest_runtest_setup(item):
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
