import numpy as np
import pytest
from onnx import helper

import foldviz as fv
from tests.networks import Model, error_between, run_ort


def conv(m):
    return m.conv(m.input(1, 4, 4, 4), 4, 4)


def second_reader(m):
    y = conv(m)
    return m.bn(y, 4), m.op("Exp", y)


def graph_output(m):
    y = conv(m)
    return m.bn(y, 4), y


def overridable(m):
    y = m.bn(conv(m), 4)
    m.inputs.append(helper.make_tensor_value_info("w1", 1, [4, 4, 1, 1]))
    return (y,)


def float16(m, gamma, variance):
    m.dtype = np.dtype("f2")
    return (m.bn(m.conv(m.input(1, 4, 4, 4), 4, 4, bias=False), 4, gamma=[gamma] * 4, variance=[variance] * 4),)


def nan_weight(m):
    weight = m.random(4, 4, 1, 1)
    weight[2, 1] = np.nan
    return (m.bn(m.op("Conv", m.input(1, 4, 4, 4), weight), 4),)


def padded(m):
    return (m.conv(m.bn(m.input(1, 4, 4, 4), 4), 4, 4, 3, pads=[1] * 4),)


def maxpool(m):
    return (m.bn(m.op("MaxPool", conv(m), kernel_shape=[2, 2]), 4, gamma=[1, 1, -1, 1]),)


def counted_padding(m):
    return (m.bn(m.op("AveragePool", conv(m), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1), 4),)


def one_channel_underflows(m):
    m.dtype = np.dtype("f2")
    y = m.op("Conv", m.input(1, 4, 4, 4), m.random(4, 4, 1, 1) / 4000)
    return (m.bn(y, 4, variance=[1, 1, 6e4, 1]),)


def mean_far_above_spread(m):
    m.dtype = np.dtype("f2")
    y = m.op("BatchNormalization", m.input(1, 4, 4, 4), m.positive(4), m.random(4), 100 * m.positive(4), m.positive(4))
    return (m.conv(y, 4, 4),)


CASES = [
    (one_channel_underflows, "underflow", "conv1", "too small for float16"),
    (mean_far_above_spread, "cancellation", "conv1", "times the spread"),
    (second_reader, "second-reader", "exp1", "also reads"),
    (graph_output, "graph-output", "conv1", "output of the graph"),
    (padded, "padding", "conv1", "pads with zeros"),
    (counted_padding, "padding", "averagepool1", "zero padding"),
    (maxpool, "negative-factor", "maxpool1", "Channel 2 has a negative factor"),
    (lambda m: [m.bn(m.op("Transpose", conv(m), perm=[0, 2, 1, 3]), 4)], "wrong-axis", "conv1", "axis 2"),
    (lambda m: [m.bn(conv(m), 4, training_mode=1, results=3)[0]], "training-mode", "bn1", "training mode"),
    (lambda m: float16(m, 6e4, 1e-4), "overflow", "conv1", "65504"),
    (lambda m: float16(m, 1e-4, 6e4), "underflow", "conv1", "too small for float16"),
    (lambda m: [m.bn(m.op("Conv", conv(m), domain="mine"), 4)], "foreign-operator", "conv2", "domain 'mine'"),
    (overridable, "overridable", "conv1", "can override 'w1'"),
    (nan_weight, "not-finite", "conv1", "NaN"),
    (lambda m: [m.bn(conv(m), 4, variance=[1, -1e-7, 1, 1])], "not-finite", "bn1", "negative variance"),
    (lambda m: [m.bn(conv(m), 4, gamma=[1, 1, 1, np.nan])], "not-finite", "bn1", "gamma, first at channel 3"),
    (lambda m: [m.bn(m.op("Relu", conv(m)), 4)], "not-linear", "relu1", "not linear"),
]


@pytest.mark.parametrize(("build", "code", "blocker", "words"), CASES)
def test_a_refusal_names_the_node_in_the_way(build, code, blocker, words):
    m = Model()
    stepper = fv.Stepper(fv.load(m.proto(*build(m))))
    (refusal,) = stepper.refusals
    assert (refusal.kind, refusal.obstacle.node.name) == (code, blocker)
    assert words in refusal.reason
    assert stepper.finish().batchnorms == 1
    with pytest.raises(fv.FoldvizError, match=words):
        stepper.apply("bn1")


@pytest.mark.parametrize("build", [second_reader, padded, maxpool, counted_padding])
def test_forcing_shows_that_the_refusal_was_right(build, tmp_path):
    m = Model()
    model = m.proto(*build(m))
    stepper = fv.Stepper(fv.load(model))
    assert not stepper.apply("bn1", kind="forced").exact
    assert stepper.network.batchnorms == 0
    assert error_between(run_ort(stepper.network.to_onnx(), m.feeds), run_ort(model, m.feeds)) > 1e-3
    with pytest.raises(fv.FoldvizError, match="inexact"):
        stepper.network.save(tmp_path / "forced.onnx")
    assert stepper.network.save(tmp_path / "forced.onnx", allow_inexact=True)
    stepper.undo()
    assert not stepper.finish().inexact


def test_initializers_are_constants_when_all_of_them_are_inputs():
    m = Model()
    y = m.bn(conv(m), 4)
    m.inputs += [helper.make_tensor_value_info(t.name, 1, t.dims) for t in m.initializers]
    folded = fv.fold(fv.load(m.proto(y)))
    assert folded.batchnorms == 0
    assert [port.name for port in folded.to_onnx().graph.input] == ["x1"]


def test_a_stale_declared_shape_does_not_mislead():
    m = Model()
    model = m.proto(m.op("Mul", conv(m), m.random(4, 1)))
    model.graph.value_info.append(helper.make_tensor_value_info("conv1_out", 1, [1, 4, 4]))
    assert not fv.Stepper(fv.load(model)).steps


def test_a_constant_that_broadcasts_the_channels_stays():
    m = Model()
    y = m.op("Mul", m.conv(m.input(1, 4, 4, 4), 4, 1), m.random(4, 1, 1))
    assert not fv.Stepper(fv.load(m.proto(y))).steps
