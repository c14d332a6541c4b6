"""One network's part of a block."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldviz.drift.matching.boundaries import Boundary
from foldviz.drift.matching.canonical_graph import CanonicalGraph
from foldviz.graph import Graph, Port
from foldviz.runtime.data.feeds import Feeds


class Side:
    """All that computes `end` from boundaries."""

    def __init__(self, canonical: CanonicalGraph, end: str, stops: Mapping[str, Boundary]) -> None:
        self.canonical, self.end = canonical, end
        self._whole, self._starts = canonical.between(end, stops)
        self.nodes = tuple(filter(canonical.on_data_path, self._whole))
        self.inputs = tuple(stops[canonical.first_copy.get(name, name)] for name in self._starts)
        stage = canonical.stage_of.get(end)
        self.head = stage.head if stage and stage.head in self.nodes else next(iter(self.nodes), None)
        self.name = self.head.label if self.head else end

    def feeds(self, values: Sequence[Sequence[Any]], batches: Sequence[Feeds]) -> list[Feeds]:
        """`values` has, for each input, an array per batch. Weights that a batch overrides are passed on."""
        ports = self.canonical.network.overridable
        return [
            {name: each[i] for name, each in zip(self._starts, values, strict=True)}
            | {port.name: batch[port.name] for port in ports if port.name in batch}
            for i, batch in enumerate(batches)
        ]

    def piece(self, feeds: list[Feeds]) -> Graph:
        """As a network of its own. A size that differs between the batches is left open."""
        ports = []
        for name in self._starts:
            if not isinstance(feeds[0][name], np.ndarray):  # a sequence or a map
                ports.append(self.canonical.network.shapes.port(name))
                continue
            sizes = zip(*(batch[name].shape for batch in feeds), strict=False)
            shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
            ports.append(Port.of(name, feeds[0][name].dtype, shape))
        return self.canonical.network.part(self._whole, ports, [Port.of(self.end)])
