"""What the MoE and the dense family share: tables that are keyed by batch size."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tunecamp.family import Config, CurrentTable, Family, Shape, Tolerance
from tunecamp_engines.engine import Engine, TableFile
from tunecamp_engines.keys import BATCH_SIZES, nearest
from tunecamp_engines.layer import problem_dtype
from tunecamp_engines.tiles import GROUP, Tiles, entries_of


class EngineFamily(Family):
    """One of an engine's kernels, at the sizes of one model."""

    # Hopper adds up FP8 products with fewer bits than fp32 has, so these are twice the usual.
    tolerance = Tolerance(rel_l2=2e-2, row=1e-1)

    def __init__(self, engine: Engine, options: Mapping[str, Any], loader: Any) -> None:
        """`loader` is the engine's module beside which the tables of this kernel lie."""
        self.engine, self.options = engine, options
        self.dtypes = (problem_dtype(options),)
        self._folder = Path(loader.__file__).resolve().with_name("configs")
        formats = ",dtype=fp8_w8a8" if options["fp8"] else ""
        if block_shape := options["block_shape"]:
            formats += ",block_shape=[{},{}]".format(*block_shape)
        same_formats = re.compile(rf".*device_name=[^,]*{re.escape(formats)}\.json")
        self._shipped = [
            file
            for file in sorted(self._folder.rglob("*.json"), reverse=True)
            if same_formats.fullmatch(file.name.replace(" ", "").replace("_down.", "."))
        ]
        self.tiles = Tiles(engine.gpu, options["fp8"], block_shape, self._shipped)
        self.space = self.tiles.grid

    def current_tables(self, device: str) -> Sequence[CurrentTable]:
        # An engine that sees the GPU names it by itself, and on ROCm not as torch does.
        with nullcontext() if self.engine.gpu.present else self.engine.naming(device):
            return list(self._tables())

    def served_shapes(self, shape: Shape, low: int, high: int | None) -> Sequence[Shape]:
        if self.options["batch_sizes"] and shape.M not in self.options["batch_sizes"]:
            return []
        own = self._whole(shape)
        return [own.replace(M=m) for m in dict.fromkeys((shape.M, low, high or 2 * shape.M))]

    @abstractmethod
    def _tables(self) -> Iterator[CurrentTable]:
        """Asks the engine's loader for each table of the model."""

    @abstractmethod
    def _whole(self, shape: Shape) -> Shape:
        """Adds the model's other sizes to those that a table's name and key give."""

    def _current(
        self, folder: str, file: TableFile, entries: Mapping[int, Config], otherwise: str
    ) -> CurrentTable:
        """The table of these entries. It has the bytes of the engine's file if that is the same.

        `otherwise` says where the engine's configs come from if it has no such file.
        """
        text = json.dumps(entries, indent=4) + "\n"
        origin, shipped = otherwise, entries_of(file.found) if file.found else {}
        if file.found:
            origin = f"its table {file.found.relative_to(self._folder).as_posix()}"
            if list(shipped.items()) == list(entries.items()):
                text = file.found.read_bytes().decode()
            else:
                origin += f", written out as the engine applies it at {len(entries)} batch sizes"
        elif not self.engine.gpu.present and (cards := self._cards_named_alike(file.name)):
            origin += f" (it ships one for {' and '.join(cards)}, if that is the card's full name)"
        if added := sorted(entries.keys() - {*shipped, *BATCH_SIZES, *self.options["batch_sizes"]}):
            origin += f", with keys added where its config changes ({', '.join(map(str, added))})"
        path = f"{folder}/{file.name}".lstrip("/")
        return CurrentTable(
            path, text, f"what {self.engine.title} {self.engine.version} uses: {origin}"
        )

    def _cards_named_alike(self, name: str) -> list[str]:
        """The cards for which this table is shipped, and whose names begin with this card's."""
        card = re.split(r",|_down|\.json", name.partition("device_name=")[2])[0]
        before, _, after = map(re.escape, name.partition(f"={card}"))
        longer = rf"{before}=({re.escape(card)}_[^,]+)(?<!_down){after}"
        return sorted({m[1] for file in self._shipped if (m := re.fullmatch(longer, file.name))})

    def _on_other_cards(self, prefix: str, tokens: int, most: int) -> list[Config]:
        """What the shipped tables whose names start with `prefix` hold for this batch size."""
        found: dict[str, Config] = {}
        for file in (file for file in self._shipped if file.name.startswith(prefix)):
            if table := entries_of(file):
                config = self.tiles.within_block(table[nearest(table, tokens)])
                if all(config.get(name) in values for name, values in self.tiles.grid.items()):
                    tile = {name: config[name] for name in self.tiles.grid}
                    found.setdefault(str(tile | {GROUP: 0}), tile)
        return list(found.values())[:most]
