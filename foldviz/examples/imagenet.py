"""ImageNet classifiers with their BatchNorms in place, built from timm's trained weights without PyTorch."""

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldviz.api.network import Network
from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Array, Builder, Port
from foldviz.progress import notebook_bar
from foldviz.runtime.data.images import Images
from foldviz.telemetry import disable_hub_telemetry

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_INPUT_SHAPE = ("N", 3, 224, 224)


def resnet18() -> Network:
    """ResNet-18 (timm/resnet18.a1_in1k). The first call downloads 47 MB."""
    return _TimmBuilder("resnet18", "a1_in1k").resnet(depths=(2, 2, 2, 2), convs=2)


def resnet50() -> Network:
    """ResNet-50 (timm/resnet50.a1_in1k). The first call downloads 102 MB."""
    return _TimmBuilder("resnet50", "a1_in1k").resnet(depths=(3, 4, 6, 3), convs=3)


def mobilenet_v2() -> Network:
    """MobileNetV2 (timm/mobilenetv2_100.ra_in1k). The first call downloads 14 MB."""
    return _TimmBuilder("mobilenetv2_100", "ra_in1k").mobilenet(
        depths=(1, 2, 3, 4, 3, 3, 1), strides=(1, 2, 2, 2, 1, 2, 1)
    )


def photo(size: int = 224) -> NDArray[np.float32]:
    """Matplotlib's portrait of Grace Hopper as these networks take it: [1, 3, size, size], RGB, normalised."""
    folder = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/sample_data")))
    port = Port.of("image", np.float32, _INPUT_SHAPE)
    pixels = Images(folder, size, _MEAN, _STD).read(folder / "grace_hopper.jpg", port)
    return np.ascontiguousarray(pixels[None], np.float32)


def _trained_weights(repository: str) -> Mapping[str, Array]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = try_to_load_from_cache(repository, "model.safetensors")
    if not isinstance(path, str):
        disable_hub_telemetry()
        try:
            path = hf_hub_download(repository, "model.safetensors", tqdm_class=notebook_bar())
        except Exception as error:  # the hub passes on its HTTP client's errors, which share no base with its own
            raise FoldvizError(
                f"The weights of {repository} could not be downloaded from Hugging Face ({type(error).__name__}). "
                "Connect to the internet once, or use fv.examples.tiny(), which needs no download."
            ) from error
    try:
        return load_file(path)
    except SafetensorError as error:
        raise BadFile(path, f"this download is damaged ({error}). Delete its models--timm--* folder.") from error


class _TimmBuilder:
    """Lays out an architecture under timm's module paths. The weights' shapes give the widths and kernel sizes."""

    def __init__(self, architecture: str, recipe: str) -> None:
        self.trained = _trained_weights(f"timm/{architecture}.{recipe}")
        self.builder = Builder(architecture)
        self.image = self.builder.input("image", _INPUT_SHAPE)

    def resnet(self, depths: Sequence[int], convs: int) -> Network:
        x = self.add("Relu", "act1", self.conv_bn(self.image, "conv1", "bn1", stride=2))
        x = self.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate(depths, 1):
            for index in range(depth):
                x = self.residual(x, f"layer{stage}.{index}", convs, stride=2 if stage > 1 and index == 0 else 1)
        return self.classifier(x, "fc")

    def residual(self, x: str, block: str, convs: int, stride: int) -> str:
        y = x
        for n in range(1, convs + 1):  # the stride belongs to the first 3x3 convolution, which is the last but one
            y = self.conv_bn(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == convs - 1 else 1)
            if n < convs:
                y = self.add("Relu", f"{block}.act{n}", y)
        if f"{block}.downsample.0.weight" in self.trained:
            x = self.conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.add("Relu", f"{block}.act{convs}", self.add("Add", f"{block}.add", y, x))

    def mobilenet(self, depths: Sequence[int], strides: Sequence[int]) -> Network:
        limits = [self.builder.weight(f"relu6.{end}", np.array(v, np.float32)) for end, v in (("min", 0), ("max", 6))]

        def activated(x: str, conv: str, bn: str, stride: int = 1) -> str:
            return self.add("Clip", f"{bn}.act", self.conv_bn(x, conv, bn, stride), *limits)

        x = activated(self.image, "conv_stem", "bn1", stride=2)
        x = activated(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1")  # the first block has no expansion
        x = self.conv_bn(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
        for stage in range(1, len(depths)):
            for index in range(depths[stage]):
                block = f"blocks.{stage}.{index}"
                y = activated(x, f"{block}.conv_pw", f"{block}.bn1")
                y = activated(y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else strides[stage])
                y = self.conv_bn(y, f"{block}.conv_pwl", f"{block}.bn3")
                x = self.add("Add", f"{block}.add", y, x) if index else y
        return self.classifier(activated(x, "conv_head", "bn2"), "classifier")

    def conv_bn(self, x: str, conv: str, bn: str, stride: int = 1) -> str:
        filters, depth, size, _ = self.trained[f"{conv}.weight"].shape
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self.add("Conv", conv, x, *self.weights(conv, "weight"), group=filters if depth == 1 else 1, **geometry)
        statistics = self.weights(bn, "weight", "bias", "running_mean", "running_var")
        return self.add("BatchNormalization", bn, x, *statistics, epsilon=1e-5)

    def classifier(self, x: str, name: str) -> Network:
        x = self.add("Flatten", "global_pool.flatten", self.add("GlobalAveragePool", "global_pool.pool", x))
        x = self.builder.add("Gemm", x, *self.weights(name, "weight", "bias"), name=name, output="logits", transB=1)
        return Network.of(self.builder.build([x]))

    def add(self, op: str, name: str, *inputs: str, **attrs: Any) -> str:
        return self.builder.add(op, *inputs, name=name, output=name, **attrs)

    def weights(self, module: str, *keys: str) -> list[str]:
        return [self.builder.weight(f"{module}.{key}", self.trained[f"{module}.{key}"]) for key in keys]
