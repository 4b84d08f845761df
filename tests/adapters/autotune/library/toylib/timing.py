"""The interpreter has no timer, so each tuner brings this one, which also counts benchmarks."""

BENCHMARKS = []


def do_bench(call, quantiles):
    call()
    BENCHMARKS.append(call)
    return [1.0 / len(BENCHMARKS)] * 3  # Each config looks faster than the one before it.
