"""Finds the entries whose shapes are most alike, since a config that suits one may suit another."""

from collections.abc import Sequence

import numpy as np

from tunecamp.jobs import Case


def most_similar(entries: Sequence[Sequence[Case]], count: int) -> list[list[int]]:
    """For each entry's cases, the indices of up to `count` other entries, the most similar first.

    Two entries must share a layout. They differ by the summed differences between the logarithms of
    the sizes of their first cases.
    """
    from scipy.spatial import KDTree  # SciPy is slow to import.

    names = list(dict.fromkeys(name for cases in entries for name in cases[0].shape))
    sizes = [[cases[0].shape.get(name, 0) for name in names] or [0] for cases in entries]
    points = np.log1p(np.abs(np.array(sizes, dtype=float)))
    by_layout: dict[str | None, list[int]] = {}
    for index, cases in enumerate(entries):
        for layout in {case.layout for case in cases}:
            by_layout.setdefault(layout, []).append(index)
    found: list[set[tuple[float, int]]] = [set() for _ in entries]
    for members in by_layout.values():
        # An entry is among its own nearest. Twice as many are asked for, so that ties are nearly
        # always settled by the entries' order and not by the tree's.
        ranks = range(1, min(len(members), 2 * count + 1) + 1)
        distances, nearest = KDTree(points[members]).query(points[members], list(ranks), p=1)
        rows = np.asarray(distances).tolist(), np.array(members)[nearest].tolist()
        for index, own_distances, others in zip(members, *rows, strict=True):
            pairs = zip(own_distances, others, strict=True)
            found[index].update(pair for pair in pairs if pair[1] != index)
    return [[other for _, other in sorted(pairs)[:count]] for pairs in found]
