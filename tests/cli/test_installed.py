"""The commands and the compile back end, installed by pip far from the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from manual import ROOT, lines, on_the_cpu
from support import snapshot

pytestmark = [pytest.mark.slow, pytest.mark.posix]

PACKAGES = {"tunecamp", "tunecamp_aiter", "tunecamp_engines", "tunecamp_kernels"}
QUICK = """
[search]
finalists = 1
sample = 1
refine_steps = 0
[timing]
rounds = 2
max_rounds = 2
torch_shapes = 0
[rule]
controls = 2
repeats = 2
"""


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


def install(folder, source):
    """Makes a virtual environment that has tunecamp from `source`, and returns its packages."""
    venv.create(folder)
    site = next(folder.glob("lib/*/site-packages"))
    # Lends the dependencies. A folder added this way does not bring its editable installs along.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-deps"
    succeed(*pip, "--no-build-isolation", "--ignore-installed", source, env=outside(folder))
    return site


def outside(environment):
    path = os.pathsep.join([str(environment / "bin"), os.environ["PATH"]])
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    return {**os.environ, **hidden, "PATH": path, "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """A folder with one environment from a git URL and one from a wheel, and no source."""
    folder = tmp_path_factory.mktemp("installs")
    source = folder / "source"
    for name in ("tunecamp", "kernels", "campaigns"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, source)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for words in (["init"], ["add", "."], ["commit", "--message", "The source"]):
        succeed(*git, *words, cwd=source)
    install(folder / "git", f"git+{source.as_uri()}")
    succeed(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    install(folder / "wheel", next(source.glob("dist/*.whl")))
    shutil.rmtree(source)
    return folder


def test_a_wheel_and_a_git_url_install_the_same_files(installs):
    """So what the tests below show of one of the two holds for the other."""

    def installed(origin):
        site = next(installs.glob(f"{origin}/lib/*/site-packages"))
        files = {path.relative_to(site): data for path, data in snapshot(site).items()}
        by_pip = ("RECORD", "direct_url.json", "dependencies.pth")
        return {p: data for p, data in files.items() if p.suffix != ".pyc" and p.name not in by_pip}

    files = installed("wheel")
    assert files == installed("git")
    assert {path.parts[0] for path in files if "dist-info" not in path.parts[0]} == PACKAGES
    assert sum(path.match("tables/sm_90/triton/conv/*/DEFAULT.json") for path in files) == 13


def test_the_demo_runs_in_any_folder(installs, tmp_path):
    (folder := tmp_path / "a folder").mkdir()
    done = succeed("tunecamp", "run", "--json", cwd=folder, env=outside(installs / "wheel"))
    result = json.loads(done.stdout)
    assert (result["arch"], result["audit"]["ok"], result["audit"]["entries"]) == (
        "cpu-interpreter",
        True,
        7,
    )
    assert result["statuses"].keys() == {"ok"}
    assert "Against torch: not measured" not in (folder / result["report"]).read_text()
    assert "<svg" in (folder / result["html"]).read_text()
    assert "predict nothing about a GPU" in (folder / result["report"]).read_text()


TRAIN = """
import torch
from toylib import ops, timing

y = ops.scale(torch.ones(512, 2)[:, 1], 3.0, torch.ones(512))
print(y.sum().item(), len(timing.BENCHMARKS))
"""


def test_the_guide_to_autotuned_libraries(installs, tmp_path):
    shutil.copytree(ROOT / "tests/adapters/autotune/library/toylib", tmp_path / "toylib")
    (tmp_path / "train.py").write_text(TRAIN)
    place = {"cwd": tmp_path, "env": outside(installs / "git")}
    capture, tune, serve, warm = map(on_the_cpu, lines("docs/autotune.md", "sh"))
    succeed(*capture, **place)
    with (tmp_path / "calls/campaign.toml").open("a") as campaign:
        campaign.write("\n[timing]\nrounds = 2\n")
    assert "--device cpu -- COMMAND" in succeed(*tune, **place).stdout
    assert succeed(*serve, **place).stdout == "2048.0 0\n"
    place["env"]["TRITON_CACHE_DIR"] = str(tmp_path / "cache")
    succeed(*warm, "--target", "sm_90", **place)
    assert list(tmp_path.glob("cache/*/scale_kernel.cubin"))


INFER = """
import sys
import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 1), torch.nn.ReLU()).eval().half()
x = torch.randn(1, 16, 4, 4).half().to(memory_format=torch.channels_last)
with torch.no_grad():
    expected = model(x)
    if "--compile" in sys.argv:
        from triton.runtime.interpreter import GridExecutor

        launch = GridExecutor.__call__

        def named(self, *args, **kwargs):
            print(sys.modules[self.fn.__module__].__file__)
            launch(self, *args, **kwargs)

        GridExecutor.__call__ = named
        compiled = torch.compile(model, backend="tunecamp", options={"tunecamp.measure": False})
        torch.testing.assert_close(compiled(x), expected, atol=2e-3, rtol=2e-3)
"""


def test_the_guide_to_tuning_for_a_model_ends_in_the_compile_back_end(installs, tmp_path):
    (tmp_path / "infer.py").write_text(INFER)
    place = {"cwd": tmp_path, "env": outside(installs / "git")}
    capture, init, tune = lines("docs/models.md", "sh")
    assert f"Next: {shlex.join(init)}" in succeed(*on_the_cpu(capture), **place).stdout
    succeed(*init, **place)
    with (tmp_path / "model.toml").open("a") as campaign:
        campaign.write(QUICK)
    result = json.loads(succeed(*on_the_cpu(tune), "--json", **place).stdout)
    assert (result["entries"], list(result["families"])) == (1, ["conv_1x1"])

    name, _, folder = shlex.split(result["to_load"][-1])[1].partition("=")
    assert (name, folder) == ("TUNECAMP_TABLES", str(tmp_path / "records/model/tables"))
    place["env"] |= {name: folder, "TRITON_INTERPRET": "1"}
    (launched,) = succeed("python", "infer.py", "--compile", **place).stdout.splitlines()
    assert launched.startswith(str(installs / "git")) and "tunecamp_kernels/conv" in launched
