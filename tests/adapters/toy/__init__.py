"""A toy adapter for a made-up library, which is a folder with `scale.txt` and its tables."""

import json
from pathlib import Path

from tunecamp.adapters import Adapter, Kernels
from tunecamp.errors import CheckError, InputError


class Toy(Adapter):
    name = "toy"
    title = "Toybox"

    def locate(self, given, folder):
        checkout = (folder / given).resolve()
        if not (checkout / "scale.txt").is_file():
            raise InputError(f"{checkout} is not a Toybox checkout.", "Name its top folder.")
        families = Path(__file__).with_name("toy_families.py")
        return Kernels(self.name, families.stem, str(families), str(checkout), self.name)

    def detect(self, donor):
        return next((p for p in donor.resolve().parents if (p / "scale.txt").is_file()), None)

    def arch(self, arch):
        return f"toy-{arch}"

    def read_back(self, kernels, folder, arch, stack):
        tables = [json.loads(path.read_text()) for path in (folder / arch).rglob("*.json")]
        if not tables:
            raise CheckError(f"Toybox finds no tables for {arch}.", "Check `arch`.")
        return sum(len(table["shapes"]) for table in tables)

    def notes(self, donor, arch):
        return [f"Add {arch} to the list of cards."]


ADAPTER = Toy()
