"""Real compiles for sm_90, in processes that have no GPU."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict, replace

import pytest

from support import PLUGINS, alive
from tunecamp.runners.launcher import Launcher
from tunecamp.runners.pool import CompilePool
from tunecamp.runners.reaper import Reaper
from tunecamp.shapes import Problem, Shape
from tunecamp.worker.messages import TARGETS

pytestmark = pytest.mark.slow

HAS_GCC = sys.platform == "linux" and shutil.which("gcc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pool")


@pytest.fixture(scope="module")
def launcher(folder):
    env = {"TRITON_CACHE_DIR": str(folder / "cache"), "CHILD_PID_FILE": str(folder / "child")}
    # With an empty library for the GPU's driver, Triton can build its C modules and not load them.
    if HAS_GCC:
        stub = folder / "libcuda.so.1"
        subprocess.run(["gcc", "-shared", "-xc", os.devnull, "-o", stub], check=True)
        env["TRITON_LIBCUDA_PATH"] = str(folder)
    reaper = Reaper()
    launcher = Launcher(sys.executable, {**os.environ, **env}, reaper)
    yield launcher
    launcher.close()
    reaper.close()


@contextmanager
def pool_of(launcher, timeout_s=120, target=TARGETS["sm_90"], path=PLUGINS / "triton_faults.py"):
    def start():
        worker, kernels = launcher.start(), {"module": "faults", "path": str(path)}
        worker.call("start", 120, role="compile", kernels=kernels, target=asdict(target))
        return worker

    pool = CompilePool(start, 2, timeout_s)
    yield pool
    pool.close()


def submit(pool, m=1024, compile=True, **config):
    config = {"BLOCK": 128, "FAULT": "none", **config}
    return pool.submit("add", Problem(Shape(M=m), "fp16"), config, compile=compile)


@pytest.mark.skipif(not HAS_GCC, reason="it needs the fork server and a C compiler")
def test_the_drivers_module_is_built_before_any_worker_asks_for_it(launcher, folder):
    launcher.start().kill()
    assert list(folder.glob("cache/*/cuda_utils*.so"))


def test_shapes_that_share_a_binary_compile_it_once(launcher, folder):
    with pool_of(launcher) as pool:
        futures = [submit(pool, m, BLOCK=256) for m in (1024, 2048, 4096, 1000)]
        assert [future.result() for future in futures] == [None] * 4
        assert (
            len(pool._binaries) == 2
        )  # 1000 is no multiple of 16, so Triton specialises it apart.
    assert len(list(folder.glob("cache/*/add.cubin"))) >= 2


def test_trials_that_share_some_binaries_never_compile_one_side_by_side():
    cache, built = set(), []

    class Compiler:
        memory_bytes = 0

        def call(self, method, timeout_s, family, problem, config=None):
            if method == "compile":
                missing = set(config["NEEDS"]) - cache
                built.extend(missing)
                time.sleep(0.2)
                cache.update(missing)
            return {"status": "ok", "binaries": list(config["NEEDS"]) if config else []}

    pool = CompilePool(Compiler, 4, 60)
    futures = [submit(pool, NEEDS=needs) for needs in ("a", "ab", "ac", "cb", "d")]
    assert [future.result(timeout=60) for future in futures] == [None] * 5
    pool.close()
    assert sorted(built) == list("abcd")


def test_an_endless_compile_ends_with_its_child_and_queueing_costs_the_others_nothing(
    launcher, folder
):
    """The healthy ones wait behind two endless ones for a whole limit, and longer."""
    with pool_of(launcher, timeout_s=15) as pool:
        endless = [submit(pool, BLOCK=block, FAULT="endless_compile") for block in (64, 128)]
        healthy = [submit(pool, FAULT=f"healthy{n}") for n in range(40)]
        assert [future.result().status for future in endless] == ["compile_timeout"] * 2
        assert [future.result() for future in healthy] == [None] * 40
    assert not alive(int((folder / "child").read_text()))


def test_an_unknown_compiler_error_keeps_its_message(launcher):
    with pool_of(launcher) as pool:
        failure = submit(pool, FAULT="compile_error").result()
    assert failure.status == "compile_error"
    assert "a kind of error that nobody expects" in failure.reason


def test_abandoned_compiles_free_the_workers_and_are_not_remembered(launcher, folder):
    (folder / "child").unlink(missing_ok=True)
    with pool_of(launcher, timeout_s=600) as pool:
        endless = [submit(pool, BLOCK=block, FAULT="endless_compile") for block in (16, 32, 64)]
        while not (folder / "child").exists():
            time.sleep(0.05)
        pool.abandon(endless)
        assert submit(pool, BLOCK=2048).result(timeout=120) is None
        again = submit(pool, BLOCK=16, FAULT="endless_compile")
        assert not again.done()
        pool.abandon([again])


def test_a_grid_past_the_hardware_limit_is_pruned_before_any_launch(launcher):
    with pool_of(launcher) as pool:
        results = [
            submit(pool, m, False, BLOCK=1, FAULT="second_axis").result()
            for m in (65535, 65536, 65537)
        ]
        assert len(pool._binaries) == 0
    assert [result and result.status for result in results] == [None, "pruned", "pruned"]
    assert results[1].reason == "grid axis 1 has 65536 programs, and the limit is 65535"


def test_too_much_shared_memory_is_found_with_no_device(launcher):
    with pool_of(launcher, target=replace(TARGETS["sm_90"], shared_bytes=-1)) as pool:
        assert submit(pool).result().status == "out_of_resources"


def test_another_backends_options_are_left_out_of_the_launch(launcher):
    with pool_of(launcher) as pool:
        assert submit(pool, waves_per_eu=2, kpack=2, matrix_instr_nonkdim=16).result() is None
        assert len(pool._binaries) == 1


def test_what_cannot_be_replayed_is_left_to_the_timing_worker(launcher, tmp_path):
    with pool_of(launcher) as pool:
        assert (submit(pool, FAULT="synchronises").result(), len(pool._binaries)) == (None, 0)
    (tmp_path / "faults.py").write_text("raise RuntimeError('no GPU here')")
    with pool_of(launcher, path=tmp_path / "faults.py") as pool:
        assert submit(pool).result() is None
        assert "no GPU here" in pool.unavailable
