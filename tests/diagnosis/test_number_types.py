"""Overflow, clipping, NaN, a collapse by rounding alone, and recorded activations."""

import numpy as np
import pytest

import foldviz as fv
from tests.diagnosis.converter import convert, narrowed, quantised
from tests.diagnosis.test_causes import MODEL, NET, ONE, assert_repairs, compared, named
from tests.networks import Model, error_between, run_ort


@pytest.mark.parametrize("clip", [False, True])
def test_an_overflow_is_found_even_where_a_clip_hides_it(clip):
    m = Model()
    x = m.op("Relu", m.op("Conv", m.input(1, 3, 8, 8), m.random(4, 3, 3, 3) * 8000))
    x = m.bn(x, 4, variance=[2e7] * 4, gamma=[0.1] * 4)
    x = m.op("Clip", x, np.float32(0), np.float32(6)) if clip else x
    model = m.proto(m.conv(x, 4, 2, 3, pads=[1] * 4))
    result = fv.compare(fv.load(model), fv.load(convert(model, form="float16")), m.feeds)
    assert named(result) == [("float16-overflow", "conv1")]
    assert "exceed 65504" in result.findings[0].evidence
    assert fv.compare(fv.load(model), result.repaired(), m.feeds).verdict.output_error < 5e-3


def test_a_narrow_range_is_found_and_widened():
    twin = convert(MODEL, form="int8", feeds=ONE)
    first = next(node for node in twin.graph.node if node.op_type == "Conv")
    result = fv.compare(NET, fv.load(narrowed(twin, first.output[0], 0.15)), ONE)
    assert named(result) == [("activation-range-clipped", "conv1")]
    assert [node.op for node in result.repaired().nodes] == [node.op for node in result.converted.nodes]
    assert_repairs(result, 0.15)


def test_nan_is_a_finding_where_it_starts():
    result = compared({"conv3": "weight-nan"})
    assert named(result) == [("non-finite", "conv3")]
    assert "holds NaN or infinity in 1 place" in result.findings[0].explanation
    assert_repairs(result)


def test_nan_in_the_original_is_no_pass_and_cannot_be_repaired():
    m = Model()
    net = fv.load(m.proto(m.conv(m.bn(m.conv(m.input(1, 3, 4, 4), 3, 2), 2, variance=[1, -1]), 2, 2)))
    result = fv.compare(net, net, m.feeds)
    assert named(result) == [("non-finite", "conv1")]
    assert "negative variance, first in channel 1" in result.findings[0].explanation
    with pytest.raises(fv.FoldvizError, match="cannot be repaired"):
        result.repaired()


def test_a_collapse_by_rounding_names_the_block_and_its_channel_ranges():
    m = Model()
    spread = np.logspace(0, 3, 8, dtype=np.float32)
    # The BatchNorm of the depthwise layer gives its channels very different weights, and evens their results out.
    x = m.op("Conv", m.input(4, 8, 8, 8), m.random(8, 1, 3, 3), group=8)
    m.feeds["x1"] /= spread[:, None, None]
    model = m.proto(m.conv(m.op("Relu", m.bn(x, 8, variance=spread**-2, epsilon=1e-12)), 8, 4))
    for tensor in model.graph.initializer:
        if tensor.name == model.graph.node[1].input[3]:
            tensor.raw_data = bytes(len(tensor.raw_data))
    twin = quantised(convert(model), m.feeds, per_channel=False)
    assert error_between(run_ort(twin, m.feeds), run_ort(model, m.feeds)) > 0.25
    (finding,) = fv.compare(fv.load(model), fv.load(twin), m.feeds).findings
    assert (finding.cause, finding.nodes[0]) == ("rounding-collapse", "conv1")
    assert "In 'conv1' the channels' ranges run from" in finding.evidence
    assert "That was tried" in finding.fix


@pytest.mark.parametrize(("fault", "cause"), [("wrong-epsilon", "wrong-epsilon"), ("beta-negated", "unknown")])
def test_recorded_activations_show_where_they_first_part(fault, cause, tmp_path):
    twin = fv.load(convert(MODEL, {"bn3": fault}))
    tensors = [node.outputs[0] for node in twin.nodes if node.op != "Conv"]
    np.savez(tmp_path / "device.npz", **twin.run(ONE, tensors))
    result = fv.compare(NET, tmp_path / "device.npz", ONE)
    assert named(result) == [(cause, "conv3")]
    assert result.findings[0].share is None
    with pytest.raises(fv.FoldvizError, match="recorded activations"):
        result.repaired()
