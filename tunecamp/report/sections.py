"""Puts a campaign's report together, section by section, from the records alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tunecamp.adapters import adapter_named
from tunecamp.bench.guard import SLOW
from tunecamp.campaign.results import Results
from tunecamp.judge.rule import bar, floor
from tunecamp.judge.stats import geomean
from tunecamp.judge.verdict import MEANINGS
from tunecamp.notes import NoteKind, kind_of
from tunecamp.render.document import Block, Bullets, Document, Section, TextTable
from tunecamp.render.text import config_text, counted, number, span, tally
from tunecamp.report import changes, charts, claims, closing, counts, overview
from tunecamp.report.attention import Concern, all_notes, concerns, grouped
from tunecamp.report.entries import CaseTimes, ShippedEntry, entries, workload
from tunecamp.report.names import brief
from tunecamp.report.protocol import protocol
from tunecamp.report.summary import summarise
from tunecamp.store.state import TUNING_STACK
from tunecamp.tables.entry import NEAREST


class Report:
    """A campaign's report: `summary` is its JSON, and `document` its Markdown and HTML."""

    def __init__(self, results: Results, warnings: Sequence[str] = ()) -> None:
        """`warnings` are those that the records cannot give, such as one about edited kernels."""
        self.results, self._warnings = results, warnings
        self._times = times = CaseTimes(results)
        self._entries = list(entries(results, times))
        lost = [entry.name for entry in self._entries if entry.lost_on_other_stack]
        self._unclaimed = claims.tally_unclaimed(results)
        self.summary = {
            **summarise(results),
            "failed_on_another_stack_alone": lost,
            "not_claimed": claims.not_claimed(results, self._unclaimed),
            "workload": workload(results, times),
        }

    @cached_property
    def document(self) -> Document:
        results, summary, shipped = self.results, self.summary, self._entries
        subject = _subject(results)
        notes = [note for note in (*all_notes(summary), *self._warnings) if note not in subject]
        sections = [
            *([Section("What was measured", [Bullets(subject)])] if subject else []),
            *_attention(concerns(summary, self._warnings)),
            changes.section(results, self._times),
            *closing.files_to_add(results),
            *closing.library_edits(results),
            closing.recheck(results),
            Section("Results", [*_results(summary), *charts.gains(shipped)]),
            *_by_batch_size(shipped, self._times),
            Section("Stacks", [*_stacks(summary), *charts.stack_against_stack(results, shipped)]),
            Section("Protocol", [Bullets(protocol(results, summary))]),
            Section("Noise", [*_noise(results), charts.controls(results)]),
            Section("Quiet machine", [*_quiet(results, summary), charts.quiet(results)]),
            Section("Rejections", list(_rejections(results, shipped))),
            *_buckets_and_routing(shipped, summary),
            Section("Headroom", [_headroom(shipped), *charts.headroom(shipped)]),
            claims.section(self._unclaimed, summary["not_claimed"]),
            *_further_notes(notes),
            Section("Every entry", [_every_entry(shipped)], html_only=True),
        ]
        lead: list[Block] = [*_opening(results, summary), Bullets(list(_facts(summary)))]
        return Document(f"Tables for {summary['arch']}: {summary['device']}", lead, sections)


def _opening(results: Results, summary: Mapping[str, Any]) -> Iterator[str]:
    """Sums up the whole result in a text that can stand alone in a pull request."""
    yield (
        f"These tables tune {overview.kernels_name(summary)} for {summary['device']}, against "
        f"{overview.old_configs(summary)}. {counts.outcome(summary)}"
    )
    sentences = []
    if summary["median_gain"]:
        rule, stacks = results.rule, counted(len(summary["stacks"]), "software stack")
        sentences.append(
            f"Each gain was confirmed in {rule.repeats} fresh repeats on {stacks}, by "
            f"{counts.rule_name(rule)}."
        )
    if claims.donor_flatters(results):
        sentences.append(
            "The donor is deliberately conservative, so a gain over it flatters. The fair "
            "comparison is with the vendor's library."
        )
    if sentences:
        yield " ".join(sentences)


def _subject(results: Results) -> list[str]:
    """What the adapter says of a call and, if its library supplied the old tables, their origin."""
    state = results.state
    cases = [case for entry in state.entries for case in entry.claim]
    facts = (note for note in state.notes if kind_of(note) is NoteKind.INFORMATION)
    described = adapter_named(state.kernels.name).describe(cases)
    return [*described, *(facts if state.library_tables else ())]


def _attention(found: Sequence[Concern]) -> Iterator[Section]:
    if items := [text for each in found for text in each.paragraphs]:
        yield Section("Needs attention", [Bullets(items)])


def _further_notes(notes: Sequence[str]) -> Iterator[Section]:
    """Lists the notes that the section "Needs attention" counts or leaves out."""
    shown = " ".join(text for each in grouped(notes) for text in each.paragraphs)
    if rows := [[note] for note in dict.fromkeys(notes) if note not in shown]:
        yield Section("Further notes", [TextTable(counted(len(rows), "note"), ["note"], rows)])


def _facts(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields the opening bullets, which name the kernels, the device, the stacks and the donor."""
    stacks = summary["stacks"]
    yield f"Kernels: {_source(summary['kernels'])}. The tables hold for these kernels only."
    yield f"Device: {summary['device']}, on {stacks[TUNING_STACK]['identity']['os']}"
    for name, stack in stacks.items():
        yield f"Stack {name}: {stack['software']}"
    if summary["compared_with"] in ("donor", "base"):
        yield f"Donor (the tables that the campaign started from): {_source(summary['donor'])}"
    if summary["base"]:
        yield f"Base (the tables that ship today): {_source(summary['base'])}"


def _source(source: Mapping[str, Any]) -> str:
    revision = f"revision {source['revision']}" if source["revision"] else "no git revision"
    return f"{source['name']} ({revision}, hash {source['sha256'][:12]})"


def _results(summary: Mapping[str, Any]) -> Iterator[Block]:
    yield overview.families(summary)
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
        triton, package = facts["triton"], facts["triton_distribution"]
        source = "" if package == f"triton {triton}" else f", from {package}"
        rows.append([name, triton + source, *others])
    headings = ["stack", "Triton", "torch", "runtime", "driver", "Python", "OS"]
    yield TextTable("Versions", headings, rows, len(headings))
    yield overview.stacks(summary)
    yield overview.stack_differences(summary)


def _noise(results: Results) -> Iterator[Block]:
    """Shows the controls of each stack and band, and where the bar lies among them."""
    rows, rule = [], results.rule
    for name, stack in results.state.confirming.items():
        for band, noise in results.evidence.noise.by_band(stack.setup).items():
            needed = bar(noise, rule)
            under = results.evidence.noise.share_under(needed, stack.setup, band)
            reaching = f"{100 * (1 - under):.2g}%"
            controls = f"{noise.controls}{' (too few)' if noise.controls < rule.controls else ''}"
            percentiles = map(number, (noise.p50, noise.p90, noise.p95))
            # Only the tuning stack has a bar. On the others, a candidate merely must not lose.
            its_bar = (number(needed), reaching) if name == TUNING_STACK else ("–", "–")
            rows.append([name, band, controls, *percentiles, *its_bar, number(floor(noise, rule))])
    if not rows:
        yield "No candidate was timed against an old config, so the noise was not measured."
        return
    where = "any stack" if rule.name == "strict" else "another stack"
    yield (
        "A control times the old config against itself, exactly as a candidate is timed, so any "
        "gain that it shows is noise. Controls are grouped in bands by the time of one call. A "
        f"candidate's gain on the stack {TUNING_STACK} must reach the bar, and no case on {where} "
        "may fall under the floor."
    )
    headings = [
        "stack",
        "band",
        "controls",
        "p50",
        "p90",
        "p95",
        "bar",
        "controls that reach the bar",
        "floor",
    ]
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
        "A fixed workload is timed around every measurement, to see whether the machine is quiet. "
        f"In the measurements that count, it took {span(summary['quiet'], 2)} times its usual time."
    )
    if not results.state.tuning.identity.traits.real_times:
        yield f"{text} Under the interpreter, no measurement is made again for that."
    else:
        disturbed = counted(summary["statuses"].get("disturbed", 0), "measurement")
        yield f"{text} At {SLOW:g} times or more, {disturbed} had to be made again."
    superseded = summary["superseded"]
    void = (
        f" Another {superseded:,} were replaced by later ones, and do not count."
        if superseded
        else ""
    )
    yield f"Measurements: {tally(summary['statuses']) or 'none'}.{void}"


def _rejections(results: Results, shipped: Sequence[ShippedEntry]) -> Iterator[Block]:
    """Counts the rejected entries by reason, and names those that another stack decided."""
    reasons = Counter((v.status, v.reason) for v in results.shipping if v.status != "tuned")
    rows = [[status, why, MEANINGS[why], f"{n:,}"] for (status, why), n in reasons.most_common()]
    headings = ["status", "reason", "meaning", "entries"]
    title = "Why entries were not tuned"
    yield TextTable(title, headings, rows, 3) if rows else "No entry was rejected."
    rows = [
        [brief(each.name), each.verdict.detail, number(each.gain_alone)]
        for each in shipped
        if each.lost_on_other_stack
    ]
    title = f"Faster on the stack {TUNING_STACK}, but rejected because of another"
    yield TextTable(title, ["entry", "why", f"gain on {TUNING_STACK}"], rows, 2)
    rows = [[verdict.entry.id, verdict.detail] for verdict in results.let_through]
    title = "Failed on a withdrawn stack, and tuned all the same"
    yield TextTable(title, ["entry", "why"], rows, 2)


def _buckets_and_routing(
    shipped: Sequence[ShippedEntry], summary: Mapping[str, Any]
) -> Iterator[Section]:
    """A campaign whose entries are all for one shape or batch size gets neither section."""
    has_buckets = not all(each.verdict.entry.pinned for each in shipped)
    if has_buckets:
        yield Section("Buckets and any", list(_buckets(shipped)))
    if has_buckets or summary["routing"]:
        yield Section("Routing changes", list(_routing(summary)))


def _buckets(shipped: Sequence[ShippedEntry]) -> Iterator[Block]:
    """Lists the evidence for each entry that serves a range of shapes instead of one."""
    rows = []
    for each in (each for each in shipped if not each.verdict.entry.pinned):
        outcome, own = f"{each.verdict.status}: {each.verdict.reason}", each.stack_gain
        gain = (number(own.gain), span(own.interval)) if own else ("–", "–")
        rows.append([each.name, outcome, _bucket_evidence(each), *gain])
    headings = ["entry", "outcome", "evidence", "gain", "95% interval"]
    yield "A bucket serves a range of M, and the entry named any serves what no other entry does."
    yield TextTable("Evidence", headings, rows, 3)


def _bucket_evidence(each: ShippedEntry) -> str:
    verdict, plan = each.verdict, each.verdict.entry
    if (worst := verdict.worst) is None:
        return verdict.detail
    chosen = counted(len({case.problem.shape for case in plan.choose}), "shape")
    return (
        f"chosen on {chosen}, judged on {len(plan.claim)} held out; the worst is {worst.gain:.3f}, "
        f"on {worst.stack} for {brief(worst.case)}"
    )


def _routing(summary: Mapping[str, Any]) -> Iterator[Block]:
    if not summary["routing"]:
        yield "No shape will run another kernel."
        return
    yield (
        f"{counts.routes_sentence(summary)} A route is the sequence of kernels that computes a "
        "shape. Each was timed whole, with any packing of its inputs."
    )
    yield from overview.routing(summary)


def _headroom(shipped: Sequence[ShippedEntry]) -> Block:
    """Says how close the configs that ship come to the roofline, and to torch."""
    shares = [each.roofline_share for each in shipped if each.roofline_share]
    ratios = [each.over_torch for each in shipped if each.over_torch]
    roofline = torch = "not measured."
    if shares:
        roofline = (
            f"{100 * geomean(shares):.3g}% of the speed that the device's measured ceilings allow "
            f"(the geometric mean of {counted(len(shares), 'entry', 'entries')}, ranging from "
            f"{100 * min(shares):.3g}% to {100 * max(shares):.3g}%)."
        )
    if ratios:
        torch = (
            f"{geomean(ratios):.3g}× the speed of its own operator (the geometric mean of "
            f"{counted(len(ratios), 'entry', 'entries')}, ranging from {min(ratios):.3g}× to "
            f"{max(ratios):.3g}×). Packing that another family does is not counted."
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
