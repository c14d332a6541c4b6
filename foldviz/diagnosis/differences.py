"""What differs in a block that no known mistake explains. All of it is measured or read off; none of it is a cause."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from foldviz.diagnosis.edits.orders import order_of
from foldviz.diagnosis.reproduction import HypothesisTest
from foldviz.drift import Block, LinearPair, WeightDrift, numbers
from foldviz.drift.matching.canonical_graph import FUSED, LEADING, ROUNDERS
from foldviz.graph import Array, Node
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.runtime.tolerances import PATTERN_RESIDUAL, WEIGHT_FLOOR, WEIGHT_MARGIN
from foldviz.text import counted, listed, shape_text

# Folds, layouts and number types add and remove these at will.
_INCIDENTAL = {*LEADING, *ARITHMETIC, *ROUNDERS, "BatchNormalization"} - {"Pad"}
_SAME_OPERATOR = FUSED | dict.fromkeys(("Gemm", "FusedGemm", "FusedMatMul"), "MatMul")
_DEFAULTS = {"strides": 1, "dilations": 1, "group": 1, "pads": 0, "ceil_mode": 0, "count_include_pad": 0}
_SETTINGS = (*_DEFAULTS, "kernel_shape", "alpha", "beta", "mode", "nearest_mode")


def structural_difference(block: Block) -> str:
    """The operators that only one side has."""
    if not block.can_run:
        return ""
    these, those = _operators(block.nodes), _operators(block.converted_nodes)
    if block.number_type.name == "int8":  # a quantiser's range can stand in for these
        del these["Relu"], these["Clip"], those["Relu"], those["Clip"]
    if these["HardSwish"] > those["HardSwish"] and (those["Clip"] or those["HardSigmoid"]):
        del these["HardSwish"], those["Clip"], those["HardSigmoid"]
    lost, gained = listed(these - those), listed(those - these)
    if lost and gained:
        return f"The converted block has {gained} where the original has {lost}."
    return f"The converted block has no {lost}." if lost else gained and f"The converted block has an extra {gained}."


def differences(test: HypothesisTest) -> list[str]:
    block = test.block
    sentences = [structural_difference(block), *differing_settings(block, block.nodes), *_weights(block)]
    return list(filter(None, [*sentences, _pattern(test)]))


def _operators(nodes: Sequence[Node]) -> Counter[str]:
    ops = [op for node in nodes for op in (node.op, node.attrs.get("activation")) if op]
    return Counter(_SAME_OPERATOR.get(op, op) for op in ops if op not in _INCIDENTAL)


def differing_settings(block: Block, nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        partners = [other for other in block.converted_nodes if FUSED.get(other.op, other.op) == node.op]
        namesakes = sum(other.op == node.op for other in block.nodes)
        for name in _SETTINGS if len(partners) == namesakes == 1 else ():
            this, that = (side.attrs.get(name, _DEFAULTS.get(name)) for side in (node, partners[0]))
            comparable = None not in (this, that) and (np.size(this) == np.size(that) or name in _DEFAULTS)
            if comparable and _differ(this, that):
                this, that = (f"{value:.4g}" if isinstance(value, float) else value for value in (this, that))
                yield f"{node.title} has {name} {this}, but its partner has {that}."


def _differ(this: object, that: object) -> bool:
    one, other = np.ravel(np.array(this)), np.ravel(np.array(that))
    return len({one.size, other.size} - {1}) > 1 or bool((one != other).any())


def _weights(block: Block) -> Iterator[str]:
    for pair in block.linear:
        title = pair.original.node.title
        if np.prod(pair.original.kernel.shape) != np.prod(pair.converted.kernel.shape):
            this, that = (shape_text(layer.kernel.shape) for layer in pair)
            yield f"The weight of {title} is {this}, but its partner's is {that}."
        elif wrong := wrong_channels(block, pair):
            yield f"The weights of {title} differ in {wrong} of {counted(pair.original.kernel.outputs, 'channel')}."
        else:
            yield f"The weights of {title} are right."


def wrong_channels(block: Block, pair: LinearPair) -> int:
    """How many filters are not those of the exact fold."""
    if pair.original.kernel.outputs != pair.converted.kernel.outputs:
        return pair.original.kernel.outputs
    matching = block.models.matching.merged
    if matching is not block.models.matching:
        pair = next((each for each in matching.linear().values() if each.converted is pair.converted), pair)
    drift = WeightDrift(matching, pair)
    return int((drift.error > max(WEIGHT_MARGIN * drift.expected, WEIGHT_FLOOR)).sum())


def _pattern(test: HypothesisTest) -> str:
    """How the error lies over the block's result."""
    if test.observed is None:
        return "The converted block does not run on the original's activations."
    x, y = (numbers(side[0]).astype(np.float64) for side in (test.right, test.observed))
    if order := order_of(x, y, test.relative(test.rounding)):
        return f"Its result holds the right values, but {order.text}."
    if x.shape != y.shape:
        return f"Its result is {shape_text(y.shape)} instead of {shape_text(x.shape)}."
    axis = test.block.output.axis
    if not np.isfinite(y - x).all() or not 0 <= axis < x.ndim:
        return ""
    x, error = np.moveaxis(x, axis, 0), np.moveaxis(y - x, axis, 0)
    small = PATTERN_RESIDUAL * _energy(error).sum()
    inside = error[..., 1:-1, 1:-1] if x.ndim == 4 else x[:0]
    if inside.size and _energy(inside).sum() < small:
        return "Only the borders of the feature map differ."
    wrong = int((_energy(error) > test.rounding**2 / len(x) / len(test.right)).sum())
    channels = f"{wrong} of {counted(len(x), 'channel')}"
    x, error = x.reshape(len(x), -1), error.reshape(len(x), -1)
    if x.shape[1] > 2 and _energy(error - error.mean(1, keepdims=True)).sum() < small:
        return f"The results differ by a constant in {channels}."
    if x.shape[1] > 2 and _energy(error - x * (np.vecdot(x, error) / (_energy(x) + 1e-300))[:, None]).sum() < small:
        return f"The results differ by a factor in {channels}."
    return f"The results differ in {channels}."


def _energy(values: Array) -> Array:
    return np.asarray((values.reshape(len(values), -1) ** 2).sum(axis=1))
