import numpy as np
import onnx
import onnxruntime
import pytest

import foldviz as fv
from foldviz.examples import toy
from foldviz.examples.recipe import GRAMMAR

CLASSIFIER = ["conv 8 3x3", "bn", "relu", "maxpool", "bn", "conv 8 1x1", "flatten", "dense 10"]


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (CLASSIFIER, (10,)),
        (["conv 8 3x3 valid"], (8, 14, 14)),
        (["Conv 6, 2×4, stride=2, groups=3, nobias"], (6, 8, 8)),
        (["depthwise 5x5", "scale", "hardswish"], (3, 16, 16)),
        (["deconv 6 2x2 stride 2 groups 3", "bn", "leakyrelu"], (6, 32, 32)),
        (["avgpool 3x3 stride 1 same", "sigmoid", "concat input"], (6, 16, 16)),
        (["bn", "tanh", "add input", "globalpool"], (3, 1, 1)),
        (["flatten", "dense 4", "bn", "scale", "dense 4", "dense shares dense2"], (4,)),
    ],
)
def test_layers_run_in_onnx_runtime_at_any_batch_size(layers, shape):
    model = toy(layers).to_onnx()
    onnx.checker.check_model(model, full_check=True)
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": noise(5, 3, 16, 16)})
    assert result.shape == (5, *shape)
    assert 0.01 < result.std() < 10


def test_statistics_are_those_of_the_activations():
    network = toy(CLASSIFIER)
    result = network.run(noise(200, 3, 16, 16), outputs=["bn2"])["bn2"]
    np.testing.assert_allclose(result.mean((0, 2, 3)), network.weights["bn2.beta"].array(), atol=0.1)
    np.testing.assert_allclose(result.std((0, 2, 3)), network.weights["bn2.gamma"].array(), rtol=0.1)


def test_the_seed_decides_the_weights():
    assert toy(CLASSIFIER).to_onnx() == toy(CLASSIFIER).to_onnx() != toy(CLASSIFIER, seed=1).to_onnx()


def test_branches_shared_weights_and_other_ranks():
    network = toy(["conv 2 valid", "bn", "conv shares conv1 from input"], input=(1, 4, 9))
    assert [(port.name, port.shape) for port in network.outputs] == [("bn1", ("N", 2, 7)), ("conv2", ("N", 2, 9))]
    assert network.node("conv2").inputs == network.node("conv1").inputs


@pytest.mark.parametrize(
    ("blocked", "allowed"),
    [
        (["relu", "bn", "conv 4 3x3"], ["relu", "bn", "conv 4 3x3 valid"]),
        (["conv 3", "bn", "relu", "add conv1"], ["conv 3", "bn", "relu", "add input"]),
        (["relu", "bn negative", "maxpool", "conv 4 1x1"], ["relu", "bn", "maxpool", "conv 4 1x1"]),
    ],
)
def test_one_word_blocks_a_fold(blocked, allowed):
    assert (fv.fold(toy(blocked)).batchnorms, fv.fold(toy(allowed)).batchnorms) == (1, 0)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("conv 8", "needs a list"),
        ([], "needs a list"),
        (["relu", "cnov 8"], "Layer 2 .*'cnov 8'.*Did you mean 'conv'"),
        ([8], "each layer is a text"),
        (["conv 3x3"], "number of channels is missing"),
        (["conv 8 3"], "'3' does not fit here"),
        (["conv 8 vaild"], "'vaild' does not fit here. conv takes: .*valid"),
        (["conv 0"], "positive whole number"),
        (["conv 8 stride"], "stride needs a positive"),
        (["conv 8 groups 2"], "2 groups do not divide 3 input"),
        (["conv 8 17x17 valid"], "larger than its input"),
        (["conv 99999999"], "too large"),
        (["dense 10"], "Put 'flatten' ahead"),
        (["flatten", "conv 8"], "0 spatial axes"),
        (["relu", "add"], "other layer is missing"),
        (["conv 8", "add conv2"], "no earlier layer is named 'conv2'"),
        (["conv 8", "add input"], "conv1 is 8×16×16, but input is 3×16×16"),
        (["conv 8", "conv shares conv1"], "needs 8×8×3×3 weights, but conv1 has 8×3×3×3"),
        (["relu", "conv shares relu1"], "only with another conv"),
    ],
)
def test_mistakes_name_the_layer_and_the_cause(layers, message):
    with pytest.raises(fv.FoldvizError, match=message):
        toy(layers)


@pytest.mark.parametrize("shape", [16, (16,), (1, 0, 4, 4), (1, 3.5, 4), "NCHW"])
def test_a_bad_input_shape(shape):
    with pytest.raises(fv.FoldvizError, match="shape with the batch first"):
        toy(["relu"], input=shape)


def test_the_docstring_names_every_kind():
    assert [kind for kind in GRAMMAR if kind not in toy.__doc__] == []
