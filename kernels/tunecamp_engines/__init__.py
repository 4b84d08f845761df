"""The fused MoE and block-FP8 GEMM kernels of SGLang and vLLM, as families.

Only workers import this package. It imports the engine that is installed in their stack.
"""

from typing import Any

from tunecamp.family import Family
from tunecamp_engines.dense import BlockGemm
from tunecamp_engines.engine import Engine, Gpu
from tunecamp_engines.moe import FusedMoe
from tunecamp_engines.sglang import Sglang
from tunecamp_engines.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {"sglang": Sglang, "vllm": Vllm}


def families(options: dict[str, Any]) -> list[Family]:
    """The families of the model that a campaign's `[options]` describe."""
    engine = ENGINES[options["engine"]](Gpu.current(), options["any_release"])
    dense = [BlockGemm(engine, options)] if options["dense"] else []
    return [FusedMoe(engine, options), *dense]
