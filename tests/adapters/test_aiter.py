"""The AITER adapter: on a miniature checkout, and on a real one if TUNECAMP_TEST_AITER names it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import manual
from support import answer, snapshot
from tunecamp.adapters import Kernels
from tunecamp.campaign.file import Campaign
from tunecamp.campaign.readback import read_back
from tunecamp.campaign.template import write_template
from tunecamp.errors import CheckError, InputError
from tunecamp.search.space import Space
from tunecamp.shapes import ConvShape, Problem, Shape
from tunecamp.store.records import Records
from tunecamp.tables import EntryId, TableSet, read_tables
from tunecamp.tables.emit import emit, starter
from tunecamp.tables.manifest import Decision
from tunecamp.tables.output import write
from tunecamp.worker import plugin, standin
from tunecamp.worker.catalog import describe_family
from tunecamp.worker.messages import TARGETS

MINI = Path(__file__).with_name("mini_aiter")
CONFIGS = "aiter/ops/triton/configs"
CONV2D = "aiter/ops/triton/conv/conv2d.py"
KERNELS = "aiter/ops/triton/conv/kernels.py"
LOADER = "aiter/ops/triton/utils/conv_config_utils.py"
LAYOUTS = {
    "conv_1x1": ["nhwc", "nchw"],
    "conv_general": ["nhwc", "nchw"],
    "conv_3x3_nhwc": [None],
    "conv_3x3_cblocked": [None],
    "conv_3x3_nchw": [None],
    "conv_prepack": [None],
    "conv_wino_f4x3_input": ["nchw", "nhwc", "nchwc"],
    "conv_wino_f4x3_gemm": [None],
    "conv_wino_f4x3_output": ["nchw", "nhwc"],
}
TILE = {"BLOCK_M": 32, "BLOCK_N": 16, "BLOCK_K": 64, "GROUP_SIZE_M": 4}


def conv(C, K=20, R=3, N=1, **more):
    """A convolution of 5×6 pixels, which fill neither a block nor Winograd's tiles evenly."""
    return ConvShape(N, C, 5, 6, K, R, R, ph=R // 2, pw=R // 2, **more).shape


def every_kernel(C):
    """A launch of each family in each of its layouts, and of two routes."""
    sides = {"conv_1x1": 1, "conv_general": 5}
    stages = [
        (family, conv(C, R=sides.get(family, 3), N=2), layout, None)
        for family, layouts in LAYOUTS.items()
        for layout in layouts
    ]
    return stages + [("conv_route", conv(C), None, {"ROUTE": r}) for r in ("cblocked", "direct")]


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def loaded(folder, arch="gfx1101"):
    """Loads the plug-in as a compile worker does, and then removes its modules again."""
    request = Kernels.locate(f"aiter:{folder}", Path()).request
    with mock.patch.dict(os.environ), standin.standing_in(TARGETS[arch]):
        try:
            return plugin.load(**request)
        finally:
            for name in [n for n in sys.modules if n.startswith(("aiter", "tunecamp_aiter"))]:
                del sys.modules[name]


@pytest.fixture
def checkout(tmp_path):
    return Path(shutil.copytree(MINI, tmp_path / "my aiter"))


@pytest.fixture
def nested(checkout):
    """The checkout as AITER is laid out today, with a table of a kernel that has no family."""
    edit(
        checkout / LOADER,
        "conv/{ARCH}-{name}.json",
        "{ARCH}/triton/conv/{name.lower().replace('-', '_')}/DEFAULT.json",
    )
    tables = {t.family: t.data for t in read_tables(checkout / CONFIGS / "gfx1100").tables.values()}
    pins = {"shapes_ncdhw": {"N=1,C=8,D=4,H=4,W=4,K=8,T=3,R=3,S=3": TILE}}
    tables["conv3d_general"] = json.dumps({"any": TILE, **pins}, indent=3).encode()
    shutil.rmtree(checkout / CONFIGS / "conv")
    for family, data in tables.items():
        (folder := checkout / CONFIGS / "gfx1100/triton/conv" / family).mkdir(parents=True)
        (folder / "DEFAULT.json").write_bytes(data)
    return checkout


@pytest.fixture(scope="module")
def real():
    if not (folder := os.environ.get("TUNECAMP_TEST_AITER")):
        pytest.skip("TUNECAMP_TEST_AITER does not name a checkout of AITER")
    return Path(folder).resolve()


def emitted(folder, checkout, donor, arch="gfx1101", decisions=(), routed=()):
    """Emits tables without measuring, and returns the arguments that `read_back` needs for them."""
    path = folder / "trial.toml"
    path.write_text(f"kernels = 'aiter:{checkout}'\ndonor = 'kernels:default'\n")
    tables = emit(donor, decisions, arch=arch, device="a GPU", about={}, routed=routed)
    write(tables, folder / arch)
    return Campaign.read(path), SimpleNamespace(arch=arch), folder / arch


@pytest.mark.slow
def test_every_kernel_passes_the_gate_under_the_keys_that_the_checkout_asks_for(try_configs):
    launches = every_kernel(C=10)
    stage = {f"conv_3x3_nchw.{name}": value for name, value in {**TILE, "PACK": 1}.items()}
    more = [
        ("conv_route", conv(8), None, {"ROUTE": "direct", "conv_3x3_nchw": "shapes", **stage}),
        ("conv_route", conv(4, K=64), None, {"ROUTE": "winograd"}),
        ("conv_route", conv(4, K=64), None, {"ROUTE": "direct"}),
        ("conv_1x1", conv(8, R=1), "nhwc", {**TILE, "SPLIT_K": 2}),
        ("conv_general", conv(8), "nhwc", {**TILE, "BLOCK_K": 128}),
        ("conv_1x1", conv(8, R=3), "nhwc", None),
        ("conv_3x3_nhwc", conv(8, groups=2), None, None),
        ("conv_prepack", Shape(N=1, C=8, H=4, W=4, CB=64), None, None),
    ]
    results = try_configs(f"aiter:{MINI}", "cpu", launches + more)
    (
        *stages,
        unknown_in_stage,
        winograd,
        other_route,
        unknown_parameter,
        too_deep,
        wrong_filter,
        grouped,
        wrong_block,
    ) = results
    assert [result["status"] for result in (*stages, winograd)] == ["ok"] * (len(launches) + 1)
    by_family = {launch[0]: result for launch, result in zip(launches, stages, strict=True)}
    asked = {name: (r["key"], r["m"], r["variants"]) for name, r in by_family.items()}
    assert asked["conv_1x1"] == (conv(10, R=1, N=2).key, 60, ["nchw"])
    assert asked["conv_prepack"] == ("N=2,C=10,H=5,W=6,CB=8", 30, [])
    assert asked["conv_wino_f4x3_gemm"] == (conv(10, N=2).key, 8, [])
    routes = by_family["conv_route"]["routes"]
    assert [(route, [stage["family"] for stage in routes[route]]) for route in routes] == [
        ("cblocked", ["conv_prepack", "conv_3x3_cblocked"]),
        ("direct", ["conv_3x3_nchw"]),
    ]
    assert [len(stages) for stages in winograd["routes"].values()] == [4]
    assert other_route["reason"] == "ROUTE is 'direct', and AITER takes winograd here"
    assert unknown_parameter["reason"] == "AITER's conv_1x1 kernel takes no SPLIT_K"
    assert unknown_in_stage["reason"] == "AITER's conv_3x3_nchw kernel takes no PACK"
    assert "read past its weights" in too_deep["reason"]
    assert "side 1" in wrong_filter["refused"]
    assert "no groups" in grouped["refused"]
    assert "blocks of 8" in wrong_block["refused"]


@pytest.mark.slow
def test_a_fault_fails_its_own_stage_and_routes_with_it_and_no_other(try_configs, checkout):
    edit(checkout / KERNELS, "(m < HW) & (c < C), 0", "(m < 8) & (c < C), 0")
    launches = [t for t in every_kernel(C=8) if t[0].endswith(("prepack", "cblocked", "route"))]
    statuses = [result["status"] for result in try_configs(f"aiter:{checkout}", "cpu", launches)]
    assert statuses == ["ok", "wrong_result", "wrong_result", "ok"]


@pytest.mark.slow
def test_a_campaign_from_init_to_the_loader_leaves_the_checkout_alone(
    tmp_path, nested, quick_settings
):
    before = snapshot(nested)
    donor = f"my aiter/{CONFIGS}/gfx1100/triton/conv"
    answer(tmp_path, "init", "sub/a.toml", "--donor", donor, "--families", "conv_1x1")
    path = tmp_path / "sub/a.toml"
    assert tomllib.loads(path.read_text())["kernels"] == "aiter:../my aiter"
    path.write_text(path.read_text() + quick_settings)
    result = answer(tmp_path, "run", path, "--device", "cpu")
    assert result["audit"]["ok"] and result["statuses"].keys() == {"ok"}
    assert result["kernels"]["name"] == "aiter"
    answer(tmp_path, "route", path, "--device", "cpu")
    answer(tmp_path, "emit-tables", path)
    records = Records(tmp_path / "records/a")
    assert [route.candidate["ROUTE"] for route in records.state.routes] == ["direct"]
    tables, inherited = records.folder / "tables/cpu-interpreter/triton/conv", "conv3d_general"
    assert (tables / "conv_1x1/DEFAULT.json").is_file()
    assert (tables / inherited / "DEFAULT.json").read_bytes() == before[
        tmp_path / donor / inherited / "DEFAULT.json"
    ]
    note = f"which are therefore inherited unmeasured: {inherited}."
    assert any(each.endswith(note) for each in result["notes"])
    assert "therefore inherited unmeasured" in (records.folder / "report.md").read_text("utf-8")
    assert read_back(Campaign.read(path), records.state, records.folder / "tables") >= 6
    assert snapshot(nested) == before
    for data in snapshot(records.folder).values():
        assert b"my aiter" not in data


@pytest.mark.slow
def test_the_guides_commands_put_new_tables_in_the_checkout(tmp_path, nested, quick_settings):
    shutil.copytree(nested, tmp_path / "build/aiter")
    init, *others = manual.lines("docs/aiter.md")
    manual.run(tmp_path, [*init, "--families", "conv_1x1"])
    with (tmp_path / "campaign.toml").open("a") as campaign:
        campaign.write(quick_settings)
    for words in others:
        manual.run(tmp_path, words)
    assert list((tmp_path / "build/aiter" / CONFIGS).glob("cpu-interpreter/*/conv/conv_1x1/*.json"))


def test_the_hash_and_the_revision_follow_the_checkouts_kernels(tmp_path, checkout):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.check_output(command, cwd=checkout, text=True).strip()

    kernels = Kernels.locate("aiter:my aiter", tmp_path)
    assert kernels.revision() is None
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(*words)
    (checkout / CONFIGS / "conv/gfx1101-CONV-1X1.json").write_text("{}")
    whole = loaded(MINI)
    assert kernels.revision() == git("rev-parse", "HEAD")
    assert loaded(checkout).sha256 == whole.sha256
    edit(checkout / KERNELS, "Plain kernels", "Other kernels")
    assert kernels.revision() == git("rev-parse", "HEAD") + "-dirty"
    assert loaded(checkout).sha256 != whole.sha256

    edit(checkout / LOADER, "def format_prepack", "def no_prepack")
    assert whole.families.keys() == {*LAYOUTS, "conv_route"}
    assert whole.families.keys() - loaded(checkout).families.keys() == {"conv_prepack"}


@pytest.mark.parametrize(("arch", "stages"), [("gfx1101", 1), ("sm_90", 3)])
def test_the_search_has_something_to_try_and_resizing_reaches_a_bucket(arch, stages):
    families = loaded(MINI, arch).families
    for family in (families[name] for name in LAYOUTS):
        space = Space(describe_family(family)["space"], "cuda", 0).configs
        assert len(space) <= 50
        for m in (1, 60, 4096, 2**20):
            shape = family.resize(family.shapes[0], m)
            assert m * 0.9 <= family.m(shape) <= m
            problem = Problem(shape, "fp16")
            worthwhile = [config for config in space if not family.skip(problem, config)]
            assert len(worthwhile) >= 3
            for config in family.suggest(problem):
                assert config in worthwhile and config["num_stages"] == stages


@pytest.mark.slow
def test_every_entry_is_read_back_with_variants_buckets_and_routing(tmp_path):
    donor = read_tables(MINI / CONFIGS / "gfx1100")
    decisions = [
        Decision("conv_1x1", EntryId("M_LEQ_64"), "tuned", "confirmed", TILE),
        Decision("conv_3x3_nchw", EntryId("shapes", conv(8).key), "added", "confirmed", TILE),
    ]
    arguments = emitted(tmp_path, MINI, donor, decisions=decisions, routed=["conv_3x3_nchw"])
    assert read_back(*arguments) == 4 + 1 + 2 + 1


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("bound >= M", "bound > M", CheckError, "For conv_1x1 M_LEQ_64, it gives .*128"),
        ("variant in variants", "variant in ()", CheckError, "For conv_1x1 shapes_nchw"),
        ("conv/{ARCH}-{name}", "{ARCH}/{name}", CheckError, "6 of the entries.*FileNotFound"),
        ("import json", "import missing", InputError, "could not be run.*'missing'"),
    ],
)
@pytest.mark.slow
def test_a_loader_that_serves_something_else_is_reported(
    tmp_path, checkout, old, new, error, message
):
    edit(checkout / LOADER, old, new)
    with pytest.raises(error, match=message):
        read_back(*emitted(tmp_path, checkout, read_tables(MINI / CONFIGS / "gfx1100")))


@pytest.mark.slow
def test_tables_are_named_and_placed_as_the_checkout_reads_them(tmp_path, checkout):
    kernels, nested = Kernels.locate(f"aiter:{checkout}", Path()), starter({"conv_1x1": TILE})
    flat = kernels.adapter.lay_out(kernels, nested)
    assert flat.files == {"conv/default-CONV-1X1.json": nested.tables["conv_1x1"].data}
    assert read_back(*emitted(tmp_path, checkout, flat, kernels.adapter.arch("sm_90"))) == 1
    with pytest.raises(CheckError, match='arch = "90"'):
        read_back(*emitted(tmp_path, checkout, flat, "sm_90"))
    shutil.rmtree(checkout / CONFIGS / "conv")
    assert kernels.adapter.lay_out(kernels, flat).files == nested.files

    other = Kernels.locate("tunecamp_kernels", Path())
    assert (other.adapter.arch("sm_90"), other.adapter.lay_out(other, flat)) == ("sm_90", flat)


def test_nothing_is_read_back_for_other_kernels(tmp_path):
    (path := tmp_path / "a.toml").write_text("kernels = 'gone.py'\ndonor = 'gone'\n")
    assert read_back(Campaign.read(path), None, tmp_path / "no tables") == 0


def test_a_folder_that_is_no_checkout_is_refused_with_the_one_around_it(checkout):
    with pytest.raises(InputError, match=f"has no {CONV2D}.\nName its top folder"):
        Kernels.locate("aiter:aiter", checkout)
    with pytest.raises(InputError, match="clone of ROCm/aiter"):
        Kernels.locate("aiter:elsewhere", checkout.parent)


def test_init_keeps_kernels_that_are_named(tmp_path):
    path = tmp_path / "a.toml"
    write_template(path, None, "tunecamp_kernels", str(MINI / CONFIGS / "gfx1100"), ())
    assert Campaign.read(path).contents.kernels == "tunecamp_kernels"


@pytest.mark.slow
def test_real_kernels_pass_the_gate_under_the_interpreter(try_configs, real):
    launches = every_kernel(C=70)
    assert [r["status"] for r in try_configs(f"aiter:{real}", "cpu", launches)] == ["ok"] * len(
        launches
    )


@pytest.mark.slow
def test_real_kernels_compile_with_no_gpu_one_binary_to_a_family(try_configs, real):
    launches = list({launch[0]: launch for launch in every_kernel(C=64)}.values())
    results = try_configs(f"aiter:{real}", "sm_90", launches)
    assert [(r["status"], r["binaries"]) for r in results] == [("ok", 1)] * len(launches)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.slow
def test_real_kernels_pass_the_gate_on_a_gpu(try_configs, real, dtype):
    launches = every_kernel(C=70)
    results = try_configs(f"aiter:{real}", "cuda", launches, dtype)
    assert [result["status"] for result in results] == ["ok"] * len(launches)


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201", "gfx942"])
@pytest.mark.slow
def test_the_real_loader_serves_every_entry(tmp_path, real, arch):
    nested = real / CONFIGS / arch / "triton/conv"
    tables = read_tables(nested if nested.is_dir() else real / CONFIGS / arch).tables.values()
    donor = TableSet(arch, [t for t in tables if t.family.startswith("conv_") and not t.routes])
    entries = sum(len(table.entries) for table in donor.tables.values())
    assert read_back(*emitted(tmp_path, real, donor)) == entries
