"""Where each engine keeps its tables, and how it is told of others."""

from dataclasses import dataclass

FAMILIES_MODULE = "tunecamp_engines"
"""The package that wraps an engine's kernels as families. Only workers import it."""


@dataclass(frozen=True)
class EngineFacts:
    """The folders are relative to the engine's package."""

    name: str
    """The name of the package, of its format of tables, and of its adapter."""
    title: str
    variable: str
    """The environment variable that names another folder of MoE tables."""
    replaces_shipped: bool
    """Whether that folder is read instead of the engine's own, and not before it."""
    moe_folder: str
    dense_folder: str
    source_root: str
    """The package's folder in the engine's repository."""


SGLANG = EngineFacts(
    name="sglang",
    title="SGLang",
    variable="SGLANG_MOE_CONFIG_DIR",
    replaces_shipped=True,
    moe_folder="srt/layers/moe/moe_runner/triton_utils/configs",
    dense_folder="kernels/ops/gemm/configs",
    source_root="python/sglang",
)
VLLM = EngineFacts(
    name="vllm",
    title="vLLM",
    variable="VLLM_TUNED_CONFIG_FOLDER",
    replaces_shipped=False,
    moe_folder="model_executor/layers/fused_moe/configs",
    dense_folder="model_executor/layers/quantization/utils/configs",
    source_root="vllm",
)
