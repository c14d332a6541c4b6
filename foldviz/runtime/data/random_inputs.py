"""Seeded inputs that are valid for a network, and varied enough to show a difference."""

import math

import numpy as np

from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Port
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds
from foldviz.text import shape_text

OPEN_SIZE = 64  # for a height, width or length that the network leaves open; its usual strides all divide this
MOST_RANDOM_VALUES = 2**28
LARGEST_COUNT = 4  # for an integer that may be a length, a size or a number of iterations
_INDEX_SLOTS = {"Gather": [1], "GatherElements": [1], "GatherBlockQuantized": [1], "EmbedLayerNormalization": [0, 1]}
_KEEP_VALUES = (
    *("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat"),
    *("Expand", "Tile", "Gather", "Pad", "Where", "Clip", "Min", "Max", "Abs"),
)


def random_feeds(network: Graph, seed: int = 0, first_axis: int = 1) -> Feeds:
    """`first_axis` is the size of an input's first axis where that is open, and of every axis of the same name."""
    generator = np.random.default_rng(seed)
    first_names = {port.shape[0] for port in network.inputs if port.shape} - {None}
    feeds = {}
    for port in network.inputs:
        shape = network.source.example_shapes.get(port.name, port.shape)
        if shape is None or port.dtype is None:
            raise CannotRun(f"{network.name} does not declare a shape for its input {port.name!r}. Give it inputs.")
        sizes = [
            size if isinstance(size, int) else OPEN_SIZE if axis and size not in first_names else first_axis
            for axis, size in enumerate(shape)
        ]
        if math.prod(sizes) > MOST_RANDOM_VALUES:
            raise CannotRun(f"The input {port.name!r} is {shape_text(sizes)}, too large to fill with random values.")
        if is_float(port.dtype):
            values = generator.standard_normal(sizes, np.float32)
        else:
            values = _integers(network, port, sizes, generator, seed)
        feeds[port.name] = np.asarray(values).astype(port.dtype, copy=False)
    return feeds


def _integers(network: Graph, port: Port, sizes: list[int], generator: np.random.Generator, seed: int) -> Array:
    assert port.dtype is not None
    count = math.prod(sizes)
    if port.dtype.kind == "b" and count == 1:  # a condition takes each branch in turn
        return np.full(sizes, seed % 2 == 0)
    if port.dtype.kind in "iu":
        limits = np.iinfo(port.dtype.name)
        if rows := _table_rows(network, port.name):  # indices reach as many rows as they can
            rows = min(rows, limits.max + 1)
            return np.resize(generator.choice(rows, min(rows, count), replace=False), sizes)
        if limits.bits <= 16:  # pixels or audio
            return generator.integers(limits.min, limits.max, sizes, endpoint=True)
        if len(sizes) < 2:
            return generator.integers(1, LARGEST_COUNT, sizes, endpoint=True)
    # Anything else may be a mask. Its first entry is set, since attention needs one place to attend to.
    mask = np.asarray(generator.random(sizes) < 0.75)
    np.atleast_1d(mask)[..., :1] = True
    return mask.astype(np.uint8)


def _table_rows(network: Graph, tensor: str) -> int | None:
    """The length of the shortest table that the tensor's values index."""
    lengths, reached = [], [tensor]
    for name in reached:
        for node in network.readers.get(name, ()):
            slots = [slot for slot in _INDEX_SLOTS.get(node.op, ()) if node.operand(slot) == name]
            if slots:
                table = node.operand(slots[0] + 2 if node.op == "EmbedLayerNormalization" else 0)
                shape = network.shapes.shape(table)
                lengths.append(shape[node.attrs.get("axis", 0)] if shape else None)
            elif node.op == "OneHot" and (depth := network.weights.get(node.inputs[1])):
                lengths.append(int(depth.array().item()))
            elif node.op in _KEEP_VALUES:
                reached += [result for result in node.outputs if result not in reached]
    return min((length for length in lengths if isinstance(length, int)), default=None)
