"""What a written file says about itself: that it is inexact on purpose, or that it ends ahead of some layers."""

from foldviz.graph import OPAQUE, Graph
from foldviz.text import listed

# It names no mistake, since such a file may be handed out as an exercise.
INEXACT = "This network is inexact on purpose: it does not give the outputs of the one that it was made from."


def export_note(network: Graph) -> str:
    """A sentence on the layers that an export to ONNX leaves out, such as a detection head, or nothing."""
    if not (opaque := [node for node in network.nodes if node.domain == OPAQUE]):
        return ""
    kept = network.piece().by_name
    titles = dict.fromkeys(node.title for node in opaque if node.name not in kept)
    return f"As ONNX, the network ends ahead of {listed(titles)}, which your code has to compute." if titles else ""


def metadata(network: Graph) -> dict[str, str]:
    """The entries for an ONNX file's `metadata_props`. An empty one is to be removed."""
    entries = {"foldviz.inexact": INEXACT if network.inexact else ""}
    return entries | ({"foldviz.ends_early": note} if (note := export_note(network)) else {})
