"""Does `tunecamp compare` find a planted slowdown on exactly the shapes that have it?

    python benchmarks/compare_revisions.py [--device 0] [--json FILE]

The bundled kernels are committed to a scratch repository, and that revision is compared with itself
in two processes. A second revision makes `conv_general` idle after its work, on every other shape
that is long enough for a delay to be sized, for a tenth of the time that the first run measured.
Both launch the idle kernel: it keeps consecutive calls from overlapping, which by itself makes some
shapes faster.
Exits 1 unless the first comparison finds no change, and the second finds exactly those shapes.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FAMILY = "conv_general"

_SHORTEST_US = 30.0
_NO_DELAYS = "_DELAYS_NS = {}"
_IDLING = """

import time

import triton
from triton.language.extra.cuda import globaltimer

_DELAYS_NS = {}


@triton.jit(do_not_specialize=["delay_ns"])
def _idle(delay_ns):
    now = globaltimer()
    end = now + delay_ns
    while now < end:
        now = globaltimer()


def _slowed(self, problem, config, device):
    launch = GemmFamily.plan(self, problem, config, device)
    delay_ns = _DELAYS_NS.get(str(problem), 0)

    def slowly(tensors):
        launch(tensors)
        if device.backend == "cpu":
            time.sleep(delay_ns / 1e9)
        else:
            _idle[(1,)](delay_ns, num_warps=1)

    return slowly


ConvGeneral.plan = _slowed
"""


def commit(repository: Path, tag: str) -> None:
    git = ["git", "-C", str(repository), "-c", "user.name=bench", "-c", "user.email=b@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", tag], ["tag", tag]):
        subprocess.run([*git, *words], check=True, capture_output=True)


def first_revision(repository: Path) -> Path:
    """Returns the package's folder."""
    package = repository / "tunecamp_kernels"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "kernels/tunecamp_kernels", package, ignore=ignore)
    with (package / "families/direct.py").open("a", encoding="utf-8") as source:
        source.write(_IDLING)
    commit(repository, "first")
    return package


def second_revision(package: Path, delays_ns: dict[str, int]) -> None:
    source = package / "families/direct.py"
    text = source.read_text(encoding="utf-8").replace(_NO_DELAYS, f"_DELAYS_NS = {delays_ns!r}")
    source.write_text(text, encoding="utf-8")
    commit(package.parent, "second")


def compare(package: Path, revision: str, options: argparse.Namespace) -> dict[str, Any]:
    command = [sys.executable, "-m", "tunecamp", "compare", "--json", "--family", FAMILY]
    command += ["--kernels", str(package / "__init__.py"), "--shapes", str(options.shapes)]
    command += ["--baseline", "revision=first", "--candidate", f"revision={revision}"]
    command += ["--device", options.device]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, check=False)
    if done.returncode:
        sys.exit(done.returncode)  # It has said why.
    return dict(json.loads(done.stdout))


def changed(result: dict[str, Any]) -> dict[str, str]:
    return {row["shape"]: row["standing"] for row in result["rows"] if row["standing"] != "neutral"}


def describe(title: str, rows: list[dict[str, Any]], expected: str) -> None:
    if speedups := [row["speedup"] for row in rows if row["speedup"]]:
        spread = f"{min(speedups):.3f} to {max(speedups):.3f}"
        flagged = sum(row["standing"] != "neutral" for row in rows)
        median = statistics.median(speedups)
        print(f"{title}: {flagged} of {len(rows)} changed; median {median:.3f}, {spread}")
    for row in rows:
        if row["standing"] != expected:
            print(f"  {row['shape']}: {row['standing']}, {row['failure'] or row['interval']}")
    sys.stdout.flush()


def save(path: Path | None, **document: object) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=2), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="0", help="a GPU's index, or cpu")
    parser.add_argument("--shapes", type=Path, default=ROOT / "campaigns/shapes/reference-48.csv")
    parser.add_argument("--slowdown", type=float, default=0.1)
    parser.add_argument("--json", type=Path, help="save both comparisons")
    options, began = parser.parse_args(), time.monotonic()
    options.shapes = options.shapes.resolve()
    with tempfile.TemporaryDirectory() as folder:
        package = first_revision(Path(folder))
        same = compare(package, "first", options)
        print(f"{same['arms']['baseline']['device']}; {same['arms']['baseline']['software']}")
        describe("A revision against itself", same["rows"], "neutral")
        save(options.json, itself=same)
        long = [row for row in same["rows"] if row["baseline"] >= _SHORTEST_US]
        delays_ns = {r["shape"]: round(1e3 * options.slowdown * r["baseline"]) for r in long[::2]}
        second_revision(package, delays_ns)
        slowed = compare(package, "second", options)
    save(options.json, itself=same, slowed=slowed, delays_ns=delays_ns)
    rows = slowed["rows"]
    describe("Slowed shapes", [row for row in rows if row["shape"] in delays_ns], "regressed")
    describe("Other shapes", [row for row in rows if row["shape"] not in delays_ns], "neutral")
    for reason in dict.fromkeys([*same["skipped"], *slowed["skipped"]]):
        print(f"Skipped: {reason}")
    exact = not changed(same) and changed(slowed) == dict.fromkeys(delays_ns, "regressed")
    passed = exact and bool(delays_ns) and not same["skipped"] and not slowed["skipped"]
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
