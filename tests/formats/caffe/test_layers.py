"""Each layer against OpenCV or, where that lacks it, against its formula."""

import numpy as np
import pytest

import foldviz as fv
from tests.formats.caffe.nets import Net, assert_close, run_opencv


def layer(kind, block, options, *shapes):
    return kind, f"{block}_param {{ {options} }}" if block else "", *shapes


IN_OPENCV = [
    layer("Convolution", "convolution", "num_output: 6 kernel_size: 3 stride: 2 group: 2", (6, 2, 3, 3), (6,)),
    layer("Convolution", "convolution", "num_output: 3 kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1", (3, 4, 1, 3), (3,)),
    layer("Convolution", "convolution", "num_output: 3 kernel_size: [3, 2] dilation: 2 pad: 2", (3, 4, 3, 2), (3,)),
    layer("Deconvolution", "convolution", "num_output: 3 kernel_size: 4 stride: 2 pad: 1", (4, 3, 4, 4), (3,)),
    layer("InnerProduct", "inner_product", "num_output: 5", (5, 252), (5,)),
    layer("InnerProduct", "inner_product", "num_output: 5 axis: 2", (5, 63), (5,)),
    *(
        layer("Pooling", "pooling", f"pool: {pool} {window}")
        for pool in ("MAX", "AVE")
        for window in (
            "kernel_size: 2 stride: 2",
            "kernel_size: 3 stride: 3 pad: 1",
            "kernel_size: 4 stride: 2 pad: 1",
            "kernel_size: 2 stride: 2 ceil_mode: false",
            "global_pooling: true",
        )
    ),
    layer("LRN", "lrn", "local_size: 3 alpha: 0.5"),
    layer("LRN", "lrn", "local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL"),
    layer("MVN", "mvn", "across_channels: true"),
    layer("MVN", "mvn", "normalize_variance: false"),
    layer("ReLU", "relu", "negative_slope: 0.2"),
    layer("PReLU", "", "", (4,)),
    *(
        layer(kind, "", "")
        for kind in ("ReLU6", "ELU", "Sigmoid", "TanH", "AbsVal", "BNLL", "Swish", "Mish", "Softmax")
    ),
    layer("Power", "power", "power: 2 scale: 0.5 shift: 1"),
    layer("Exp", "exp", "base: 2 scale: 0.5 shift: 1"),
    layer("Scale", "scale", "bias_term: true", (4,), (4,)),
    layer("Normalize", "norm", "across_spatial: false channel_shared: false", (4,)),
    layer("Permute", "permute", "order: 0 order: 2 order: 3 order: 1"),
    layer("Flatten", "flatten", "axis: 1 end_axis: 2"),
    layer("Reshape", "reshape", "shape { dim: 0 dim: -1 dim: 3 }"),
    layer("ShuffleChannel", "shuffle_channel", "group: 2"),
    layer("Interp", "interp", "zoom_factor: 2"),
]


def channel(values):
    return values[:, None, None]


def standardised(x):
    return (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)


def pyramid(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=-np.inf)
    return np.hstack([x.max((2, 3)), padded.reshape(2, 4, 2, 4, 2, 5).max((3, 5)).reshape(2, -1)])


BY_FORMULA = [
    (layer("Bias", "", "", (4,)), lambda x, b: x + channel(b)),
    (layer("Scale", "scale", "axis: 2 num_axes: -1", (7, 9)), lambda x, a: x * a),
    (layer("Scale", "scale", "num_axes: 0", ()), lambda x, a: x * a),
    (layer("PReLU", "prelu", "channel_shared: true", ()), lambda x, a: np.where(x > 0, x, a * x)),
    (
        layer("InnerProduct", "inner_product", "num_output: 5 transpose: true bias_term: false", (252, 5)),
        lambda x, w: x.reshape(2, -1) @ w,
    ),
    (layer("BatchNorm", "batch_norm", "use_global_stats: false", (4,), (4,), (1,)), lambda x, *_: standardised(x)),
    (("BatchNorm", "phase: TRAIN", (4,), (4,), (1,)), lambda x, *_: standardised(x)),
    (("BN", "phase: TRAIN", *[(1, 4, 1, 1)] * 4), lambda x, a, b, *_: a * standardised(x) + b),
    (layer("BN", "bn", "bn_mode: INFERENCE", (1, 4, 1, 1), (1, 4, 1, 1)), lambda x, a, b: a * x + b),
    (
        layer("BN", "bn", "frozen: true eps: 9", *[(1, 4, 1, 1)] * 4),
        lambda x, a, b, m, v: a * (x - m) / np.sqrt(v + 9) + b,
    ),
    (
        layer("ConvolutionDepthwise", "convolution", "num_output: 4 kernel_size: 1", (4, 1, 1, 1), (4,)),
        lambda x, w, b: x * w[:, 0] + channel(b),
    ),
    (layer("Normalize", "", "", ()), lambda x, a: a * x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True))),
    (layer("Log", "log", "base: 10 shift: 9"), lambda x: np.log10(x + 9)),
    (layer("Threshold", "threshold", "threshold: 0.5"), lambda x: (x > 0.5) * 1.0),
    (layer("Clip", "clip", "min: -1 max: 0.5"), lambda x: x.clip(-1, 0.5)),
    (layer("Dropout", "dropout", "dropout_ratio: 0.25 scale_train: false"), lambda x: 0.75 * x),
    (layer("Tile", "tile", "axis: 2 tiles: 3"), lambda x: np.concatenate([x] * 3, 2)),
    (layer("Reduction", "reduction", "operation: SUMSQ axis: 2 coeff: 2"), lambda x: 2 * (x * x).sum((2, 3))),
    (layer("Reduction", "reduction", "axis: 1"), lambda x: x.sum((1, 2, 3))),
    (layer("ArgMax", "argmax", "axis: 1"), lambda x: x.argmax(1)[:, None]),
    (layer("ArgMax", "argmax", "top_k: 3"), lambda x: np.argsort(-x.reshape(2, 1, -1, 1), 2)[:, :, :3]),
    (layer("Reshape", "reshape", "shape { dim: 2 dim: 2 } axis: 1 num_axes: 1"), lambda x: x.reshape(2, 2, 2, 7, 9)),
    (layer("Permute", "permute", "order: 0 order: 3"), lambda x: x.transpose(0, 3, 1, 2)),
    (layer("SPP", "spp", "pyramid_height: 2"), pyramid),
    (layer("Upsample", "upsample", "scale: 3"), lambda x: x.repeat(3, 2).repeat(3, 3)),
    (layer("Interp", "interp", "shrink_factor: 2"), lambda x: x[..., ::2, ::2]),
]


def output(files, x):
    [result] = fv.load(*files).run(x).values()
    return result


@pytest.mark.parametrize("case", IN_OPENCV, ids=lambda case: " ".join(case[:2]))
def test_a_layer_agrees_with_opencv(case, tmp_path):
    net = Net()
    net.layer(*case)
    files = net.write(tmp_path)
    assert_close(output(files, 3 * net.x), run_opencv(files, 3 * net.x))


@pytest.mark.parametrize(("case", "formula"), BY_FORMULA, ids=[" ".join(case[:2]) for case, _ in BY_FORMULA])
def test_a_layer_follows_its_formula(case, formula, tmp_path):
    net = Net()
    expected = formula(net.x, *net.blobs.get(net.layer(*case), ()))
    result = output(net.write(tmp_path), net.x)
    assert result.shape == expected.shape
    assert_close(result, expected)


def test_layers_with_several_bottoms_or_tops(tmp_path):
    net = Net()
    net.layer("Slice", "slice_param { slice_point: 1 }", top="a b")
    net.layer("Concat", bottoms=["b", "a"], top="rolled")
    net.layer("Split", top="left right")
    net.layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", top="gate")
    net.layer("Axpy", bottoms=["gate", "right", "data"], top="gated")
    net.layer("Flatten", bottoms=["gate"], top="flat")
    net.layer("Scale", "scale_param { axis: 0 }", bottoms=["gated", "flat"], top="scaled")
    net.layer("Eltwise", "eltwise_param { operation: PROD }", bottoms=["scaled", "data", "data"], top="product")
    net.layer("Pooling", "pooling_param { kernel_size: 3 }", bottoms=["data"], top="small")
    net.layer("Crop", "crop_param { offset: 1 offset: 2 }", bottoms=["product", "small"], top="out")
    x, rolled = net.x, np.roll(net.x, -1, 1)
    gate = rolled.mean((2, 3), keepdims=True)
    assert_close(output(net.write(tmp_path), x), ((gate * rolled + x) * gate * x * x)[..., 1:6, 2:9])


@pytest.mark.parametrize("factor", [1.0, 999.98, 0.0])
def test_batchnorm_divides_by_its_factor_and_uses_its_own_eps(factor, tmp_path):
    net = Net()
    net.batchnorm(False, "batch_norm_param { eps: 1e-1 }", factor, name="bn")
    mean, variance = (channel(sums / (factor or 1)) for sums in net.blobs["bn"][:2])
    assert_close(output(net.write(tmp_path), net.x), (net.x - mean) / np.sqrt(variance + 0.1))


def test_argmax_gives_ties_to_the_last(tmp_path):
    net = Net((1, 4))
    net.layer("ArgMax", "argmax_param { top_k: 3 }")
    assert output(net.write(tmp_path), np.float32([[0, 5, 0, 0]])).ravel().tolist() == [1, 3, 2]


def test_a_blob_means_its_last_value_and_each_layer_is_one_box(tmp_path):
    net = Net()
    net.block(name="conv")
    network = fv.load(*net.write(tmp_path))
    boxes = dict.fromkeys((node.label, node.kind) for node in network.nodes)
    assert [*boxes] == [("conv", "Convolution"), ("batchnorm2", "BatchNorm"), ("scale3", "Scale"), ("relu4", "ReLU")]
    values = network.run(net.x, outputs=["conv@scale3", "conv"])
    assert values["conv@scale3"].min() < 0
    assert np.array_equal(values["conv"], values["conv@scale3"].clip(0))


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("Python", 'python_param { module: "m" }', "does not know this type"),
        ("ReLU", "relu_param { cap: 6 }", "option cap"),
        ("ReLU", "quantization_param { bits: 8 }", "option quantization_param"),
        ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "STOCHASTIC"),
        ("Pooling", "pooling_param { round_mode: SAME kernel_size: 2 }", "round_mode: SAME"),
        ("LRN", "lrn_param { norm_region: BOTH }", "norm_region: BOTH"),
        ("Dropout", "phase: TRAIN", "random"),
    ],
)
def test_what_is_not_understood_is_an_opaque_box(kind, options, reason, tmp_path):
    net = Net()
    ahead = net.block()
    net.layer(kind, options, name="odd")
    net.block()
    network = fv.load(*net.write(tmp_path))
    assert fv.fold(network).batchnorms == 0
    assert network.run(net.x, outputs=[ahead])[ahead].shape == net.x.shape
    for action in (lambda: network.run(net.x), network.to_onnx):
        with pytest.raises(fv.FoldvizError, match=f"{kind} 'odd'.*{reason}"):
            action()


def test_the_network_ends_ahead_of_detection_layers(tmp_path):
    net = Net()
    features = net.block()
    net.conv(name="loc")
    net.conv(name="conf", bottoms=[features])
    net.layer("PriorBox", "prior_box_param { min_size: 3 }", bottoms=[features, "data"])
    net.layer("Concat", "concat_param { axis: 2 }", top="priors")
    net.layer("DetectionOutput", bottoms=["loc", "conf", "priors"])
    network = fv.fold(fv.load(*net.write(tmp_path)))
    assert list(network.run(net.x)) == [port.name for port in network.to_onnx().graph.output] == ["loc", "conf"]
    assert network.save(tmp_path / "out.prototxt")[0].read_text().endswith(net.text[net.text.index('"priorbox') :])
