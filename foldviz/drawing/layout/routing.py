"""Routing the edges of a later state through the layout of an earlier one, so that no box moves."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from foldviz.drawing.layout.boxes import Box
from foldviz.drawing.layout.placement import HEIGHT, Layout, Slot
from foldviz.drawing.layout.rows import Edge

_LONGEST_RUN = 8  # boxes between two members of a pattern that one outline still goes around


@dataclass
class Routing:
    """The edges between `boxes`, led through the empty places of folded boxes wherever the layout has them."""

    layout: Layout
    boxes: Mapping[str, Box]

    @classmethod
    def fresh(cls, boxes: Mapping[str, Box], heights: Mapping[str, int]) -> "Routing":
        slots = {key: Slot(tuple(box.sources), box.path, heights.get(key, HEIGHT)) for key, box in boxes.items()}
        return cls(Layout(slots), boxes)

    @cached_property
    def edges(self) -> list[Edge]:
        layout = self.layout
        entry, feeder = dict[str, str](), dict[str, str]()  # of an empty place: the place above, and the box above all
        for key in layout.order:
            if key not in self.boxes and (sources := layout.slots[key].sources):
                entry[key] = min((abs(layout.boxes[source].x - layout.boxes[key].x), source) for source in sources)[1]
                feeder[key] = feeder.get(entry[key], entry[key])
        edges: dict[Edge, None] = {}
        for key, box in self.boxes.items():
            for source in box.sources:
                edge = source, key
                if edge not in layout.routes and key in layout.slots:
                    edge = next((way for way in layout.slots[key].sources if feeder.get(way) == source), source), key
                while edge not in edges:
                    edges[edge] = None
                    if edge[0] in entry:
                        edge = entry[edge[0]], edge[0]
        return list(edges)

    @cached_property
    def below(self) -> dict[str, str]:
        """The place that follows each one in its own column."""
        places, far = self.layout.boxes, self.layout.far
        straight = [(a, b) for a, b in self.edges if places[a].x == places[b].x and (a, b) not in far]
        return dict(sorted(straight, key=lambda edge: -places[edge[1]].y))

    def fits(self, heights: Mapping[str, int]) -> bool:
        slots = self.layout.slots
        return (
            slots.keys() >= self.boxes.keys()
            and all(slots[key].height >= height for key, height in heights.items())
            and all(edge in self.layout.routes for edge in self.edges)
        )

    def extended(self, heights: Mapping[str, int]) -> "Routing":
        """A layout with room for new boxes and edges. It keeps the empty places, so that little moves."""
        old, sources = self.layout.slots, defaultdict(list)
        for source, reader in self.edges:
            sources[reader].append(source)
        slots = {}
        for key in dict.fromkeys((*old, *self.boxes)):
            if key in self.boxes or key in sources:
                height = max(heights.get(key, HEIGHT), old[key].height if key in old else 0)
                slots[key] = Slot(tuple(sources.get(key, ())), (self.boxes.get(key) or old[key]).path, height)
        return Routing(Layout(slots), self.boxes)

    def vacated(self, key: str) -> list[str]:
        """The empty places directly below a box."""
        places: list[str] = []
        while (key := self.below.get(key, "")) and key not in self.boxes:
            places.append(key)
        return places

    def runs(self, members: set[str]) -> list[list[str]]:
        """Split some boxes into stretches that stand in one column, with the places between them."""
        runs, left = [], set(members)
        for first in sorted(members, key=lambda member: (self.layout.boxes[member].y, member)):
            if first in left:
                run, way = [first], list[str]()
                left.remove(first)
                while left and len(way) < _LONGEST_RUN and (lower := self.below.get((way or run)[-1])):
                    way.append(lower)
                    if lower in left:
                        left.remove(lower)
                        run, way = run + way, []
                runs.append(run)
        return runs
