"""A user's own kernel: the template, the examples, and mistakes in a family's definition."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from support import answer
from tunecamp.campaign.file import Campaign, bundled
from tunecamp.campaign.template import write_template
from tunecamp.errors import InputError
from tunecamp.family import Autotuned, Family, Problem, Shape
from tunecamp.worker import plugin, standin
from tunecamp.worker.messages import TARGETS

EXAMPLES = bundled("examples")
SPLIT = {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 32, "SPLIT_K": 4}
# No size is a multiple of its block, and K leaves one of the four splits with nothing to add.
LAUNCHES = [
    ("softmax", Shape(M=5, N=37), None, {"ROWS": 4}),
    ("add_rmsnorm", Shape(M=3, N=300), None, {"BLOCK": 256}),
    ("splitk_matmul", Shape(M=20, N=70, K=90), None, SPLIT),
]


@pytest.fixture
def all_examples(tmp_path):
    """One plug-in of copies of the examples, which also shows that a file finds its neighbours."""
    for name, *_ in LAUNCHES:
        (tmp_path / f"{name}.py").write_bytes((EXAMPLES / f"{name}.py").read_bytes())
    (tmp_path / "three.py").write_text(
        "import add_rmsnorm, softmax, splitk_matmul\n"
        "FAMILIES = [softmax.Softmax(), add_rmsnorm.AddRmsNorm(), splitk_matmul.SplitKMatmul()]\n"
    )
    return tmp_path / "three.py"


@pytest.mark.slow
def test_the_examples_are_right(try_configs, all_examples):
    results = try_configs(all_examples, "cpu", LAUNCHES)
    assert [result["status"] for result in results] == ["ok"] * 3
    assert max(result["rel_l2"] for result in results) < 1e-3


@pytest.mark.slow
def test_the_examples_compile_with_no_gpu(try_configs, all_examples):
    results = try_configs(all_examples, "sm_90", LAUNCHES)
    assert [(result["status"], result["binaries"]) for result in results] == [("ok", 1)] * 3


def test_the_template_skips_the_tiles_that_take_longest_to_compile():
    family = runpy.run_path(str(EXAMPLES / "softmax.py"))["Softmax"]()
    problem = Problem(Shape(M=2, N=8192), "fp16")
    assert family.skip(problem, {"ROWS": 8, "num_warps": 4})
    assert not family.skip(problem, {"ROWS": 4, "num_warps": 4})


@pytest.mark.slow
def test_a_lost_update_and_a_sum_that_is_not_cleared_are_caught(try_configs, all_examples):
    for name, line in (("add_rmsnorm", "tl.store(residual_ptr"), ("splitk_matmul", "sums.zero_")):
        file = all_examples.with_name(f"{name}.py")
        file.write_text(file.read_text().replace(line, f"# {line}"))
    stale, unzeroed = try_configs(all_examples, "cpu", LAUNCHES[1:])
    assert (stale["status"], unzeroed["status"]) == ("wrong_result", "wrong_result")


@pytest.mark.parametrize("name", ["add_rmsnorm", "splitk_matmul"])
def test_each_example_has_a_campaign_file(name):
    assert Path(Campaign.read(EXAMPLES / f"{name}.toml").kernels().path).name == f"{name}.py"


@pytest.mark.slow
def test_a_shape_that_lacks_a_size_is_refused_and_the_family_orders_the_key(try_configs):
    conv, swapped = Shape(N=1, C=8, H=4), Shape(N=37, M=5)
    launches = [("softmax", shape, None, {"ROWS": 4}) for shape in (conv, swapped)]
    refused, served = try_configs(EXAMPLES / "softmax.py", "cpu", launches)
    assert refused == {"refused": "the shape N=1,C=8,H=4 has no size named M"}
    assert (served["status"], served["key"]) == ("ok", "M=5,N=37")


def test_the_bucket_goes_by_the_familys_first_size_in_any_order_of_columns():
    class Rows(Family):
        shapes = (Shape(tokens=8, hidden=256),)
        inputs = launch = reference = print

    listed = Shape(hidden=64, tokens=2)
    assert (Rows().m(listed), Rows().resize(listed, 9)) == (2, Shape(tokens=9, hidden=64))


@pytest.mark.slow
def test_the_template_runs_as_it_is_written(tmp_path, quick_settings):
    written = answer(tmp_path, "init", "--kernel", "src/rows.py")
    assert (written["kernel"], written["next"]) == ("src/rows.py", "tunecamp run campaign.toml")
    assert len(list(filter(None, (tmp_path / "src/rows.py").read_text().splitlines()))) <= 30
    with (tmp_path / "campaign.toml").open("a") as file:
        file.write(quick_settings)
    result = answer(tmp_path, "run", "campaign.toml", "--device", "cpu")
    assert result["audit"]["ok"] and result["statuses"].keys() == {"ok"}
    table = tmp_path / result["tables"] / "cpu-interpreter/triton/kernels/softmax/DEFAULT.json"
    assert json.loads(table.read_text())["any"] == {"ROWS": 1, "num_warps": 4}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("mine.py", "already exists"),
        ("copy.py", "would hide the module 'copy'"),
        ("", "is empty"),
        ("a_module", "needs a .py file"),
        ("mine.py/below.py", "cannot write"),
    ],
)
def test_a_kernel_that_cannot_be_written_leaves_nothing(tmp_path, monkeypatch, kernel, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("precious")
    with pytest.raises(InputError, match=message):
        write_template(Path("campaign.toml"), None, kernel, None, (), new_kernel=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.py": "precious"}


@pytest.mark.slow
def test_init_does_not_take_a_kernels_name_for_the_campaigns(tmp_path):
    assert "cannot be a campaign" in answer(tmp_path, "init", "mine.py", code=2)["error"]
    assert answer(tmp_path, "init", "sub/a.toml", "--kernel")["kernel"] == "sub/my_kernel.py"
    assert Campaign.read(tmp_path / "sub/a.toml").contents.kernels == "my_kernel.py"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("name = '../up'", "`name` must be"),
        ("space = None", "`space` must give"),
        ("space = [64, 128]", "`space` must give"),
        ("space = {'BLOCK': []}", "for 'BLOCK'"),
        ("space = {'BLOCK': {64, 128}}", "for 'BLOCK'"),
        ("default = [64]", "`default` must"),
        ("outputs = ('out')", "`outputs` must be a list"),
        ("shapes = [(64, 128)]", "`shapes` must"),
        ("raise SystemExit('no GPU')", "SystemExit: no GPU"),
    ],
)
def test_a_mistake_in_a_family_is_named_when_it_is_loaded(tmp_path, monkeypatch, line, message):
    (file := tmp_path / "slip.py").write_text(
        "from tunecamp.family import Family\n"
        "class Mine(Family):\n"
        "    name, space = 'mine', {'BLOCK': range(1, 3)}\n"
        "    inputs = launch = reference = print\n"
        f"    {line}\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(plugin.PluginError, match=message):
        plugin.load("slip", str(file))
    del sys.modules["slip"]


def fill(out_ptr, size, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(out_ptr + tl.arange(0, BLOCK), EVEN)


def test_an_autotuned_kernel_takes_the_forced_config_with_its_hook_and_heuristics():
    hooked = []
    configs = [
        triton.Config({"BLOCK": 32}, num_warps=2),
        triton.Config({"BLOCK": 64}, num_stages=1, pre_hook=lambda a: hooked.append(a["BLOCK"])),
    ]
    tuner = triton.autotune(configs, key=["size"])(triton.runtime.JITFunction(fill))
    kernel = triton.heuristics({"EVEN": lambda a: a["size"] % 2 == 0})(tuner)
    tuned, out = Autotuned(kernel), torch.empty(256, device="meta")
    assert tuned.space == [
        {"BLOCK": 32, "num_warps": 2, "num_stages": 3},
        {"BLOCK": 64, "num_warps": 4, "num_stages": 1},
    ]

    def call():
        for config in [*tuned.space, {"BLOCK": 128, "num_warps": 4, "num_stages": 1}]:
            with tuned.using(config):
                kernel[lambda meta: (256 // meta["BLOCK"],)](out, 256)

    launches = standin.replay(call, TARGETS["sm_90"], compile=False)
    assert [launch.grid for launch in launches] == [(8,), (4,), (2,)]
    assert (hooked, tuner.configs) == ([64, 128], configs)
    with pytest.raises(TypeError, match="under @triton"):
        Autotuned(tuner.fn)
