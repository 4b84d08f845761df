"""What differs in the older releases of Triton that the package allows, on stand-ins."""

from unittest import mock

import pytest

from tunecamp_kernels import tiling
from tunecamp_kernels.device import Device
from tunecamp_kernels.launcher import Launcher


@pytest.mark.parametrize(("release", "overlaps"), [((3, 4), False), ((3, 5), True)])
def test_launches_overlap_only_where_the_wait_compiles(monkeypatch, release, overlaps):
    monkeypatch.setattr(tiling, "TRITON_RELEASE", release)
    options = tiling.overlap_options(Device("cuda", 90, 132, 2**17))
    assert (options["OVERLAP"] > 0, "launch_pdl" in options) == (overlaps, overlaps)


def test_an_interpreted_kernel_whose_class_has_no_run_is_launched():
    kernel = mock.MagicMock()
    Launcher(kernel, 3, 5, BLOCK=8)("x")
    kernel[(3,)].assert_called_once_with("x", 5, BLOCK=8, enable_fp_fusion=True)
