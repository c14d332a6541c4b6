"""The lowerings of Caffe2's operators. Importing a module here enters its lowerings in the table."""

from foldviz.formats.caffe2.ops import arithmetic, movement, windows  # noqa: F401
