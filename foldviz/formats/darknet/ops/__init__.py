"""The lowerings of Darknet's sections. Importing a module here enters its lowerings in the table."""

from foldviz.formats.darknet.ops import joins, sections  # noqa: F401
