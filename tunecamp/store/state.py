"""The contents of `campaign.json`, which is everything about a campaign but its measurements.

The names of the fields are the keys in that file, so they must not be renamed.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from tunecamp.codec import require
from tunecamp.devices import Traits, traits_of
from tunecamp.family import Config
from tunecamp.jobs import Cache, Case, Mode, Spacing
from tunecamp.settings import Rule, Search, Timing
from tunecamp.store.digest import short_hash
from tunecamp.store.stored_notes import with_kind
from tunecamp.tables import EntryId
from tunecamp.tables.values import NULL_MEANING

FORMAT = 2
"""The format that is written. Every earlier one is read too."""
TUNING_STACK = "main"
EXCLUDED_BY_OPTIONS = "the campaign's options leave it out"
"""A value of `PlannedEntry.unmeasured`. Records hold it, so it must not be reworded."""


@dataclass(frozen=True)
class Identity:
    """The software of a stack and the device that it runs on, as its worker reports them."""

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
    """An anonymous identifier, which tells two cards of the same model apart."""
    memory_bytes: int = 0
    l2_bytes: int = 0

    @property
    def traits(self) -> Traits:
        return traits_of(self.backend)

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for stacks that compile the same code.

        The driver and the OS are left out, so that a campaign can resume on another host.
        """
        python = self.python.split(".")[:2]
        return short_hash(python, self.torch, self.triton, self.triton_distribution, self.runtime)

    def __str__(self) -> str:
        runtime = "" if self.runtime == "none" else f", {self.runtime}"
        return f"Triton {self.triton}, torch {self.torch}{runtime}, Python {self.python}"


@dataclass(frozen=True)
class Instrument:
    """How a stack times calls on its device, and the peak rates measured on that device."""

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
    failed_probes: dict[str, str] = field(default_factory=dict)
    """Why a peak rate could not be measured, by its dtype or as `memory`."""

    def __post_init__(self) -> None:
        require(all(rate > 0 for rate in self.peak_flops.values()), "peak_flops", "must be above 0")

    def __str__(self) -> str:
        spacing = "" if self.spacing == "apart" else ", back to back"
        return f"{self.mode}, {self.cache}{spacing}"


@dataclass
class StackState:
    """What is known of one stack, which is a Python environment with its own torch and Triton."""

    identity: Identity
    instrument: Instrument
    rounds: int | None = None
    """The number of rounds in each confirming repeat, or None until `confirm` has chosen it."""

    @property
    def setup(self) -> str:
        """A hash of the software, kernels and timing method. Rows are compared only within one."""
        identity, instrument = self.identity, self.instrument
        parts = [identity.fingerprint, identity.kernels_sha256, instrument.mode, instrument.cache]
        # Format 1 was always timed back to back and hashed no spacing. Its hashes must not change.
        if instrument.spacing != "back_to_back":
            parts.append(instrument.spacing)
        return short_hash(*parts)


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
    """The cases on which the sweep chooses a candidate."""
    claim: list[Case] = field(default_factory=list)
    """The cases on which it must beat the donor: a pin's shape, or a bucket's held-out shapes."""
    hold: list[Case] = field(default_factory=list)
    """The cases on which it must be correct and no slower: `claim` in every dtype and layout."""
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
    """Whether this is a pin that the donor lacks. `donor` is then the shape's current config."""
    cross_checked: bool = False
    """Whether its family has no reference. Unless the base has a config for the entry that the
    majority agrees with, the sweep then chooses one from `listed`, and makes that the `donor`."""
    listed: list[dict[str, Any]] = field(default_factory=list)

    @property
    def entry(self) -> EntryId:
        return EntryId(self.section, self.key)

    @property
    def id(self) -> str:
        return f"{self.table} {self.entry}"

    @property
    def excluded(self) -> bool:
        """Whether it has no cases on purpose, so that no measurement is lacking."""
        return self.unmeasured in (EXCLUDED_BY_OPTIONS, NULL_MEANING)


@dataclass
class PlannedRoute(PlannedEntry):
    """A comparison of one route with the current one, for one routing key in one dtype.

    `family` is the router, and `donor` and `candidate` are its configs for the two routes.
    """

    candidate: dict[str, Any] = field(default_factory=dict)
    move: Literal["pin", "unpin"] | None = None
    """What a win would do to the table, or None if the route is timed only for the report."""
    value: dict[str, Any] = field(default_factory=dict)
    """The config that the key's pin holds, or would hold."""

    def __post_init__(self) -> None:
        require(bool(self.hold), "hold", "must name the route's case")
        for key in ("donor", "candidate"):
            require("ROUTE" in getattr(self, key), key, "must name its ROUTE")

    @property
    def id(self) -> str:
        return f"{self.table} {self.entry} {self.hold[0].dtype_layout} {self.candidate['ROUTE']}"


@dataclass(frozen=True)
class SweepResult:
    """What the sweep found for an entry."""

    candidates: list[dict[str, Any]] = field(default_factory=list)
    """The best config, or none if the donor's won.

    If the donor's config is invalid there are several, best first, in case the best fails later.
    """
    donor_failure: str = ""
    """Why the donor's config cannot be used, if it cannot."""
    unmeasured: str = ""
    """Why the sweep could not time the entry, if it could not."""
    remark: str = ""
    suspicion: str = ""
    """A warning if the donor's config was wrong, crashed or hung on some shape of the family."""
    ruled_out: dict[str, str] = field(default_factory=dict)
    """The pins' configs that the family's `skip` rules out for this bucket, with the reasons."""
    chosen: str = ""
    """How the entry's `donor` was chosen, if the sweep chose it from the listed configs."""
    witness: dict[str, Any] | None = None
    """Another config of the majority, against which other stacks check the chosen one."""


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
    """The whole of `campaign.json`: the settings, the plan, and how far the campaign has got."""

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
    picks: dict[str, SweepResult] | None = None
    """The sweep's result for each `PlannedEntry.id`, or None until the sweep has finished."""
    search_version: int = 1
    """Which version of the strategies made the picks. Records that do not say had the first."""
    request: str = ""
    """A hash of the parts of the campaign file that the sweep depends on."""
    skipped: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each family, how many trials its own constraints ruled out, by reason."""
    spaces: dict[str, list[dict[str, list[Any]]]] = field(default_factory=dict)
    suggested: dict[str, dict[str, list[dict[str, Any]]]] = field(default_factory=dict)
    """The configs that each family suggested for each case.

    An exhaustive sweep keeps them, so that other strategies can be replayed on its rows.
    """
    calls: dict[str, int] = field(default_factory=dict)
    """How often the campaign's shape lists name each shape, by its sizes."""
    budget_s: float | None = None
    routes: list[PlannedRoute] = field(default_factory=list)
    routed_configs: str = ""
    """A hash of the configs that the routes were timed with. If it changes, they are retimed."""
    unfinished: list[str] = field(default_factory=list)
    """The stages that have begun and not ended."""
    void_levels: list[str] = field(default_factory=list)
    """The guard's baselines that were taken while the machine was slow. Their rows do not count."""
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
    library: dict[str, Any] = field(default_factory=dict)
    """What the kernels' adapter wants the manifest to say."""
    library_tables: bool = False
    """Whether the donor is what the kernels' library said it would load. Its tables then keep their
    name for the GPU, and a table and its `_down` table are measured as one."""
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
        self.notes = list(map(with_kind, self.notes))
        self.sweep_notes = list(map(with_kind, self.sweep_notes))

    @property
    def tuning(self) -> StackState:
        """The stack on which the sweep runs."""
        return self.stacks[TUNING_STACK]

    @property
    def confirming(self) -> dict[str, StackState]:
        """The stacks whose measurements count in verdicts, with the tuning stack first."""
        return {
            name: stack for name, stack in self.stacks.items() if name not in self.withdrawn_stacks
        }

    def pick(self, entry: PlannedEntry) -> SweepResult:
        """What the sweep found for the entry. A route's only candidate is the route itself."""
        if isinstance(entry, PlannedRoute):
            return SweepResult([entry.candidate])
        return (self.picks or {}).get(entry.id, SweepResult())

    def rival(self, entry: PlannedEntry) -> Config | None:
        """The donor's config, to time the candidate against, or None if that config fails."""
        return None if self.pick(entry).donor_failure else entry.donor


def as_json(value: Any) -> Any:
    """A dataclass's fields, for `json.dumps(default=...)`. `asdict` would copy, which is slow."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}
