"""The channels of all layers in one ranking: by how far they drift, and by how much their weights changed."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldviz.drift.measuring import WeightDrift, Weights
from foldviz.drift.rows import LayerDrift
from foldviz.progress import track
from foldviz.table import Table


class ChannelDrift(NamedTuple):
    """One channel of a layer's result, over all the data."""

    layer: str
    channel: int
    error: float  # relative L2
    largest: float  # the largest difference in any one value
    cosine: float
    sqnr: float


class ChannelChange(NamedTuple):
    """The factor that one channel's weights were multiplied by."""

    layer: str
    side: str  # "output", or "input" after a forward fold
    channel: int
    factor: float


class Channels(Table[ChannelDrift]):
    """Every channel, the largest relative error first. Equal ones keep the running order."""

    def __init__(self, layers: Iterable[LayerDrift], weights: Weights) -> None:
        rows = (channel for layer in layers for channel in _drifts(layer))
        super().__init__(sorted(rows, key=lambda row: -row.error), ChannelDrift._fields)
        self._weights = weights

    @cached_property
    def changed(self) -> Table[ChannelChange]:
        """The channels whose weights were scaled, the factor furthest from 1 first."""
        layers = track(self._weights, "Fitting the factors", len(self._weights))
        rows = (change for layer in layers for change in _changes(layer))
        ranked = sorted(rows, key=lambda row: -abs(row.factor - 1))
        return Table(ranked, ChannelChange._fields).protecting(self.read_from)


def _drifts(layer: LayerDrift) -> Iterator[ChannelDrift]:
    columns = (getattr(layer.channels, name).tolist() for name in ChannelDrift._fields[2:])
    return (ChannelDrift(layer.name, index, *values) for index, values in enumerate(zip(*columns, strict=True)))


def _changes(layer: WeightDrift) -> Iterator[ChannelChange]:
    for side, factors in (("output", layer.factor), ("input", layer.input_factor)):
        if factors is not None:
            for index in np.flatnonzero(layer.is_scaled(factors)).tolist():
                yield ChannelChange(layer.name, side, index, float(factors[index]))
