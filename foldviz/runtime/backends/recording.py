"""Activations that were recorded elsewhere, replayed batch by batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Port
from foldviz.runtime.backends.backend import Backend, Runner
from foldviz.runtime.data.feeds import Feeds, rows_in
from foldviz.saving import SourceFile
from foldviz.text import counted


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """Tensors by name, each with all the samples along its first axis."""

    name: str
    arrays: Mapping[str, Array]
    read_from: frozenset[SourceFile] = frozenset()
    number_type: str | None = None  # as the user states it

    def __repr__(self) -> str:
        return f"<Recording {self.name!r}: {counted(len(self.arrays), 'tensor')}>"


class Replay(Backend):
    """`batches` are the inputs that the recording was made from."""

    can_run = False

    def __init__(self, recording: Recording, batches: Sequence[Feeds]) -> None:
        self.model, self.graph = recording, Graph((), (), (), {}, onnx.ModelProto())
        self.arrays, self.batches = recording.arrays, batches
        ends = np.cumsum([rows_in(feeds) for feeds in batches])
        numeric = {name: x for name, x in self.arrays.items() if x.dtype.kind in "fiub" and name not in batches[0]}
        self.pieces = {name: pieces for name, x in numeric.items() if (pieces := _split(np.atleast_1d(x), ends))}
        # Equal inputs may have been recorded twice with other results, so a batch is known by its very arrays.
        self._indices = {frozenset(map(id, feeds.values())): index for index, feeds in enumerate(batches)}

    def runner(self, tensors: Iterable[str] | None = None, known: Iterable[Port] = (), threads: int = 0) -> Runner:
        names = list(self.pieces if tensors is None else tensors)

        def replay(feeds: Feeds) -> Feeds:
            index = self._index({name: feeds[name] for name in self.batches[0]})
            return {name: self.pieces[name][index] for name in names}

        return replay

    def of(self, graph: Graph) -> Backend:
        raise CannotRun(f"{self.model.name} holds recorded activations, which cannot be run.")

    def _index(self, feeds: Feeds) -> int:
        if (index := self._indices.get(frozenset(map(id, feeds.values())))) is not None:
            return index
        return next(i for i, own in enumerate(self.batches) if all(map(np.array_equal, own.values(), feeds.values())))


def _split(array: Array, ends: Array) -> list[Array]:
    """A piece for each batch, along the first axis that divides so. Nothing if there is none."""
    for axis, size in enumerate(array.shape):
        if not (ends * size % ends[-1]).any():
            return np.split(array, ends[:-1] * size // ends[-1], axis)
        if size != 1:
            break
    return []
