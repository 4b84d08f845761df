"""Compares `capture`, `run`, `warm` and `exec` with a library's own `@triton.autotune`.

Every step runs `autotuned_calls.py` in a new process. The library must be importable:

    python benchmarks/autotuned.py --out /tmp/fla gated_delta_rule kda gla
    python benchmarks/autotuned.py --out /tmp/liger liger_dyt liger_mlp

The steps, which `--steps` can choose among:

    own     the library's own tuner from an empty cache, then again with `cache_results`
    tune    `capture` and `run`, from an empty cache
    serve   `warm` into an empty cache, then `exec`
    steady  later calls with the library's own picks and with the tables, in alternating processes
    repeat  two more campaigns, and the entries on which the three differ
    widen   a campaign with `widen = true`, within --budget if given, and `exec` with its tables

Results are added to `results.json` as each step ends, and every command's output to `log.txt`.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from harness import Records, row_gain

from tunecamp.tables import read_tables

TUNECAMP = [sys.executable, "-m", "tunecamp"]
STEPS = ("own", "tune", "serve", "steady", "repeat", "widen")
_CACHING = {"TRITON_CACHE_AUTOTUNING": "1"}
_STEADY_PROCESSES = 3
_STEADY_TIMES = ["steady_us", "host_us", "device_us"]


class Comparison:
    """The steps, which share one folder. Each returns its results."""

    def __init__(
        self, out: Path, operators: list[str], device: str | None, budget: str | None
    ) -> None:
        self._out = out
        self._budget = ["--budget", budget] if budget else []
        self._script = [sys.executable, Path(__file__).with_name("autotuned_calls.py"), *operators]
        self._device = ["--device", device] if device else []

    def own(self) -> dict[str, Any]:
        script = [*self._script, "--steady"]
        cold = self._lines(self._run("own", script, _CACHING)[0])
        return {"cold": cold, "cache_results": self._lines(self._run("own", script, _CACHING)[0])}

    def tune(self) -> dict[str, Any]:
        capture = [*TUNECAMP, "capture", "--out", "calls", *self._device, "--", *self._script]
        capture_s = self._run("tune", capture)[1]
        summary, run_s = self._campaign("calls/campaign.toml", "first")
        tensor_bytes = sum(file.stat().st_size for file in self._out.glob("calls/tensors/*"))
        return {"capture_s": capture_s, "run_s": run_s, "tensor_bytes": tensor_bytes, **summary}

    def serve(self) -> dict[str, Any]:
        target = ["--target", "sm_90"] if self._device else []
        warm = [*TUNECAMP, "warm", "--tables", "first/tables", *target, "--json"]
        output, warm_s = self._run("serve", warm)
        before = self._binaries("serve")
        calls = self._exec("serve", "first")
        late = sorted(self._binaries("serve") - before)
        return {"warm_s": warm_s, "warm": json.loads(output), "compiled_late": late, "calls": calls}

    def steady(self) -> dict[str, Any]:
        """The library tunes on the campaign's binaries, and keeps its picks for later processes."""
        if self._device:
            return {"skipped": "it needs a GPU"}
        own, served = [], []
        for _ in range(_STEADY_PROCESSES):
            own += self._lines(self._run("tune", [*self._script, "--steady"], _CACHING)[0])
            served += self._exec("tune", "first")
        both = {"own": pd.DataFrame(own), "served": pd.DataFrame(served)}
        return {
            name: calls.groupby("operator")[_STEADY_TIMES].agg(list).to_dict("index")
            for name, calls in both.items()
        }

    def repeat(self) -> dict[str, Any]:
        """For each entry that differs, gives each campaign's gains for the configs in question."""
        names = ("first", "second", "third")
        seconds = [self._campaign("calls/campaign.toml", name)[1] for name in names[1:]]
        tables = [read_tables(self._out / name / "tables").tables for name in names]
        finals = [Records(self._out / name).rows(["final"]) for name in names]
        entries = [(family, entry) for family in tables[0] for entry in tables[0][family].entries]
        differing = {}
        for family, entry in entries:
            chosen = [json.dumps(t[family].entries.get(entry), sort_keys=True) for t in tables]
            if len(set(chosen)) > 1:
                differing[f"{family} {entry}"] = [
                    {
                        row.config: row_gain(row)
                        for row in rows
                        if (row.family, row.problem.split()[0]) == (family, entry.key)
                        and row.config in chosen
                    }
                    | {"chosen": config}
                    for rows, config in zip(finals, chosen, strict=True)
                ]
        return {"run_s": seconds, "entries": len(entries), "differing": differing}

    def widen(self) -> dict[str, Any]:
        text = (self._out / "calls/campaign.toml").read_text()
        (self._out / "calls/wide.toml").write_text(text.replace("widen = false", "widen = true"))
        summary, run_s = self._campaign("calls/wide.toml", "wide", *self._budget)
        return {"run_s": run_s, **summary, "calls": self._exec("tune", "wide")}

    def _campaign(self, file: str, records: str, *options: str) -> tuple[dict[str, Any], float]:
        command = [*TUNECAMP, "run", file, "--records", records, *self._device, *options, "--json"]
        output, seconds = self._run("tune", command)
        summary = json.loads(output)
        wanted = ("device", "reasons", "median_gain", "max_gain", "statuses", "seconds", "notes")
        return {key: summary[key] for key in (*wanted, "compiled_while_timing")}, seconds

    def _exec(self, cache: str, records: str) -> list[Any]:
        command = [*TUNECAMP, "exec", "--tables", f"{records}/tables", *self._device, "--"]
        steady = [] if self._device else ["--steady"]
        return self._lines(self._run(cache, [*command, *self._script, *steady])[0])

    def _binaries(self, cache: str) -> set[str]:
        folder = self._out / f"cache-{cache}"
        built = (file for kind in ("cubin", "hsaco", "so") for file in folder.glob(f"*/*.{kind}"))
        return {str(file.relative_to(folder)) for file in built}

    def _run(
        self, cache: str, command: list[Any], variables: dict[str, str] | None = None
    ) -> tuple[str, float]:
        """Runs a command with the named compile cache, and returns its output and its seconds."""
        env = (
            os.environ | {"TRITON_CACHE_DIR": str(self._out / f"cache-{cache}")} | (variables or {})
        )
        with (self._out / "log.txt").open("a") as log:
            print("$", *command, file=log, flush=True)
            began = time.perf_counter()
            done = subprocess.run(
                command, cwd=self._out, env=env, stdout=subprocess.PIPE, stderr=log, text=True
            )
            seconds = time.perf_counter() - began
            print(done.stdout, f"[{seconds:.1f} s]", file=log)
        done.check_returncode()
        return done.stdout, seconds

    @staticmethod
    def _lines(output: str) -> list[Any]:
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("operators", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--steps", default=",".join(STEPS))
    parser.add_argument(
        "--device", choices=["cpu"], help="rehearse operators that Triton's interpreter can run"
    )
    parser.add_argument("--budget", help="for the search of the step `widen`, such as 60s")
    options = parser.parse_args()
    if unknown := set(steps := options.steps.split(",")) - set(STEPS):
        parser.error(f"there is no step {min(unknown)}")
    options.out.mkdir(parents=True, exist_ok=True)
    out = options.out.absolute()
    comparison = Comparison(out, options.operators, options.device, options.budget)
    file, failed = options.out / "results.json", False
    for step in steps:
        try:
            found = getattr(comparison, step)()
        except subprocess.CalledProcessError as error:
            found, failed = {"failed": str(error)}, True
        results = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(results | {step: found}, indent=2) + "\n")
        print(step, json.dumps(found), flush=True)
        if step == "tune" and "failed" in found:
            sys.exit(f"The other steps need this one's tables. See {out / 'log.txt'}.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
