"""From observations to faults: which blocks show the same, and where else it is too faint to have shown."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import cast

from foldviz.diagnosis.causes.catalogued import Catalogued
from foldviz.diagnosis.causes.edited import Edited, faint_repeats
from foldviz.diagnosis.causes.rounded_weights import OnGrid, grid_of
from foldviz.diagnosis.faults import Fault, Observation
from foldviz.diagnosis.hypotheses import Hypotheses, Hypothesis, patch_of
from foldviz.diagnosis.neighbours import neighbourhoods
from foldviz.diagnosis.reproduction import HypothesisTest, distance
from foldviz.drift import Block, ModelPair
from foldviz.runtime.tolerances import CLEARLY

MANY = 3  # so many blocks with the same cause are one fault; fewer are one only if no other block is free of it


class Grouping:
    def __init__(self, models: ModelPair, blocks: Sequence[Block], given: Callable[[Block], Hypotheses]) -> None:
        """`given` tells the accepted hypotheses that change a block."""
        self.models, self.blocks, self.block_index = models, blocks, models.original.block_index
        self._given = given
        self._blocks_of: dict[str, list[Block]] = defaultdict(list)  # by node
        for block in blocks:
            for node in block.nodes:
                self._blocks_of[node.name].append(block)

    def faults(self, observations: Sequence[Observation]) -> list[Fault]:
        groups: dict[Hashable, list[Observation]] = defaultdict(list)
        for seen in observations:
            groups[seen.group].append(seen)
        faults = [fault for group in groups.values() for fault in self._grouped(group)]
        for fault in faults:
            fault.observations.sort(key=self._position)
            fault.blocks = list(dict.fromkeys(block for seen in fault.observations for block in self._reached(seen)))
        return sorted(faults, key=lambda fault: self._position(fault.observations[0]))

    def _grouped(self, observations: list[Observation]) -> list[Fault]:
        first = observations[0]
        if isinstance(first, Edited) and not (first.may_be_coincidence and self._are_apart(observations)):
            return [Fault([*observations, *faint_repeats(cast(list[Edited], observations), self.blocks)])]
        if (known := first.reproduction) and known.mistake.rounds_weights and self.models.linear:
            others = self._other_layers(first.cause, observations)
        else:
            others = self._other_sites(first.hypothesis, observations) if first.hypothesis else iter([None])
        shown, free = list(observations), 0
        unmeasured: list[Observation] = []
        for other in others:
            if other is None:
                free += 1
                if len(shown) < MANY:
                    break
            else:
                (shown if other.errors else unmeasured).append(other)
        if free and len(shown) < MANY:
            if len(shown) == 2 and set(shown[0].block.nodes).isdisjoint(shown[1].block.nodes):
                return [Fault([observation]) for observation in shown]
            return [Fault(shown)]
        widespread = len(shown) > max(1, free)
        return [Fault(shown + unmeasured * widespread, everywhere=widespread and not free)]

    def _are_apart(self, observations: list[Observation]) -> bool:
        """Whether they lie in just two blocks, which are not neighbours."""
        blocks = [seen.block for seen in observations]
        return len(blocks) == len(set(blocks)) == 2 and not neighbourhoods(self.blocks, blocks)

    def _other_sites(self, model: Hypothesis, observations: list[Observation]) -> Iterator[Observation | None]:
        """The same mistake wherever else it can be made; None where it was not made."""
        mistake, seen = model.mistake, {each.hypothesis.site for each in observations if each.hypothesis}
        for site in self.block_index.nodes:
            if site in seen or not self._blocks_of[site.name] or not mistake.applies(self.block_index, site):
                continue
            block, hypothesis = self._blocks_of[site.name][0], model._replace(site=site)
            test, given = HypothesisTest(block), self._given(block)
            without, including = test.predict(given), test.predict((*given, hypothesis))
            before, after = distance(without, test.observed), distance(including, test.observed)
            if distance(without, including) == 0 or before == math.inf:
                continue
            if before < CLEARLY * after:
                yield None
            else:
                clear = after < CLEARLY * before and test.fits(after)
                yield Catalogued.of(hypothesis, block, (test.relative(before), test.relative(after)) if clear else None)

    def _other_layers(self, cause: str, observations: list[Observation]) -> Iterator[Observation | None]:
        seen = {observation.nodes[0] for observation in observations}
        for name, pair in self.models.linear.items():
            if pair.original.node not in seen and self._blocks_of[name]:
                grid = grid_of(self.models.converted, pair)
                nodes = self.block_index.block(pair.original.node)
                yield OnGrid(cause, self._blocks_of[name][0], nodes) if grid and grid.cause == cause else None

    def _reached(self, observation: Observation) -> list[Block]:
        """Its block, and the others that the same mistake spoils, in order."""
        changed = patch_of(self.block_index, [observation.hypothesis]).nodes if observation.hypothesis else ()
        others = {block for name in changed for block in self._blocks_of[name] if block.exceeds_rounding()}
        return sorted({observation.block, *others}, key=lambda b: self.models.original.position_of(b.output.original))

    def _position(self, seen: Observation) -> int:
        side = self.models.original
        return side.position[seen.nodes[0].name] if seen.nodes else side.position_of(seen.block.output.original)
