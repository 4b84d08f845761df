"""A simulated card behind the real guard, search, records and acceptance code.

Every timing that comes from here is invented. None is a measurement.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from support import write_campaign
from tunecamp.campaign.confirm import confirm
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.results import Results
from tunecamp.campaign.run import CampaignRun
from tunecamp.campaign.sweep import sweep
from tunecamp.jobs import TORCH, Reading, Result, Samples, Sensed
from tunecamp.progress import Progress
from tunecamp.runners.interface import Clock
from tunecamp.shapes import Shape
from tunecamp.store.records import Records
from tunecamp.store.state import Identity, Instrument

DONOR = {"TILE": 0}
PINS = {"shapes": {"M=100": DONOR, "M=1000": DONOR}}


def tiles(*times_us):
    """A cost model in which TILE=i takes the i-th time, or fails with the i-th status."""
    return lambda config, case, stack: times_us[config["TILE"]]


@dataclass
class Card:
    cost: Callable = field(default_factory=lambda: tiles(100, 50, 80))
    space: dict = field(default_factory=lambda: {"TILE": [0, 1, 2]})
    dtypes: tuple = ("fp16",)
    layouts: tuple = ()
    families: tuple = ("sim",)
    noise: float = 0.002
    """The sigma of each sample's log."""
    slowness: Callable = lambda card: 1.0
    strangers: Callable = lambda card: 0
    utilisation: Callable = lambda card: 100 if card.strangers(card) else 0
    skip: Callable = lambda config, shape: None
    suggest: Callable = lambda shape: []
    spills: Callable = lambda config: 0
    launches: Callable = lambda config: None
    torch_us: Callable = lambda case: 75
    grid_limit: Callable = lambda config, case: False
    compile_s: Callable = lambda config: 0
    backend: str = "cuda"
    mode: str = "graph"
    name: str = "Simulated A"
    serial: str = "one"
    kernels: str = "source-1"
    triton: str = "3.0"
    cache: str = "warm"
    spacing: str = "apart"
    seed: int = 0
    now: float = 0.0
    jobs: list = field(default_factory=list)
    """Each job of the family's own that ran, with its stack and the number of its process."""
    batches: list = field(default_factory=list)
    """Each request to compile: its stack, and how many jobs had run by then."""
    compile_requested: dict = field(default_factory=dict)
    """How many jobs had run when each family, case and config was first sent to be compiled."""
    processes: int = 0
    stop_after: float = math.inf

    def __post_init__(self):
        self.chance = random.Random(self.seed)
        self.clock = Clock(lambda: self.now, self.sleep)

    def sleep(self, seconds):
        self.now += seconds

    def open(self, stacks):
        return {name: SimulatedRunner(self, name, stack) for name, stack in stacks.items()}


class SimulatedRunner:
    def __init__(self, card, name, stack):
        self.card, self.name = card, name
        triton = stack.env.get("TRITON", card.triton)
        self.identity = Identity(
            "3.12.0", "2.0", triton, "triton", "Linux", card.name, "sim_1", card.kernels,
            backend=card.backend, card=card.serial, memory_bytes=2**34,
        )  # fmt: skip
        peaks = {"fp16": 1e14}, 1e12
        self.instrument = Instrument(card.mode, card.cache, 1.0, *peaks, spacing=card.spacing)

    def ask(self, question, **arguments):
        return getattr(self, f"_{question}")(**arguments)

    def _families(self):
        family = {
            "space": [self.card.space],
            "default": DONOR,
            "layouts": list(self.card.layouts),
            "routes": None,
        }
        family |= {"dtypes": list(self.card.dtypes), "shapes": [{"M": 500}]}
        return [{**family, "name": name} for name in self.card.families]

    def _current_launches(self, problems):
        return None

    def _sources(self):
        return {"sim.py": {"sha256": self.card.kernels, "kind": "own", "path": "/sim.py"}}

    def _describe(self, family, problems):
        return [
            {
                "key": Shape({k: v for k, v in p["shape"].items() if k != "groups"}).key,
                "m": p["shape"]["M"],
                "variants": [p["dtype"]],
                "flops": 1e8,
                "bytes": 1e3,
                "footprint_bytes": p["shape"]["M"] * 100,
            }
            for p in problems
        ]

    def _resize(self, family, shape, m):
        return {**shape, "M": m}

    def _skip(self, family, problem, configs):
        return [self.card.skip(config, problem["shape"]) for config in configs]

    def _suggest(self, family, problem):
        return self.card.suggest(problem["shape"])

    def compiled(self, jobs):
        self.card.batches.append((self.name, len(self.card.jobs)))
        for job in jobs:
            subject = job.family, job.case.id, job.key.config
            self.card.compile_requested.setdefault(subject, len(self.card.jobs))
        return self._in_time(jobs)

    def _in_time(self, jobs):
        for job in jobs:
            compile_s = self.card.compile_s(job.config)
            waited_s = min(compile_s, job.wait_s or math.inf)
            self.card.now += waited_s
            if waited_s == compile_s:
                yield job

    def vet(self, job):
        if job.config != TORCH and self.card.grid_limit(job.config, job.case):
            return Result("pruned", "grid axis 1 is too long")
        return Result("ok") if job.stage == "limit" else None

    def run(self, job):
        card = self.card
        if len(card.jobs) >= card.stop_after:
            raise KeyboardInterrupt
        if job.config != TORCH:
            card.jobs.append((self.name, card.processes, job))
        arms = {"config": job.config} | ({} if job.donor is None else {"donor": job.donor})
        costs = {
            arm: card.torch_us(job.case)
            if config == TORCH
            else card.cost(config, job.case, self.name)
            for arm, config in arms.items()
        }
        for arm, cost in costs.items():
            if isinstance(cost, str):
                return Result(cost, "simulated", arm)
        samples, order = {arm: [] for arm in arms}, list(arms)
        for _ in range(job.rounds):
            for arm in order:
                card.now += 0.001
                jitter = math.exp(card.chance.gauss(0, card.noise))
                samples[arm].append(costs[arm] * card.slowness(card) * jitter)
            order.reverse()
        registers = 32 if self.name == "main" else 255
        return Result(
            "ok",
            **{
                a: Samples(
                    samples[a],
                    10,
                    registers=registers,
                    spills=card.spills(job.donor if arms[a] == TORCH else arms[a]),
                    launches=None if arms[a] == TORCH else card.launches(arms[a]),
                )
                for a in arms
            },
            after=self.read(),
        )

    def read(self):
        self.card.now += 0.001
        return Reading(100 * self.card.slowness(self.card), self.sense())

    def sense(self):
        card = self.card
        return Sensed(other_processes=card.strangers(card), utilisation=card.utilisation(card))

    def renew(self):
        self.card.processes += 1


class Notes(Progress):
    def __init__(self):
        self.said = ""

    def note(self, text):
        self.said += text + "\n"


class Simulation:
    """A campaign in `folder`. Each stage is run as a command of its own would be."""

    def __init__(self, folder, card=None, table=PINS, more="", rule="controls = 24"):
        self.folder, self.card, self.notes = folder, card or Card(), Notes()
        folder.mkdir(exist_ok=True)
        (folder / "sim.py").touch()
        tables = dict.fromkeys(self.card.families, table)
        self.path = write_campaign(folder, "sim.py", tables, f"{more}\n[rule]\n{rule}\n")

    @property
    def records(self):
        return Records(self.folder / "records/trial")

    def _stage(self, stage, *arguments):
        records = self.records
        with records.owned():
            stage(CampaignRun(Campaign.read(self.path), records, self.card, self.notes), *arguments)
        return self

    def sweep(self, budget_s=None):
        return self._stage(sweep, budget_s)

    def confirm(self, stacks=None, without=()):
        return self._stage(confirm, stacks, without)

    def run(self):
        """As `run` does it: both stages on one campaign_run, and so under one guard."""
        return self._stage(lambda bench: (sweep(bench), confirm(bench, None)))

    def retry_failed(self):
        self.records.retry_failed()
        return self

    def results(self, rule=None):
        return Results(self.records, rule)

    def verdicts(self, rule=None):
        return {v.entry.key or v.entry.section: v for v in self.results(rule).verdicts}

    def outcome(self, rule=None):
        """Each entry's TILE as shipped, and the reason."""
        return {name: (v.config["TILE"], v.reason) for name, v in self.verdicts(rule).items()}

    def rows(self, *stages):
        return self.records.measurements.rows(stages)


OTHER = '[stacks.other]\nenv = { TRITON = "3.1" }\n'
