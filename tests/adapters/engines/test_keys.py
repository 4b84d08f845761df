import random

import pytest

from tunecamp_engines.keys import BATCH_SIZES, nearest, table_entries


def changed_sizes(keys, config_at):
    return [m for m in range(1, 8193) if config_at(nearest(keys, m)) != config_at(m)]


@pytest.mark.parametrize(
    ("limits", "added"),
    [
        ([], []),
        ([40, 768], []),  # These are the midpoints of the usual keys.
        ([32, 512], [33, 513]),
        ([160, 170], [160, 161, 170, 171]),
        ([130, 192], [130, 131, 192, 193]),  # The first pair of keys moves the midpoint 192.
        ([4127], [4127, 4128]),
        ([9000], []),
    ],
)
def test_keys_are_added_where_a_heuristic_changes_its_config(limits, added):
    def config_at(m):
        return sum(m > limit for limit in limits)

    keys = list(table_entries([], [], config_at))
    assert keys == sorted([*BATCH_SIZES, *added])
    assert not changed_sizes(keys, config_at)


@pytest.mark.parametrize("seed", range(8))
def test_no_size_changes_its_config_when_a_shipped_table_gets_more_keys(seed):
    rng = random.Random(seed)
    shipped = rng.sample([*BATCH_SIZES, 3, 100, 200, 1000], 12)
    keys = table_entries(shipped, [77], lambda m: nearest(shipped, m))
    assert {*keys} >= {*shipped, *BATCH_SIZES, 77}
    assert not changed_sizes(keys, lambda m: nearest(shipped, m))


def test_a_shipped_table_with_all_the_keys_keeps_them_in_its_order():
    shipped = [*reversed(BATCH_SIZES), 5000]
    assert list(table_entries(shipped, [64], lambda m: nearest(shipped, m))) == shipped
