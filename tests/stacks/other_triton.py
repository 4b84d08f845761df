"""The demo and the bundled kernels on another release of Triton. `.ci/stacks` runs this file."""

import importlib
import os
import pkgutil
import shutil
import warnings
from collections import Counter
from itertools import cycle
from pathlib import Path

import pytest
import torch
import triton

import tunecamp_kernels.studies
from support import descriptors_in, tunecamp
from tunecamp.family import Problem
from tunecamp.shapes import ConvShape
from tunecamp.store.records import Records
from tunecamp.worker.messages import TARGETS
from tunecamp.worker.standin import replay
from tunecamp_kernels.backend import folding, group_norm
from tunecamp_kernels.tiling import OLDEST_KNOWN, TRITON_RELEASE

HAS_GLUON = TRITON_RELEASE >= OLDEST_KNOWN
STUDIES = pkgutil.iter_modules(tunecamp_kernels.studies.__path__, "tunecamp_kernels.studies.")
MODULES = [tunecamp_kernels, *(importlib.import_module(study.name) for study in STUDIES)]
FAMILIES = {f.name: f for module in MODULES for f in getattr(module, "FAMILIES", ())}
PATCH = {"PATH": "patch", "BLOCK_M": 128, "BLOCK_K": 64, "num_stages": 4}
FIRST_LAYER = ConvShape(1, 3, 224, 224, 64, 7, 7, 2, 2, 3, 3).shape
LAST_LAYER = ConvShape(1, 64, 8, 8, 3, 3, 3, ph=1, pw=1).shape
# These tell a user of slower kernels and of missing tables. Each may come once for a GPU.
OWN_WARNINGS = {"UntunedWarning", *([] if HAS_GLUON else ["SlowPathWarning"])}
warned = Counter()


@pytest.fixture(scope="module", autouse=True)
def toolchain(tmp_path_factory):
    assert Path(os.environ["TUNECAMP_TEST_TRITON"]) in Path(triton.__file__).parents
    folder = tmp_path_factory.mktemp("triton")
    # Triton 3.4 assembles AMD code itself, but links it with ROCm's `ld.lld -flavor gnu -shared IN
    # -o OUT`. Nothing is loaded here, so a copy of the object file will do.
    (linker := folder / "ld.lld").write_text('#!/bin/sh\n[ "$1" = --version ] || cp "$4" "$6"\n')
    linker.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_HIP_LLD_PATH", str(linker))
        # A binary that came from a cache would hide the compiler's warnings.
        patch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
        yield
    shutil.rmtree(folder)


@pytest.fixture
def compiled(capfd):
    """Compiles the launches of a call and names their kernels. The compiler must stay silent."""

    def compile(call, target):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            launches = replay(call, TARGETS[target], compile=True)
        assert [str(w.message) for w in caught if w.category.__name__ not in OWN_WARNINGS] == []
        warned.update(str(each.message) for each in caught)
        assert set(warned.values()) <= {1}
        assert capfd.readouterr() == ("", "")
        for launch in launches:
            assert launch.kernel.metadata.shared <= TARGETS[target].shared_bytes
            if launch.kernel.name == "patch_kernel":
                declared, prefetched = descriptors_in(launch.kernel.asm["ptx"])
                assert prefetched == declared != []
        return [launch.kernel.name for launch in launches]

    return compile


def call_of(family, config=None, shape=None):
    problem = Problem(shape or family.shapes[0], family.dtypes[0], next(iter(family.layouts), None))
    tensors = family.inputs(problem, torch.device("meta"))
    default = family.default or {name: values[0] for name, values in family.space[0].items()}
    return lambda: family.launch(problem, tensors, {**default, **(config or {})})


def test_the_demo_runs_with_no_warning_and_no_failed_config(tmp_path):
    done = tunecamp(tmp_path, "run", "--device", "cpu")
    assert done.returncode == 0, done.stderr
    assert "Audit passed" in done.stdout
    # The summary counts the campaign's own warnings. Those of Python and Triton go to stderr.
    assert "warning" not in done.stderr.lower() and "leaked" not in done.stderr
    records = Records(tmp_path / "records/demo-cpu")
    assert records.state.tuning.identity.triton == triton.__version__
    assert {row.status for row in records.measurements.rows(())} - {"disturbed"} == {"ok"}


# Most families share their kernels, so to save time the two AMD targets take turns.
@pytest.mark.parametrize(("name", "amd"), list(zip(FAMILIES, cycle(["gfx942", "gfx1101"]))))
def test_every_family_compiles_for_nvidia_and_amd(compiled, name, amd):
    assert all(compiled(call_of(FAMILIES[name]), target) for target in ("sm_90", amd))


@pytest.mark.parametrize("target", ["sm_90", "gfx1101"])
@pytest.mark.parametrize(
    ("name", "config", "shape", "kernel"),
    [
        ("conv_general", {"PATH": "narrow"}, LAST_LAYER, "_add_taps_kernel"),
        ("conv1d", {"PATH": "gather"}, None, "conv1d_kernel"),
    ],
)
def test_the_paths_that_no_default_takes_compile(compiled, name, config, shape, kernel, target):
    assert kernel in compiled(call_of(FAMILIES[name], config, shape), target)


@pytest.mark.parametrize(
    ("name", "config", "shape", "kernel", "fallback"),
    [
        ("conv_3x3_nhwc", PATCH, None, "patch_kernel", "_gather_kernel"),
        ("conv_1x1", {**PATCH, "PATH": "pingpong"}, None, "patch_kernel", "_gather_kernel"),
        ("conv_general", {**PATCH, "PACK": 2}, FIRST_LAYER, "patch_kernel", "_gather_kernel"),
        ("conv_int8", PATCH, None, "patch_kernel", "_int8_kernel"),
        ("conv_depthwise_nhwc", {}, None, "stencil_kernel", "_depthwise_kernel"),
    ],
)
def test_the_hopper_kernels_are_never_lost_silently(
    compiled, name, config, shape, kernel, fallback
):
    last = compiled(call_of(FAMILIES[name], config, shape), "sm_90")[-1]
    told = any("slower ones are used" in message for message in warned)
    assert (last, told) == ((kernel, False) if HAS_GLUON else (fallback, True))


@pytest.mark.skipif(not HAS_GLUON, reason="it is written in Gluon, and has no fallback")
def test_the_specialised_weight_gradient_compiles(compiled):
    config = {"PIPELINE": "specialised", "SPLIT_K": 1, "num_stages": 4}
    assert len(compiled(call_of(FAMILIES["conv_wgrad"], config), "sm_90")) == 1


@pytest.mark.parametrize("target", ["sm_90", "gfx1101"])
def test_the_kernels_of_the_torch_compile_backend_compile(compiled, target):
    x = torch.empty(1, 64, 64, 128, dtype=torch.float16, device="meta").permute(0, 3, 1, 2)
    vector, out = torch.empty(128), torch.empty(1, 2, 128, device="meta")

    def call():
        folding._plan.cache_clear()  # These plans may be another target's.
        group_norm._plan.cache_clear()
        folding.fold((128,), 1e-5, None, *[vector] * 4, out=out)
        group_norm.statistics(x, vector, None, 32, 1e-5, vector, out=out)

    assert len(compiled(call, target)) == 3
