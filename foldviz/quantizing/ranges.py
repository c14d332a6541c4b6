"""A layer's channel ranges on one 8-bit grid: before folding, after it, and after equalising."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.folding.affine.linear import LINEAR_OPS, Linear
from foldviz.graph import Array, Editor, Graph, Node
from foldviz.quantizing.calibration import Statistics, measure
from foldviz.quantizing.equalizing import equalized, require_float
from foldviz.quantizing.noise import Target
from foldviz.quantizing.qdq import Quantizer
from foldviz.quantizing.scaling import SUFFIX
from foldviz.quantizing.sensitivity import Sensitivity
from foldviz.quantizing.widening import costliest
from foldviz.runtime.data.feeds import Feeds

STAGES = ("before folding", "after folding", "after equalising")
KINDS = ("activation", "weight")


@dataclass(frozen=True, eq=False)
class ChannelRanges:
    stage: str
    layer: str
    kind: str
    low: Array
    high: Array

    @property
    def grid(self) -> tuple[float, float]:
        """The ends of a min-max quantiser's range. A weight's is symmetric."""
        low, high = min(float(self.low.min()), 0), max(float(self.high.max()), 0)
        return (-max(high, -low), max(high, -low)) if self.kind == "weight" else (low, high)

    @property
    def steps(self) -> int:
        return 254 if self.kind == "weight" else 255

    @property
    def levels(self) -> Array:
        """How many of the grid's levels each channel's values reach."""
        step = (self.grid[1] - self.grid[0]) / self.steps or 1
        return np.asarray(np.minimum(np.rint(self.high / step) - np.rint(self.low / step), self.steps) + 1, int)


class Ranges:
    """Equalising is for one scale per weight here, since that is the grid that is shown."""

    def __init__(self, original: Graph, batches: Sequence[Feeds]) -> None:
        require_float(original, "equalised")
        self.original, self._batches = original, batches
        self._rows: dict[tuple[str, str], list[ChannelRanges]] = {}  # the same rows need no new picture
        stepper = Stepper(original, target="onnx")
        self._folded = stepper.finish()
        seen = measure(self._folded, batches)
        even = equalized(stepper, seen, Target(per_channel=False))
        self._networks = original, self._folded, even
        self._statistics: tuple[Mapping[str, Statistics], ...] = (
            measure(original, batches),
            seen,
            measure(even, batches),
        )

    @cached_property
    def costliest_tensors(self) -> list[Sensitivity]:
        """In the folded network, as ONNX Runtime quantises it by default."""
        with Quantizer(self._folded, self._batches) as quantizer:
            rows = costliest(quantizer(per_channel=False), self._folded, self._batches)
        nodes = (self.original.by_name.get(row.layer) for row in rows)  # the quantiser's file has no layers
        return [row._replace(layer=node.label) for row, node in zip(rows, nodes, strict=True) if node]

    def of(self, layer: str, kind: str = "activation") -> list[ChannelRanges]:
        """One for each stage. A folded BatchNorm stands for the layer that took it in."""
        if kind not in KINDS:
            raise FoldvizError(f"There is no kind {kind!r}. Choose 'activation' or 'weight'.")
        key = self.original.node(layer).label, kind
        if key not in self._rows:
            self._rows[key] = self._stages(*key)
        return self._rows[key]

    def _stages(self, label: str, kind: str) -> list[ChannelRanges]:
        owners = [node for node in self._folded.nodes if label in (node.label, *node.absorbed)]
        owners = [node for node in owners if node.name in self.original.by_name]
        found = [(self._weights if kind == "weight" else self._results)(node) for node in reversed(owners)]
        if not (ends := next(filter(None, found), None)):
            raise FoldvizError(f"'{label}' has no {'weight' if kind == 'weight' else 'result'} that gets a quantiser.")
        return [ChannelRanges(stage, label, kind, *each) for stage, each in zip(STAGES, ends, strict=True)]

    def _weights(self, node: Node) -> list[tuple[Array, Array]]:
        ends = []
        for network in self._networks if node.is_op(*LINEAR_OPS) else ():
            own = network.by_name[node.name]
            weight = Editor(network).constant(own.inputs[1])
            if not weight or not (layer := Linear.of(own, weight.shape)):
                return []
            filters = layer.kernel.filters(weight.exact())
            ends.append((filters.min(axis=(1, 2)), filters.max(axis=(1, 2))))
        return ends

    def _results(self, node: Node) -> list[tuple[Array, Array]]:
        first = _behind_rectifier(self.original, self.original.by_name[node.name].outputs[0])
        second = _behind_rectifier(self._folded, node.outputs[0])
        names = first, second, second + SUFFIX * (second not in self._statistics[2])
        seen = [statistics.get(name) for statistics, name in zip(self._statistics, names, strict=True)]
        return [(each.low, each.high) for each in seen if each] if all(seen) else []


def _behind_rectifier(network: Graph, tensor: str) -> str:
    """A Relu or a Clip goes into the quantiser ahead of it, which then has its range."""
    readers = network.readers.get(tensor, [])
    return readers[0].outputs[0] if len(readers) == 1 and readers[0].is_op("Relu", "Clip") else tensor
