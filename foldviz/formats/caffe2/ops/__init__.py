"""The lowerings of Caffe2's operators. Importing a module here enters its lowerings in the table."""

from foldviz.formats.caffe2.ops import arithmetic, movement, windows  # noqa: F401
from foldviz.formats.caffe2.ops.context import LOWERINGS, TUNING, Caffe2Context

__all__ = ["LOWERINGS", "TUNING", "Caffe2Context"]
