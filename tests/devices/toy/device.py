"""The toy device computes on the CPU. Its clock moves only when a kernel calls `spend`."""

from tunecamp.devices.interpreter.device import InterpreterDevice

now_us = 0.0


def spend(time_us):
    global now_us
    now_us += time_us


class ToySpan:
    host_bound = False

    def __init__(self, before, body):
        self._body = body

    def measure_us(self):
        began_us = now_us
        self._body()
        return now_us - began_us + 0.01


class ToyDevice(InterpreterDevice):
    spans = {"graph": ToySpan}  # noqa: RUF012

    def identify(self):
        return {"device": "Toy (simulated times)", "arch": "toy1"}

    def reference_us(self):
        return 100.0
