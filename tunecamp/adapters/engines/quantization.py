"""Works out a model's quantisation from its config, and refuses the schemes that are not tuned."""

from typing import Any, NamedTuple

from tunecamp.adapters.engines.config import ModelConfig, read_json
from tunecamp.adapters.engines.options import is_block_shape


class Quantization(NamedTuple):
    fp8: bool
    block_shape: list[int]
    """The size of the blocks that share a scale. It is empty if each tensor has one scale."""
    refinable: bool = False
    """Whether vLLM may give the MoE layer smaller blocks, as it does only in its own FP8 format."""


class _Unsupported(Exception):
    """Its argument is the name of a scheme."""


def quantization_of(config: ModelConfig) -> Quantization:
    """Raises InputError, naming the scheme, for any but none, per-tensor FP8 and block FP8."""
    settings = config.values.get("quantization_config", config.values.get("compression_config"))
    if not settings and (beside := config.path.with_name("hf_quant_config.json")).is_file():
        settings = {"quant_method": "modelopt", **read_json(beside)}
    if not settings:
        return Quantization(False, [])
    try:
        return _scheme(_table(settings), config.values.get("expert_dtype"))
    except _Unsupported as error:
        raise config.fault(
            f"the model is quantised with {error!s:.100}, which tunecamp does not tune.",
            "Use a checkpoint in bf16, fp16, per-tensor FP8 or block FP8.",
        ) from None


def _scheme(settings: dict[str, Any], expert_dtype: object) -> Quantization:
    method = str(settings.get("quant_method", "a scheme that it does not name")).lower()
    for dtype in (expert_dtype, settings.get("store_dtype"), settings.get("fmt")):
        if dtype not in (None, "fp8", "e4m3"):
            raise _Unsupported(f"{dtype} experts")
    if method == "fp8":
        return _fp8(settings.get("weight_block_size"))._replace(refinable=True)
    if method in ("compressed-tensors", "compressed_tensors"):
        groups = [_group(_table(each)) for each in _table(settings.get("config_groups")).values()]
        if not groups or any(group != groups[0] for group in groups):
            raise _Unsupported(f"{method} of {'mixed schemes' if groups else 'no groups'}")
        return groups[0]
    if method.startswith("modelopt"):
        algorithm = (_table(settings.get("quantization")) or settings).get("quant_algo")
        if algorithm == "FP8":
            return _fp8(None)
        raise _Unsupported(f"ModelOpt's {algorithm}")
    raise _Unsupported(method)


def _group(group: dict[str, Any]) -> Quantization:
    """Reads one group of compressed-tensors."""
    weights, inputs = _table(group.get("weights")), _table(group.get("input_activations"))
    formats = [f"{each.get('type')}{each.get('num_bits')}" for each in (weights, inputs) if each]
    if formats == ["float8", "float8"]:
        if weights.get("strategy") == inputs.get("strategy") == "tensor":
            return _fp8(None)
        if weights.get("strategy") == "block":
            return _fp8(weights.get("block_structure") or [])
    kinds = [
        f"{name} in {each.get('type')}{each.get('num_bits')} by {each.get('strategy')}"
        for name, each in (("weights", weights), ("activations", inputs))
        if each
    ]
    raise _Unsupported(f"compressed-tensors ({', '.join(kinds)})")


def _fp8(block_shape: Any) -> Quantization:
    if block_shape is not None and not is_block_shape(block_shape):
        raise _Unsupported("MXFP8" if block_shape == [1, 32] else f"FP8 in blocks of {block_shape}")
    return Quantization(True, block_shape or [])


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
