"""One network's tensors on a few batches, computed when first asked for."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from threading import RLock
from typing import Any

import numpy as np

from foldviz.drift.measuring.statistics import relative_error
from foldviz.drift.measuring.windows import Windows, shapes_for
from foldviz.graph import Port
from foldviz.graph.shapes import Shapes
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.feeds import Feeds, copied
from foldviz.runtime.perturbation import perturbed, perturbed_feeds
from foldviz.runtime.tolerances import STEPS_PER_ERROR


class Activations:
    """An explorer's threads share these, so one at a time computes.

    Tensors that are too large to hold together are computed and dropped window by window, as they are read.
    """

    def __init__(self, backend: Backend, feeds: Sequence[Feeds]) -> None:
        self.backend, self.network, self.feeds = backend, backend.graph, list(feeds)
        self.batches = [dict(batch) for batch in feeds]
        self._windows = Windows(self.network, None, ())
        self._noise: dict[tuple[str, bool], float] = {}
        self._lock = RLock()

    @property
    def in_windows(self) -> bool:
        return bool(self._windows.index)

    def __getitem__(self, tensor: str) -> list[Any]:
        """Its value in each batch."""
        if tensor not in (batches := self.batches)[0]:  # what is known never waits for another thread's run
            with self._lock:
                if tensor in self._windows.index:
                    self._move_to(tensor)
                self._run([tensor])
                batches = self.batches
        return [batch[tensor] for batch in batches]

    def compute(self, tensors: Iterable[str]) -> None:
        """Prepare for these to be read, most cheaply in this order."""
        wanted = list(dict.fromkeys(tensors))
        if all(name in self.batches[0] for name in wanted):
            return
        with self._lock:
            if (windows := Windows(self.network, self._shapes, wanted)).index:
                self._windows = windows
            else:
                self._run(wanted)

    @cached_property
    def _shapes(self) -> Shapes | None:
        return shapes_for(self.network, self.feeds[0]) if self.backend.resumes else None

    def _run(self, tensors: Sequence[str]) -> None:
        """Run as little as gives all of these, starting from what is known."""
        known = self.batches[0]
        if missing := [name for name in tensors if name not in known]:
            arrays = {name: value for name, value in known.items() if isinstance(value, np.ndarray)}
            starts = [Port.of(name, x.dtype) for name, x in arrays.items() if name in self.network.producers]
            run = self.backend.runner(missing, starts)
            results = map(run, self.batches)
            if self.in_windows:  # a result that is kept would keep all the memory of its run
                results = map(copied, results)
            self.batches = [batch | new for batch, new in zip(self.batches, results, strict=True)]

    def _move_to(self, tensor: str) -> None:
        """Hold its window, what later windows need from earlier ones, and the outputs once they are known."""
        starts, window = self._windows.around(tensor)
        held = {*self.feeds[0], *starts, *window, *(port.name for port in self.network.outputs)}
        self._run(starts)
        self.batches = [{name: x for name, x in batch.items() if name in held} for batch in self.batches]
        self._run(window)

    def perturbed(self, weights: bool) -> "Activations":
        """Those of the first batch, with its values and perhaps the weights moved by one step."""
        backend = self.backend.of(perturbed(self.network)) if weights else self.backend
        return Activations(backend, [perturbed_feeds(self.feeds[0])])

    def noise(self, tensors: Sequence[str], weights: bool) -> dict[str, float]:
        """The relative error that rounding typically gives these tensors.

        Moving the inputs by one step changes every rounding behind them. The weights matter in coarse types only.
        """
        with self._lock:
            if missing := [name for name in tensors if (name, weights) not in self._noise]:
                self.compute(missing)
                (moved := self.perturbed(weights)).compute(missing)
                for name in missing:
                    change = relative_error(self[name][0], moved[name][0]) / (STEPS_PER_ERROR if weights else 1)
                    self._noise[name, weights] = change if change < np.inf else 0.0
            return {name: self._noise[name, weights] for name in tensors}

    def carried_over(self, backend: Backend, feeds: Sequence[Feeds]) -> "Activations":
        """Those of an edited copy of the network, which keeps the tensors that no edit reaches."""
        old, network, fresh = self.network, backend.graph, Activations(backend, feeds)
        same = {"", *(name for name, tensor in network.weights.items() if old.weights.get(name) is tensor)}
        same.update(name for name, array in feeds[0].items() if self.feeds[0].get(name) is array)
        for node in network.nodes:
            former = old.by_name.get(node.name)
            alike = former and (former.op, former.inputs, former.outputs) == (node.op, node.inputs, node.outputs)
            if former and alike and former.attrs is node.attrs and same.issuperset(node.reads()):
                same.update(node.outputs)
        for batch, before in zip(fresh.batches, self.batches, strict=True):
            batch.update((name, value) for name, value in before.items() if name in same)
        return fresh
