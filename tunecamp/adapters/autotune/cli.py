"""The commands capture, exec and warm."""

from __future__ import annotations

import math
import os
import shlex
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunecamp.cli.options import AsJson
from tunecamp.cli.output import print_answer
from tunecamp.devices import CompileTarget, backends, device_names, traits_of
from tunecamp.errors import InputError, MachineError, suggestion
from tunecamp.files import writing
from tunecamp.render.document import DocumentPart, Styled, TextTable
from tunecamp.render.text import counted

if TYPE_CHECKING:
    from tunecamp.adapters.autotune.folder import CaptureFolder
    from tunecamp.adapters.autotune.served import ServedTables
    from tunecamp.adapters.autotune.session import Session

_Command = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND", help="The command to run, after --.")
]
_Tables = Annotated[
    Path, typer.Option("--tables", metavar="DIR", help="The tables that `run` wrote for a capture.")
]
_Device = Annotated[
    str | None,
    typer.Option("--device", metavar="cpu", help="Run the kernels under Triton's interpreter."),
]
_Limit = Annotated[
    float,
    typer.Option("--limit", metavar="GIB", help="The most disk space for the recorded tensors."),
]
_DEFAULT_LIMIT_GIB = 16.0
_HOW_TO_JOIN = "from a Python that gets this PYTHONPATH (not with -I or -E, nor with it replaced)"
_STDERR = 2
_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM)
"""The statuses of a command that was told to stop, which is how the capture of a server ends."""


def capture(
    command: _Command,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write or add to.")] = Path(
        "calls"
    ),
    limit: _Limit = _DEFAULT_LIMIT_GIB,
    shapes: Annotated[
        bool, typer.Option(help="Also record convolutions and matrix products.")
    ] = True,
    device: _Device = None,
    as_json: AsJson = False,
) -> None:
    """Run a command, and record its autotuned kernels' calls for a campaign."""
    from tunecamp.adapters.autotune.session import Session

    environment, limit_bytes = _device_environment(device), _bytes(limit)
    folder = _created(out)
    session = Session(os.urandom(6).hex(), str(out.absolute()), limit_bytes, shapes)
    earlier = set(folder.log_files())
    status = _wait(command, session.environment() | environment, _STDERR if as_json else None)
    summary = _finish(folder, session)
    if status not in (0, *_STOPPED):
        kept = " What it captured until then is kept." if summary["keys"] else ""
        cause = f"The command failed with exit status {status}."
        no_gpu = "" if device or kept else " On a machine with no GPU, add --device cpu."
        raise InputError(cause, f"See its output above.{kept}{no_gpu}")
    # What earlier commands left in the folder must not pass for this one's.
    if not (summary["keys"] or summary["shapes"]) or earlier >= set(folder.log_files()):
        raise InputError(
            "No autotuned kernel, convolution or matrix product was seen.",
            f"Check that the command calls one, {_HOW_TO_JOIN}.",
        )
    print_answer(as_json, summary, _captured(summary, device))


def exec(
    command: _Command,
    tables: _Tables,
    on_miss: Annotated[
        str,
        typer.Option(
            metavar="autotune|nearest|error", help="What to do for a call that has no entry."
        ),
    ] = "autotune",
    misses: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Record the calls that have no entry in this folder."),
    ] = None,
    limit: _Limit = _DEFAULT_LIMIT_GIB,
    device: _Device = None,
) -> None:
    """Run a command whose autotuned kernels take their configs from tables."""
    from tunecamp.adapters.autotune.served import ON_MISS, ServedTables
    from tunecamp.adapters.autotune.session import Session

    if on_miss not in ON_MISS:
        raise InputError(f"--on-miss cannot be '{on_miss}'.", suggestion(on_miss, ON_MISS))
    environment, limit_bytes = _device_environment(device), _bytes(limit)
    ServedTables(tables)  # Bad tables are reported now, and not by each of the command's processes.
    folder = _created(misses) if misses else None
    session = Session(
        os.urandom(6).hex(),
        str(misses.absolute()) if misses else None,
        limit_bytes,
        tables=str(tables.absolute()),
        on_miss=on_miss,
    )
    before = folder.counts() if folder else Counter()
    with tempfile.TemporaryDirectory(prefix="tunecamp-") as scratch:
        receipt = Path(scratch, "served")
        session = replace(session, receipt=str(receipt))
        status = _wait(command, session.environment() | environment, None)
        if status == 0 and not receipt.exists():
            typer.echo(
                f"Warning: the tables were not used. No process imported Triton {_HOW_TO_JOIN}.",
                err=True,
            )
    if folder:
        _finish(folder, session)
        if missed := folder.counts() - before:
            typer.echo(
                f"The tables had no entry for {counted(len(missed), 'key')}. Those calls are "
                f"recorded in {misses}, where a campaign can tune them.",
                err=True,
            )
    raise typer.Exit(status)


def warm(
    tables: _Tables,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The GPU to compile for, such as sm_90. [default: the tables']"
        ),
    ] = None,
    python: Annotated[
        str | None, typer.Option(help="The Python that will run your program. [default: this one]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fill Triton's cache with the binaries that serving needs. No GPU is used."""
    from tunecamp.adapters.autotune.served import ServedTables

    served = ServedTables(tables)
    chosen = _target(served, target)
    skipped = {
        number: why
        for number, launch in enumerate(served.launches)
        if (why := _why_not_warmed(served, launch))
    }
    wanted = [number for number in range(len(served.launches)) if number not in skipped]
    failed = _compile(tables, wanted, chosen, python)

    def listed(causes: dict[int, str]) -> list[dict[str, str]]:
        pairs = dict.fromkeys((served.launches[n]["kernel"], why) for n, why in causes.items())
        return [{"kernel": kernel, "cause": why} for kernel, why in pairs]

    summary: dict[str, Any] = {
        "ok": not failed,
        "target": asdict(chosen),
        "compiled": len(wanted) - len(failed),
        "skipped": listed(skipped),
        "failed": listed(failed),
    }
    parts: list[DocumentPart] = [
        *(Styled(f"Skipped {e['kernel']}: {e['cause']}.", "warning") for e in summary["skipped"]),
        *(Styled(f"Failed on {e['kernel']}: {e['cause']}.", "error") for e in summary["failed"]),
        f"Triton's cache has the binaries of {summary['compiled']} of {len(served.launches)} "
        f"launches, for {chosen.backend} {chosen.arch}.",
    ]
    print_answer(as_json, summary, parts)
    raise typer.Exit(1 if failed else 0)


COMMANDS = [capture, exec, warm]


def _device_environment(device: str | None) -> dict[str, str]:
    if device is not None and device not in device_names():
        raise InputError(
            f"--device cannot be '{device}', because the command chooses its own GPUs.",
            suggestion(device, device_names()),
        )
    return dict(traits_of(device).environment) if device else {}


def _bytes(limit_gib: float) -> int:
    if not 0 < limit_gib < math.inf:
        raise InputError(f"--limit cannot be {limit_gib:g}.", "Give a number of GiB above 0.")
    return int(limit_gib * 2**30)


def _created(path: Path) -> CaptureFolder:
    """Makes and reads the folder, so that a bad one is found before the command has run."""
    from tunecamp.adapters.autotune.folder import CaptureFolder

    folder = CaptureFolder(path)
    with writing(path):
        folder.create()
    folder.calls()
    folder.logs()
    return folder


def _wait(command: Sequence[str], environment: dict[str, str], stdout: int | None) -> int:
    """Runs the command to its end, and returns its exit status as a shell would give it."""
    try:
        process = subprocess.Popen(command, env=os.environ | environment, stdout=stdout)
    except OSError as error:
        raise InputError(
            f"{command[0]}: cannot start it: {error.strerror}.",
            "Give a whole command after --, as in `-- python train.py`.",
        ) from error
    # A terminal sends Ctrl-C to the command too, which decides what to do about it. A scheduler
    # sends its request to stop to this process alone.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
    }
    try:
        status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _finish(folder: CaptureFolder, session: Session) -> dict[str, Any]:
    """Tidies the folder after a command, writes its shape list, and sums up what it holds."""
    from tunecamp.shapes.listed import gather

    with writing(folder.path):
        folder.end_session(session.id)
    logs, counts = folder.logs(), folder.counts()
    seen = (listed for log in logs for listed in log.listed_shapes())
    found = gather(seen, str(folder.shapes))
    if found.shapes:
        found.save(folder.shapes)
    keys = [
        {
            "kernel": call.table,
            "key": call.key,
            "calls": counts[f"{call.table} {call.key}"],
            "configs": len(call.listed),
            "problem": call.problem or None,
        }
        for call in folder.calls()
    ]
    return {
        "ok": True,
        "campaign": str(folder.campaign) if keys else None,
        "keys": keys,
        "launches": len({launch["id"] for log in logs for launch in log.launches}),
        "tensor_bytes": folder.tensor_bytes(),
        "shapes": len(found.shapes),
        "convolutions": sum(listed.op == "conv_fwd" for listed in found.shapes),
        "shape_list": str(folder.shapes) if found.shapes else None,
    }


def _captured(summary: dict[str, Any], device: str | None) -> Iterator[DocumentPart]:
    keys = summary["keys"]
    rows = [[k["kernel"], k["key"], f"{k['calls']:,}", str(k["configs"])] for k in keys]
    yield TextTable("Captured", ["kernel", "key", "calls", "configs"], rows, 2, greppable=True)
    for kernel, why in dict.fromkeys((k["kernel"], k["problem"]) for k in keys if k["problem"]):
        yield Styled(f"{kernel} cannot be replayed: {why}.", "warning")
    if summary["shapes"]:
        yield (
            f"The shapes of convolutions and matrix products, {summary['shapes']:,} in all, are in "
            f"{summary['shape_list']}."
        )
    if summary["convolutions"]:
        campaign, shapes = Path("model.toml"), summary["shape_list"]
        written = campaign.is_file() and Path(shapes).as_posix().encode() in campaign.read_bytes()
        words = ["run", str(campaign)] if written else ["init", str(campaign), "--shapes", shapes]
        lead = "To tune the bundled kernels for those convolutions" if keys else "Next"
        yield Styled(f"{lead}: {shlex.join(['tunecamp', *words])}")
    if keys:
        yield (
            f"The folder holds {summary['tensor_bytes'] / 2**20:,.1f} MiB of your program's "
            "tensors, so keep it as private as that data."
        )
        words = ["tunecamp", "run", summary["campaign"], *(["--device", device] if device else [])]
        yield Styled(f"Next: {shlex.join(words)}")


def _target(served: ServedTables, name: str | None) -> CompileTarget:
    known = {n: t for each in backends().values() for n, t in each.traits.targets.items()}
    if name is not None:
        if name not in known:
            raise InputError(f"--target: there is no target '{name}'.", suggestion(name, known))
        return known[name]
    if served.card is None or served.card["name"] != served.device:
        raise InputError(
            f"{served.folder}: the calls were not captured and tuned on one kind of GPU.",
            f"Name the GPU to compile for with --target: {', '.join(known)}.",
        )
    return CompileTarget(**served.card["target"])


def _why_not_warmed(served: ServedTables, launch: dict[str, Any]) -> str:
    table = served.kernels.get(launch["kernel"])
    if not launch["problem"] and launch["key"] and not (table and launch["key"] in table.configs):
        return f"the tables have no entry for {launch['key']}"
    return str(launch["problem"])


def _compile(
    tables: Path, launches: list[int], target: CompileTarget, python: str | None
) -> dict[int, str]:
    """Compiles these launches on all cores, and returns the cause of each one that failed."""
    from tunecamp.adapters import Kernels
    from tunecamp.adapters.autotune import PLUGINS
    from tunecamp.adapters.autotune.served import WARMING_FAMILY
    from tunecamp.cli.progress import shown_progress
    from tunecamp.runners.launcher import START_TIMEOUT_S, Launchers
    from tunecamp.runners.pool import CompilePool, usable_cores
    from tunecamp.runners.process import Worker
    from tunecamp.runners.stacks import Stack
    from tunecamp.shapes import Problem, Shape

    plugin = PLUGINS / "tunecamp_launches.py"
    kernels = Kernels(plugin.stem, plugin.stem, str(plugin), str(tables.absolute()))
    # The library is found as the serving process will find it, so PYTHONPATH is passed on.
    stack = Stack(python, {"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
    failed = {}
    with ExitStack() as cleanup, shown_progress() as progress:
        launchers = Launchers(target.backend)
        cleanup.callback(launchers.reaper.close)
        launcher = launchers.of("warm", stack, progress)

        def start() -> Worker:
            worker = launcher.start()
            settings = {"role": "compile", "kernels": kernels.request, "target": asdict(target)}
            worker.call("start", START_TIMEOUT_S, phases=str(worker.phases), **settings)
            return worker

        pool = cleanup.enter_context(closing(CompilePool(start, usable_cores(), START_TIMEOUT_S)))
        cleanup.callback(launcher.close)
        problems = {number: Problem(Shape(launch=number), "captured") for number in launches}
        compiles = {
            n: pool.submit(WARMING_FAMILY, p, {}, compile=True) for n, p in problems.items()
        }
        progress.begin("Compile", len(compiles))
        for number, compiled in compiles.items():
            if failure := compiled.result():
                failed[number] = failure.reason or failure.status
            progress.advance()
        if pool.unavailable:
            raise MachineError(
                f"The workers that compile could not start: {pool.unavailable}.",
                "Give --python an interpreter that has torch, Triton and the library.",
            )
    return failed
