"""Runs tiny layers through an engine's kernels, and prints what became of each as JSON.

    python launch_layers.py ENGINE interpret|compile|gpu|tables

Triton chooses between its interpreter and its compiler when it is imported, so each needs a process
of its own.
"""

import json
import logging
import sys
from dataclasses import asdict, replace
from functools import partial
from unittest import mock

import torch
from triton.runtime.jit import JITFunction

from tunecamp.adapters.engines.options import ModelOptions
from tunecamp.family import Problem, Shape
from tunecamp.tables.pairs import join
from tunecamp.worker.check import Expectation
from tunecamp.worker.messages import TARGETS, Failure
from tunecamp.worker.standin import replay, standing_in
from tunecamp_engines import families
from tunecamp_engines.keys import nearest
from tunecamp_engines.layer import Layer

TILE = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 1}
WIDE = TILE | {"BLOCK_SIZE_N": 64}
TMA = {"USE_TMA": True}
TINY = ModelOptions(experts=3, intermediate_size=32, hidden_size=64, top_k=2, dtype="fp16")
BLOCKS = {"fp8": True, "block_shape": [32, 32]}
LAYERS = {
    "fp16": ({}, 5, TILE),
    "one token": ({"experts": 8}, 1, TILE),
    "several blocks for an expert": ({"experts": 2, "top_k": 1}, 40, WIDE),
    "per-tensor fp8": ({"fp8": True}, 5, WIDE),
    "block fp8": (BLOCKS, 5, WIDE),
    "expert parallel": ({"ep": 2}, 9, WIDE),
    "shared expert": ({"shared_experts": 1}, 5, WIDE),
    "no gate": ({"gated": False}, 5, WIDE),
    "another tile in the second GEMM": ({}, 5, join(TILE, WIDE)),
    "tma": ({}, 5, join(TILE | TMA, WIDE | TMA)),
    "tma in block fp8, expert parallel": (BLOCKS | {"ep": 2}, 9, join(WIDE, WIDE | TMA)),
}
HOPPER = ModelOptions(8, 128, 4096, 2, fp8=True, block_shape=[128, 128], dense=[[256, 512]])
HOPPER_TILE = WIDE | {"BLOCK_SIZE_K": 128}


def family_and_problem(engine, options, tokens, dense=False):
    family = families({"engine": engine, **asdict(options)})[dense]
    named = dict(zip("NK", options.dense[0], strict=True)) if dense else {}
    shape = family.served_shapes(Shape(M=tokens, **named), tokens, tokens)[0]
    return family, Problem(shape, family.dtypes[0])


def outcome(family, problem, config, device="cpu"):
    """Checks a launch as a worker does, and a later call against its own reference."""
    expectation = Expectation(family, problem, torch.device(device), 0)
    tensors = expectation.tensors()
    try:
        family.launch(problem, tensors, config)
        family.collect_results(problem, tensors)
        # Interpreting takes long, so only the calls that have most to get wrong are repeated.
        repeated = device != "cpu" or "USE_TMA" in config or problem.shape.M == 1
        if later := repeated and family.next_call(problem, tensors, 1):
            family.launch(problem, later, config)
            family.collect_results(problem, later)
        expectation.verify(tensors)
    except Failure as failure:
        return failure.reason
    for name, expected in (family.reference(problem, later) if later else {}).items():
        torch.testing.assert_close(later[name].float(), expected, rtol=0.03, atol=0.03)
    return "right"


def interpret(engine):
    found = {}
    for name, (changes, tokens, config) in LAYERS.items():
        found[name] = outcome(*family_and_problem(engine, replace(TINY, **changes), tokens), config)
    blocks = replace(TINY, **BLOCKS, dense=[[96, 64]])
    found["dense"] = outcome(*family_and_problem(engine, blocks, 5, dense=True), TILE)
    too_deep = TILE | {"BLOCK_SIZE_K": 64}
    found["two scales in a tile"] = outcome(*family_and_problem(engine, blocks, 5, True), too_deep)
    family, problem = family_and_problem(engine, TINY, 5)
    found["skewed"] = outcome(family, Problem(problem.shape.replace(skewed=1), "fp16"), TILE)
    return found


def on_gpu(engine):
    """The same layers in bf16 and at sizes that a GPU's kernels take, and Hopper's own paths."""
    found = {}
    for name, (changes, tokens, config) in LAYERS.items():
        options = replace(TINY, **changes, intermediate_size=128, hidden_size=256, dtype="bf16")
        options = replace(options, block_shape=[128, 128] if options.block_shape else [])
        found[name] = outcome(*family_and_problem(engine, options, tokens), config, "cuda")
    sorted_rows = join(HOPPER_TILE, HOPPER_TILE | TMA)
    found["sorted rows"] = outcome(*family_and_problem(engine, HOPPER, 64), sorted_rows, "cuda")
    family, problem = family_and_problem(engine, HOPPER, 5, dense=True)
    found["dense"] = outcome(family, problem, HOPPER_TILE, "cuda")
    if not family.skip(problem, split := HOPPER_TILE | {"SPLIT_K": 2, "SWAP_AB": True}):
        found["dense, split"] = outcome(family, problem, split, "cuda")
    return found


def compile_for_hopper(engine):
    """The constants of the kernels that are compiled ahead, where the engine sees no GPU."""
    target, found = TARGETS["sm_90"], {}
    for name, config in (("moe", join(HOPPER_TILE, HOPPER_TILE | TMA)), ("dense", HOPPER_TILE)):
        with standing_in(target):
            family, problem = family_and_problem(engine, HOPPER, 64, dense=name == "dense")
            nearby = [*family.suggest(problem), *family.neighbours(problem, config)]
        tensors = family.inputs(problem, torch.device("meta"))
        launch = partial(family.launch, problem, tensors, config)
        launches = replay(launch, target, compile=name == "moe")
        sources = [each.kernel.src for each in launches if each.kernel]
        found[name] = [
            {source.fn.arg_names[i]: str(value) for (i, *_), value in source.constants.items()}
            for source in sources
        ]
        found[f"{name} candidates"] = [c for c in nearby if not family.skip(problem, c)]
    return found | limits(engine) | {"order": order_of_kernels(engine)}


def order_of_kernels(engine):
    """The Triton launches and the fills of one call, in their order."""
    order = []
    with standing_in(TARGETS["sm_90"]):
        family, problem = family_and_problem(engine, HOPPER, 64)
        tensors = family.inputs(problem, torch.device("meta"))
        with mock.patch.object(JITFunction, "run", lambda *_, **__: order.append("gemm")):
            family.launch(problem, tensors, HOPPER_TILE)
            order.clear()  # The first call also prepares its tensors.
            with mock.patch.object(torch.Tensor, "fill_", lambda *_: order.append("fill")):
                family.launch(problem, tensors, HOPPER_TILE)
    return order


def limits(engine):
    """What the families make of tiles that the card or the engine would not take as they are."""
    hopper, found = TARGETS["sm_90"], {}
    with standing_in(hopper):
        family, problem = family_and_problem(engine, HOPPER, 64)
    too_deep = HOPPER_TILE | {"BLOCK_SIZE_K": 256}
    found["beside a tile that is too deep"] = [
        config
        for config in family.neighbours(problem, too_deep)
        if not family.skip(problem, config)
    ]
    large = HOPPER_TILE | {"BLOCK_SIZE_N": 256, "num_warps": 8}
    found["stages"] = {n: family.skip(problem, large | {"num_stages": n}) for n in (7, 8)}
    tensors = family.inputs(problem, torch.device("meta"))
    launch = partial(family.launch, problem, tensors, large | {"num_stages": 8})
    needed = min(each.kernel.metadata.shared for each in replay(launch, hopper, compile=True))
    found["eight stages fit"] = needed <= hopper.shared_bytes
    refined = replace(HOPPER, block_shape=[64, 64], dense_block_shape=[128, 128])
    with standing_in(hopper):
        problems = [family_and_problem(engine, refined, 64, dense)[1] for dense in (False, True)]
    found["blocks of a refined model"] = [each.shape.block_k for each in problems]
    for target in ("sm_90", "gfx942"):
        with standing_in(TARGETS[target]):
            family, problem = family_and_problem(engine, HOPPER, 64, dense=True)
        found[f"shallow dense tile on {target}"] = family.skip(problem, TILE)
    return found


def tables(engine):
    """The keys of the table that stands for the heuristic, and the sizes at which they differ."""
    logging.disable(logging.WARNING)
    with standing_in(TARGETS["sm_90"]):
        family, problem = family_and_problem(engine, ModelOptions(21, 640, 2048, 4), 1)
    table = json.loads(family.current_tables("NVIDIA H200")[0].text, object_hook=by_size)

    def today(m):
        layer = Layer.of(Problem(problem.shape.replace(M=m), problem.dtype))
        return family.engine.look_up(layer)[0]

    with family.engine.naming("NVIDIA H200"):
        changed = [m for m in range(1, 8193) if table[nearest(table, m)] != today(m)]
    cases = {
        m: [(each.M, "skewed" in each) for each in family.served_shapes(Shape(M=m), low, high)]
        for m, low, high in ((1, 1, 1), (4, 4, 6), (64, 57, 80))
    }
    return {"keys": list(table), "changed": changed, "cases": cases}


def by_size(members):
    return {int(name) if name.isdigit() else name: value for name, value in members.items()}


if __name__ == "__main__":
    engine, mode = sys.argv[1:]
    modes = {"interpret": interpret, "compile": compile_for_hopper, "gpu": on_gpu, "tables": tables}
    print(json.dumps(modes[mode](engine)))
