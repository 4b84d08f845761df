"""Drives SGLang's kernels, launchers and loaders."""

import importlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
import triton

from tunecamp.family import Config
from tunecamp_engines.call import Blocks, LayerCall, Scaled
from tunecamp_engines.engine import Engine, Gpu, launcher_options, replaced
from tunecamp_engines.layer import Layer
from tunecamp_engines.routing import sort_into_blocks

_RUNNER = "sglang.srt.layers.moe.moe_runner.triton_utils"


class Sglang(Engine):
    package = "sglang"
    title = "SGLang"
    release = "1.0.1"
    variables = ("SGLANG_MOE_CONFIG_DIR",)
    moe_module = f"{_RUNNER}.fused_moe_triton_config"
    moe_switches = ("USE_TMA",)
    dense_module = "sglang.kernels.ops.gemm.fp8_kernel"
    dense_launcher = "w8a8_block_fp8_matmul_triton"
    dense_kernel = "_w8a8_block_fp8_matmul"

    def __init__(self, gpu: Gpu, any_release: bool) -> None:
        super().__init__(gpu, any_release)
        self._runner: Any = importlib.import_module(_RUNNER)
        self._layer: Any = importlib.import_module(f"{_RUNNER}.fused_moe")
        self._alignment: Any = importlib.import_module(f"{_RUNNER}.moe_align_block_size")
        self._kernels: Any = importlib.import_module(
            "sglang.kernels.ops.moe.fused_moe_triton_kernels"
        )
        # The loader fails on a folder whose name has anything but the release's numbers.
        self.moe_folder = "triton_" + "_".join(re.findall(r"[0-9]+", triton.__version__)[:3])
        # The loader reads one setting of the server, which is not running. This is its default.
        usual = SimpleNamespace(deterministic=SimpleNamespace(enable_deterministic_inference=False))
        self.moe.get_exec = lambda: usual
        if not gpu.present:
            self._answer_for_absent_gpu()

    @contextmanager
    def naming(self, device: str) -> Iterator[None]:
        with (
            replaced(self.moe, get_device_name=lambda: device),
            replaced(self.dense, get_device_name=lambda: device),
        ):
            yield

    def load_moe(self, layer: Layer, *, down: bool) -> Mapping[int, Config] | None:
        self.moe.get_moe_configs.cache_clear()
        block = layer.block_shape or (0, 0)
        return self.moe.get_moe_configs(  # type: ignore[no-any-return]
            layer.experts, layer.n, layer.table_dtype, *block, down_moe=down
        )

    def look_up(self, layer: Layer) -> tuple[Config, Config]:
        first, (second, _) = self.moe.try_get_optimal_moe_config(
            *layer.weight_shapes,
            layer.top_k,
            layer.table_dtype,
            layer.tokens,
            block_shape=layer.block_shape,
            return_down_config=True,
        )
        return first, second or first

    def reads_down_table(self, layer: Layer) -> bool:
        return True

    def tma_choices(self, layer: Layer, *, down: bool) -> bool:
        # The kernel cannot read sorted rows of activations that have one scale for the tensor.
        unsupported = down and layer.fp8 and not layer.block_shape
        aligned = (layer.n if down else layer.k) % 16 == 0
        return self.gpu.capability >= 90 and aligned and not unsupported

    def weight_padding(self, layer: Layer) -> int:
        padded = layer.fp8 and not layer.block_shape and not self._layer._use_aiter
        return self._layer.padding_size if padded else 0

    @property
    def splits_dense_k(self) -> bool:
        return self.gpu.capability == 90

    @property
    def raises_dense_k(self) -> bool:
        return self.gpu.backend == "hip"

    def run_layer(self, call: LayerCall, first: Config, second: Config | None) -> None:
        layer, tensors, options = call.layer, call.tensors, launcher_options(call.layer)
        formats = {name: value for name, value in options.items() if name != "compute_type"}

        def align(*arguments: Any) -> Blocks:
            return call.blocks(lambda: self._align(*arguments))

        with (
            self._runner.override_config(dict(first), dict(second or first)),
            replaced(self._layer, moe_align_block_size=align),
        ):
            first, second, second_tma, first_tma, *blocks = self._layer._prepare_fused_moe_run(
                tensors["x"], tensors["w1"], tensors["w2"], tensors["ids"], **formats
            )
        choices = tensors["ids"].numel()
        padding = min(choices, layer.experts + 1) * (first["BLOCK_SIZE_M"] - 1)
        sorted_rows = choices + padding if second_tma else None
        routing = (tensors["routing_weights"], tensors["ids"], *blocks)
        options |= {"filter_expert": layer.ep > 1}
        self._invoke(
            (tensors["x"], tensors.get("x_scale")),
            (tensors["w1"], tensors.get("w1_scale")),
            call.first_result(sorted_rows).flatten(0, 1),
            routing,
            mul_routed_weight=False,
            top_k=layer.top_k,
            config=first,
            c_sorted=second_tma,
            b_use_tma=first_tma,
            **options,
        )
        call.separate_gemms()
        self._invoke(
            call.second_input(sorted_rows),
            (tensors["w2"], tensors.get("w2_scale")),
            tensors["out"],
            routing,
            mul_routed_weight=True,
            top_k=1,
            config=second,
            a_use_tma=second_tma,
            b_use_tma=second_tma,
            router_topk=layer.top_k,
            **options,
        )

    def _invoke(
        self,
        activations: Scaled,
        weights: Scaled,
        result: torch.Tensor,
        routing: tuple[torch.Tensor, ...],
        **options: Any,
    ) -> None:
        """Calls the launcher of one GEMM."""
        (a, a_scales), (w, w_scales), kernels = activations, weights, self._kernels

        def keep(*_: object, **__: object) -> Scaled:
            return activations

        # The launcher would quantise the activations, which takes the same time with any config.
        with replaced(kernels, scaled_fp8_quant=keep, per_token_group_quant_fp8=keep):
            try:
                kernels.invoke_fused_moe_kernel(
                    a, w, None, result, a_scales, w_scales, None, *routing, **options
                )
            finally:
                # Its descriptors would keep the weights of dozens of earlier trials in memory.
                kernels.clear_b_tma_desc_cache()

    def _align(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        """SGLang sizes the buffers, and so the grid. They are filled without its compiled code."""

        def fill(ids: torch.Tensor, _: int, block: int, *buffers: torch.Tensor) -> None:
            sort_into_blocks(ids, block, *buffers[:3], keep_remote=True)

        with replaced(self._alignment, _is_cuda=False, sgl_moe_align_block_size=fill):
            return tuple(self._alignment.moe_align_block_size(*arguments))

    def _answer_for_absent_gpu(self) -> None:
        """Makes the launchers choose the code that they would if they could see the GPU."""
        gpu, hopper = self.gpu, self.gpu.capability == 90
        self._kernels._is_cuda = gpu.backend == "cuda"
        self._kernels.is_sm90_supported = lambda: hopper
        self._kernels.is_arch_support_pdl = lambda: gpu.capability >= 90
        self.moe._is_hip = gpu.backend == "hip"
        self.dense._is_cuda = gpu.backend != "hip"
        self.dense.get_platform = lambda: SimpleNamespace(is_sm90=hopper)
