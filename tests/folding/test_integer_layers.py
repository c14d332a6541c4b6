"""A fold beside quantisers is right when ONNX Runtime turns the layer into an integer kernel."""

import numpy as np
import pytest

import foldviz as fv
from foldviz.folding.affine import folds
from tests.networks import Model, run_ort

INPUT_STEP, WEIGHT_STEP, OUTPUT_STEP = np.float32(0.03), np.float32(0.008), np.float32(0.05)
CHANNELS = 16


def rounded(m, x, step):
    return m.op("DequantizeLinear", m.op("QuantizeLinear", x, step, np.uint8(128)), step, np.uint8(128))


def weight(m, *window, axis=0, zero_points=0):
    integers = m.rng.integers(-60, 60, (CHANNELS, CHANNELS, *window), np.int8)
    steps, zero = np.full(CHANNELS, WEIGHT_STEP), np.full(CHANNELS, zero_points, np.int8)
    return m.op("DequantizeLinear", integers, steps, zero, axis=axis)


def image(m):
    return rounded(m, m.input(2, CHANNELS, 4, 4), INPUT_STEP)


def rows(m):
    return rounded(m, m.input(CHANNELS, CHANNELS), INPUT_STEP)


def with_gamma(odd_one, **options):
    return lambda m: m.bn(m.op("Conv", image(m), weight(m, 1, 1, **options)), CHANNELS, gamma=[odd_one] + [1] * 15)


def integer_bias(m):
    bias = m.op("DequantizeLinear", m.rng.integers(-8000, 8000, CHANNELS, np.int32), INPUT_STEP * WEIGHT_STEP)
    return m.op("Conv", m.op("Mul", image(m), np.float32(0.5)), weight(m, 1, 1), bias)


def bias_in_an_add(m):
    y = m.op("Add", m.op("MatMul", rows(m), weight(m, axis=1)), m.random(CHANNELS))
    return m.bn(y, CHANNELS, gamma=[1e-9] + [1] * 15)


def add_between_layers(m):
    y = m.op("Add", m.op("MatMul", rows(m), weight(m)), m.random(CHANNELS))
    return m.op("Gemm", y, m.random(CHANNELS, CHANNELS), m.random(CHANNELS))


def float_weights(m):
    weights = m.random(CHANNELS, CHANNELS, 1, 1) / 4
    weights[0] *= 1000
    return m.op("Conv", m.op("Reshape", m.bn(image(m), CHANNELS), np.array([2, CHANNELS, 8, 2])), weights)


def error(model, folded, feeds):
    return np.abs(run_ort(folded.to_onnx(), feeds, optimise=True)[0] - run_ort(model, feeds)[0]).max()


def built(build):
    m = Model()
    return m.proto(rounded(m, build(m), OUTPUT_STEP)), m.feeds


@pytest.mark.parametrize("build", [with_gamma(1), with_gamma(-1), with_gamma(1e-3), with_gamma(1e4), integer_bias])
def test_these_fold(build):
    model, feeds = built(build)
    folded = fv.fold(fv.load(model))
    assert not {"BatchNormalization", "Mul"} & {node.op for node in folded.nodes}
    assert error(model, folded, feeds) < 1.5 * OUTPUT_STEP


@pytest.mark.parametrize(
    ("build", "words"),
    [
        *((with_gamma(gamma), "range of int32") for gamma in (0, 1e-8, -1e-8, 1e-38)),
        (bias_in_an_add, "range of int32"),
        (add_between_layers, "do not run along"),
        (float_weights, "round its float weights"),
        (with_gamma(1, zero_points=np.arange(CHANNELS)), "one zero point"),
        (lambda m: m.op("Gemm", m.op("Mul", rows(m), m.positive(CHANNELS)), weight(m)), "do not run along"),
        (lambda m: m.op("Mul", m.op("MatMul", weight(m), rows(m)), m.positive(CHANNELS, 1)), "do not run along"),
    ],
)
def test_these_stay(build, words):
    model, feeds = built(build)
    stepper = fv.Stepper(fv.load(model))
    assert any(words in refusal.reason for refusal in stepper.refusals)
    assert error(model, stepper.finish(), feeds) < 1.5 * OUTPUT_STEP


@pytest.mark.parametrize("build", [with_gamma(0), with_gamma(1e-8), float_weights])
def test_the_runtime_really_gets_those_wrong(build, monkeypatch):
    monkeypatch.setattr(folds, "require_safe_to_fuse", lambda draft: None)
    model, feeds = built(build)
    assert error(model, fv.fold(fv.load(model)), feeds) > 3 * OUTPUT_STEP


def test_a_gamma_of_zero_folds_where_only_the_weights_are_quantised():
    m = Model()
    model = m.proto(m.bn(m.op("Conv", m.input(2, CHANNELS, 4, 4), weight(m, 1, 1)), CHANNELS, gamma=[0] + [1] * 15))
    folded = fv.fold(fv.load(model))
    assert folded.batchnorms == 0
    assert error(model, folded, m.feeds) < 1e-5
