"""A toy backend, which a test copies into `tunecamp/devices/`. Its times are simulated."""

import os

from tunecamp.devices import Backend, Traits


class ToyBackend(Backend):
    name = "toy"
    traits = Traits(real_times=False, modes=("graph",))
    device_class = f"{__name__}.device:ToyDevice"
    by_index = "TOY_BY_INDEX" in os.environ

    def is_installed(self):
        return True


BACKEND = ToyBackend()
