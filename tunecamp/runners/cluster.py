"""Joins a running Ray cluster, and puts one `Node` on each of its hosts that has devices.

There is one actor for a host, not for a GPU, so that the host's devices compile in one pool. Ray
ends the actors with the coordinator, and each one's reaper then ends its workers.
"""

import logging
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tunecamp
from tunecamp.errors import InputError, MachineError
from tunecamp.progress import Progress
from tunecamp.runners.bundle import SourceBundle
from tunecamp.runners.local import NoDeviceError, RunnerSettings
from tunecamp.runners.node import Node, Reply
from tunecamp.runners.remote import RemoteHost

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CONNECT_S = 10.0
_LEAST_START_S = 60.0
_CLOSE_S = 20.0
_SILENCE_S = 120.0
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without this, a call that is made during shutdown would start a cluster of its own.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Without this, `uv run` would make Ray upload the working folder, including the records.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "3",
}


@dataclass(frozen=True)
class _NodeActor:
    """The Ray actor on one node, and the devices and cores that it may use there."""

    handle: Any
    tag: str
    devices: Sequence[str]
    cores: int


@contextmanager
def ray_hosts(
    address: str, settings: RunnerSettings, devices: Sequence[str], progress: Progress
) -> Iterator[list[RemoteHost]]:
    """Yields a host for each node. Each uses `devices`, or all its GPUs if that is empty."""
    endpoint = _endpoint(address)
    ray = _import_ray(loopback=endpoint is not None and endpoint[0] in _LOOPBACK)
    bundle = SourceBundle.of(settings.kernels)
    wait_s = max(settings.timing.patience_s, _LEAST_START_S)
    # Ray prints the death of a worker on stdout, which would spoil the output of --json.
    with redirect_stdout(sys.stderr):
        _connect(ray, address, endpoint)
        with closing(_Cluster(ray, progress)) as cluster:
            cluster.place_actors(devices)
            yield [cluster.start(node, settings, bundle) for node in cluster.ready(wait_s)]


class _Cluster:
    """The actors that this command has started on a Ray cluster."""

    def __init__(self, ray: Any, progress: Progress) -> None:
        self._ray = ray
        self._progress = progress
        self._actors: list[_NodeActor] = []
        self._closed = False

    def place_actors(self, devices: Sequence[str]) -> None:
        # Only devices that are chosen by index are GPUs to Ray. The others run on its CPUs.
        on_cpus = not all(map(str.isdigit, devices))
        for node in sorted(self._ray.nodes(), key=lambda node: node["NodeID"]):
            cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
            if node["Alive"] and (cores if on_cpus else gpus):
                own = devices or [str(index) for index in range(gpus)]
                actor = self._actor(node["NodeID"], 0 if on_cpus else gpus, len(own))
                self._actors.append(_NodeActor(actor, node["NodeID"][:8], own, cores))
        if not self._actors:
            raise NoDeviceError(
                f"No node of the Ray cluster offers a {'CPU' if on_cpus else 'GPU'}.",
                "Check `ray status`. With GPUs lacking, --device cpu uses Triton's interpreter.",
            )

    def ready(self, wait_s: float) -> list[_NodeActor]:
        """Waits for the actors to start, and leaves out any node whose GPUs stay busy."""
        asked = {node.handle.version.remote(): node for node in self._actors}
        _, late = self._ray.wait(list(asked), num_returns=len(asked), timeout=wait_s)
        if len(late) == len(asked):
            raise MachineError(
                f"No node of the Ray cluster had its devices free within {wait_s:g} s.",
                "Check `ray status`, then run the same command again.",
            )
        for answer in late:
            self._actors.remove(node := asked.pop(answer))
            self._ray.kill(node.handle)
            self._progress.note(f"Node {node.tag} is left out: it was busy for {wait_s:g} s.")
        for answer, node in asked.items():
            self._check_version(answer, node.tag)
        return self._actors

    def start(self, node: _NodeActor, settings: RunnerSettings, bundle: SourceBundle) -> RemoteHost:
        # In a container, the system may report more cores than Ray was given.
        workers = settings.timing.compile_workers or node.cores or None
        own = replace(settings, timing=replace(settings.timing, compile_workers=workers))
        host = RemoteHost(node.tag, partial(self._send, node), self._progress)
        host.call("start", own, bundle, node.devices, node.tag)
        return host

    def close(self) -> None:
        self._closed = True
        try:
            ending = [node.handle.close.remote() for node in self._actors]
            with suppress(self._ray.exceptions.RayError):
                self._ray.wait(ending, num_returns=len(ending), timeout=_CLOSE_S)
            for node in self._actors:
                self._ray.kill(node.handle)
        finally:
            self._ray.shutdown()

    def _actor(self, node_id: str, gpus: int, devices: int) -> Any:
        place = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        options = {
            "num_cpus": 0,
            "num_gpus": gpus,
            # The spare threads mean that `close` and `version` never wait behind a long job.
            "max_concurrency": 2 * devices + 2,
            "scheduling_strategy": place(node_id, soft=False),
        }
        return self._ray.remote(Node).options(**options).remote()

    def _check_version(self, answer: Any, tag: str) -> None:
        install = f"Install tunecamp[ray] {tunecamp.__version__} where each node's Ray runs."
        try:
            version = self._ray.get(answer, timeout=_SILENCE_S)
        except self._ray.exceptions.RayError as error:
            cause = f"Node {tag} could not start tunecamp: {_last_line(error)}"
            raise MachineError(cause, install) from error
        if version != tunecamp.__version__:
            raise InputError(f"Node {tag} has tunecamp {version}.", install)

    def _send(self, node: _NodeActor, *call: Any) -> Reply:
        again = "Check `ray status`, then run the same command again; finished work is kept."
        if self._closed:
            raise MachineError("The cluster has been left.", again)
        try:
            answer = node.handle.serve.remote(*call)
            # The node enforces each job's deadlines, but only for as long as it runs at all.
            while not self._ray.wait([answer], timeout=_SILENCE_S)[0]:
                self._ray.get(node.handle.version.remote(), timeout=_SILENCE_S)
            reply: Reply = self._ray.get(answer, timeout=_SILENCE_S)
        except self._ray.exceptions.RayTaskError:
            raise  # This is a bug in tunecamp, so its traceback must stay visible.
        except self._ray.exceptions.RayError as error:
            cause = f"The Ray worker on node {node.tag} has gone ({type(error).__name__})."
            raise MachineError(cause, again) from error
        return reply


def _endpoint(address: str) -> tuple[str, int] | None:
    """Returns the host and port of an address, or None for `auto`.

    Ray's other forms of address are refused, because they would start a cluster or need Ray's
    client server.
    """
    if address == "auto":
        return None
    found = _ADDRESS.fullmatch(address)
    if found is None or not 0 < int(found[3]) < 2**16:
        raise InputError(
            f"--ray: '{address}' is not the address of a Ray cluster.",
            "Give its head's HOST:PORT, or auto, and run the command on one of its nodes.",
        )
    return found[1] or found[2], int(found[3])


def _import_ray(*, loopback: bool) -> Any:
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    if loopback:
        # This variable applies on Linux too. Without it, Ray finds the address of this host by
        # routing to a public address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
        import ray.util.scheduling_strategies
    except ImportError as error:
        raise InputError(
            "--ray needs Ray, which is not installed.", "Run `pip install 'tunecamp[ray]'`."
        ) from error
    return ray


def _connect(ray: Any, address: str, endpoint: tuple[str, int] | None) -> None:
    try:
        if endpoint is not None:  # Ray itself would keep trying an unreachable address for minutes.
            socket.create_connection(endpoint, _CONNECT_S).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise MachineError(
            f"Could not join the Ray cluster at {address}: {_last_line(error)}",
            "Check it with `ray status`, and run the command on one of its nodes.",
        ) from error


def _last_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].strip().rstrip(".")[:300] + "."
