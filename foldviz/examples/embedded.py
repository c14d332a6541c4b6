"""The small trained network and the labelled samples that ship with the package."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foldviz.api.network import Network, load
from foldviz.errors import FoldvizError

CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

_DATA = Path(__file__).parent / "data"
_FILES = {
    "onnx": ("tiny.onnx",),
    "caffe": ("tiny.prototxt", "tiny.caffemodel"),
    "darknet": ("tiny.cfg", "tiny.weights"),
}


def files(format: str = "onnx") -> tuple[Path, ...]:
    """The files of `tiny` in one format: the definition, then its weights if they are separate."""
    names = _FILES.get(str(format).lower())
    if names is None:
        raise FoldvizError(f"The example does not come as {format!r}. Choose from: {', '.join(_FILES)}.")
    return tuple(_DATA / name for name in names)


def tiny(format: str = "onnx") -> Network:
    """A CNN with depthwise and residual blocks, trained on Fashion-MNIST. Each format holds the same network."""
    paths = files(format)
    # Caffe and Darknet definitions declare a batch of one, which would not take `samples()` at once.
    return load(*paths, inputs=("N", 1, 28, 28) if len(paths) > 1 else None)


def samples() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """400 Fashion-MNIST test images as `tiny` takes them, [N, 1, 28, 28] in 0..1, and their indices in `CLASSES`."""
    with np.load(_DATA / "samples.npz") as stored:
        return stored["images"].astype(np.float32) / 255, stored["labels"].astype(np.int64)
