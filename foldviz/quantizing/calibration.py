"""A bounded sample of the inputs, and the statistics of each tensor's channels on it."""

import math
import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.graph import Array, Draft, Editor, Graph
from foldviz.graph.channel_maps import epsilon_of
from foldviz.graph.tensor import is_float
from foldviz.progress import track
from foldviz.runtime.data.dataset import Data
from foldviz.runtime.data.feeds import Feeds, copied, rows_in
from foldviz.runtime.sessions.session import Session

MAX_SAMPLES, MAX_BYTES = 512, 2**27  # of the inputs that are kept, so that memory does not grow with their number
HELD_OUT, HELD_OUT_ONE_IN = 64, 8  # samples that are kept apart, to measure on
BATCH_BYTES, BATCH_ROWS = 2**21, 16


class Statistics(NamedTuple):
    """One value per channel."""

    low: Array
    high: Array
    mean: Array
    square: Array  # the mean square

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.square - self.mean**2, 1e-6 * self.square) + 1e-30)

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))


def draw_batches(network: Graph, inputs: Any, rows: int | None = None) -> list[Feeds]:
    """The inputs in a seeded random order. Of more than the limits allow, a uniform sample is kept."""
    data, generator = Data(network, inputs), random.Random(0)
    rows = rows or max(1, min(BATCH_ROWS, BATCH_BYTES // _bytes(data.first(1)), (data.size or 0) // HELD_OUT_ONE_IN))
    kept: list[Feeds] = []
    samples = size = 0
    for index, (feeds, _) in enumerate(data.batches(rows)):
        if bad := [name for name, x in feeds.items() if is_float(x.dtype) and not np.isfinite(x).all()]:
            raise FoldvizError(f"The input {bad[0]!r} holds NaN or infinity, so it has no range. Check the data.")
        if samples < MAX_SAMPLES and size < MAX_BYTES:
            samples, size = samples + rows_in(feeds), size + _bytes(feeds)
            kept.append(copied(feeds))
        elif (place := generator.randint(0, index)) < len(kept):
            kept[place] = copied(feeds)
    generator.shuffle(kept)
    return kept


def leading(batches: Sequence[Feeds], samples: int) -> list[Feeds]:
    """The first batches, as many as it takes to hold so many samples."""
    totals = np.cumsum([rows_in(feeds) for feeds in batches])
    return list(batches[: int(np.searchsorted(totals, samples)) + 1])


def held_out(batches: Sequence[Feeds]) -> tuple[list[Feeds], list[Feeds]]:
    """The batches to fit to, and a few others to measure on. A single batch has to serve for both."""
    last = leading(batches[::-1], min(HELD_OUT, sum(map(rows_in, batches)) // HELD_OUT_ONE_IN))
    return list(batches[: -len(last)] or batches), last


def activations(network: Graph) -> list[str]:
    """The float tensors outside subgraphs that depend on the inputs."""
    editor, whole = Editor(network), network.piece()
    names = [port.name for port in network.inputs]
    names += [name for node in whole.nodes if not node.scope for name in node.outputs if name]
    return [name for name in names if is_float(network.shapes.dtype(name)) and not editor.is_constant(name)]


def measure(network: Graph, batches: Sequence[Feeds], tensors: Iterable[str] | None = None) -> dict[str, Statistics]:
    """A tensor whose number of channels is open counts as one channel."""
    session = Session(network, activations(network) if tensors is None else tensors)
    sums: dict[str, list[Any]] = {}
    for feeds in track(batches, "Measuring ranges", len(batches)):
        for name, values in session.run(feeds).items():
            if values.size:
                x = _by_channel(network, name, values)
                low, high, total, squares, count = sums.get(name, (np.inf, -np.inf, 0.0, 0.0, 0))
                sums[name] = [
                    np.minimum(low, x.min(axis=(0, 2))),
                    np.maximum(high, x.max(axis=(0, 2))),
                    total + np.einsum("ncp->c", x).astype(float),
                    squares + np.einsum("ncp,ncp->c", x, x).astype(float),
                    count + x.size // x.shape[1],
                ]
    found = {
        name: Statistics(low.astype(float), high.astype(float), total / count, squares / count)
        for name, (low, high, total, squares, count) in sums.items()
    }
    return {name: each for name, each in found.items() if np.isfinite(each).all()}  # a mask may hold -inf


def estimate(folded: Graph, original: Graph) -> dict[str, Statistics]:
    """Statistics without data: noise runs through, and is given each BatchNorm's mean and spread where that stood."""
    editor, draft = Editor(original), Draft(Editor(folded))
    for node in original.nodes:
        result = node.outputs[0] if node.is_op("BatchNormalization") and not node.scope else ""
        if result not in folded.producers or not all(map(editor.constant, node.inputs[1:5])):
            continue
        positions = (folded.shapes.shape(result) or ())[2:]
        if any(size != 1 for size in positions) and node.attrs.get("spatial", 1):
            gamma, beta, _, variance = (Draft(editor).values(node, slot).reshape(-1) for slot in range(1, 5))
            spread = np.abs(gamma) * np.sqrt(variance / (variance + epsilon_of(node)))
            dtype = folded.shapes.dtype(result)
            draft.append(folded.producers[result], "InstanceNormalization", spread.astype(dtype), beta.astype(dtype))
    return measure(draft.graph(), draw_batches(folded, None), activations(folded))


def _by_channel(network: Graph, name: str, values: Array) -> Array:
    """As [before, channels, after], in float32 or wider."""
    axis, shape = network.channel_axis(name, values.ndim), network.shapes.shape(name) or ()
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if axis >= len(shape) or not isinstance(shape[axis], int):
        return values.reshape(1, 1, -1)
    return values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)


def _bytes(feeds: Feeds) -> int:
    return max(1, sum(getattr(array, "nbytes", 0) for array in feeds.values()))
