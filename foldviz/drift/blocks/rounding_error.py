"""How much error rounding should cause in a block, on the data at hand."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from foldviz.drift.matching.canonical_graph import FAMILIES
from foldviz.drift.measuring import error_statistics, numbers
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Node, Port, Tensor
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.perturbation import perturbed, perturbed_feeds
from foldviz.runtime.tolerances import SATURATED_STEP, SATURATING, STEPS_PER_ERROR

SMALL = 2**20  # elements; for less, starting threads takes longer than they save


def run_piece(backend: Backend, piece: Graph, feeds: Sequence[Feeds]) -> list[Array]:
    """The only result of a small graph, for each batch."""
    small = piece.parameters + _sizes(feeds[0]).sum() < SMALL
    loose = piece.derive(inputs=tuple(Port.of(p.name, p.dtype) if p.dtype else p for p in piece.inputs))
    run = backend.of(loose).runner(threads=int(small))
    return [run(batch)[piece.outputs[0].name] for batch in feeds]


class Perturbation(NamedTuple):
    """One side of a block, to be run as it is and with its values moved by one step."""

    backend: Backend
    piece: Graph
    feeds: list[Feeds]
    constant: Callable[[str], Tensor | None] | None

    def error(self, reference: Sequence[Array]) -> float:
        try:
            return step_error(*self._results(0), reference)
        except CannotRun:
            return 0.0

    def changes(self, seed: int) -> list[Array]:
        with np.errstate(all="ignore"):
            pairs = zip(*self._results(seed), strict=True)
            return [np.nan_to_num(numbers(moved) - numbers(x), posinf=0, neginf=0) for x, moved in pairs]

    def _results(self, seed: int) -> tuple[list[Array], list[Array]]:
        moved = perturbed(self.piece, self.constant, seed), [perturbed_feeds(batch, seed) for batch in self.feeds]
        return run_piece(self.backend, self.piece, self.feeds), run_piece(self.backend, *moved)


def step_error(results: Sequence[Array], moved: Sequence[Array], reference: Sequence[Array]) -> float:
    """The rounding error, relative to `reference`, if moving values by a whole step changes `results` to `moved`."""
    change = error_statistics(results, moved).dd.sum()
    return math.sqrt(change / _energy(reference)) / STEPS_PER_ERROR if math.isfinite(change) else 0.0


def saturates(nodes: Sequence[Node]) -> bool:
    return any(node.op in SATURATING for node in nodes)


def operator_error(nodes: Sequence[Node], feeds: Feeds, reference: Sequence[Array]) -> float:
    """What float32 operators lose inside themselves, which moving their operands hardly changes."""
    summing = saturation = 0.0
    if any(FAMILIES.get(node.op) == "average" for node in nodes):  # it rounds at each of its many additions
        summing = 2**-24 * math.sqrt(_sizes(feeds).max(initial=0) / max(np.size(reference[0]), 1))
    if saturates(nodes):
        saturation = SATURATED_STEP / STEPS_PER_ERROR * math.sqrt(sum(map(np.size, reference)) / _energy(reference))
    return math.hypot(summing, saturation)


def _energy(values: Sequence[Array]) -> float:
    return float(error_statistics(values, values).xx.sum() or 1)


def _sizes(feeds: Feeds) -> Array:
    return np.array([getattr(value, "size", 0) for value in feeds.values()], int)
