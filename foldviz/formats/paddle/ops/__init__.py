"""The lowerings of Paddle's operators. Importing a module here enters its lowerings in the table."""

from foldviz.formats.paddle.ops import arithmetic, movement, normalisation, recurrent, resizing, windows  # noqa: F401
