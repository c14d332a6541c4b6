"""`BlockIndex`: groups one network's nodes into a linear layer with its bias, BatchNorm and activation."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from foldviz.folding.activations import activation_at
from foldviz.folding.affine.linear import LINEAR_OPS, Linear
from foldviz.folding.affine.maps import Map, chain, constant_map
from foldviz.graph import Editor, Graph, Node
from foldviz.graph.channel_maps import is_training
from foldviz.graph.graph import require_graph
from foldviz.graph.tensor import is_float

Nodes = tuple[Node, ...]
_OTHER_ACTIVATIONS = ("PRelu", "Elu", "Selu", "Celu", "Gelu", "HardSigmoid", "Softplus")
_REARRANGING = ("Identity", "Dropout", "Cast", "Transpose")


class BlockIndex:
    """It looks at structure alone. A "norm" is a BatchNorm with its Scale, or a run of constant arithmetic."""

    def __init__(self, network: Graph) -> None:
        require_graph(network)
        self.network, self.editor = network, Editor(network)
        self.nodes = [n for n in network.nodes if not n.scope and not all(map(self.editor.is_constant, n.outputs))]

    def linear(self, node: Node | None) -> Linear | None:
        if node is None or not node.is_op(*LINEAR_OPS) or self.editor.is_constant(node.inputs[0]):
            return None
        weight = self.editor.constant(node.inputs[1])
        fixed_bias = not node.operand(2) or self.editor.is_constant(node.inputs[2])
        return Linear.of(node, weight.shape) if weight and fixed_bias and is_float(weight.dtype) else None

    def layer(self, node: Node) -> Linear:
        """The linear layer of a block that has one."""
        layer = self.linear(self.block(node)[0])
        assert layer is not None, "a mistake applies only where it finds its layer"
        return layer

    def bias_add(self, layer: Linear) -> Node | None:
        """The Add that stands in for the layer's bias operand."""
        reader = None if layer.bias else self.editor.sole_reader(layer.node.outputs[0])
        link = reader and reader.is_op("Add") and constant_map(self.editor, reader)
        return reader if link and link.affine.scale.size == layer.kernel.outputs else None

    def result(self, layer: Linear) -> str:
        """The layer's output, bias included."""
        return (self.bias_add(layer) or layer.node).outputs[0]

    def is_batchnorm(self, node: Node) -> bool:
        if not node.is_op("BatchNormalization") or is_training(node):
            return False
        return all((tensor := self.editor.constant(name)) and len(tensor.shape) == 1 for name in node.inputs[1:])

    def norm(self, node: Node) -> Nodes:
        """The norm that starts at `node`, if one does."""
        if not self.is_batchnorm(node):
            head = constant_map(self.editor, node)
            return chain(self.editor, head).nodes if head and head.affine.axes <= {1} else ()
        reader = self.editor.sole_reader(node.outputs[0])
        scale: Map | None = constant_map(self.editor, reader) if reader else None
        return (node, *chain(self.editor, scale).nodes) if scale and scale.affine.axes == {1} else (node,)

    def norm_after(self, layer: Linear) -> Nodes:
        """The BatchNorm that reads the layer's result along its channels."""
        result = self.result(layer)
        if layer.node.op == "MatMul" and len(self.editor.shape(result) or ()) != 2:
            return ()
        return next((self.norm(node) for node in self.editor.readers(result) if self.is_batchnorm(node)), ())

    def layer_before(self, batchnorm: Node) -> Linear | None:
        layer = self.linear(self.block(batchnorm)[0])
        return layer if layer and self.norm_after(layer)[:1] == (batchnorm,) else None

    def other_readers(self, layer: Linear) -> list[Node]:
        """Those that read the layer's result besides its BatchNorm."""
        return [node for node in self.editor.value_readers(self.result(layer)) if node not in self.norm_after(layer)]

    def sharing_weight(self, layer: Linear) -> list[Linear]:
        """The layers that use this one's weight and have a BatchNorm of their own."""
        layers = map(self.linear, self.editor.readers(layer.weight))
        return [other for other in layers if other and other.kernel == layer.kernel and self.norm_after(other)]

    def following(self, node: Node) -> Iterator[Node]:
        """The nodes after this one, for as long as the path does not fork."""
        while reader := self.editor.sole_reader(node.outputs[0]):
            yield (node := reader)

    def block(self, node: Node) -> Nodes:
        return self._blocks.get(node.name, (node,))

    def around(self, nodes: Iterable[Node]) -> list[Node]:
        """The blocks of these nodes, then the nearby blocks whose mistakes could show in them."""
        found = dict.fromkeys(part for node in nodes for part in self.block(node))
        editor, own = self.editor, list(found)
        near = [editor.producers[name] for node in own for name in node.inputs if name in editor.producers]
        near += [other.node for layer in map(self.linear, own) if layer for other in self.sharing_weight(layer)]
        near += [editor.nodes[name] for name, path in self.first_layers.items() if not found.keys().isdisjoint(path)]
        return [node for node in found | dict.fromkeys(p for n in near for p in self.block(n)) if not node.scope]

    def input_norm(self, first_layer: Node) -> Nodes:
        """The network's own normalisation of the input that this layer reads."""
        return next(filter(None, map(self.norm, self.first_layers[first_layer.name])), ())

    @cached_property
    def first_layers(self) -> dict[str, Nodes]:
        """Each first linear layer's name -> the nodes that lead to it from an input."""
        found = {}
        paths: list[tuple[str, Nodes]] = [(port.name, ()) for port in self.network.inputs]
        for tensor, path in paths:
            for node in self.editor.readers(tensor):
                if self.linear(node):
                    found[node.name] = path
                elif node.is_op(*_REARRANGING) or self.is_batchnorm(node) or constant_map(self.editor, node):
                    paths.append((node.outputs[0], (*path, node)))
        return found

    @cached_property
    def _blocks(self) -> dict[str, Nodes]:
        blocks: dict[str, Nodes] = {}
        for node in self.nodes:
            if node.name not in blocks:
                nodes = self._block_from(node)
                blocks |= dict.fromkeys((part.name for part in nodes), nodes)
        return blocks

    def _block_from(self, node: Node) -> Nodes:
        if layer := self.linear(node):
            nodes = (node, *filter(None, [self.bias_add(layer)]), *self.norm_after(layer))
        elif activation := self._activation(node, node.operand(0)):
            return activation
        elif not (nodes := self.norm(node)):
            return (node,)
        result = nodes[-1].outputs[0]
        return nodes + next(filter(None, (self._activation(r, result) for r in self.editor.readers(result))), ())

    def _activation(self, node: Node, source: str) -> Nodes:
        found = None if node.domain else activation_at(self.editor, node, source)
        return found[1] if found else (node,) * node.is_op(*_OTHER_ACTIVATIONS)
