"""A wide layer with one known extreme channel, and finding that channel's dot by its pixels alone."""

import base64
import io

import numpy as np
import onnx
from PIL import Image

CHANNELS, EXTREME, FACTOR = 1280, 777, 9.0


def wide_model():
    """Conv 'wide' and its BatchNorm, whose factors lie between 0.5 and 2 but for one."""
    random = np.random.default_rng(0)
    gamma = random.uniform(0.5, 2, CHANNELS)
    gamma[EXTREME] = FACTOR
    arrays = {"w": random.normal(size=(CHANNELS, 2, 1, 1)), "gamma": gamma, "zero": gamma * 0, "one": gamma**0}
    nodes = [
        onnx.helper.make_node("Conv", ["x", "w"], ["y"], "wide"),
        onnx.helper.make_node("BatchNormalization", ["y", "gamma", "zero", "zero", "one"], ["z"], "bn", epsilon=1e-9),
    ]
    x, z = (onnx.helper.make_tensor_value_info(name, 1, [1, size, 4, 4]) for name, size in (("x", 2), ("z", CHANNELS)))
    weights = [onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
    graph = onnx.helper.make_graph(nodes, "wide", [x], [z], weights)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)


def highest_dot(url):
    """The topmost strongly blue pixel of a light picture, as shares of its width and height."""
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"), int)
    y, x = np.argwhere(pixels[..., 2] - pixels[..., 0] > 90)[0]
    return (x + 0.5) / pixels.shape[1], (y + 0.5) / pixels.shape[0]
