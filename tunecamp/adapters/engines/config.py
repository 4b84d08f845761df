"""Reads a model's `config.json`, in the format of Hugging Face's transformers."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tunecamp.adapters.engines.options import MAX_SIZE
from tunecamp.errors import InputError
from tunecamp.files import read_bytes
from tunecamp.tables.document import decode_json, load_object

_MAX_BYTES = 16 * 2**20
_INNER_CONFIGS = ("thinker_config", "text_config", "language_config", "llm_config", "ffn_config")
"""Where multimodal models keep the language model's settings, and DBRX those of its experts."""


class ModelConfig:
    """A model's settings. Those of its language model hide those of the whole."""

    def __init__(self, given: Path) -> None:
        """`given` is a `config.json`, or the model's folder."""
        self.path = given / "config.json" if given.is_dir() else given
        if not self.path.exists():
            raise InputError(
                f"{self.path}: there is no such file.",
                "Name a model's folder or its config.json. The weights are not needed.",
            )
        whole = read_json(self.path)
        levels = [whole]
        for key in _INNER_CONFIGS:
            if isinstance(inner := levels[0].get(key), dict):
                levels.insert(0, inner)
        self.values: Mapping[str, Any] = ChainMap(
            *({key: value for key, value in each.items() if value is not None} for each in levels)
        )
        lists = (each.get("architectures") for each in reversed(levels))
        self.architectures = [str(names[0]) for names in lists if isinstance(names, list) and names]
        """The name of the whole model, and then that of its language model if it has its own."""
        self.architecture = next(iter(self.architectures), "the model")

    def size(self, *keys: str) -> int:
        """The value of the first of these keys that is set, or else 0."""
        for key in keys:
            value = self.values.get(key, 0)
            if isinstance(value, list) and value and all(each == value[0] for each in value):
                value = value[0]  # Some models give a size for each layer.
            if type(value) is not int or not 0 <= value <= MAX_SIZE:
                raise self.fault(
                    f"'{key}' must be one whole number up to {MAX_SIZE:,}, not {value!r:.60}.",
                    "Put the model's size there. If layers differ, make a copy of the file "
                    "for each size.",
                )
            if value:
                return value
        return 0

    def needed(self, what: str, *keys: str) -> int:
        """As `size`, but one of the keys must be set. `what` says what they stand for."""
        if size := self.size(*keys):
            return size
        raise self.fault(
            f"it does not give {what} of {self.architecture}: it has none of {', '.join(keys)}.",
            "Name the config of a mixture-of-experts model. If it is one, add the key to a copy.",
        )

    def fault(self, cause: str, next_step: str) -> InputError:
        """Makes an error that names the file."""
        return InputError(f"{self.path}: {cause}", next_step)


def read_json(path: Path) -> dict[str, Any]:
    text = decode_json(read_bytes(path, "model's config", _MAX_BYTES), str(path))
    # Python writes an unbounded limit as Infinity, and the configs of Mamba hybrids have one.
    return load_object(text.replace("Infinity", "1e999"), str(path))
