"""Paddle's operators in ONNX's. Importing a module here enters its lowerings in the table."""

from foldviz.formats.paddle.ops import arithmetic, movement, normalisation, recurrent, resizing, windows  # noqa: F401
from foldviz.formats.paddle.ops.call import LOWERINGS, Call

__all__ = ["LOWERINGS", "Call"]
