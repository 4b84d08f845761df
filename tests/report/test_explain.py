"""Look-ups of shapes that the campaign never measured, in the committed records."""

from pathlib import Path

import pytest

from tunecamp.campaign.results import Results
from tunecamp.report.explain import explain_shape
from tunecamp.store.records import Records

pytestmark = pytest.mark.slow

PINNED = "N=1,C=64,H=56,W=56,K=64,R=3,S=3,sh=1,sw=1,ph=1,pw=1,dh=1,dw=1"


def test_a_grouped_layer_is_not_served_by_the_pin_of_its_ungrouped_twin():
    results = Results(Records(Path(__file__).parents[2] / "records" / "conv"))

    def entries(key):
        return {each["entry"] for each in explain_shape(results, "conv_3x3_nhwc", key, None)}

    assert entries(PINNED) == {f"shapes[{PINNED}]"}
    assert entries(f"{PINNED},groups=2") == {"M_LEQ_4096"}
