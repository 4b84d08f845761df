import pytest

from tunecamp.report.names import brief, brief_sizes
from tunecamp.shapes import Shape

CONV = "N=1,C=8,H=9,W=9,K=8,R=3,S=3"


@pytest.mark.parametrize(
    ("key", "kept"),
    [
        (f"{CONV},sh=1,sw=2,ph=1,pw=0,dh=1,dw=1", f"{CONV},sw=2,ph=1"),
        (f"{CONV},groups=2", f"{CONV},groups=2"),
        ("M=1,N=1,K=1", "M=1,N=1,K=1"),
        ("rows=4,sh=1", "rows=4,sh=1"),
    ],
)
def test_only_the_sizes_that_an_operator_fills_in_are_left_out(key, kept):
    assert brief_sizes(Shape.parse(key)) == kept.replace(",", " ")


def test_only_the_defaults_of_a_known_operator_are_left_out_of_a_name():
    whole = "conv shapes[N=1,C=2,H=3,W=3,K=4,R=1,S=1,sh=2,sw=1,ph=0,pw=0,dh=1,dw=1] fp16"
    assert brief(whole) == "conv shapes[N=1,C=2,H=3,W=3,K=4,R=1,S=1,sh=2] fp16"
    for name in ("shapes[n=1,sh=1]", "shapes[N=1,N=2]", "M_LEQ_64"):
        assert brief(name) == name
