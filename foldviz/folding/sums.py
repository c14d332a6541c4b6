"""Reading a tree of Add, Sub and Sum nodes as a list of terms, each a per-channel map of some tensor."""

from contextlib import suppress
from functools import reduce

from msgspec import Struct

from foldviz.folding.affine.maps import LONGEST_CHAIN, Map, batchnorm_map, constant_map, spelt_map
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.graph import Editor, Node
from foldviz.graph.affine import Affine

SUMS = ("Add", "Sub", "Sum")


class Term(Struct, frozen=True, eq=False):
    """`sign * operand`, where `maps` compute the operand from `source`, and serve nothing else."""

    operand: str
    sign: int
    source: str
    maps: tuple[Map, ...]

    @property
    def affine(self) -> Affine:
        return reduce(Affine.then, [*(link.affine for link in self.maps), Affine(self.sign)])

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for link in self.maps for node in link.nodes)


def signs(node: Node) -> list[int]:
    return [1, -1] if node.op == "Sub" else [1] * len(node.inputs)


def is_sum(editor: Editor, node: Node) -> bool:
    """Whether it adds at least two tensors that are no constants."""
    if not node.is_op(*SUMS) or sum(not editor.is_constant(name) for name in node.inputs) < 2:
        return False
    return "axis" not in node.attrs


def is_last_sum(editor: Editor, node: Node) -> bool:
    if node.op not in SUMS or not is_sum(editor, node):  # the planner asks this of every node
        return False
    reader = editor.sole_reader(node.outputs[0])
    return not (reader and is_sum(editor, reader) and private_producer(editor, node.outputs[0], reader))


def private_producer(editor: Editor, tensor: str, reader: Node) -> Node | None:
    """The node that computes a tensor for this one operand of `reader`, in the same scope."""
    node = editor.producers.get(tensor)
    private = editor.sole_reader(tensor) and reader.inputs.count(tensor) == 1 and not editor.is_constant(tensor)
    return node if node and private and node.scope == reader.scope else None


def terms_of(editor: Editor, last: Node) -> tuple[list[Node], list[Term]]:
    """The nodes of the sum that ends in `last`, that one first, and its terms."""
    sums, terms = [(last, 1)], []
    for node, outer in sums:
        for operand, sign in zip(node.inputs, signs(node), strict=True):
            if (inner := private_producer(editor, operand, node)) and is_sum(editor, inner):
                sums.append((inner, outer * sign))
            else:
                terms.append(_term(editor, operand, outer * sign, node))
    return [node for node, _ in sums], terms


def _term(editor: Editor, operand: str, sign: int, reader: Node) -> Term:
    source, maps = operand, list[Map]()
    while len(maps) < LONGEST_CHAIN and (node := private_producer(editor, source, reader)):
        if (link := _map_of(editor, node)) is None or not link.affine.axes <= {1}:
            break
        maps.insert(0, link)
        source, reader = link.source, node
    return Term(operand, sign, source, tuple(maps))


def _map_of(editor: Editor, node: Node) -> Map | None:
    if node.is_op("Identity"):
        return Map((node,), node.inputs[0], Affine())
    with suppress(Blocked):
        if node.is_op("BatchNormalization"):
            return batchnorm_map(StepDraft(editor), node)
    return constant_map(editor, node) or spelt_map(editor, node)
