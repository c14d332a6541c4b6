"""A quantiser whose range is far too narrow for the values that reach it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldviz.diagnosis.causes.catalogued import Catalogued
from foldviz.drift import Block
from foldviz.graph import Array, Draft, Editor, Graph, Node
from foldviz.runtime.perturbation import clamp
from foldviz.runtime.tolerances import HEAVY_CLIPPING, NARROW_RANGE, STEPS_PER_ERROR
from foldviz.text import percent

_RECTIFIERS = ("Relu", "Clip", "HardSwish", "HardSigmoid")  # the last two hold a Clip when they are spelled out


class Quantiser(NamedTuple):
    node: Node
    step: float
    range: tuple[float, float]
    meant: tuple[float, float]  # where it rightly clips, because it stands in for a Relu or a Clip


class Clipping(NamedTuple):
    quantiser: Quantiser
    reach: tuple[float, float]  # of the values that it gets
    share: float  # the share of them that it cuts off
    cost: float  # as a multiple of its rounding error

    @property
    def is_heavy(self) -> bool:
        (low, high), (least, most) = self.quantiser.range, self.reach
        return self.cost > HEAVY_CLIPPING and min(high, most) - max(low, least) < NARROW_RANGE * (most - least)


@dataclass(frozen=True, eq=False, kw_only=True)
class Clipped(Catalogued):
    clipping: Clipping

    def values(self) -> str:
        (low, high), (least, most) = self.clipping.quantiser.range, self.clipping.reach
        return f"It holds {low:.3g} to {high:.3g}, but the values run from {least:.3g} to {most:.3g}."

    def evidence(self) -> str:
        (quantiser, _, share, cost), (before, after) = self.clipping, self.errors or (0, 0)
        return (
            f"{quantiser.node.title} cuts off {percent(share)} of its values, which costs {cost:.0f} times its "
            f"rounding. Without that, the block's error falls from {before:.1e} to {after:.1e}."
        )

    def repair(self, draft: Draft) -> bool:
        """Fit the quantiser's range to its values. Those that share its scale, as behind a pool, get the same."""
        quantiser, side, (least, most) = self.clipping.quantiser.node, self.block.models.converted, self.clipping.reach
        zero, scale = zero_point(self.block, quantiser), side.constant(quantiser.inputs[1])
        assert scale is not None
        limits, low, high = np.iinfo(zero.dtype), min(least, 0), max(most, 0)
        if not zero.any() and limits.min:  # a runtime that got symmetric ranges may take no others
            step = max(high, -low) / limits.max
        else:
            step = (high - low) / (limits.max - limits.min)
            zero = np.full_like(zero, round(limits.min - low / step))
        steps = np.full(scale.shape, step, scale.dtype)
        grid = draft.new_weight(quantiser.inputs[1], steps), draft.new_weight("zero_point", zero)
        for node in side.network.readers[quantiser.inputs[1]]:
            if node.op.endswith("uantizeLinear") and side.on_data_path(node):
                draft.put(node.replaced(inputs=(node.inputs[0], *grid)))
        return True


def quantisers(block: Block) -> list[Quantiser]:
    """Those that the block's data passes, and that a DequantizeLinear undoes."""
    side, found = block.models.converted, []
    rectifies = any(node.op in _RECTIFIERS for node in block.nodes)
    for node in block.converted_nodes:
        scale = side.constant(node.inputs[1]) if node.op == "QuantizeLinear" else None
        readers = side.network.readers.get(node.outputs[0], ())
        if scale and scale.size == 1 and readers and all(reader.op == "DequantizeLinear" for reader in readers):
            zero = zero_point(block, node)
            if zero.dtype.kind in "iu":
                step, limits = scale.exact().item(), np.iinfo(zero.dtype)
                low, high = ((level - zero.item()) * step for level in (limits.min, limits.max))
                # Calibration ends a range at zero only behind a Relu, even one that the original lacks.
                meant = (
                    (0.0 if low == 0 else -math.inf),
                    _ceiling(block, high, step) if low == 0 and rectifies else math.inf,
                )
                found.append(Quantiser(node, step, (low, high), meant))
    return found


def zero_point(block: Block, quantiser: Node) -> Array:
    zero = block.models.converted.constant(quantiser.operand(2))
    return zero.array() if zero else np.zeros((), np.uint8)


def _ceiling(block: Block, high: float, step: float) -> float:
    """The upper bound of a Clip that the converted block has lost."""
    side = block.models.original
    if not any(node.op == "Clip" for node in block.converted_nodes):
        for node in block.nodes:
            if node.op == "Clip":
                bound = side.constant(node.operand(2))
                return float(bound.exact().item() if bound else node.attrs.get("max", math.inf))
    return 6.0 if abs(high - 6) < step else math.inf  # that of a HardSwish that was spelled out


def unclipped(block: Block, piece: Graph | None = None) -> Graph | None:
    """The converted block, or an edited copy, without the quantisers of its activations, or None if it has none."""
    if not (found := {quantiser.node: quantiser for quantiser in quantisers(block)}):
        return None
    draft = Draft(Editor(piece or block.converted))
    for old, quantiser in found.items():
        if (node := draft.editor.nodes.get(old.name)) is None:
            continue
        scale = block.models.converted.constant(node.inputs[1])
        clamp(draft, node, node.inputs[0], np.array(quantiser.meant, scale.dtype if scale else np.float32))
        for reader in draft.editor.readers(node.outputs[0]):
            draft.put(Node(reader.name, "Identity", node.outputs, reader.outputs, scope=reader.scope))
    return draft.graph()


def clippings(block: Block) -> list[Clipping]:
    """Judged on the converted network's own activations, which are those that it was calibrated for."""
    found = []
    for quantiser in quantisers(block):
        arrays = block.models.twins[quantiser.node.inputs[0]]
        values = np.concatenate([array.ravel() for array in arrays]).astype(np.float32).clip(*quantiser.meant)
        cut = values - values.clip(*quantiser.range)
        cost = float(np.sqrt(np.mean(cut**2))) / (quantiser.step / STEPS_PER_ERROR)
        if 1 < cost < math.inf:
            reach = float(values.min()), float(values.max())
            found.append(Clipping(quantiser, reach, float(np.mean(cut != 0)), cost))
    return found
