"""Which nodes stay in float: those that one 8-bit range cannot serve, and those that cost most."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from foldviz.folding.activations import clip_bounds
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.graph import Draft, Editor, Graph
from foldviz.quantizing.calibration import Statistics, activations, leading
from foldviz.quantizing.sensitivity import Sensitivity, sensitivities
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.perturbation import clamp

MAX_RATIO = 8  # between the sizes of values that share a quantiser behind the last layers
MASKED = -1000  # a Softmax's input that goes below this holds a mask, and 8-bit steps would be 4 or more
RANKING_SAMPLES = 4


def mixed_joins(network: Graph, statistics: Mapping[str, Statistics]) -> list[str]:
    """Behind the last layers, each Concat of very different sizes, such as boxes and scores, and what follows."""
    layers = [node.outputs[0] for node in network.nodes if node.is_op(*LINEAR_OPS) and not node.scope]
    ahead = network.piece(layers).by_name if layers else {}
    nodes: list[str] = []
    mixed: set[str] = set()
    for node in network.nodes:
        joined = node.inputs if node.is_op("Concat") and node.name not in ahead else ()
        sizes = [size for name in joined if name in statistics and (size := statistics[name].peak.max())]
        if (sizes and max(sizes) > MAX_RATIO * min(sizes)) or not mixed.isdisjoint(node.inputs):
            nodes.append(node.name)
            mixed.update(filter(None, node.outputs))
    return nodes


def masks(network: Graph, statistics: Mapping[str, Statistics]) -> list[str]:
    """Each Softmax that reads a mask, as in attention, and the nodes that bring the mask's huge values there."""
    floats = set(activations(network))

    def is_masked(name: str) -> bool:  # a tensor that holds -inf has no statistics
        return name in floats and (name not in statistics or statistics[name].low.min() < MASKED)

    nodes = [node for node in network.nodes if node.is_op("Softmax", "LogSoftmax") and is_masked(node.inputs[0])]
    for node in nodes:
        for writer in map(network.producers.get, filter(is_masked, node.inputs)):
            if writer and not writer.is_op(*LINEAR_OPS) and writer not in nodes:
                nodes.append(writer)
    return [node.name for node in nodes]


def clips_without_zero(network: Graph) -> list[str]:
    """A quantiser takes a Clip's place. Its range always holds 0, so it would lose such a Clip's nearer bound."""
    editor = Editor(network)
    clips = ((node, clip_bounds(editor, node)) for node in network.nodes if node.is_op("Clip"))
    return [node.name for node, bounds in clips if bounds and not bounds[0] <= 0 <= bounds[1]]


def with_mixed_outputs_in_float(quantized: Graph, statistics: Mapping[str, Statistics]) -> Graph:
    """Drop the last quantiser of an output in which one node writes channels of very different sizes."""
    draft, producers = Draft(Editor(quantized)), quantized.producers
    for port in quantized.outputs:
        seen, last = statistics.get(port.name), producers.get(port.name)
        first = producers.get(last.inputs[0]) if last and last.op == "DequantizeLinear" else None
        if seen and last and first and MAX_RATIO * np.quantile(seen.peak, 0.25) < seen.peak.max():
            # The range may stand in for a Relu, so it stays.
            step, zero = draft.values(last, 1), draft.operand(last, 2).array()
            ends = ((end - zero.item()) * step for end in (np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max))
            clamp(draft, last, first.inputs[0], np.array(list(ends), port.dtype))
    return draft.graph().piece()


def costliest(quantized: Graph, network: Graph, batches: Sequence[Feeds]) -> list[Sensitivity]:
    """`quantized` was made from `network`. Each row names only nodes that `network` has."""
    editor = Editor(network)
    layers = (node for node in network.nodes if node.is_op(*LINEAR_OPS))
    exact = {node.name: [weight] for node in layers if (weight := editor.constant(node.inputs[1]))}

    def with_activation(row: Sensitivity) -> tuple[str, ...]:
        """A Relu or a Clip went into the quantiser, and would keep it if it were not excluded too."""
        names = [name for name in row.nodes if name in network.by_name]
        readers = (
            network.readers.get(network.by_name[names[0]].outputs[0], ()) if names and row.kind != "weight" else ()
        )
        return tuple(dict.fromkeys([*names, *(node.name for node in readers if node.is_op("Relu", "Clip"))]))

    rows = sensitivities(quantized, leading(batches, RANKING_SAMPLES), exact)
    return [row._replace(nodes=with_activation(row)) for row in rows]


def nodes_of(rows: Sequence[Sensitivity]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.nodes))


def fewest(count: int, is_enough: Callable[[int], bool]) -> int | None:
    """The lowest number from 1 to `count` that is enough, by doubling and then halving."""
    low, high = 0, 1
    while not is_enough(min(high, count)):
        if high >= count:
            return None
        low, high = high, 4 * high
    high = min(high, count)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
