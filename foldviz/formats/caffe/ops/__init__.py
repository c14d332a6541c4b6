"""The lowerings of Caffe's layers. Importing a module here enters its lowerings in the table."""

from foldviz.formats.caffe.ops import arithmetic, movement, spatial, weighted  # noqa: F401
from foldviz.formats.caffe.ops.context import LOWERINGS, CaffeContext

__all__ = ["LOWERINGS", "CaffeContext"]
