import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from support import tunecamp
from tunecamp.cli.shapes import shapes
from tunecamp.errors import InputError
from tunecamp.shapes.lists import read_shapes

# The command in a real process, which then says which heavy packages it imported.
PROGRAM = """
import atexit, sys, typer
from tunecamp.cli.shapes import shapes
atexit.register(lambda: print("heavy:", {"torch", "pandas"} & set(sys.modules), file=sys.stderr))
typer.run(shapes)
"""


def run(*args):
    command = [sys.executable, "-c", PROGRAM, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def invoke(*args):
    app = typer.Typer()
    app.command()(shapes)
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.mark.slow
def test_json_is_one_document_and_needs_neither_torch_nor_pandas(tmp_path):
    path = tmp_path / "log"
    path.write_text("MIOpenDriver pool -n 1\nMIOpenDriver convfp16 -n 2 -c 4 -p 1 -F 2\n")
    result = run(path, "--json")
    sizes = {"N": 2, "C": 4, "H": 32, "W": 32, "K": 32, "R": 3, "S": 3, "sh": 1, "sw": 1}
    sizes |= {"ph": 1, "pw": 0, "dh": 1, "dw": 1, "groups": 1}
    assert json.loads(result.stdout) == {
        "shapes": [{"op": "conv_bwd_data", **sizes, "dtype": "fp16", "layout": "nchw", "count": 1}],
        "skipped": [{"line": 1, "reason": "the operation 'pool' is not a convolution"}],
    }
    assert result.stderr == "heavy: set()\n"


@pytest.mark.slow
def test_with_json_the_readers_notes_go_to_standard_error(tmp_path):
    path = tmp_path / "net.csv"
    path.write_text("N,C,H,W,K,R,S,flops,a\x1b[2J\n1,2,8,8,4,3,3,9,9\n")
    result = run(path, "--json")
    assert list(json.loads(result.stdout)) == ["shapes", "skipped"]
    assert result.stderr.splitlines()[:-1] == [
        "No column gives the padding, so it is 0.",
        r"Ignored columns: flops, 'a\x1b[2J'.",
    ]


@pytest.mark.slow
def test_the_table_shows_labels_as_text(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("[/b]:smile:\x1b[2Jé,1,2,3\nb,[red],2,3\nc,[red],2,3", encoding="utf-8")
    output = tunecamp(
        tmp_path, "shapes", path.name, "--columns", "label,M,N,K", env={"PYTHONIOENCODING": "ascii"}
    ).stdout
    assert " ".join(output.splitlines()[1].split()) == r"gemm M=1 N=2 K=3 1 [/b]:smile:\x1b[2J?"
    assert "lines 2, 3: M: '[red]' is not a whole number" in output


@pytest.mark.slow
def test_a_script_runs_with_its_arguments_and_neighbours(tmp_path):
    (tmp_path / "sizes.py").write_text("K = 5")
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch, sizes\n"
        "if __name__ == '__main__':\n"
        "    print('training', sys.argv[1:])\n"
        "    for _ in range(int(sys.argv[2])):\n"
        "        torch.ones(2, sizes.K) @ torch.ones(sizes.K, 3)\n"
        "    sys.exit(0)\n"
    )
    out = tmp_path / "new" / "shapes.json"
    result = run("--capture", script, "--json", "--out", out, "--", "--steps", "4")
    [listed] = json.loads(result.stdout)["shapes"]
    assert (listed["M"], listed["N"], listed["K"], listed["count"]) == (2, 3, 5, 4)
    assert read_shapes(out).to_json()["shapes"] == [listed]
    assert "training ['--steps', '4']" in result.stderr
    assert result.stderr.endswith("heavy: set()\n")


@pytest.mark.slow
def test_a_failing_script_is_an_error(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("raise SystemExit(7)")
    with pytest.raises(InputError, match="exit status 7"):
        invoke("--capture", script)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("missing.csv", "cannot read the shape list"),
        ("--capture missing.py", "no such script"),
        ("a.py", "add --capture"),
        ("a.txt a.txt", "single list"),
        ("--capture a.py --model x", "not a script"),
        ("--capture a.py --python ./missing", "cannot start"),
        ("a.txt --out a.txt", "the input"),
        ("--capture a.py --out a.txt/shapes.json", "cannot write"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, args, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("a.py", "a.txt"):
        (tmp_path / name).write_text("M=1")
    with pytest.raises(InputError, match=expected):
        invoke(*args.split())
