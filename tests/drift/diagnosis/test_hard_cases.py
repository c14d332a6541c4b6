"""Faults that are faint or lie deep in a block, and inputs that are unusual."""

import numpy as np
import onnx
import pytest

import foldviz as fv
from tests.drift.diagnosis.converter import convert, narrowed, quantised
from tests.drift.diagnosis.test_causes import named
from tests.drift.twins import optimised
from tests.networks import Model, error_between, run_ort


def large_variances():
    m = Model()
    x = m.op("Relu", m.conv(m.input(2, 3, 8, 8), 3, 8))
    x = m.op("Relu", m.bn(m.conv(x, 8, 8), 8, variance=np.linspace(30, 300, 8), epsilon=1e-5))
    return m.proto(m.conv(x, 8, 2)), m.feeds


@pytest.mark.parametrize(
    ("cause", "parameters"), [("epsilon-outside-sqrt", {}), ("wrong-epsilon", {"epsilon": 1e-3})], ids=str
)
@pytest.mark.parametrize("form", ["plain", "channels-last+onnxruntime"])
def test_a_slip_that_activations_hide_is_read_off_the_weights(cause, parameters, form):
    model, feeds = large_variances()
    result = fv.compare(model, convert(model, {"bn1": cause}, form), feeds)
    assert not any(block.deviates for block in result.blocks)
    assert named(result) == [(cause, "conv2")]
    assert result.findings[0].parameters == parameters
    assert "from the exact fold" in result.findings[0].evidence
    assert fv.compare(model, result.repaired(), feeds).verdict.same


def test_a_fold_in_float32_is_no_slip(tmp_path):
    model, feeds = large_variances()
    assert fv.compare(model, optimised(model, tmp_path), feeds).verdict.same


@pytest.mark.parametrize(
    ("place", "fault", "first"),
    [("relu2", "activation-dropped", "bn1"), ("bn1", "beta-negated", "bn1"), ("bn3", "beta-negated", "bn3")],
)
def test_an_unknown_fault_is_placed_behind_what_is_right(place, fault, first):
    m = Model()
    x = m.op("Relu", m.conv(m.input(2, 3, 8, 8), 3, 4))
    x = m.op("Relu", m.bn(m.op("Concat", x, m.conv(x, 4, 4), axis=1), 8))
    model = m.proto(m.bn(m.op("Tanh", m.bn(m.conv(x, 8, 4), 4)), 4))
    assert named(fv.compare(model, convert(model, {place: fault}), m.feeds)) == [("unknown", first)]


def test_a_narrow_range_behind_a_concat_is_placed_at_its_batchnorm():
    m = Model()
    x = m.input(2, 3, 8, 8)
    x = m.op("Relu", m.bn(m.op("Concat", m.conv(x, 3, 4), m.conv(x, 3, 4), axis=1), 8))
    model = m.proto(m.conv(x, 8, 4))
    twin = narrowed(quantised(model, m.feeds), x, 0.15)
    assert named(fv.compare(model, twin, m.feeds)) == [("activation-range-clipped", "bn1")]


@pytest.mark.parametrize("cause", ["conv-bias-dropped", "kernel-transposed"])
def test_blocks_get_the_weights_that_the_caller_overrides(cause):
    m = Model()
    model = m.proto(m.op("Relu", m.bn(m.conv(m.input(2, 3, 8, 8), 3, 4, 3), 4)))
    gamma = model.graph.node[1].input[1]
    model.graph.input.append(onnx.helper.make_tensor_value_info(gamma, onnx.TensorProto.FLOAT, [4]))
    net, feeds = fv.load(model), m.feeds | {gamma: np.float32([3, -2, 0.5, 7])}
    result = fv.compare(net, fv.mistakes.plant(net, cause), feeds)
    assert named(result) == [(cause, "conv1")]
    for inputs in (feeds, m.feeds):  # it can still be overridden, and its default stays
        assert error_between(run_ort(result.repaired().to_onnx(), inputs), run_ort(model, inputs)) < 1e-5


def test_an_overflow_on_random_inputs_is_put_down_to_them():
    m = Model(dtype=np.float16)
    model = m.proto(m.op("Relu", m.op("Conv", m.input(1, 3, 8, 8), np.full((2, 3, 3, 3), 3e4, np.float16))))
    verdict = fv.compare(model, model).verdict
    assert (verdict.outcome, verdict.remedy) == ("cannot-tell", "Pass real inputs.")
    assert "Conv 'conv1' gives NaN or infinity" in verdict.text


def test_no_sample_counts_twice_in_a_share(tmp_path):
    tiny = fv.examples.tiny()
    np.savez(tmp_path / "inputs.npz", image=fv.examples.samples()[0][:4])
    result = fv.compare(tiny, fv.mistakes.plant(tiny, "bn-dropped", "block2.a.conv"), tmp_path / "inputs.npz")
    assert result.findings[0].samples == result.samples == 4
