"""The charts on the report's HTML page."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tunecamp.bench.guard import SLOW
from tunecamp.campaign.results import Results
from tunecamp.judge.rule import bar
from tunecamp.judge.verdict import StackGain
from tunecamp.render.document import Chart
from tunecamp.render.svg import Axis, Plot
from tunecamp.render.text import span
from tunecamp.report.entries import ShippedEntry
from tunecamp.store.state import TUNING_STACK

_LEGEND = "Filled dots are tuned, and hollow ones inherited."
_NEAR_THE_BAR = 1.2
"""A gain counts as near the bar if it is less than this multiple of it."""
_HISTOGRAM_BINS = 121
_TRACE_BINS = 400


def gains(shipped: Sequence[ShippedEntry]) -> Iterator[Chart]:
    """Plots each entry's gain against the noise and the bar.

    Beside large gains the band of noise is too thin to see, so the gains near the bar then get a
    second chart of their own.
    """
    title = "Gain of each entry"
    timed = [(each, each.stack_gain) for each in shipped if each.stack_gain]
    timed.sort(key=lambda pair: -pair[1].gain)
    if not timed:
        yield Chart(title, "No candidate was timed against an old config when confirming.")
        return
    yield _gains(title, timed)
    close = [(e, own) for e, own in timed if own.gain < _NEAR_THE_BAR * (e.verdict.bar or 1)]
    if close and timed[0][1].gain > 2 * close[0][1].gain:
        yield _gains("Those near the bar", close)


def _gains(title: str, timed: Sequence[tuple[ShippedEntry, StackGain]]) -> Chart:
    ends = [own.gain for _, own in timed]
    for each, _ in timed:
        ends += [1 / (each.noise_p95 or 1), each.verdict.bar or 1]
    # An interval from a few noisy repeats can dwarf everything else, so the axis may cut it off.
    reach = (min(ends) / 1.5, max(ends) * 1.5)
    ends += [min(max(end, reach[0]), reach[1]) for _, own in timed for end in own.interval or ()]
    x = Axis("entries, by gain", 0, len(timed), ticked=False)
    plot = Plot(title, x, Axis.ratios("gain on main", ends), 340)
    for index, (each, _) in enumerate(timed):
        if noise := each.noise_p95:
            plot.box((index, index + 1), (1 / noise, noise), "noise")
        if needed := each.verdict.bar:
            plot.line((index, needed), (index + 1, needed), "bar")
    plot.line((0, 1), (len(timed), 1), "even")
    for index, (each, own) in enumerate(timed):
        if own.interval:
            plot.line((index + 0.5, own.interval[0]), (index + 0.5, own.interval[1]), "interval")
        tip = f"{each.name}: {own.gain:.3f} ({span(own.interval)}), {each.verdict.reason}"
        plot.dot(index + 0.5, own.gain, each.verdict.status, tip, 3.5 if len(timed) < 100 else 2)
    caption = "With its 95% interval. Grey is the controls' noise (p95), and red the bar."
    return Chart(title, f"{caption} {_LEGEND}", plot)


def stack_against_stack(results: Results, shipped: Sequence[ShippedEntry]) -> Iterator[Chart]:
    """Plots each entry's gain on every other stack against its gain on the tuning stack."""
    others = [name for name in results.state.confirming if name != TUNING_STACK]
    if not others:
        yield Chart("Stack against stack", "One stack only.")
    for name in others:
        title = f"Stack {name} against {TUNING_STACK}"
        points = [
            (each, each.stack_gain.gain, each.verdict.stacks[name].gain)
            for each in shipped
            if each.stack_gain and name in each.verdict.stacks
        ]
        if not points:
            yield Chart(title, "No candidate was timed on both.")
            continue
        values = [1.0, *(gain for _, *both in points for gain in both)]
        x, y = (Axis.ratios(f"gain on {stack}", values) for stack in (TUNING_STACK, name))
        plot = Plot(title, x, y, 360)
        plot.line((x.low, y.low), (x.high, y.high), "even")
        plot.line((x.low, 1), (x.high, 1), "bar")
        for each, ours, theirs in points:
            plot.dot(ours, theirs, each.verdict.status, f"{each.name}: {ours:.3f}, {theirs:.3f}")
        caption = "On the diagonal both gain alike. Under the red line, the other stack loses."
        yield Chart(title, f"{caption} {_LEGEND}", plot)


def controls(results: Results) -> Chart:
    """Draws a histogram of the controls for each stack and latency band, one above the other."""
    title, floor = "The controls' distribution", results.evidence.noise
    strips = [
        (name, band, noise, floor.ratios(stack.setup, band))
        for name, stack in results.state.confirming.items()
        for band, noise in floor.by_band(stack.setup).items()
    ]
    if not strips:
        return Chart(title, "There are no controls.")
    reach = max(max(noise.p95**2, bar(noise, results.rule)) for _, _, noise, _ in strips)
    x = Axis.ratios("the donor's time over its own", (1 / reach, reach))
    plot = Plot(title, x, Axis("", 0, len(strips), ticked=False), 56 + 44 * len(strips), left=200)
    edges = [x.low * (x.high / x.low) ** (n / _HISTOGRAM_BINS) for n in range(_HISTOGRAM_BINS + 1)]
    for base, (name, band, noise, ratios) in enumerate(reversed(strips)):
        plot.label(base + 0.6, name if len(name) < 28 else f"{name[:13]}…{name[-13:]}")
        plot.label(base + 0.25, band)
        plot.box((1 / noise.p95, noise.p95), (base, base + 0.88), "noise")
        bins = Counter(min(int(x.place(r) * _HISTOGRAM_BINS), _HISTOGRAM_BINS - 1) for r in ratios)
        for index, count in sorted(bins.items()):
            top = base + 0.88 * count / max(bins.values())
            plot.box((edges[index], edges[index + 1]), (base, top), "mass", f"{count} controls")
        if name == TUNING_STACK:
            needed = bar(noise, results.rule)
            plot.line((needed, base), (needed, base + 0.88), "bar")
    caption = "Grey spans the p95 each way, and red is the bar. Outliers are in the end bins."
    return Chart(title, caption, plot)


def quiet(results: Results) -> Chart:
    """Plots the quiet-machine readings in the order in which they were taken."""
    title = "The quiet-machine trace"
    frame = results.records.measurements.frame(["quiet", "status"])
    frame = frame[(frame.quiet > 0) & (frame.quiet < math.inf)]
    if frame.empty:
        return Chart(title, "There are no readings.")
    last = int(frame.index[-1]) + 1
    width = math.ceil(last / _TRACE_BINS)
    y = Axis.ratios("reading over baseline", (frame.quiet.min(), frame.quiet.max(), 1, SLOW))
    plot = Plot(title, Axis("measurement", 0, last + width), y, 240)
    plot.line((0, SLOW), (plot.x.high, SLOW), "bar")
    plot.line((0, 1), (plot.x.high, 1), "even")
    firsts, disturbed = frame.index.to_series() // width * width, frame.status == "disturbed"
    calm = frame.quiet[~disturbed].groupby(firsts).agg(["min", "max"])
    for first, low, high in calm.itertuples():
        plot.box((first, first + width), (low, high), "mass")
    slowed = frame.quiet[disturbed].groupby(firsts).agg(["max", "size"])
    for first, high, count in slowed.itertuples():
        plot.dot(first + width / 2, high, "disturbed", f"{count} disturbed")
    caption = "Every row of the records, in order. Those in red were disturbed, and made again."
    return Chart(title, caption, plot)


def headroom(shipped: Sequence[ShippedEntry]) -> Iterator[Chart]:
    """Plots how close the configs that ship come to the roofline, and to torch."""
    shares = [(each, 100 * each.roofline_share) for each in shipped if each.roofline_share]
    caption = (
        "The roofline is the device's measured matrix rate, or its bandwidth for the bytes that do "
        "not fit in its cache."
    )
    yield _by_time("Distance to the roofline", "share of the roofline, %", shares, 100, caption)
    ratios = [(each, each.over_torch) for each in shipped if each.over_torch]
    caption = "The config that ships, paired with torch's own operator in one process."
    yield _by_time("Distance to torch", "speed over torch's", ratios, 1, caption)


def _by_time(
    title: str, measure: str, values: Sequence[tuple[ShippedEntry, float]], par: float, caption: str
) -> Chart:
    """Plots a value of each entry against its time, with a horizontal line at `par`."""
    points = [(each, each.time_us, value) for each, value in values if each.time_us]
    if not points:
        return Chart(title, "Not measured.")
    x = Axis.ratios("time of one call, µs", (time_us for _, time_us, _ in points))
    plot = Plot(title, x, Axis.ratios(measure, [par, *(value for *_, value in points)]))
    plot.line((x.low, par), (x.high, par), "even")
    for each, time_us, value in points:
        plot.dot(time_us, value, each.verdict.status, f"{each.name}: {value:.3g}, {time_us:.1f} µs")
    return Chart(title, f"{caption} {_LEGEND}", plot)
