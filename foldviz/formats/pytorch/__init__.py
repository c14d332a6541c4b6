"""A live PyTorch module as a network: traced to ONNX, and then checked against the module's own results."""

from foldviz.formats.pytorch.reader import load

__all__ = ["load"]
