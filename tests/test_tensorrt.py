"""Against the real TensorRT-RTX, which builds networks and engines without a GPU, but cannot run them."""

import gc

import numpy as np
import pytest

import foldviz as fv
from foldviz.tensorrt import add_scale
from tests.formats.caffe import nets as caffe
from tests.formats.darknet import nets as darknet


@pytest.fixture(scope="module")
def trt():
    pytest.importorskip("tensorrt_rtx_libs")
    return pytest.importorskip("tensorrt_rtx_bindings")


@pytest.fixture(scope="module")
def builder(trt):
    return trt.Builder(trt.Logger(trt.Logger.ERROR))


@pytest.fixture
def convolution(tmp_path):
    net = darknet.Net()
    net.conv(filters=5, activation="linear")
    return net, fv.Stepper(fv.load(*net.write(tmp_path))).apply("layer0/bn", kind="scale")


def test_the_scale_step_of_a_darknet_convolution(convolution):
    net, step = convolution
    biases, scales, means, variances, _ = net.values
    shift, scale, power = step.channel_scale
    np.testing.assert_allclose(scale, scales / np.sqrt(variances + 1e-5), rtol=1e-6)
    np.testing.assert_allclose(shift, biases - means * scale, atol=1e-6)
    assert power.tolist() == [1] * 5


@pytest.mark.parametrize(("shape", "axis"), [((1, 5, 6, 8), 1), ((-1, 6, 8, 5), -1), ((2, 5), 1)])
def test_the_layer_holds_the_step_and_builds(shape, axis, convolution, trt, builder):
    network, step = builder.create_network(0), convolution[1]
    layer = add_scale(network, network.add_input("x", trt.float32, shape), step.channel_scale, axis)
    gc.collect()  # TensorRT does not copy the arrays
    assert (layer.mode, layer.channel_axis) == (trt.ScaleMode.CHANNEL, axis % len(shape))
    assert np.array_equal([layer.shift, layer.scale, layer.power], step.channel_scale)
    assert tuple(layer.get_output(0).shape) == shape
    if -1 not in shape:
        network.mark_output(layer.get_output(0))
        config = builder.create_builder_config()
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM89, 0)
        assert builder.build_serialized_network(network, config) is not None


def test_the_wrong_axis_is_refused(convolution, trt, builder):
    network = builder.create_network(0)
    with pytest.raises(fv.FoldvizError, match=r"5 channels.*1×6×8×5.*axis 1"):
        add_scale(network, network.add_input("x", trt.float32, (1, 6, 8, 5)), convolution[1].channel_scale)
    assert network.num_layers == 0


def test_anything_but_a_tensorrt_network_is_refused(convolution):
    with pytest.raises(fv.FoldvizError, match="Expected a TensorRT network, not a list"):
        add_scale([], None, convolution[1].channel_scale)


@pytest.mark.parametrize("nets", [caffe, darknet])
@pytest.mark.parametrize("kinds", [None, "scale", ()])
def test_exported_onnx_parses(nets, kinds, trt, builder, tmp_path):
    folded = fv.fold(fv.load(*nets.random_net(1).write(tmp_path)), kinds=kinds)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, builder.logger)
    assert parser.parse(folded.to_onnx().SerializeToString()), parser.get_error(0)
    assert tuple(network.get_output(0).shape) == folded.outputs[0].shape
