"""Assigning items to rows. A chain of items is one cell, and edges that skip rows share one lane per source."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise

from foldviz.drawing.layout.columns import MAX_CELLS, place

LANE = 2
_MAX_IDLE_ROWS = 8  # rows
_MAX_SPANS = (10**9, 32, 8)  # rows that an edge may span, as the graph's size allows

Edge = tuple[str, str]
Link = tuple[Edge, str | None, str | None]  # an edge, and the items at its ends; None is outside the group
Cell = int | str  # a chain's number, or the source of a lane


class Rows:
    def __init__(self, widths: Mapping[str, int], links: list[Link]) -> None:
        self.chains = chains = _chains(list(widths), links)
        number: dict[str | None, int] = {key: index for index, chain in enumerate(chains) for key in chain}
        number[None] = -1
        between = [(edge, number[a], number[b]) for edge, a, b in links if number[a] != number[b]]
        ranks = _ranks(len(chains), between)
        count = max(ranks) + 1
        spans = {edge: (ranks[a] if a >= 0 else -1, ranks[b] if b >= 0 else count) for edge, a, b in between}
        reach = _max_span(ranks, spans)
        self.spans = {edge: (start, end) for edge, (start, end) in spans.items() if end - start <= reach}
        self.far = spans.keys() - self.spans.keys()

        self.cells: list[dict[Cell, int]] = [{} for _ in range(count)]  # each with its index in the row
        for index, rank in enumerate(ranks):
            self.cells[rank][index] = len(self.cells[rank])
        self._weights: list[dict[tuple[int, int], int]] = [{} for _ in range(count)]
        for edge, a, b in between:
            if edge in self.spans:
                start, end = self.spans[edge]
                self._add_lane(start, [a, *[edge[0]] * (end - start - 1), b])
        wide = [max(widths[key] for key in chain) for chain in chains]
        rows = [tuple(wide[cell] if isinstance(cell, int) else LANE for cell in row) for row in self.cells]
        self.xs = place(rows, [tuple((*link, weight) for link, weight in row.items()) for row in self._weights[:-1]])
        extents = [(x, width / 2) for row in zip(self.xs, rows, strict=True) for x, width in zip(*row, strict=True)]
        self.left, self.right = min(x - half for x, half in extents), max(x + half for x, half in extents)

    def chains_in(self, rank: int) -> Iterator[tuple[list[str], float]]:
        """Each with its centre."""
        return ((self.chains[cell], self.xs[rank][i]) for cell, i in self.cells[rank].items() if isinstance(cell, int))

    def lane(self, rank: int, edge: Edge) -> float:
        return self.xs[rank][self.cells[rank][edge[0]]]

    def sideways_shift(self, rank: int) -> float:
        """How far edges move sideways below a row."""
        return max((abs(self.xs[rank][a] - self.xs[rank + 1][b]) for a, b in self._weights[rank]), default=0)

    def _add_lane(self, start: int, way: list[Cell]) -> None:
        """Lead an edge through one cell of each row from `start` on."""
        stops = [
            (rank, cell, self.cells[rank].setdefault(cell, len(self.cells[rank])))
            for rank, cell in enumerate(way, start)
            if 0 <= rank < len(self.cells)
        ]
        for (rank, upper, a), (_, lower, b) in pairwise(stops):
            self._weights[rank][a, b] = _link_weight(upper, lower, self.chains)


def _chains(keys: list[str], edges: list[Link]) -> list[list[str]]:
    """Runs of items in which each is the only reader of the one before."""
    before, after = defaultdict(set), defaultdict(set)
    for _, a, b in edges:
        after[a].add(b)
        before[b].add(a)
    following = {a: b for _, a, b in edges if a and b and len(after[a]) == len(before[b]) == 1}
    followers = set(following.values())
    chains = [[key] for key in keys if key not in followers]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return chains


def _ranks(count: int, links: list[tuple[Edge, int, int]]) -> list[int]:
    """Each chain's row: as early as it can be, unless it reads nothing or its result is read only much later."""
    before, after = ({chain: list[int]() for chain in range(count)} for _ in range(2))
    for _, a, b in links:
        if a >= 0 and b >= 0:
            before[b].append(a)
            after[a].append(b)
    order, ranks = list(TopologicalSorter(before).static_order()), [0] * count
    for chain in order:
        ranks[chain] = max((ranks[source] + 1 for source in before[chain]), default=0)
    for chain in reversed(order):
        latest = min((ranks[reader] - 1 for reader in after[chain]), default=ranks[chain])
        idle = latest - ranks[chain] > _MAX_IDLE_ROWS and len(set(before[chain])) <= len(set(after[chain]))
        if idle or not before[chain]:
            ranks[chain] = latest
    return ranks


def _max_span(ranks: list[int], spans: Mapping[Edge, tuple[int, int]]) -> int:
    """The longest span that still leaves segments small enough for Graphviz."""
    for reach in _MAX_SPANS:
        lanes: dict[str, tuple[int, int]] = {}
        for (source, _), (start, end) in spans.items():
            if end - start <= reach:
                lanes[source] = max((start, end), lanes.get(source, (start, end)))
        changes = [0] * (max(ranks) + 3)
        for start, end in (*lanes.values(), *((rank - 1, rank + 1) for rank in ranks)):
            changes[start + 1] += 1
            changes[end] -= 1
        if max(accumulate(accumulate(changes), lambda cells, row: cells + row if row > 1 else 0)) < MAX_CELLS - 2:
            break
    return reach


def _link_weight(upper: Cell, lower: Cell, chains: list[list[str]]) -> int:
    """Graphviz keeps heavy links straight. Lanes and long chains weigh most."""
    if isinstance(upper, int) and isinstance(lower, int):
        return 2 + min(len(chains[upper]) + len(chains[lower]), 16)
    return 24 if upper == lower else 1
