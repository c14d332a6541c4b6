"""Reading each model format into a `Graph`, and writing some of them back.

`loading` and `saving` are the entry points. Each format is a package that implements `interface` and is listed
there. The formats share `files`, `lowering`, `marks`, `protobuf` and `text_editing`.
"""

from foldviz.formats.loading import load
from foldviz.formats.saving import save

__all__ = ["load", "save"]
