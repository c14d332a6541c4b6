"""Trying an edit: does one side of the block, changed like this, give what the other gives?"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from foldviz.diagnosis.causes.clipping import unclipped
from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.hypotheses import Hypotheses, patch_of
from foldviz.diagnosis.reproduction import HypothesisTest, distance, length, mends_group
from foldviz.drift.blocks.rounding_error import Perturbation
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph, Node, Port
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.tolerances import MARGIN, MAX_RESIDUAL

MOST_TRIALS = 250  # for one block
Make = Callable[[], Graph]


@dataclass(frozen=True, eq=False)
class Correction:
    """An edit that makes the block agree."""

    cause: str
    node: Node | str  # where the fault starts in the original, or the tensor behind which it does
    explanation: str
    fix: str
    signature: Hashable  # equal where several blocks have the same fault
    twin: Graph | None = None  # the converted block after the edit; None if the original's was edited instead
    contrast: Contrast | None = None


class Trial:
    def __init__(self, test: HypothesisTest, given: Hypotheses) -> None:
        """Both sides have the `given` mistakes, so the original gets those first."""
        self.test, self.block = test, (block := test.block)
        self.right = test.predict(given) or test.right
        self.error = self.residual = distance(self.right, test.observed)
        self.original = Form(block, patch_of(test.block_index, given).graph(block.original), test.feeds)
        # An edit may need a tensor that only the original's block reads.
        feeds, ports = block.converted_feeds(), list(block.converted.inputs)
        for start in block.inputs:
            if start.converted and start.converted not in feeds[0] and start.dtype is not None:
                values = map(start.to_converted, block.models.reference(start.original))
                feeds = [batch | {start.converted: x} for batch, x in zip(feeds, values, strict=True)]
                ports.append(Port.of(start.converted, start.dtype))
        self.twin = Form(block, block.converted.derive(inputs=tuple(ports)), feeds)
        self.left = MOST_TRIALS

    def twin_agrees(self, make: Make, feeds: Sequence[Feeds] | None = None) -> Graph | None:
        """The edited converted block, if it gives the original's result."""
        graph, results = self._run(make, feeds or self.twin.feeds, lambda piece: unclipped(self.block, piece) or piece)
        try:
            results = results and [self.block.output.to_original(y) for y in results]
        except ValueError:  # another shape
            return None
        block, size = self.block, length(self.right)
        limit, residual = block.limit, distance(self.right, results)
        if (
            graph
            and min(limit, block.number_type.accumulated) * size < residual < MAX_RESIDUAL * self.error
            and not feeds
        ):
            # The block's limit was measured with the fault in it, which may damp or magnify rounding.
            rounding = Perturbation(block.models.originals.backend, graph, list(self.twin.feeds), None)
            least = limit if block.number_type.is_coarse else min(limit, block.number_type.accumulated)
            limit = least + MARGIN * rounding.error(self.right)
        return graph if self._agree(self.right, results, limit * size) else None

    def original_agrees(self, make: Make) -> Graph | None:
        """The edited original block, if it gives the converted one's result."""
        graph, results = self._run(make, self.original.feeds, lambda piece: piece)
        tolerance = max(self.test.rounding, self.block.limit * self.test.size)
        return graph if self.test.size and self._agree(results, self.test.observed, tolerance) else None

    def _run(
        self, make: Make, feeds: Sequence[Feeds], prepare: Callable[[Graph], Graph]
    ) -> tuple[Graph | None, list[Array] | None]:
        self.left -= 1
        if self.left < 0:
            return None, None
        try:
            graph = make().piece()
            return graph, self.block.run(prepare(graph), feeds)
        except (FoldvizError, ValueError, IndexError):  # a setting of one side may make no sense in the other
            return None, None

    def _agree(self, these: list[Array] | None, those: list[Array] | None, tolerance: float) -> bool:
        residual, block = distance(these, those), self.block
        if these is None or those is None or residual == math.inf or residual > tolerance:
            return False
        if block.exceeds_rounding() or not (group := block.wrong_group):
            agree = residual < MAX_RESIDUAL * self.error
        else:  # large values hide the error, so the small ones decide
            moved = [x + (y - z) for x, y, z in zip(block.reference(), those, these, strict=True)]
            agree = mends_group(block, group, moved)
        if agree:
            self.residual = residual
        return agree
