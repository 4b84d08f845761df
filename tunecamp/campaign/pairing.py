"""Finds out whether the torch and the Triton of a stack belong together, and what to do if not."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tunecamp.devices import backend_of

OLDEST_TRITON = (3, 4)
_SAME_INDEX = "with the package index that torch came from"


def pairing_faults(installed: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields each fault and its remedy. `installed` is what `worker.inventory.installed` prints."""
    torch, triton = installed["torch"], installed["triton"]
    if torch is None:
        return  # The stack then fails to start, which says all that there is to say.
    listed = _requirements(torch["requires"])
    wanted = next((r for r in listed if _applies(r, installed["markers"])), None)
    # Where torch requires no Triton, as on Windows, it still works with the release that its
    # build for Linux requires.
    pins = (pin.version for each in ([wanted] if wanted else listed) for pin in each.specifier)
    release = next(filter(None, map(_release, pins)), None)
    of_torch = f"torch {torch['version']}"
    if triton is None:
        # pip still lists a distribution whose files went when another one was uninstalled.
        left = [name for name in installed["packages"] if "triton" in name]
        yield f"{of_torch} has no Triton beside it.", _remedy(wanted, release, left)
        return

    distributions = triton["distributions"]
    remedy = _remedy(wanted, release, [each["name"] for each in distributions])
    if fault := _damage(distributions) or _mismatch(of_torch, wanted, release, triton):
        yield fault, remedy
    elif (own := _release(triton["version"])) and own < OLDEST_TRITON:
        yield f"Triton {triton['version']} is too old for tunecamp.", _remedy(None, own, [])
    for backend in map(backend_of, torch["runtimes"]):
        if backend.vendor and backend.vendor.lower() not in triton["backends"]:
            yield (
                f"{of_torch} is built for {backend.vendor}'s GPUs, and Triton {triton['version']} "
                "has no backend for them.",
                "Install a build of Triton that has one.",
            )


def _damage(distributions: list[dict[str, Any]]) -> str | None:
    """Says how the installers have spoilt the folder `triton`, if they have."""
    if len(distributions) < 2:
        return None
    names = [f"{each['name']} {each['version']}" for each in distributions]
    whole = [n for n, each in zip(names, distributions, strict=True) if not each["changed_files"]]
    state = f", and {whole[0]} has overwritten the rest" if len(whole) == 1 else ""
    return f"{' and '.join(names)} are installed into the same folder{state}."


def _mismatch(
    of_torch: str,
    wanted: Requirement | None,
    release: tuple[int, ...] | None,
    triton: Mapping[str, Any],
) -> str | None:
    if wanted and triton["distributions"]:
        name, version = (triton["distributions"][0][key] for key in ("name", "version"))
        allowed = _release(version) and wanted.specifier.contains(version, prereleases=True)
        if not allowed or name != canonicalize_name(wanted.name):
            return f"{of_torch} requires {_text(wanted)}, and the stack has {name} {version}."
    elif release and _release(version := triton["version"]) not in (None, release):
        return f"{of_torch} goes with Triton {_dotted(release)}, and the stack has {version}."
    return None


def _remedy(wanted: Requirement | None, release: tuple[int, ...] | None, present: list[str]) -> str:
    if release and release < OLDEST_TRITON:
        return (
            f"tunecamp needs Triton {_dotted(OLDEST_TRITON)} or later, so install a newer torch "
            "and the Triton that goes with it."
        )
    # All of them must go, because removing only one would take the files that they share.
    first = f"Run `pip uninstall {' '.join(dict.fromkeys(present))}`, and then " if present else ""
    if wanted:
        return f'{first or "Run "}`pip install "{_text(wanted)}"` {_SAME_INDEX}.'
    which = f"Triton {_dotted(release)}" if release else "Triton"
    return f"{first + 'install' if first else 'Install'} one build of {which} for this system."


def _requirements(lines: list[str]) -> list[Requirement]:
    parsed = []
    for line in lines:
        with suppress(InvalidRequirement):
            parsed.append(Requirement(line))
    return parsed


def _applies(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": "", **markers})


def _release(version: str) -> tuple[int, ...] | None:
    """The first two numbers of a version, or None if it has no such form."""
    with suppress(InvalidVersion):
        return Version(version.removesuffix(".*")).release[:2]
    return None


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _text(requirement: Requirement) -> str:
    return f"{requirement.name}{requirement.specifier}"
