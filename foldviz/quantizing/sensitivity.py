"""What each quantiser and each rounded weight costs at the outputs.

All rounding is taken out of the network, and then put back in one place at a time. Taking it out of one place at a
time would show nothing where several places each ruin the outputs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.graph import Array, Draft, Editor, Graph, Node, Port, Tensor
from foldviz.progress import track
from foldviz.quantizing.output_error import output_error
from foldviz.quantizing.staged_run import StagedRun
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.number_types import HALVES
from foldviz.runtime.perturbation import unrounded
from foldviz.runtime.sessions.half_precision import widened

COLUMNS = ("tensor", "kind", "layer", "error", "share")
Rounding = Callable[[Array], Array]


class Sensitivity(NamedTuple):
    tensor: str  # in the rounded network
    kind: str  # "activation" or "weight"
    layer: str  # the node that writes the activation, or reads the weight
    error: float  # of the outputs, relative L2, with only this rounded
    share: float  # of the sum of all squared errors
    nodes: tuple[str, ...]  # those that a quantiser must exclude for it to stay in float


class _Place(NamedTuple):
    row: Sensitivity
    tensors: tuple[str, ...]  # where the rounding goes back in
    rounding: Rounding | Tensor  # a function of the activation, or the weight as it is rounded


def sensitivities(network: Graph, batches: Sequence[Feeds], exact: Mapping[str, Sequence[Tensor]]) -> list[Sensitivity]:
    """The costliest first. `exact` offers, for each layer, what its weight may have been before rounding."""
    editor = Editor(network)
    wide = widened(unrounded(network, editor.constant))  # a quantiser's range stays, since it may stand in for a Relu
    draft = Draft(Editor(wide))
    places = [*_quantisers(editor, network), *_casts(draft, wide, network), *_weights(draft, wide, network, exact)]
    plain = draft.graph(outputs=tuple(Port.of(port.name) for port in wide.outputs)).piece()
    order = {node.name: index for index, node in enumerate(plain.nodes)}

    def position(place: _Place) -> float:
        """Of its first reader, less a half for an activation, so that each is tried before anything has read it."""
        readers = (order[node.name] for name in place.tensors for node in plain.readers.get(name, ()))
        return min(readers, default=len(order)) - 0.5 * callable(place.rounding)

    run, editor, rows = StagedRun(plain, batches), Editor(plain), []
    right = run.outputs()
    for row, tensors, rounding in track(sorted(places, key=position), "Rounding one tensor at a time", len(places)):
        if not (tensors := tuple(name for name in tensors if name in plain.producers or name in plain.weights)):
            continue
        if isinstance(rounding, Tensor):
            trial = Draft(editor)
            trial.weights[tensors[0]] = rounding
            results = run.outputs(draft=trial)
        else:
            for name in tensors:
                run.get(name)
            results = run.outputs(partial(_rounded_at, tensors, rounding))
        rows.append(row._replace(error=output_error(right, results)))
    errors = np.nan_to_num([row.error for row in rows], nan=1e30, posinf=1e30)
    shares = errors**2 / max(errors @ errors, 1e-300)
    return [rows[index]._replace(share=float(shares[index])) for index in np.argsort(-errors, kind="stable")]


def _rounded_at(tensors: tuple[str, ...], rounding: Rounding, values: Feeds) -> Feeds:
    with np.errstate(over="ignore"):
        return values | {name: np.asarray(rounding(values[name]), values[name].dtype) for name in tensors}


def _activation(network: Graph, tensor: str, readers: Sequence[Node]) -> Sensitivity:
    writer = network.producers.get(tensor)
    nodes = tuple(dict.fromkeys(node.name for node in (writer, *readers) if node))
    return Sensitivity(tensor, "activation", writer.label if writer else tensor, 0.0, 0.0, nodes)


def _quantisers(editor: Editor, network: Graph) -> Iterator[_Place]:
    for node in network.nodes:
        if node.op not in ("QuantizeLinear", "DynamicQuantizeLinear") or editor.is_constant(node.inputs[0]):
            continue
        ends = [reader for reader in network.readers.get(node.outputs[0], ()) if reader.op == "DequantizeLinear"]
        scale, zero = editor.constant(node.operand(1)), editor.constant(node.operand(2))
        if not ends or node.scope or (node.op == "QuantizeLinear" and not (scale and scale.size == 1)):
            continue
        offset = zero.array() if zero else np.uint8(0)
        if offset.dtype.kind not in "iu":  # a float8 has no even grid
            continue
        results = tuple(end.outputs[0] for end in ends)
        row = _activation(network, node.inputs[0], [each for name in results for each in network.readers.get(name, ())])
        yield _Place(row, results, partial(_to_grid, scale.exact().item() if scale else None))


def _to_grid(step: float | None, x: Array) -> Array:
    step = step or (x.max(initial=0) - x.min(initial=0)) / 255 or 1.0
    return np.asarray(np.rint(x / step) * step)


def _casts(draft: Draft, wide: Graph, network: Graph) -> Iterator[_Place]:
    for node in wide.nodes:
        if node.is_op("Cast") and node.attrs.get("to") in HALVES and not node.scope:
            draft.set_attrs(node, to=onnx.TensorProto.FLOAT)
            if not draft.editor.is_constant(node.inputs[0]):
                dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attrs["to"])
                yield _Place(_activation(network, node.outputs[0], ()), node.outputs, partial(_to_type, dtype))


def _to_type(dtype: np.dtype[Any], x: Array) -> Array:
    return x.astype(dtype)


def _weights(draft: Draft, wide: Graph, network: Graph, exact: Mapping[str, Sequence[Tensor]]) -> Iterator[_Place]:
    """Where the weight before rounding is not known, noise of one step stands in for the rounding."""
    editor, generator = Editor(network), np.random.default_rng(0)
    for node in network.nodes:
        weight = editor.constant(node.operand(1)) if node.is_op(*LINEAR_OPS) and not node.scope else None
        if weight is None or (step := _step(editor, node.inputs[1], weight)) is None:
            continue
        values = weight.array().astype(np.float32)
        offered = (x for each in exact.get(node.name, ()) for x in (each.array(), each.array().T))
        fitting = (x for x in offered if x.shape == values.shape and (np.abs(x - values) <= step).all())
        if (before := next(fitting, None)) is None:
            before, values = values, values + step * (generator.random(values.shape, np.float32) - 0.5)
        name = draft.new_weight(node.inputs[1], before.astype(np.float32))
        draft.set_input(wide.by_name[node.name], 1, name)
        stored = editor.producers.get(node.inputs[1])
        row = Sensitivity(stored.inputs[0] if stored else node.inputs[1], "weight", node.label, 0.0, 0.0, (node.name,))
        yield _Place(row, (name,), Tensor(values, np.float32))


def _step(editor: Editor, name: str, weight: Tensor) -> Array | None:
    """The distance between a weight's levels. None if it is not rounded."""
    node = editor.producers.get(name)
    if node and node.op == "DequantizeLinear" and (scale := editor.constant(node.inputs[1])):
        shape = [1] * len(weight.shape)
        shape[node.attrs.get("axis", 1) if scale.size > 1 else 0] = -1
        return scale.exact().reshape(shape).astype(np.float32) if len(scale.shape) < 2 else None
    stored = editor.constant(node.inputs[0]) if node and node.is_op("Cast") else None
    half = next((each for each in (weight, stored) if each and each.dtype.name in HALVES.values()), None)
    return None if half is None else np.abs(np.spacing(half.array()).astype(np.float32))
