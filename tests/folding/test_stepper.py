import numpy as np
import pytest

import foldviz as fv
from tests.networks import Model, conv_bn_relu, error_between, run_ort


@pytest.fixture
def net():
    m = Model()
    y = m.input(1, 4, 5, 5)
    for _ in range(3):
        y = m.op("Relu", m.bn(m.conv(y, 4, 4), 4))
    return fv.load(m.proto(y))


def subjects(steps):
    return [step.subject[0].name for step in steps]


def test_steps_go_in_depth_order_and_goto_moves_both_ways(net):
    stepper = fv.Stepper(net)
    assert subjects(stepper.steps) == ["bn1", "relu1", "bn2", "relu2", "bn3", "relu3"]
    for position, left in [(6, 0), (1, 2), (4, 1), (0, 3)]:
        stepper.goto(position)
        assert stepper.network.batchnorms == left
    assert stepper.network is net


def test_a_chosen_step_brings_only_the_steps_that_it_builds_on(net):
    stepper = fv.Stepper(net)
    stepper.apply("relu2")
    assert subjects(stepper.taken) == ["bn2", "relu2"]
    assert subjects(stepper.pending) == ["bn1", "relu1", "bn3", "relu3"]


def test_an_independent_step_out_of_turn_keeps_the_plan(net):
    stepper = fv.Stepper(net)
    bn1, relu1, bn2, relu2, bn3, relu3 = stepper.steps
    stepper.apply("relu3")
    stepper.apply("bn2")
    assert stepper.steps == [bn3, relu3, bn2, bn1, relu1, relu2]
    assert stepper.patterns_at("conv2") == [bn2, relu2]
    assert stepper.finish().to_onnx() == fv.fold(net).to_onnx()


def test_a_step_out_of_turn_counts_only_the_parameters_that_it_frees():
    m = Model()
    y = m.bn(m.conv(m.input(1, 4, 5, 5), 4, 4), 4)
    y = m.op("BatchNormalization", m.conv(m.op("Tanh", y), 4, 4), *m.nodes[1].input[1:])
    stepper = fv.Stepper(net := fv.load(m.proto(y)))
    stepper.apply(stepper.steps[-1])
    assert stepper.savings.parameters == net.parameters - stepper.network.parameters


def test_a_matmul_without_a_bias_can_be_copied():
    m = Model()
    y = m.op("MatMul", m.input(2, 3), m.random(3, 4))
    model = m.proto(m.op("Add", m.bn(y, 4), y))
    folded = fv.fold(fv.load(model), kinds="copy")
    assert folded.batchnorms == 0
    assert error_between(run_ort(folded.to_onnx(), m.feeds), run_ort(model, m.feeds)) < 1e-6


def test_fold_takes_a_choice_of_kinds_and_layers(net):
    assert not any(node.fused_into for node in fv.fold(net, kinds="backward").nodes)
    assert [node.name for node in fv.fold(net, layers=["conv1", "bn3"]).nodes if "Batch" in node.op] == ["bn2"]
    assert fv.fold(net, kinds="scale").batchnorms == 0
    assert net.batchnorms == 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: fv.fold(net, kinds="backwards"), "no kind 'backwards'"),
        (lambda net: fv.fold(net, layers="conv9"), "Did you mean 'conv"),
        (lambda net: fv.fold("model.onnx"), "fv.load"),
        (lambda net: fv.Stepper(net).undo(), "no step to undo"),
        (lambda net: fv.Stepper(net).goto(7), "0 to 6"),
        (lambda net: fv.Stepper(net).goto(-1), "0 to 6"),
        (lambda net: fv.fold(net).run(outputs=["conv2_out"]), r"Step 3 \(Fold BatchNorm 'bn2' into Conv 'conv2'\)"),
    ],
)
def test_mistakes_get_a_clear_error(net, call, words):
    with pytest.raises(fv.FoldvizError, match=words):
        call(net)


def test_a_tensor_that_keeps_its_name_keeps_its_value(net):
    folded = fv.fold(net)
    names = sorted(folded.producers)
    for before, after in zip(net.run(outputs=names).values(), folded.run(outputs=names).values(), strict=True):
        assert np.allclose(before, after, atol=1e-5)


def test_savings_are_counted_per_sample():
    fold, fuse = fv.Stepper(fv.load(conv_bn_relu()[0])).steps
    assert fold.savings == (1, 16, 4 * 36, 4 * 36 * 4)
    assert fuse.savings == (0, 0, 0, 4 * 36 * 4)


def test_the_formula_follows_a_channel_through_a_concat():
    m = Model()
    x, ones = m.input(1, 1, 2, 2), np.ones(2, "f")
    left, right = (m.op("Conv", x, np.full((1, 1, 1, 1), w, "f"), np.ones(1, "f")) for w in (7, 10))
    y = m.op(
        "BatchNormalization",
        m.op("Concat", left, right, axis=1),
        ones * np.array([1, 6], "f"),
        5 * ones,
        ones,
        4 * ones,
        epsilon=0.0,
    )
    formula = fv.Stepper(fv.load(m.proto(y))).steps[0].formula(1)
    assert [(line.symbol, line.value) for line in formula.lines] == [
        ("a", "3"),
        ("b", "2"),
        ("W′", "[30]"),
        ("bias′", "5"),
    ]
    assert formula.parameters[-2] == ("conv2: W[0]", "[10]", "[30]")


def test_a_file_that_its_exporter_folded_says_so(net):
    assert "exporter" not in fv.patterns(net).caption
    assert "export again" in fv.patterns(fv.load(fv.fold(net).to_onnx())).caption


def test_a_long_chain_needs_no_recursion():
    m = Model()
    y, gamma = m.input(1, 2, 1, 1), m.constant(m.positive(2))
    for _ in range(1500):
        gamma = m.op("Identity", gamma)
        y = m.op("Identity", y)
    y = m.op("BatchNormalization", m.conv(m.bn(y, 2), 2, 2), gamma, *(m.positive(2) for _ in range(3)))
    folded = fv.fold(fv.load(m.proto(y)))
    assert (folded.batchnorms, len(folded.nodes)) == (0, 1501)
