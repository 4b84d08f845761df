"""`--devices` with real workers, on a stand-in kernel whose times are simulated."""

import os
import signal
import subprocess
import threading
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from support import PLUGINS, SIGKILL, TUNECAMP, alive, answer, wait_until, write_campaign
from tunecamp.adapters import Kernels
from tunecamp.cli.options import Placement
from tunecamp.errors import InputError
from tunecamp.jobs import Case, Job
from tunecamp.progress import Progress
from tunecamp.runners.bundle import SourceBundle
from tunecamp.runners.fleet import Fleet
from tunecamp.runners.host import LocalHost
from tunecamp.runners.local import LocalRunner, RunnerSettings
from tunecamp.runners.machine import DeviceLock
from tunecamp.runners.node import Node
from tunecamp.runners.pool import CompilePool
from tunecamp.runners.remote import RemoteHost
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Timing

pytestmark = pytest.mark.slow

SLOW = {"DELAY_MS": 20, "FAULT": "none"}
TABLES = {"double": {"shapes": {f"M={m}": SLOW for m in (8, 16, 24, 32)}}}
QUICK = """
[timing]
rounds = 2
max_rounds = 2
[rule]
controls = 4
[[space.double]]
DELAY_MS = 1
"""


def campaign(folder, faults):
    return write_campaign(folder, PLUGINS / "cpu_faults.py", TABLES, f"{QUICK}FAULT = {faults}")


def test_two_interpreters_share_a_campaign_and_each_has_its_controls(tmp_path):
    path = campaign(tmp_path, ["none", "segfault"])
    assert answer(tmp_path, "run", path, "--devices", "cpu,cpu")["audit"]["ok"]
    rows = pd.read_parquet(tmp_path / "records/trial/measurements.parquet")
    assert set(rows[(rows.status != "ok") & (rows.stage != "torch")].status) == {"crashed"}
    assert Counter(rows[rows.stage == "confirm"].card) == {"cpu-0": 6, "cpu-1": 6}
    assert Counter(rows[rows.stage == "control"].card) == {"cpu-0": 4, "cpu-1": 4}
    assert rows.groupby("card")["level"].nunique().tolist() == [1, 1]


@pytest.mark.posix
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (SIGKILL, -9)])
def test_a_signal_leaves_nothing_behind_though_workers_hang(tmp_path, number, code):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        [*TUNECAMP, "sweep", campaign(tmp_path, ["hang"]), "--devices", "cpu,cpu"],
        cwd=tmp_path,
        env={**os.environ, "PID_FILE": str(pids), "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(pids.exists)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=50)[1]
    assert process.returncode == code
    wait_until(lambda: not any(alive(member.pid) for member in family))
    assert not list(scratch.glob("tunecamp-*"))


@pytest.fixture
def settings(monkeypatch):
    """Settings whose runners claim to be GPUs. No worker is asked anything."""
    serial = uuid.uuid4().hex
    facts = dict.fromkeys(["python", "torch", "triton", "triton_distribution", "os"], "1")

    def identify(runner, question):
        card = serial + runner._settings.device
        gpu = {"backend": "none", "uuid": card, "target": {"backend": "none"}}
        return {**facts, **gpu, "device": "X", "arch": "x"}

    monkeypatch.setattr(LocalRunner, "ask", identify)
    monkeypatch.setenv("TUNECAMP_NO_FORK", "1")
    return RunnerSettings(Kernels.locate("cpu_faults.py", PLUGINS), "0", Timing(), [])


@pytest.fixture
def two_gpus(settings):
    with closing(LocalHost(settings, ["0", "1"], Progress())) as host:
        yield host, [runners["main"] for runners in host.open({"main": Stack()}).values()]


def test_the_gpus_of_a_host_compile_in_one_pool_and_each_trial_once(two_gpus, monkeypatch):
    asked = []

    def ask(pool, method, trial, result):
        asked.append((pool, method))
        return {"status": "ok", "binaries": ["the same for every shape"]}

    monkeypatch.setattr(CompilePool, "_ask", ask)
    job = Job("coarse", "double", Case({"M": 8}, "fp32", None, "M=8", 8, [], 1, 1, 1), SLOW)
    for m, runner in enumerate(two_gpus[1], start=9):
        jobs = [job, replace(job, case=replace(job.case, shape={"M": m}))]
        assert len(list(runner.compiled(jobs))) == 2
    assert Counter(asked) == {(asked[0][0], "plan"): 3, (asked[0][0], "compile"): 1}


@pytest.fixture(params=["devices", "ray"])
def host(request, settings):
    """Two GPUs as `--devices` reaches them, or as `--ray` does but for the cluster's transport."""
    if request.param == "devices":
        with closing(LocalHost(settings, ["0", "1"], Progress())) as local:
            yield local
    else:
        with closing(Node()) as node:
            node.start(settings, SourceBundle.of(settings.kernels), ["0", "1"], "one")
            yield RemoteHost("one", node.serve, Progress())


def test_a_fleet_compiles_batches_before_anyone_waits_for_them(host, monkeypatch):
    planned = []

    def ask(pool, method, trial, result):
        planned.append(trial["problem"]["shape"]["M"])
        return {"status": "ok", "binaries": []}

    monkeypatch.setattr(CompilePool, "_ask", ask)
    fleet = Fleet([host], Progress()).open({"main": Stack()})["main"]
    cases = [Case({"M": m}, "fp32", None, f"M={m}", m, [], 1, 1, 1) for m in range(6)]
    jobs = [Job("coarse", "double", case, SLOW) for case in cases]
    first, second = fleet.compiled(jobs[:4]), fleet.compiled(jobs[4:])
    wait_until(lambda: sorted(planned) == list(range(6)), 10)
    assert (list(first), list(second)) == (jobs[:4], jobs[4:])
    one = fleet.members[0].runner
    first, second = one.compiled(jobs[:4]), one.compiled(jobs[4:])
    assert (list(first), list(second)) == (jobs[:4], jobs[4:])


@pytest.fixture
def amd_hosts(settings, monkeypatch):
    """Opens a fleet of hosts. Each has a name, and the UUID and the PCI bus of each of its GPUs."""
    import torch

    from tunecamp.devices.amd.device import AmdDevice

    named, identify = uuid.uuid4().hex, LocalRunner.ask

    def fleet(*hosts):
        opened = []
        for tag, (name, gpus) in enumerate(hosts):
            address = {"pci_domain_id": 0, "pci_device_id": 0}
            cards = [SimpleNamespace(uuid=id, pci_bus_id=bus, **address) for id, bus in gpus]
            monkeypatch.setattr("platform.node", lambda name=name: name + named)
            monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
            monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
            host = LocalHost(settings, list(map(str, range(len(gpus)))), Progress(), str(tag))
            opened.append(closing_all.enter_context(closing(host)))
            host.open({"main": Stack()})
        return Fleet(opened, Progress()).open({"main": Stack()})["main"]

    def identify_as_hip(runner, question):
        device = SimpleNamespace(torch_device=torch.device("cuda", int(runner._settings.device)))
        return {**identify(runner, question), "uuid": AmdDevice.uuid(device)}

    monkeypatch.setattr(LocalRunner, "ask", identify_as_hip)
    with ExitStack() as closing_all:
        yield fleet


NULL, SERIAL = "00" * 16, b"592c190172fd5d40".hex()


@pytest.mark.parametrize(
    "hosts",
    [
        [("a", [(NULL, 3), (NULL, 7)])],
        [("a", [(SERIAL, 3), (SERIAL, 3)])],
        [("a", [(NULL, 3)]), ("b", [(NULL, 3)])],
    ],
    ids=["null UUIDs", "partitions", "null UUIDs on two hosts"],
)
def test_gpus_that_share_a_uuid_are_two_cards_and_can_time_at_once(amd_hosts, hosts):
    locks = [DeviceLock(member.card) for member in amd_hosts(*hosts).members]
    assert [lock.acquire(0) for lock in locks] == [True, True]
    for lock in locks:
        lock.release()
        lock._path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "hosts",
    [
        [("a", [(NULL, 3)]), ("a", [(NULL, 3)])],
        [("a", [(SERIAL, 3)]), ("container on a", [(SERIAL, 3)])],
        [("a", [(SERIAL, 3), (SERIAL, 3)])] * 2,
    ],
    ids=["null UUID", "real UUID", "partitions"],
)
def test_one_gpu_that_two_nodes_reach_is_refused(amd_hosts, hosts):
    with pytest.raises(InputError, match="is both device 0 of node 0 and device 0 of node 1"):
        amd_hosts(*hosts)


def test_each_gpu_has_its_own_lock_until_the_host_closes(two_gpus):
    host, runners = two_gpus
    locks = [DeviceLock(runner.identity.card) for runner in runners]
    claiming = threading.Thread(target=runners[0]._claim_device, args=(runners[0],))
    claiming.start()
    claiming.join()
    assert [lock.acquire(0) for lock in locks] == [False, True]
    host.close()
    assert locks[0].acquire(0)
    for lock in locks:
        lock.release()
        lock._path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("device", "devices", "complaint"),
    [
        ("0", "0,1", "both given"),
        (None, "", "not a list"),
        (None, "0,,1", "not a list"),
        (None, "0-3", "not a list"),
        (None, "0,cpu", "mixes"),
        (None, "1,cuda:01", "twice"),
    ],
)
def test_a_bad_list_of_devices_is_bad_input(device, devices, complaint):
    with pytest.raises(InputError, match=complaint):
        Placement.of(device, devices)


def test_a_list_of_one_is_that_device():
    assert Placement.of(None, " CUDA:2 ") == Placement.of("2", None)
