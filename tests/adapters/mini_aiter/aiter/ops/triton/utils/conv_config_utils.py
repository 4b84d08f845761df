"""A table loader with the interface of AITER's."""

import json
from pathlib import Path

import triton

AITER_TRITON_CONFIGS_PATH = str(Path(__file__).parents[1] / "configs")
ARCH = triton.runtime.driver.active.get_current_target().arch
BOUNDS = [2**power for power in range(2, 19)]


def _path(name):
    return Path(AITER_TRITON_CONFIGS_PATH, f"conv/{ARCH}-{name}.json")


def _table(name):
    return json.loads(_path(name).read_text())


def format_prepack_shape_key(*sizes):
    return "N={},C={},H={},W={},CB={}".format(*sizes)


def has_conv_config(name):
    return _path(name).exists()


def conv_config_uses_exact_routes(name):
    return _table(name).get("route_exact_only", False)


def has_exact_conv_config(name, key):
    return key in _table(name)["shapes"]


def get_conv_config(config_name, shape_key=None, M=None, variants=()):
    table = _table(config_name)
    sections = [*(f"shapes_{variant}" for variant in variants), "shapes"]
    hits = [table.get(section, {}).get(shape_key) for section in sections]
    hits += [table.get(f"M_LEQ_{bound}") for bound in BOUNDS if bound >= M]
    return next(filter(None, hits), table["any"])
