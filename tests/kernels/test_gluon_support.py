"""What happens on an unknown release of Triton. A short program stands in for the trial."""

import warnings

import pytest

from tunecamp_kernels import gluon_support, gluon_trial, reference
from tunecamp_kernels.conv import implicit_gemm
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.conv.tiles import Tiles
from tunecamp_kernels.device import Device
from tunecamp_kernels.gluon_support import SlowPathWarning, runs_gluon

HOPPER = Device("cuda", 90, 132, 232_448)
FAILS = "print('noise'); print('TypeError: renamed'); raise SystemExit(1)"


@pytest.fixture
def process(monkeypatch, tmp_path):
    """Starts afresh, as a new process with the same cache would, and gives its warnings."""

    def start(trial, release=(99, 0), gpu=0):
        monkeypatch.setattr(gluon_support, "_TRIAL", ("-c", trial))
        monkeypatch.setattr(gluon_support, "TRITON_RELEASE", release)
        monkeypatch.setattr(gluon_support, "first_hopper", lambda: gpu)
        gluon_support._works.cache_clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SlowPathWarning)
            assert [runs_gluon(HOPPER), runs_gluon(HOPPER)] == [not caught] * 2
        return [str(warning.message) for warning in caught]

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    yield start
    gluon_support._works.cache_clear()


@pytest.mark.parametrize("release", [(3, 6), (3, 9)])
def test_a_known_release_needs_no_trial(process, release):
    assert process(FAILS, release) == []


def test_a_pass_is_kept_for_later_processes(process):
    assert process("") == process(FAILS) == []


@pytest.mark.parametrize(
    ("trial", "release", "cause"),
    [
        (FAILS, (99, 0), "(a trial failed: TypeError: renamed)"),
        ("import os; os._exit(7)", (99, 0), "exit status 7"),
        ("", (3, 5), "too old"),
    ],
    ids=["error", "crash", "old"],
)
def test_losing_the_kernels_gives_one_warning_and_the_gather_path(process, trial, release, cause):
    (warning,) = process(trial, release)
    assert cause in warning
    shape, layout, tiles = gluon_trial.CASES[0]
    assert implicit_gemm.fit(Layer.of(shape, layout), tiles, HOPPER).tiles.PATH == "gather"


def test_a_trial_that_hangs_is_ended(process, monkeypatch):
    monkeypatch.setattr(gluon_support, "_TRIAL_LIMIT_S", 0.2)
    (warning,) = process("import time; time.sleep(60)")
    assert "did not end" in warning


def test_a_process_with_no_gpu_follows_the_last_trial_and_one_with_a_gpu_tries_again(process):
    assert process(FAILS, gpu=None) == []
    assert process(FAILS) == process("", gpu=None) != []
    assert process("") == process(FAILS, gpu=None) == []


def test_the_trials_layers_take_the_paths_that_they_name():
    for shape, layout, tiles in gluon_trial.CASES:
        if isinstance(tiles, Tiles):
            fitted = implicit_gemm.fit(Layer.of(shape, layout), tiles, HOPPER)
            assert fitted.tiles.PATH == tiles.PATH


def test_the_trial_notices_one_wrong_pixel():
    shape, layout, _ = gluon_trial.CASES[-1]

    def right(x, w, bias, y, scale, residual):
        y.copy_(reference.convolution(x, w, shape) + residual)

    def wrong(x, w, bias, y, scale, residual):
        right(x, w, bias, y, scale, residual)
        y[-1, :, -1, -1] *= 1.1

    gluon_trial.check(shape, layout, right, "cpu")
    with pytest.raises(ArithmeticError, match="is wrong"):
        gluon_trial.check(shape, layout, wrong, "cpu")
