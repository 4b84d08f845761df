"""Asks an engine's own loaders for tables, in a process of its own. It takes and gives JSON."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tunecamp.errors import InputError
from tunecamp.family import Problem, Shape
from tunecamp_engines import ENGINES
from tunecamp_engines.engine import Engine, Gpu, replaced
from tunecamp_engines.layer import Layer


def main() -> None:
    request = json.load(sys.stdin)
    with redirect_stdout(sys.stderr):
        try:
            engine = ENGINES[request["engine"]](Gpu(), request["any_release"])
        except InputError as error:
            sys.exit(error.cause)
        os.environ.update(request["environment"])
        answers = [_entries(engine, table, request["dense"]) for table in request["tables"]]
    print(json.dumps(answers))


def _entries(engine: Engine, table: dict[str, Any], dense_folder: str) -> dict[str, Any]:
    """The config that the engine chooses at each key of one table."""
    sizes = Shape({"K": 1, "top_k": 1, **table["sizes"]})
    layers = {m: Layer.of(Problem(sizes.replace(M=int(m)), table["dtype"])) for m in table["keys"]}
    with engine.naming(table["device"]):
        if "E" in sizes:
            return {m: engine.look_up(layer)[table["down"]] for m, layer in layers.items()}
        # This loader reads only the folder `configs` beside its own file.
        with replaced(engine.dense, __file__=str(Path(dense_folder, "loader.py"))):
            return {m: (engine.load_dense(layer) or {}).get(int(m)) for m, layer in layers.items()}
