"""The shape lists of a comparison."""

from types import SimpleNamespace

from tunecamp.compare.plan import PlannedShape, read_lists
from tunecamp.shapes import ConvShape


def test_what_a_shape_reader_assumed_is_kept(tmp_path):
    (tmp_path / "net.csv").write_text("N,C,H,W,K,R,S\n1,2,8,8,4,3,3\n")
    listed, skipped, notes = read_lists([tmp_path / "net.csv"])
    assert (len(listed), skipped) == (1, [])
    assert notes == ["net.csv: No column gives the padding, so it is 0."]


def test_backward_passes_count_only_in_a_list_of_nothing_else(tmp_path):
    (tmp_path / "step").write_text("MIOpenDriver conv -n 1\n")
    (tmp_path / "wgrad").write_text("MIOpenDriver conv -n 3 -F 4\n")
    listed, skipped, _ = read_lists([tmp_path / "step", tmp_path / "wgrad"])
    assert [(each.op, each.shape.N) for each in listed] == [("conv_fwd", 1), ("conv_bwd_weight", 3)]
    assert skipped == ["step: 2 of its shapes are backward passes"]


def test_a_convolutions_fields_have_its_output_sizes_and_the_familys_own_m():
    shape = ConvShape(N=2, C=4, H=8, W=9, K=4, R=3, S=3).shape
    case = SimpleNamespace(shape=shape, m=8, dtype="fp16", layout=None)
    planned = PlannedShape("name", None, {"baseline": SimpleNamespace(case=case, family="tiled")})
    derived = {"groups": 1, "P": 6, "Q": 7, "M": 8}
    assert planned.fields == {**shape, **derived, "dtype": "fp16", "family": "tiled"}
