"""One network's tensors on a few batches, computed when first asked for."""

from collections.abc import Iterable, Sequence
from threading import RLock
from typing import Any

import numpy as np

from foldviz.drift.measuring.statistics import relative_error
from foldviz.graph import Port
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.perturbation import perturbed, perturbed_feeds
from foldviz.runtime.tolerances import STEPS_PER_ERROR


class Activations:
    """An explorer's threads share these, so one at a time computes."""

    def __init__(self, backend: Backend, feeds: Sequence[Feeds]) -> None:
        self.backend, self.network, self.feeds = backend, backend.graph, list(feeds)
        self.batches = [dict(batch) for batch in feeds]
        self._noise: dict[tuple[str, bool], float] = {}
        self._lock = RLock()

    def __getitem__(self, tensor: str) -> list[Any]:
        """Its value in each batch."""
        self.compute([tensor])
        return [batch[tensor] for batch in self.batches]

    def compute(self, tensors: Iterable[str]) -> None:
        """Run as little as gives all of these, starting from what is known."""
        wanted = list(tensors)
        if all(name in self.batches[0] for name in wanted):  # what is known never waits for another thread's run
            return
        with self._lock:
            known = self.batches[0]
            if missing := [name for name in wanted if name not in known]:
                arrays = {name: value for name, value in known.items() if isinstance(value, np.ndarray)}
                starts = [Port.of(name, x.dtype) for name, x in arrays.items() if name in self.network.producers]
                run = self.backend.runner(missing, starts)
                self.batches = [batch | run(batch) for batch in self.batches]

    def perturbed(self, tensors: Sequence[str], weights: bool) -> Feeds:
        """These tensors for the first batch, with its values and perhaps the weights moved by one step."""
        backend = self.backend.of(perturbed(self.network)) if weights else self.backend
        return backend.runner(tensors)(perturbed_feeds(self.feeds[0]))

    def noise(self, tensors: Sequence[str], weights: bool) -> dict[str, float]:
        """The relative error that rounding typically gives these tensors.

        Moving the inputs by one step changes every rounding behind them. The weights matter in coarse types only.
        """
        with self._lock:
            if missing := [name for name in tensors if (name, weights) not in self._noise]:
                self.compute(missing)
                for name, moved in self.perturbed(missing, weights).items():
                    change = relative_error(self.batches[0][name], moved) / (STEPS_PER_ERROR if weights else 1)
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
