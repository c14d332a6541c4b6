"""A block whose converted side cannot run alone.

Its own error is found the other way round: the original's block runs on the converted network's activations, and
should give that network's result.
"""

import math
from collections.abc import Mapping
from functools import cached_property

from foldviz.drift.blocks.block import Block, Side
from foldviz.drift.matching import Boundary
from foldviz.drift.measuring import ModelPair, error_statistics
from foldviz.graph import Array, Graph
from foldviz.runtime.data.feeds import Feeds


class RecordedBlock(Block):
    def __init__(self, models: ModelPair, output: Boundary, original: Side, converted: Side) -> None:
        super().__init__(models, output, original, converted)
        self.tried_inputs, self.passes_maps, self.number_type = self.inputs, False, models.number_type
        self._is_only_rounded = False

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
