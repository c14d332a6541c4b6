import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import foldviz as fv
from foldviz.folding.channel_groups import FIXED, ChannelGroups
from foldviz.quantizing import equalizing
from tests.folding.random_graphs import RandomGraph
from tests.networks import error_between, run_ort
from tests.quantizing.nets import STRUCTURES, built, error, gathering, quantize_static, spreading


@pytest.mark.parametrize("structure", STRUCTURES)
def test_it_is_exact_and_rescues_onnx_runtimes_quantiser(structure):
    model, x, unseen = built(structure)
    net = fv.load(model)
    even = fv.equalize(net, x).to_onnx()
    onnx.checker.check_model(even, full_check=True)
    assert {node.domain for node in even.graph.node} == {""}
    assert error(even, model, 10 * unseen) < 1e-5  # far beyond the ranges that it saw
    plain, cured = (quantize_static(each, x, per_channel=True) for each in (fv.fold(net).to_onnx(), even))
    assert error(cured, model, unseen) < error(plain, model, unseen) / 3


def test_without_inputs_it_uses_the_batchnorms_statistics():
    model, x, unseen = built("hardswish")
    even = fv.equalize(fv.load(model)).to_onnx()
    assert error(even, model, unseen) < 1e-5
    plain, cured = (quantize_static(each, x, per_channel=True) for each in (fv.fold(fv.load(model)).to_onnx(), even))
    assert error(cured, model, unseen) < error(plain, model, unseen) / 3


def test_it_is_exact_in_an_opset_whose_min_does_not_broadcast():
    model, x, unseen = built(lambda m, x: gathering(m, m.op("Clip", spreading(m, x, 3), min=0.0, max=6.0)), opset=7)
    assert error(fv.equalize(fv.load(model), x).to_onnx(), model, unseen) < 1e-5


def test_a_sigmoid_whose_logarithm_is_taken_keeps_its_small_values():
    def layers(m, x):
        return m.op("Log", m.op("Flatten", m.op("Sigmoid", m.op("Conv", x, 5 * m.random(4, 3, 1, 1)))))

    model, x, _ = built(layers)
    even = fv.equalize(fv.load(model), x).to_onnx()
    # ONNX Runtime's own Sigmoid has no digits left there.
    expected, actual = (ReferenceEvaluator(each).run(None, {"x1": x}) for each in (model, even))
    assert expected[0].min() < -25
    assert error_between(actual, expected) < 1e-5


def test_no_node_is_added_where_the_ranges_are_even():
    def layers(m, x):
        y = m.op("HardSwish", m.op("Conv", x, np.sign(m.random(8, 3, 3, 3)) / 5))
        return gathering(m, m.op("HardSwish", spreading(m, y, 8)))

    model, x, _ = built(layers)
    assert [node.op for node in fv.equalize(fv.load(model), x).nodes].count("HardSwish") == 1


@pytest.mark.parametrize("seed", range(60))
def test_any_factors_leave_a_random_graph_as_it_was(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    graph = RandomGraph(lambda options: options[rng.integers(len(options))], seed)
    for _ in range(12):
        graph.grow()
    chosen = equalizing.best_factors

    def random_factors(network, channels, *rest):
        chosen(network, channels, *rest)  # it has to cope with the graph too
        return np.where(channels.shared == FIXED, 1, rng.uniform(0.3, 3, channels.count))

    monkeypatch.setattr(equalizing, "best_factors", random_factors)
    model, feeds = graph.proto(), graph.m.feeds
    even = fv.equalize(fv.load(model), feeds).to_onnx()
    onnx.checker.check_model(even, full_check=True)
    assert error_between(run_ort(even, feeds), run_ort(model, feeds)) < 1e-4


def test_each_move_is_a_step_with_a_formula_and_undo():
    model, x, unseen = built("hardswish")
    stepper = fv.Stepper(fv.load(model))
    even = fv.equalize(stepper, x)
    step = stepper.taken[-1]
    assert step.kind == "equalize"
    assert step.exact
    assert "u·gate(s·u)" in repr(step.formula(0))
    before, after = fv.fold(stepper.original).run(unseen, ["bn1_out"]), even.run(unseen, ["bn1_out_equalized"])
    factor = float(step.formula(0).lines[0].value)
    np.testing.assert_allclose(after["bn1_out_equalized"][:, 0] * factor, before["bn1_out"][:, 0], rtol=2e-3, atol=1e-6)
    with pytest.raises(fv.FoldvizError, match="Equalise the channels"):
        even.run(unseen, ["bn1_out"])
    assert stepper.undo() is step
    assert stepper.network.to_onnx() == fv.fold(stepper.original).to_onnx()


def test_an_output_keeps_its_channels():
    model, *_ = built(lambda m, x: m.op("Relu", spreading(m, x, 3)))
    assert set(ChannelGroups(fv.Stepper(fv.load(model)).editor).of("relu1_out").flat) == {FIXED}


def test_a_comparison_matches_every_layer_up_to_the_factors_and_still_finds_a_fault():
    net, (images, _) = fv.examples.tiny(), fv.examples.samples()
    even = fv.equalize(net, images)
    result = fv.compare(net, even, images[:8])
    assert result.verdict.outcome == "same"
    assert [row.name for row in result.layers] == [row.name for row in fv.compare(net, fv.fold(net), images[:8]).layers]
    assert max(row.error for row in result.layers) < 1e-5

    broken = fv.compare(net, fv.mistakes.plant(even, "kernel-transposed", "block1.dw.conv"), images[:8])
    assert [finding.layer for finding in broken.findings] == ["block1.dw.conv"]
    assert error(broken.repaired().to_onnx(), net.to_onnx(), images[:8]) < 1e-5
