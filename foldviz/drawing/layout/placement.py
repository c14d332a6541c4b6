"""Where boxes, frames and edges go.

Edges bend only between rows, so that they cross no box. A group is laid out alone, and is then one large item among
its neighbours, so that its frame holds nothing else.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import Struct, field

from foldviz.drawing.layout.boxes import Group
from foldviz.drawing.layout.rows import Edge, Rows
from foldviz.progress import checkpoint

WIDTH, HEIGHT = 196, 38  # of a box
GAP, BEND, MARGIN = 36, 22, 10
FRAME_TOP, FRAME_SIDE, FRAME_BOTTOM, FRAME_GAP = 34, 8, 29, 12
_LEAVE, _ARRIVE = 23, 11  # straight stretches, for the shape's label and for the arrowhead

Point = tuple[float, float]


class Slot(Struct, frozen=True, gc=False):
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
    def around(cls, things: Collection[Any]) -> "Rect":
        """`things` have the fields of a `Rect`."""
        x, y = min(thing.x for thing in things), min(thing.y for thing in things)
        right, bottom = max(thing.x + thing.width for thing in things), max(thing.y + thing.height for thing in things)
        return cls(x, y, right - x, bottom - y)


class _Block(Struct):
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
        checkpoint("Laying out")
        self.slots = slots
        self.boxes: dict[str, Rect] = {}
        self.frames: dict[Group, Rect] = {}
        self.far: set[Edge] = set()  # those that got no lane
        edges = [(source, key) for key, slot in slots.items() for source in slot.sources]
        self._waypoints: dict[Edge, list[tuple[float, float | str]]] = defaultdict(list)
        if slots:
            self._place(self._arrange(list(slots), edges, None, 0), 0, 0)
        self.routes = {edge: self._route(edge) for edge in edges}
        self.order = sorted(self.boxes, key=lambda key: self.boxes[key].y)
        del self._waypoints

    def _arrange(self, keys: list[str], edges: list[Edge], group: Group | None, depth: int) -> _Block:
        blocks, unit = self._blocks(keys, edges, depth)
        links = [(edge, a, b) for edge in edges if (a := unit.get(edge[0])) != (b := unit.get(edge[1]))]
        rows = Rows({key: block.width for key, block in blocks.items()}, links)
        self.far |= rows.far
        middle = round((rows.left + rows.right) / 2) if group else rows.xs[0][0]
        block = _Block(group.key if group else "", round(rows.right - rows.left) + 2 * (FRAME_SIDE + MARGIN), 0, group)
        block.straight = all(len(row) == 1 for row in rows.cells) and all(item.straight for item in blocks.values())

        tops: dict[str, float] = {}
        row_tops, row_bottoms = [FRAME_TOP if group else 0], list[int]()
        for rank in range(len(rows.cells)):
            top = bottom = row_tops[rank]
            for chain, x in rows.chains_in(rank):
                y, previous = top, None
                for key in chain:
                    y += _gap(previous, blocks[key]) if previous else 0
                    previous, tops[key] = blocks[key], y
                    block.items.append((previous, x - middle, y))
                    y += previous.height
                bottom = max(bottom, y)
            row_bottoms.append(bottom)
            row_tops.append(bottom + GAP + BEND + min(round(rows.sideways_shift(rank) / 12), 90))
        block.height = row_bottoms[-1] + FRAME_BOTTOM

        for edge, a, b in links:
            if edge in rows.spans:
                start, end = rows.spans[edge]
                if a and start < len(row_bottoms) - 1:
                    block.points.append((edge, row_bottoms[start] + _LEAVE, "leave"))
                for rank in range(start + 1, end):
                    x = rows.lane(rank, edge) - middle
                    block.points += [(edge, row_tops[rank] - _ARRIVE, x), (edge, row_bottoms[rank] + _LEAVE, x)]
                if b and end > 0:
                    block.points.append((edge, row_tops[end] - _ARRIVE, "arrive"))
            elif a and b and edge not in rows.far and not (blocks[a].straight and blocks[b].straight):  # in a chain
                below = tops[a] + blocks[a].height
                block.points += [(edge, below + _LEAVE, "leave"), (edge, tops[b] - _ARRIVE, "arrive")]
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

    def _place(self, block: _Block, x: float, y: float) -> None:
        if block.group:
            width = block.width - 2 * MARGIN
            self.frames[block.group] = Rect(x - width / 2, y, width, block.height)
        elif not block.items:
            self.boxes[block.key] = Rect(x - WIDTH / 2, y, WIDTH, block.height)
        for item, dx, dy in block.items:
            self._place(item, x + dx, y + dy)
        for edge, dy, where in block.points:
            self._waypoints[edge].append((y + dy, where if isinstance(where, str) else x + where))

    def _route(self, edge: Edge) -> tuple[Point, ...]:
        source, target = self.boxes[edge[0]], self.boxes[edge[1]]
        waypoints = [] if edge in self.far else sorted(self._waypoints.get(edge, ()), key=itemgetter(0))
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


def _gap(upper: _Block, lower: _Block) -> int:
    if not (upper.straight and lower.straight):
        return GAP + BEND
    return FRAME_GAP + 6 * (not lower.group) if upper.group else GAP
