"""Checks or compiles a plug-in's configs as a worker would.

Usage: `try_configs.py KERNELS cpu|cuda|sm_90 < launches.json`

It is a separate program because Triton chooses between interpreting and compiling when it is
imported.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from tunecamp.adapters import Kernels
from tunecamp.family import Unsupported
from tunecamp.worker import catalog, identity, plugin
from tunecamp.worker.check import Expectation
from tunecamp.worker.compiler import Compiler
from tunecamp.worker.messages import TARGETS, Failure, problem_from_json


def checked(family, problem, config, device):
    expectation = Expectation(family, problem, device, seed=0)
    tensors = expectation.tensors()
    try:
        family.launch(problem, tensors, config)
        return {"status": "ok", "rel_l2": expectation.verify(tensors)[0]}
    except Failure as failure:
        return {"status": failure.status, "reason": failure.reason}
    except Unsupported as error:
        return {"status": "pruned", "reason": str(error)}


def main(kernels, where):
    request = Kernels.locate(kernels, Path()).request
    compiler = Compiler(request, asdict(TARGETS[where])) if where in TARGETS else None
    device = (
        None if compiler else identity.open_device("cpu" if where == "cpu" else "0")[1].torch_device
    )
    families = (compiler.plugin if compiler else plugin.load(**request)).families
    for name, asked, config in json.load(sys.stdin):
        family, problem = families[name], problem_from_json(asked)
        config = config or family.default
        facts = catalog.describe_problem(family, problem)
        if "refused" in facts:
            yield facts
        elif compiler:
            binaries = len(compiler.plan(name, asked, config).get("binaries", ()))
            yield {**facts, **compiler.compile(name, asked, config), "binaries": binaries}
        else:
            if name == "conv_route":
                facts["routes"] = catalog.describe_routes(families, name, problem)
            yield {**facts, **checked(family, problem, config, device)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(list(main(*sys.argv[1:]))))
