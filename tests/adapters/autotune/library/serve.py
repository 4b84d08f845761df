"""Serves tables with `tunecamp.apply` in several ways, and prints what came of each."""

import json
import sys
import warnings

import triton  # noqa: F401

import tunecamp

TABLES, OTHER_CARD, EDITED = sys.argv[1:]
before = set(sys.modules)
tunecamp.apply(TABLES)
new = {name.partition(".")[0] for name in sys.modules.keys() - before}
found = {"imported": sorted(new - {"tunecamp", "triton", *sys.stdlib_module_names})}

import torch  # noqa: E402
from toylib import ops, timing  # noqa: E402


def outcome(tables, sizes, **options):
    tunecamp.apply(tables, **options)
    ops.scale_kernel.fn.cache.clear()
    timing.BENCHMARKS.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for n in sizes:
                ops.scale(torch.ones(n), 2.0)
        except Exception as error:
            return {"error": str(error)}
    return {
        "block": ops.scale_kernel.fn.best_config.kwargs["BLOCK"],
        "benchmarks": len(timing.BENCHMARKS),
        "warnings": [str(each.message) for each in caught if "tunecamp" in str(each.message)],
    }


found |= {
    "hit": outcome(TABLES, [512], on_miss="error"),
    "autotune": outcome(TABLES, [64, 64, 32]),
    "error": outcome(TABLES, [64], on_miss="error"),
    "nearest": outcome(TABLES, [300, 300], on_miss="nearest"),
    "nearest_pruned": outcome(TABLES, [32], on_miss="nearest"),
    "other_card": outcome(OTHER_CARD, [512], on_miss="nearest"),
    "other_source": outcome(EDITED, [512], on_miss="error"),
    "misses": outcome(TABLES, [512, 300, 300], on_miss="nearest", misses="misses"),
}
x = torch.ones(128)
ops.negate_kernel[1,](x, x, 128, **ops.scale_kernel.fn.best_config.kwargs)
print(json.dumps(found))
