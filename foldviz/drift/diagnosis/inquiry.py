"""From suspect blocks to faults: what each block shows, and which blocks show the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Block, Span
from foldviz.drift.diagnosis.differences import structural_difference
from foldviz.drift.diagnosis.grids import grid_of
from foldviz.drift.diagnosis.narrowing import standing_for, telling_nodes
from foldviz.drift.diagnosis.ranges import Clipping, Overflow, clippings
from foldviz.drift.diagnosis.search import CLEARLY, explain
from foldviz.drift.diagnosis.shared_quantisers import SharedQuantiser
from foldviz.drift.diagnosis.trial import Guess, Guesses, Trial, distance, length, patch_of
from foldviz.drift.recorded import RecordedBench
from foldviz.drift.slips import Slip
from foldviz.drift.verdict import FAR_WORSE
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.mistakes.block_index import Nodes
from foldviz.mistakes.precision import ROUNDINGS
from foldviz.progress import track

MANY = 3  # blocks with the same cause are one fault; fewer are one only if no other block is free of it
FAINT = 10  # times its limit: below that, a block's weights tell more than its results


@dataclass(frozen=True, eq=False)
class Sighting:
    """A cause, at one place."""

    cause: str
    block: Span
    nodes: Nodes
    errors: tuple[float, float] | None = None  # the block's, and what the cause leaves; None where it is too faint
    guess: Guess | None = None
    detail: Clipping | Overflow | SharedQuantiser | Slip | None = None


@dataclass(eq=False)
class Fault:
    sightings: list[Sighting]  # in the original's order
    everywhere: bool = False
    blocks: list[Span] = field(default_factory=list)  # those to put right

    @property
    def cause(self) -> str:
        return self.sightings[0].cause

    @property
    def guesses(self) -> list[Guess]:
        """The mistakes that reproduce it, as far as the catalogue has them."""
        if self.cause in ROUNDINGS:
            return [seen.guess or Guess(CATALOGUE[self.cause], seen.nodes[0], {}) for seen in self.sightings]
        return [seen.guess for seen in self.sightings if seen.guess]


class Inquiry:
    def __init__(self, bench: Bench | RecordedBench, blocks: Sequence[Span]) -> None:
        self.bench, self.blocks, self.anatomy = bench, blocks, bench.original.anatomy
        self.sightings: list[Sighting] = []
        self._known: dict[Mistake, Mapping[str, Any]] = {}
        self._made: dict[str, list[Guess]] = defaultdict(list)  # the accepted guesses, by each node that they change
        self._baffling: Counter[str] = Counter()

    def faults(self) -> list[Fault]:
        for block in self.blocks:
            for slip in block.slips if block.slips and _plainness(block) < FAINT else ():
                self._accept(Guess(CATALOGUE[slip.cause], slip.batchnorm, slip.parameters), block, slip.errors, slip)
        # The plainest blocks go first, since what they show settles the faint ones and those with two faults.
        suspects = sorted((b for b in self.blocks if b.deviates), key=_plainness, reverse=True)
        left: dict[Span, int] = {}
        for block in track(suspects, "Diagnosing", len(suspects)):
            if not self._examine(block):
                left[block] = len(self._known)
        self._baffling.clear()
        unexplained = [block for block, known in left.items() if known == len(self._known) or not self._examine(block)]
        if isinstance(self.bench, RecordedBench):
            if rounding := self.bench.undeclared_rounding(self.blocks):
                suspects = [block for block in suspects if block not in rounding.blocks]
            unexplained = _first_and_far_worse([b for b in self.blocks if b in unexplained and b in suspects])
        else:
            doubted = self._retract_drops_ahead_of(unexplained)
            unexplained = self._examine_jointly(self.bench, doubted + unexplained)
            unexplained = [block for block in unexplained if block not in doubted or not self._examine(block)]
        if not unexplained and not self.sightings:  # every suspect is sound but for mild clipping, so that is the fault
            for block in suspects:
                self._add_clipped(Trial(block, self.anatomy), clippings(block) if isinstance(block, Block) else [], ())
            unexplained = [] if self.sightings else suspects
        for block in unexplained:
            self._add("non-finite" if block.non_finite else "unknown", block, telling_nodes(block))
        groups: dict[tuple[str, str], list[Sighting]] = defaultdict(list)
        for seen in self.sightings:
            groups[seen.cause, structural_difference(seen.block) if seen.cause == "unknown" else ""].append(seen)
        faults = [fault for group in groups.values() for fault in self._grouped(group)]
        for fault in faults:
            fault.sightings.sort(key=self._position)
            fault.blocks = list(dict.fromkeys(block for seen in fault.sightings for block in self._reached(seen)))
        return sorted(faults, key=lambda fault: self._position(fault.sightings[0]))

    def _examine(self, block: Span) -> bool:
        """Record what the block shows, and say whether that explains it."""
        if not block.exceeds_rounding() and block.own_error < math.inf:  # too few values are wrong to fit a cause to
            return False
        trial, given = Trial(block, self.anatomy), self._given(block)
        clipped = [clipping for clipping in clippings(block) if clipping.is_heavy] if isinstance(block, Block) else []
        if clipped and trial.residual(given) <= block.limit * length(trial.right):
            found: Guesses | None = ()
        elif self._baffling[kind := structural_difference(block)] >= MANY and kind:
            return False
        else:
            found = explain(trial, given, list(self._known.items()))
        self._add_clipped(trial, clipped, given + (found or ()))
        if found is None and trial.overflow and block.non_finite:
            self._add("float16-overflow", block, standing_for(block, trial.overflow.node), detail=trial.overflow)
            return True
        if found is None:
            self._baffling[structural_difference(block)] += 1
            return False
        residual = trial.residual(given + found)
        if trial.overflow and not found and not given:
            errors = block.own_error, trial.relative(residual)
            self._add("float16-overflow", block, standing_for(block, trial.overflow.node), errors, trial.overflow)
        for guess in found:
            self._accept(guess, block, (trial.relative(trial.error), trial.relative(residual)))
        for grid in trial.grids if residual > trial.rounding else ():
            self._add(grid.cause, block, self.anatomy.block(grid.pair.original.node), (trial.relative(residual),) * 2)
        return True

    def _retract_drops_ahead_of(self, blocks: list[Span]) -> list[Span]:
        """A BatchNorm that seems dropped may have been folded into the next block, if that one baffles."""
        starts = {start for block in blocks for start in block.inputs}
        drops = [seen for seen in self.sightings if seen.cause == "bn-dropped" and seen.block.output in starts]
        self.sightings = [seen for seen in self.sightings if seen not in drops]
        for guesses in self._made.values():
            guesses[:] = [guess for guess in guesses if all(guess is not seen.guess for seen in drops)]
        return list(dict.fromkeys(seen.block for seen in drops))

    def _examine_jointly(self, bench: Bench, blocks: list[Span]) -> list[Span]:
        """Faults on both sides of a boundary hide that a fold moved a map across it. Returns what still baffles."""
        between = {block.output for block in blocks} & {start for block in blocks for start in block.inputs}
        if not 0 < len(between) <= MANY:
            return blocks
        ends = {block.output for block in blocks if not between.isdisjoint(block.inputs)} - between
        for joint in bench.blocks_between([block.output for block in self.blocks if block.output not in between]):
            if joint.output in ends and joint.deviates and self._examine(joint):
                blocks = [block for block in blocks if not set(block.nodes) <= set(joint.nodes)]
        return blocks

    def _add(
        self, cause: str, block: Span, nodes: Nodes, errors: tuple[float, float] | None = None, detail: Any = None
    ) -> None:
        self.sightings.append(Sighting(cause, block, nodes, errors, detail=detail))

    def _add_clipped(self, trial: Trial, clipped: list[Clipping], guesses: Guesses) -> None:
        for clipping in clipped:
            if not any(seen.detail == clipping for seen in self.sightings):
                nodes = standing_for(trial.block, clipping.quantiser.node)
                errors = trial.block.own_error, trial.relative(trial.residual(guesses))
                self._add("activation-range-clipped", trial.block, nodes, errors, clipping)

    def _accept(self, guess: Guess, block: Span, errors: tuple[float, float], slip: Slip | None = None) -> None:
        self.sightings.append(replace(self._sighting(guess, block, errors), detail=slip))
        self._known.setdefault(guess.mistake, guess.parameters)
        for name in patch_of(self.anatomy, [guess]).nodes:
            self._made[name].append(guess)

    def _sighting(self, guess: Guess, block: Span, errors: tuple[float, float] | None) -> Sighting:
        return Sighting(guess.mistake.cause, block, guess.mistake.nodes(self.anatomy, guess.site), errors, guess)

    def _given(self, block: Span) -> Guesses:
        """The accepted guesses that change this block."""
        return tuple({id(guess): guess for node in block.nodes for guess in self._made.get(node.name, ())}.values())

    def _grouped(self, sightings: list[Sighting]) -> list[Fault]:
        first = sightings[0]
        if first.cause in ROUNDINGS and isinstance(self.bench, Bench):
            others = self._other_layers(first.cause, sightings)
        else:
            others = self._other_sites(first.guess, sightings) if first.guess else iter([None])
        shown, free = list(sightings), 0
        faint: list[Sighting] = []
        for other in others:
            if other is None:
                free += 1
                if len(shown) < MANY:
                    break
            else:
                (shown if other.errors else faint).append(other)
        if free and len(shown) < MANY:
            if len(shown) == 2 and set(shown[0].block.nodes).isdisjoint(shown[1].block.nodes):
                return [Fault([sighting]) for sighting in shown]
            return [Fault(shown)]
        widespread = len(shown) > max(1, free)
        return [Fault(shown + faint * widespread, everywhere=widespread and not free)]

    def _other_sites(self, model: Guess, sightings: list[Sighting]) -> Iterator[Sighting | None]:
        """The same mistake wherever else it can be made: a sighting, a faint one, or None if it was not made there."""
        mistake, seen = model.mistake, {sighting.guess.site for sighting in sightings if sighting.guess}
        for site in self.anatomy.nodes:
            if site in seen or not self._blocks_of[site.name] or not mistake.applies(self.anatomy, site):
                continue
            block, guess = self._blocks_of[site.name][0], model._replace(site=site)
            trial, given = Trial(block, self.anatomy), self._given(block)
            without, including = trial.predict(given), trial.predict((*given, guess))
            before, after = distance(without, trial.observed), distance(including, trial.observed)
            if distance(without, including) == 0 or before == math.inf:
                continue
            if before < CLEARLY * after:
                yield None
            else:
                clear = after < CLEARLY * before and trial.fits(after)
                yield self._sighting(guess, block, (trial.relative(before), trial.relative(after)) if clear else None)

    def _other_layers(self, cause: str, sightings: list[Sighting]) -> Iterator[Sighting | None]:
        assert isinstance(self.bench, Bench)
        seen = {sighting.nodes[0] for sighting in sightings}
        for name, pair in self.bench.linear.items():
            if pair.original.node not in seen and self._blocks_of[name]:
                grid = grid_of(self.bench.converted, pair)
                nodes = self.anatomy.block(pair.original.node)
                yield Sighting(cause, self._blocks_of[name][0], nodes) if grid and grid.cause == cause else None

    def _reached(self, sighting: Sighting) -> list[Span]:
        """Its block, and the others that the same mistake spoils, in order."""
        changed = patch_of(self.anatomy, [sighting.guess]).nodes if sighting.guess else ()
        others = {block for name in changed for block in self._blocks_of[name] if block.exceeds_rounding()}
        return sorted({sighting.block, *others}, key=lambda b: self.bench.original.position_of(b.output.original))

    def _position(self, sighting: Sighting) -> int:
        side = self.bench.original
        return (
            side.position[sighting.nodes[0].name]
            if sighting.nodes
            else side.position_of(sighting.block.output.original)
        )

    @cached_property
    def _blocks_of(self) -> dict[str, list[Span]]:
        blocks: dict[str, list[Span]] = defaultdict(list)
        for block in self.blocks:
            for node in block.nodes:
                blocks[node.name].append(block)
        return blocks


def _first_and_far_worse(blocks: list[Span]) -> list[Span]:
    """Behind a fault, recorded tensors may pair wrongly. A small error is no reason for that, though."""
    chosen: list[Span] = []
    for block in blocks:
        if not chosen or block.own_error > FAR_WORSE * chosen[-1].own_error:
            chosen.append(block)
    return chosen


def _plainness(block: Span) -> float:
    return block.own_error / block.limit if block.own_error < math.inf else 0.0
