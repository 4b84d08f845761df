"""Builds the donor `kernels:current`, from what the kernels launch today for the listed shapes."""

import itertools
import json
from collections import defaultdict

from tunecamp.campaign.file import CURRENT_DONOR, NO_DONOR, Campaign
from tunecamp.family import Config
from tunecamp.runners.interface import Runner
from tunecamp.shapes import Problem
from tunecamp.tables import Table, TableSet
from tunecamp.tables.entry import PINS_ONLY
from tunecamp.tables.naming import nested_name
from tunecamp.worker.messages import problem_to_json

NAME = "kernels-current"
"""What the records call this donor."""


def current_donor(campaign: Campaign, runner: Runner) -> TableSet:
    """Returns tables that have a pin for each launch, and no other entry.

    A campaign on them therefore tunes only what the shapes reach, and its gains are over the
    configs that the user's program would otherwise run.
    """
    contents = campaign.contents
    dtypes = [dtype.lower() for dtype in contents.dtypes or ()]
    layouts = [layout.lower() for layout in contents.layouts or ()]
    problems = [
        problem_to_json(Problem(*each))
        for each in itertools.product(campaign.shapes(), dtypes, layouts or (None,))
    ]
    launches = runner.ask("current_launches", problems=problems)
    if launches is None:
        raise campaign.fault(
            f'the donor "{CURRENT_DONOR}" needs a function `current_launches` in the kernels.',
            f'Add that function, or set donor = "{NO_DONOR}" and pin_shapes = true.',
        )
    if not launches:
        raise campaign.fault(
            "the kernels launch nothing for any of the shapes, in these dtypes and layouts.",
            "See how the list is read with `tunecamp shapes`, and check `dtypes` and `layouts`.",
        )
    families: dict[str, dict[str, dict[str, Config]]] = defaultdict(lambda: defaultdict(dict))
    for family, key, variants, config in launches:
        # The section that a look-up tries first is the one that the fewest other problems read.
        section = f"shapes_{variants[0]}" if variants else "shapes"
        families[family][section].setdefault(key, config)
    texts = {
        family: json.dumps({PINS_ONLY: True, **sections}, indent=4) + "\n"
        for family, sections in families.items()
    }
    return TableSet(NAME, [Table(nested_name(NAME, f), text.encode()) for f, text in texts.items()])
