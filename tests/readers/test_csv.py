"""Shape lists in CSV, and the reader of sheets under them."""

import pytest

from tunecamp.errors import InputError
from tunecamp.readers.sheet import parse_sheet
from tunecamp.shapes import ConvShape, Shape
from tunecamp.shapes.lists import Listed

CLEAN = "name,M,N,K\nqkv,1024,4800,1600\nstep é,8,64,12000\n"
GEMMS = [
    Listed("gemm", Shape(M=1024, N=4800, K=1600), label="qkv"),
    Listed("gemm", Shape(M=8, N=64, K=12000), label="step é"),
]
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "case": CLEAN.replace("name,M,N,K", "NAME,m,n,k"),
    "padded": CLEAN.replace(",", " ,  "),
    "trailing": CLEAN.replace("\n", ",,\n"),
    "empty-rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "GEMMs by M N K, 2025\nN=1\n\n" + CLEAN,
    "header-in-comment": "# made by hand\n# " + CLEAN,
    "header-twice": CLEAN.replace("step", "Name,M,N,K\nstep"),
    "index": ",name,M,N,K\n0,qkv,1024,4800,1600\n1,step é,8,64,12000",
    "formatted": 'name,M,N,K\nqkv,"1,024",4800.0,1.6E+03\nstep é,\uff18,64,12 000',
    "german": "name;M;N;K\nqkv;1.024;4.800;1.600\nstep é;8,0;64;12.000",
    "aligned": 'name      M     N     K\nqkv  1024  4800  1600\n"step é"  8  64  12000',
    "markdown": "```\n|name|M|N|K|\n|---|--:|---|---|\n| qkv |1024|4800|1600|\n"
    "|step é|8|64|12000|\n```",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_reads_the_same_however_it_was_saved(read, form):
    found = read(FORMS[form])
    assert (found.shapes, found.skipped) == (GEMMS, [])


@pytest.mark.parametrize(
    "text",
    [
        "N,C,H,W,K,R,S,sh,sw,ph,pw\n8,12,30,40,16,5,7,3,2,2,1",
        "W,H,C_in,N,C_out,kernel_w,kernel_h,pad_w,pad_h,stride_w,stride_h\n40,30,12,8,16,7,5,1,2,2,3",
        'Batch size,in_channels,out_channels,input_size,kernel_size,stride,padding\n8,12,16,30x40,"(5, 7)",3×2,"[2,1]"',  # noqa: E501
        "n,c,H,W,k,y,x,p,q,u,v,l,j,g\n8,12,30,40,16,5,7,2,1,3,2,1,1,1",
        "N,C,H,W,K,Filter height (R),Filter width (S),u,v,pad_h,pad_w,P,Q\n8,12,30,40,16,5,7,3,2,2,1,10,18",  # noqa: E501
        'shape\n"N=8,C=12,H=30,W=40,K=16,R=5,S=7,sh=3,sw=2,ph=2,pw=1"',
    ],
)
def test_columns_are_found_by_name(read, text):
    conv = ConvShape(8, 12, 30, 40, 16, 5, 7, sh=3, sw=2, ph=2, pw=1)
    assert read(text).shapes == [Listed("conv_fwd", conv.shape)]


def test_a_row_can_give_direction_dtype_layout_and_count(read):
    found = read(
        "C,H,W,K,kernel,pad,Direction,dtype,layout,calls\n"
        "4,9,9,8,3,same,wgrad,torch.bfloat16,NHWC,7\n4,9,9,8,3,1,wrw,bf16,channels_last,2\n"
    )
    conv = ConvShape(1, 4, 9, 9, 8, 3, 3, ph=1, pw=1)
    assert found.shapes == [Listed("conv_bwd_weight", conv.shape, "bf16", "nhwc", 9)]


def test_composable_kernel_counts_channels_per_group(read):
    found = read(
        "# NDim,Groups,BatchSize,OutChannels,InChannels,KernelH,KernelW,InputH,InputW,OutputH,"
        "OutputW,StrideH,StrideW,DilationH,DilationW,LeftPadH,LeftPadW,RightPadH,RightPadW,TestName\n"
        "2,4,8,16,3,3,3,14,14,14,14,1,1,1,1,1,1,1,1,grouped\n"
        "2,1,8,16,3,3,3,14,14,13,14,1,1,1,1,1,1,0,1,lopsided\n"
    )
    conv = ConvShape(8, 12, 14, 14, 64, 3, 3, ph=1, pw=1, groups=4)
    assert found.shapes == [Listed("conv_fwd", conv.shape, label="grouped")]
    assert [(s.line, "two sides" in s.reason) for s in found.skipped] == [(3, True)]


def test_scale_sim_layers_and_what_was_assumed(read):
    found = read(
        "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter,"
        " Strides, batch size, Sparsity\nConv1,20,30,3,5,3,32,2,,1:1\nDP2,9,9,3,3,32,1,1,,1:1\n"
    )
    assert [listed.shape for listed in found.shapes] == [
        ConvShape(1, 3, 20, 30, 32, 3, 5, sh=2, sw=2).shape,
        ConvShape(1, 32, 9, 9, 32, 3, 3, groups=32).shape,
    ]
    assert [word in " ".join(found.notes) for word in ("N is 1", "padding", "Sparsity")] == [1] * 3


def test_a_1d_convolution_has_height_1(read):
    [listed] = read("N,C,L,K,R,stride,padding,groups\n16,24,2048,96,7,2,3,2").shapes
    assert listed.shape == ConvShape(16, 24, 1, 2048, 96, 1, 7, sw=2, pw=3, groups=2).shape


def test_gemm_columns(read):
    expected = Listed("gemm", Shape(M=4, N=5, K=6, B=2), layout="tn")
    assert read("m,n,k,batch,a_t,b_t\n4,5,6,2,true,false").shapes == [expected]
    assert read("MxNxK,B,layout\n4x5x6,2,TN").shapes == [expected]


def test_other_columns_are_sizes_as_named(read):
    found = read("Norms\nrows,head dim,dtype,remark\n4,64,float8_e5m2,fine")
    assert found.shapes == [Listed(None, Shape(rows=4, head_dim=64), "float8_e5m2")]
    assert read("M,N,K,E\n1,2,3,4", format="sizes").shapes[0].shape.key == "M=1,N=2,K=3,E=4"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("a,4,9,,8,3,0,7,fp16", "W is empty"),
        ("a,4,9,9,8,3", "pad is empty"),
        ("a,4,9,#N/A,8,3,0,7,fp16", "W: '#N/A' is not a whole number"),
        ("a,4,9,9.5,8,3,0,7,fp16", "'9.5'"),
        ("a,4,9,9,8,3x3x3,0,7,fp16", "not 2 sizes"),
        ("a,4,9,9,8,3,0,9,fp16", "output is given as 9×7"),
        ("a,4,9,9,8,2,same,9,fp16", "two sides"),
        ("a,4,9,9,8,3,0,7,fp64", "'fp64'"),
        ("a,1,024,9,9,8,3,0,7,7", "more cells"),
        ("Total,4,9,9,8,3,0,7,", "summary"),
    ],
)
def test_a_bad_row_is_skipped(reason, row, expected):
    assert expected in reason(row, after="name,C,H,W,K,kernel,pad,P,dtype\na,4,9,9,8,3,0,7,fp16")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5,6", r":1: the file has no header.*\n.*--columns"),
        ("Layers\nfc,1,2,3\nfc,4,5,6", r":2: the file has no header"),
        ("M,N,K,m\n1,2,3,4", r":1: the column 'm' is named twice \(columns 1 and 4\)"),
        ("H,W,Cin,Cout,k,R,S\n9,9,1,1,3,3,3", "'Cout' and 'k' both give K"),
        ("N,C,H,W,K,R\n1,1,9,9,1,3", "nothing gives the convolution's S"),
        ("C,H,W,K,R,S,left_pad\n1,9,9,1,3,3,1", "not clear which size 'left_pad'"),
        ("M,N,K\n1,2,3\nK,N,M\n1,2,3", ":3: a second header"),
        ('M,N,K,name\n1,2,3,"a\n4,5,6,b', ":2: .* never closed"),
        ("M;N;K\n1;2;3.000", "may be 3 or 3000"),
        ("M,N,K\n", "no rows"),
        ("Dear reader", "neither a known header nor a row of numbers"),
        (" \n", "empty"),
        (b"PK\x03\x04\x14", "workbook"),
        (b"\x7fELF\x02\0\0", "not a text file"),
    ],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(read, text, expected):
    with pytest.raises(InputError, match=expected):
        read(text)


@pytest.mark.parametrize("top", ["", "Layer;a;a;b;c\n", "Layers of 2025\n"])
def test_named_columns_replace_any_header(read, top):
    found = read(f"{top}fc;1;2;0,5;3\n", columns=["label", "K", "N", "-", "M"])
    assert (found.shapes, found.skipped) == ([Listed("gemm", Shape(M=3, N=2, K=1), label="fc")], [])


def timings(text):
    return parse_sheet(text, "timings.csv", lambda names: "after" in names)


@pytest.mark.parametrize(
    "text",
    [
        'Run 2\nshape,Before (µs),after\n"a\nb","1,234.5",0.25\nc,1.500,2e-3',
        'Run 2\nshape;Before (µs);after\n"a\nb";1.234,5;0,25\nc;1,500;2E-03',
    ],
)
def test_a_sheet_of_timings(text):
    sheet = timings(text)
    before, after = sheet.column("before µs"), sheet.column("AFTER")
    values = [(r.line, r[0], sheet.number(r[before]), sheet.number(r[after])) for r in sheet.rows]
    assert values == [(3, "a\nb", 1234.5, 0.25), (5, "c", 1.5, 0.002)]


def test_a_sheet_does_not_guess():
    sheet = timings("before;before;after\n1,234;1;2")
    for cell in ("1,234", "nan", "inf", "", "1_0"):
        with pytest.raises(ValueError, match=r"may be 1\.234 or 1234|not a number"):
            sheet.number(cell)
    with pytest.raises(InputError, match="named twice"):
        sheet.column("before")
    with pytest.raises(InputError, match="Did you mean 'after'"):
        sheet.column("afer")
