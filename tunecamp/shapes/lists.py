"""The public names for reading shape lists. The readers themselves are in `tunecamp.readers`."""

from tunecamp.readers.shape_lists import FORMATS, read_shapes
from tunecamp.shapes.listed import Listed, ShapeList, Skipped

__all__ = ["FORMATS", "Listed", "ShapeList", "Skipped", "read_shapes"]
