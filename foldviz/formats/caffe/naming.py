"""Choosing the blobs of a written prototxt, so that under Caffe's rules each layer reads the value meant for it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from foldviz.graph.names import fresh


class PendingLayer(NamedTuple):
    """A layer to be written, whose bottoms and tops are still tensors."""

    bottoms: Sequence[str]
    tops: Sequence[str]
    text: Callable[[list[str], list[str]], str]  # from the blobs of its bottoms and tops
    in_place: bool  # it works in place, where that loses nothing
    shares_memory: bool = False
    changes_values: bool = True


def choose_blobs(layers: Sequence[PendingLayer], inputs: Collection[str], wanted: Mapping[str, str]) -> dict[str, str]:
    """The blob of each tensor. `wanted` has the one that it had, for the inputs and for every top.

    A blob has one source. Where several want a name, an input keeps it, or else the one that holds its last value.
    """
    sources, requested = _sources(layers, inputs, wanted), set(wanted.values())
    blobs: dict[str, str] = {}
    taken: set[str] = set()
    for tensor in (*inputs, *sorted(sources, key=lambda tensor: tensor == wanted[tensor])[::-1]):
        if sources[tensor] not in blobs:
            name = wanted[tensor]
            blobs[sources[tensor]] = fresh(name, lambda x: x in taken or x in requested) if name in taken else name
            taken.add(blobs[sources[tensor]])
    return {tensor: blobs[source] for tensor, source in sources.items()}


def _sources(layers: Sequence[PendingLayer], inputs: Collection[str], wanted: Mapping[str, str]) -> dict[str, str]:
    """For each tensor, the first one in its blob: itself, unless it is written in place."""
    reads = Counter(tensor for layer in layers for tensor in layer.bottoms)
    sources, memory = {name: name for name in inputs}, {name: name for name in inputs}
    pending = Counter({name: reads[name] for name in inputs})  # the reads of each memory that are still to come

    def may_overwrite(tensor: str) -> bool:
        """Nothing else needs its memory, and that is no input's under another name."""
        return not pending[memory[tensor]] and (memory[tensor] not in inputs or sources[tensor] in inputs)

    for layer in layers:
        pending.subtract(memory[tensor] for tensor in layer.bottoms)
        for top, bottom in zip(layer.tops, [*layer.bottoms, *[""] * len(layer.tops)], strict=False):
            in_place = layer.in_place and reads[bottom] == 1 and wanted[bottom] == wanted[top]
            if in_place and (not layer.changes_values or may_overwrite(bottom)):
                sources[top], memory[top] = sources[bottom], memory[bottom]
            else:
                sources[top], memory[top] = top, memory[layer.bottoms[0]] if layer.shares_memory else top
            pending[memory[top]] += reads[top] or 1  # an output is read at the end
    return sources
