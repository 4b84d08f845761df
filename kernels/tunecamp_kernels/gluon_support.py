"""Decides whether the Hopper kernels, which are written in Gluon, can be used.

Gluon is experimental, and changes with each release of Triton. On a release that is newer than the
known ones, the kernels are therefore tried first. The trial runs in a process of its own, because
a miscompiled kernel may hang or spoil the GPU's context, and the caller may be capturing a graph.
"""

from __future__ import annotations

import functools
import hashlib
import os
import subprocess
import sys
import warnings
from pathlib import Path

import torch
import triton
from triton.runtime.cache import get_cache_manager

from tunecamp_kernels.device import Device
from tunecamp_kernels.tiling import NEWEST_KNOWN, OLDEST_KNOWN, TRITON_RELEASE

on_trial = False
"""The trial's own process sets this, and so uses the kernels on any release."""
_TRIAL = ("-m", "tunecamp_kernels.gluon_trial")
_TRIAL_LIMIT_S = 120
_OUTCOME = "gluon-trial.txt"


class SlowPathWarning(UserWarning):
    """The fastest kernels for this GPU do not work with the installed Triton."""


def runs_gluon(device: Device) -> bool:
    return device.hopper and (on_trial or _works())


def first_hopper() -> int | None:
    """The index of a Hopper GPU, if this process sees one."""
    gpus = range(torch.cuda.device_count())
    return next((gpu for gpu in gpus if torch.cuda.get_device_capability(gpu) == (9, 0)), None)


@functools.cache
def _works() -> bool:
    if OLDEST_KNOWN <= TRITON_RELEASE <= NEWEST_KNOWN:
        return True
    fault = "it is too old" if TRITON_RELEASE < OLDEST_KNOWN else _trial_fault()
    if fault:
        known = "{}.{} to {}.{}".format(*OLDEST_KNOWN, *NEWEST_KNOWN)
        warnings.warn(
            f"The Hopper kernels of tunecamp_kernels do not work with Triton {triton.__version__} "
            f"({fault}), so slower ones are used. Install Triton {known} to get them.",
            SlowPathWarning,
            stacklevel=2,
        )
    return not fault


def _trial_fault() -> str:
    """Why the trial failed, or nothing. Triton's cache keeps that for this release and source.

    A pass is final. A failure may have come from a busy machine, so the next process tries again.
    One that sees no Hopper GPU can only compile, and follows the last outcome if there is one.
    """
    digest = hashlib.sha256(triton.__version__.encode())
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    cache = get_cache_manager(digest.hexdigest())
    kept = cache.get_file(_OUTCOME)
    fault = Path(kept).read_bytes().decode() if kept else ""
    if (fault or not kept) and first_hopper() is not None:
        fault = _run_trial()
        cache.put(fault.encode(), _OUTCOME)
    return fault


def _run_trial() -> str:
    try:
        trial = subprocess.run(
            [sys.executable, *_TRIAL],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"a trial did not end within {_TRIAL_LIMIT_S} s"
    if trial.returncode == 0:
        return ""
    cause = trial.stdout.strip().rpartition("\n")[2]
    return f"a trial failed: {cause or f'exit status {trial.returncode}'}"
