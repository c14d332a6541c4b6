"""The lowerings of Caffe's layers. Importing a module here enters its lowerings in the table."""

from foldviz.formats.caffe.ops import arithmetic, movement, spatial, weighted  # noqa: F401
