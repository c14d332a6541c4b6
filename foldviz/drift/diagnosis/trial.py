"""Testing a hypothesis: does the original's block, with these mistakes made in it, give what the converted one does?"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.blocks import MARGIN, Block, Span
from foldviz.drift.diagnosis.grids import Grid, grid_of
from foldviz.drift.diagnosis.ranges import Overflow, overflow, unclipped, widened
from foldviz.drift.rounding import STEPS_PER_ERROR, shaken, shaken_feeds
from foldviz.drift.sums import is_sound, numbers, summed
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Node
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.mistakes.anatomy import Anatomy
from foldviz.mistakes.patch import Patch

GRID_MARGIN = 2.5  # times what moving every weight by half a step does
_RANK = {mistake: rank for rank, mistake in enumerate(CATALOGUE.values())}


class Guess(NamedTuple):
    mistake: Mistake
    site: Node
    parameters: Mapping[str, Any]


Guesses = tuple[Guess, ...]


def patch_of(anatomy: Anatomy, guesses: Iterable[Guess]) -> Patch:
    """In the catalogue's order, a BatchNorm's numbers go wrong before they are folded wrongly."""
    patch = Patch(anatomy)
    with np.errstate(all="ignore"):
        for guess in sorted(guesses, key=lambda guess: _RANK.get(guess.mistake, -1)):
            guess.mistake.make(patch, guess.site, **guess.parameters)
    return patch


def patched(piece: Graph, patch: Patch) -> Graph:
    """The piece itself if the patch does not reach it."""
    return patch.graph(piece)


def length(arrays: Sequence[Array]) -> float:
    return math.sqrt(summed(arrays, arrays).xx.sum())


def distance(these: Sequence[Array] | None, those: Sequence[Array] | None) -> float:
    return math.inf if these is None or those is None else math.sqrt(summed(these, those).dd.sum())


class Trial:
    """Errors here are absolute L2 distances, since a fault can change the size of a block's result at will."""

    def __init__(self, block: Span, anatomy: Anatomy) -> None:
        self.block, self.anatomy = block, anatomy
        self.feeds = block.original_feeds()
        self.right = block.reference()
        # Clipping and overflow would hide what the converted block computes, so it runs without them.
        self.twin: Graph | None = None
        self.overflow: Overflow | None = None
        if isinstance(block, Block):
            wide = widened(block) if block.suspect else None
            self.overflow = overflow(block, wide) if wide else None
            self.twin = wide if self.overflow else unclipped(block)
        try:
            self.observed: list[Array] | None = self._observe()
        except CannotRun:
            self.observed = None
        self.error = distance(self.right, self.observed)
        self.size = length(self.observed) if self.observed and all(map(is_sound, self.observed)) else 0.0

    def predict(self, guesses: Guesses) -> list[Array] | None:
        try:
            changed = patched(self.block.original, patch_of(self.anatomy, guesses))
        except ValueError:  # parameters for each channel, fitted where the channels are others
            return None
        if changed is self.block.original:
            return self.right
        try:
            return self.block.run(changed, self.feeds)
        except CannotRun:
            return None

    def residual(self, guesses: Guesses) -> float:
        return distance(self.predict(guesses), self.observed) if guesses else self.error

    def differences(self, guesses: Guesses) -> Array | None:
        """Value by value, for fitting."""
        predicted = self.predict(guesses)
        if predicted is None or self.observed is None or distance(predicted, self.observed) == math.inf:
            return None
        return np.concatenate(
            [(numbers(x) - numbers(y)).ravel() for x, y in zip(predicted, self.observed, strict=True)]
        )

    def relative(self, error: float) -> float:
        return error / (max(length(self.right), self.size) or 1)

    @cached_property
    def rounding(self) -> float:
        """The largest residual that the declared number types explain."""
        return self.block.number_type.floor * self.size + MARGIN * self._noise

    @cached_property
    def _noise(self) -> float:
        block = self.block
        if isinstance(block, Block) and (self.twin or block.own_error == math.inf):
            twin = self.twin or block.converted
            return self._change(shaken(twin), shake_feeds=True) / STEPS_PER_ERROR
        return block.expected * length(self.right)

    @cached_property
    def grids(self) -> list[Grid]:
        """The converted layers whose weights lie on a coarser grid than their type's."""
        block = self.block
        found = (grid_of(block.bench.converted, pair) for pair in block.linear) if isinstance(block, Block) else ()
        return list(filter(None, found))

    @cached_property
    def tolerance(self) -> float:
        """`rounding`, and what those grids cost."""
        if not self.grids or not isinstance(self.block, Block):
            return self.rounding
        twin = self.twin or self.block.converted
        for grid in self.grids:
            twin = grid.shaken(twin)
        return self.rounding + GRID_MARGIN * self._change(twin)

    def fits(self, residual: float) -> bool:
        return residual < math.inf and residual <= self.tolerance

    def fits_closely(self, residual: float) -> bool:
        """Naming a cause takes half the margin that clearing a block does."""
        return self.fits(residual + MARGIN / 2 * self._noise)

    def _observe(self) -> list[Array]:
        return self.block.run_converted(self.twin) if isinstance(self.block, Block) else self.block.run_converted()

    def _change(self, twin: Graph, shake_feeds: bool = False) -> float:
        block = self.block
        assert isinstance(block, Block)
        feeds = [shaken_feeds(batch) if shake_feeds else batch for batch in block.converted_feeds()]
        try:
            change = distance([block.output.to_original(y) for y in block.run(twin, feeds)], self.observed)
        except CannotRun:
            return 0.0
        return change if change < math.inf else 0.0
