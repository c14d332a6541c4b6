"""A block whose converted side cannot run alone: it was recorded, is opaque, or its runtime computes it otherwise.

Its own error is found the other way round: the original's block runs on the converted network's activations, and
should give that network's result.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from foldviz.drift.blocks.block import Block, Side
from foldviz.drift.blocks.rounding_error import step_error
from foldviz.drift.matching import Boundary
from foldviz.drift.measuring import ModelPair, error_statistics
from foldviz.graph import Array, Graph
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.perturbation import on_integer_grid
from foldviz.runtime.tolerances import INT8, KERNEL, MARGIN


class RecordedBlock(Block):
    can_run = False

    def __init__(self, models: ModelPair, output: Boundary, original: Side, converted: Side) -> None:
        super().__init__(models, output, original, converted)
        self.tried_inputs, self.passes_maps, self.number_type = self.inputs, False, models.number_type
        self.converted_nodes, self.linear, self.epsilon_faults, self._is_only_rounded = (), (), (), False
        self.coarser = 1 if self.number_type is INT8 else models.coarser

    @cached_property
    def expected(self) -> float:
        kernel = KERNEL / MARGIN if self.shown_nodes else 0.0
        return math.hypot(super().expected, kernel)

    def _integer_error(self) -> float:
        """The twin's quantisers are not known, so each tensor gets the 8-bit grid that spans it."""
        if self.number_type is not INT8:
            return 0.0
        reference = self.reference()
        moved = self.run(*on_integer_grid(self.original, self.original_feeds(), 8))
        steps = [x + np.ptp(x) / 255 if is_float(x.dtype) and x.size else x for x in reference]
        return math.hypot(step_error(reference, moved, reference), step_error(reference, steps, reference))

    def original_feeds(self) -> list[Feeds]:
        return self.twin_feeds()

    def reference(self) -> list[Array]:
        return self.run(self.original, self.original_feeds())

    def run_converted(self, piece: Graph | None = None) -> list[Array]:
        return self.models.twin_values(self.output)

    def carry(self, values: Mapping[Boundary, list[Array]]) -> tuple[list[Array], float]:
        results = self.run(self.original, self.twin_feeds(values))
        return results, error_statistics(results, self.run_converted()).overall

    @cached_property
    def deviates(self) -> bool:
        drift = self.models.drift
        if any(drift[start].overall == math.inf for start in self.inputs if start in drift):
            return False  # NaN and infinity count where they start
        return self._has_infinite_error() or self.exceeds_rounding() or self.wrong_group is not None

    def _has_infinite_error(self) -> bool:
        return self.models.drift[self.output].overall == math.inf
