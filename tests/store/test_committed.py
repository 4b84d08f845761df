"""The records in the repository are the fixtures of their format: every release must open them."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tunecamp.campaign.audit import audit_with_records
from tunecamp.campaign.results import Results
from tunecamp.render.markdown import to_markdown
from tunecamp.report.sections import Report
from tunecamp.shapes import ConvShape
from tunecamp.store.records import Records
from tunecamp.tables import read_tables
from tunecamp.tables.audit import read_manifest
from tunecamp_kernels import configs, router
from tunecamp_kernels.conv.layer import Layer
from tunecamp_kernels.device import Device

pytestmark = pytest.mark.slow

RECORDS = Path(__file__).parents[2] / "records"
FORMATS = {"conv": 1, "sm90": 2}
COUNTS = {"conv": "118 tuned and 40 inherited", "sm90": "192 tuned and 83 inherited"}


@pytest.mark.parametrize("name", FORMATS)
def test_committed_records_open_whole_and_give_their_tables(name):
    folder = RECORDS / name
    assert json.loads((folder / "campaign.json").read_bytes())["format"] == FORMATS[name]
    committed = [path for path in folder.rglob("*") if path.stem != "report"]
    assert sum(path.stat().st_size for path in committed) < 5_000_000
    records, shipped = Records(folder), read_tables(folder / "tables")
    assert len(records.measurements.rows(())) == len(
        pd.read_parquet(folder / "measurements.parquet")
    )
    results = Results(records)
    assert results.emitted().files == shipped.files
    support = audit_with_records(
        shipped, results.donor, records, read_manifest(results.manifest_path)
    )
    assert support.audit.ok and support.supported == support.audit.total.tuned > 0
    assert len(results.state.confirming) == 2
    text = to_markdown(Report(results).document)
    assert "flatters" in text and COUNTS[name] in text


def test_conv2d_ships_the_tables_that_the_reference_campaign_gives():
    shipped = read_tables(configs.SHIPPED / "sm_90")
    assert shipped.files == Results(Records(RECORDS / "sm90")).emitted().files


@pytest.mark.filterwarnings("error")
def test_on_hopper_a_reference_shape_runs_its_shipped_pin():
    shape, found = ConvShape(1, 64, 56, 56, 64, 3, 3, ph=1, pw=1), configs.load(None, "sm_90")
    table = json.loads(
        (RECORDS / "sm90/tables/sm_90/triton/conv/conv_3x3_nhwc/DEFAULT.json").read_bytes()
    )
    route, [config] = router.choose(
        Layer.of(shape, "nhwc"), "fp16", found, Device("cuda", 90, 132, 232_448)
    )
    assert (route, config) == ("nhwc", table["shapes"][shape.key])
