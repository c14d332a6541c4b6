"""`fv.equalize`: folding, and then evening out the channels' ranges with exact factors."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.folding.channel_groups import FIXED, ChannelGroups
from foldviz.folding.steps import Blocked
from foldviz.graph import Draft, Editor, Graph
from foldviz.graph.constants import QUANTISERS
from foldviz.graph.graph import AnyGraph, require_graph
from foldviz.progress import one_bar, track
from foldviz.quantizing.calibration import Statistics, draw_batches, estimate, measure
from foldviz.quantizing.noise import Target, best_factors
from foldviz.quantizing.scaling import clip_source, on_grid, saturating_step, scaling_step, source_limit


@one_bar()
def equalize(network: AnyGraph | Stepper[AnyGraph], inputs: Any = None, per_channel: bool = True) -> AnyGraph:
    """A folded float network with the same outputs, whose channels have ranges that suit one 8-bit scale.

    `inputs` are as for `fv.compare`; without them, the ranges follow from the weights and the BatchNorms' statistics.
    `per_channel` says whether the quantiser will give weights a scale per channel. A `Stepper` takes each step.
    """
    stepper = network if isinstance(network, Stepper) else Stepper(network, target="onnx")
    require_float(stepper.original, "equalised")
    if stepper.network.source.format in ("caffe", "darknet", "ncnn"):
        raise FoldvizError('Equalising adds nodes that only ONNX can store. Make the Stepper with target="onnx".')
    batches = None if inputs is None else draw_batches(stepper.original, inputs)
    folded = stepper.finish()
    statistics = estimate(folded, stepper.original) if batches is None else measure(folded, batches)
    return equalized(stepper, statistics, Target(per_channel))


def require_float(network: Graph, action: str) -> None:
    require_graph(network)
    network.piece().require_complete(action)
    if any(node.op in QUANTISERS or node.op.startswith("QLinear") or "Integer" in node.op for node in network.nodes):
        raise FoldvizError(f"{network.name} is quantised already, so it cannot be {action}. Give the float network.")


def equalized(stepper: Stepper[AnyGraph], statistics: Mapping[str, Statistics], target: Target) -> AnyGraph:
    """Take the steps from the stepper's network, whose statistics these are."""
    folded, exact = stepper.network, not target.own
    channels = ChannelGroups(Editor(folded))
    with np.errstate(all="ignore"):
        factors = np.nan_to_num(best_factors(folded, channels, statistics, target), nan=1.0)
    for activation in channels.activations:
        if activation.name != "Clip" and (factors[numbers := channels.of(activation.source)] != 1).any():
            factors[numbers] = on_grid(factors[numbers])
    factors[: FIXED + 1] = 1
    factors = factors[channels.shared]

    taken = np.ones_like(factors)
    groups = np.unique(channels.groups[channels.shared[factors != 1]])
    for group in track(groups, "Equalising", len(groups)):
        own = np.where(channels.groups == group, factors, 1)
        with suppress(Blocked):  # a weight would leave the range of its number type
            stepper.take(scaling_step(stepper.editor, channels, own, statistics, exact))
            taken *= own
    inside = {node.name for activation in channels.activations for node in activation.nodes}
    for gate in folded.nodes:
        seen = statistics.get(gate.operand(0)) if gate.name not in inside and not gate.scope else None
        if seen and (step := saturating_step(stepper.editor, stepper.editor.nodes[gate.name], seen, exact)):
            stepper.take(step)
    if exact:
        return stepper.network

    network = stepper.network
    draft = Draft(Editor(network))
    for activation in channels.activations:
        seen = statistics.get(activation.source)
        if seen and (low := source_limit(channels.editor, activation, seen, taken[channels.of(activation.source)])):
            clip_source(draft, activation, low)
    return cast(AnyGraph, draft.graph())
