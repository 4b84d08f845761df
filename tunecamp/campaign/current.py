"""What the kernels launch today for the listed shapes, and the donor that is made of it."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tunecamp.campaign.file import CURRENT_DONOR, NO_DONOR, Campaign
from tunecamp.family import Config
from tunecamp.runners.interface import Runner
from tunecamp.shapes import Problem
from tunecamp.tables import Table, TableSet
from tunecamp.tables.entry import PINS_ONLY, pin_section
from tunecamp.tables.naming import nested_name
from tunecamp.worker.messages import problem_from_json, problem_to_json

NAME = "kernels-current"
"""What the records call this donor."""


class CurrentLaunch(NamedTuple):
    """One look-up in a family's table, and the config that the kernels then launch."""

    family: str
    key: str
    problem: Problem
    variants: list[str]
    config: Config


def launches_for(runner: Runner, problems: Iterable[Problem]) -> list[CurrentLaunch] | None:
    """Asks what is launched for these problems. Returns None if the kernels do not say."""
    found = runner.ask("current_launches", problems=list(map(problem_to_json, problems)))
    if found is None:
        return None
    return [
        CurrentLaunch(**each | {"problem": problem_from_json(each["problem"])}) for each in found
    ]


def listed_problems(
    campaign: Campaign, dtypes: Iterable[str] = (), layouts: Iterable[str] = ()
) -> list[Problem]:
    """The campaign's shapes in its own dtypes and layouts or, if it names none, in these."""
    contents = campaign.contents
    dtypes = [dtype.lower() for dtype in contents.dtypes or dtypes]
    layouts = [layout.lower() for layout in contents.layouts or layouts]
    pairs = itertools.product(dtypes, layouts or (None,))
    return [Problem(shape, *pair) for pair in pairs for shape in campaign.shapes()]


def current_donor(campaign: Campaign, runner: Runner) -> TableSet:
    """Returns tables that have a pin for each launch, and no other entry.

    A campaign on them therefore tunes only what the shapes reach, and its gains are over the
    configs that the user's program would otherwise run.
    """
    launches = launches_for(runner, listed_problems(campaign))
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
    for launch in launches:
        # The section that a look-up tries first is the one that the fewest other problems read.
        section = pin_section(next(iter(launch.variants), None))
        families[launch.family][section].setdefault(launch.key, launch.config)
    texts = {
        family: json.dumps({PINS_ONLY: True, **sections}, indent=4) + "\n"
        for family, sections in families.items()
    }
    return TableSet(NAME, [Table(nested_name(NAME, f), text.encode()) for f, text in texts.items()])
