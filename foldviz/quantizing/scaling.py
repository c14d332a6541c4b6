"""Writing one group's factors into the graph, as a step."""

from collections.abc import Mapping

import numpy as np

from foldviz.folding.channel_groups import Activation, ChannelGroups, ScaledLayer
from foldviz.folding.rules.equalize import EQUALIZE
from foldviz.folding.rules.saturate import SATURATE
from foldviz.folding.step_draft import StepDraft, require_in_range
from foldviz.folding.steps import Change, Side, Step
from foldviz.graph import Array, Draft, Editor, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.quantizing.calibration import Statistics
from foldviz.quantizing.saturation import gate_limits, lowest_that_matters, small_values_matter

SUFFIX = "_equalized"


def on_grid(factors: Array) -> Array:
    """The nearest factors that an 8-bit constant holds exactly."""
    step = factors.max() / 255
    return np.asarray(np.maximum(1, np.round(factors / step)) * step)


def scaling_step(
    editor: Editor, channels: ChannelGroups, factors: Array, statistics: Mapping[str, Statistics], exact: bool
) -> Step:
    """Divide the channels by their factors, which are 1 outside one group. `channels` may predate other steps."""
    draft = StepDraft(editor)
    for operand in channels.operands:
        if ((scale := factors[channels.shared[operand.channels]] ** operand.power) != 1).any():
            node = draft.current(editor.nodes[operand.node.name])
            old = draft.operand(node, operand.slot)
            new = old.scaled(scale.reshape((1,) * (len(old.shape) - scale.ndim) + scale.shape))
            require_in_range(node, new)
            draft.set_input(node, operand.slot, draft.new_weight(operand.node.inputs[operand.slot] + SUFFIX, new))
    for layer in channels.layers.values():
        draft.changes += _changes(draft, layer, factors[channels.shared])

    moved = [name for name in channels.tensors if (factors[channels.of(name)] != 1).any()]
    for activation in channels.activations:
        if activation.source in moved:
            _cross(draft, activation, factors[channels.of(activation.source)], statistics.get(activation.source), exact)
    draft.renames |= {name: draft.new_name_like(name, SUFFIX) for name in moved}

    writers = [change for change in draft.changes if change.side == "output"]
    draft.subject = tuple(change.node for change in writers)
    readers = tuple(change.node for change in draft.changes if change.side == "input")
    draft.through += [node for name in moved if (node := editor.producers[name]) not in draft.subject]
    first = statistics.get(channels.layers[writers[0].node.name].node.outputs[0])
    numbers = {"range": first.peak} if first and first.peak.size == writers[0].scale.size else {}
    return draft.step(EQUALIZE, readers, affine=Affine(writers[0].scale[None]), numbers=numbers)


def saturating_step(editor: Editor, gate: Node, seen: Statistics, exact: bool) -> Step | None:
    """Clip a gate's input, if it goes beyond the limits and nothing else reads it."""
    draft = StepDraft(editor, (gate,))
    if gate.op == "HardSwish" or editor.sole_reader(gate.inputs[0]) is None:
        return None
    if small_values_matter(editor, gate) or not _clip_gate(draft, gate, seen, exact):
        return None
    return draft.step(SATURATE, numbers={"limits": np.array(gate_limits(gate, seen, exact)), "range": seen.peak})


def clip_source(draft: Draft, activation: Activation, low: float) -> None:
    """Cut off the values that the activation turns into 0. Only its own nodes may read them."""
    source = activation.source + SUFFIX * (activation.source not in draft.editor.producers)
    first = min(draft.editor.readers(source), key=lambda node: draft.editor.order[node.name])
    clip = draft.insert_before(first, _clip(draft, first, source, source, low, None))
    draft.rewire(source, clip.outputs[0])


def source_limit(editor: Editor, activation: Activation, seen: Statistics, factors: Array) -> float | None:
    """The lowest value that matters in any channel after the division, if there are lower ones."""
    if factors.size not in (1, seen.low.size):
        return None
    low = (np.maximum(seen.low, lowest_that_matters(editor, activation, seen)) / factors.reshape(-1)).min()
    return float(low) if (seen.low / factors.reshape(-1)).min() < low < 0 else None


def _changes(draft: StepDraft, layer: ScaledLayer, factors: Array) -> list[Change]:
    if layer.node.name not in draft.nodes:
        return []
    before, after = draft.editor.nodes[layer.node.name], draft.nodes[layer.node.name]
    slot = 1 - draft.data_slot(before)
    weights = [draft.constant(node.inputs[slot]) or layer.weight for node in (before, after)]
    old, new = (bias.exact() if (bias := draft.constant(node.operand(2))) else None for node in (before, after))
    kernel = layer.kernel if layer.kernel.shape == layer.weight.shape else None
    sides: dict[Side, Array] = {"output": 1 / factors[layer.outputs], "input": factors[layer.inputs]}
    return [
        Change(before, side, scale, np.zeros_like(scale), kernel, weights[0], weights[1], old, new)
        for side, scale in sides.items()
        if (scale != 1).any()
    ]


def _cross(draft: StepDraft, activation: Activation, factors: Array, seen: Statistics | None, exact: bool) -> None:
    """With x = s·u, x·gate(x) is s·(u·gate(s·u)), and min(x, cap) is s·min(u, cap/s)."""
    first, source, shapes = (
        draft.editor.nodes[activation.nodes[0].name],
        activation.source,
        draft.editor.original.shapes,
    )
    rank, dtype = len(draft.editor.shape(source) or ()), shapes.dtype(source)
    factors = factors.reshape(factors.shape + (1,) * (rank - factors.ndim))
    if activation.name == "Clip":
        if exact:
            relu = first.replaced(op="Relu", inputs=(source,), outputs=(draft.new_name_like(source, "_uncapped"),))
            draft.set_attrs(draft.put(relu), min=None, max=None)
            cap = Tensor(activation.cap / factors, dtype)
            draft.insert_after(relu, _beside(draft, first, "Min", relu.outputs[0], cap, output=first.outputs[0]))
        return
    restored = draft.new_name_like(source, "_restored")
    draft.insert_before(first, _beside(draft, first, "Mul", source, Tensor(factors, dtype), output=restored))
    gate = first.replaced(inputs=tuple(restored if name == source else name for name in first.inputs))
    if first.op == "HardSwish":
        gate = gate.replaced(op="HardSigmoid", outputs=(draft.new_name_like(source, "_gate"),))
        gate = draft.set_attrs(draft.put(gate), alpha=1 / 6, beta=0.5)
        draft.insert_after(gate, _beside(draft, first, "Mul", source, gate.outputs[0], output=first.outputs[0]))
    draft.put(gate)
    if seen:
        _clip_gate(draft, gate, seen, exact, source)


def _beside(draft: Draft, node: Node, op: str, *inputs: str | Tensor, output: str) -> Node:
    return draft.new_node(node, op, *inputs, output=output).replaced(fused_into=node.fused_into)


def _clip_gate(draft: Draft, gate: Node, seen: Statistics, exact: bool, like: str = "") -> bool:
    limits = gate_limits(gate, seen, exact)
    if limits is None or (limits[0] <= seen.low.min() and seen.high.max() <= limits[1]):
        return False
    clip = draft.insert_before(gate, _clip(draft, gate, gate.inputs[0], like or gate.inputs[0], *limits))
    draft.set_input(gate, 0, clip.outputs[0])
    return True


def _clip(draft: Draft, reader: Node, source: str, like: str, low: float, high: float | None) -> Node:
    network, result = draft.editor.original, draft.new_name_like(like, "_clipped")
    if network.opset < 11:
        return draft.new_node(reader, "Clip", source, output=result, min=low, max=high)
    bounds = (Tensor(np.array(bound), network.shapes.dtype(like)) for bound in (low, high) if bound is not None)
    return _beside(draft, reader, "Clip", source, *bounds, output=result)
