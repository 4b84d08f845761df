"""MIOpenDriver, rocMLIR and Composable Kernel lines, and shape keys."""

import pytest

from tunecamp.errors import InputError
from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.lists import Listed

FWD, DATA, WEIGHT = "conv_fwd", "conv_bwd_data", "conv_bwd_weight"
# No two sizes are equal where a swap could hide.
FLAGS = "-n 8 -c 12 -H 30 -W 40 -k 16 -y 5 -x 7 -p 2 -q 3 -u 3 -v 2 -l 1 -j 2 -g 4"
CONV = ConvShape(8, 12, 30, 40, 16, 5, 7, sh=3, sw=2, ph=2, pw=3, dh=1, dw=2, groups=4).shape
CK_SIZES = "2 4 8 4 3 5 7 30 40 3 2 1 2 2 3 2 3"
DRIVER = f"./bin/MIOpenDriver convfp16 {FLAGS}"


@pytest.mark.parametrize(
    "line",
    [
        f"{DRIVER} -F 1 -t 1",
        f"MIOpen(HIP): Command [LogCmdConvolution] {DRIVER} -F 1",
        f"4711 MIOpen(OpenCL) 12.5: Command [LogCmdFindConvolution] {DRIVER} --forw 1",
        f"[2025-01-01 10:00] \x1b[32m{DRIVER} -F 1\x1b[0m",
        f"miopenConvolutionForward: {DRIVER}",
        f'"C:\\Program Files\\MIOpenDriver.exe" convfp16 {FLAGS} -F 1',
        f"{DRIVER} \\\n   -F 1 > out.txt 2>&1",
        f"{DRIVER} -F 1 -# 0 --dilation_d 0 -b 1  # the first layer",
        f"{DRIVER} -F 2 -F 1",
        f"MIOpen: Command [LogCmdConvolution] {DRIVER} -m conv -F 1 -t 1 -M 1 -S 137",
        f"{DRIVER} -& 3 --use_hip_graph 1 -N 1 --gpubuffer_check 2 -F 1 &",
        f'name,command,ms\nfirst,"{DRIVER} -F 1",0.5',
        f"$DRIVER convfp16 {FLAGS} -F 1 -I NCHW",
        f"convfp16 {FLAGS} -F 1 --iter 100",
        f"convfp16 -F 1 -f GNC01 -I NGC01 -O NGC01 {FLAGS}",
        f"gfx942:sramecc+\t304\tconvfp16 -F 1 -f NCHW -I NCHW -O NCHW {FLAGS}\tv2:64,64\t81.5",
        f"./bin/ckProfiler grouped_conv_fwd 1 3 0 1 1 0 1 {CK_SIZES}",
        f"grouped_conv_fwd 1 3 1 1 0 1 {CK_SIZES}",
        f"grouped_conv_fwd_tile 1 3 0 1 1 0 1 {CK_SIZES} --instance 12",
        f"ckProfiler conv_fwd 1 0 1 1 0 1 {CK_SIZES} --list-instances",
        f"{CONV.key} fp16 nchw",
        f"op {' '.join(CONV)} dtype layout\n{FWD} {' '.join(map(str, CONV.values()))} fp16 nchw",
    ],
)
def test_every_spelling_of_one_convolution(read, line):
    assert read(line).shapes == [Listed(FWD, CONV, "fp16", "nchw")]


def test_the_driver_has_defaults(read):
    [listed] = read("MIOpenDriver conv -c 4 -g 0 -F 1").shapes
    assert listed == Listed(FWD, ConvShape(100, 4, 32, 32, 32, 3, 3).shape, "fp32", "nchw")


@pytest.mark.parametrize(
    ("line", "ops"),
    [
        (DRIVER, [FWD, DATA, WEIGHT]),
        (f"{DRIVER} -F 0", [FWD, DATA, WEIGHT]),
        (f"{DRIVER} -F 2", [DATA]),
        (f"{DRIVER} -F 5", [FWD, WEIGHT]),
        (f"{DRIVER} -F 6", [DATA, WEIGHT]),
        (f"miopenConvolutionBackwardData: {DRIVER}", [DATA]),
        (f"miopenFindConvolutionBackwardWeightsAlgorithm: {DRIVER}", [WEIGHT]),
        (f"convint8 {FLAGS}", [FWD]),
    ],
)
def test_directions(read, line, ops):
    assert [listed.op for listed in read(line).shapes] == ops


@pytest.mark.parametrize(
    ("flags", "padding"),
    [
        ("-z valid", (0, 0)),
        ("-z same", (2, 1)),
        ("-z same -u 2 -v 2", (1, 1)),
        ("-z same -l 2", (7, 7)),
    ],
)
def test_pad_mode_replaces_the_padding_as_in_the_driver(read, flags, padding):
    [listed] = read(f"MIOpenDriver conv -H 8 -W 9 -y 5 -x 4 -p 7 -q 7 -F 1 {flags}").shapes
    assert (listed.shape.ph, listed.shape.pw) == padding


def test_bare_flags_leave_open_what_miopen_and_rocmlir_disagree_on(read):
    assert read(f"{FLAGS} -F 1").shapes == [Listed(FWD, CONV)]
    assert read(f"conv {FLAGS} -F 1").shapes == [Listed(FWD, CONV, "fp32")]
    assert read(f"conv {FLAGS} -F 1", format="miopen").shapes[0].layout == "nchw"
    with pytest.raises(InputError, match="rocMLIR has no default for -g"):
        read(FLAGS.removesuffix("-g 4"), format="rocmlir")


def test_counts_add_up_and_order_is_kept(read):
    found = read(f"{DRIVER} -F 4\n  25 {DRIVER} -F 1\n{DRIVER} -F 5\n")
    assert [(listed.op, listed.count) for listed in found.shapes] == [(WEIGHT, 2), (FWD, 26)]


def test_problems_that_differ_in_one_respect_stay_apart(read):
    base = "-n 1 -c 8 -H 28 -W 28 -k 8 -p 1 -q 1 -u 2 -v 2 -F 2"
    changes = ["", "-W 27", "-g 2", "-F 4", "-I NHWC -f NHWC -O NHWC"]
    lines = [f"MIOpenDriver conv {base} {change}" for change in changes]
    found = read("\n".join([*lines, f"MIOpenDriver convbfp16 {base}"]))
    assert [listed.count for listed in found.shapes] == [1] * 6


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{DRIVER} -m trans", "transposed"),
        (f"{DRIVER} --spatial_dim 3", "2-D"),
        (f"{DRIVER} --out_layout NHWC", "neither all NCHW nor all NHWC"),
        (f"{DRIVER} -Z 1 -L 4", "vectorised"),
        (f"{DRIVER} -U fp8", "cast"),
        (f"{DRIVER} -r 1", "zero padding"),
        (f"{DRIVER} -F 9", "-F is 9"),
        (f"{DRIVER} -z causal", "--pad_mode"),
        (f"{DRIVER} -n eight", "'eight'"),
        (f"{DRIVER} -g 5", "groups do not divide"),
        (f"{DRIVER} -y 99", "larger than the padded input"),
        (f"{DRIVER} --depth 3", "'--depth'"),
        (f"{DRIVER} -t", "cut short"),
        (f"{DRIVER} " + "-t 1 " * 2000, "longer than"),
        ("./bin/MIOpenDriver conv", "no sizes"),
        ("./bin/MIOpenDriver bnorm -n 32 -c 64 -m 1", "'bnorm'"),
        (f"convfp8_bf8 {FLAGS}", "'convfp8_bf8'"),
        (" 64 -c 64 -H 56 -m conv -g 1 -F 4", "damaged"),
        ("MIOpen(HIP): Info [Handle] stream: 0", "not a convolution"),
        (f"-f N01GC -I N01GC -O N01GC {FLAGS}", "filter 'N01GC'"),
        ("-t f16 -m 1 -n 2 -k 3", "needs -g"),
        ("-t f64 -g 1 -m 1 -n 2 -k 3", "'f64'"),
        ("-t f16 -out_datatype f32 -g 1 -m 1 -n 2 -k 3", "'f32' output"),
        ("-t f16 -transA true -transO true -g 1 -m 1 -n 2 -k 3", "transposed output"),
        ("-t f16 -transQ false -g 1 -seq_len_q 8", "'-transQ'"),
        ("-t f16 -g 1 -m 0 -n 2 -k 3", "M is 0"),
        (f"grouped_conv_fwd 6 1 0 1 1 0 1 {CK_SIZES}", "dtype 6"),
        (f"grouped_conv_fwd 1 1 0 1 1 0 1 {CK_SIZES[:-1]}0", "two sides"),
        (f"grouped_conv_fwd 1 1 {CK_SIZES}", "19 arguments"),
        ("grouped_conv_fwd 1 1 0 1 1 0 1 3" + " 1" * 22, "3-D"),
        ("ckProfiler softmax 1 1", "'softmax'"),
        ("M=1,M=2", "given twice"),
        ("M=-1", "M is -1"),
        ("M=1,count=2", "cannot be named 'count'"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_line_without_an_exact_equivalent_is_skipped(reason, line, expected):
    assert expected in reason(line)


def test_rocmlir_gemms(read):
    found = read(
        "  # bert\n"
        "-t i8 -out_datatype i32 -transA false -transB TRUE -g 12 -m 384 -n 128 -k 64\n"
        "-k 3 -n 2 -m 1 -g 1\n"
        "-t bf16 -transA 1 -g 1 -m 1 -n 2 -k 3 -perf_config v2:1,2\n"
    )
    small = Shape(M=1, N=2, K=3)
    assert found.shapes == [
        Listed("gemm", Shape(M=384, N=128, K=64, B=12), "int8", "nt"),
        Listed("gemm", small),
        Listed("gemm", small, "bf16", "tn"),
        Listed("gemm", small, "bf16", "tt"),
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"grouped_conv_fwd 3 0 0 1 1 0 1 {CK_SIZES}", Listed(FWD, CONV, "int8", "gnhwc")),
        (f"grouped_conv_bwd_data 2 1 1 1 0 1 {CK_SIZES}", Listed(DATA, CONV, "bf16", "nhwc")),
        (f"grouped_conv_bwd_data 0 1 1 1 0 1 {CK_SIZES} -1", Listed(DATA, CONV, "fp32", "nhwc")),
        (f"ckProfiler conv_bwd_data 3 1 1 1 0 1 {CK_SIZES}", Listed(DATA, CONV, "int8", "nhwc")),
        (
            f"layer1|grouped_conv_bwd_weight 5 2 1 1 0 1 {CK_SIZES} all",
            Listed(WEIGHT, CONV, "bf16", "nhwc"),
        ),
        (
            "grouped_conv_fwd 1 0 0 1 1 0 1 1 1 8 16 12 3 50 2 1 1 1",
            Listed(FWD, ConvShape(8, 12, 1, 50, 16, 1, 3, sw=2, pw=1).shape, "fp16", "nhwc"),
        ),
        (
            "ckProfiler gemm_universal 2 1 1 1 0 1 64 32 16 -1 -1 -1 1",
            Listed("gemm", Shape(M=64, N=32, K=16), "bf16", "nt"),
        ),
        (
            "batched_gemm 1 2 1 1 0 1 64 32 16 -1 -1 -1 -1 -1 -1 8",
            Listed("gemm", Shape(M=64, N=32, K=16, B=8), "fp16", "tn"),
        ),
    ],
)
def test_each_profiler_operation_has_its_own_codes(read, line, expected):
    assert read(line).shapes == [expected]


def test_keys_keep_their_own_names_and_order(read):
    found = read('cols=8, rows=4 bf16  # norm\n"N=1,C=64,H=56,W=56,CB=64",\nrows=4 cols=8 bf16')
    assert [(s.op, s.shape.key, s.dtype, s.count) for s in found.shapes] == [
        (None, "cols=8,rows=4", "bf16", 2),
        (None, "N=1,C=64,H=56,W=56,CB=64", None, 1),
    ]


def test_a_list_with_nothing_usable_is_an_error_that_gives_the_reasons(read):
    with pytest.raises(InputError, match=r"no usable shape(.|\n)*line 2: .*'01NGC'") as caught:
        read(f"# layouts\n-f NGC01 -I 01NGC -O NGC01 {FLAGS}\n")
    assert caught.value.exit_code == 2
