"""The adapter for a checkout of AITER. Nothing here imports AITER's code."""

import re
from pathlib import Path

from tunecamp.adapters import Adapter, Kernels, Sources, StackCommand
from tunecamp.adapters.aiter.names import (
    CONV2D,
    FAMILIES_MODULE,
    LOADER,
    SOURCE,
    arch_name,
    families_folder,
    is_conv,
    table_name,
)
from tunecamp.adapters.aiter.readback import read_back
from tunecamp.errors import InputError
from tunecamp.files import user_path
from tunecamp.tables import Table, TableSet
from tunecamp.tables.formats.aiter import CONV_FORMAT, GEMM_FORMAT
from tunecamp.tables.naming import nested_name, parse_name


class Aiter(Adapter):
    name = "aiter"
    title = "AITER"

    def locate(self, given: str, folder: Path) -> Kernels:
        path = (folder / user_path(given)).resolve()
        for needed in (CONV2D, LOADER):
            if not (path / needed).is_file():
                around = self.detect(path)
                raise InputError(
                    f"{path} is not an AITER checkout with conv tables: it has no {needed}.",
                    f"Name its top folder, {around}."
                    if around and around != path
                    else "Name the top folder of a clone of ROCm/aiter, at a revision that has it.",
                )
        wrapper = families_folder() / "__init__.py"
        return Kernels(self.name, FAMILIES_MODULE, str(wrapper), str(path), self.name)

    def detect(self, donor: Path) -> Path | None:
        donor = donor.resolve()
        return next((path for path in (donor, *donor.parents) if (path / CONV2D).is_file()), None)

    def serves(self, family: str) -> bool:
        return is_conv(family)

    def sources(self, kernels: Kernels) -> Sources:
        # Tables that were emitted into the checkout are not an edit of its kernels.
        root = Path(kernels.checkout or "")
        return Sources(root / CONV2D, root / SOURCE, "../*.py")

    def arch(self, arch: str) -> str:
        return arch_name(arch)

    def lay_out(self, kernels: Kernels, tables: TableSet) -> TableSet:
        """Older checkouts keep all conv tables in one folder, and newer ones nest them."""
        flat = any(Path(kernels.checkout or "", SOURCE, "configs/conv").glob("*-CONV-*.json"))

        def moved(table: Table) -> Table:
            name = nested_name(table.name.arch, table.family)
            if flat:
                name = parse_name(f"conv/{name.arch}-{table_name(table.family)}.json") or name
            return table if name == table.name else Table(name, table.data, table.document.source)

        laid_out = (moved(t) if is_conv(t.family) else t for t in tables.tables.values())
        return TableSet(tables.arch, laid_out, lambda: tables.revision)

    def read_back(self, kernels: Kernels, folder: Path, arch: str, stack: StackCommand) -> int:
        return read_back(kernels.checkout or "", folder, arch, *stack())

    def recognises(self, donor: TableSet) -> bool:
        # Users' own kernels have tables in the format of the convolutions too.
        ours = any(is_conv(t.family) or t.format == GEMM_FORMAT for t in donor.tables.values())
        return ours and bool(re.match(r"gfx[0-9]", donor.arch))

    def notes(self, donor: TableSet, arch: str) -> list[str]:
        layout = (
            f"Add {arch} to the architectures in the layout document, {SOURCE}/configs/CLAUDE.md."
        )
        if all(table.format != CONV_FORMAT for table in donor.tables.values()):
            return [layout]
        return [
            f"Add {arch} to SUPPORTED_ARCHS in op_tests/triton_tests/conv/_helpers.py, or the conv "
            "tests are skipped on it.",
            layout,
            f"Name it among those that have configs, in {SOURCE}/conv/README.md.",
        ]


ADAPTER = Aiter()
