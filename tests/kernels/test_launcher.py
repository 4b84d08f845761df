"""Later launches pass Triton's binder by, and must reach its driver as the first one does."""

import weakref
from unittest import mock

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.runtime.jit import JITFunction

from tunecamp.shapes import ConvShape
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.conv import implicit_gemm
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import current_device

LAYER = Layer.of(ConvShape(1, 16, 16, 16, 16, 3, 3, 2, 2, 1, 1), "nhwc")


class Driver:
    """Loads any binary, and notes what it is asked to launch."""

    def __init__(self, name):
        self.target, self.utils = TARGETS[name], self
        self.device, self.stream, self.launches = object(), 1, []

    def get_current_target(self):
        return GPUTarget(self.target.backend, self.target.arch, self.target.warp_size)

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return self.stream

    def get_device_properties(self, device):
        return {"max_shared_mem": self.target.shared_bytes, "multiprocessor_count": 100}

    def load_binary(self, *_):
        return object(), object(), 0, 0, 1024

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, _, enter, exit, *arguments):
            self.launches.append(((x, y, z), stream, function, packed, list(map(seen, arguments))))

        return launch


def seen(argument):
    if hasattr(argument, "block_shape"):
        return argument.base.data_ptr(), argument.shape, argument.strides, argument.block_shape
    return argument.data_ptr() if isinstance(argument, torch.Tensor) else argument


@pytest.fixture
def driver(request):
    driver = Driver(getattr(request, "param", "sm_90"))
    with mock.patch.object(triton.runtime.driver, "_active", driver):
        yield driver


def planned(path="gather"):
    return implicit_gemm.plan(LAYER, Tiles(PATH=path), current_device())


def operands(dtype=torch.float16):
    sizes = (LAYER.x_elements, LAYER.w_elements, LAYER.K, LAYER.y_elements)
    return [torch.empty(size, dtype=dtype) for size in sizes]


@pytest.mark.parametrize("path", ["gather", "patch"])
def test_a_later_call_launches_what_triton_would_without_asking_it(driver, path):
    run, first, later = planned(path), operands(), operands()
    run(*first)
    driver.stream = 2
    with mock.patch.object(JITFunction, "__getitem__", side_effect=AssertionError):
        run(*later)
    planned(path)(*later)
    assert driver.launches[0] != driver.launches[1] == driver.launches[2]


@pytest.mark.parametrize("path", ["gather", "patch"])
def test_the_call_that_is_kept_is_the_one_that_tritons_own_launcher_makes(driver, path):
    """Only Triton's C functions are stand-ins here."""
    native = driver.launch = mock.Mock()
    driver.fill_tma_descriptor = driver.fill_tma_descriptor_tiled = lambda *fields: fields
    driver.build_signature_metadata, driver.launcher_cls = tuple, nvidia.CudaLauncher
    stand_ins = {
        "compile_module_from_src": lambda **_: driver,
        "library_dirs": list,
        "PyKernelArg": lambda **fields: str(fields),
    }
    with mock.patch.multiple(nvidia, create=True, **stand_ins):
        run, first, later = planned(path), operands(), operands()
        for tensors in (first, later, first):
            run(*tensors)
        with mock.patch.object(nvidia.CudaLauncher, "__call__", side_effect=AssertionError):
            run(*later)
        driver.stream = 2
        run(*later)
    through_triton, recorded, again, kept, elsewhere = (
        list(flattened(call.args)) for call in native.call_args_list
    )
    assert through_triton == again != recorded == kept
    assert elsewhere == [*kept[:3], 2, *kept[4:]]
    gone = weakref.ref(later.pop())
    assert gone() is None


def flattened(argument):
    """Triton passes its empty hooks and the data for them, where a kept call has None."""
    if isinstance(argument, tuple | list):
        for each in argument:
            yield from flattened(each)
    else:
        yield None if type(argument).__name__ in ("HookChain", "LazyDict") else seen(argument)


def test_a_profilers_hook_sees_a_launch_that_has_run_before(driver):
    run, tensors = planned(), operands()
    run(*tensors)
    with (
        mock.patch.object(triton.knobs.runtime, "launch_enter_hook", print),
        mock.patch.object(JITFunction, "__getitem__") as through_triton,
    ):
        run(*tensors)
    assert through_triton.call_count == 1


def test_descriptors_start_at_each_parity_and_keep_no_tensor_alive(driver):
    x, w, bias, y = operands()
    planned("patch")(x, w, bias, y)
    starts = [address - x.data_ptr() for address, *_ in driver.launches[0][-1][:4]]
    pixel, row = 2 * LAYER.C, 2 * LAYER.C * LAYER.W
    assert starts == [0, pixel, row, row + pixel]
    run, gone = planned("patch"), weakref.ref(x)
    run(x, w, bias, y)
    del x
    assert gone() is None


def test_whatever_selects_a_binary_selects_another(driver):
    run, (x, w, bias, y) = planned(), operands()
    run(x, w, bias, y)
    run(x, w, None, y)
    run(x, w, bias[1:], y)
    run(x, w, bias.bfloat16(), y)
    driver.device = object()
    run(x, w, bias, y)
    assert len({function for _, _, function, *_ in driver.launches}) == 5


@pytest.mark.parametrize("driver", ["gfx942"], indirect=True)
def test_on_amd_every_call_goes_through_triton(driver):
    run = planned()
    run(*operands())
    with mock.patch.object(JITFunction, "__getitem__") as through_triton:
        run(*operands())
    assert (len(driver.launches), through_triton.call_count) == (1, 1)


def test_a_tuner_sees_a_launch_that_has_run_before(driver):
    run, tensors = planned(), operands()
    run(*tensors)
    with mock.patch.object(JITFunction, "run") as watcher:
        run(*tensors)
    assert (len(driver.launches), watcher.call_count) == (1, 1)
    assert len(replay(lambda: run(*tensors), TARGETS["sm_90"], compile=False)) == 1
