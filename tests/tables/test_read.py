import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tables.samples import (
    ANY,
    MOE,
    config,
    conv_bodies,
    conv_body,
    conv_set,
    encoded,
    nearest_body,
    nested,
    save,
    styles,
    table,
)
from tunecamp.errors import InputError
from tunecamp.tables import read, read_tables

ONLY_ANY = {"any": config()}
FAMILIES = ["conv_1x1", "conv_3x3_nchw", "conv_general"]


def git(repo, *arguments):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    command = ["git", "-C", str(repo), *identity, *arguments]
    return subprocess.check_output(command, env=env, text=True).strip()


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "me@home" / "library"
    save(folder / "configs", {**conv_set().files, "conv/gfx942-CONV-1X1.json": ONLY_ANY})
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-q", "-m", "Add tables")
    return folder


@pytest.mark.parametrize("spec", ["gfx1100", "gfx1100/", ".", "gfx1100/triton/conv", "gfx1100/.."])
def test_a_nested_set_is_found_from_above_and_from_inside(tmp_path, spec):
    save(tmp_path, {**conv_set().files, "manifest.json": {"format": 1}, "my-notes.json": b"{"})
    found = read_tables(spec, base=tmp_path)
    assert (found.arch, found.files) == ("gfx1100", conv_set().files)
    assert [t.family for t in found.tables.values() if t.optional and t.routes] == ["conv_3x3_nchw"]


def test_a_prefix_takes_only_its_own_architecture(tmp_path):
    names = ["gfx120-CONV-1X1", "gfx1201-CONV-1X1", "gfx1201-CONV-WINO-F4X3-GEMM"]
    save(tmp_path, {f"{name}.json": ONLY_ANY for name in names})
    assert list(read_tables(tmp_path / "gfx1201").tables) == ["conv_1x1", "conv_wino_f4x3_gemm"]
    assert list(read_tables(tmp_path / "gfx120").tables) == ["conv_1x1"]


@pytest.mark.parametrize(
    ("path", "arch", "family", "format", "sizes"),
    [
        (
            "cpu-interpreter-CONV-3X3-NHWC.json",
            "cpu-interpreter",
            "conv_3x3_nhwc",
            "aiter-conv",
            {},
        ),
        ("sm_90-MY-SOFTMAX.json", "sm_90", "my_softmax", "aiter-conv", {}),
        ("sm_90/triton/norms/RMSNorm/DEFAULT.json", "sm_90", "RMSNorm", "aiter-conv", {}),
        ("gemm/gluon/gfx950-GEMM-A8W8.json", "gfx950", "gemm_a8w8-gluon", "aiter-gemm", {}),
        (
            "gfx950-FUSED-GEMM-A16W16-N4=512-K=64.json",
            *("gfx950", "fused_gemm_a16w16-N4=512-K=64", "aiter-gemm", {"N4": 512, "K": 64}),
        ),
        (
            "gfx950/triton/gemm/gemm_a8w8/GEMM-A8W8-N=8-K=4.json",
            *("gfx950", "gemm_a8w8-N=8-K=4", "aiter-gemm", {"N": 8, "K": 4}),
        ),
        (MOE, "Some_GPU", "fused_moe-E=4-N=64", "vllm", {"E": 4, "N": 64}),
        (
            "triton_3_4_0/E=4,N=8,device_name=A-1_down.json",
            *("A-1", "fused_moe-E=4-N=8-down", "sglang", {"E": 4, "N": 8}),
        ),
        (
            "N=8,K=4,device_name=A,dtype=fp8_w8a8,block_shape=[2, 4].json",
            *("A", "w8a8_block-N=8-K=4-dtype=fp8_w8a8-block_shape=2x4", "sglang"),
            {"N": 8, "K": 4, "block_n": 2, "block_k": 4},
        ),
    ],
)
def test_the_path_gives_the_rest(tmp_path, path, arch, family, format, sizes):
    save(tmp_path, {path: nearest_body(1) if "device_name" in path else ONLY_ANY})
    for found in (
        read_tables(tmp_path),
        read_tables(tmp_path / path),
        read_tables(tmp_path / arch),
    ):
        (only,) = found.tables.values()
        assert (found.arch, only.family, only.format) == (arch, family, format)
        assert (only.path, only.sizes) == (path, sizes)


def test_pins_make_a_users_own_gemm_a_table_with_pins(tmp_path):
    save(tmp_path, {"sm_90/triton/gemm/matmul/DEFAULT.json": {"shapes": {"M=4": config()}}})
    assert read_tables(tmp_path).tables["matmul"].lookup("M=4", 4) == ("shapes", "M=4")


@pytest.mark.parametrize(
    ("body", "format"), [(conv_body(), "aiter-conv"), (nearest_body(1), "vllm")]
)
def test_a_file_of_any_name_can_be_read_and_frozen(tmp_path, body, format):
    found = read_tables(save(tmp_path, {"My table (2).json": body}) / "My table (2).json")
    frozen = read_tables(save(tmp_path / "frozen", found.files))
    assert (frozen.arch, frozen.files) == (found.arch, found.files)
    assert frozen.tables["my_table_2"].format == format


def test_a_library_in_both_layouts_is_read_as_its_loader_does(tmp_path):
    used = ["gfx950/triton/gemm/gemm_a/DEFAULT.json", "gemm/gfx950-GEMM-B.json"]
    used += ["conv/gfx950-CONV-1X1.json", "gemm/gluon/gfx950-GEMM-A.json"]
    shadowed = ["gemm/gfx950-GEMM-A.json", "gemm/gfx950-GEMM-A-N=1-K=1.json"]
    save(tmp_path, dict.fromkeys([*used, *shadowed, "gemm/gfx942-GEMM-B.json"], ONLY_ANY))
    save(tmp_path, {"gfx950/triton/attention/mha/DEFAULT.json": {"forward": {"BLOCK_M": 1}}})
    assert set(read_tables(tmp_path / "gfx950").files) == set(used)


def test_a_folder_that_links_to_its_parent_is_read_once(tmp_path):
    save(tmp_path, conv_set().files)
    (tmp_path / "gfx1100" / "up").symlink_to(tmp_path, target_is_directory=True)
    assert list(read_tables(tmp_path).tables) == FAMILIES


@pytest.mark.parametrize("wanted", ["gfx1100", "configs/gfx1100", "gfx1100/triton/conv/"])
def test_git_gives_the_revisions_bytes_and_not_the_checkouts(repo, wanted):
    save(repo / "configs", {nested("conv_1x1"): ONLY_ANY})
    found = read_tables(f"me@home/library@HEAD:{wanted}", base=repo.parent.parent)
    assert (found.files, found.revision) == (conv_set().files, git(repo, "rev-parse", "HEAD"))


def test_git_takes_a_flat_prefix(repo):
    assert list(read_tables(f"{repo}@HEAD:conv/gfx942").files) == ["conv/gfx942-CONV-1X1.json"]


@pytest.mark.parametrize("change", ["edit", "add", "delete"])
def test_a_checkout_has_a_revision_only_while_its_tables_are_as_committed(repo, change):
    folder = repo / "configs"
    save(folder, {"gfx1100/notes.txt": b"", "conv/gfx942-CONV-1X1.json": conv_body()})
    assert read_tables(folder / "gfx1100").revision == git(repo, "rev-parse", "HEAD")
    if change == "delete":
        (folder / nested("conv_1x1")).unlink()
    else:
        save(folder, {nested("conv_1x1" if change == "edit" else "conv_new"): ONLY_ANY})
    assert read_tables(folder / "gfx1100").revision is None


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("@v9:gfx1100", "no revision 'v9'"),
        ("@--all:gfx1100", "no revision '--all'"),
        ("@HEAD:gfx110", "Did you mean 'gfx1100'"),
        ("@HEAD:", "2 architectures: gfx1100, gfx942"),
        ("-typo@HEAD:gfx1100", "no repository at"),
        ("/configs", "2 architectures: gfx1100, gfx942"),
        ("/configs/gfx110", "Did you mean 'gfx1100'"),
        ("/configs/conv/gfx94", "Did you mean 'gfx942'"),
        ("/no/such/folder", "no such folder"),
        ("/.git/refs", "holds no tables"),
        ("/" + "x" * 5000, "cannot read tables"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_name_gets_its_cause(repo, spec, message):
    with pytest.raises(InputError, match=message):
        read_tables(f"{repo}{spec}")


def test_a_files_extension_in_capitals_does_not_change_its_format(tmp_path):
    save(tmp_path, {"gfx942-GEMM-A16W16.JSON": {"M_LEQ_1": {"a": 1}, "any": {"a": 2}}})
    (found,) = read_tables(tmp_path / "gfx942-GEMM-A16W16.JSON").tables.values()
    assert (found.format, found.path) == ("aiter-gemm", "gfx942-GEMM-A16W16.json")


def test_one_family_in_two_files_is_ambiguous(tmp_path):
    save(tmp_path, {f"{folder}/{MOE}": nearest_body(1) for folder in ("first", "second")})
    with pytest.raises(InputError, match=r"first.* and .*second.* are both"):
        read_tables(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "is empty"),
        (b'{\r\n"any": {"a": 1,}\r\n}', "line 2: not valid JSON"),
        (b'{\n\n"any": {"a": NaN}}', "line 3: not valid JSON: NaN"),
        (b'{"any": {}}\n<<<<<<< HEAD', "line 2: not valid JSON: Extra data"),
        (b"\n[1]", "line 2: expected a JSON object"),
        (b'{"Any": {}}', "no entries"),
        (b'{"any": {},\n"M_LEQ_4": 3}', "line 2: M_LEQ_4 must map parameters"),
        (b'{"any": {},\n"shapes": []}', "line 2: shapes must map shapes"),
        (b'{"shapes": {"a": {},\n\n"b": 3}}', r"line 3: shapes\[b\] must map"),
        (b'{"any": {"a": "\xff"}}', "not UTF-8"),
        (b'{"any": {"a": ' + b"9" * 5000 + b"}}", "too many digits"),
        (b'{"a":' * 100_000, "nested more than 32 deep"),
        (b'{"a": "' + b'\\"' * 500_000, "Unterminated string"),
        (b" " * (read.MAX_TABLE_BYTES + 1), "at most 4,194,304 bytes"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_malformed_table_is_named_with_its_cause(tmp_path, text, message):
    save(tmp_path, {nested("conv_1x1"): text})
    with pytest.raises(InputError, match=rf"conv_1x1.DEFAULT\.json.*{message}"):
        read_tables(tmp_path)


def test_a_huge_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_FILES_SEARCHED", 5)
    with pytest.raises(InputError, match="over 5 files"):
        read_tables(save(tmp_path, conv_set().files))


@given(st.integers(0, 900), st.integers(0, 20), st.text('{}[]",:\\ 1an\n', max_size=4))
def test_a_damaged_table_is_refused_or_read_exactly(at, cut, inserted):
    whole = encoded(conv_body())
    damaged = whole[:at] + inserted.encode() + whole[at + cut :]
    try:
        parsed = table(nested("conv_1x1"), damaged)
    except InputError as error:
        assert "DEFAULT.json" in error.cause
    else:
        assert parsed.duplicates or parsed.splice(parsed.entries) == damaged


@given(conv_bodies(), styles)
@pytest.mark.slow
def test_encoding_and_line_ends_change_neither_entries_nor_digest(body, style):
    plain = type(style)(style.indent, style.colon, "\n", style.ending, "", "utf-8")
    ours, clean = (table(nested("conv_1x1"), s.dump(body)) for s in (style, plain))
    assert (ours.entries, ours.digest) == (clean.entries, clean.digest)
    assert table(ours.path, ours.splice({ANY: {"other": 1}})).digest != clean.digest


@pytest.mark.slow
def test_the_package_needs_only_the_standard_library():
    code = "import tunecamp.tables.audit, tunecamp.tables.emit"
    root = Path(read.__file__).parents[2]
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=root, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("last", "place"),
    [
        ("tables/sm_90/triton/conv/conv_1x1/DEFAULT.json", "tables/sm_90"),
        ("flat/gfx942-CONV-1X1.json", "flat/gfx942"),
    ],
)
def test_a_folder_of_several_architectures_suggests_a_place_that_can_be_read(tmp_path, last, place):
    for file in ("donor/portable/triton/conv/conv_1x1/DEFAULT.json", last):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text('{"any": {"BLOCK_M": 16}}')
    with pytest.raises(InputError) as refusal:
        read_tables(tmp_path)
    assert refusal.value.next_step == f"Name one, as in {(tmp_path / place).as_posix()}."
    assert list(read_tables(tmp_path / place).tables) == ["conv_1x1"]
