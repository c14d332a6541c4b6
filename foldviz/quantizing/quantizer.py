"""`fv.quantize`: equalise, calibrate, quantise, round the weights with care, and correct the biases."""

import json
import math
from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import onnx

from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.graph import Attributes, Draft, Editor, Graph
from foldviz.progress import one_bar
from foldviz.quantizing.calibration import draw_batches, held_out, measure
from foldviz.quantizing.equalizing import equalized, require_float
from foldviz.quantizing.noise import Target
from foldviz.quantizing.output_error import output_error, outputs_of
from foldviz.quantizing.qdq import Quantizer
from foldviz.quantizing.refitting import refitted
from foldviz.quantizing.widening import (
    clips_without_zero,
    costliest,
    fewest,
    masks,
    mixed_joins,
    nodes_of,
    with_mixed_outputs_in_float,
)
from foldviz.runtime.data.feeds import Feeds, rows_in

EXCLUDED = "foldviz.nodes_to_exclude"  # the key in the model's metadata


class Quantized(NamedTuple):
    network: Graph
    error: float  # of the outputs, on the samples that were held out
    plain_error: float  # the same after folding, without equalising and refitting
    excluded: list[str]
    samples: int = 0  # that the errors were measured on


@one_bar()
def quantize(network: Graph, inputs: Any, per_channel: bool = True, max_error: float | None = None) -> Quantized:
    require_float(network, "quantised")
    layers = [node for node in network.nodes if node.is_op(*LINEAR_OPS)]
    if other := {dtype.name for node in layers if (dtype := network.shapes.dtype(node.outputs[0]))} - {"float32"}:
        raise FoldvizError(f"{network.name} computes in {min(other)}, but quantising starts from float32.")
    if layers and all(node.scope for node in layers):
        raise FoldvizError(f"All layers of {network.name} lie inside an If or a Loop, where nothing is quantised.")
    if inputs is None:
        raise FoldvizError("Quantising needs real inputs to calibrate on. About 100 typical samples are enough.")
    if max_error is not None and not (isinstance(max_error, Real) and 0 < max_error < 1):
        raise FoldvizError(f"The largest allowed error is relative, such as 0.05, so it cannot be {max_error!r}.")
    batches = draw_batches(network, inputs)
    if not any(x.any() for feeds in batches for x in feeds.values()):
        raise FoldvizError("The inputs are all zeros, so they show no ranges. Give about 100 typical samples.")
    if max_error is not None and len(batches) < 2:
        raise FoldvizError("A largest error is checked on samples that are held out, but these leave none. Give more.")
    return quantize_on(network, *held_out(batches), per_channel, max_error)


def quantize_on(
    network: Graph,
    fitted: Sequence[Feeds],
    tried: Sequence[Feeds],
    per_channel: bool,
    max_error: float | None = None,
) -> Quantized:
    """Ranges, weights and biases come from `fitted`, and every choice is made on `tried`."""
    stepper = Stepper(network, target="onnx")
    folded = stepper.finish()
    statistics, right = measure(folded, fitted), outputs_of(folded, tried)
    in_float = [*mixed_joins(folded, statistics), *masks(folded, statistics), *clips_without_zero(folded)]

    def attempt(quantizer: Quantizer, widened: Sequence[str] = (), refit: bool = True) -> Quantized:
        excluded = list(dict.fromkeys([*in_float, *widened]))
        result = with_mixed_outputs_in_float(quantizer(per_channel, excluded), statistics)
        result = refitted(result, quantizer.network, fitted) if refit else result
        return Quantized(result, output_error(right, outputs_of(result, tried)), 0.0, excluded)

    even = equalized(stepper, statistics, Target(per_channel, own=True))
    with Quantizer(_tidied(folded), fitted) as alone, Quantizer(_tidied(even), fitted) as chosen:
        plain, best = attempt(alone, refit=False), attempt(chosen)
        if not best.error <= plain.error:
            chosen, best = alone, min(plain, attempt(alone), key=lambda each: each.error)
        if max_error is not None and not best.error <= max_error:
            ranking = costliest(best.network, chosen.network, tried)
            widen = cache(lambda count: attempt(chosen, nodes_of(ranking[:count])))
            if (count := fewest(len(ranking), lambda count: widen(count).error <= max_error)) is None:
                raise FoldvizError(
                    f"No 8-bit version of {network.name} has an error of {max_error:.2g} or less. "
                    f"It is {best.error:.2g} with nothing widened. Allow a larger error, or use float16."
                )
            best = widen(count)
    if not math.isfinite(best.error):
        raise FoldvizError(
            f"In 8 bits, {network.name} gives NaN or infinity. Allow a largest error, such as max_error=0.05, "
            "and the nodes that need it stay in float."
        )
    return best._replace(
        network=_listing(best.network, best.excluded), plain_error=plain.error, samples=sum(map(rows_in, tried))
    )


def _tidied(network: Graph) -> Graph:
    """The same function, in the form that gets 8-bit weights and kernels."""
    draft = Draft(Editor(network))
    for node in network.nodes:
        for slot, name in () if draft.editor.is_constant(node.outputs[0]) else enumerate(node.inputs):
            if name in network.producers and (value := draft.constant(name)):  # it would be stored as floats
                draft.set_input(node, slot, draft.new_weight(name, value))
        for slot, name in ((1, "alpha"), (2, "beta")) if node.is_op("Gemm") else ():  # the quantiser drops beta
            if (factor := node.attrs.get(name, 1)) != 1 and (value := draft.constant(node.operand(slot))):
                draft.set_attrs(draft.set_constant(node, slot, factor * value.exact()), **{name: None})
        if node.is_op("ReduceMean") and node.attrs.get("keepdims", 1):
            rank, given = len(draft.editor.shape(node.inputs[0]) or ()), draft.constant(node.operand(1))
            axes = given.array().tolist() if given else node.attrs.get("axes", ())
            if rank > 3 and sorted(axis % rank for axis in axes) == list(range(2, rank)):
                draft.put(node.replaced(op="GlobalAveragePool", inputs=node.inputs[:1], attrs=Attributes()))
    return draft.graph().piece()


def nodes_to_exclude(network: Graph) -> list[str]:
    return [
        name for entry in network.header.metadata_props if entry.key == EXCLUDED for name in json.loads(entry.value)
    ]


def _listing(network: Graph, excluded: list[str]) -> Graph:
    header = onnx.ModelProto()
    header.CopyFrom(network.header)
    header.metadata_props.add(key=EXCLUDED, value=json.dumps(excluded))
    return network.derive(header=header)
