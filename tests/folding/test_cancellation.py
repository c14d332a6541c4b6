"""However a map is spelt, it stays where its digits would cancel, and folds where they would not."""

import numpy as np
import pytest

import foldviz as fv
from tests.networks import Model, error_between, run_ort

ONES, ZEROS = np.ones(3, "f"), np.zeros(3, "f")


def normalised(m, x, mean, spread):
    return m.op("Div", m.op("Sub", x, np.array(mean, m.dtype)), np.array(spread, m.dtype))


def dense(m, x, gain=1):
    return m.op("MatMul", x, m.random(3, 3) * m.dtype.type(gain))


def one_large_channel(m, x):
    gamma = np.array([1e5, 1, 1], "f")
    return dense(m, m.op("BatchNormalization", x, gamma, ZEROS, np.array([0, 1e5, 0], "f"), ONES))


CANCELLING = {
    "forward": lambda m, x: dense(m, normalised(m, x, [1.7e9, 0, 0], [1e3, 1, 1])),
    "a small spread, and small weights": lambda m, x: dense(m, normalised(m, x, 48.85, 1e-3), 0.01),
    "a spread that the weights hold": lambda m, x: dense(m, m.op("Sub", x, ONES * 48.85), 1000),
    "terms whose sum is 0": lambda m, x: m.op("MatMul", m.op("Sub", x, ONES * 50), np.array([[1e3], [-1e3], [0]], "f")),
    "backward": lambda m, x: normalised(m, dense(m, x), 48.85, 1e-3),
    "a shorter chain": lambda m, x: m.op("Add", normalised(m, x, 48.85, 1e-3), m.positive(3)),
    "a scale into a BatchNorm": lambda m, x: m.bn(m.op("Mul", x, ONES * 1e6), 3),
    "rounding by a large number": lambda m, x: m.op("Sub", m.op("Add", dense(m, x), ONES * 1.2e7), ONES * 1.2e7),
    "one channel beside a large one": one_large_channel,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_a_map_that_would_cancel_stays(name):
    m = Model()
    model = m.proto(CANCELLING[name](m, m.input(8, 3)))
    stepper = fv.Stepper(fv.load(model))
    assert "cancellation" in {obstacle.code for refusal in stepper.refusals for obstacle in refusal.obstacles}
    assert error_between(run_ort(stepper.finish().to_onnx(), m.feeds), run_ort(model, m.feeds)) < 1e-6


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        ("f2", lambda m, x: dense(m, normalised(m, x, [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]))),
        ("f4", lambda m, x: dense(m, m.op("Sub", x, np.array([104, 117, 123], "f")), 5)),
        ("f8", lambda m, x: dense(m, normalised(m, x, 48.85, 1e-3))),
        ("f2", lambda m, x: m.op("Add", dense(m, x), m.positive(3) * 1000)),
        ("f2", lambda m, x: m.bn(dense(m, x), 3, gamma=[50] * 3)),
    ],
)
def test_ordinary_offsets_fold(dtype, build):
    m = Model(dtype=dtype)
    assert [node.op for node in fv.fold(fv.load(m.proto(build(m, m.input(8, 3))))).nodes] == ["Gemm"]


def test_merged_scales_must_keep_their_digits_in_float16():
    m = Model(dtype="f2")
    y = m.op("Mul", m.op("Mul", m.input(8, 3), m.positive(3) / 4000), m.positive(3) / 4000)
    (refusal,) = fv.Stepper(fv.load(m.proto(y))).refusals
    assert refusal.obstacles[-1].code == "underflow"
