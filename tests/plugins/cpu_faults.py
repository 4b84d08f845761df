"""A stand-in kernel in plain torch that misbehaves as its config says. Its times are simulated."""

import faulthandler
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import simulated_clock
import torch

from tunecamp.family import Family, Unsupported
from tunecamp.worker.messages import Failure

poisoned = False
hoard = {}
calls = Counter()


class Unheard(Exception):
    pass


def misbehave(fault, tensors):
    global poisoned
    if poisoned or fault == "poison":
        poisoned = True
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if fault == "segfault":
        faulthandler._read_null()
    if fault == "exit":
        print("last words", flush=True)
        os._exit(7)
    if fault == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path(os.environ["PID_FILE"]).write_text(f"{os.getpid()} {child.pid}\n")
        time.sleep(600)
    if fault == "unheard":
        raise Unheard(f"ptxas in {Path(__file__).parent}/x.ptx ran out of registers")
    if fault == "unsupported":
        raise Unsupported("not on this device")
    if fault == "noisy":
        print('{"result": "a line that looks like an answer"}')
    if fault == "uncapturable":
        raise Failure("capture_failed", "it allocates on first use", fatal=True)
    if fault == "greedy":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "scribble":
        tensors["x"][-1, -1] += 1


class Double(Family):
    name = "double"
    space = ({"DELAY_MS": [1, 2, 4], "FAULT": ["none"]},)
    dtypes = ("fp32",)

    def inputs(self, problem, device):
        x = torch.empty(problem.shape.M, 8, device=device)
        return {"x": x.uniform_(), "out": torch.empty(x.shape, device=device)}

    def launch(self, problem, tensors, config):
        delay_ms = config.get("DELAY_MS", 0.2)
        simulated_clock.spend(1000 * delay_ms)
        if "REALLY_WAIT" in os.environ:  # For tests of deadlines and of interruptions.
            time.sleep(delay_ms / 1000)
        if "LEAK" in config and config["LEAK"] not in hoard:
            hoard[config["LEAK"]] = b"x" * 20_000_000
            if 20 * len(hoard) > int(os.environ["MEMORY_CAP_MB"]):
                os.kill(os.getpid(), signal.SIGKILL)  # As the system does.
        torch.mul(tensors["x"], 2, out=tensors["out"])
        if config["FAULT"] == "wrong":
            tensors["out"][-1] = 0
        calls[config["FAULT"]] += 1
        if calls[config["FAULT"]] > config.get("AFTER", 0):
            misbehave(config["FAULT"], tensors)

    def reference(self, problem, tensors):
        return tensors["x"].double() * 2

    def skip(self, problem, config):
        if "ASKED" in config:
            with Path(config["ASKED"]).open("a") as asked:
                asked.write(".")
        return config.get("OBJECTION")
