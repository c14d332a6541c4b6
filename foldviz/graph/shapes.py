"""The number type and shape of every tensor, inferred on first use."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np
import onnx

from foldviz.graph.constants import EVALUABLE, evaluate
from foldviz.graph.node import OPAQUE
from foldviz.graph.port import MADE_UP, UNKNOWN, Port, Shape, nameless
from foldviz.graph.proto import BULK_BYTES, bulk_weights, to_proto
from foldviz.graph.structure import Structure
from foldviz.graph.tensor import Array, Tensor

INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)
SIZED_BY_VALUE = frozenset(("Reshape", "Resize", "Upsample", "Slice", "Split", "Expand", "Pad", "Squeeze", "Tile"))
MOST_PASSES = 32  # each resolves the sizes that the last one made computable


class Shapes:
    """Folding changes no shape, so a network and all its folds share one of these, with aliases for the new names.

    A runtime enforces the shapes of the graph's inputs, and no others. What a file declares elsewhere may be stale, so
    it only fills the gaps in `port` and `shape`, which are for showing. `symbolic` holds for every input.
    """

    def __init__(self, network: Structure, known: Mapping[str, Port] | None = None) -> None:
        """With `known`, those types are all there is, and nothing is inferred."""
        # A copy, since a reference cycle would keep a dropped network's weights in memory.
        self._network = Structure(**{each.name: getattr(network, each.name) for each in fields(Structure)})
        self._overridable = {port.name for port in network.overridable}
        self._aliases: dict[str, str] = {}
        self._types = {} if known is None else {False: known, True: known}  # without and with the declared shapes

    def port(self, name: str) -> Port:
        port = self._described(name)
        return port if port.name == name else port.renamed(name)

    def shape(self, name: str) -> Shape | None:
        return self._described(name).shape

    def symbolic(self, name: str) -> Shape | None:
        """The shape as it follows from the inputs and the weights alone. Equal symbols are equal sizes."""
        return self._find(name).symbolic

    def dtype(self, name: str) -> np.dtype[Any] | None:
        return self._find(name).dtype or self._described(name).dtype

    def add_aliases(self, aliases: Mapping[str, str]) -> None:
        """Each new tensor has the shape and type of an old one."""
        self._aliases.update(aliases)

    def _described(self, name: str) -> Port:
        port = self._find(name)
        if port is UNKNOWN and name not in self._aliases and name not in self._network.producers:
            return port  # such as a folded weight, of which the file declares nothing
        return self._find(name, declared=True) if port.shape is None or None in port.shape else port

    def _find(self, name: str, declared: bool = False) -> Port:
        """A port of the tensor's type, under any name."""
        while name in self._aliases:
            name = self._aliases[name]
        if (weight := self._network.weights.get(name)) is not None and (declared or name not in self._overridable):
            return nameless(weight.dtype, weight.shape)
        if declared not in self._types:
            self._types[declared] = _infer_all(self._network, declared)
        return self._types[declared].get(name, UNKNOWN)


def _infer_all(network: Structure, declared: bool) -> dict[str, Port]:
    found = _infer(network, declared)
    # Inference reads sizes only from weights. Computing the operands that give sizes lets it go further.
    for _ in range(MOST_PASSES):
        sizes = _computed_sizes(network, found)
        if not sizes:
            break
        nodes = tuple(node for node in network.nodes if sizes.keys().isdisjoint(node.outputs))
        network = replace(network, nodes=nodes, weights={**network.weights, **sizes})
        found |= _infer(network, declared)
    return found


def _infer(network: Structure, declared: bool) -> dict[str, Port]:
    # A weight that the caller can override must not decide a shape.
    unread = {*bulk_weights(network), *(port.name for port in network.overridable)}
    model = to_proto(network, without=unread, as_inputs=True)
    graph, nested = model.graph, any(node.bodies for node in network.nodes)
    # A declaration is of use only where inference could be at a loss.
    makers = ((info, network.producers[info.name]) for info in graph.value_info)
    useful = [info for info, node in makers if node.domain or node.bodies or node.op in SIZED_BY_VALUE]
    del graph.value_info[:]
    graph.value_info.extend(useful)
    if not declared:
        _forget_declared_shapes(network, _graphs(graph, nested))
    _name_open_sizes(graph, len(network.inputs) + len(network.overridable), unique=not declared)
    targets = (node.operand(1) for node in network.nodes if node.is_op("Reshape"))
    if network.opset < 14 and any(name in network.producers for name in targets):
        with suppress(*INFERENCE_ERRORS, onnx.version_converter.ConvertError):  # only then are computed sizes followed
            model = onnx.version_converter.convert_version(model, 14)
    model.opset_import.add(domain=OPAQUE, version=1)
    with suppress(*INFERENCE_ERRORS):  # what was given is then all that is known
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    found: dict[str, Port] = {}
    for graph in _graphs(model.graph, nested):
        for info in (*graph.value_info, *graph.output, *graph.input):
            if info.name not in found or info.type.tensor_type.HasField("shape"):
                found[info.name] = Port(info)
    return found


def _graphs(main: onnx.GraphProto, nested: bool) -> list[onnx.GraphProto]:
    graphs = [main]
    for graph in graphs if nested else ():
        graphs += [a.g for node in graph.node for a in node.attribute if a.type == a.GRAPH]
    return graphs


def _forget_declared_shapes(network: Structure, graphs: list[onnx.GraphProto]) -> None:
    """The number types stay, since a runtime checks those."""
    main, *bodies = graphs
    unchecked = [
        # The shape of an opaque layer's result is the reader's own, which has fitted the later weights to it.
        *(info for info in main.value_info if network.producers[info.name].domain != OPAQUE),
        *(info for info in main.input[: len(network.inputs)] if not info.type.HasField("tensor_type")),
        *(info for graph in graphs for info in graph.output),
        *(info for body in bodies for info in body.input),
    ]
    for info in unchecked:
        kind = info.type
        while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, field).elem_type
        if field == "tensor_type":
            kind.tensor_type.ClearField("shape")


def _name_open_sizes(graph: onnx.GraphProto, inputs: int, unique: bool) -> None:
    """Give each open size a symbol. No runtime checks that sizes of one name are equal, so `unique` sets them apart."""
    taken = set()
    for info in graph.input[:inputs]:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if (size := Port.size_of(dim)) is None or size in taken:
                dim.dim_param = f"{MADE_UP}{info.name}:{axis}"
            elif unique and isinstance(size, str):
                taken.add(size)


def _computed_sizes(network: Structure, found: dict[str, Port]) -> dict[str, Tensor]:
    """The operands that decide shapes, where they follow from small weights and from the sizes known so far."""
    wanted = {name for node in network.nodes if node.op in SIZED_BY_VALUE for name in node.inputs[1:]}
    wanted &= network.producers.keys()
    needed, steps = set(wanted), []
    for node in reversed(network.nodes) if wanted else ():
        if node.is_op(*EVALUABLE) and len(node.outputs) == 1 and node.outputs[0] in needed:
            steps.append(node)
            needed.update(() if node.op == "Shape" else node.inputs)
    fixed = needed - {port.name for port in network.overridable}
    values = {name: w for name in fixed if (w := network.weights.get(name)) and w.nbytes < BULK_BYTES}
    sizes: dict[str, Shape] = {}  # the results of Shape nodes, of which only some entries may be numbers
    for node in reversed(steps):
        source, result = node.operand(0), None
        if node.op == "Shape" and source in found and (shape := found[source].shape) is not None:
            sizes[node.outputs[0]] = shape = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
            result = _numbers(shape, np.arange(len(shape)))
        elif node.op in ("Gather", "Slice") and source in sizes and all(name in values for name in node.inputs[1:]):
            operands = [Tensor(np.arange(len(sizes[source]))), *(values[name] for name in node.inputs[1:])]
            # A Gather's indices are the axes themselves, which saves importing the evaluator.
            picked = operands[1] if node.op == "Gather" else evaluate(node, operands, network.opset)
            result = picked and _numbers(sizes[source], picked.array())
        elif all(name in values for name in node.inputs if name):
            result = evaluate(node, [values.get(name) for name in node.inputs], network.opset)
        if result:
            values[node.outputs[0]] = result
    return {name: values[name] for name in wanted if name in values}


def _numbers(shape: Shape, axes: Array) -> Tensor | None:
    if axes.dtype.kind != "i" or not all(-len(shape) <= axis < len(shape) for axis in axes.flat):
        return None
    picked = [shape[axis] for axis in axes.flat]
    known = all(isinstance(size, int) for size in picked)
    return Tensor(np.array(picked, np.int64).reshape(axes.shape)) if known else None
