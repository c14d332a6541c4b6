"""The architectures, on random weights shaped as the papers give them, so that nothing is downloaded."""

import huggingface_hub
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import foldviz as fv


def conv_bn(conv, bn, filters, depth, size):
    statistics = ("weight", "bias", "running_mean", "running_var")
    return {f"{conv}.weight": (filters, depth, size, size)} | {f"{bn}.{key}": (filters,) for key in statistics}


def resnet_shapes(depths, bottleneck):
    shapes, channels = conv_bn("conv1", "bn1", 64, 3, 7), 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for index in range(depth):
            block, entering = f"layer{stage + 1}.{index}", channels
            convs = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3)] * 2
            for n, (filters, size) in enumerate(convs, 1):
                shapes |= conv_bn(f"{block}.conv{n}", f"{block}.bn{n}", filters, channels, size)
                channels = filters
            if entering != channels:
                shapes |= conv_bn(f"{block}.downsample.0", f"{block}.downsample.1", channels, entering, 1)
    return shapes | {"fc.weight": (1000, channels), "fc.bias": (1000,)}


def mobilenet_shapes():
    shapes, channels = conv_bn("conv_stem", "bn1", 32, 3, 3), 16
    shapes |= conv_bn("blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 1, 3)
    shapes |= conv_bn("blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 32, 1)
    for stage, (width, depth) in enumerate([(24, 2), (32, 3), (64, 4), (96, 3), (160, 3), (320, 1)], 1):
        for block in (f"blocks.{stage}.{index}" for index in range(depth)):
            shapes |= conv_bn(f"{block}.conv_pw", f"{block}.bn1", 6 * channels, channels, 1)
            shapes |= conv_bn(f"{block}.conv_dw", f"{block}.bn2", 6 * channels, 1, 3)
            shapes |= conv_bn(f"{block}.conv_pwl", f"{block}.bn3", width, 6 * channels, 1)
            channels = width
    shapes |= conv_bn("conv_head", "bn2", 1280, 320, 1)
    return shapes | {"classifier.weight": (1000, 1280), "classifier.bias": (1000,)}


def multiply_adds(network):
    layers = [node for node in network.nodes if node.op in ("Conv", "Gemm")]
    positions = [np.prod(network.shapes.port(node.outputs[0]).shape[2:]) for node in layers]
    return sum(network.weights[node.inputs[1]].size * n for node, n in zip(layers, positions, strict=True))


@pytest.fixture
def cached(monkeypatch, tmp_path):
    path = tmp_path / "model.safetensors"
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(path))
    yield path
    path.unlink()


@pytest.mark.parametrize(
    ("name", "shapes", "published_parameters", "published_billions", "skips"),
    [
        ("resnet18", resnet_shapes((2, 2, 2, 2), False), 11_689_512, 1.81, 8),
        ("resnet50", resnet_shapes((3, 4, 6, 3), True), 25_557_032, 4.09, 16),
        ("mobilenet_v2", mobilenet_shapes(), 3_504_872, 0.30, 10),
    ],
)
def test_architecture(cached, name, shapes, published_parameters, published_billions, skips):
    random = np.random.default_rng(0)
    weights = {key: random.random(shape, np.float32) / int(np.prod(shape[1:])) for key, shape in shapes.items()}
    save_file(weights, cached)
    network = getattr(fv.examples, name)()

    learned = [tensor for key, tensor in network.weights.items() if key.endswith((".weight", ".bias"))]
    assert sum(tensor.size for tensor in learned) == published_parameters
    assert round(multiply_adds(network) / 1e9, 2) == published_billions
    assert sum(node.op == "Add" for node in network.nodes) == skips
    assert {key.rpartition(".")[0] for key in shapes} <= network.by_name.keys()
    assert network.run(fv.examples.photo().repeat(2, 0))["logits"].shape == (2, 1000)
    onnx.checker.check_model(network.to_onnx())


def test_without_a_connection_the_error_points_to_the_embedded_example(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(fv.FoldvizError, match=r"timm/resnet18.a1_in1k could not be downloaded.*tiny\(\)"):
        fv.examples.resnet18()


def test_a_damaged_download_is_named(cached):
    cached.write_bytes(b"<html>")
    with pytest.raises(fv.FoldvizError, match=r"model\.safetensors: this download is damaged"):
        fv.examples.mobilenet_v2()


def test_the_photo_is_normalised_rgb():
    photo = fv.examples.photo(96)
    assert (photo.shape, photo.dtype) == ((1, 3, 96, 96), np.float32)
    pixels = photo[0].transpose(1, 2, 0) * (0.229, 0.224, 0.225) + (0.485, 0.456, 0.406)
    assert -1e-6 < pixels.min() < 0.05 and 0.95 < pixels.max() < 1 + 1e-6
    red, _, blue = pixels[10, -5]  # the backdrop
    assert blue > red + 0.2
