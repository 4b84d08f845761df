"""The problems that kernels are asked to compute: shapes, operators and lists of shapes."""

from tunecamp.shapes.ops.conv import ConvShape
from tunecamp.shapes.problem import Problem, Shape

__all__ = ["ConvShape", "Problem", "Shape"]
