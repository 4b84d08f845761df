"""The commands whose answers are stored, and how to run one beside a copy of the stored files."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

STORED = Path(__file__).parent / "stored"


class Command(NamedTuple):
    words: str
    exit_code: int = 0
    same_values: bool = True
    """False where the answer depends on new timings or on the installed compiler."""


_FINISHED = "every-key.toml --device cpu --records records/finished"
_TIMINGS = "--timings timings.csv --baseline before_us --candidate after_us"

# These measure nothing again, so they must leave every row of the records as it is.
RESUMING = {
    "confirm": Command(f"confirm {_FINISHED} --stacks other"),
    "route": Command(f"route {_FINISHED} --stacks other --shapes shapes.csv"),
    "sweep": Command(f"sweep {_FINISHED} --budget 8m"),
    "run": Command(f"run {_FINISHED} --stacks other"),
    "compare": Command("compare comparison.toml --device cpu --records records/comparison"),
}

OTHERS = {
    "audit-simulated": Command("audit-donor --records records/simulated"),
    "audit-finished": Command("audit-donor --records records/finished"),
    "audit-higher-bar": Command(
        "audit-donor records/simulated/tables --donor records/simulated/base "
        "--records records/simulated --rule strict --min-gain 3",
        exit_code=1,
    ),
    "audit-manifest": Command(
        "audit-donor records/simulated/tables --donor records/simulated/donor "
        "--manifest records/simulated/tables/manifest.json"
    ),
    "audit-no-manifest": Command(
        "audit-donor records/simulated/tables --donor records/simulated/donor", exit_code=1
    ),
    "emit-other-rule": Command(
        "emit-tables --records records/simulated --out plain --rule plain --min-gain 1.01 "
        "--max-loss 0.5 --fallback vote --min-votes 2 --force"
    ),
    "report": Command("report every-key.toml --records records/finished"),
    "status": Command("status --records records/simulated"),
    "status-killed-in-sweep": Command("status small.toml --records records/killed-in-sweep"),
    "status-killed-in-confirm": Command("status records/killed-in-confirm"),
    "status-no-records": Command("status --records nowhere", exit_code=2),
    "explain": Command("explain --records records/simulated"),
    "explain-shape": Command(
        "explain --records records/simulated --family sim --shape M=40 --m 40"
    ),
    "explain-entry": Command("explain --records records/finished --family double --entry M=8"),
    "replay": Command("replay --records records/finished --strategy race,protocol"),
    "init": Command("init new.toml --name new --donor old --kernels waits.py --families double"),
    "init-kernel": Command("init mine.toml mine.py --kernel"),
    "shapes": Command("shapes miopen.txt --format miopen --out saved.json"),
    "shapes-columns": Command("shapes shapes.csv --columns label,M,count"),
    "shapes-capture": Command("shapes model.py --capture -- 2"),
    "compare-timings": Command(
        f"compare {_TIMINGS} --reference torch_us --band 4% --predicate 'M <= 32' --out result.md"
    ),
    "compare-regression": Command(f"compare {_TIMINGS} --fail-on-regression", exit_code=1),
    "dry-run": Command("run from-git.toml --dry-run --device cpu", same_values=False),
    "no-such-gpu": Command("sweep small.toml --device 999", exit_code=3),
    "doctor": Command("doctor small.toml --device cpu", same_values=False),
    "rank-donors": Command("rank-donors small.toml shipped --device cpu", same_values=False),
    "inspect": Command(
        "inspect ROWS=1 ROWS=2 --kernels softmax.py --family softmax --shape M=8,N=64 "
        "--target sm_90 --out listings",
        same_values=False,
    ),
}


def copy_stored(folder):
    """Returns a copy of the stored files in `folder`, so that no command changes the originals."""
    return shutil.copytree(STORED, folder / "work", ignore=shutil.ignore_patterns("answers"))


def commit_tables(folder):
    """Makes the git repository that from-git.toml names."""
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "old", "shipped"], ["commit", "--no-gpg-sign", "-m", "Tables"]):
        subprocess.run(["git", *author, *words], cwd=folder, check=True, capture_output=True)


def environment(folder):
    """Puts stack/sitecustomize.py on the path. A campaign file cannot do it, because the absolute
    path would then become part of a comparison's setup."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [folder / "stack", *(Path(path).absolute() for path in inherited)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}


def tunecamp(folder, words):
    return subprocess.run(
        [sys.executable, "-m", "tunecamp", *shlex.split(words)],
        cwd=folder,
        env=environment(folder),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=400,
    )
