"""Activations that are held a window at a time give the results of those that are held whole."""

import numpy as np
import pytest

import foldviz as fv
from foldviz.drift.measuring import Activations, windows
from foldviz.runtime.backends.onnx_runtime import OnnxRuntime
from tests.networks import Model

SIZE = 4 * 4 * 16 * 16  # bytes of each tensor below


@pytest.fixture
def small_windows(monkeypatch):
    def use():
        for name, value in (("LARGE_INPUT", 0), ("HELD_BYTES", 4 * SIZE), ("WINDOW_BYTES", 2 * SIZE)):
            monkeypatch.setattr(windows, name, value)

    return use


@pytest.fixture
def network():
    """A chain whose first result is read again at its end."""
    model = Model()
    results = [model.input(1, 4, 16, 16, dynamic=True)]
    for _ in range(12):
        results.append(model.op("Relu", model.bn(model.conv(results[-1], 4, 4), 4)))
    return fv.load(model.proto(model.op("Add", results[-1], results[1])))


def images(count):
    return np.random.default_rng(0).standard_normal((count, 4, 16, 16), np.float32)


def test_any_order_of_reading_gives_the_same_values_and_holds_few(network, small_windows, monkeypatch):
    feeds, names = {network.inputs[0].name: images(1)}, [node.outputs[0] for node in network.nodes]
    expected, ran = network.run(feeds, outputs=names), []
    runner = OnnxRuntime.runner
    monkeypatch.setattr(
        OnnxRuntime, "runner", lambda *given: ran.extend(network.piece(*given[1:]).nodes) or runner(*given)
    )
    small_windows()
    activations = Activations(OnnxRuntime(network), [feeds])
    activations.compute(names)

    def read(order):
        for name in order:
            np.testing.assert_array_equal(activations[name][0], expected[name])
            assert len(activations.batches[0]) <= 6  # the input, two starts, a window and the output

    read(names)
    assert len(ran) == len(network.nodes)
    read(np.random.default_rng(0).permutation(names).tolist())


def test_a_comparison_finds_the_same_in_windows(network, small_windows, monkeypatch):
    monkeypatch.setattr("foldviz.drift.pipeline.TRIED_BYTES", 0)  # as few batches as a large network gets
    norm = [node.label for node in network.nodes if node.op == "BatchNormalization"][5]
    faulty = fv.load(fv.fold(fv.mistakes.plant(network, "mean-not-subtracted", norm)).to_onnx())
    whole = fv.compare(network, faulty, images(3))
    expected = whole.to_dict()
    small_windows()
    result = fv.compare(network, faulty, images(3))
    assert result.to_dict() == expected
    assert [found.cause for found in result.findings] == ["mean-not-subtracted"]
    assert result.models.originals.in_windows and not whole.models.originals.in_windows
