"""Ending two detectors where only one of them goes on to decode its boxes.

Models for devices often leave that to the application, or add the runtime's own operator for it. A head counts as such
only if it has no trained layer, and reads nothing but what the other network gives as its outputs.
"""

import re
from collections.abc import Iterable

from foldviz.drift.matching.by_structure import StructureMatching
from foldviz.drift.matching.canonical_graph import LEADING, ROUNDERS, CanonicalGraph, Stage
from foldviz.drift.matching.matching import Matching
from foldviz.graph import OPAQUE, Graph

_DETECTION = re.compile(r"(?i)detection|non_?max|nms|yolo|proposal|priorbox")


def up_to_the_head(matching: Matching) -> Matching | None:
    """The matching of both networks without the head, if just one of them has one."""
    original, converted = matching.original, matching.converted
    for longer, shorter in ((original, converted), (converted, original)):
        ends = [_before_rearranging(shorter, port.name) for port in shorter.network.outputs]
        stages = [matching.partner.get(shorter.stage_of[end]) if end in shorter.stage_of else None for end in ends]
        if not all(stages) or not _is_head(longer, last := list(filter(None, stages))):
            continue
        cuts = [_like(longer, stage, _operators(shorter, end)) for stage, end in zip(last, ends, strict=True)]
        if all(cuts) and len(set(cuts)) == len(cuts):
            these, those = (cuts, ends) if longer is original else (ends, cuts)
            sides = (
                CanonicalGraph(_ending_at(original.network, these)),
                CanonicalGraph(_ending_at(converted.network, those)),
            )
            cut = StructureMatching(*sides, [*zip(these, those, strict=True), *matching.pins])
            change = "lacks the original's" if longer is original else "adds a"
            cut.note = f"The converted network {change} detection head, so the two were compared up to that head."
            return cut
    return None


def _is_head(side: CanonicalGraph, last: list[Stage]) -> bool:
    """Whether all that does not lead to these stages joins or decodes their results."""
    shared, waiting = set(last), list(last)
    for stage in waiting:
        waiting += (new := set(stage.parents) - shared)
        shared |= new
    head = {
        stage: stage.head for stage in side.stages if stage.head in side.live and stage.head and stage not in shared
    }
    named = {stage for stage, node in head.items() if _DETECTION.search(node.op)}
    for stage, node in head.items():
        # YOLOv8 takes the mean of each distribution with a convolution that has one output.
        trained = node.domain == OPAQUE or (stage.linear and stage.linear.kernel.outputs > 1)
        if stage not in named and (trained or not {*head, *last}.issuperset(stage.parents)):
            return False
    return bool(named) or any(stage.family == "Concat" for stage in head)


def _before_rearranging(side: CanonicalGraph, tensor: str) -> str:
    """Each decoder wants a layout of its own."""
    while (node := side.network.producers.get(tensor)) and node.is_op(*LEADING):
        tensor = node.inputs[0]
    return tensor


def _operators(side: CanonicalGraph, tensor: str) -> set[str]:
    """What was done to a tensor since the head of its stage, apart from a bias, a BatchNorm and rearranging."""
    head = side.stage_of[tensor].head
    results = head.outputs if head else ()
    nodes = () if tensor in results else filter(side.on_data_path, side.between(tensor, results)[0])
    done = {node.op for node in nodes if node.op != "Add" or set(results).isdisjoint(node.inputs)}
    return done - LEADING - ROUNDERS - {"BatchNormalization"}


def _like(side: CanonicalGraph, stage: Stage, operators: set[str]) -> str:
    """The last tensor of the stage that has had just these operators."""
    own = (name for name, each in side.stage_of.items() if each is stage and _before_rearranging(side, name) == name)
    return max((name for name in own if _operators(side, name) == operators), key=side.position_of, default="")


def _ending_at(network: Graph, tensors: Iterable[str]) -> Graph:
    piece = network.piece(tensors)
    return piece.derive(outputs=tuple(network.shapes.port(port.name) for port in piece.outputs))
