import sys
from unittest.mock import Mock

import psutil
import pytest

from tunecamp.runners.local import allowed_growth_bytes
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


@pytest.mark.parametrize(
    ("machine_gib", "files", "growth_gib"),
    [
        (8, {}, 0.75),
        (64, {"memory.max": "max"}, 2),
        (64, {"memory/memory.limit_in_bytes": 2**63 - 4096}, 2),
        (2048, {}, 4),
        (2048, {"memory.max": 32 * 2**30}, 1),
        (2048, {"memory/memory.limit_in_bytes": 4 * 2**30}, 0.75),
    ],
)
def test_a_timing_worker_may_grow_further_where_memory_is_plentiful(
    tmp_path, monkeypatch, machine_gib, files, growth_gib
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: Mock(total=machine_gib * 2**30))
    monkeypatch.setattr(Posix, "cgroup", tmp_path)
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert allowed_growth_bytes() == growth_gib * 2**30
