"""Describes how a campaign was searched, timed and judged.

The description comes from the stored rows, so it says what was done even where the campaign file
asked for something else.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from tunecamp.campaign.results import Results
from tunecamp.render.text import counted, listing, tally
from tunecamp.store.state import Instrument

_SEARCHES = {
    "race": "a race among a sample of the space, refined around its leaders",
    "climb": "suggested configs for every shape, then steps to their neighbours",
    "protocol": "the whole space on a few shapes, and finalists on all",
    "exhaustive": "the whole space on every shape",
}
_MODES = {
    "graph": "calls and events in one device graph",
    "spin": "a device graph behind a spin kernel",
    "eager": "plain calls",
}
_FALLBACKS = {
    "measured": "chosen on some shapes that reach them, and judged on others that were held out",
    "vote": "given the config of most confirmed pins, if at least {min_votes} agree",
    "inherit": "left alone",
}


def protocol(results: Results, summary: Mapping[str, Any]) -> list[str]:
    """The bullets of the report's section "Protocol"."""
    return [*_search(results, summary), *_timing(results), *_rule(results), *_when(results)]


def _search(results: Results, summary: Mapping[str, Any]) -> Iterator[str]:
    state, stages = results.state, summary["stages"]
    if not state.entries:
        yield "Search: none. Only routes were measured."
        return
    how = _SEARCHES[state.search.strategy]
    if state.budget_s is not None:
        how = f"small steps where they gained most, within {state.budget_s:g} s"
    say = "No verdict rests on these samples."
    if any(entry.cross_checked for entry in state.entries):
        how = "every listed config on every key, before any search for a gain"
        say = "These samples choose among the listed configs, but no gain rests on them."
    ruled_out = sum(count for reasons in state.skipped.values() for count in reasons.values())
    more = f", with {ruled_out:,} ruled out by the kernels' own constraints" if ruled_out else ""
    yield (
        f"Search: {how}; {counted(stages.get('coarse', 0), 'short trial')} and "
        f"{counted(stages.get('final', 0), 'final')}{more}. {say}"
    )
    cases = [case for entry in state.entries if not entry.cross_checked for case in entry.hold]
    dtypes = listing(list(dict.fromkeys(case.dtype for case in cases)))
    layouts = listing(list(dict.fromkeys(case.layout for case in cases if case.layout)))
    if dtypes:
        yield f"Dtypes: {dtypes}." + (f" Layouts: {layouts}." if layouts else "")


def _timing(results: Results) -> Iterator[str]:
    timed = [row for row in results.rows if row.stage == "confirm" and row.status == "ok"]
    if timed:
        crossed = any(entry.cross_checked for entry in results.state.entries)
        against = "one that the majority agrees with" if crossed else "the family's reference"
        yield (
            f"Correctness: each config was checked against {against} before it was "
            "timed. The largest errors when confirming were "
            f"{max(row.rel_l2 or 0 for row in timed):.1e} for a whole output and "
            f"{max(row.row_error or 0 for row in timed):.1e} for one row."
        )
    if checked := [row for row in timed if row.checks and row.repeatable is not None]:
        yield (
            f"Race conditions: in each repeat, the candidate was checked on "
            f"{_range([row.checks or 0 for row in checked], 'separate call')}. Its results "
            f"repeated bit for bit in {sum(bool(row.repeatable) for row in checked):,} of "
            f"{counted(len(checked), 'comparison')}."
        )
    for name, stack in results.state.confirming.items():
        own = [row for row in timed if row.setup == stack.setup]
        if not own:
            continue
        instrument = stack.instrument
        refused = "".join(f" The mode {mode} was refused." for mode in instrument.refused_modes)
        rounds = _range([len(row.samples_us or ()) for row in own], "round")
        paired = sum(row.donor_config is not None for row in own)
        beside = " beside the old config, in alternating order" if paired else ""
        if 0 < paired < len(own):
            beside += ", or alone where that config does not work"
        yield (
            f"Timing on {name}: {_MODES[instrument.mode]}, {instrument.cache} cache, "
            f"{_spacing(instrument)}, "
            f"{_range([row.reps or 0 for row in own], 'call')} to a sample, timer resolution "
            f"{instrument.resolution_us:.3g} µs. Each of {len({row.repeat for row in own})} "
            f"repeats had a new process and {rounds}{beside}."
            f"{refused}"
        )


def _spacing(instrument: Instrument) -> str:
    if instrument.spacing == "back_to_back":
        return "calls back to back"
    if instrument.separator_us is None:
        return "calls apart"
    return f"calls kept apart by a kernel whose {instrument.separator_us:.3g} µs are taken off"


def _rule(results: Results) -> Iterator[str]:
    rule = results.rule
    if rule.name == "strict":
        yield (
            f"Rule: strict. Every repeat on main gains, and their median is at least "
            f"{rule.min_gain:g} or the p95 of at least {rule.controls} controls of its band, if "
            "that is higher. No stack, dtype or layout loses more than its noise or "
            f"{100 * rule.max_loss:g}%, whichever is less."
        )
    else:
        yield (
            f"Rule: plain. Every repeat on main gains, their median is at least {rule.min_gain:g}, "
            "and no other stack is below 1.0. The measured noise is not taken into account."
        )
    if not all(entry.pinned for entry in results.state.entries):
        yield f"Buckets and any: {_FALLBACKS[rule.fallback].format(min_votes=rule.min_votes)}."


def _when(results: Results) -> Iterator[str]:
    """Gives the dates of the measurements, and the wall time of each stage."""
    if not results.rows:
        return
    ends = (pick(row.at for row in results.rows) for pick in (min, max))
    days = dict.fromkeys(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in ends)
    cards = counted(len({row.card for row in results.rows}), "device")
    seconds = {f"s for {stage}": round(s) for stage, s in results.state.seconds.items()}
    yield f"Confirmed on {cards}, {' to '.join(days)}. Wall time: {tally(seconds)}."


def _range(values: list[int], unit: str) -> str:
    """Gives the range of some counts with their unit, as in "4 rounds" or "4 to 8 rounds"."""
    low, high = min(values), max(values)
    return counted(high, unit) if low == high else f"{low:,} to {counted(high, unit)}"
