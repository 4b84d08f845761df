"""The bundled kernels as families that tunecamp can tune."""

from tunecamp.family import Family
from tunecamp_kernels.families import direct, groups, prepack, winograd

FAMILIES: list[Family] = [
    direct.Conv1x1(),
    direct.Conv3x3Nhwc(),
    direct.ConvGeneral(),
    direct.Conv3x3Cblocked(),
    direct.Conv3x3Nchw(),
    prepack.Prepack(),
    winograd.WinogradInput(),
    winograd.WinogradGemm(),
    winograd.WinogradOutput(),
    groups.Depthwise("nhwc"),
    groups.Depthwise("nchw"),
    groups.Grouped("nhwc"),
    groups.Grouped("nchw"),
]
BY_NAME = {family.name: family for family in FAMILIES}
