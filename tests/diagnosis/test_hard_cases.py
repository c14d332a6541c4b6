"""Faults that are faint or lie deep in a block, and inputs that are unusual."""

import numpy as np
import onnx
import onnx.parser
import pytest

import foldviz as fv
from tests.diagnosis.converter import convert, narrowed, quantised
from tests.diagnosis.test_causes import named
from tests.drift.twins import edited, optimised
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


def test_a_slip_that_shows_in_one_faint_channel_is_reported_once():
    m = Model()
    gamma, variance = np.array([3e-5, *[1] * 7]), np.array([0, *[1] * 7])
    x = m.bn(m.conv(m.input(2, 3, 16, 16), 3, 8), 8, variance=variance, epsilon=1e-5)
    model = m.proto(x)
    node = next(node for node in model.graph.node if node.op_type == "BatchNormalization")
    weights = {weight.name: weight for weight in model.graph.initializer}
    for name, values in zip(node.input[1:3], (gamma, 0 * gamma), strict=True):
        weights[name].raw_data = values.astype("f").tobytes()
    twin = type(model).FromString(model.SerializeToString())
    norm = next(node for node in twin.graph.node if node.op_type == "BatchNormalization")
    next(each for each in norm.attribute if each.name == "epsilon").f = 1.001e-5
    result = fv.compare(model, fv.fold(fv.load(twin)), m.feeds)
    assert any(block.deviates and not block.exceeds_rounding() for block in result.blocks)
    assert [finding.cause for finding in result.findings] == ["wrong-epsilon"]


def test_a_fold_in_float32_is_no_slip(tmp_path):
    model, feeds = large_variances()
    assert fv.compare(model, optimised(model, tmp_path), feeds).verdict.same


@pytest.mark.parametrize(
    ("place", "fault", "first"),
    [("relu2", "activation-dropped", "relu2"), ("bn1", "beta-negated", "bn1"), ("bn3", "beta-negated", "bn3")],
)
def test_a_fault_is_placed_behind_what_is_right(place, fault, first):
    m = Model()
    x = m.op("Relu", m.conv(m.input(2, 3, 8, 8), 3, 4))
    x = m.op("Relu", m.bn(m.op("Concat", x, m.conv(x, 4, 4), axis=1), 8))
    model = m.proto(m.bn(m.op("Tanh", m.bn(m.conv(x, 8, 4), 4)), 4))
    cause = "weights-differ" if fault == "beta-negated" else "operator-missing"
    assert named(fv.compare(model, convert(model, {place: fault}), m.feeds)) == [(cause, first)]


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


@pytest.mark.parametrize("form", ["float32", "int8"])
@pytest.mark.parametrize("gain", [0.9, 1.1])
@pytest.mark.parametrize("layer", ["stem.conv", "block1.pw.conv"])
def test_weights_that_are_merely_scaled_get_no_cause_of_the_catalogue(layer, gain, form):
    tiny, images = fv.examples.tiny(), fv.examples.samples()[0][:16]
    twin = edited(fv.fold(tiny).to_onnx(), layer, 1, lambda weight: weight * gain)
    twin = quantised(twin, {"image": images}) if form == "int8" else twin
    assert {finding.cause for finding in fv.compare(tiny, twin, images).findings} <= {"weights-differ"}


def test_an_untrained_batchnorm_does_not_turn_a_gain_into_an_epsilon():
    m, ones, zeros = Model(), np.ones(4, "f"), np.zeros(4, "f")
    model = m.proto(m.op("BatchNormalization", m.conv(m.input(1, 3, 6, 6), 3, 4, bias=False), ones, zeros, zeros, ones))
    result = fv.compare(model, edited(model, "conv1", 1, lambda weight: weight * 0.9))
    assert [finding.cause for finding in result.findings] == ["weights-differ"]


def test_a_share_counts_its_own_fault_alone():
    tiny, plant = fv.examples.tiny(), fv.mistakes.plant
    twin = plant(fv.fold(plant(tiny, "mean-not-subtracted", "block2.a.conv")), "weights-float16")
    shares = {each.cause: each.share for each in fv.compare(tiny, twin, fv.examples.samples()[0][:4]).findings}
    assert shares == pytest.approx({"weights-float16": 0, "mean-not-subtracted": 1}, abs=0.01)


def test_a_fault_inside_a_loop_is_repaired():
    def build(seed):
        model = onnx.parser.parse_model(
            """<ir_version: 8, opset_import: ["": 17]> g (float[N,4] x) => (float[N,4] y) {
                y = Loop(n, go, x) <body = b(int64 i, bool c, float[N,4] v) => (bool d, float[N,4] o) {
                    d = Identity(c) o = Add(v, k)
                }>
            }"""
        )
        values = {"n": np.int64(2), "go": np.array(True), "k": Model(seed).random(4)}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in values.items())
        return model

    x = {"x": Model().random(2, 4)}
    repaired = fv.compare(build(1), build(2)).repaired()
    assert error_between(run_ort(repaired.to_onnx(), x), run_ort(build(1), x)) < 1e-6


def test_a_layer_behind_a_moved_map_has_no_error_of_its_own():
    m = Model()
    x = m.bn(m.op("Relu", m.conv(m.input(2, 3, 12, 12), 3, 4, 3)), 4)
    net = fv.load(m.proto(m.conv(m.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 4, 4)))
    assert max(row.own_error for row in fv.compare(net, fv.fold(net), m.feeds).layers) < 1e-5


def test_another_scale_on_the_input_is_named_where_the_weights_are_right():
    m = Model()
    model = m.proto(m.conv(m.op("Mul", m.input(1, 3, 6, 6), np.float32(0.017)), 3, 4, 3, pads=[1] * 4))
    result = fv.compare(model, edited(model, "mul1", 1, lambda scale: scale * 1.3))
    assert [finding.cause for finding in result.findings] == ["input-normalisation"]


def resized(opset, **attrs):
    text = f"""<ir_version: 8, opset_import: ["": {opset}]> up (float[1,2,6,6] x) => (float[1,2,H,W] y)
        <float[0] roi = {{}}, float[4] scales = {{1, 1, 1.5, 2.5}}> {{ y = Resize(x, roi, scales) }}"""
    model = onnx.parser.parse_model(text)
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in attrs.items())
    return model


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_a_resize_mode_that_the_opset_has_dropped_is_named_in_silence(rounding, capfd):
    twin = resized(11, coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode=rounding)
    (finding,) = fv.compare(resized(13, nearest_mode=rounding), twin).findings
    assert (finding.cause, finding.parameters) == ("resize-coordinate-mode", {"mode": "tf_half_pixel_for_nn"})
    assert fv.compare(resized(13, mode="linear"), resized(13, mode="cubic")).findings[0].cause == "attribute-differs"
    assert capfd.readouterr().err == ""


def test_a_spectrograms_normalisation_is_fitted_for_all_its_channels_at_once():
    m = Model()
    net = fv.load(m.proto(m.op("Relu", m.conv(m.input(2, 40, 6, 6), 40, 8, kernel=3))))
    (found,) = fv.compare(net, fv.mistakes.plant(net, "input-normalisation", mean=0.3, std=1.7)).findings
    assert found.cause == "input-normalisation"
    assert found.parameters == {"mean": pytest.approx([0.3] * 40), "std": pytest.approx([1.7] * 40)}
