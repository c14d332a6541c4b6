"""Splitting a network's tensors into windows that are held one at a time, where all of them would fill the memory."""

import math
from collections.abc import Sequence

import numpy as np

from foldviz.graph import Graph, Port
from foldviz.graph.shapes import Shapes
from foldviz.runtime.data.feeds import Feeds

HELD_BYTES, WINDOW_BYTES = 2**28, 2**25  # per batch: tensors that take more than the first get windows of the second
LARGE_INPUT = 2**20  # bytes; for a smaller batch, inferring the tensors' sizes is not worth its time


class Windows:
    """Runs of consecutive tensors. There are none if all the tensors can be held at once."""

    def __init__(self, network: Graph, shapes: Shapes | None, tensors: Sequence[str]) -> None:
        self.network = network
        self.index: dict[str, int] = {}  # of each tensor's window
        sizes = {name: _nbytes(shapes, name) for name in tensors} if shapes else {}
        number = filled = 0
        for name, size in sizes.items() if sum(sizes.values()) > HELD_BYTES else ():
            if filled and filled + size > WINDOW_BYTES:
                number, filled = number + 1, 0
            self.index[name], filled = number, filled + size

    def around(self, tensor: str) -> tuple[list[str], list[str]]:
        """The earlier tensors that its window and all later ones start from, and the window itself."""
        number = self.index[tensor]
        earlier = [name for name, index in self.index.items() if index < number]
        rest = [name for name, index in self.index.items() if index >= number]
        read = self.network.piece(rest, map(Port.of, earlier)).readers
        return [name for name in earlier if name in read], [name for name in rest if self.index[name] == number]


def shapes_for(network: Graph, feeds: Feeds) -> Shapes | None:
    """The shapes that this batch gives, if it is a large one."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    if sum(x.nbytes for x in arrays.values()) < LARGE_INPUT:
        return None
    ports = (Port.of(p.name, p.dtype, arrays[p.name].shape) if p.name in arrays else p for p in network.inputs)
    return network.derive(inputs=tuple(ports)).shapes


def _nbytes(shapes: Shapes, tensor: str) -> int:
    """A size that is not known counts as 1."""
    dtype = shapes.dtype(tensor) or np.dtype(np.float32)
    return dtype.itemsize * math.prod(size for size in shapes.shape(tensor) or () if isinstance(size, int))
