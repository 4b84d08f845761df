"""The fused MoE and block-FP8 GEMM kernels of SGLang and vLLM, as families.

Only workers import this package. It imports the engine that is installed in their stack.
"""

from typing import Any

from tunecamp.errors import InputError
from tunecamp.family import Family
from tunecamp_engines.dense import BlockGemm
from tunecamp_engines.engine import Engine, Gpu
from tunecamp_engines.moe import FusedMoe
from tunecamp_engines.sglang import Sglang
from tunecamp_engines.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {"sglang": Sglang, "vllm": Vllm}
_FIRST_WITH_FP8 = 89


def families(options: dict[str, Any]) -> list[Family]:
    """The families of the model that a campaign's `[options]` describe."""
    gpu = Gpu.current()
    if options["fp8"] and 0 < gpu.capability < _FIRST_WITH_FP8:
        raise InputError(
            f"the model is in FP8, and Triton compiles that format only from sm_{_FIRST_WITH_FP8} "
            f"on. This GPU is sm_{gpu.capability}.",
            "Tune on a newer GPU, or tune the model's bf16 or fp16 version.",
        )
    engine = ENGINES[options["engine"]](gpu, options["any_release"])
    dense_blocks = {"block_shape": options["dense_block_shape"] or options["block_shape"]}
    dense = [BlockGemm(engine, options | dense_blocks)] if options["dense"] else []
    return [FusedMoe(engine, options), *dense]
