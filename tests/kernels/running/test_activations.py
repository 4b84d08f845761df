import pytest
import torch
import triton
import triton.language as tl
from torch.nn import functional

from tunecamp_kernels.epilogue import ACTIVATIONS, activate

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value):RuntimeWarning")


@triton.jit
def activate_all(x_ptr, y_ptr, ACTIVATION: tl.constexpr):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(y_ptr + at, activate(tl.load(x_ptr + at).to(tl.float32), ACTIVATION))


def every_value_activated(activation, dtype, device):
    x = torch.arange(-(2**15), 2**15, device=device).to(torch.int16).view(dtype).float()
    y = torch.empty_like(x)
    activate_all[(len(x) // 4096,)](x, y, activation)
    return x.double(), y.double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_error_is_a_small_part_of_fp16s_spacing_for_every_input(device, activation, dtype):
    x, y = every_value_activated(activation, dtype, device)
    finite = x.isfinite()
    exact = getattr(functional, activation)(x[finite])
    spacing = (exact.abs() * 2**-11).clamp(min=2**-24)
    # Next to -3, the gate of the hard activations is the difference of two nearly equal numbers.
    allowed = 0.25 if activation.startswith("hard") else 0.02
    beyond_the_fit = 1e-8 * (x[finite] < -6)
    assert ((y[finite] - exact).abs() <= allowed * spacing + beyond_the_fit).all()
    assert y[x.isnan()].isnan().all()
    assert y[x == torch.inf].item() == pytest.approx(
        {"relu6": 6, "sigmoid": 1, "hardsigmoid": 1}.get(activation, torch.inf)
    )
