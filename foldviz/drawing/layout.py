"""Where boxes, frames and edges go.

Each chain of boxes is one cell in a row. An edge that skips rows runs down a lane of its own tensor, and bends only
between rows, so that it crosses no box. A group is laid out alone, and is then one large item among its neighbours.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate
from typing import NamedTuple

from foldviz.drawing.boxes import Group
from foldviz.drawing.columns import MOST_CELLS, place

WIDTH, HEIGHT = 196, 38  # of a box
GAP, BEND, MARGIN, LANE = 36, 22, 10, 2
FRAME_TOP, FRAME_SIDE, FRAME_BOTTOM, FRAME_GAP = 34, 8, 29, 12
_LEAVE, _ARRIVE = 23, 11  # straight stretches, for the shape's label and for the arrowhead
_PATIENCE = 8  # rows
_REACHES = (10**9, 32, 8)  # rows that an edge may span, as the graph's size allows

Edge = tuple[str, str]
Point = tuple[float, float]


class Slot(NamedTuple):
    """What the layout needs to know of a box."""

    sources: tuple[str, ...]
    path: tuple[Group, ...]
    height: int


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.x + self.width / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height

    def grown(self, by: float) -> "Rect":
        return Rect(self.x - by, self.y - by, self.width + 2 * by, self.height + 2 * by)

    @classmethod
    def around(cls, rects: "Sequence[Rect]") -> "Rect":
        x, y = min(rect.x for rect in rects), min(rect.y for rect in rects)
        return cls(x, y, max(rect.x + rect.width for rect in rects) - x, max(rect.bottom for rect in rects) - y)


@dataclass(slots=True)
class _Block:
    """A box, or the inside of a group. Positions within are measured from the middle of its top."""

    key: str
    width: int
    height: int
    group: Group | None = None
    items: list[tuple["_Block", float, float]] = field(default_factory=list)
    # An edge's waypoints. "leave" keeps the x of the one before, and "arrive" takes that of the one after.
    points: list[tuple[Edge, float, float | str]] = field(default_factory=list)
    straight: bool = True


class Layout:
    def __init__(self, slots: Mapping[str, Slot]) -> None:
        self.slots = slots
        self.boxes: dict[str, Rect] = {}
        self.frames: dict[Group, Rect] = {}
        self.far: set[Edge] = set()  # those that got no lane
        edges = [(source, key) for key, slot in slots.items() for source in slot.sources]
        self._waypoints: dict[Edge, list[tuple[float, float | str]]] = {edge: [] for edge in edges}
        if slots:
            self._settle(self._arrange(list(slots), edges, None, 0), 0, 0)
        self.routes = {edge: self._route(edge) for edge in edges}
        self.order = sorted(self.boxes, key=lambda key: self.boxes[key].y)
        del self._waypoints

    def _arrange(self, keys: list[str], edges: list[Edge], group: Group | None, depth: int) -> _Block:
        blocks, unit = self._blocks(keys, edges, depth)
        outer = [(edge, a, b) for edge in edges if (a := unit.get(edge[0])) != (b := unit.get(edge[1]))]
        chains = _chains(list(blocks), outer)
        chain_of = {key: index for index, chain in enumerate(chains) for key in chain}
        between = [
            (edge, a, b) for edge, *ends in outer for a, b in [[chain_of.get(end or "", -1) for end in ends]] if a != b
        ]
        ranks = _ranks(len(chains), between)
        count = max(ranks) + 1
        spans = {edge: (ranks[a] if a >= 0 else -1, ranks[b] if b >= 0 else count) for edge, a, b in between}
        reach = _reach(ranks, spans)
        self.far.update(edge for edge, (start, end) in spans.items() if end - start > reach)
        between = [link for link in between if link[0] not in self.far]

        cells: list[dict[int | str, int]] = [{} for _ in range(count)]  # a chain's number or a lane's source -> column
        for index, rank in enumerate(ranks):
            cells[rank][index] = len(cells[rank])
        pulls: list[dict[tuple[int, int], int]] = [{} for _ in range(count - 1)]
        for edge, a, b in between:
            start, end = spans[edge]
            way: list[int | str] = [a, *[edge[0]] * (end - start - 1), b]
            for rank in range(max(start, 0), min(end, count - 1)):
                upper, lower = way[rank - start], way[rank - start + 1]
                columns = (cells[r].setdefault(cell, len(cells[r])) for r, cell in ((rank, upper), (rank + 1, lower)))
                pulls[rank][next(columns), next(columns)] = _pull(upper, lower, chains)
            for rank in range(start + 1, end):
                cells[rank].setdefault(edge[0], len(cells[rank]))
        widths = [max(blocks[key].width for key in chain) for chain in chains]
        rows = [tuple(widths[cell] if isinstance(cell, int) else LANE for cell in row) for row in cells]
        xs = place(rows, [tuple((a, b, pull) for (a, b), pull in row.items()) for row in pulls])
        left = min(x - width / 2 for row in zip(xs, rows, strict=True) for x, width in zip(*row, strict=True))
        right = max(x + width / 2 for row in zip(xs, rows, strict=True) for x, width in zip(*row, strict=True))
        middle = round((left + right) / 2) if group else xs[0][0]

        block = _Block(group.key if group else "", round(right - left) + 2 * (FRAME_SIDE + MARGIN), 0, group)
        block.straight = all(len(row) == 1 for row in rows) and all(item.straight for item in blocks.values())
        tops: dict[str, float] = {}
        row_tops, row_bottoms = [FRAME_TOP if group else 0], list[int]()
        for rank, row in enumerate(cells):
            bottom = row_tops[rank]
            for cell, column in row.items():
                y, previous = row_tops[rank], None
                for key in chains[cell] if isinstance(cell, int) else ():
                    y += _gap(previous, blocks[key]) if previous else 0
                    previous, tops[key] = blocks[key], y
                    block.items.append((previous, xs[rank][column] - middle, y))
                    y += previous.height
                bottom = max(bottom, y)
            row_bottoms.append(bottom)
            swing = max((abs(xs[rank][a] - xs[rank + 1][b]) for a, b in pulls[rank]), default=0) if pulls[rank:] else 0
            row_tops.append(bottom + GAP + BEND + min(round(swing / 12), 90))
        block.height = row_bottoms[-1] + FRAME_BOTTOM

        for edge, a, b in outer:
            if a and b and edge not in spans:  # within a chain
                if not (blocks[a].straight and blocks[b].straight):
                    block.points += [(edge, tops[a] + blocks[a].height + _LEAVE, "leave")]
                    block.points += [(edge, tops[b] - _ARRIVE, "arrive")]
            elif edge not in self.far:
                start, end = spans[edge]
                if a and start < count - 1:
                    block.points.append((edge, row_bottoms[start] + _LEAVE, "leave"))
                for rank in range(start + 1, end):
                    x = xs[rank][cells[rank][edge[0]]] - middle
                    block.points += [(edge, row_tops[rank] - _ARRIVE, x), (edge, row_bottoms[rank] + _LEAVE, x)]
                if b and end > 0:
                    block.points.append((edge, row_tops[end] - _ARRIVE, "arrive"))
        return block

    def _blocks(self, keys: list[str], edges: list[Edge], depth: int) -> tuple[dict[str, _Block], dict[str, str]]:
        """The items at this depth, and the item that each box is in."""
        members, unit = defaultdict(list), {}
        for key in keys:
            path = self.slots[key].path
            unit[key] = path[depth].key if len(path) > depth else key
            members[unit[key]].append(key)
        touching = defaultdict(list)
        for edge in edges:
            for item in {unit.get(end, end) for end in edge}.difference(edge):
                touching[item].append(edge)
        blocks = {}
        for item, inside in members.items():
            slot = self.slots[inside[0]]
            if item == inside[0]:
                blocks[item] = _Block(item, WIDTH + 2 * MARGIN, slot.height)
            else:
                blocks[item] = self._arrange(inside, touching[item], slot.path[depth], depth + 1)
        return blocks, unit

    def _settle(self, block: _Block, x: float, y: float) -> None:
        if block.group:
            width = block.width - 2 * MARGIN
            self.frames[block.group] = Rect(x - width / 2, y, width, block.height)
        elif not block.items:
            self.boxes[block.key] = Rect(x - WIDTH / 2, y, WIDTH, block.height)
        for item, dx, dy in block.items:
            self._settle(item, x + dx, y + dy)
        for edge, dy, where in block.points:
            self._waypoints[edge].append((y + dy, where if isinstance(where, str) else x + where))

    def _route(self, edge: Edge) -> tuple[Point, ...]:
        source, target = self.boxes[edge[0]], self.boxes[edge[1]]
        waypoints = [] if edge in self.far else sorted(self._waypoints[edge], key=lambda point: point[0])
        last = next((x for _, x in reversed(waypoints) if not isinstance(x, str)), source.middle)
        # Several inputs arrive side by side, in the order that they come in.
        lean = (last - target.middle) * (len(self.slots[edge[1]].sources) > 1)
        end = target.middle + round(0.45 * WIDTH * lean / (abs(lean) + 200))
        points: list[Point] = [(source.middle, source.bottom)]
        waiting: list[float] = []
        for y, x in (*waypoints, (target.y, end)):
            if x == "arrive":
                waiting.append(y)
                continue
            x = points[-1][0] if isinstance(x, str) else x
            for point in (*((x, above) for above in waiting), (x, y)):
                in_line = len(points) > 1 and points[-2][0] == points[-1][0] == x
                points[len(points) - in_line :] = [point]
            waiting.clear()
        return tuple(points)


def _chains(keys: list[str], edges: list[tuple[Edge, str | None, str | None]]) -> list[list[str]]:
    """Runs of items in which each is the only reader of the one before. None stands for outside the group."""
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
    """Each chain's row: as early as it can be, unless it reads nothing or its result would long lie idle."""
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
        idle = latest - ranks[chain] > _PATIENCE and len(set(before[chain])) <= len(set(after[chain]))
        if idle or not before[chain]:
            ranks[chain] = latest
    return ranks


def _reach(ranks: list[int], spans: Mapping[Edge, tuple[int, int]]) -> int:
    """The longest span that still leaves segments small enough for Graphviz."""
    for reach in _REACHES:
        lanes: dict[str, tuple[int, int]] = {}
        for (source, _), (start, end) in spans.items():
            if end - start <= reach:
                lanes[source] = max((start, end), lanes.get(source, (start, end)))
        changes = [0] * (max(ranks) + 3)
        for start, end in (*lanes.values(), *((rank - 1, rank + 1) for rank in ranks)):
            changes[start + 1] += 1
            changes[end] -= 1
        if max(accumulate(accumulate(changes), lambda cells, row: cells + row if row > 1 else 0)) < MOST_CELLS - 2:
            break
    return reach


def _pull(upper: int | str, lower: int | str, chains: list[list[str]]) -> int:
    """How much a link wants to be straight: lanes and long chains most."""
    if isinstance(upper, int) and isinstance(lower, int):
        return 2 + min(len(chains[upper]) + len(chains[lower]), 16)
    return 24 if upper == lower else 1


def _gap(upper: _Block, lower: _Block) -> int:
    if not (upper.straight and lower.straight):
        return GAP + BEND
    return FRAME_GAP + 6 * (not lower.group) if upper.group else GAP
