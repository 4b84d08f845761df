"""What a record folder knows besides its measurements: `campaign.json`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tunecamp.codec import require
from tunecamp.family import Config
from tunecamp.settings import Rule, Search, Timing
from tunecamp.shapes import Problem, Shape
from tunecamp.store.digest import short_hash
from tunecamp.tables import EntryId
from tunecamp.worker.messages import Cache, Mode, Spacing

FORMAT = 2
"""The format that is written. Every earlier one is read too."""
TUNING_STACK = "main"


def config_id(config: Config) -> str:
    """A config as records hold it: JSON with sorted keys."""
    return json.dumps(dict(config), sort_keys=True)


@dataclass(frozen=True)
class Identity:
    """A stack on a device, as it describes itself."""

    python: str
    torch: str
    triton: str
    triton_distribution: str
    os: str
    device: str
    arch: str
    kernels_sha256: str
    backend: str = "cpu"
    runtime: str = "none"
    driver: str = "unknown"
    card: str = "cpu"
    """Tells two cards of one model apart without naming either."""
    memory_bytes: int = 0
    l2_bytes: int = 0

    @property
    def fingerprint(self) -> str:
        """Equal for stacks that build the same code. Driver and OS go with the host, so they are
        recorded but left out: a campaign may resume on another host."""
        python = self.python.split(".")[:2]
        return short_hash(python, self.torch, self.triton, self.triton_distribution, self.runtime)

    def __str__(self) -> str:
        runtime = "" if self.runtime == "none" else f", {self.runtime}"
        return f"Triton {self.triton}, torch {self.torch}{runtime}, Python {self.python}"


@dataclass(frozen=True)
class Instrument:
    """How a stack times on its device, and what that device can do at best."""

    mode: Mode
    cache: Cache
    resolution_us: float
    peak_flops: dict[str, float] = field(default_factory=dict)
    peak_bytes_per_s: float | None = None
    refused_modes: dict[str, str] = field(default_factory=dict)
    spacing: Spacing = "back_to_back"
    """Format 1 does not have this field, and its calls were all timed back to back."""
    separator_us: float | None = None
    """The time of the kernel between two calls, which is taken off every sample."""

    def __post_init__(self) -> None:
        require(all(rate > 0 for rate in self.peak_flops.values()), "peak_flops", "must be above 0")

    def __str__(self) -> str:
        spacing = "" if self.spacing == "apart" else ", back to back"
        return f"{self.mode}, {self.cache}{spacing}"


@dataclass
class StackState:
    identity: Identity
    instrument: Instrument
    rounds: int | None = None
    """Rounds in each confirming repeat; None until `confirm` has met this stack."""

    @property
    def setup(self) -> str:
        """Measurements are used together only if this is equal."""
        identity, instrument = self.identity, self.instrument
        parts = [identity.fingerprint, identity.kernels_sha256, instrument.mode, instrument.cache]
        if instrument.spacing != "back_to_back":  # That way keeps the hash that format 1 gave it.
            parts.append(instrument.spacing)
        return short_hash(*parts)


@dataclass(frozen=True)
class Case:
    """A problem, with what its family says of it."""

    shape: dict[str, int]
    dtype: str
    layout: str | None
    key: str
    m: int
    variants: list[str]
    flops: float
    bytes: float = field(compare=False)
    """Format 1 assumed more traffic of a call. That alone must not make a plan count as new."""
    footprint_bytes: int

    @cached_property
    def problem(self) -> Problem:
        return Problem(Shape(self.shape), self.dtype, self.layout)

    @cached_property
    def id(self) -> str:
        return str(self.problem)

    @property
    def reader(self) -> str:
        return f"{self.dtype} {self.layout}" if self.layout else self.dtype


@dataclass
class PlannedEntry:
    """One table entry, and the cases that decide it."""

    table: str
    family: str
    section: str
    key: str | None
    donor: dict[str, Any]
    pinned: bool
    choose: list[Case] = field(default_factory=list)
    """The sweep picks a candidate on these."""
    claim: list[Case] = field(default_factory=list)
    """The candidate must beat the donor on these: a pin's shape, or a bucket's held-out shapes."""
    hold: list[Case] = field(default_factory=list)
    """It must be correct on these and not regress: `claim` in every dtype and layout."""
    m_from: int = 0
    m_to: int | None = None
    """The range of M that a bucket serves. `any` has no upper end."""
    readers: list[str] = field(default_factory=list)
    """The campaign's dtypes and layouts whose look-ups reach the entry."""
    limit: Case | None = None
    """For a bucket, a shape at the top of its range, at which its launch must still be legal."""
    unmeasured: str = ""
    """Why the entry has no cases."""
    new: bool = False
    """A pin that the donor lacks. `donor` is then what its look-up gives the shape today."""

    @property
    def entry(self) -> EntryId:
        return EntryId(self.section, self.key)

    @property
    def id(self) -> str:
        return f"{self.table} {self.entry}"


@dataclass
class PlannedRoute(PlannedEntry):
    """One key of a routing table in one dtype: a route against the one that it takes today.

    `family` is the router, and `donor` and `candidate` are its configs for the two routes.
    """

    candidate: dict[str, Any] = field(default_factory=dict)
    move: Literal["pin", "unpin"] | None = None
    """What a win would do to the table. None for a route that is timed only to be listed."""
    value: dict[str, Any] = field(default_factory=dict)
    """The config that the key's pin holds, or would hold."""

    def __post_init__(self) -> None:
        require(bool(self.hold), "hold", "must name the route's case")
        for key in ("donor", "candidate"):
            require("ROUTE" in getattr(self, key), key, "must name its ROUTE")

    @property
    def id(self) -> str:
        return f"{self.table} {self.entry} {self.hold[0].reader} {self.candidate['ROUTE']}"


@dataclass(frozen=True)
class Pick:
    """What the sweep found for an entry."""

    candidates: list[dict[str, Any]] = field(default_factory=list)
    """One config, or none if the donor's won; several, best first, where the donor's is invalid."""
    donor_failure: str = ""
    unmeasured: str = ""
    remark: str = ""
    suspicion: str = ""
    """The donor's config was unsafe on some shape of the family."""
    ruled_out: dict[str, str] = field(default_factory=dict)
    """For a bucket: the pins' configs that the family's `skip` rules out there, and why."""


@dataclass(frozen=True)
class Source:
    """Where kernels or tables came from."""

    name: str
    revision: str | None
    sha256: str


@dataclass(frozen=True)
class KernelFile:
    """One of the files that the hash of the kernels' source covers."""

    sha256: str
    kind: Literal["own", "library", "checkout"]
    """An `own` file is named by its path from the plug-in's folder, a `library` one by its module,
    and a `checkout` one by its path in the checkout that an adapter loads."""
    path: str | None = None
    """For a library module that lies near the plug-in, its path from the plug-in's folder."""


@dataclass(frozen=True)
class Checkpoint:
    """The rows that the folder held when a stage last began or ended."""

    rows: int
    digest: str


@dataclass
class State:
    name: str
    arch: str
    kernels: Source
    donor: Source
    base: Source | None
    search: Search
    timing: Timing
    rule: Rule
    stacks: dict[str, StackState]
    entries: list[PlannedEntry] = field(default_factory=list)
    picks: dict[str, Pick] | None = None
    """By `PlannedEntry.id`. None until the sweep has finished."""
    request: str = ""
    """A hash of the parts of the campaign file that the sweep depends on."""
    skipped: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each family, how many trials its own constraints ruled out, by reason."""
    spaces: dict[str, list[dict[str, list[Any]]]] = field(default_factory=dict)
    suggested: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)
    """By family and case. An exhaustive sweep keeps these, so that other searches can replay it."""
    calls: dict[str, int] = field(default_factory=dict)
    """How often the campaign's shape lists name each shape, by its sizes."""
    budget_s: float | None = None
    routes: list[PlannedRoute] = field(default_factory=list)
    routed_configs: str = ""
    """A hash of the configs that the routes were timed with. With others, their times are void."""
    unfinished: list[str] = field(default_factory=list)
    """The stages that have begun and not ended."""
    void_levels: list[str] = field(default_factory=list)
    """Baselines that turned out to come from a slow machine. Their rows do not count."""
    retried_up_to: int = 0
    """Rows up to this number that failed, other than by a wrong result, do not count."""
    withdrawn_stacks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    sweep_notes: list[str] = field(default_factory=list)
    """What the search found out about the kernels themselves."""
    kernel_files: dict[str, KernelFile] = field(default_factory=dict)
    kernels_path: str | None = None
    """The path from the record folder to the kernels, if the two lie near each other."""
    records_id: str | None = None
    """A random name that every row made for this folder carries. Format 1 has none."""
    checkpoint: Checkpoint | None = None
    format: int = FORMAT

    def __post_init__(self) -> None:
        first = next(iter(self.stacks), None)
        require(first == TUNING_STACK, "stacks", f"must begin with '{TUNING_STACK}'")
        require(
            TUNING_STACK not in self.withdrawn_stacks,
            "withdrawn_stacks",
            f"must not name '{TUNING_STACK}'",
        )
        require(all(count > 0 for count in self.calls.values()), "calls", "must be above 0")
        keys = {(route.table, route.key) for route in self.routes}
        deciding = {(route.table, route.key) for route in self.routes if route.move}
        require(keys == deciding, "routes", "must have a deciding one for each key")

    @property
    def tuning(self) -> StackState:
        return self.stacks[TUNING_STACK]

    @property
    def confirming(self) -> dict[str, StackState]:
        """The stacks that have a say in verdicts, the tuning stack first."""
        return {
            name: stack for name, stack in self.stacks.items() if name not in self.withdrawn_stacks
        }

    def pick(self, entry: PlannedEntry) -> Pick:
        if isinstance(entry, PlannedRoute):
            return Pick([entry.candidate])
        return (self.picks or {}).get(entry.id, Pick())

    def rival(self, entry: PlannedEntry) -> Config | None:
        """What the entry's candidate is paired with: the donor's config, if that works."""
        return None if self.pick(entry).donor_failure else entry.donor


def as_json(value: Any) -> Any:
    """For `json.dumps(default=...)`. Much quicker than `dataclasses.asdict`, which copies."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}
