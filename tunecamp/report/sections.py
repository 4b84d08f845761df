"""Puts a campaign's report together, section by section, from the records alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tunecamp.bench.guard import SLOW
from tunecamp.campaign.results import Results
from tunecamp.judge.rule import bar, floor
from tunecamp.judge.stats import geomean
from tunecamp.judge.verdict import MEANINGS
from tunecamp.render.document import Block, Bullets, Document, Section, TextTable
from tunecamp.render.text import config_text, counted, number, span, tally
from tunecamp.report import charts, claims, closing, overview
from tunecamp.report.entries import CaseTimes, ShippedEntry, entries, workload
from tunecamp.report.protocol import protocol
from tunecamp.report.summary import summarise
from tunecamp.store.state import TUNING_STACK
from tunecamp.tables.entry import NEAREST
from tunecamp.tables.pairs import SUFFIX


class Report:
    """A campaign's report: `summary` is its JSON, and `document` its Markdown and HTML."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._times = times = CaseTimes(results)
        self._entries = list(entries(results, times))
        lost = [entry.name for entry in self._entries if entry.lost_on_other_stack]
        self.summary = {
            **summarise(results),
            "failed_on_another_stack_alone": lost,
            "not_claimed": claims.not_claimed(results),
            "workload": workload(results, times),
        }

    @cached_property
    def document(self) -> Document:
        results, summary, shipped = self.results, self.summary, self._entries
        sections = [
            Section("Results", [*_results(results, summary), *charts.gains(shipped)]),
            *_by_batch_size(shipped, self._times),
            *closing.files_to_add(results),
            Section("Stacks", [*_stacks(summary), *charts.stack_against_stack(results, shipped)]),
            Section("Protocol", [Bullets(protocol(results, summary))]),
            Section("Noise", [*_noise(results), charts.controls(results)]),
            Section("Quiet machine", [*_quiet(results, summary), charts.quiet(results)]),
            Section("Rejections", list(_rejections(results, shipped))),
            Section("Buckets and any", [_buckets(shipped)]),
            Section("Routing changes", list(_routing(results, summary))),
            Section("Headroom", [_headroom(shipped), *charts.headroom(shipped)]),
            claims.section(results, summary["not_claimed"]),
            Section("Every entry", [_every_entry(shipped)], html_only=True),
            closing.recheck(results),
            *closing.library_edits(results),
        ]
        lead: list[Block] = [Bullets(list(_facts(summary))), _headline(results, summary)]
        return Document(f"Tables for {summary['arch']}: {summary['device']}", lead, sections)


def _facts(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields the opening bullets, which name the kernels, the device, the stacks and the donor."""
    stacks = summary["stacks"]
    yield f"Kernels: {_source(summary['kernels'])}. The tables hold for these kernels only."
    yield f"Device: {summary['device']}, on {stacks[TUNING_STACK]['identity']['os']}"
    for name, stack in stacks.items():
        yield f"Stack {name}: {stack['software']}"
    yield f"Donor: {_source(summary['donor'])}"
    if summary["base"]:
        yield f"Base, which gains and routes are judged against: {_source(summary['base'])}"


def _source(source: Mapping[str, Any]) -> str:
    revision = f"revision {source['revision']}" if source["revision"] else "no git revision"
    return f"{source['name']} ({revision}, hash {source['sha256'][:12]})"


def _headline(results: Results, summary: Mapping[str, Any]) -> str:
    """Sums up the whole result in one paragraph."""
    text = (
        f"Of {counted(summary['entries'], 'entry', 'entries')} in the campaign, "
        f"{summary['tuned']:,} tuned and {summary['inherited']:,} inherited."
    )
    if not summary["entries"]:
        text = "No entry was retuned."
    elif summary["base"]:
        text += " Both are against the base, which stands for the donor below."
    if moved := sum(key.moves for key in results.routed_keys):
        text += f" {counted(moved, 'key')} will take another kernel."
    shipped, measured = results.so_far.tables.tables.values(), set(summary["families"])
    if results.state.library_tables:
        measured |= {family + SUFFIX for family in measured}
    if copied := [len(t.entries) for t in shipped if not t.routes and t.family not in measured]:
        held = counted(sum(copied), "entry", "entries")
        text += f" Copied whole: {counted(len(copied), 'other table')}, with {held}."
    if summary["unresolved"]:
        text += f" No config works for {summary['unresolved']:,}, so no table can be shipped."
    if summary["dropped"]:
        text += f" Left out, with no config that can be trusted: {summary['dropped']:,}."
    if summary["median_gain"]:
        text += (
            f" Confirmed gains have a median of {summary['median_gain']:.2f}×, and range from "
            f"{summary['min_gain']:.2f}× to {summary['max_gain']:.2f}×."
        )
    if not results.state.tuning.identity.traits.real_times:
        text += " These are times of Triton's interpreter, not of a GPU."
    return text


def _results(results: Results, summary: Mapping[str, Any]) -> Iterator[Block]:
    yield overview.families(summary)
    new = (verdict for verdict in results.shipping if verdict.entry.new)
    if pins := [v for v in new if (v.entry.table, v.entry.entry) in results.changes]:
        kept = sum(verdict.status != "tuned" for verdict in pins)
        unchanged = f" Of those, {kept} gained nothing and keep their shape's config."
        yield f"New pins, which the audit counts as tuned: {len(pins)}.{unchanged if kept else ''}"
    if not (load := summary["workload"]):
        return
    yield (
        f"The campaign's shape lists hold {counted(load['calls'], 'call')} of "
        f"{counted(load['shapes'], 'shape')}. These totals weight each shape by its calls, and "
        "cover only those that were timed outside the search: of a tuned bucket's shapes, the "
        "held-out ones."
    )
    totals = load["families"].values()
    columns = {
        "family": list(load["families"]),
        "shapes": [f"{total['shapes']:,}" for total in totals],
        "calls": [f"{total['calls']:,} ({total['calls'] / load['calls']:.0%})" for total in totals],
        "before, ms": [number(total["before_us"] / 1000) for total in totals],
        "after, ms": [number(total["after_us"] / 1000) for total in totals],
        "gain": [number(total["gain"], 2) for total in totals],
    }
    yield TextTable.of_columns("Weighted totals", columns)


def _by_batch_size(shipped: Sequence[ShippedEntry], times: CaseTimes) -> Iterator[Section]:
    """Gives the times before and after at each key of the tables that are keyed by M."""
    rows: dict[str, list[list[str]]] = {}
    for verdict in (each.verdict for each in shipped):
        entry = verdict.entry
        if entry.section == NEAREST and entry.claim:
            pair = times.before_and_after_us(verdict, entry.claim[0])
            worst = verdict.worst if verdict.status == "tuned" else None
            rows.setdefault(entry.table, []).append(
                [
                    str(entry.key),
                    f"{verdict.status}: {verdict.reason}",
                    *(number(time_us, 1) for time_us in pair or (None, None)),
                    number(pair and pair[0] / pair[1]),
                    number(worst.gain if worst else None),
                ]
            )
    if rows:
        lead = (
            "The least gain is that of all the cases and stacks on which the entry was confirmed."
        )
        headings = ["M", "outcome", "before, µs", "after, µs", "gain", "least gain"]
        tables = [TextTable(table, headings, its_rows, 2) for table, its_rows in rows.items()]
        yield Section("By batch size", [lead, *tables])


def _stacks(summary: Mapping[str, Any]) -> Iterator[Block]:
    rows = []
    for name, stack in summary["stacks"].items():
        facts = stack["identity"]
        others = (facts[part] for part in ("torch", "runtime", "driver", "python", "os"))
        rows.append([name, f"{facts['triton']}, from {facts['triton_distribution']}", *others])
    headings = ["stack", "Triton", "torch", "runtime", "driver", "Python", "OS"]
    yield TextTable("Versions", headings, rows, len(headings))
    yield overview.stacks(summary)
    yield overview.stack_differences(summary, most=None)


def _noise(results: Results) -> Iterator[Block]:
    """Shows the controls of each stack and band, and where the bar lies among them."""
    rows, rule = [], results.rule
    for name, stack in results.state.confirming.items():
        for band, noise in results.evidence.noise.by_band(stack.setup).items():
            needed = bar(noise, rule)
            under = results.evidence.noise.share_under(needed, stack.setup, band)
            place = "above all" if under == 1 else f"p{min(100 * under, 99.9):.1f}"
            controls = f"{noise.controls}{' (too few)' if noise.controls < rule.controls else ''}"
            percentiles = map(number, (noise.p50, noise.p90, noise.p95))
            # Only the tuning stack has a bar. On the others, a candidate merely must not lose.
            its_bar = (number(needed), place) if name == TUNING_STACK else ("–", "–")
            rows.append([name, band, controls, *percentiles, *its_bar, number(floor(noise, rule))])
    if not rows:
        yield "No candidate was confirmed against the donor's config, so there are no controls."
        return
    where = "any stack" if rule.name == "strict" else "another stack"
    yield (
        "A control is the donor timed against itself, exactly as a candidate is. A gain on main "
        f"must reach the bar, and no case on {where} may fall under the floor. Bands go by the "
        "donor's time."
    )
    headings = ["stack", "band", "controls", "p50", "p90", "p95", "bar", "bar sits at", "floor"]
    used = {number(verdict.bar) for verdict in results.shipping if verdict.bar}
    if own := sorted(used - {row[headings.index("bar")] for row in rows}, key=float):
        yield (
            "An entry is judged by the controls of its own card and run, which for some set the "
            f"bar at {', '.join(own)}."
        )
    yield TextTable("Controls", headings, rows, 2)


def _quiet(results: Results, summary: Mapping[str, Any]) -> Iterator[Block]:
    """Reports the quiet-machine readings, and how many measurements had to be made again."""
    text = (
        f"A fixed workload, timed around every measurement, took {span(summary['quiet'], 2)} times "
        "its baseline in those that count."
    )
    if not results.state.tuning.identity.traits.real_times:
        yield f"{text} Under the interpreter the guard only records."
    else:
        disturbed = counted(summary["statuses"].get("disturbed", 0), "measurement")
        yield f"{text} At {SLOW:g} times or more, {disturbed} had to be made again."
    superseded = summary["superseded"]
    void = f" Another {superseded:,} are superseded, and do not count." if superseded else ""
    yield f"Measurements: {tally(summary['statuses']) or 'none'}.{void}"


def _rejections(results: Results, shipped: Sequence[ShippedEntry]) -> Iterator[Block]:
    """Counts the rejected entries by reason, and names those that another stack decided."""
    reasons = Counter(e.verdict.reason for e in shipped if e.verdict.status != "tuned")
    rows = [[reason, MEANINGS[reason], str(count)] for reason, count in reasons.most_common()]
    headings = ["reason", "meaning", "entries"]
    yield TextTable("By first reason", headings, rows, 2) if rows else "No entry was rejected."
    if stayed := Counter(key.reason for key in results.routed_keys if not key.moves):
        yield f"Routes that were rejected: {tally(stayed)}."
    rows = [
        [each.name, each.verdict.detail, number(each.gain_alone)]
        for each in shipped
        if each.lost_on_other_stack
    ]
    title = "Failed on another stack alone"
    if rows:
        yield TextTable(f"{title}: {len(rows)}", ["entry", "why", "gain on main"], rows, 2)
    elif reasons:
        yield f"{title}: none."
    rows = [[verdict.entry.id, verdict.detail] for verdict in results.let_through]
    title = "Failed on a withdrawn stack, and tuned all the same"
    yield TextTable(title, ["entry", "why"], rows, 2)


def _buckets(shipped: Sequence[ShippedEntry]) -> Block:
    """Lists the evidence for each entry that serves a range of shapes instead of one."""
    rows = []
    for each in (each for each in shipped if not each.verdict.entry.pinned):
        outcome, own = f"{each.verdict.status}: {each.verdict.reason}", each.stack_gain
        gain = (number(own.gain), span(own.interval)) if own else ("–", "–")
        rows.append([each.name, outcome, _bucket_evidence(each), *gain])
    headings = ["entry", "outcome", "evidence", "gain", "95% interval"]
    return TextTable("Evidence", headings, rows, 3) if rows else "None is part of this campaign."


def _bucket_evidence(each: ShippedEntry) -> str:
    verdict, plan = each.verdict, each.verdict.entry
    if (worst := verdict.worst) is None:
        return verdict.detail
    chosen = counted(len({case.problem.shape for case in plan.choose}), "shape")
    return (
        f"chosen on {chosen}, judged on {len(plan.claim)} held out; the worst is {worst.gain:.3f}, "
        f"on {worst.stack} for {worst.case}"
    )


def _routing(results: Results, summary: Mapping[str, Any]) -> Iterator[Block]:
    if not (keys := results.routed_keys):
        yield "None. No shape changes kernel."
        return
    moved = sum(key.moves for key in keys)
    yield (
        f"{moved or 'None'} of {counted(len(keys), 'key')} timed will take another kernel. Each "
        "route was timed whole, with the packing that it pays for."
    )
    yield overview.routing(summary)


def _headroom(shipped: Sequence[ShippedEntry]) -> Block:
    """Says how close the configs that ship come to the roofline, and to torch."""
    shares = [each.roofline_share for each in shipped if each.roofline_share]
    ratios = [each.over_torch for each in shipped if each.over_torch]
    roofline = torch = "not measured."
    if shares:
        roofline = (
            f"{100 * geomean(shares):.3g}% of the speed that the device's measured ceilings allow "
            f"(geometric mean of {len(shares)}, from {100 * min(shares):.3g}% to "
            f"{100 * max(shares):.3g}%)."
        )
    if ratios:
        torch = (
            f"{geomean(ratios):.3g}× the speed of its own operator (geometric mean of "
            f"{len(ratios)}, from {min(ratios):.3g}× to {max(ratios):.3g}×). Packing that another "
            "family does is not counted."
        )
    return Bullets([f"Against the roofline: {roofline}", f"Against torch: {torch}"])


def _every_entry(shipped: Sequence[ShippedEntry]) -> TextTable:
    verdicts = [each.verdict for each in shipped]
    gains = [each.stack_gain for each in shipped]
    columns = {
        "entry": [each.name for each in shipped],
        "outcome": [f"{verdict.status}: {verdict.reason}" for verdict in verdicts],
        "config that ships": [config_text(verdict.config) for verdict in verdicts],
        "candidate's gain": [number(own.gain if own else None) for own in gains],
        "95% interval": [span(own.interval if own else None) for own in gains],
        "worst case": [number(v.worst.gain if v.worst else None) for v in verdicts],
        "bar": [number(verdict.bar) for verdict in verdicts],
        "µs": [number(each.time_us, 1) for each in shipped],
        "% of roofline": [number(e.roofline_share and 100 * e.roofline_share, 1) for e in shipped],
        "× torch": [number(each.over_torch) for each in shipped],
    }
    return TextTable.of_columns("Entries", columns, 3)
