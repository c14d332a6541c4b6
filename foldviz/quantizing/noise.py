"""The output error that 8-bit rounding causes for a choice of factors, and the factors that make it least.

Rounding adds noise of variance step²/12, and a channel's `gain` says how much of that reaches the outputs. Dividing
a tensor's channels by s changes the step of the tensor, of the weights that write it and of the weights that read it:

    tensor   step = max(range / s) / 255             cost = step²/12 · Σ gain·s²
    weight   step = max(|W|·s_in / s_out) / 127      cost = step²/12 · Σ gain·s_out² · Σ input²/s_in²

The sum of all costs is convex in log s, so it has one minimum, which weighs activations against weights.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from foldviz.folding.channel_groups import FIXED, ChannelGroups, ScaledLayer
from foldviz.graph import Array, Graph, Node
from foldviz.quantizing.calibration import Statistics
from foldviz.quantizing.saturation import lowest_that_matters

POWER = 8  # a maximum is taken as this norm, which is smooth, and leaves room for values beyond those seen
ITERATIONS = 60
MAX_FACTOR = 64.0  # and its inverse
NEGLIGIBLE = 1e-3  # no channel's range or gain counts as less than this share of its tensor's
MIN_SLOPE = 0.01  # a channel that an activation always shut off here may pass on other inputs
HEADROOM = 2.0  # between a channel's largest value and a cap that is not its own
MEAN_WEIGHT = 4  # uncorrected, a weight's error shifts all positions alike, so no pooling averages it out
REFITTED = 0.5  # the share of a weight's noise that careful rounding leaves
PAYS = 0.02  # a new node must lower the squared error by this share of what is left in the end
CAP_PAYS = 0.25  # a Min costs more than a Mul, since runtimes have no 8-bit kernel for it
_KEEP_THE_GRID = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "MaxPool")

Pulls = list[tuple[Array, Array]]  # channels, and how fast a cost changes with the logarithm of their factors


class Target(NamedTuple):
    """The quantiser that the factors are for."""

    per_channel: bool = True
    own: bool = False  # `fv.quantize`, which corrects biases, and may clip what its grids cannot hold anyway


class TensorCost(NamedTuple):
    channels: Array
    ranges: Array
    gains: Array  # with the size of a step and the 1/12
    cap: float = np.inf  # of the ranges, while all factors are 1

    def __call__(self, factors: Array) -> tuple[float, Pulls, Pulls]:
        """The cost, and the parts of its gradient that rise and fall with the factors."""
        s = factors[self.channels]
        shares = ((np.minimum(self.ranges, self.cap) if (s == 1).all() else self.ranges) / s) ** POWER
        costs = shares.sum() ** (2 / POWER) * self.gains * s**2
        return costs.sum(), [(self.channels, costs)], [(self.channels, costs.sum() * shares / shares.sum())]


class WeightCost(NamedTuple):
    channels: Array  # those that it reads, then those that it writes
    peaks: Array  # [groups, outputs, inputs]: the largest tap, to the POWER
    squares: Array  # of each input
    gains: Array  # of each output, with the size of a step and the 1/12
    per_channel: bool

    def __call__(self, factors: Array) -> tuple[float, Pulls, Pulls]:
        groups = len(self.peaks)
        inputs, outputs = self.channels[: self.squares.size], self.channels[self.squares.size :]
        s, t = factors[inputs].reshape(groups, -1), factors[outputs].reshape(groups, -1)
        seen = self.squares.reshape(groups, -1) / s**2
        rows = (self.peaks @ s[..., None] ** POWER)[..., 0] / t**POWER + 1e-200
        steps = rows if self.per_channel else rows.sum()
        costs = steps ** (2 / POWER) * self.gains.reshape(groups, -1) * t**2 * seen.sum(axis=1, keepdims=True)
        through_step = costs if self.per_channel else costs.sum() * rows / steps
        columns = ((through_step / rows / t**POWER)[:, None] @ self.peaks)[:, 0] * s**POWER
        through_data = costs.sum(axis=1, keepdims=True) * seen / seen.sum(axis=1, keepdims=True)
        if self.per_channel:  # a row's own factor cancels, and so does that of its only input
            mixes = self.peaks.shape[2] > 1
            return costs.sum(), [(inputs, columns)] * mixes, [(inputs, through_data)] * mixes
        return costs.sum(), [(inputs, columns), (outputs, costs)], [(inputs, through_data), (outputs, through_step)]


def best_factors(
    network: Graph, channels: ChannelGroups, statistics: Mapping[str, Statistics], target: Target
) -> Array:
    """One for each channel's number. They are all 1 in a group that would need a node which does not pay."""
    gains = _gains(network, channels, statistics)
    costs = [*_tensor_costs(network, channels, statistics, gains, target)]
    costs += _weight_costs(channels, statistics, gains, target)
    lower, upper = np.full(channels.count, 1 / MAX_FACTOR), np.full(channels.count, MAX_FACTOR)
    lower[FIXED] = upper[FIXED] = 1
    prices: defaultdict[int, float] = defaultdict(float)
    for activation in channels.activations:
        numbers = channels.of(activation.source).reshape(-1)
        if activation.name != "Clip" or not target.own:
            cap_pays = CAP_PAYS if network.opset >= 8 else np.inf  # before that, a Min does not broadcast
            prices[channels.groups[numbers.max()]] += cap_pays if activation.name == "Clip" else PAYS
            continue
        # The cap stays one number, so no channel may come near it that did not reach it before.
        seen = _ranges(network, channels, statistics, activation.nodes[0].outputs[0], target)
        np.maximum.at(lower, numbers, 1 if seen is None else np.minimum(1, HEADROOM * seen / activation.cap))
        upper[numbers] = 1
    factors = _minimise(costs, np.ones(channels.count), lower, upper)

    touching = defaultdict(list)
    for cost in costs:
        for group in np.unique(channels.groups[cost.channels]):
            touching[group].append(cost)
    total = sum(cost(factors)[0] for cost in costs)
    for group in np.unique(channels.groups[channels.shared[FIXED:]]):
        without = np.where(members := channels.groups == group, 1, factors)
        saved = sum(cost(without)[0] - cost(factors)[0] for cost in touching[group])
        if not saved > max(prices[group], 1e-4) * total:
            factors, lower[members], upper[members] = without, 1, 1
    return _minimise(costs, factors, lower, upper, ITERATIONS // 3)


def _minimise(
    costs: list[TensorCost | WeightCost], factors: Array, lower: Array, upper: Array, iterations: int = ITERATIONS
) -> Array:
    """Move each factor towards where the rising and the falling part of its gradient are equal."""
    for _ in range(iterations):
        pulls = np.full((2, len(factors)), 1e-100)
        for cost in costs:
            for total, parts in zip(pulls, cost(factors)[1:], strict=True):
                for numbers, values in parts:
                    np.add.at(total, numbers, values.reshape(-1))
        factors = np.clip(factors * (pulls[1] / pulls[0]) ** (1 / (2 * POWER)), lower, upper)
    return factors


def _ranges(
    network: Graph, channels: ChannelGroups, statistics: Mapping[str, Statistics], tensor: str, target: Target
) -> Array | None:
    """Each channel's largest magnitude. None unless the factors vary along the axis that was measured."""
    numbers, seen = channels.of(tensor), statistics.get(tensor)
    axis = network.channel_axis(tensor, len(network.shapes.shape(tensor) or ()))
    if seen is None or numbers.shape != (1,) * axis + seen.low.shape:
        return None
    low, high, producer = seen.low, seen.high, network.producers[tensor]
    if producer.is_op("Relu", "Clip") and (before := statistics.get(producer.inputs[0])):
        high = np.maximum(high, np.sqrt(before.variance))  # a channel that seldom fires may do so on other inputs
        high = high if target.own else np.maximum(high, before.high)  # a Min comes behind the quantiser
    for activation in channels.activations if target.own else ():
        if activation.source == tensor:
            low = np.maximum(low, lowest_that_matters(channels.editor, activation, seen))
    ranges = np.maximum(high, -low)
    return np.asarray(np.maximum(ranges, NEGLIGIBLE * ranges.max()) + 1e-12)


def _tensor_costs(
    network: Graph,
    channels: ChannelGroups,
    statistics: Mapping[str, Statistics],
    gains: Mapping[str, Array],
    target: Target,
) -> Iterator[TensorCost | WeightCost]:
    caps = {activation.nodes[0].outputs[0]: activation.cap for activation in channels.activations}
    for tensor in channels.tensors:
        reader = channels.editor.sole_reader(tensor)
        if tensor not in gains or network.producers[tensor].op in _KEEP_THE_GRID:
            continue
        if reader and reader.is_op("Relu", "Clip"):  # the quantiser stands behind it
            continue
        if (ranges := _ranges(network, channels, statistics, tensor, target)) is not None:
            low, high = min(statistics[tensor].low.min(), 0), max(statistics[tensor].high.max(), 0)
            width = (high - low) / max(high, -low, 1e-30)  # 2 where both signs reach as far
            weights = gains[tensor] * (width / 255) ** 2 / 12
            yield TensorCost(channels.of(tensor).reshape(-1), ranges, weights, caps.get(tensor, np.inf))


def _weight_costs(
    channels: ChannelGroups, statistics: Mapping[str, Statistics], gains: Mapping[str, Array], target: Target
) -> Iterator[WeightCost]:
    for layer in channels.layers.values():
        gain, filters = gains.get(layer.node.outputs[0]), layer.filters()
        if gain is None or gain.size != layer.outputs.size or not np.isfinite(filters).all():
            continue
        squares, seen = np.ones(layer.inputs.size), statistics.get(layer.data or "")
        if seen and seen.mean.size == squares.size:
            squares = REFITTED * seen.variance if target.own else seen.variance + MEAN_WEIGHT * seen.mean**2
        yield WeightCost(
            channels.shared[np.concatenate([layer.inputs, layer.outputs])],
            np.abs(filters).max(axis=3).astype(float) ** POWER,
            (squares + 1e-6 * squares.mean()) * filters.shape[3],
            gain / 127**2 / 12,
            target.per_channel and layer.node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul"),
        )


def _gains(network: Graph, channels: ChannelGroups, statistics: Mapping[str, Statistics]) -> dict[str, Array]:
    """For each channel, the squared relative output error that independent noise of variance 1 causes."""
    outputs = {port.name: statistics[port.name] for port in network.outputs if port.name in statistics}
    gains = {name: np.full(seen.mean.size, 1 / (seen.square.sum() + 1e-30)) for name, seen in outputs.items()}
    for node in reversed(network.nodes):
        operands = [name for name in node.inputs if name in statistics and not node.is_op("Shape", "Size")]
        for result in filter(statistics.__contains__, node.outputs):
            after = statistics[result].variance
            if result not in gains:  # only integers come of it, as from an ArgMax
                gains[result] = np.full(after.size, 1 / after.sum())
            gain = gains[result] = gains[result] + NEGLIGIBLE * (gains[result] @ after) / after.sum()
            for name in operands:
                passed = _passed_back(node, channels.layers.get(node.name), name, gain, statistics[result], statistics)
                before = statistics[name].square + 1e-30
                if passed is None or passed.size != before.size:  # a relative error stays what it is
                    passed = np.full(before.size, (gain @ statistics[result].square) / before.sum() / len(operands))
                gains[name] = gains.get(name, 0) + passed
    return gains


def _passed_back(
    node: Node,
    layer: ScaledLayer | None,
    operand: str,
    gain: Array,
    after: Statistics,
    statistics: Mapping[str, Statistics],
) -> Array | None:
    before = statistics[operand].variance
    if layer and layer.data:
        if gain.size != layer.outputs.size:
            return None
        squares = np.einsum("goit,goit->goi", filters := layer.filters(), filters)
        return np.asarray(gain.reshape(len(squares), 1, -1) @ squares).reshape(-1)
    if node.is_op("Concat") and gain.size != before.size and all(name in statistics for name in node.inputs):
        start = sum(statistics[name].mean.size for name in node.inputs[: node.inputs.index(operand)])
        return gain[start : start + before.size]
    if gain.size != before.size:
        return None
    if node.is_op("Add", "Sub", "Sum", "Concat"):
        return gain
    if node.is_op("Mul") and (other := statistics.get(node.inputs[node.inputs[0] == operand])):
        return gain * other.square if other.square.size in (1, gain.size) else None
    least = MIN_SLOPE * after.square.sum() / (statistics[operand].square.sum() + 1e-30)
    return np.asarray(gain * np.maximum(after.variance / before, least))
