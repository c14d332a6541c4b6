"""Small networks of trained layers in an order of one's choice."""

from collections.abc import Sequence

from foldviz.api.network import Network
from foldviz.errors import FoldvizError
from foldviz.graph import Builder


def rewire(network: Network, layers: Sequence[str | Sequence[str]]) -> Network:
    """A network of these layers of `network`, with their weights. Each reads the one before it.

    A tuple such as `("block2.add", "stem.bn", "stem.conv")` is a layer and what it reads instead. A layer that stands
    twice shares its weights, and is named with `.again` the second time. The last layer gives the output.
    """
    builder, port = Builder("rewired"), network.inputs[0]
    known = [builder.input(port.name, port.shape)]
    for entry in layers:
        name, *reads = (entry, known[-1]) if isinstance(entry, str) else entry
        node = network.node(name)
        weights = [operand for operand in node.inputs if operand in network.weights]
        if unknown := [read for read in reads if read not in known]:
            raise FoldvizError(f"{name!r} reads {unknown[0]!r}, which is not among {', '.join(known)}.")
        if len(reads) + len(weights) != len(node.inputs):
            raise FoldvizError(f"{node.title} reads {len(node.inputs) - len(weights)} tensors, not {len(reads)}.")
        builder.weights |= {weight: network.weights[weight] for weight in weights}
        name += ".again" * (name in known)
        known.append(builder.add(node.op, *reads, *weights, name=name, output=name, **node.attrs))
    return Network.of(builder.build(known[-1:]))
