"""Each parser reads back what an independent writer wrote, and damage never crashes one."""

import csv
import io
import json
from dataclasses import asdict, replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.listed import CONV_OPS, gather
from tunecamp.shapes.lists import Listed

few = settings(max_examples=40)
small = st.integers(1, 4)
large = st.integers(1, 100_000)
dtypes = st.sampled_from(["fp32", "fp16", "bf16", "int8"])
layouts = st.sampled_from(["nchw", "nhwc"])
gemm_layouts = st.sampled_from(["nn", "nt", "tn", "tt"])


@st.composite
def convs(draw):
    groups, image, pad = draw(small), st.integers(13, 3000), st.integers(0, 3)
    n, c, k = draw(large), draw(large) * groups, draw(large) * groups
    h, w, r, s, sh, sw, ph, pw, dh, dw = map(
        draw, (image, image, small, small, small, small, pad, pad, small, small)
    )
    return ConvShape(n, c, h, w, k, r, s, sh, sw, ph, pw, dh, dw, groups)


gemms = st.builds(Shape, M=large, N=large, K=large, B=st.integers(2, 99))
own_shapes = st.dictionaries(st.sampled_from(["M", "N", "K", "rows", "d_0"]), large, min_size=1)


@few
@given(convs(), dtypes, layouts, st.integers(1, 7), st.booleans(), st.data())
def test_driver_flags_in_any_order(read, conv, dtype, layout, mask, long, data):
    names = (
        "--batchsize --in_channels --in_h --in_w --out_channels --fil_h --fil_w --conv_stride_h "
        "--conv_stride_w --pad_h --pad_w --dilation_h --dilation_w --group_count --forw "
        "--in_layout --fil_layout --out_layout"
        if long
        else "-n -c -H -W -k -y -x -u -v -p -q -l -j -g -F -I -f -O"
    )
    values = [*asdict(conv).values(), mask, *[layout.upper()] * 3]
    pairs = [f"{flag} {value}" for flag, value in zip(names.split(), values, strict=True)]
    word = {"fp32": "conv", "bf16": "convbfp16"}.get(dtype, f"conv{dtype}")
    found = read(" ".join([word, *data.draw(st.permutations(pairs))]))
    ops = [op for op, bit in zip(CONV_OPS, (1, 2, 4), strict=True) if mask & bit]
    assert found.shapes == [Listed(op, conv.shape, dtype, layout) for op in ops]


@few
@given(gemms, gemm_layouts, st.data())
def test_rocmlir_gemm_flags_in_any_order(read, shape, layout, data):
    pairs = [f"-m {shape.M}", f"-n {shape.N}", f"-k {shape.K}", f"-g {shape.B}", "-t f16"]
    pairs += [f"-transA {layout[0] == 't'}", f"-transB {layout[1] == 't'}"]
    found = read(" ".join(data.draw(st.permutations(pairs))))
    assert found.shapes == [Listed("gemm", shape, "fp16", layout)]


@few
@given(convs(), st.sampled_from(["1 1 0 0 1 0 1", "1 1 0 1 0 1"]))
def test_profiler_arguments(read, c, control):
    sizes = [c.groups, c.N, c.K // c.groups, c.C // c.groups, c.R, c.S, c.H, c.W, c.sh, c.sw]
    sizes += [c.dh, c.dw, c.ph, c.pw, c.ph, c.pw]
    found = read(f"grouped_conv_fwd {control} 2 {' '.join(map(str, sizes))}")
    assert found.shapes == [Listed("conv_fwd", c.shape, "fp16", "nhwc")]


@few
@given(st.lists(own_shapes.map(Shape), min_size=1, max_size=5))
def test_keys_are_distinct_and_counted(read, shapes):
    found = read("\n".join(shape.key for shape in shapes))
    assert [(s.shape, s.count) for s in found.shapes] == [
        (shape, shapes.count(shape)) for shape in dict.fromkeys(shapes)
    ]


@few
@given(
    convs(),
    st.text("ab ,;|\"'é\n", max_size=8).map(lambda text: f"x{text}x"),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.data(),
)
def test_csv_in_any_column_order_and_dialect(read, conv, label, separator, encoding, data):
    row = {**asdict(conv), "label": label}
    text = io.StringIO()
    writer = csv.DictWriter(text, data.draw(st.permutations(list(row))), delimiter=separator)
    writer.writeheader()
    writer.writerow(row)
    found = read(text.getvalue().encode(encoding))
    assert found.shapes == [Listed("conv_fwd", conv.shape, label=label)]


listed = st.one_of(
    st.builds(
        Listed,
        st.sampled_from(CONV_OPS),
        convs().map(lambda conv: conv.shape),
        st.none() | dtypes,
        st.none() | layouts,
    ),
    st.builds(Listed, st.just("gemm"), gemms, st.none() | dtypes, st.none() | gemm_layouts),
    st.builds(Listed, st.none(), own_shapes.map(Shape), st.none() | dtypes),
)


@few
@given(st.lists(listed, min_size=1, max_size=4), large, st.sampled_from([None, '{"[\\']))
def test_our_own_json_reads_back(read, entries, count, label):
    written = gather([replace(entry, count=count, label=label) for entry in entries], "")
    assert read(json.dumps(written.to_json(), indent=1)).shapes == written.shapes


SAMPLES = [
    "3 MIOpenDriver conv -n 8 -c 4 -u 2 -z same -F 1 -I NCHW\nconv -n 2 -g 1",
    "-t f16 -transA true -g 1 -m 4 -n 5 -k 6",
    "ckProfiler grouped_conv_fwd 1 1 0 1 1 0 1 2 1 8 4 3 3 3 9 9 1 1 1 1 1 1 1 1",
    "M=1,N=2 fp16 nn\nN=1,C=2,H=3,W=4,K=5,R=1,S=1",
    'name;C;H;W;K;kernel;stride;pad;count\n"a";1;9;9;1;3x3;1;same;1,0',
    '{"a": {"conv2d": [{"M": 1, "N": 2, "K": [3], "op": "gemm"}, "M=1"]}}',
]


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.data())
def test_damage_gives_valid_shapes_or_an_input_error(read, sample, data):
    start = data.draw(st.integers(0, len(sample)))
    end = start + data.draw(st.integers(0, 12))
    junk = data.draw(st.text("0-9 \n\\\"',;|=#{}[]x.e²\u0663", max_size=4))
    text = sample[:start] + junk + sample[end:]
    try:
        found = read(text)
    except InputError as error:
        assert "list" in error.cause and error.next_step
    else:
        assert all(1 <= skipped.line <= text.count("\n") + 1 for skipped in found.skipped)
        assert read(json.dumps(found.to_json())).shapes == found.shapes
