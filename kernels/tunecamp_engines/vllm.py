"""Drives vLLM's kernels, launchers and loaders."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from tunecamp.family import Config
from tunecamp.tables.formats.vllm import platform_name
from tunecamp_engines.call import LayerCall
from tunecamp_engines.engine import Engine, Gpu, launcher_options, replaced
from tunecamp_engines.keys import nearest
from tunecamp_engines.layer import Layer
from tunecamp_engines.routing import sort_into_blocks

_FUSED_MOE = "vllm.model_executor.layers.fused_moe"
_SAME_AS_FIRST = {"USE_TMA": False}
"""The entry of a `_down` table with which the second GEMM takes the first's config."""
_LEAST_SORTED_TOKENS = 16
"""Sorted rows make vLLM apply the activation to the padding too, which is not timed here. They are
tried only where an expert has this many tokens on average, so that the padding is a small part."""


class Vllm(Engine):
    package = "vllm"
    title = "vLLM"
    release = "0.35.0"
    variables = ("VLLM_TUNED_CONFIG_FOLDER", "VLLM_BATCH_INVARIANT")
    moe_module = f"{_FUSED_MOE}.fused_moe"
    moe_switches = ("USE_TMA", "SPLIT_K")
    dense_module = "vllm.model_executor.layers.quantization.utils.fp8_utils"
    dense_launcher = "w8a8_triton_block_scaled_mm"
    dense_kernel = "_w8a8_triton_block_scaled_mm"

    def __init__(self, gpu: Gpu, any_release: bool) -> None:
        super().__init__(gpu, any_release)
        self._alignment: Any = importlib.import_module(f"{_FUSED_MOE}.moe_align_block_size")
        if not gpu.present:
            utilities: Any = importlib.import_module(f"{_FUSED_MOE}.utils")
            self.moe.current_platform = utilities.current_platform = _AbsentPlatform(gpu)
            # On ROCm this launcher would go on to open the GPU, to rule out one model of card.
            self.dense.current_platform = _AbsentPlatform(Gpu())

    @contextmanager
    def naming(self, device: str) -> Iterator[None]:
        platforms, spelling = (
            importlib.import_module("vllm.platforms"),
            self.moe.get_device_name_as_file_name,
        )
        spelling.cache_clear()
        with replaced(
            platforms,
            current_platform=SimpleNamespace(get_device_name=lambda _: platform_name(device)),
        ):
            spelling()  # Its cache now holds the answer.
        try:
            yield
        finally:
            spelling.cache_clear()

    def load_moe(self, layer: Layer, *, down: bool) -> Mapping[int, Config] | None:
        self.moe.get_moe_configs.cache_clear()
        block = layer.block_shape or (0, 0)
        return self.moe.get_moe_configs(  # type: ignore[no-any-return]
            layer.experts, layer.n, layer.table_dtype, *block, down_moe=down
        )

    def look_up(self, layer: Layer) -> tuple[Config, Config]:
        first = self.moe.try_get_optimal_moe_config(
            *layer.weight_shapes, layer.top_k, layer.table_dtype, layer.tokens, layer.block_shape
        )
        table = self.load_moe(layer, down=True) or {0: _SAME_AS_FIRST}
        second = table[nearest(table, layer.tokens)]
        forced = {"BLOCK_SIZE_M": first["BLOCK_SIZE_M"]} if second.get("USE_TMA") else {}
        return first, {**second, **forced}

    def reads_down_table(self, layer: Layer) -> bool:
        """vLLM reads one only on Hopper, and only where DeepGEMM's scale format is in use."""
        return self._can_sort(layer) and (
            not self.gpu.present or bool(self.dense.is_deep_gemm_e8m0_used())
        )

    def tma_choices(self, layer: Layer, *, down: bool) -> bool:
        if down:
            return layer.tokens_per_expert >= _LEAST_SORTED_TOKENS
        return bool(layer.block_shape) and self.gpu.capability // 10 in (9, 10)

    def uses_tma(self, config: Config, *, down: bool) -> bool:
        return bool(config.get("USE_TMA", not down))

    def second_is_separate(self, second: Config) -> bool:
        return bool(second.get("USE_TMA"))

    def run_layer(self, call: LayerCall, first: Config, second: Config | None) -> None:
        layer, tensors, options = call.layer, call.tensors, launcher_options(call.layer)
        blocks = call.blocks(lambda: self._align(call, first))
        # These are the conditions and the config of vLLM's `TritonExperts.apply`.
        own, sorted_rows = dict(second or {}), None
        if (
            own.pop("USE_TMA", False)
            and self._can_sort(layer)
            and blocks.sorted_ids is not None
            and layer.k % own["BLOCK_SIZE_N"] == 0
        ):
            sorted_rows = len(blocks.sorted_ids)
        second = first if sorted_rows is None else own | {"BLOCK_SIZE_M": first["BLOCK_SIZE_M"]}
        hidden, hidden_scales = call.second_input(sorted_rows)
        self.moe.invoke_fused_moe_triton_kernel(
            *(tensors["x"], _on_gpu(tensors["w1"]), call.first_result(sorted_rows)),
            *(tensors.get("x_scale"), tensors.get("w1_scale"), None, *blocks),
            mul_routed_weight=False,
            top_k=layer.top_k,
            config=dict(first),
            C_is_sorted=sorted_rows is not None,
            **options,
        )
        self.moe.invoke_fused_moe_triton_kernel(
            *(hidden, _on_gpu(tensors["w2"]), tensors["out"]),
            *(hidden_scales, tensors.get("w2_scale"), tensors["routing_weights"], *blocks),
            mul_routed_weight=True,
            top_k=1,
            config=dict(second),
            A_is_sorted=sorted_rows is not None,
            **options,
        )

    def _can_sort(self, layer: Layer) -> bool:
        """Whether vLLM can keep this layer's rows sorted between the GEMMs, for TMA."""
        formats = layer.block_shape == [128, 128] and layer.dtype == torch.bfloat16
        sizes = layer.k >= 4096 and layer.n % 128 == 0
        return self.gpu.capability == 90 and formats and sizes and layer.gated and layer.ep == 1

    def _align(self, call: LayerCall, config: Config) -> tuple[torch.Tensor | None, ...]:
        """vLLM sizes the buffers, and so the grid. They are filled without its compiled code."""

        def fill(ids: torch.Tensor, _: int, block: int, *buffers: torch.Tensor) -> None:
            sort_into_blocks(ids, block, *buffers[:3], keep_remote=False)

        layer, ids = call.layer, call.tensors["ids"]
        # The ids are local already, so it only matters that there is a map.
        expert_map = ids.new_empty(0) if layer.ep > 1 else None
        with replaced(self._alignment, ops=SimpleNamespace(moe_align_block_size=fill)):
            return tuple(
                self.moe._prepare_expert_assignment(
                    *(ids, config, layer.tokens, layer.top_k, layer.experts * layer.ep, expert_map),
                    block_shape=layer.block_shape,
                    ignore_invalid_experts=True,
                )
            )


@dataclass(frozen=True)
class _AbsentPlatform:
    """Makes the launchers choose the code that they would if they could see the GPU."""

    gpu: Gpu

    def is_cuda(self) -> bool:
        return self.gpu.backend == "cuda"

    def is_rocm(self) -> bool:
        return self.gpu.backend == "hip"

    def is_xpu(self) -> bool:
        return False

    def is_integrated_gpu(self, index: int) -> bool:
        return False

    def is_device_capability(self, capability: int) -> bool:
        return self.gpu.capability == capability

    def is_device_capability_family(self, capability: int) -> bool:
        return self.gpu.capability // 10 == capability // 10


class _MetaOnGpu(torch.Tensor):
    """A meta tensor that says that it is on the GPU."""

    device = torch.device("cuda")


def _on_gpu(weights: torch.Tensor) -> torch.Tensor:
    """vLLM uses TMA only for weights on the GPU, and compiling ahead must reach the same code."""
    return weights.as_subclass(_MetaOnGpu) if weights.is_meta else weights
