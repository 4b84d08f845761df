"""Whole campaigns on the stand-in AMD card. Every time here is simulated."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from devices.amd_card import VARIABLE, Card
from support import PLUGINS, tunecamp, write_campaign
from tunecamp.campaign.results import Results
from tunecamp.jobs import CONFIRM_STAGES, SWEEP_STAGES
from tunecamp.judge.noise import NoiseFloor
from tunecamp.shapes import ConvShape
from tunecamp.store.records import Records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
    ),
]

PORTABLE = Path(__file__).parents[2] / "campaigns/donors/portable/triton/conv"
PLAIN = ConvShape(1, 16, 5, 5, 16, 3, 3, ph=1, pw=1)
PACKED = "N=1,C=16,H=4,W=4,CB=64"
SHAPES = {
    "conv_1x1": ConvShape(1, 32, 5, 5, 16, 1, 1),
    "conv_general": ConvShape(1, 16, 6, 6, 16, 2, 2, sh=2, sw=2),
    "conv_depthwise_nhwc": ConvShape(1, 16, 5, 5, 16, 3, 3, groups=16),
    "conv_depthwise_nchw": ConvShape(1, 16, 5, 5, 16, 3, 3, groups=16),
    "conv_grouped_nhwc": ConvShape(1, 8, 3, 3, 8, 1, 1, groups=2),
    "conv_grouped_nchw": ConvShape(1, 8, 3, 3, 8, 1, 1, groups=2),
}
FAMILIES = sorted(path.name for path in PORTABLE.iterdir() if path.name != "conv_3x3_nchw")


def run(folder, card, path):
    done = tunecamp(folder, "run", path, env=card.environment())
    assert done.returncode == 0, done.stdout + done.stderr
    return Records(folder / "records/trial"), " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("arch", "families"), [("gfx1101", FAMILIES[::2]), ("gfx942", FAMILIES[1::2])]
)
def test_the_bundled_kernels_are_tuned_from_binaries_compiled_ahead(tmp_path, arch, families):
    """On this card a kernel is faster with more warps. The two cards share the families out."""
    tables, more = (
        {},
        'dtypes = ["fp16"]\n[timing]\nrounds = 2\n[rule]\ncontrols = 4\nrepeats = 2\n',
    )
    for family in families:
        config = json.loads((PORTABLE / family / "DEFAULT.json").read_text())["any"]
        config["num_warps"] = 2
        if family != "conv_prepack":  # Small tiles compile sooner, but that family skips them.
            config |= {name: 16 for name in config if name.startswith("BLOCK")}
        key = PACKED if family == "conv_prepack" else SHAPES.get(family, PLAIN).shape.key
        tables[family] = {"shapes": {key: config}}
        space = config | {"num_warps": [2, 4]}
        more += f"[[space.{family}]]\n"
        more += "".join(f"{name} = {json.dumps(value)}\n" for name, value in space.items())
    path = write_campaign(tmp_path, "tunecamp_kernels", tables, more)

    records, _ = run(tmp_path, Card(str(tmp_path), arch), path)

    verdicts = Results(records).verdicts
    outcome = {v.entry.family: (v.reason, v.config["num_warps"]) for v in verdicts}
    assert outcome == dict.fromkeys(families, ("confirmed", 4))
    identity, instrument = records.state.tuning.identity, records.state.tuning.instrument
    assert (identity.arch, identity.backend, instrument.mode) == (arch, "hip", "spin")
    assert "simulated" in identity.device
    rows = records.measurements.rows([*SWEEP_STAGES, *CONFIRM_STAGES])
    assert {(row.status, row.compiled) for row in rows} == {("ok", 0)}
    assert len(list((records.folder / "tables" / arch).rglob("DEFAULT.json"))) == len(families)


GAINS = {
    "clear": [(160, 160), (200, 150), (170, 190)],
    "reversed": [(160, 60), (200, 80), (150, 35)],
    "slower": [(97, 97), (95, 120), (92, 92), (99, 99)],
    "equal": [(100, 100)],
}
"""The candidate's true gain in percent, on the stack that tunes and on the other."""


def test_the_founding_campaigns_hardships_end_in_a_table_with_no_slower_entry(tmp_path):
    """The two stacks differ only in the HIP runtime that they load, and there are no sensors."""
    hardships = {
        "crashes": ("_int_mm",),
        "miopen_fails": True,
        "false_spans": 0.04,
        "graph_noise": 0.06,
        "idle_modes_ms": (27.9, 57.0),
    }
    card, newer = (Card(str(tmp_path), hip=hip, **hardships) for hip in ((7, 1, 1), (7, 2, 1)))
    kinds = {f"M=32,main={a},other={b}": kind for kind, pairs in GAINS.items() for a, b in pairs}
    other_card = json.dumps(newer.environment()[VARIABLE])
    more = (
        "[timing]\npatience_s = 0.3\nrounds = 4\nmax_rounds = 8\ntorch_shapes = 0\n"
        f'[stacks.other]\nenv = {{ STACK = "other", {VARIABLE} = {other_card} }}\n'
    )
    tables = {"stated": {"shapes": {key: {"CANDIDATE": 0} for key in kinds}}}
    path = write_campaign(tmp_path, PLUGINS / "stated_times.py", tables, more)

    records, said = run(tmp_path, card, path)

    verdicts = {kind: [] for kind in GAINS}
    for verdict in Results(records).verdicts:
        verdicts[kinds[verdict.entry.key]].append((verdict.config["CANDIDATE"], verdict.reason))
    assert verdicts.pop("clear") == [(1, "confirmed")] * 3
    assert verdicts.pop("reversed") == [(0, "regresses_on_other_stack")] * 3
    assert {candidate for each in verdicts.values() for candidate, _ in each} == {0}

    stacks, rows = records.state.stacks, records.measurements.rows(())
    assert [stack.identity.runtime for stack in stacks.values()] == ["HIP 7.1.1", "HIP 7.2.1"]
    for stack in stacks.values():
        assert NoiseFloor(rows).of(stack.setup).p95 == pytest.approx(1.15, abs=0.05)
        assert list(stack.instrument.failed_probes) == ["int8"]
        assert stack.instrument.peak_flops == pytest.approx({"fp16": 5e13}, rel=0.01)
    assert {round(row.baseline_us / 1e3, 1) for row in rows} == {27.9, 57.0}
    assert {row.other_processes for row in rows} == {None}
    assert {row.status for row in rows} == {"ok", "disturbed"}
    assert min(min(row.samples_us) for row in rows) > 50
    assert "could not measure the peak rate for int8" in said
    assert "second idle mode" in said
