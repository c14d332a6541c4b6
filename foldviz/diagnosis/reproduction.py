"""Testing a hypothesis: does the original's block, with these mistakes made in it, give what the converted one does?"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldviz.diagnosis.causes.clipping import unclipped
from foldviz.diagnosis.causes.overflow import in_float32, overflow
from foldviz.diagnosis.causes.rounded_weights import Grid, grid_of
from foldviz.diagnosis.hypotheses import Hypotheses, patch_of
from foldviz.drift import Block
from foldviz.drift.measuring import Group, error_statistics, is_finite, numbers
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph
from foldviz.runtime.perturbation import perturbed, perturbed_feeds
from foldviz.runtime.tolerances import GRID_MARGIN, GROUP_RESIDUAL, MARGIN, STEPS_PER_ERROR


def length(arrays: Sequence[Array]) -> float:
    return math.sqrt(error_statistics(arrays, arrays).xx.sum())


def distance(these: Sequence[Array] | None, those: Sequence[Array] | None) -> float:
    return math.inf if these is None or those is None else math.sqrt(error_statistics(these, those).dd.sum())


def mends_group(block: Block, group: Group, results: list[Array]) -> bool:
    """Whether these results of the block are right in a group of small values that was wrong."""
    return block.groups(results).group(group.axis, group.indices).error < GROUP_RESIDUAL * group.error


class HypothesisTest:
    """Errors here are absolute L2 distances, since a fault can change the size of a block's result at will."""

    def __init__(self, block: Block) -> None:
        self.block, self.block_index = block, block.models.original.block_index
        self.feeds = block.original_feeds()
        self.right = block.reference()
        # Clipping and overflow would hide what the converted block computes, so it runs without them.
        wide = in_float32(block) if block.suspect else None
        self.overflow = overflow(block, wide) if wide else None
        self.twin = wide if self.overflow else unclipped(block)
        try:
            self.observed: list[Array] | None = block.run_converted(self.twin)
        except CannotRun:
            self.observed = None
        self.error = distance(self.right, self.observed)
        self.size = length(self.observed) if self.observed and all(map(is_finite, self.observed)) else 0.0

    def predict(self, hypotheses: Hypotheses) -> list[Array] | None:
        try:
            changed = patch_of(self.block_index, hypotheses).graph(self.block.original)
            return self.right if changed is self.block.original else self.block.run(changed, self.feeds)
        except (ValueError, CannotRun):  # parameters that were fitted to another block's channels may not suit this one
            return None

    def residual(self, hypotheses: Hypotheses) -> float:
        return distance(self.predict(hypotheses), self.observed) if hypotheses else self.error

    def differences(self, hypotheses: Hypotheses) -> Array | None:
        """Value by value, for fitting."""
        predicted = self.predict(hypotheses)
        if predicted is None or self.observed is None or distance(predicted, self.observed) == math.inf:
            return None
        pairs = zip(predicted, self.observed, strict=True)
        return np.concatenate([numbers(x) - numbers(y) for x, y in pairs], axis=None)

    def relative(self, error: float) -> float:
        """On the scale of a block's own error."""
        return error / (length(self.right) or self.size or 1)

    @cached_property
    def rounding(self) -> float:
        """The largest residual that the declared number types explain."""
        return self.block.number_type.floor * self.size + MARGIN * self._noise

    @cached_property
    def _noise(self) -> float:
        block = self.block
        if self.twin or (block.converted_nodes and block.own_error == math.inf):
            twin = self.twin or block.converted
            return self._change(perturbed(twin), perturb_feeds=True) / STEPS_PER_ERROR
        return block.expected * length(self.right)

    @cached_property
    def grids(self) -> list[Grid]:
        """The converted layers whose weights lie on a coarser grid than their type's."""
        return [grid for pair in self.block.linear if (grid := grid_of(self.block.models.converted, pair))]

    @cached_property
    def tolerance(self) -> float:
        """`rounding`, and what those grids cost."""
        if not self.grids:
            return self.rounding
        twin = self.twin or self.block.converted
        for grid in self.grids:
            twin = grid.perturbed(twin)
        return self.rounding + GRID_MARGIN * self._change(twin)

    def fits(self, residual: float) -> bool:
        return residual < math.inf and residual <= self.tolerance

    def fits_closely(self, residual: float) -> bool:
        """Naming a cause takes half the margin that clearing a block does."""
        return self.fits(residual + MARGIN / 2 * self._noise)

    def _change(self, twin: Graph, perturb_feeds: bool = False) -> float:
        block = self.block
        feeds = [perturbed_feeds(batch) if perturb_feeds else batch for batch in block.converted_feeds()]
        try:
            change = distance([block.output.to_original(y) for y in block.run(twin, feeds)], self.observed)
        except CannotRun:
            return 0.0
        return change if change < math.inf else 0.0
