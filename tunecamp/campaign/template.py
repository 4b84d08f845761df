"""Writes the files of `init`: a campaign file and, on request, a kernel to go with it."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tunecamp.adapters import PLAIN, Adapter, Kernels, ServedModel, adapters, split_prefix
from tunecamp.campaign.file import (
    BUNDLED_KERNELS,
    CURRENT_DONOR,
    DONORS_FROM_KERNELS,
    NAME,
    NO_DONOR,
    STARTER_DONOR,
    as_name,
    bundled,
    named_tables,
)
from tunecamp.errors import InputError, suggestion
from tunecamp.files import remove_file, user_path, write_atomically
from tunecamp.shapes.listed import CONV_OPS, Listed
from tunecamp.shapes.lists import read_shapes

_BUNDLED_DTYPES = ("fp16", "bf16")
_BUILT_IN_DONORS = (STARTER_DONOR, *DONORS_FROM_KERNELS)
_RESERVED_MODULES = {*sys.stdlib_module_names, "numpy", "torch", "triton", "tunecamp"}

_TEMPLATE = """\
name = {name}

# A table is only valid for the kernels that it was measured with: a module, a .py file, or
# "aiter:PATH" for a checkout of AITER.
kernels = {kernels}

# The tables to start from, or "kernels:default" for none. Paths are relative to this file.
donor = {donor}

# Left out, these mean all that the kernels and the donor have.
{families}
# dtypes = ["fp16", "bf16"]
# layouts = ["nhwc", "nchw"]

# Your own shapes. Buckets and `any` are measured on those that the donor does not pin.
{shapes}

# true tunes a separate entry for each of those shapes or, if there are none, of the kernels' own.
pin_shapes = {pin_shapes}

# A gain must hold on every other stack. With none, the report warns of that.
# [stacks.other]
# python = "../other-venv/bin/python"

# [rule]
# min_gain = 1.05
"""

_CURRENT_TEMPLATE = """\
name = {name}
kernels = {kernels}

# Each of the shapes gets an entry, and gains are over the config that it would run today.
donor = {donor}
{shapes}
{families}dtypes = {dtypes}
{layouts}
# A gain must hold on every other stack. With none, the report warns of that.
# [stacks.other]
# python = "../other-venv/bin/python"
"""

_BUNDLED_LAYOUTS = """
# The back end of torch.compile runs every layer channels-last. Add "nchw" if you call conv2d so.
layouts = ["nhwc"]
"""

_MODEL_TEMPLATE = """\
name = {name}
kernels = {kernels}

# Gains are over what the engine would load on this card today. Another card's tables may be named
# here, and their configs are then tried first.
donor = {donor}
{families}
{tables}
# If the engine is installed in another environment than tunecamp:
# [stacks.main]
# python = "../engine-venv"
"""


def write_template(
    path: Path,
    name: str | None,
    kernels: str | None,
    donor: str | None,
    families: Sequence[str],
    *,
    shapes: Sequence[str] = (),
    new_kernel: bool = False,
) -> list[str]:
    """Checks all the arguments, and only then writes a campaign file.

    `kernels`, `donor` and the lists in `shapes` are relative to the working folder. With
    `new_kernel`, `kernels` names a file to create, which gets an example kernel. It returns
    remarks for the user on what it chose.
    """
    _check_new_campaign(path, name)
    if "" in (kernels, donor):
        raise InputError("--kernels or --donor is empty.", "Give it a value, or leave it out.")
    remarks = []
    if kernels is None:
        kernels = _default_kernels(donor)
        if donor:
            remarks.append(f"It tunes the kernels {kernels}. To tune others, give --kernels.")
    if new_kernel:
        _check_new_kernel(Path(kernels))
    else:
        Kernels.locate(kernels, Path())
    listed = [each for file in shapes for each in read_shapes(user_path(file)).shapes]
    if kernels == BUNDLED_KERNELS:
        donor = donor or (CURRENT_DONOR if shapes else STARTER_DONOR)
        remarks += _other_dtypes(listed)
    donor = donor or NO_DONOR
    available = list(filter(split_prefix(kernels)[0].serves, _donor_families(donor, families)))
    lists = [_relative(path, file) for file in shapes]
    common = {
        "name": _toml(name or as_name(path.stem)),
        "kernels": _toml(_relative_kernels(path, kernels)),
        "donor": _toml(_relative_donor(path, donor)),
        "shapes": f"{'' if lists else '# '}shapes = {_toml(lists or ['shapes.csv'])}",
    }
    if donor == CURRENT_DONOR:
        text = _CURRENT_TEMPLATE.format(
            **common,
            families=f"families = {_toml(list(families))}\n" if families else "",
            dtypes=_toml(_dtypes_of(listed, kernels)),
            layouts=_BUNDLED_LAYOUTS if kernels == BUNDLED_KERNELS else "",
        )
    else:
        text = _TEMPLATE.format(
            **common,
            families=f"{'' if families else '# '}families = {_toml(list(families or available))}",
            pin_shapes=_toml(donor == NO_DONOR or bool(shapes)),
        )
    write_atomically(path, text.encode())
    if new_kernel:
        try:
            write_atomically(Path(kernels), bundled("examples/softmax.py").read_bytes())
        except BaseException:
            remove_file(path)  # Otherwise the same command could not be run again.
            raise
    return remarks


def write_model_template(
    path: Path,
    name: str | None,
    engine: str | None,
    model: ServedModel,
    donor: str | None,
    families: Sequence[str],
) -> None:
    """Writes a campaign file that tunes a serving engine's tables for a model."""
    _check_new_campaign(path, name)
    donor = NO_DONOR if donor is None else donor
    of_donor = _engine_of(donor)
    engines = {key: adapter for key, adapter in adapters().items() if adapter.supplies_tables}
    adapter = of_donor if engine is None else engines.get(engine.lower())
    if adapter is None:
        cause = "--engine is missing." if engine is None else f"There is no engine '{engine}'."
        raise InputError(cause, suggestion(engine or "", engines))
    kernels, tables = adapter.campaign_for(model)
    text = _MODEL_TEMPLATE.format(
        name=_toml(name or as_name(path.stem)),
        kernels=_toml(kernels),
        donor=_toml(_relative_donor(path, donor)),
        families=f"families = {_toml(list(families))}\n" if families else "",
        tables=tables,
    )
    write_atomically(path, text.encode())


def _dtypes_of(listed: Sequence[Listed], kernels: str) -> list[str]:
    """Returns the dtypes to tune for these shapes. They are fp16 if the lists name none."""
    if not listed:
        raise InputError(f"The donor {CURRENT_DONOR} needs shapes.", "Name a list with --shapes.")
    if kernels == BUNDLED_KERNELS:
        if not (listed := [each for each in listed if each.op in CONV_OPS]):
            raise InputError(
                "The shapes include no convolution, and the bundled kernels compute nothing else.",
                "See how the list is read with `tunecamp shapes`, or name other --kernels.",
            )
        listed = [each for each in listed if each.dtype in _BUNDLED_DTYPES]
    return list(dict.fromkeys(each.dtype for each in listed if each.dtype)) or ["fp16"]


def _other_dtypes(listed: Sequence[Listed]) -> Iterator[str]:
    """Yields a remark if some convolutions have a dtype that the bundled kernels lack."""
    dtypes = {each.dtype for each in listed if each.op in CONV_OPS and each.dtype}
    if others := sorted(dtypes.difference(_BUNDLED_DTYPES)):
        yield (
            f"The shapes include convolutions in {' and '.join(others)}, but the bundled kernels "
            f"run only {' and '.join(_BUNDLED_DTYPES)}. To gain on those layers, convert the model "
            "with .half()."
        )


def _engine_of(donor: str) -> Adapter | None:
    """Returns the adapter of the serving engine whose tables the donor holds, if it does."""
    if donor in DONORS_FROM_KERNELS:
        return None
    tables = named_tables(donor, Path())
    return next(
        (a for a in adapters().values() if a.supplies_tables and a.recognises(tables)), None
    )


def _check_new_campaign(path: Path, name: str | None) -> None:
    _require_absent(path)
    if name is not None and not NAME.fullmatch(name):
        raise InputError(f"'{name}' cannot name a campaign.", f"Try --name {as_name(name)}.")


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists.", "Name another file, or remove that one.")


def _check_new_kernel(file: Path) -> None:
    if file.suffix != ".py":
        raise InputError(f"{file}: a new kernel needs a .py file.", "Name one, as in my_kernel.py.")
    _require_absent(file)
    if file.stem in _RESERVED_MODULES:
        raise InputError(
            f"{file} would hide the module '{file.stem}'.", f"Try my_{file.name} instead."
        )


def _default_kernels(donor: str | None) -> str:
    """Returns the kernels of the checkout that holds the donor, or else the bundled ones."""
    if donor is None or donor in _BUILT_IN_DONORS:
        return BUNDLED_KERNELS
    location = _split_revision(donor)[0]
    for name, adapter in adapters().items():
        if checkout := adapter.detect(user_path(location)):
            return f"{name}:{checkout if _is_rooted(location) else os.path.relpath(checkout)}"
    if engine := _engine_of(donor):
        raise InputError(
            f"{donor} holds {engine.title}'s tables, whose names lack some of a layer's sizes.",
            "Add --model with the model's folder or config.json, or name your own --kernels.",
        )
    return BUNDLED_KERNELS


def _donor_families(donor: str, wanted: Sequence[str]) -> list[str]:
    """Returns the families that the donor has tables for, which must include the wanted ones."""
    if donor in DONORS_FROM_KERNELS:
        return []
    tables = named_tables(donor, Path()).tables
    available = list(dict.fromkeys(table.kernel for table in tables.values()))
    for family in wanted:
        if family not in available and family not in tables:
            raise InputError(f"{donor} has no table for '{family}'.", suggestion(family, available))
    return available


def _relative_kernels(file: Path, kernels: str) -> str:
    """Rewrites any path in `kernels` to be relative to the campaign file."""
    adapter, location = split_prefix(kernels)
    if adapter.name != PLAIN:
        return f"{adapter.name}:{_relative_place(file, location)}"
    return _relative(file, kernels) if kernels.endswith(".py") else kernels


def _relative_donor(file: Path, donor: str) -> str:
    return donor if donor in _BUILT_IN_DONORS else _relative_place(file, donor)


def _relative_place(file: Path, given: str) -> str:
    """Rewrites a path, which may name a revision too, to be relative to the campaign file."""
    location, revision = _split_revision(given)
    return _relative(file, location) + revision


def _split_revision(given: str) -> tuple[str, str]:
    """Splits `repository@revision:arch` before the @.

    A folder's name may hold an @ too, so the repository is taken to be the part that exists.
    """
    ats = [] if Path(given).exists() else [i for i, letter in enumerate(given) if letter == "@"]
    at = next((i for i in ats if ":" in given[i:] and user_path(given[:i]).is_dir()), len(given))
    return given[:at], given[at:]


def _relative(file: Path, location: str) -> str:
    if _is_rooted(location):
        return location
    return Path(os.path.relpath(location or ".", file.parent)).as_posix()


def _is_rooted(location: str) -> bool:
    return Path(location).is_absolute() or location.startswith("~")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
