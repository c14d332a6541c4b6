"""Putting converted blocks right, with as little change as does it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Block
from foldviz.drift.boundaries import Boundary
from foldviz.drift.diagnosis.inquiry import Fault
from foldviz.drift.diagnosis.ranges import Clipping, zero_point
from foldviz.drift.diagnosis.shared_quantisers import SharedQuantiser
from foldviz.drift.diagnosis.trial import patch_of, patched
from foldviz.drift.opsets import at_opset, is_same_at
from foldviz.drift.skeleton import FUSED, WEIGHT_FOLDS, Skeleton
from foldviz.drift.sums import summed
from foldviz.errors import CannotRun, FoldvizError
from foldviz.folding import fold
from foldviz.graph import Array, Attributes, Body, Editor, Graph, Node, Source, Tensor
from foldviz.graph.names import fresh
from foldviz.graph.tensor import is_float
from foldviz.mistakes.block_index import BlockIndex

Pairs = list[tuple[Node, Node]]  # a converted node, and a right one
Adapter = tuple[str, tuple[Array, ...], dict[str, object]]  # an operator, its constants and its attributes
_CARRIERS = ("Transpose", "Cast", "Identity", "Dropout", "Flatten", "Reshape", "QuantizeLinear", "DequantizeLinear")


def mended(bench: Bench, faults: Iterable[Fault], others: Iterable[Fault] = ()) -> Graph:
    """The mistakes of the `others` stay as they are, even in a block that is put right."""
    mender = Mender(bench.twin)
    blocks: dict[Block, None] = {}
    unquantised = set()
    for fault in faults:
        unquantised |= {s.block for s in fault.sightings if isinstance(s.detail, SharedQuantiser)}
        clipped = [(s.block, s.detail) for s in fault.sightings if isinstance(s.detail, Clipping)]
        for block, clipping in clipped:
            assert isinstance(block, Block)
            mender.widen(block, clipping)
        blocks |= dict.fromkeys(block for block in fault.blocks if isinstance(block, Block) and not clipped)
    kept = patch_of(bench.original.anatomy, [guess for fault in others for guess in fault.guesses])
    for block in blocks:
        right = patched(block.original, kept)
        folded = fold(right, WEIGHT_FOLDS, target="onnx")
        alignments = _alignments(block, right, folded)
        if block in unquantised or not any(mender.copy_values(block, right, *each) for each in alignments):
            mender.graft(block, folded)
    return mender.network()


def _alignments(block: Block, unfolded: Graph, folded: Graph) -> Iterator[tuple[Graph, Pairs]]:
    """Ways to pair the converted nodes with those of a right block: one by one, or the linear layers alone."""
    side, own = block.bench.converted, set(block.converted_nodes)
    if any(node.bodies for node in (*block.nodes, *own)):
        return  # a subgraph is replaced whole
    inner = (name for node in own for name in node.outputs if name != block.output.converted)
    readers = (node for name in inner for node in side.network.readers.get(name, ()) if side.on_data_path(node))
    if any(node not in own and node.outputs[0] not in side.first_copy for node in readers):
        return  # another block needs these nodes as they are
    wrong = [node for node in block.converted_nodes if node.op not in _CARRIERS]
    for model in (folded, unfolded):
        right = [node for node in BlockIndex(model).nodes if node.op not in _CARRIERS]
        if [node.op for node in right] == [node.op for node in wrong]:
            yield model, list(zip(wrong, right, strict=True))
    layers = ((pair.converted.node, folded.by_name[pair.original.node.name]) for pair in block.linear)
    yield folded, [(old, new) for old, new in layers if FUSED.get(old.op, old.op) == new.op]


class Mender:
    def __init__(self, twin: Graph) -> None:
        self.twin, self.grafted = twin, False
        self.nodes: dict[str, tuple[Node, ...]] = {}  # what takes the place of each node that changes
        self.weights: dict[str, Tensor] = {}
        self._taken = {
            *twin.by_name,
            *twin.producers,
            *twin.weights,
            *twin.removed,
            *(port.name for port in twin.inputs),
            *(
                name
                for node in twin.nodes
                for body in node.bodies
                for name in (body.scope, *(p.name for p in body.inputs))
            ),
        }

    def network(self) -> Graph:
        twin, source = self.twin, self.twin.source
        if self.grafted:  # the writers of other formats edit their own layers, and cannot take new ones
            source = Source("onnx", source.paths, source.notes, source.has_weights, source.example_shapes)
        header = onnx.ModelProto()
        header.CopyFrom(twin.header)
        del header.graph.value_info[:]  # a mended pool changes the sizes after it
        nodes = tuple(new for node in twin.nodes for new in self.nodes.get(node.name, (node,)))
        return twin.derive(nodes=nodes, weights={**twin.weights, **self.weights}, source=source, header=header).piece()

    def widen(self, block: Block, clipping: Clipping) -> None:
        """Fit the quantiser's range to its values. Those that share its scale, as behind a pool, get the same."""
        quantiser, side = clipping.quantiser.node, block.bench.converted
        zero, scale = zero_point(block, quantiser), side.constant(quantiser.inputs[1])
        assert scale is not None
        limits, (low, high) = np.iinfo(zero.dtype), (min(clipping.reach[0], 0), max(clipping.reach[1], 0))
        if not zero.any() and limits.min:  # a runtime that got symmetric ranges may take no others
            step = max(high, -low) / limits.max
        else:
            step = (high - low) / (limits.max - limits.min)
            zero = np.full_like(zero, round(limits.min - low / step))
        grid = (
            self._store(quantiser.inputs[1], np.full(scale.shape, step, scale.dtype)),
            self._store("zero_point", zero),
        )
        for node in self.twin.readers[quantiser.inputs[1]]:
            if node.op.endswith("uantizeLinear") and side.on_data_path(node):
                self.nodes[node.name] = (node.replaced(inputs=(node.inputs[0], *grid)),)

    def copy_values(self, block: Block, right: Graph, model: Graph, pairs: Pairs) -> bool:
        """Give converted nodes the weights and attributes of their partners, if they then compute `right`."""
        editor, side, piece = Editor(model), block.bench.converted, block.converted
        nodes = {old.name: self._with_values(old, side, new, editor) for old, new in pairs}
        changed = tuple(nodes.get(node.name, node) for node in piece.nodes)
        piece = piece.derive(nodes=changed, weights={**piece.weights, **self.weights})
        try:
            wanted = block.reference() if right is block.original else block.run(right, block.original_feeds())
            results = block.run_converted(piece)
            enough = bool(pairs) and summed(wanted, results).overall <= block.limit
            if enough and (group := block.wrong_group):
                enough = block.groups(results).group(group.axis, group.indices).error < group.error / 10
        except CannotRun:
            return False
        self.nodes |= {name: (node,) for name, node in nodes.items() if enough}
        return enough

    def _with_values(self, old: Node, side: Skeleton, new: Node, editor: Editor) -> Node:
        fused = [proto for proto in old.attrs.protos if proto.name.startswith("activation")]
        node = old.replaced(attrs=Attributes([*new.attrs.protos, *fused]))
        if not any(map(editor.constant, new.inputs)):
            return node
        data = iter(side.data_operands(old))
        dtypes = [tensor.dtype for name in old.inputs if (tensor := side.constant(name)) and is_float(tensor.dtype)]
        inputs: list[str] = []
        for slot, name in enumerate(new.inputs):
            if tensor := editor.constant(name):
                dtype = dtypes[0] if dtypes and is_float(tensor.dtype) else tensor.dtype
                inputs.append(self._store(f"{old.name}.{slot}", Tensor(tensor.stored, dtype, tensor.factors)))
            elif name in editor.overridable:
                inputs.append(old.operand(slot))
            else:
                inputs.append(name and next(data, ""))
        return node.replaced(inputs=tuple(inputs))

    def graft(self, block: Block, model: Graph) -> None:
        """Put the model in the converted block's place, in the original's layout and number type."""
        end, model = block.output, _without_hardswish(model)
        model = model if is_same_at(model, self.twin.opset) else at_opset(model, self.twin.opset)
        if end.converted not in self.twin.producers:
            raise FoldvizError(f"The block '{block.name}' has no nodes in {self.twin.name} to replace.")
        bodies = [body for node in model.nodes for body in node.bodies]
        inner = (port.name for body in bodies for port in body.inputs)
        names = {name: self._claim(name) for name in (*model.weights, *model.producers, *inner)} | {"": ""}
        scopes = {body.scope: self._claim(body.scope) for body in bodies} | {"": ""}
        shared = {port.name for port in model.overridable} & {port.name for port in self.twin.overridable}
        self.weights |= {names[name]: tensor for name, tensor in model.weights.items() if name not in shared}
        names |= {name: name for name in shared}
        nodes: list[Node] = []
        for port, start in zip(block.original.inputs, block.inputs, strict=True):
            names[port.name] = self._chain(nodes, start.converted, self._adapters(start, port.dtype, inward=True))
        for node in model.nodes:
            inputs, outputs = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
            own = tuple(_renamed(body, scopes[body.scope], names) for body in node.bodies)
            fields = {"inputs": inputs, "outputs": outputs, "scope": scopes[node.scope], "bodies": own}
            nodes.append(node.replaced(name=self._claim(node.name), layer=None, **fields))
        result = self._chain(nodes, names[end.original], self._adapters(end, block.reference()[0].dtype, inward=False))
        if not nodes or nodes[-1].outputs != (result,):
            self._chain(nodes, result, [("Identity", (), {})])
        nodes[-1] = nodes[-1].replaced(outputs=(end.converted,))
        copies = [name for name, first in block.bench.converted.first_copy.items() if first == end.converted != name]
        for tensor in (end.converted, *copies):
            name = self.twin.producers[tensor].name
            old, *earlier = self.nodes.get(name, (self.twin.by_name[name],))  # a Split ends several blocks
            idle = old.replaced(outputs=tuple(self._claim(own) if own == tensor else own for own in old.outputs))
            copy = Node(self._claim(old.name), "Identity", (end.converted,), (tensor,))
            self.nodes[name] = (idle, *earlier, *(nodes if tensor == end.converted else [copy]))
        self.grafted = True

    def _adapters(self, boundary: Boundary, dtype: np.dtype[Any] | None, inward: bool) -> list[Adapter]:
        """The operators between the converted network's tensor and the original's form of it."""
        steps: list[Adapter] = []
        if boundary.order:
            order = np.argsort(boundary.order).tolist() if inward else list(boundary.order)
            steps.append(("Transpose", (), {"perm": order}))
        if boundary.shapes:
            steps.append(("Reshape", (np.array([-1, *boundary.shapes[not inward][1:]]),), {}))
        if dtype is not None and boundary.dtype is not None and dtype != boundary.dtype:
            steps.append(
                ("Cast", (), {"to": onnx.helper.np_dtype_to_tensor_dtype(dtype if inward else boundary.dtype)})
            )
        return steps[::-1] if inward else steps

    def _chain(self, nodes: list[Node], tensor: str, steps: Sequence[Adapter]) -> str:
        for op, constants, attrs in steps:
            name, operands = self._claim(f"{tensor}/{op}"), [self._store("shape", values) for values in constants]
            nodes.append(Node(name, op, (tensor, *operands), (tensor := name,), Attributes().updated(**attrs)))
        return tensor

    def _store(self, like: str, values: Array | Tensor) -> str:
        name = self._claim(like)
        self.weights[name] = values if isinstance(values, Tensor) else Tensor(values)
        return name

    def _claim(self, wanted: str) -> str:
        self._taken.add(name := fresh(wanted, self._taken.__contains__))
        return name


def _renamed(body: Body, scope: str, names: Mapping[str, str]) -> Body:
    inputs, outputs = (tuple(port.renamed(names[port.name]) for port in ports) for ports in (body.inputs, body.outputs))
    return replace(body, scope=scope, inputs=inputs, outputs=outputs)


def _without_hardswish(model: Graph) -> Graph:
    """Older opsets lack it, and ONNX Runtime expands it under names that a model it has optimised may hold already."""
    nodes: list[Node] = []
    for node in model.nodes:
        if node.is_op("HardSwish"):
            gate = f"{node.outputs[0]}/gate"
            nodes.append(Node(gate, "HardSigmoid", node.inputs, (gate,), Attributes().updated(alpha=1 / 6)))
            node = node.replaced(op="Mul", inputs=(*node.inputs, gate))
        nodes.append(node)
    return model.derive(nodes=tuple(nodes))
