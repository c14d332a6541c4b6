"""Each section against its formula. OpenCV judges whole networks in test_writing.py."""

import numpy as np
import pytest

import foldviz as fv
from tests.formats.darknet.nets import Net, assert_close


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x, axis=1):
    return x / (x.sum(axis, keepdims=True) + 1e-4)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


ACTIVATIONS = {
    "linear": lambda x: x,
    "logistic": sigmoid,
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "tanh": np.tanh,
    "relu": lambda x: x.clip(0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "revleaky": lambda x: np.maximum(x, 0.1 * x),
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "ramp": lambda x: x.clip(0) + 0.1 * x,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "swish": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x]),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [x / 1000, (x - 1) / 1000 + 1], x),
    "plse": lambda x: np.select([x < -4, x > 4], [(x + 4) / 100, (x - 4) / 100 + 1], x / 8 + 0.5),
    "stair": lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
    "normalize_channels": lambda x: shares(x.clip(0)),
    "normalize_channels_softmax": lambda x: shares(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: shares(np.exp(x - x.max(1, keepdims=True))),
}


def blocks(x):
    return x.reshape(1, 4, 3, 2, 4, 2)


SECTIONS = [
    ("activation", {"activation": "relu"}, ACTIVATIONS["relu"]),
    ("local_avgpool", {"stride": 2, "maxpool_depth": 1}, lambda x: blocks(x).mean((3, 5))),
    ("reorg", {"extra": 2}, lambda x: np.append(x, [0, 0])[None]),
    ("reorg", {"flatten": 1}, lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape)),
    ("avgpool", {}, lambda x: x.mean((2, 3), keepdims=True)),
    ("local_avgpool", {"stride": 2}, lambda x: blocks(x).mean((3, 5))),
    ("max", {"stride": 2}, lambda x: blocks(x).max((3, 5))),
    ("maxpool", {"maxpool_depth": 1, "out_channels": 2}, lambda x: np.maximum(x[:, :2], x[:, 2:])),
    ("upsample", {"scale": 3}, lambda x: 3 * x.repeat(2, 2).repeat(2, 3)),
    ("upsample", {"stride": -2}, lambda x: blocks(x).sum((3, 5))),
    ("reorg", {"stride": 2}, lambda x: x.reshape(6, 2, 8, 2).transpose(1, 3, 0, 2).reshape(1, 16, 3, 4)),
    ("reorg3d", {"stride": 2}, lambda x: blocks(x).transpose(0, 3, 5, 1, 2, 4).reshape(1, 16, 3, 4)),
    ("softmax", {"groups": 4, "temperature": 2}, lambda x: softmax(x.reshape(4, -1) / 2).reshape(1, -1)),
    ("crop", {"crop_height": 3, "crop_width": 4}, lambda x: 2 * x[..., 1:4, 2:6] - 1),
    ("dropout", {"probability": 0.5}, lambda x: x),
]


def outputs(net, folder, *indices):
    return fv.load(*net.write(folder)).run(net.x, outputs=[f"layer{index}" for index in indices]).values()


@pytest.mark.parametrize(("kind", "options", "formula"), SECTIONS, ids=[f"{k} {o}" for k, o, _ in SECTIONS])
def test_a_section_follows_its_formula(kind, options, formula, tmp_path):
    net = Net()
    net.x *= 3
    [result], expected = outputs(net, tmp_path, net.section(kind, **options)), formula(net.x.astype(float))
    assert result.shape == expected.shape
    assert_close(result, expected)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_follows_its_formula(name, tmp_path):
    net = Net()
    net.section("convolutional", np.zeros(4), 3 * np.eye(4), filters=4, activation=name)
    assert_close(*outputs(net, tmp_path, 0), ACTIVATIONS[name](3 * net.x.astype(float)))


def test_connected_stores_its_statistics_last_and_epsilon_is_under_the_root(tmp_path):
    net = Net()
    bias, weights, scale, mean, variance = (
        net.random(3),
        net.random(3, 192),
        net.random(3),
        net.random(3),
        np.full(3, 1e-5),
    )
    net.section("connected", bias, weights, scale, mean, variance, output=3, batch_normalize=1, activation="linear")
    assert_close(*outputs(net, tmp_path, 0), (weights @ net.x.ravel() - mean) / np.sqrt(2e-5) * scale + bias)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"pad": 0}, (4, 6)),
        ({"pad": 0, "padding": 2}, (8, 10)),
        ({"padding": 3, "dilation": 2}, (6, 8)),
        ({"stride_x": 2}, (6, 4)),
    ],
)
def test_pad_overrides_padding_and_grows_with_dilation(options, size, tmp_path):
    net = Net()
    net.conv(**options)
    assert fv.load(*net.write(tmp_path)).outputs[0].shape == (1, 4, *size)


def test_sections_that_read_others(tmp_path):
    net = Net()
    deep, shallow = net.conv(6), net.conv(2)
    halves = net.route(deep, shallow, groups=2, group_id=1)
    padded, weights = net.shortcut(shallow), net.random(2, 4)
    weighted = net.shortcut(halves, weights, weights_type="per_channel", weights_normalization="softmax")
    net.section("avgpool")
    gated = net.section("scale_channels", **{"from": -2})
    a, b, c, d, e, f = outputs(net, tmp_path, deep, shallow, halves, padded, weighted, gated)
    assert_close(c, np.hstack([a[:, 3:], b[:, 1:]]))
    assert_close(d, c + np.hstack([b, 0 * b]))
    own, other = shares(np.exp(weights - weights.max(0)), 0)[..., None, None]
    assert_close(e, own * d + other * c)
    assert_close(f, e * e.mean((2, 3), keepdims=True))


def test_a_shortcut_samples_a_larger_map_and_spreads_a_smaller_one(tmp_path):
    net = Net()
    large, small, sampled = net.conv(), net.conv(stride=2), net.shortcut(0)
    net.route(large)
    a, b, c, d = outputs(net, tmp_path, large, small, sampled, net.shortcut(small))
    assert_close(c, b + a[..., ::2, ::2])
    assert_close(d, a + np.kron(b, [[1, 0], [0, 0]]))


@pytest.mark.parametrize("name", ["relu", "avg_relu"])
def test_a_shortcuts_weights_have_a_floor(name, tmp_path):
    net = Net()
    net.conv(), net.conv()
    net.shortcut(0, np.array([-1, 0.003]), weights_type="per_feature", weights_normalization=name)
    a, b, c = outputs(net, tmp_path, 0, 1, 2)
    assert_close(c, (0.001 * b + 0.003 * a) / 0.0041)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net: net.shortcut(0, weights_type="per_pixel"), "weights_type must be one of"),
        (lambda net: net.shortcut(0, np.ones(2), weights_type="per_layer", weights_normalization="l2"), "must be one"),
        (lambda net: [net.conv(1), net.section("scale_channels", **{"from": 0})], "to be 4×1×1, not 1×6×8"),
        (lambda net: [net.section("avgpool"), net.section("sam", **{"from": 0})], "to be 4×6×8, not 4×1×1"),
    ],
)
def test_what_darknet_aborts_on_is_an_error(add, message, tmp_path):
    net = Net()
    net.conv()
    add(net)
    with pytest.raises(fv.FoldvizError, match=message):
        fv.load(*net.write(tmp_path))


def test_a_convolution_is_three_boxes_in_a_group_and_heads_end_the_network(tmp_path):
    net = Net()
    for _ in range(2):
        net.conv(activation="mish")
        net.section("yolo", classes=1)
        net.route(-2)
    net.text = net.text.rpartition("[route]")[0]
    network = fv.load(*net.write(tmp_path))
    boxes = dict.fromkeys((node.label, node.kind) for node in network.nodes if node.group == ("layer0",))
    assert [*boxes] == [("layer0", "convolutional"), ("layer0/bn", "batchnorm"), ("layer0/mish", "mish")]
    assert list(network.run(net.x)) == [port.name for port in network.to_onnx().graph.output] == ["layer0", "layer3"]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net: net.conv(xnor=1), "xnor=1"),
        (lambda net: net.conv(numload=2), "numload=2"),
        (lambda net: net.conv(size=1, pad=0, padding=1), "mixes up its input"),
        (lambda net: net.conv(size=1, stride_y=2), "mixes up its input"),
        (lambda net: net.conv(pad=0, dilation=2), "dilation changes the size"),
        (lambda net: net.section("activation", activation="mish"), "zeros for mish"),
        (lambda net: net.section("upsample", stride=-4), "does not divide"),
        (lambda net: net.shortcut(0, weights_type="per_feature", dontload=1), "dontload=1"),
        (lambda net: net.conv(activation="silu"), "no activation 'silu'"),
        (lambda net: net.section("crnn", net.random(77), output=4), "does not know this type"),
    ],
)
def test_what_is_not_understood_is_opaque_and_written_back(add, message, tmp_path):
    net = Net()
    net.conv(bn=False)
    add(net)
    net.conv(bn=False)
    network = fv.load(*net.write(tmp_path))
    with pytest.raises(fv.FoldvizError, match=f"layer1.*{message}"):
        network.run(net.x)
    cfg, weights = network.save(tmp_path / "out.cfg")
    assert (cfg.read_text(), weights.read_bytes()) == (net.text, net.weights())


def test_an_unknown_key_is_reported(tmp_path):
    net = Net()
    net.conv(eps=0.001)
    assert "layer0 has eps" in fv.load(*net.write(tmp_path)).source.notes[0]
