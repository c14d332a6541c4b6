"""Refusing comparisons whose result would say nothing about the conversion."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from foldviz.drift.bench import Bench
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.sums import is_sound, numbers
from foldviz.errors import CannotRun
from foldviz.graph import Editor, Node
from foldviz.graph.constants import RANDOM
from foldviz.text import counted


def require_deterministic(skeleton: Skeleton) -> None:
    for node in skeleton.network.nodes:
        training = node.is_op("Dropout") and (mode := skeleton.constant(node.operand(2))) and mode.array().any()
        if (training or node.is_op(*RANDOM)) and node in skeleton.live:
            raise CannotRun(
                f"{skeleton.network.name} draws random numbers in {node.title}, so no two runs of it agree. "
                "Export it for inference, or make those numbers an input."
            )


def require_fit_for_noise(bench: Bench) -> None:
    """Random inputs may overflow, or leave the domain of a Log. With sound weights, the original's NaN is theirs."""
    for block in bench.blocks if any(sums.overall == math.inf for sums in bench.drift.values()) else ():
        if block.non_finite == "original" and not any(bad_constants(bench.original.editor, block.nodes)):
            node = next((node for node in block.nodes if not _stays_sound(bench, node)), block.nodes[-1])
            raise CannotRun(
                f"Random inputs do not suit {bench.original.network.name}: with them, {node.title} gives NaN or "
                "infinity. Pass real inputs."
            )


def bad_constants(side: Editor, nodes: Sequence[Node]) -> Iterator[str]:
    """Where NaN, infinity or a negative variance is stored."""
    for node in nodes:
        for slot, name in enumerate(node.inputs):
            tensor = side.constant(name) if node.op not in ("Clip", "Max", "Min", "Where") else None
            values = numbers(tensor.array()) if tensor else np.zeros(0)
            if bad := int((~np.isfinite(values)).sum()):
                yield f"{node.title} reads {name!r}, which holds NaN or infinity in {counted(bad, 'place')}."
            elif node.op == "BatchNormalization" and slot == 4 and (values < 0).any():
                yield f"{node.title} has a negative variance, first in channel {(values < 0).argmax()}."


def _stays_sound(bench: Bench, node: Node) -> bool:
    return bool(node.scope) or all(map(is_sound, bench.originals[node.outputs[0]]))
