"""An original with parallel branches, against a twin that has one Conv for them."""

import numpy as np
import pytest

import foldviz as fv
from tests.drift.twins import edited
from tests.networks import Model

INPUTS = np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype("f")


@pytest.fixture(scope="module")
def repvgg():
    m = Model()
    x = m.op("Relu", m.bn(m.conv(m.input(2, 3, 8, 8, dynamic=True), 3, 8), 8))
    branches = [m.bn(m.conv(x, 8, 8, size, pads=[size // 2] * 4), 8) for size in (3, 1)]
    return m.proto(m.conv(m.op("Relu", m.op("Sum", *branches, m.bn(x, 8))), 8, 4))


def test_weights_are_held_against_the_merged_kernel(repvgg):
    twin = fv.fold(fv.load(repvgg)).to_onnx()
    right = fv.compare(repvgg, twin, INPUTS).weights
    assert len(right) == 3
    assert all(row.largest_error < 1e-6 and not row.bias_is_wrong for row in right)
    assert right.layer("conv3") is right.layer("conv2")
    scaled = fv.compare(repvgg, edited(twin, "conv2", 1, lambda weight: 1.5 * weight), INPUTS).weights
    assert np.allclose(scaled.layer("conv2").error, 0.5)


def test_branches_that_the_twin_keeps_are_compared_one_by_one(repvgg):
    weights = fv.compare(repvgg, fv.fold(fv.load(repvgg), "backward"), INPUTS).weights
    assert [row.largest_error < 1e-6 for row in weights] == [True] * 4


def test_an_equalised_twin_is_blamed_only_for_its_fault(repvgg):
    twin = fv.equalize(fv.load(repvgg), INPUTS).to_onnx()
    result = fv.compare(repvgg, edited(twin, "conv4", 2, np.zeros_like), INPUTS)
    assert [(finding.cause, finding.layer) for finding in result.findings] == [("conv-bias-dropped", "conv4")]


def test_one_layer_that_fits_no_factors_does_not_hide_the_equalising(repvgg):
    twin = fv.equalize(fv.load(repvgg), INPUTS).to_onnx()
    result = fv.compare(repvgg, edited(twin, "conv4", 1, lambda weight: weight[:, ::-1].copy()), INPUTS)
    assert [finding.layer for finding in result.findings] == ["conv4"]
