"""Counts the instructions that a call executes, with Nsight Compute."""

import csv
import re
import shutil
from pathlib import Path

from tunecamp.errors import MachineError

METRICS = {
    "smsp__inst_executed.sum": "warp_instructions",
    "smsp__inst_executed_pipe_tensor.sum": "matrix",
    "smsp__inst_executed_pipe_uniform.sum": "scalar",
    # Without `pred_on_any`, filler instructions that no thread executes would count as loads.
    "smsp__inst_executed_op_global_ld_pred_on_any.sum": "global_loads",
    "smsp__inst_executed_op_ldgsts_pred_on_any.sum": "global_to_shared_copies",
    "smsp__inst_executed_op_tma_ld_pred_on_any.sum": "bulk_loads",
    "smsp__inst_executed_op_global_st_pred_on_any.sum": "global_stores",
    "smsp__inst_executed_op_tma_st_pred_on_any.sum": "bulk_stores",
    "smsp__inst_executed_op_shared_ld_pred_on_any.sum": "shared_loads",
    "smsp__inst_executed_op_ldsm_pred_on_any.sum": "shared_loads",
    "smsp__inst_executed_op_shared_st_pred_on_any.sum": "shared_stores",
    "smsp__inst_executed_op_shared_stsm_pred_on_any.sum": "shared_stores",
    "smsp__sass_thread_inst_executed_op_integer_pred_on.sum": "thread_integer",
    "smsp__sass_thread_inst_executed_op_fp32_pred_on.sum": "thread_fp32",
}
OPTIONS = (
    *("--csv", "--page", "details", "--print-units", "base", "--profile-from-start", "off"),
    # Counts do not depend on clocks or caches, so the profiler is told to leave both alone.
    *("--clock-control", "none", "--cache-control", "none", "--metrics", ",".join(METRICS)),
)


class NsightCompute:
    """The `Profiler` for NVIDIA's GPUs. Creating it raises MachineError if `ncu` is not found."""

    name = "Nsight Compute"

    def __init__(self) -> None:
        found = shutil.which("ncu") or shutil.which("ncu", path="/usr/local/cuda/bin")
        if found is None:
            raise MachineError(
                "--counters needs Nsight Compute, and ncu was not found.",
                "Put ncu on the PATH, or leave out --counters.",
            )
        self._ncu = found

    def command(self, log: Path) -> list[str]:
        return [self._ncu, *OPTIONS, "--log-file", str(log)]

    def counts(self, log: str) -> dict[str, int | None]:
        """The log holds ncu's messages, and a CSV row for each launch and metric."""
        totals: dict[str, int] = {}
        for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
            name, value = METRICS.get(row.get("Metric Name") or ""), row.get("Metric Value") or ""
            # The locale decides how digits are grouped. A metric that the chip lacks reads "n/a".
            if name and (digits := re.sub(r"[.,]\d\d?$|\D", "", value)):
                totals[name] = totals.get(name, 0) + int(digits)
        return {name: totals.get(name) for name in METRICS.values()} if totals else {}

    def failed(self, output: str) -> bool:
        if "ERR_NVGPUCTRPERM" in output:
            raise MachineError(
                "The driver does not let this user read the GPU's counters (ERR_NVGPUCTRPERM).",
                "See https://developer.nvidia.com/ERR_NVGPUCTRPERM, or leave out --counters.",
            )
        return "==ERROR==" in output

    def complaint(self, output: str) -> str:
        lines = output.strip().splitlines() or ["it printed nothing"]
        alarming = (line for line in lines if re.match("==(ERROR|WARNING)==", line))
        return next(alarming, lines[-1])[:300]
