"""Routing, the blocks that the kernels read, and the work that a routing is assumed to give."""

import statistics
from dataclasses import replace

import pytest
import torch

from tunecamp_engines.layer import Layer
from tunecamp_engines.routing import REMOTE, other_experts, route, sort_into_blocks, typical_route

CPU = torch.device("cpu")
QWEN = Layer(512, 768, 2048, torch.bfloat16, False, None, experts=128, top_k=8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blocks_of(ids, block, keep_remote):
    buffers = [torch.empty(size, dtype=torch.int32) for size in (5 * block, 5, 1)]
    sort_into_blocks(torch.tensor(ids), block, *buffers, keep_remote=keep_remote)
    return [buffer.tolist() for buffer in buffers]


def test_each_experts_tokens_are_padded_to_whole_blocks():
    ids = [[2, 0], [0, REMOTE], [0, 2]]
    assert blocks_of(ids, 2, False) == [[1, 2, 4, 6, 0, 5, 6, 6, 6, 6], [0, 0, 2, -1, -1], [6]]
    assert blocks_of(ids, 2, True) == [[3, 6, 1, 2, 4, 6, 0, 5, 6, 6], [-1, 0, 0, 2, -1], [8]]


def test_a_token_never_takes_an_expert_twice_and_skew_makes_a_few_popular():
    busiest = {}
    for skewed in (False, True):
        ids = route(replace(QWEN, skewed=skewed), CPU)
        assert all(len(set(row)) == QWEN.top_k for row in ids.tolist())
        busiest[skewed] = int(ids.flatten().bincount().max()) / QWEN.tokens_per_expert
    assert busiest[False] < 2 and 6 < busiest[True] < 12


def test_a_small_batch_is_timed_with_a_typical_number_of_experts():
    layer = replace(QWEN, tokens=6)
    plain, typical = (
        [len(draw(layer, CPU).unique()) for _ in range(100)] for draw in (route, typical_route)
    )
    assert statistics.mean(typical) == pytest.approx(128 * (1 - (1 - 8 / 128) ** 6), abs=0.5)
    assert statistics.stdev(typical) < statistics.stdev(plain) / 2


def test_every_token_visits_the_shared_expert():
    ids = route(replace(QWEN, experts=129, top_k=9, shared=1), CPU)
    assert (ids == 128).sum(1).tolist() == [1] * QWEN.tokens


def test_with_expert_parallelism_a_gpu_gets_its_share_and_never_nothing():
    layer = replace(QWEN, experts=16, ep=8)
    assert float((route(layer, CPU) != REMOTE).float().mean()) == pytest.approx(1 / 8, abs=0.02)
    assert all(route(replace(layer, tokens=1), CPU).max() >= 0 for _ in range(30))


def test_later_calls_read_other_experts_until_all_have_had_a_turn():
    ids = route(replace(QWEN, tokens=1), CPU)
    seen = set(ids.flatten().tolist())
    for call in range(1, 16):
        renamed, repeats = other_experts(ids, 128, call)
        assert not repeats and renamed[REMOTE] == REMOTE
        seen |= set(renamed[ids].flatten().tolist())
    assert seen == set(range(128))
    assert other_experts(ids, 128, 16)[1]


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize(("experts", "ep"), [(128, 1), (8, 1), (16, 8)])
@pytest.mark.parametrize("tokens", [1, 2, 8, 64, 1024])
def test_no_routing_does_less_work_than_a_time_is_checked_against(tokens, experts, ep, skewed):
    layer = replace(QWEN, tokens=tokens, experts=experts, ep=ep, skewed=skewed)
    least, elements = layer.least_work, 3 * layer.n * layer.k
    for _ in range(10):
        local = (ids := route(layer, CPU))[ids != REMOTE]
        assert 0 < least.flops <= 2 * len(local) * elements
        assert 0 < least.bytes <= 2 * len(local.unique()) * elements
