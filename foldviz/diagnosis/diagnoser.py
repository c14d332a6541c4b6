"""What each suspect block shows: a mistake of the catalogue, an effect of its number type, an edit, or nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from foldviz.diagnosis.causes.catalogued import Catalogued, InWeights
from foldviz.diagnosis.causes.clipping import Clipped, Clipping, clippings
from foldviz.diagnosis.causes.edited import Edited, as_one_rearrangement, edited
from foldviz.diagnosis.causes.lost_in_export import lost_in_export
from foldviz.diagnosis.causes.overflow import Overflow, Overflowed, stretch_from
from foldviz.diagnosis.causes.rounded_weights import OnGrid
from foldviz.diagnosis.causes.unexplained import unexplained_block
from foldviz.diagnosis.differences import structural_difference
from foldviz.diagnosis.faults import Errors, Fault, Observation
from foldviz.diagnosis.grouping import MANY, Grouping
from foldviz.diagnosis.hypotheses import Hypotheses, Hypothesis, patch_of
from foldviz.diagnosis.localise import standing_for
from foldviz.diagnosis.neighbours import joint_blocks, neighbourhoods
from foldviz.diagnosis.reproduction import HypothesisTest, length
from foldviz.diagnosis.search import explain
from foldviz.drift import Block, ModelPair
from foldviz.drift.blocks.cutting import blocks_between
from foldviz.drift.judge.recording_checks import undeclared_rounding
from foldviz.drift.judge.verdict import FAR_WORSE
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.progress import track

SMALL_EXCESS = 10  # below this many times its limit, a block's weights tell more than its results


class Diagnoser:
    def __init__(self, models: ModelPair, blocks: Sequence[Block]) -> None:
        self.models, self.blocks, self.block_index = models, blocks, models.original.block_index
        self.observations: list[Observation] = []
        self._known: dict[Mistake, Mapping[str, Any]] = {}
        self._made: dict[str, list[Hypothesis]] = defaultdict(list)  # the accepted ones, by each node they change
        self._clipped: set[Clipping] = set()
        self._edited: dict[Block, Edited | None] = {}
        self._unexplained: Counter[str] = Counter()

    def faults(self) -> list[Fault]:
        for block in self.blocks:
            for cause, site, parameters, errors in block.epsilon_faults:
                if _excess(block) < SMALL_EXCESS:
                    self._accept(InWeights, Hypothesis(CATALOGUE[cause], site, parameters), block, errors)
        # The clearest blocks go first, since what they show explains the weak ones and those with two faults.
        suspects = sorted((b for b in self.blocks if b.deviates), key=_excess, reverse=True)
        left: dict[Block, int] = {}  # with how many mistakes were known then: it is tried again if more are
        for block in track(suspects, "Diagnosing", len(suspects)):
            if not self._examine(block):
                left[block] = len(self._known)
        self._unexplained.clear()
        unexplained = [block for block, known in left.items() if known == len(self._known) or not self._examine(block)]
        if self.models.twin.can_run:  # a device's opaque blocks have no converted side to examine further
            self.observations += (unexplained_block(block) for block in unexplained if not block.can_run)
            unexplained = self._examine_further([block for block in unexplained if block.can_run])
        else:
            rounded = undeclared_rounding(self.models, self.blocks)
            suspects = [block for block in suspects if block not in rounded]
            unexplained = _first_and_far_worse([b for b in self.blocks if b in unexplained and b in suspects])
        if not unexplained and not self.observations:  # mild clipping is all that is left, so that is the fault
            for block in suspects:
                self._add_clipped(HypothesisTest(block), clippings(block), ())
            unexplained = [] if self.observations else suspects
        self.observations += map(unexplained_block, unexplained)
        return Grouping(self.models, self.blocks, self._given).faults(self.observations)

    def _examine(self, block: Block) -> bool:
        """Record what the block shows, and say whether that explains it."""
        if lost := lost_in_export(block):
            self.observations.append(lost)
            return True
        if not block.exceeds_rounding() and block.own_error < math.inf:  # too few values are wrong to fit a cause to
            return self._explains_wrong_group(block)
        if block.own_error == math.inf and self._is_in_stretch(block):
            return True
        test, given = HypothesisTest(block), self._given(block)
        clipped = [clipping for clipping in clippings(block) if clipping.is_heavy]
        if clipped and test.residual(given) <= block.limit * length(test.right):
            found: Hypotheses | None = ()
        elif self._unexplained[kind := structural_difference(block)] >= MANY and kind:
            return False
        else:
            found = explain(test, given, list(self._known.items()))
        self._add_clipped(test, clipped, given + (found or ()))
        if found is None and test.overflow and block.non_finite:
            self._add_overflow(block, test.overflow, None)
            return True
        if found is None:
            self._unexplained[structural_difference(block)] += 1
            return False
        residual = test.residual(given + found)
        if test.overflow and not found and not given:
            self._add_overflow(block, test.overflow, (block.own_error, test.relative(residual)))
        for hypothesis in found:
            self._accept(Catalogued, hypothesis, block, (test.relative(test.error), test.relative(residual)))
        for grid in test.grids if residual > test.rounding else ():
            nodes = self.block_index.block(grid.pair.original.node)
            self.observations.append(OnGrid(grid.cause, block, nodes, (test.relative(residual),) * 2))
        return True

    def _explains_wrong_group(self, block: Block) -> bool:
        """Whether the mistakes that are known already account for the few values that are wrong."""
        if not (group := block.wrong_group) or not (given := self._given(block)):
            return False
        test = HypothesisTest(block)
        if (predicted := test.predict(given)) is None or test.observed is None:
            return False
        left = block.groups([x + (y - p) for x, y, p in zip(test.right, test.observed, predicted, strict=True)])
        return bool((left.errors(group.axis) <= block.number_type.accumulated).all())

    def _examine_further(self, blocks: list[Block]) -> list[Block]:
        """Across their borders, and with edits. Returns the unexplained blocks."""
        doubted = self._retract_drops_beside(blocks)
        blocks = self._edit_jointly(self._examine_jointly(doubted + blocks))
        return self._edit_each([block for block in blocks if block not in doubted or not self._examine(block)])

    def _retract_drops_beside(self, blocks: list[Block]) -> list[Block]:
        """A BatchNorm that seems dropped may have been folded into a neighbour, if that one is unexplained."""
        drops = [seen for seen in self.observations if seen.cause == "bn-dropped"]
        runs = neighbourhoods(self.blocks, [*blocks, *(seen.block for seen in drops)]) if blocks and drops else []
        near = {block for run in runs if not set(run).isdisjoint(blocks) for block in run}
        drops = [seen for seen in drops if seen.block in near]
        self.observations = [seen for seen in self.observations if seen not in drops]
        for hypotheses in self._made.values():
            hypotheses[:] = [made for made in hypotheses if all(made is not seen.hypothesis for seen in drops)]
        return list(dict.fromkeys(seen.block for seen in drops))

    def _examine_jointly(self, blocks: list[Block]) -> list[Block]:
        """Faults on both sides of a boundary hide that a fold moved a map across it. Returns the unexplained blocks."""
        between = {block.output for block in blocks} & {start for block in blocks for start in block.inputs}
        if not 0 < len(between) <= MANY:
            return blocks
        ends = {block.output for block in blocks if not between.isdisjoint(block.inputs)} - between
        boundaries = [block.output for block in self.blocks if block.output not in between]
        for joint in blocks_between(self.models, boundaries):
            if joint.output in ends and joint.deviates and self._examine(joint):
                blocks = [block for block in blocks if not set(block.nodes) <= set(joint.nodes)]
        return blocks

    def _edit(self, block: Block) -> Edited | None:
        if block not in self._edited:
            self._edited[block] = edited(block, self._given(block))
        return self._edited[block]

    def _edit_each(self, blocks: list[Block]) -> list[Block]:
        """Returns the unexplained blocks."""
        found = {block: self._edit(block) for block in track(blocks, "Trying edits", len(blocks))}
        self.observations += filter(None, found.values())
        return [block for block, seen in found.items() if not seen]

    def _edit_jointly(self, blocks: list[Block]) -> list[Block]:
        """One edit for neighbouring blocks goes before one for each. Returns the unexplained blocks."""
        for run in neighbourhoods(self.blocks, blocks):
            suspects = [block for block in run if block in blocks]
            if self._one_edit(suspects):
                continue
            found = self._one_edit([joint for joint in joint_blocks(self.models, self.blocks, run) if joint.deviates])
            if not found and len(alone := list(filter(None, map(self._edit, suspects)))) == len(suspects):
                found = as_one_rearrangement(alone)
            if found:
                self.observations += found
                blocks = [block for block in blocks if block not in run]
        return blocks

    def _one_edit(self, blocks: list[Block]) -> list[Edited]:
        """What each block shows, if all show the same."""
        found: list[Edited] = []
        for seen in map(self._edit, blocks):
            if not seen or (found and seen.group != found[0].group):
                return []
            found.append(seen)
        return found

    def _add_overflow(self, block: Block, overflow: Overflow, errors: Errors | None) -> None:
        nodes = standing_for(block, overflow.node)
        stretch = stretch_from(self.models, overflow.node)
        self.observations.append(
            Overflowed("float16-overflow", block, nodes, errors, overflow=overflow, stretch=stretch)
        )

    def _is_in_stretch(self, block: Block) -> bool:
        """Whether it only passes on the infinities of an overflow that is known."""
        stretches = (seen.stretch.nodes for seen in self.observations if isinstance(seen, Overflowed))
        return any(not set(nodes).isdisjoint(block.converted_nodes) for nodes in stretches)

    def _add_clipped(self, test: HypothesisTest, clipped: list[Clipping], hypotheses: Hypotheses) -> None:
        for clipping in clipped:
            if clipping not in self._clipped:
                self._clipped.add(clipping)
                nodes = standing_for(test.block, clipping.quantiser.node)
                errors = test.block.own_error, test.relative(test.residual(hypotheses))
                seen = Clipped("activation-range-clipped", test.block, nodes, errors, clipping=clipping)
                self.observations.append(seen)

    def _accept(self, kind: type[Catalogued], hypothesis: Hypothesis, block: Block, errors: Errors) -> None:
        self.observations.append(kind.of(hypothesis, block, errors))
        self._known.setdefault(hypothesis.mistake, hypothesis.parameters)
        for name in patch_of(self.block_index, [hypothesis]).nodes:
            self._made[name].append(hypothesis)

    def _given(self, block: Block) -> Hypotheses:
        """The accepted hypotheses that change this block."""
        by_identity = {id(made): made for node in block.nodes for made in self._made.get(node.name, ())}
        return tuple(by_identity.values())


def _first_and_far_worse(blocks: list[Block]) -> list[Block]:
    """Behind a fault, recorded tensors that nothing confirms may pair wrongly. A small error is no reason for that."""
    chosen: list[Block] = []
    for block in blocks:
        confirmed = all(b.sure for b in block.inputs) and (block.output.sure or block.output in block.models.outputs)
        if not chosen or confirmed or block.own_error > FAR_WORSE * chosen[-1].own_error:
            chosen.append(block)
    return chosen


def _excess(block: Block) -> float:
    return block.own_error / block.limit if block.own_error < math.inf else 0.0
