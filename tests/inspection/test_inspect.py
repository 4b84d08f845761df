"""inspect's counts against the binaries in Triton's cache, counted here by other means."""

import re
import shutil
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import triton

from support import answer
from tunecamp.compare.arm import Arm
from tunecamp.compare.spec import ComparisonSpec
from tunecamp.errors import InputError
from tunecamp.inspection import report
from tunecamp.inspection.survey import parse_shape, survey

pytestmark = pytest.mark.slow

SHAPE = "N=1,C=64,H=56,W=56,K=64,R=3,S=3,ph=1,pw=1"
TILE = "BLOCK_M=64 BLOCK_N=64 BLOCK_K=32"


def inspected(folder, target, *arms):
    words = ["inspect", "--family", "conv_3x3_nhwc", "--shape", SHAPE, "--target", target]
    env = {"TRITON_CACHE_DIR": str(folder / "cache")}
    document = answer(folder, *words, *arms, "--out", "saved", env=env)
    return SimpleNamespace(
        folder=folder, document=document, kernel=document["arms"][0]["kernels"][0]
    )


def cached(found, suffix):
    [path] = found.folder.glob(f"cache/*/_gather_kernel.{suffix}")
    return path


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    return inspected(tmp_path_factory.mktemp("sm_90"), "sm_90", TILE, "PATH=patch BLOCK_K=64")


@pytest.fixture(scope="module")
def cdna(tmp_path_factory):
    return inspected(tmp_path_factory.mktemp("gfx942"), "gfx942", TILE)


def starting(mnemonics, *starts):
    return sum(mnemonic.startswith(starts) for mnemonic in mnemonics)


def test_nvidia_s_counts_agree_with_cuobjdump(hopper):
    sass = output(triton.knobs.nvidia.cuobjdump.path, "-sass", cached(hopper, "cubin"))
    code = {int(at, 16): text for at, text in re.findall(r"/\*(\w{4})\*/\s+(.*?)\s*;", sass)}
    jumps = [(int(text.split()[-1], 16), at) for at, text in code.items() if "BRA " in text]
    [(head, end)] = [(to, at) for to, at in jumps if to < at]
    body = [text for at, text in code.items() if head <= at <= end]
    for mix, texts in ((hopper.kernel["hot_loop"], body), (hopper.kernel["whole"], code.values())):
        ops = [text.split()[text.startswith("@")] for text in texts if not text.startswith("@!PT")]
        integer = (
            "IADD3",
            "IMAD",
            "ISETP",
            "IABS",
            "LEA",
            "LOP3",
            "SHF.",
            "SGXT",
            "VIADD",
            "VIMNMX",
        )
        assert mix["instructions"] == len(texts)
        assert mix["matrix"] == starting(ops, "HGMMA") == 32 // 16
        assert mix["integer"] == starting(ops, *integer) - starting(ops, "IMAD.MOV") > 0
        assert mix["shared"] == starting(ops, "LDS", "STS")
        assert mix["global"] == starting(ops, "LDGSTS", "LDG.", "STG")
        assert mix["barrier"] == starting(ops, "BAR.") > 0
        assert mix["global_loads"] == {"16": ops.count("LDGSTS.E.BYPASS.128")}
    # A step fetches two tiles of 64×32 halves, shared among 128 threads.
    assert hopper.kernel["hot_loop"]["global_loads"] == {"16": 2 * 64 * 32 * 2 // 128 // 16}
    highest = max(map(int, re.findall(r"\bR(\d+)", sass)))
    assert highest < hopper.kernel["registers"] <= highest + 8
    assert hopper.kernel["spills"] == 0 and "STL" not in sass


def check_amd(mix, ops):
    assert mix["matrix"] == starting(ops, "v_mfma") > 0
    assert mix["shared"] == starting(ops, "ds_") > 0
    assert mix["global"] == starting(ops, "buffer_", "global_") > 0
    assert mix["barrier"] == ops.count("s_barrier") > 0
    assert mix["wait"] == ops.count("s_waitcnt")
    vector = [op for op in ops if op.startswith("v_") and "mfma" not in op]
    other = starting(vector, "v_mov", "v_cndmask", "v_cvt", "v_pack", "v_perm", "v_read", "v_acc")
    other += starting(vector, "v_mul_f32", "v_rcp")
    assert (mix["integer"], mix["other_vector"]) == (len(vector) - other, other)
    assert mix["global_loads"] == {"16": starting(ops, "buffer_load_dwordx4")}


def test_amd_s_counts_agree_with_the_compiler_s_own_remarks(cdna):
    assembly = cached(cdna, "amdgcn").read_text()
    body = re.search(r"^(\.LBB\w+):[^\n]*Inner Loop Header.*?branch\w* \1\n", assembly, re.M | re.S)
    ops = re.findall(r"^\t([a-z]\w+)", body[0], re.M)
    check_amd(cdna.kernel["hot_loop"], ops)
    assert cdna.kernel["hot_loop"]["instructions"] == len(ops)
    assert f"; TotalNumVgprs: {cdna.kernel['registers']}\n" in assembly


def test_amd_s_counts_agree_with_llvm_objdump(cdna):
    tools = filter(None, (shutil.which(f"llvm-objdump-{n}") for n in range(30, 17, -1)))
    objdump = next(tools, None) or pytest.skip("needs llvm-objdump-18 or later, for gfx942")
    listing = output(objdump, "-d", "--mcpu=gfx942", cached(cdna, "hsaco"))
    start = int(re.search(r"^(\w+) <_gather_kernel>:", listing, re.M)[1], 16)
    lines = re.findall(r"^\t(\w+).*// (\w+):[^<\n]*(?:<\w+\+(\w+)>)?", listing, re.M)
    code = [(op, int(at, 16) - start, to and int(to, 16)) for op, at, to in lines]
    [(head, end)] = [(to, at) for _, at, to in code if to and to < at]
    body = [op for op, at, _ in code if head <= at <= end]
    check_amd(cdna.kernel["hot_loop"], body)
    check_amd(cdna.kernel["whole"], [op for op, _, _ in code])
    assert cdna.kernel["hot_loop"]["instructions"] == len(body)


def test_a_warp_specialised_kernel_shows_its_roles(hopper):
    [patch] = hopper.document["arms"][1]["kernels"]
    roles = Counter((loop["matrix"] > 0, "bulk" in loop["global_loads"]) for loop in patch["loops"])
    assert roles[True, False] and roles[False, True]
    assert patch["hot_loop"]["matrix"] == 64 // 16 and not patch["hot_loop"]["global"]


def test_two_arms_stand_side_by_side_with_their_difference(hopper):
    _, loop, _ = report.tables(hopper.document)
    assert ["global loads, 16-byte", "4", "0", "-4"] in loop.rows
    saved = sorted(path.name for path in (hopper.folder / "saved").iterdir())
    assert saved == ["a1-_gather_kernel.sm_90.s", "b1-patch_kernel.sm_90.s"]


@pytest.mark.parametrize(
    ("arms", "shape", "target", "device", "complaint"),
    [
        (["default"], "M=1", "gfx924", None, "Did you mean 'gfx942'"),
        (["default"], "M=1", "gfx942", "0", "cannot count on gfx942"),
        (["A=1", "B=1", "C=1"], "M=1", "sm_90", None, "quotes"),
        (["torch"], "M=1", "sm_90", None, "no config to compile"),
        (["default"], "64x64", "sm_90", None, "NAME=NUMBER"),
    ],
)
def test_bad_usage_is_refused(tmp_path, arms, shape, target, device, complaint):
    campaign, parsed = (
        ComparisonSpec.read(None, None).campaign,
        [Arm.parse(arm, tmp_path) for arm in arms],
    )
    with pytest.raises(InputError, match=complaint):
        survey(campaign, parsed, parse_shape(shape), target, device)
