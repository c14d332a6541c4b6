import numpy as np
import pytest

import foldviz as fv
from foldviz.graph import Builder, Draft, Editor, Port, Source
from foldviz.graph.channel_maps import channel_map

X = np.array([[-1, 2]], np.float32)


def number(value):
    return np.array(value, np.float32)


@pytest.fixture
def net():
    """y = relu(2x) + 2, with one weight for both 2s."""
    builder = Builder()
    two = builder.weight("two", number(2))
    x = builder.add("Mul", builder.input("x", X.shape), two, name="mul", output="doubled")
    x = builder.add("Relu", x, name="relu", output="positive")
    return fv.load(builder.build([builder.add("Add", x, two, name="add", output="y")]))


def around(draft, mul, relu, add):
    draft.append(mul, "Add", number(1))
    draft.append(mul, "Mul", number(3))
    draft.prepend(mul, "Sub", number(1))
    draft.prepend(mul, "Neg")


def replaced(draft, mul, relu, add):
    negated = draft.new_node(relu, "Neg", "doubled")
    kept = relu.replaced(inputs=negated.outputs, outputs=(draft.new_name("inner"),))
    draft.replace(relu, negated, kept, draft.new_node(relu, "Mul", *kept.outputs, number(5), output="positive"))


def bypassed(draft, mul, relu, add):
    draft.remove(relu)
    draft.rewire("positive", "doubled")


def renamed(draft, mul, relu, add):
    draft.remove(mul)
    draft.renames["doubled"] = "x"


def other_constant(draft, mul, relu, add):
    draft.set_constant(mul, 1, draft.values(mul, 1) + 1)
    draft.set_constant(mul, 1, draft.values(mul, 1) + 1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (around, np.maximum((-(X - 1) * 2 + 1) * 3, 0) + 2),
        (replaced, np.maximum(-2 * X, 0) * 5 + 2),
        (bypassed, 2 * X + 2),
        (renamed, np.maximum(X, 0) + 2),
        (other_constant, np.maximum(4 * X, 0) + 2),
    ],
)
def test_a_draft_gives_the_same_change_as_a_graph_and_as_an_edit(net, change, expected):
    draft = Draft(editor := Editor(net))
    change(draft, *net.nodes)
    direct = draft.graph()
    editor.apply(draft.edit())
    assert [node.name for node in editor.graph().nodes] == [node.name for node in direct.nodes]
    for changed in (direct, editor.graph()):
        np.testing.assert_array_equal(changed.run(X)["y"], expected)
    editor.undo()
    assert tuple(editor.sorted_nodes()) == net.nodes


def test_a_draft_changes_only_the_parts_that_it_reaches(net):
    draft = Draft(Editor(net))
    draft.set_constant(net.node("add"), 1, number(7))
    head, tail = net.piece(["positive"]), net.piece(inputs=["positive"])
    assert draft.graph(head) is head
    assert "two" not in draft.graph(tail).weights
    np.testing.assert_array_equal(draft.graph(tail).run(X)["y"], X + 7)
    assert list(draft.graph(outputs=(Port.of("doubled"),)).run(X)) == ["doubled"]


def test_a_derived_graph_keeps_its_shapes_only_while_they_hold(net):
    shapes = net.shapes
    assert net.derive(source=Source(notes=("a note",))).shapes is shapes
    assert net.derive(inputs=(Port.of("x", np.float32, (3, 5)),)).shapes.symbolic("positive") == (3, 5)


@pytest.mark.parametrize("constant_first", [False, True])
@pytest.mark.parametrize("op", ["Mul", "Div", "Add", "Sub"])
def test_a_channel_map_computes_what_its_node_does(op, constant_first):
    builder = Builder()
    operands = [builder.input("x", X.shape), number([4, -2])]
    net = fv.load(builder.build([builder.add(op, *operands[:: -1 if constant_first else 1], output="y")]))
    affine = channel_map(net.nodes[0], net.weights.get, rank=2)
    if op == "Div" and constant_first:
        assert affine is None
    else:
        np.testing.assert_array_equal(affine.scale * X + affine.shift, net.run(X)["y"])
