"""Checks emitted tables by having the library that they are for read them with its own loader."""

import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tunecamp.adapters import PLAIN, split_prefix
from tunecamp.campaign.file import BUNDLED_KERNELS, Campaign
from tunecamp.progress import Progress
from tunecamp.store.state import TUNING_STACK, State


def read_back(campaign: Campaign, state: State, tables_folder: Path) -> int:
    """Returns how many entries the loader served. Raises CheckError if it served a wrong one."""
    adapter, _ = split_prefix(campaign.contents.kernels)
    if adapter.name == PLAIN:  # Plain kernels have no loader, and need not even be present.
        return 0
    stack = partial(_command, campaign)
    return adapter.read_back(campaign.kernels(), tables_folder, state.arch, stack)


def deploy(campaign: Campaign, tables_folder: Path) -> list[str]:
    """Lays the record folder's tables out for the library, and says how to make it load them."""
    if campaign.contents.kernels == BUNDLED_KERNELS:
        setting = f"export TUNECAMP_TABLES={shlex.quote(str(tables_folder.resolve()))}"
        return ["To make conv2d and the back end of torch.compile use these tables:", setting]
    adapter, _ = split_prefix(campaign.contents.kernels)
    return adapter.deploy(
        tables_folder, tables_folder.with_name("serve"), partial(_command, campaign)
    )


def _command(campaign: Campaign) -> tuple[str, Mapping[str, str]]:
    stack = campaign.stacks([])[TUNING_STACK]
    return stack.interpreter(TUNING_STACK, Progress()), stack.environment()
