import pytest
import torch
import triton
import triton.language as tl

from tunecamp_kernels.tiling import DIVIDEND_BITS, divide, divider


@triton.jit(do_not_specialize=("divisor", "by"))
def divide_all(n_ptr, whole_ptr, rest_ptr, divisor, by):
    at = tl.arange(0, 8)
    whole, rest = divide(tl.load(n_ptr + at), divisor, by)
    tl.store(whole_ptr + at, whole)
    tl.store(rest_ptr + at, rest)


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 49, 641, 2**15 + 1, 2**29 + 1, 2**30 - 1])
def test_division_by_a_reciprocal_is_exact_up_to_its_limit(device, divisor):
    top = 2**DIVIDEND_BITS - 1
    last = top - top % divisor
    numbers = [0, 1, divisor - 1, divisor, last - 1, last, top - 1, top]
    n = torch.tensor(numbers, dtype=torch.int32, device=device)
    whole, rest = torch.empty_like(n), torch.empty_like(n)
    divide_all[(1,)](n, whole, rest, divisor, divider(divisor))
    assert torch.equal(whole, n // divisor) and torch.equal(rest, n % divisor)
