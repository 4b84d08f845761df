"""Estimates how much work a campaign would do and how long it would take, without timing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunecamp.campaign.inputs import CampaignInputs
from tunecamp.devices import known_target, target_for
from tunecamp.judge.noise import BANDS
from tunecamp.notes import Note, NoteKind
from tunecamp.runners.pool import usable_cores
from tunecamp.search.entry import EntrySearch
from tunecamp.search.state import SearchState
from tunecamp.search.strategies import spread_over_m
from tunecamp.settings import Search
from tunecamp.worker.messages import TARGETS

# These are rough durations, as seen on the hosts of docs/benchmarks.md.
_START_S = 15.0
_TRIAL_S = 0.010
_COMPARISON_S = 0.022
_COMPILE_PER_TRIAL_S = 0.23
"""The average compile time of a trial on one core. Most trials find their binary already built."""


@dataclass(frozen=True)
class FamilyWork:
    """How much there is to measure for one family."""

    entries: int
    unmeasured: int
    configs: int
    cases: int
    trials: int
    """The most trials that the search may make."""
    finals: int


@dataclass(frozen=True)
class Estimate:
    """The work of a whole campaign, and rough durations of its two stages."""

    families: dict[str, FamilyWork]
    stacks: int
    comparisons: int
    """The most comparisons that confirming may need, controls included."""
    sweep_s: float
    confirm_s: float
    notes: list[str]
    budgeted: bool
    """Whether `sweep_s` is a budget, which a search that runs out of configs does not use up."""
    cores: int
    """The number of cores that are expected to compile."""


def estimate(inputs: CampaignInputs, stacks: int, budget_s: float | None) -> Estimate:
    """Plans the campaign and counts its work, for confirming on this number of stacks."""
    contents, (entries, notes) = inputs.campaign.contents, inputs.plan()
    if contents.rule.fallback != "measured":
        entries = [e if e.pinned else replace(e, choose=[], hold=[]) for e in entries]
    families, settings = {}, contents.search
    for name, family in inputs.families.items():
        own_entries = [entry for entry in entries if entry.family == name]
        state = SearchState(family, own_entries, contents.rule)
        finals = sum(len(s.entry.choose) for s in state.searches) * settings.finalists
        searched = state.searches if contents.widen or not family.cross_checked else []
        coarse = spread_over_m(state.searches, settings.coarse_shapes)
        families[name] = FamilyWork(
            entries=len(state.entries),
            unmeasured=len(state.entries) - len(state.searches),
            configs=len(family.space.configs),
            cases=len({case.id for e in state.entries for case in e.choose + e.hold}),
            trials=sum(len(entry.listed) for entry in own_entries)
            + sum(_max_configs(state, s, coarse, settings) * len(s.trial_cases) for s in searched),
            finals=finals,
        )
    trials = sum(work.trials for work in families.values())
    comparisons = sum(work.cases + work.finals for work in families.values())
    cores = contents.timing.compile_workers or usable_cores()
    trial_s = max(_TRIAL_S, _COMPILE_PER_TRIAL_S / cores)
    sweep_s = _START_S + trials * trial_s + comparisons * _COMPARISON_S
    # A config that is only chosen from a list claims no gain, and so is not confirmed.
    cases = sum(len(e.hold) for e in entries if contents.widen or not (e.cross_checked and e.new))
    each_stack = cases * contents.rule.repeats + min(cases, len(BANDS)) * contents.rule.controls
    confirm_s = stacks * (_START_S + each_stack * _COMPARISON_S)
    times_s = budget_s or sweep_s, confirm_s
    return Estimate(families, stacks, stacks * each_stack, *times_s, notes, bool(budget_s), cores)


def absent_card_note(card: str) -> Note:
    """Says which architecture stands for a card that is planned for without being here."""
    name = target_for(card)
    target = f"{name}, with {TARGETS[name].shared_bytes // 1024} KiB of shared memory"
    if known_target(card):
        return Note(NoteKind.INFORMATION, f"The plan takes {card} to be {target}.")
    return Note(
        NoteKind.UNKNOWN_CARD,
        f"The architecture of {card} is not known, so the plan assumes {target}. If the card has "
        "another, its configs and tables may differ from this plan's. Check the name against the "
        "one that its driver reports.",
    )


def _max_configs(
    state: SearchState, search: EntrySearch, coarse: Sequence[EntrySearch], settings: Search
) -> int:
    """Returns the most configs that one entry may try, unless its suggestions prove poor."""
    everything = range(len(state.family.space.configs))
    if settings.strategy == "exhaustive" or (settings.strategy == "protocol" and search in coarse):
        return len(state.draw(search, everything, None))
    if settings.strategy == "protocol":
        return 0
    climbing = settings.refine_steps * settings.neighbours
    if settings.strategy == "climb":
        return (len(state.suggested(search)) or settings.sample) + climbing
    count, suggested = 2 * climbing, state.suggested(search)
    if not suggested:
        count += settings.finalists + (settings.sample + climbing if search in coarse else 0)
    return len(suggested) + len(state.draw(search, everything, count))
