"""--counters with no GPU: a stand-in for ncu around a real worker. Its counts are invented."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from support import PLUGINS
from tunecamp.adapters import Kernels
from tunecamp.compare.environment import ArmEnvironment
from tunecamp.devices.nvidia.counters import METRICS, OPTIONS, NsightCompute
from tunecamp.errors import CheckError, MachineError
from tunecamp.inspection import counters
from tunecamp.jobs import Case
from tunecamp.runners.machine import DeviceLock
from tunecamp.runners.paired import ArmCall
from tunecamp.runners.shared import SharedMachine
from tunecamp.runners.stacks import Stack
from tunecamp.settings import Timing

LOG = """==PROF== Connected to process 7 (/usr/bin/python3)
==PROF== Disconnected from process 7
"ID","Process ID","Kernel Name","Block Size","Section Name","Metric Name","Metric Unit","Metric Value"
"0","7","fill(int, int)","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed.sum","inst","1,234,000"
"0","7","fill(int, int)","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed_op_ldgsts_pred_on_any.sum","","n/a"
"1","7","gather","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed.sum","inst","567"
"1","7","gather","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed_pipe_tensor.sum","inst","1.024"
"1","7","gather","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed_op_ldsm_pred_on_any.sum","inst","3"
"1","7","gather","(128, 1, 1)","Command line profiler metrics","smsp__inst_executed_op_shared_ld_pred_on_any.sum","inst","4"
"""  # noqa: E501
STAND_IN = """#!{python}
import pathlib, subprocess, sys
at = sys.argv.index("--log-file")
pathlib.Path(sys.argv[at + 1]).write_text({log!r})
sys.exit(subprocess.call(sys.argv[at + 2 :]) if {runs} else 1)
"""
ENVIRONMENT = ArmEnvironment("main", Kernels.locate("cpu_faults.py", PLUGINS), None, Stack())

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script")


def counted(folder, fault="none", log=LOG, runs=True):
    ncu = folder / "ncu"
    ncu.write_text(STAND_IN.format(python=sys.executable, log=log, runs=runs))
    ncu.chmod(0o755)
    call = ArmCall("double", Case({"M": 4}, "fp32", None, "M=4", 4, [], 0, 0, 0), {"FAULT": fault})
    with mock.patch.dict(os.environ, PATH=str(folder)):
        profiler = NsightCompute()
    return counters.count(profiler, ENVIRONMENT, call, "cpu")


@posix
def test_counts_are_summed_over_the_call_s_launches(tmp_path):
    counts = counted(tmp_path, "noisy")
    assert (counts["warp_instructions"], counts["matrix"]) == (1_234_567, 1024)
    assert (counts["global_to_shared_copies"], counts["shared_loads"]) == (None, 7)


def test_counting_holds_the_device_s_lock(monkeypatch):
    card = SimpleNamespace(arch="sm_90", card="counters-test")
    monkeypatch.setattr(SharedMachine, "shared_runner", lambda *_: SimpleNamespace(identity=card))
    rival = DeviceLock(card.card)
    with counters.reserved(ENVIRONMENT, Timing(), "0", "sm_90"):
        assert not rival.acquire(0)
    assert rival.acquire(0)
    rival.release()
    card.arch = "sm_80"
    with (
        pytest.raises(MachineError, match="GPU is sm_80"),
        counters.reserved(ENVIRONMENT, Timing(), "0", "sm_90"),
    ):
        pass


@posix
def test_a_wrong_kernel_is_not_counted(tmp_path):
    with pytest.raises(CheckError, match="rel_l2"):
        counted(tmp_path, "wrong")


@posix
@pytest.mark.parametrize(
    ("log", "complaint"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "does not let this user"),
        ("==PROF== Hello\n==ERROR== No driver.\n", "counted nothing: ==ERROR== No driver"),
    ],
)
def test_ncu_s_refusal_is_the_machine_s_fault(tmp_path, log, complaint):
    with pytest.raises(MachineError, match=complaint):
        counted(tmp_path, log=log, runs=False)


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute, though no GPU")
def test_the_real_ncu_knows_the_options_and_metrics():
    def said(*words):
        return subprocess.run(["ncu", *words], capture_output=True, text=True).stdout.split()

    assert {word for word in OPTIONS if word.startswith("--")} <= set(said("--help"))
    metrics = {name.removesuffix(".sum") for name in METRICS}
    assert metrics <= set(said("--query-metrics", "--chips", "gh100"))
