"""Where in its block a fault lies: a block may begin with a Concat, a pool or a correct layer."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldviz.diagnosis.differences import differing_settings, wrong_channels
from foldviz.drift import Block, Boundary
from foldviz.drift.matching.canonical_graph import LEADING
from foldviz.drift.measuring import relative_error
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Node
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.tolerances import INNER_RESIDUAL

LONGEST = 64  # longer blocks are not searched, since each tensor of one side is compared with each of the other


def suspect_nodes(block: Block) -> tuple[Node, ...]:
    """The block's nodes from the first layer that may be at fault."""
    candidates = [node for node in block.nodes if node.op not in LEADING]
    if not candidates:
        return block.nodes
    start = candidates[0]
    if block.can_run:
        right = {node for tensor in _agreeing(block) for node in block.original.piece([tensor]).nodes}
        candidates = [node for node in candidates if node not in right] or candidates[-1:]
        start = max(candidates, key=lambda node: _doubt(block, node))
        start = next(node for node in block.nodes if node in block.models.original.block_index.block(start))
    return block.nodes[block.nodes.index(start) :]


def standing_for(block: Block, converted: Node) -> tuple[Node, ...]:
    """The block's nodes from the layer that stands for a node of the converted block."""
    original, twin = block.models.original, block.models.converted
    stage = twin.stage_of.get(converted.outputs[0])
    partner = block.models.matching.partner.get(stage) if stage else None
    if stage is None or partner is None or (start := partner.head) not in block.nodes:
        return block.nodes
    earlier = twin.between(converted.outputs[0], {twin.first_copy.get(name, name) for name in stage.operands})[0]
    scaled = any(node.op in ("BatchNormalization", "Mul") and node is not stage.head for node in earlier)
    if scaled and not partner.linear:
        tail = (node for node in block.nodes if original.stage_of.get(node.outputs[0]) is partner)
        start = next((node for node in tail if original.block_index.is_batchnorm(node)), start)
    return block.nodes[block.nodes.index(start) :]


def _doubt(block: Block, node: Node) -> int:
    """2 for a node that is known to differ, 0 for one that has a partner and nothing to get wrong, and else 1."""
    stage = block.models.original.stage_of.get(node.outputs[0])
    if stage is None or stage.head is not node:
        return 1
    if stage not in block.models.matching.partner or any(differing_settings(block, [node])):
        return 2
    pair = block.models.linear.get(node.name)
    return 1 + bool(wrong_channels(block, pair)) if pair else 0


def _agreeing(block: Block) -> Iterator[str]:
    """The original's tensors that the converted block has too, when both are fed the same."""
    if not block.converted_nodes or max(len(block.nodes), len(block.converted_nodes)) > LONGEST:
        return
    try:
        these = _results(block, block.original, block.nodes, block.original_feeds()[0])
        those = _results(block, block.converted, block.converted_nodes, block.converted_feeds()[0])
    except CannotRun:
        return
    tolerance = min(block.limit, INNER_RESIDUAL * block.own_error)
    for name, x in these.items():
        for other, y in those.items():
            if x.size == y.size and x.any():
                boundary = Boundary(name, other).laid_out(block.models.matching, x.shape, y.shape, y.dtype)
                if relative_error(x, boundary.to_original(y)) <= tolerance:
                    yield name
                    break


def _results(block: Block, piece: Graph, nodes: Sequence[Node], feeds: Feeds) -> dict[str, Array]:
    names = [node.outputs[0] for node in nodes if node.outputs[0] and not node.scope]
    results = block.models.originals.backend.of(piece).runner(names)(feeds)
    return {name: value for name, value in results.items() if isinstance(value, np.ndarray)}
