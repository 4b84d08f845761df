"""What every kernel does to its sums before it stores them.

A layer with few input channels spends more instructions here than on its products, so the
activations are written for few instructions and few registers. Each is far more exact than the
16-bit value that is stored.
"""

from __future__ import annotations

import triton
import triton.language as tl

ACTIVATIONS = ("relu", "relu6", "gelu", "silu", "hardswish", "hardsigmoid", "sigmoid")


@triton.jit
def activate(value, ACTIVATION: tl.constexpr):
    """One of ACTIVATIONS, or None, on float32 values. Like torch's, each passes NaN on."""
    if ACTIVATION == "relu" or ACTIVATION == "relu6":
        value = tl.maximum(value, 0.0, propagate_nan=tl.PropagateNan.ALL)
    if ACTIVATION == "relu6":
        value = tl.minimum(value, 6.0, propagate_nan=tl.PropagateNan.ALL)
    if ACTIVATION == "gelu":
        value = _gelu(value)
    if ACTIVATION == "silu":
        value *= _sigmoid(value)
    if ACTIVATION == "sigmoid":
        value = _sigmoid(value)
    if ACTIVATION == "hardswish":
        # The product passes NaN on, so the gate need not. It is then one saturating instruction.
        value *= tl.clamp(value * (1 / 6) + 0.5, 0.0, 1.0)
    if ACTIVATION == "hardsigmoid":
        value = tl.maximum(value * (1 / 6) + 0.5, 0.0, propagate_nan=tl.PropagateNan.ALL)
        value = tl.minimum(value, 1.0, propagate_nan=tl.PropagateNan.ALL)
    return value


@triton.jit
def _gelu(x):
    """x · Φ(x), as max(x, 0) − |x| · Φ(−|x|). That takes a third of the instructions of `erf`.

    The polynomial is a minimax fit of log₂ Φ(−a) from 0 to 6, weighted by the spacing of fp16's
    values. It is off by under a hundredth of that spacing. Beyond 6, a · Φ(−a) is below 10⁻⁸.
    """
    a = tl.minimum(tl.abs(x), 6.0)
    log_tail = a * 3.3353582e-05 - 0.00076012086
    log_tail = log_tail * a + 0.0079991331
    log_tail = log_tail * a - 0.053181384
    log_tail = log_tail * a - 0.45903123
    log_tail = log_tail * a - 1.1510983
    log_tail = log_tail * a - 1.0
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL) - a * tl.exp2(log_tail)


@triton.jit
def _sigmoid(x):
    """`exp2` and `rsqrt` are one instruction each, while `exp` and a division are several."""
    root = tl.rsqrt(1.0 + tl.exp2(x * -1.4426950408889634))
    return root * root


@triton.jit
def scale_and_shift(acc, scale_ptr, bias_ptr, channel, mask):
    """Multiplies by the scale of `channel` and adds its bias. Either pointer may be None."""
    if scale_ptr is not None:
        acc *= tl.load(scale_ptr + channel, mask=mask, other=0.0).to(tl.float32)
    if bias_ptr is not None:
        acc += tl.load(bias_ptr + channel, mask=mask, other=0.0).to(tl.float32)
    return acc


@triton.jit
def add_residual(acc, residual_ptr, offsets, mask):
    """Adds the residual, if there is one. `offsets` and `mask` are those of the output's store."""
    if residual_ptr is not None:
        acc += tl.load(residual_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    return acc


@triton.jit
def finish(acc, bias_ptr, channel, mask, ACTIVATION: tl.constexpr):
    """The epilogue of a kernel that takes neither a scale nor a residual."""
    return activate(scale_and_shift(acc, None, bias_ptr, channel, mask), ACTIVATION)


@triton.jit
def requantise(acc, multiplier):
    """acc · multiplier / 2³², rounded half up and saturated to int8.

    Given int64, the compiler would pass the sums through shared memory before narrowing them, at
    four times the bytes. So this uses the upper word of an unsigned product: for m ≥ 0,
    ⌊acc·2m / 2³²⌋ = ⌊(acc + 2³¹)·2m / 2³²⌋ − m, which has one bit to spare for the rounding.
    """
    raised = (acc ^ -(2**31)).to(tl.uint32, bitcast=True)
    upper = tl.umulhi(raised, multiplier.to(tl.uint32, bitcast=True) << 1)
    scaled = (upper.to(tl.int32, bitcast=True) + (1 - multiplier)) >> 1
    return tl.minimum(tl.maximum(scaled, -128), 127)
