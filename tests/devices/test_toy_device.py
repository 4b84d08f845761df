"""A new kind of device is one added folder. The toy device's times are simulated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import tunecamp
from support import CPU_FAULTS, answer, write_campaign, write_plugin

pytestmark = pytest.mark.slow

KERNEL = """
from tunecamp.devices.toy.device import spend

class Toy(Double):
    space = {"US": [100, 50, 80], "FAULT": "none"}

    def launch(self, problem, tensors, config):
        super().launch(problem, tensors, config)
        spend(config["US"])

FAMILIES = [Toy()]
"""
HAS_VENDOR = bool(torch.version.cuda or torch.version.hip)
BY_INDEX = pytest.mark.skipif(HAS_VENDOR, reason="an index names a GPU of this torch's vendor")


@pytest.mark.parametrize(
    ("device", "env"),
    [
        ("toy", {}),
        pytest.param("0", {"TOY_BY_INDEX": "1"}, marks=BY_INDEX),
    ],
)
def test_an_added_folder_runs_a_whole_campaign(tmp_path, device, env):
    package = shutil.copytree(Path(tunecamp.__file__).parent, tmp_path / "site/tunecamp")
    shutil.copytree(Path(__file__).with_name("toy"), package / "devices/toy")
    write_plugin(tmp_path / "kernel.py", CPU_FAULTS + KERNEL)
    tables = {"double": {"shapes": {"M=8": {"US": 100, "FAULT": "none"}}}}
    path = write_campaign(tmp_path, "kernel.py", tables, "[rule]\ncontrols = 4\n")

    env = {**env, "PYTHONPATH": str(package.parent)}
    result = answer(tmp_path, "run", path, "--device", device, env=env)

    assert (result["tuned"], result["audit"]["ok"]) == (1, True)
    (table,) = (tmp_path / result["tables"]).rglob("DEFAULT.json")
    assert "toy1" in table.parts
    assert json.loads(table.read_text())["shapes"]["M=8"]["US"] == 50
    rows = pd.read_parquet(tmp_path / "records/trial/measurements.parquet")
    confirming = rows[rows.stage == "confirm"]
    assert set(zip(confirming["mode"], confirming.time_us.round(), strict=True)) == {("graph", 50)}
    assert "Toy (simulated times)" in (tmp_path / "records/trial/report.md").read_text()
