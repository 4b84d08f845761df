"""How the back end compares its candidates for a layer with each other and with torch."""

import pytest
import torch
from triton import OutOfResources

from tunecamp_kernels import router
from tunecamp_kernels.backend import choice, runtime

pytestmark = pytest.mark.filterwarnings("ignore::tunecamp_kernels.configs.UntunedWarning")


@pytest.mark.parametrize(
    ("simulated_us", "best"),
    [([10], 0), ([10, 12, 9], 2), ([10, 8, 9], 1), ([10, 9.9, 11], 0), ([10, "too large", 9], 2)],
)
def test_another_candidate_must_clearly_beat_the_tables_config(monkeypatch, simulated_us, best):
    def time_us(calls, apart=True):
        return [call() + apart for call in calls]

    def ours(candidate):
        if simulated_us[candidate] == "too large":
            raise OutOfResources(300_000, 232_448, "shared memory")
        return simulated_us[candidate]

    monkeypatch.setattr(choice, "time_us", time_us)
    raced = choice.race(ours, lambda: 20, len(simulated_us))
    assert raced == (best, simulated_us[best] + 1, 21)


@pytest.mark.parametrize("linear", [False, True])
def test_both_rivals_compute_the_same_layer(device, linear):
    case = choice.Case(
        *((2, 8, 4, 4), (8, 8, 1, 1), (2, 8, 4, 4), runtime.Geometry(), linear, True),
        *(linear, False, True, None, torch.float16, device),
    )
    ours, theirs = choice.rivals(case, None)
    torch.testing.assert_close(ours(0), theirs(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("route", "count"), [("nhwc", range(2, 8)), ("winograd", [1])])
def test_only_the_candidates_that_a_layer_has_are_counted(monkeypatch, device, route, count):
    monkeypatch.setattr(router, "eligible", lambda *_: [route])
    geometry, size = runtime.Geometry(padding=(1, 1)), (1, 128, 16, 16)
    case = choice.Case(
        *(size, (128, 128, 3, 3), size, geometry, False, False),
        *(False, False, False, None, torch.float16, device),
    )
    assert choice.count_candidates(case, None) in count
