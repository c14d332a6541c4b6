"""The numbers of a comparison, against plain ONNX Runtime and numpy."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz import progress
from foldviz.progress import watcher
from foldviz.runtime.backends import onnx_runtime
from foldviz.runtime.sessions.session import Session
from foldviz.table import to_json
from tests.drift import twins
from tests.drift.twins import anonymous, edited, optimised, residual, suspects
from tests.networks import Model, conv_bn_relu, run_ort


def tensor_of(model, name, feeds):
    exposed = edited(model, "conv1", 1, np.copy)
    exposed.graph.output.append(onnx.ValueInfoProto(name=name))
    return run_ort(exposed, feeds)[-1].astype(np.float64)


@pytest.fixture
def pair(tmp_path):
    model, feeds = residual()
    return model, optimised(edited(model, "bn2", 3, np.zeros_like), tmp_path), feeds


@pytest.mark.parametrize("samples", [4, 100])  # the larger set runs in batches
def test_per_channel_figures(pair, samples):
    model, twin, _ = pair
    feeds = {"x1": np.random.default_rng(1).standard_normal((samples, 3, 8, 8), np.float32)}
    x, y = (np.moveaxis(tensor_of(side, "relu3_out", feeds), 1, 0).reshape(8, -1) for side in (model, twin))
    result = fv.compare(model, anonymous(twins.channels_last(twin)), feeds)
    row, norm = result.layer("relu3"), lambda a: np.linalg.norm(a, axis=1)
    assert result.samples == samples
    np.testing.assert_allclose(row.channels.error, norm(y - x) / norm(x), rtol=1e-4)
    np.testing.assert_allclose(row.channels.largest, np.abs(y - x).max(1), rtol=1e-4)
    np.testing.assert_allclose(row.channels.cosine, (x * y).sum(1) / norm(x) / norm(y), rtol=1e-5)
    np.testing.assert_allclose(row.channels.sqnr, 20 * np.log10(norm(x) / norm(y - x)), rtol=1e-4)
    ends = [run_ort(side, feeds)[0] for side in (model, twin)]
    assert result.verdict.output_error == pytest.approx(
        np.linalg.norm(ends[1] - ends[0]) / np.linalg.norm(ends[0]), 1e-3
    )


def test_one_channel_of_one_sample(pair):
    model, twin, feeds = pair
    result = fv.compare(model, twins.channels_last(twin), feeds)
    for actual, side in zip(result.channel("bn2", 5, sample=3), (model, twin), strict=True):
        np.testing.assert_allclose(actual, tensor_of(side, "relu2_out", feeds)[3, 5], atol=1e-4)
    with pytest.raises(fv.FoldvizError, match="channels 0 to 7"):
        result.channel("bn2", 8)
    with pytest.raises(fv.FoldvizError, match="Did you mean"):
        result.layer("conv22")


def test_weights_against_the_textbook_fold(tmp_path):
    model, feeds = conv_bn_relu()
    weight, bias, gamma, beta, mean, variance = (onnx.numpy_helper.to_array(t) for t in model.graph.initializer)
    factor = gamma / np.sqrt(variance + 1e-5)
    twin = edited(optimised(model, tmp_path), "conv1", 1, lambda w: w * np.reshape([1, 1, 1.01, 1], (4, 1, 1, 1)))
    row = fv.compare(model, twin, feeds).weights.layer("bn1")
    np.testing.assert_allclose(row.before, np.quantile(weight.reshape(4, -1), [0, 0.25, 0.5, 0.75, 1], axis=1), 1e-5)
    np.testing.assert_allclose(row.factor, factor * [1, 1, 1.01, 1], rtol=1e-6)
    np.testing.assert_allclose(row.bias_shift, (bias - mean) * factor + beta - bias, atol=1e-6)
    np.testing.assert_allclose(row.error, [0, 0, 0.01, 0], atol=3e-7)


def test_random_inputs_are_owned_up_to_and_take_the_twins_sizes():
    model, _ = conv_bn_relu()
    fixed = edited(model, "conv1", 1, np.copy)
    fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[2].dim_param = "H"
    result = fv.compare(model, fixed)
    assert "12 random inputs" in str(result.verdict)
    assert result.layers[0].shape == (3, 4, 6, 6)


def test_inputs_of_other_sizes_are_refused():
    with pytest.raises(fv.FoldvizError, match="same input size"):
        fv.compare(conv_bn_relu()[0], residual()[0])


def test_an_integer_input_for_a_float_one_is_refused():
    m, integers = Model(), Model(dtype=np.uint8)
    twin = integers.proto(integers.op("Cast", integers.input(1, 3), to=onnx.TensorProto.FLOAT))
    with pytest.raises(fv.FoldvizError, match="only you know the scaling"):
        fv.compare(m.proto(m.op("Relu", m.input(1, 3))), twin)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("side", ["original", "converted", "both"])
def test_nan_and_infinity_never_pass(side, value):
    model, feeds = residual()
    broken = edited(model, "conv3", 2, lambda b: np.where(np.arange(8) == 2, value, b))
    result = fv.compare(model if side == "converted" else broken, model if side == "original" else broken, feeds)
    assert not result.verdict.same
    assert suspects(result) == ["conv3"]
    assert result.layer("conv3").block.non_finite == side.replace("both", "original")


def test_nan_in_one_late_sample_is_found():
    m = Model()
    model = m.proto(m.op("Sqrt", m.op("Conv", m.input(1, 1, 2, 2, dynamic=True), np.ones((1, 1, 1, 1), "f"))))
    samples = np.ones((50, 1, 2, 2), "f")
    assert fv.compare(model, model, samples).verdict.same
    samples[43] = -1
    assert suspects(fv.compare(model, model, samples)) == ["conv1"]
    samples[43] = np.nan
    with pytest.raises(fv.FoldvizError, match="input 'x1' holds NaN"):
        fv.compare(model, model, samples)


def test_random_inputs_take_the_blame_for_their_own_nan():
    m = Model()
    model = m.proto(m.op("Log", m.conv(m.input(1, 3, 4, 4), 3, 4)))
    assert "Cannot tell: random inputs do not suit test: Log 'log1'" in fv.compare(model, model).verdict.text
    broken = edited(model, "conv1", 2, lambda bias: bias * np.nan)
    assert suspects(fv.compare(broken, broken)) == ["conv1"]


def test_a_network_that_draws_random_numbers_is_refused():
    m = Model()
    x = m.input(1, 3)
    model = m.proto(m.op("Add", x, m.op("RandomNormalLike", x)))
    with pytest.raises(fv.FoldvizError, match="draws random numbers"):
        fv.compare(model, model)


def test_a_sigmoid_that_gives_next_to_nothing_is_no_collapse(tmp_path):
    m = Model()
    logits = m.op("Add", m.bn(m.conv(m.input(1, 3, 32, 32), 3, 4), 4, gamma=[0.1] * 4), np.full((4, 1, 1), -18, "f"))
    model = m.proto(m.op("Sigmoid", logits))
    verdict = fv.compare(model, optimised(model, tmp_path)).verdict
    assert verdict.output_error > 0.01
    assert verdict.same
    assert not fv.compare(model, edited(model, "add1", 1, lambda shift: shift + 10)).verdict.same


def test_masks_and_integer_outputs_pass(tmp_path):
    m = Model()
    scores = m.op("Flatten", m.bn(m.conv(m.input(2, 3, 1, 1), 3, 4), 4))
    masked = m.op("Add", scores, np.array([0, -np.inf, 0, 0], "f"))
    model = m.proto(m.op("Softmax", masked), m.op("ArgMax", masked, axis=1), masked)
    result = fv.compare(model, optimised(model, tmp_path))
    assert result.verdict.same
    assert len(result.outputs) == 3


def test_a_lost_output_is_not_the_same():
    m = Model()
    first = m.conv(m.input(1, 3, 4, 4), 3, 4)
    second = m.conv(first, 4, 2)
    verdict = fv.compare(m.proto(first, second), m.proto(second)).verdict
    assert not verdict.same
    assert "lacks the output 'conv1_out'" in verdict.text


def test_accuracy_and_flipped_samples(pair):
    model, _, _ = pair
    twin = edited(model, "gemm1", 1, lambda w: w + np.random.default_rng(0).normal(0, 0.1, w.shape))
    scale = np.random.default_rng(3).uniform(0, 1, (150, 3, 1, 1))
    x = (np.random.default_rng(2).standard_normal((150, 3, 8, 8)) * scale**4).astype("f")
    these, those = (run_ort(side, {"x1": x})[0].argmax(1) for side in (model, twin))
    labels = np.where(np.arange(150) % 3, these, 0)
    flipped = np.flatnonzero(these != those)
    assert len(flipped)

    loader = ((x[i : i + 7], labels[i : i + 7]) for i in range(0, 150, 7))
    for result in (fv.compare(model, twin, x, labels=labels), fv.compare(model, twin, loader)):
        accuracy = result.accuracy
        expected = [np.mean(these == labels), np.mean(those == labels), np.mean(these == those)]
        assert [accuracy.original, accuracy.converted, accuracy.agreement] == pytest.approx(expected)
        assert accuracy.flips == len(flipped)
        assert [flip.index for flip in accuracy.flipped] == flipped[:32].tolist()
        last = accuracy.flipped[-1]
        np.testing.assert_array_equal(result.sample(last.index)["x1"], x[last.index])
        assert result.select(last).samples == 1

    scored = fv.compare(model, twin, x, labels=labels, metric=lambda out, y: out[np.arange(len(y)), y]).accuracy
    assert scored.original == pytest.approx(run_ort(model, {"x1": x})[0][np.arange(150), labels].mean(), rel=1e-5)
    with pytest.raises(fv.FoldvizError, match="Pass metric="):
        fv.compare(model, twin, x, labels=np.ones((150, 3)) / 2)


def test_memory_does_not_grow_with_the_data(monkeypatch):
    m = Model()
    model = m.proto(m.conv(m.input(1, 3, 64, 64), 3, 4))

    def peak(samples):
        tracemalloc.start()
        fv.compare(model, model, (m.random(1, 3, 64, 64) for _ in range(samples)))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(progress, "BAR_DELAY", np.inf)  # importing the progress bar would count
    peak(1)
    assert peak(300) < 1.2 * peak(30)


def test_a_watcher_sees_progress_and_can_stop_it():
    model, feeds = conv_bn_relu()
    taken = []

    def samples():
        for index in range(10_000):
            taken.append(index)
            yield feeds["x1"][:1]

    def watch(label, done, total):
        if label == "Comparing" and done == 40:
            raise KeyboardInterrupt

    token = watcher.set(watch)
    try:
        with pytest.raises(KeyboardInterrupt):
            fv.compare(model, model, samples())
    finally:
        watcher.reset(token)
    assert len(taken) == 41


def test_following_steps_reruns_only_what_changed(monkeypatch):
    model, feeds = residual()
    stepper = fv.Stepper(fv.load(model))
    base = fv.compare(stepper.original, stepper.original, feeds)
    stepper.apply("bn1")
    base.against(stepper.network)
    stepper.apply("bn6")
    ran, start = [], Session
    monkeypatch.setattr(onnx_runtime, "Session", lambda *args: ran.append(start(*args)) or ran[-1])
    followed = base.against(stepper.network)
    assert [session.network.nodes[0].name for session in ran] == ["conv6"]
    direct = fv.compare(stepper.original, stepper.network, feeds)
    assert [row.error for row in followed.layers] == pytest.approx([row.error for row in direct.layers])
    assert [row.name for row in followed.layers] == [row.name for row in base.layers]


def test_latency_times_each_side():
    m = Model()
    x = y = m.input(1, 16, 32, 32)
    short = m.proto(m.op("Relu", x))
    for _ in range(8):
        y = m.op("Conv", y, m.random(16, 16, 3, 3) / 12, pads=[1] * 4)
    latency = fv.compare(m.proto(y), short).latency(rounds=3)
    assert latency.rounds == 3
    assert latency.speedup == latency.original / latency.converted > 0


def test_providers_reach_the_runtime(pair):
    assert not fv.compare(*pair, providers=["CPUExecutionProvider"]).verdict.same
    with pytest.raises(fv.FoldvizError, match="no ImaginaryProvider"):
        fv.compare(*pair, providers=["ImaginaryProvider"])


def test_names_stay_text(pair):
    model, twin, feeds = pair
    twins.node_named(model, "conv2").name = "<b>\x1b$x$"
    result = fv.compare(model, twin, feeds)
    assert "\x1b" not in repr(result)
    assert "<b>" not in result._repr_html_()
    assert json.loads(to_json(result.to_dict()))["layers"][1]["name"] == "<b>\x1b$x$"


def test_assert_equivalent(pair, tmp_path):
    model, twin, feeds = pair
    assert fv.testing.assert_equivalent(model, optimised(model, tmp_path), feeds).verdict.same
    with pytest.raises(AssertionError, match=r"(?s)conv2.*mean"):
        fv.testing.assert_equivalent(model, twin, feeds)


def test_a_transformers_channels_are_its_features_and_not_its_tokens():
    m, tokens, features = Model(), 5, 8
    x = m.op("Add", m.op("MatMul", m.input(2, tokens, 3), m.random(3, features)), m.random(features))
    normed = m.op("LayerNormalization", x, m.positive(features), m.random(features))
    heads = m.op("Transpose", m.op("Reshape", normed, np.array([2, tokens, 2, 4])), perm=[0, 2, 1, 3])
    weights = m.op("Softmax", m.op("MatMul", heads, m.op("Transpose", heads, perm=[0, 1, 3, 2])))
    mixed = m.op("Transpose", m.op("MatMul", weights, heads), perm=[0, 2, 1, 3])
    y = m.op("Relu", m.op("Add", x, m.op("Reshape", mixed, np.array([2, tokens, features]))))
    net = fv.load(m.proto(m.op("MatMul", y, m.random(features, 7))))
    result = fv.compare(net, net)
    assert [len(result.layer(name).channels) for name in (x, normed, y, net.outputs[0].name)] == [8, 8, 8, 7]
    assert len(result.layer(weights).channels) == 2
    assert result.channel(y, 7)[0].shape == (tokens,)
