"""GEMM logs of hipBLASLt, rocBLAS and TunableOp, and fp8 in every format."""

import pytest

from tunecamp.shapes import Shape
from tunecamp.shapes.listed import Listed

# What `linear` asks of the library for 48 rows of 320 features, and 768 outputs.
LINEAR = Listed("gemm", Shape(M=48, N=768, K=320), "fp16", "nt")
TYPES = "--a_type f16_r --b_type f16_r --c_type f16_r --d_type f16_r --compute_type f32_r"
COMMAND = (
    "hipblaslt-bench --api_method c -m 768 -n 48 -k 320 --lda 320 --ldb 320  --alpha -1.000000 "
    f"--transA T --transB N --batch_count 1 --bias_vector {TYPES} --any_stride --rotating 0"
)
PROFILE = (
    "- { function: matmul, M: 768, N: 48, K: 320, lda: 320, transA: T, transB: N, batch_count: 1, "
    "a_type: f16_r, b_type: f16_r, d_type: f16_r, compute_type: c_f32_r, call_count: 1 }"
)
TRACE = (
    "[2025-02-28 11:24:46][HIPBLASLT][7][Trace][rocblaslt_matmul] A=0x10 "
    "Adesc=[type=R_16F rows=320 cols=768 ld=320] B=0x20 Bdesc=[type=R_16F rows=320 cols=48 ld=320] "
    "D=0x30 Ddesc=[type=R_16F rows=768 cols=48 ld=768] "
    "computeDesc=[computeType=COMPUTE_32F transA=OP_T transB=OP_N] alpha=1"
)
HEADER = "transA,transB,grouped_gemm,batch_count,m,n,k,lda,a_type,b_type,d_type,hipblaslt-Gflops,us"
ROW = "    T,N,0,1,768,48,320,320,f16_r,f16_r,f16_r,3774.9,6.25"
RESULTS = f"""hipBLASLt version: 1000
Query device success: there are 1 devices
-------------------------------
Is supported 2 / Total solutions: 2
[0]:{HEADER}
{ROW}
    --Solution index: 11
[1]:{HEADER}
{ROW}
Winner:
{HEADER}
{ROW}
"""


@pytest.mark.parametrize(
    "text",
    [
        COMMAND,
        f"[rank0]: LOG=1 ./build/{COMMAND} 2>&1 | tee log",
        "hipblaslt-bench --sizem 768 --sizen=48 -k 320 --transA T",
        PROFILE,
        f"[2025-02-28 11:24:46][HIPBLASLT][7][Api][rocblaslt_matmul] A=0x10\n{TRACE}",
        RESULTS,
        RESULTS.replace("]:", "]"),
        COMMAND.replace(" --trans", " \\\n    --trans"),
        f"{HEADER}\n{ROW}".replace(",", ";").replace(".", ","),
        "transA,transB,M,N,K,lda,d_type,hipblaslt-Gflops,us\nT,N,768,48,320,320,f16_r, 415.2, 10.",
        f"{TRACE}\n{COMMAND}\n{RESULTS}{PROFILE}",
        "./rocblas-bench -f gemm -r h --transposeA T --transposeB N -m 768 -n 48 -k 320",
        f"rocblas-bench -f gemm_ex --transposeA T -m 768 -n 48 -k 320 --ldc {TYPES}",
        "- { rocblas_function: \"rocblas_hgemm\", transA: 'T', M: 768, N: 48, K: 320 }",
        "Validator,PT_VERSION,2.9.0\nGemmTunableOp_Half_TN,tn_768_48_320,Gemm_Hipblaslt_1,0.006",
        "GemmAndBiasTunableOp_Half_TN,tn_768_48_320_ld_320_320_768",
        f"GemmTunableOp_Half_TN,tn_768_48_320_ld_320_320_768,Default,0.006,BLAS_PARAMS: {PROFILE}",
        '"GemmTunableOp_Half_TN";"tn_768_48_320";"Default";0,006',
    ],
)
def test_every_form_gives_the_row_major_product_once(read, text):
    found = read(text)
    assert (found.shapes, found.skipped) == ([LINEAR], [])
    assert "column-major" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"{COMMAND}\n{COMMAND}", 2),
        (f"     12 {COMMAND}", 12),
        (PROFILE.replace("call_count: 1", "call_count: 7"), 7),
        (f"{COMMAND}\n" * 3 + PROFILE.replace("call_count: 1", "call_count: 3"), 3),
        (RESULTS * 2, 2),
    ],
)
def test_calls_are_counted(read, text, count):
    assert [listed.count for listed in read(text).shapes] == [count]


@pytest.mark.parametrize(
    "text",
    [
        "GemmStridedBatchedTunableOp_BFloat16_NT,nt_8_4_2_B_6,Default,0.1",
        "GemmStridedBatchedTunableOp_BFloat16_NT,nt_8_4_2_B_6_ld_8_4_8",
        "hipblaslt-bench -m 8 -n 4 -k 2 --transB T --batch_count 6 -r bf16_r",
        "rocblas-bench -f gemm_strided_batched_ex -m 8 -n 4 -k 2 --transposeB T --batch_count 6 "
        + TYPES.replace("f16", "bf16"),
        "[Trace][rocblaslt_matmul] Adesc=[type=R_16BF rows=8 cols=2] Bdesc=[type=R_16BF] "
        "Ddesc=[type=R_16BF rows=8 cols=4 batch_count=6] computeDesc=[transA=OP_N transB=OP_T]",
    ],
)
def test_a_batch(read, text):
    assert read(text).shapes == [Listed("gemm", Shape(M=4, N=8, K=2, B=6), "bf16", "tn")]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{COMMAND} --grouped_gemm", "grouped"),
        (f"{COMMAND} -m 64", "grouped"),
        (COMMAND[:70], "cut short"),
        (PROFILE[:60], "cut short"),
        (COMMAND.replace("--b_type f16_r", "--b_type f8_r"), "two dtypes"),
        (COMMAND.replace("--d_type f16_r", "--d_type f32_r"), "'f32_r' output"),
        (COMMAND.replace("-m 768", "-m 0"), "is 0"),
        ("hipblaslt-bench --yaml problems.yaml", "no sizes"),
        ("rocblas-bench -f gemv -r f32_r -m 8 -n 4", "'gemv'"),
        ("GemmTunableOp_double_NN,nn_8_4_2,Default,0.1", "'double'"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_8_4_2", "complex"),
        ("GemmTunableOp_Half_NN,nn_8_4", "not the sizes"),
        ("ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_8_4_2", "two dtypes"),
    ],
)
def test_a_call_without_an_exact_equivalent_is_skipped(reason, line, expected):
    assert expected in reason(line, after=COMMAND)


CONV = "-n 1 -c 4 -H 8 -W 8 -k 4 -y 1 -x 1"
SCALED = "ScaledGemmTunableOp_{0}_{0}_{1}_TN,tn_8_4_2_ld_2_2_8_rw_1_bias_None"


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        (SCALED.format("Float8_e4m3fn", "BFloat16"), "float8_e4m3fn"),
        (SCALED.format("Float8_e5m2fnuz", "Float8_e4m3fnuz"), "float8_e5m2fnuz"),
        ("GemmTunableOp_tf32_NN,nn_8_4_2", "fp32"),
        (COMMAND.replace("_type f16_r", "_type f8_r", 2), "fp8"),
        (COMMAND.replace("_type f16_r", "_type bf8_r", 2), "float8_e5m2"),
        (COMMAND.replace("_type f16_r", "_type f8_fnuz_r", 2), "float8_e4m3fnuz"),
        (TRACE.replace("R_16F", "R_8F_E4M3_FNUZ", 2), "float8_e4m3fnuz"),
        (f"MIOpenDriver convfp8 {CONV} -F 1", "fp8"),
        (f"MIOpenDriver convbfp8 {CONV} -F 1", "float8_e5m2"),
        (f"convfp8_fp8 {CONV}", "fp8"),
        ("-t fp8 -out_datatype f32 -g 1 -m 1 -n 2 -k 3", "fp8"),
        ("-t f8E4M3FNUZ -g 1 -m 1 -n 2 -k 3", "float8_e4m3fnuz"),
        ("ckProfiler gemm_universal 7 1 0 1 0 1 8 4 2 -1 -1 -1 1", "fp8"),
        ("grouped_conv_fwd 4 1 0 1 1 0 1 2 1 1 4 4 1 1 8 8 1 1 1 1 0 0 0 0", "fp8"),
        ("M=1,N=2 e5m2", "float8_e5m2"),
        ('[{"M": 1, "N": 2, "K": 3, "dtype": "torch.float8_e4m3fnuz"}]', "float8_e4m3fnuz"),
        ("M,N,K,dtype\n1,2,3,FP8", "fp8"),
        ("M,N,K,dtype\n1,2,3,fp8_e4m3", "float8_e4m3fn"),
        ("M,N,K,dtype\n1,2,3,tl.float8e4b8", "float8_e4m3fnuz"),
        ("M,N,K,dtype\n1,2,3,at::Float8_e5m2", "float8_e5m2"),
        ("M,N,K,a_type,b_type,d_type\n1,2,3,f8_r,f8_r,bf16_r", "fp8"),
        ("M,N,K,in_dtype\n1,2,3,fp4", None),
    ],
)
def test_fp8_has_the_name_of_its_variant_where_the_list_gives_one(read, tmp_path, text, dtype):
    found = read(text)
    assert ([listed.dtype for listed in found.shapes], found.skipped) == ([dtype], [])
    found.save(tmp_path / "saved.json")
    assert read((tmp_path / "saved.json").read_text()).shapes == found.shapes


def test_a_table_of_ones_own_is_row_major(read):
    found = read("transA,transB,M,N,K\nN,T,48,768,320")
    assert found.shapes == [Listed("gemm", LINEAR.shape, None, "nt")]
