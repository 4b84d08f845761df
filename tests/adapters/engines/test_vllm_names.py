"""The names of vLLM's tables, against the source and the tables in its wheel."""

import ast
import re
import subprocess
import sys
import zipfile

import pytest

from tunecamp.tables.naming import parse_name, renamed

# The names under which AMD sells the cards of each PCI device id.
CARDS = {
    "0x74a0": ["AMD Instinct MI300A"],
    "0x74a1": ["AMD Instinct MI300X", "AMD Instinct MI300X OAM"],
    "0x74b5": ["AMD Instinct MI300X VF"],
    "0x74a2": ["AMD Instinct MI308X"],
    "0x74a5": ["AMD Instinct MI325X", "AMD Instinct MI325 OAM"],
    "0x74b9": ["AMD Instinct MI325X VF"],
    "0x74a9": ["AMD Instinct MI300X HF"],
    "0x74bd": ["AMD Instinct MI300X HF"],
    "0x744c": ["AMD Radeon RX 7900 XTX", "Radeon RX 7900 XT", "AMD Radeon RX 7900 GRE"],
    "0x150e": ["AMD Radeon 890M Graphics", "AMD Radeon 880M Graphics"],
    "0x1586": ["Radeon 8060S Graphics", "AMD Radeon 8050S Graphics"],
    "0x7550": ["AMD Radeon RX 9070 XT", "AMD Radeon RX 9070", "AMD Radeon RX 9070 GRE"],
    "0x7551": ["AMD Radeon AI PRO R9700", "AMD Radeon AI Pro R9600D"],
}
ASK_VLLM = """
import sys
from tunecamp_engines import ENGINES
from tunecamp_engines.engine import Gpu
engine = ENGINES["vllm"](Gpu(), False)
with engine.naming(sys.argv[1]):
    print(engine.moe.get_config_file_name(8, 64, None))
"""


@pytest.fixture(scope="module")
def wheel(wheels):
    with zipfile.ZipFile(next(wheels.glob("vllm-*.whl"))) as archive:
        yield archive


def test_every_card_that_vllm_names_by_its_pci_id_gets_that_name(wheel):
    source = wheel.read("vllm/platforms/rocm.py").decode()
    theirs = ast.literal_eval(re.search(r"_ROCM_DEVICE_ID_NAME_MAP.*?= (\{.*?\})", source, re.S)[1])
    table = parse_name("E=8,N=64,device_name=Old.json")
    ours = {id: {renamed(table, "gfx", card, None).arch for card in CARDS[id]} for id in CARDS}
    assert ours == {id: {name} for id, name in theirs.items()}


def test_vllms_own_down_tables_are_read_as_its_own_and_keep_their_names(wheel):
    paths = [path for path in wheel.namelist() if path.endswith("_down.json")]
    assert paths
    for path in paths:
        name = parse_name(path)
        assert (name.format, name.family.endswith("-down")) == ("vllm", True)
        assert path.endswith("/" + renamed(name, "sm_90", "NVIDIA H200", "3.7.1").path)


@pytest.mark.slow
def test_a_card_that_is_not_there_is_named_as_vllm_would_name_it(with_engines, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", with_engines["PYTHONPATH"])
    said = subprocess.check_output([sys.executable, "-c", ASK_VLLM, "AMD Instinct MI300X VF"])
    assert said.split()[-1] == b"E=8,N=64,device_name=AMD_Instinct_MI300X.json"
