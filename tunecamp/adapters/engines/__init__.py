"""The adapters for the serving engines SGLang and vLLM. Nothing here imports an engine."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tunecamp.adapters import Adapter, Kernels, ServedModel, StackCommand, package_folder
from tunecamp.adapters.engines.description import describe
from tunecamp.adapters.engines.facts import FAMILIES_MODULE, SGLANG, VLLM, EngineFacts
from tunecamp.adapters.engines.model import read_model
from tunecamp.adapters.engines.options import ModelOptions
from tunecamp.adapters.engines.serving import Serving, is_moe, retuned
from tunecamp.errors import InputError
from tunecamp.jobs import Case
from tunecamp.tables import TableSet
from tunecamp.tables.output import Emitted

_CAMPAIGN = """\
# What each GPU holds of the model, with --tp {tp} and --ep {ep}.
[options]
{options}
# batch_sizes = [1, 64, 4096]  # measure only these

[search]
strategy = "climb"
refine_steps = 4
neighbours = 32

[timing]
cache = "cold"  # in service, other layers push the weights out of the cache
torch_shapes = 0

[rule]
min_gain = 1.02
"""


class ServingEngine(Adapter):
    """Tunes the fused MoE and block-FP8 GEMM kernels of the engine that the stacks have."""

    options_type = ModelOptions
    preload = ("torch._dynamo", "transformers.configuration_utils")
    supplies_tables = True

    def __init__(self, facts: EngineFacts) -> None:
        self._facts, self.name, self.title = facts, facts.name, facts.title

    def locate(self, given: str, folder: Path) -> Kernels:
        if given != "installed":
            raise InputError(
                f"{self.title} is imported from the stack, and cannot be named as '{given}'.",
                f'Write "{self.name}:installed". For a checkout, install it with `pip install -e`.',
            )
        return self.locate_in(folder)

    def locate_in(self, folder: Path) -> Kernels:
        wrapper = package_folder(FAMILIES_MODULE) / "__init__.py"
        return Kernels(self.name, FAMILIES_MODULE, str(wrapper), None, self.name)

    def configure(self, kernels: Kernels, options: ModelOptions) -> Kernels:
        options.check()
        return replace(kernels, options={"engine": self.name, **asdict(options)})

    def campaign_for(self, model: ServedModel) -> tuple[str, str]:
        options = read_model(self._facts, model).as_toml()
        return f"{self.name}:installed", _CAMPAIGN.format(tp=model.tp, ep=model.ep, options=options)

    def recognises(self, donor: TableSet) -> bool:
        return any(table.format == self.name for table in donor.tables.values())

    def read_back(self, kernels: Kernels, folder: Path, arch: str, stack: StackCommand) -> int:
        any_release = bool(kernels.options and kernels.options["any_release"])
        return Serving(self._facts, folder, stack).read_back(any_release)

    def deploy(self, folder: Path, target: Path, stack: StackCommand) -> list[str]:
        return Serving(self._facts, folder, stack).deploy(target)

    def describe(self, cases: Sequence[Case]) -> list[str]:
        return list(describe(cases))

    def destinations(self, emitted: Emitted) -> dict[str, str]:
        facts = self._facts
        moe, dense = (f"{facts.source_root}/{to}" for to in (facts.moe_folder, facts.dense_folder))
        tables = retuned(emitted.tables.tables.values(), emitted.manifest)
        return {table.path: moe if is_moe(table) else dense for table in tables}


ADAPTER = ServingEngine(SGLANG), ServingEngine(VLLM)
