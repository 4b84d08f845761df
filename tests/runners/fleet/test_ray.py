"""`--ray` on a real cluster of two nodes on loopback, under the interpreter."""

import importlib.util
import json
import os
import runpy
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from support import (
    SIGKILL,
    TUNECAMP,
    alive,
    answer,
    wait_until,
    write_campaign,
    write_plugin,
)
from tunecamp.adapters import Kernels
from tunecamp.errors import MachineError
from tunecamp.runners.bundle import SourceBundle
from tunecamp.runners.cluster import _Cluster

SCRIPT = Path(__file__).with_name("loopback_cluster.py")
ENVIRONMENT = runpy.run_path(str(SCRIPT))["ENVIRONMENT"]
SLOW = {"DELAY_MS": 20, "FAULT": "none"}
TABLES = {"double": {"shapes": {f"M={m}": SLOW for m in (8, 16, 24, 32)}}}
QUICK = """
[timing]
rounds = 2
max_rounds = 2
launch_timeout_s = 300
[rule]
controls = 4
[[space.double]]
DELAY_MS = 1
FAULT = "none"
"""
# The first launch after the test has made `hold` says which process it is in, and stays there.
KERNELS = """
import os, time
from cpu_faults import Double

class Held(Double):
    def launch(self, problem, tensors, config):
        try:
            os.rename({folder!r} + "/hold", {folder!r} + "/held")
        except FileNotFoundError:
            return super().launch(problem, tensors, config)
        with open({folder!r} + "/held", "w") as file:
            file.write(f"{{os.getpid()}} {{__file__}}")
        time.sleep(600)
"""
pytestmark = [pytest.mark.slow, pytest.mark.posix]
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")


@pytest.fixture(scope="module")
def cluster():
    folder = Path(tempfile.mkdtemp(prefix="ray"))  # Short, because it will hold Unix sockets.
    env = {**ENVIRONMENT, "RAY_TMPDIR": str(folder), "TMPDIR": str(folder)}
    env["RAY_AUTH_TOKEN"] = secrets.token_hex()
    with subprocess.Popen(
        [sys.executable, SCRIPT, folder / "ray"],
        env={**os.environ, **env},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        owner = psutil.Process(process.pid)
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield SimpleNamespace(address=address, env=env, folder=folder, owner=owner)
        finally:
            family = owner.children(recursive=True)
            process.stdin.close()
            process.wait(60)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            shutil.rmtree(folder, ignore_errors=True)


def campaign(folder):
    write_plugin(folder / "cpu_faults.py")
    (folder / "held.py").write_text(KERNELS.format(folder=str(folder)))
    return write_campaign(folder, "held.py", TABLES, QUICK)


@contextmanager
def held(cluster, folder, command, *devices):
    """Runs the command until one of its jobs is in flight, and gives that job's worker."""
    (folder / "hold").touch()
    with subprocess.Popen(
        [*TUNECAMP, command, "trial.toml", "--ray", cluster.address, *devices, "--json"],
        cwd=folder,
        env={**os.environ, **cluster.env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:

        def words():
            assert process.poll() is None, process.stderr.read()
            return (folder / "held").exists() and (folder / "held").read_text()

        try:
            pid, source = wait_until(words).split(" ", 1)
            assert cluster.folder in Path(source).parents  # A copy that was sent to the node.
            yield process, psutil.Process(int(pid))
        finally:
            process.kill()


def actor_of(worker):
    return next(p for p in worker.parents() if p.cmdline()[0].startswith("ray::"))


def assert_cleared(cluster, processes):
    wait_until(lambda: not any(alive(process.pid) for process in processes), 60)
    wait_until(lambda: not list(cluster.folder.glob("tunecamp-*")), 60)


@needs_ray
def test_a_worker_killed_midway_blames_no_config_and_its_jobs_are_redone(cluster, tmp_path):
    path = campaign(tmp_path)
    everywhere = ("--ray", cluster.address, "--devices", "cpu,cpu")
    answer(tmp_path, "sweep", path, *everywhere, env=cluster.env)
    with held(cluster, tmp_path, "run", "--device", "cpu") as (process, worker):
        actor = actor_of(worker)
        family = actor.children(recursive=True)
        for member in cluster.owner.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                peers = {c.raddr.ip for c in member.net_connections() if c.raddr}
                assert peers <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        actor.kill()
        out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    assert err.count("Lost device cpu-0 of node") == 1 and "Traceback" not in err
    document = json.loads(out)
    assert document["audit"]["ok"] and document["pending"] == 0
    rows = pd.read_parquet(tmp_path / "records/trial/measurements.parquet")
    assert set(rows[rows.stage != "torch"].status) == {"ok"}
    assert rows[rows.stage == "donor"].card.nunique() == 4
    confirms = rows[rows.stage == "confirm"]
    assert len(confirms) == len(confirms.drop_duplicates(["problem", "repeat"])) == 12
    (survivor,) = set(confirms.card)
    assert Counter(rows[rows.stage == "control"].card)[survivor] >= 4
    published = rows.to_csv() + (tmp_path / "records/trial/campaign.json").read_text()
    assert "127.0.0.1" not in published and str(cluster.folder) not in published
    assert_cleared(cluster, family)


@needs_ray
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (SIGKILL, -9)])
def test_a_signal_to_the_coordinator_leaves_nothing_on_the_nodes(cluster, tmp_path, number, code):
    campaign(tmp_path)
    with held(cluster, tmp_path, "sweep", "--device", "cpu") as (process, worker):
        family = [actor := actor_of(worker), *actor.children(recursive=True)]
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=100)[1]
    assert process.returncode == code
    assert_cleared(cluster, family)


@needs_ray
def test_a_cluster_without_gpus_is_exit_3(cluster, tmp_path):
    words = ("sweep", campaign(tmp_path), "--ray", cluster.address)
    assert "offers a GPU" in answer(tmp_path, *words, code=3, env=cluster.env)["error"]


@needs_ray
def test_an_address_where_nothing_listens_is_exit_3(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        words = ("sweep", campaign(tmp_path), "--ray", f"127.0.0.1:{ours.getsockname()[1]}")
        assert "Could not join" in answer(tmp_path, *words, code=3)["error"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["auto"], "needs Ray, which is not installed"),
        (["local"], "not the address"),
        (["127.0.0.1:99999"], "not the address"),
        (["auto", "--dry-run"], "cannot use --ray"),
    ],
)
def test_no_ray_and_bad_addresses_are_exit_2(tmp_path, words, complaint):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys\nsys.modules['ray'] = None")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    document = answer(tmp_path, "sweep", campaign(tmp_path), "--ray", *words, code=2, env=env)
    assert complaint in document["error"]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("one.py", {"one.py", "near.py", "pack/__init__.py", "pack/tables/a.json"}),
        ("pack", {"pack/__init__.py", "pack/tables/a.json"}),
    ],
)
def test_nodes_get_what_the_kernels_can_import_and_nothing_else(tmp_path, given, sent):
    others = {"one.py", "near.py", "notes.txt", "records/x.py", "pack/.env", "pack/__pycache__/x"}
    for name in sent | others:
        (tmp_path / "here" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "here" / name).write_text(f"# {name}")
    kernels, there = Kernels.locate(given, tmp_path / "here"), tmp_path / "there"
    moved = SourceBundle.of(kernels).unpack(there)
    assert {p.relative_to(there).as_posix() for p in there.rglob("*") if p.is_file()} == sent
    assert there in Path(moved.path).parents
    assert Path(moved.path).read_text() == Path(kernels.path).read_text()


@pytest.mark.parametrize("frozen", [False, True])
def test_a_long_job_is_waited_for_only_while_its_node_still_answers(frozen):
    """Ray is mocked, since a real wait takes minutes. It reports no death of a frozen process."""

    class GetTimeoutError(Exception):
        pass

    def get(answer, timeout):
        if frozen:
            raise GetTimeoutError
        return answer

    waits = iter([[], [], ["done"]])
    errors = SimpleNamespace(RayTaskError=KeyError, RayError=GetTimeoutError)
    ray = SimpleNamespace(get=get, wait=lambda *_, timeout: (next(waits), []), exceptions=errors)
    calls = {name: SimpleNamespace(remote=lambda: "reply") for name in ("serve", "version")}
    node = SimpleNamespace(handle=SimpleNamespace(**calls), tag="a")
    with pytest.raises(MachineError, match="node a has gone") if frozen else nullcontext():
        assert _Cluster(ray, None)._send(node) == "reply"
