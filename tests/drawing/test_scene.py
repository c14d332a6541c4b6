from itertools import combinations

import numpy as np
import pytest
from onnx import helper

import foldviz as fv
from foldviz.drawing import draw
from foldviz.drawing.heat import LEVELS, Heat
from foldviz.drawing.layout.boxes import Boxes
from foldviz.drawing.layout.routing import Routing
from foldviz.drawing.svg.picture import Picture
from foldviz.drawing.svg.scene import Scene
from foldviz.drawing.viewer.details import Details
from foldviz.graph import Builder, Placeholder, Source
from tests.drawing.pictures import block, boxes, drawn_links, overlap, residual, second_reader, tangle, texts
from tests.folding.random_graphs import RandomGraph
from tests.networks import Model


def places(picture):
    return {key: (mark.x, mark.y) for key, mark in boxes(picture).items()}


def true_links(network):
    """Worked out from the nodes alone."""

    def name(node):
        return network.by_name[node.fused_into].label if node.fused_into else node.label

    writers = {port.name: f"\ninput {port.name}" for port in network.inputs}
    writers |= {tensor: name(node) for tensor, node in network.producers.items()}
    links = {(writers[tensor], name(node)) for node in network.nodes for tensor in node.inputs if tensor in writers}
    return {(a, b) for a, b in links if a != b} | {(writers[p.name], f"\noutput {p.name}") for p in network.outputs}


@pytest.mark.parametrize("seed", range(4))
def test_every_step_shows_the_true_graph_and_moves_nothing(seed):
    scene = Scene(tangle(seed, 16))
    first = scene.picture()
    while scene.stepper.pending:
        scene.stepper.apply()
        picture = scene.picture()
        assert places(picture).items() < places(first).items()
        assert drawn_links(picture) == true_links(scene.stepper.network)
        assert not any(overlap(a, b) for a, b in combinations(boxes(picture).values(), 2))
    scene.stepper.goto(0)
    assert scene.picture().marks == first.marks


@pytest.mark.parametrize("seed", range(12))
def test_redrawing_what_changed_gives_what_drawing_all_does(seed):
    rng = np.random.default_rng(seed)
    graph = RandomGraph(lambda options: options[rng.integers(len(options))], seed)
    for _ in range(24):
        graph.grow()
    scene = Scene(tangle(seed, 16) if seed % 3 == 0 else fv.load(graph.proto()))
    stepper, layers = scene.stepper, [node.label for node in scene.stepper.original.nodes]
    for _ in range(16):
        offers = [*stepper.pending, *(step for node in stepper.network.nodes for step in stepper.offers(node.name))]
        if offers and rng.random() < 0.6:
            stepper.apply(offers[rng.integers(len(offers))])
        else:
            stepper.goto(int(rng.integers(len(stepper.steps) + 1)))
        if rng.random() < 0.3:
            scene.heat = Heat({rng.choice(layers): rng.random()}, "drift") if rng.random() < 0.7 else None
        if rng.random() < 0.1:
            scene.collapse(() if scene.collapsed else scene.outermost_groups())
        redrawn = scene.picture()
        patterns = [*stepper.pending, *stepper.refusals_now]
        whole = Picture(Boxes(stepper.network, scene.collapsed), patterns, stepper.taken, scene.heat)
        whole.draw(Routing(redrawn.routing.layout, whole.boxes.shown), None)
        assert redrawn.marks == whole.marks


@pytest.mark.parametrize("collapsed", [(), ["b9"]])
def test_a_step_makes_only_the_marks_near_it(collapsed):
    scene = Scene(residual(30, grouped=True), collapsed=collapsed)
    first = scene.picture()
    scene.stepper.apply()
    assert 0 < sum(mark is not first.marks.get(key) for key, mark in scene.picture().marks.items()) < 30


def test_folded_boxes_join_their_layer():
    scene = Scene(residual(1))
    assert [(kind, count) for kind, _, _, count in scene.picture().legend] == [("backward", 1), ("activation", 1)]
    scene.stepper.finish()
    picture = scene.picture()
    assert {"+ BatchNorm", "b0.bn", "+ ReLU", "N×4×8×6"} <= set(texts(boxes(picture)["b0.conv"].svg))
    assert picture.locate("b0.bn") == picture.locate("b0.relu") == picture.latest == "b0.conv"
    assert not picture.legend


def test_closing_the_gaps_lasts_until_a_box_comes_back():
    scene = Scene(residual())
    first = scene.picture()
    scene.stepper.finish()
    assert scene.picture().gaps == 6
    scene.close_gaps()
    tight = scene.picture()
    assert not tight.gaps
    assert tight.bounds.height < first.bounds.height
    scene.stepper.undo()
    assert places(scene.picture()).items() < places(first).items()


def test_a_spelled_out_activation_joins_under_its_name():
    m = Model()
    y = m.conv(m.input(1, 3, 6, 6), 3, 4)
    scene = Scene(fv.load(m.proto(m.op("Mul", y, m.op("Sigmoid", y)))))
    scene.picture()
    scene.stepper.finish()
    picture = scene.picture()
    assert "+ Swish" in texts(boxes(picture)["conv1"].svg)
    assert drawn_links(picture) == true_links(scene.stepper.network)


def test_a_blocked_pattern_is_dashed_and_gives_its_reason():
    network = second_reader()
    picture = draw(network).picture
    assert "fv-dashed" in picture.marks["p0\tbn1"].svg
    assert fv.Stepper(network).refusals[0].obstacle.reason in " ".join(texts(boxes(picture)["bn1"].svg))


@pytest.mark.parametrize(("kind", "shows"), [("copy", "conv1_copy"), ("scale", "Scale"), ("forced", "+ BatchNorm")])
def test_steps_that_add_or_rewire_nodes_show(kind, shows):
    scene = Scene(second_reader())
    first = scene.picture()
    scene.stepper.apply("bn1", kind)
    picture = scene.picture()
    assert drawn_links(picture) == true_links(scene.stepper.network)
    assert shows in texts(boxes(picture)[picture.latest].svg)
    assert ("fv-inexact" in boxes(picture)[picture.latest].svg) == (kind == "forced")
    assert any(text.startswith("Inexact") for text in texts(draw(scene.stepper).svg())) == (kind == "forced")
    scene.stepper.undo()
    assert scene.picture().marks == first.marks


def test_a_what_if_that_drops_a_layer_shows():
    scene = Scene(network := residual(1))
    scene.picture()
    bn = network.node("b0.bn")
    nodes = [node.replaced(inputs=bn.inputs[:1]) if node.op == "Relu" else node for node in network.nodes]
    scene.stepper.what_if(network.derive(nodes=tuple(node for node in nodes if node is not bn)), "dropped")
    assert drawn_links(scene.picture()) == true_links(scene.stepper.network)


def test_constant_expressions_are_in_the_panel_only():
    m = Model()
    weight = m.op("Cast", m.op("Identity", np.arange(12.0).reshape(4, 3, 1, 1)), to=1)
    picture = draw(fv.load(m.proto(m.op("Conv", m.input(1, 3, 4, 4), weight, strides=[2, 2])))).picture
    assert [key for key in boxes(picture) if key[0] != "\n"] == ["conv1"]
    sections = {title: {row[0]: row[1] for row in rows} for title, rows in Details(picture).of("conv1")["sections"]}
    assert sections["Weights"]["w1"] == "float64 4×3×1×1\n0 to 11\nmean 5.5, std 3.45"
    assert sections["Attributes"] == {"strides": "2, 2"}
    assert sections["Inputs"] == {"x1": "input · 1×3×4×4"}
    assert sections["Read by"] == {"conv1_out": "output · 1×4×2×2"}


def test_groups_collapse_into_one_box():
    network = residual(grouped=True)
    picture = draw(network, collapsed=["b1"]).picture
    assert picture.locate("b1.bn") == "\ngroup b1"
    assert "4 layers · 2 to fold" in texts(boxes(picture)["\ngroup b1"].svg)
    assert {("b0.add", "\ngroup b1"), ("\ngroup b1", "b2.conv")} < drawn_links(picture)
    assert picture.legend == draw(network).picture.legend
    with pytest.raises(fv.FoldvizError, match=r"no group named 'b11'\. Did you mean 'b1'"):
        draw(network, collapsed=["b11"])


def test_the_bodies_of_an_if_are_groups():
    m = Model()
    x = m.input(1, 3)
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(op, [x], [side], name=op)], side, [], [helper.make_tensor_value_info(side, 1, (1, 3))]
        )
        for side, op in (("then", "Abs"), ("else", "Neg"))
    }
    drawing = draw(fv.load(m.proto(m.op("If", np.array(True), **branches))))
    assert {"− if1: then", "− if1: else"} < set(texts(drawing.svg()))
    assert {("\ninput x1", "Abs"), ("Abs", "if1"), ("Neg", "if1")} < drawn_links(drawing.picture)


def test_shared_opaque_and_weightless_layers_are_marked():
    b = Builder()
    weight = b.weight("w", Placeholder((4, 4, 1, 1)))
    x = block(b, block(b, b.input("x", (1, 4, 2, 2)), "a.", weight=weight), "b.", weight=weight)
    with b.layer("odd", "Python"):
        (x,) = b.opaque("Python", [x], [""])
    drawing = draw(b.build([x], Source(has_weights=False, notes=("It ends at the loss.",))))
    shown = boxes(drawing.picture)
    assert [key for key, mark in shown.items() if "shared" in texts(mark.svg)] == ["a.conv", "b.conv"]
    assert [key for key, mark in shown.items() if "fv-hatch" in mark.svg] == ["odd"]
    assert {"No weights: this is the definition alone.", "It ends at the loss."} < set(texts(drawing.svg()))
    rows = dict(Details(drawing.picture).of("a.conv")["sections"])["Weights"]
    assert rows[0][1] == "float32 4×4×1×1\nno values\nshared with b.conv"


def test_a_box_is_coloured_by_its_worst_layer_and_says_the_number():
    stepper = fv.Stepper(residual(2))
    stepper.apply()
    shown = boxes(draw(stepper, colours={"b0.conv": 1e-7, "b0.bn": 3e-3, "b1.bn": np.nan, "b1.add": 2e-7}).picture)
    assert [shown[key].tone for key in ("b0.conv", "b1.bn", "b1.add")] == ["heat4", f"heat{LEVELS - 1}", "heat0"]
    assert "3e-3" in texts(shown["b0.conv"].svg)
    assert "NaN" in texts(shown["b1.bn"].svg)
    assert [Heat.text(x) for x in (0, 0.25, 1.5e-7, 1e-12, np.inf)] == ["0", "0.25", "1.5e-7", "1e-12", "∞"]
