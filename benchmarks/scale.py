"""How the commands that read records scale, and whether a worker's memory grows.

    python benchmarks/scale.py [--records DIR]

A finished campaign's rows are copied until there are 100,000 and 1,000,000. The copies stand for
further trials of the search, which is what makes real records large. With no --records, the
demo is run first. No GPU is needed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

TUNECAMP = [sys.executable, "-m", "tunecamp"]
SIZES = (100_000, 1_000_000)
CANDIDATES = 5_000


def enlarge(folder: Path, rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from harness import Records, parquet_bytes

    path = folder / "measurements.parquet"
    table = pq.read_table(path)
    trials, count = table.filter(pc.field("stage") == "coarse"), rows - table.num_rows
    copies = trials.take(np.arange(count) % trials.num_rows)
    # Distinct values, or Parquet would store and read the copies for next to nothing.
    chance = np.random.default_rng(0)
    replaced = {
        "number": table.num_rows + 1 + np.arange(count),
        "at": chance.random(count),
        "quiet": 1 + chance.random(count) / 10,
        "config": pa.array([f'{{"TRIAL": {n}}}' for n in range(count)]),
        **{
            name: pa.ListArray.from_arrays(np.arange(count + 1) * 2, 1 + chance.random(2 * count))
            for name in ("samples_us", "donor_samples_us")
        },
    }
    for name, values in replaced.items():
        index = copies.schema.get_field_index(name)
        copies = copies.set_column(index, copies.field(index), [values])
    path.write_bytes(parquet_bytes(pa.concat_tables([table, copies])))
    Records(folder).checkpoint()


def cost(*words: str) -> str:
    began = time.perf_counter()
    process = subprocess.Popen([*TUNECAMP, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"tunecamp {words[0]} failed")
    return f"{words[0]} {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def worker_memory() -> str:
    """The timing worker's peak memory over distinct candidates of a trivial kernel."""

    from harness import Job, case_of, timer

    from tunecamp.shapes import Problem, Shape

    peaks = []
    with timer(Path(__file__).resolve().with_name("planted.py"), "cpu") as own:
        for n in range(1, CANDIDATES + 1):
            case = case_of(Problem(Shape(M=1024, fast=1, trial=n // 200), "fp16"))
            result = own.runner.run(Job("coarse", "planted", case, {"PACE": "fast", "TRIAL": n}))
            worker = own.runner._worker
            assert result.status == "ok" and worker is not None
            if n in (100, CANDIDATES):
                peaks.append(
                    f"{worker.memory_bytes / 2**20:.1f} MiB after {n:,} (pid {worker.pid})"
                )
    return ", ".join(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path)
    source = parser.parse_args().records
    with tempfile.TemporaryDirectory() as scratch:
        if source is None:
            source = Path(scratch, "demo")
            subprocess.run([*TUNECAMP, "run", "--records", source], check=True, capture_output=True)
        for rows in SIZES:
            folder = shutil.copytree(source, Path(scratch, str(rows)))
            # Elsewhere, because a child starts out with its parent's peak memory.
            with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
                elsewhere.submit(enlarge, folder, rows).result()
            costs = [
                cost(name, "--records", str(folder)) for name in ("status", "emit-tables", "report")
            ]
            print(f"{rows:>9,} records: {'; '.join(costs)}", flush=True)
    print(f"Worker: {worker_memory()}")


if __name__ == "__main__":
    main()
