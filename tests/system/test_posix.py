import sys

import psutil
import pytest

from tunecamp.runners.pool import usable_cores
from tunecamp.system.posix import Posix

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 192),
        ({"cpu.max": "max 100000"}, 192),
        ({"cpu.max": "350000 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 192),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_a_containers_quota_bounds_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(192))
    monkeypatch.setattr(Posix, "cgroup", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores() == cores
