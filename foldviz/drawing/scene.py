"""The picture of a stepper's present state: laid out once, and restyled per step so that nothing jumps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from foldviz.drawing import marks
from foldviz.drawing.boxes import Box, Boxes
from foldviz.drawing.heat import Heat
from foldviz.drawing.layout import HEIGHT, Edge, Layout, Rect, Slot
from foldviz.drawing.marks import Face, Mark
from foldviz.drawing.words import hint, shapes_text
from foldviz.errors import FoldvizError
from foldviz.folding import KINDS, Refusal, Step, Stepper
from foldviz.graph import Network
from foldviz.text import counted, suggestion

Pattern = Step | Refusal
_LONGEST_RUN = 8  # boxes between two members of a pattern that one outline still goes around


@dataclass
class Picture:
    """A mark's key starts with its level: g for frames, p for patterns, e for edges and b for boxes."""

    boxes: Boxes
    marks: dict[str, Mark]
    patterns: dict[str, Pattern]  # by the box of their subject
    hosts: dict[str, str]  # a layer that has folded -> the layer that it joined
    legend: list[tuple[str, str, str, int]]  # kind, tag, meaning and count
    notes: tuple[str, ...]
    heat: Heat | None
    latest: str  # the box that the last step changed

    @property
    def network(self) -> Network:
        return self.boxes.network

    @property
    def bounds(self) -> Rect:
        return Rect.around([Rect(*mark[:4]) for mark in self.marks.values()] or [Rect(0, 0, 1, 1)])

    def locate(self, name: str) -> str:
        """The box in which a layer or node shows now, or "" if there is none."""
        node = self.network.by_name.get(name)
        layer = name if name in self.boxes.home or node is None else node.label
        return name if name in self.boxes.shown else self.boxes.home.get(self.hosts.get(layer, layer), "")


class Scene:
    def __init__(self, source: Network | Stepper, patterns: bool = True, collapsed: Iterable[str] = ()) -> None:
        self.stepper = source if isinstance(source, Stepper) else Stepper(source)
        self.patterns = patterns
        self.heat: Heat | None = None
        self._original = Boxes(self.stepper.original)
        self._kinds = {node.label: node.kind for node in self.stepper.original.nodes}
        self.collapsed = self._groups_named(collapsed)
        self._layouts: list[Layout] = []  # the original's, and the latest one for steps that rewired it
        self._memory: dict[Hashable, Any] = {}
        self._recalled: dict[Hashable, Any] = {}

    def toggle(self, group: str) -> None:
        self.collapse(self.collapsed ^ {group})

    def collapse(self, groups: Collection[str]) -> None:
        self.collapsed = frozenset(groups)
        self._layouts.clear()

    def outermost_groups(self) -> set[str]:
        return {box.path[0].key for box in self._original.layers.values() if box.path}

    def picture(self) -> Picture:
        self._recalled, self._memory = self._memory, {}
        network = self.stepper.network
        boxes = self._boxes(network)
        hosts = _hosts(boxes)
        patterns, hidden = self._patterns(boxes)
        reasons = {
            key: self._once(marks.wrapped, pattern.obstacle.reason)
            for key, pattern in patterns.items()
            if isinstance(pattern, Refusal)
        }
        layout, edges = self._layout(boxes, reasons)
        taken = self.stepper.taken
        notes = network.source.notes + ("No weights: this is the definition alone.",) * (not network.source.has_weights)
        counts = Counter(map(_kind, (*patterns.values(), *(p for group in hidden.values() for p in group))))
        meanings = {**KINDS, "blocked": "blocked"}
        legend = [(kind, marks.BADGES[kind], meanings[kind], counts[kind]) for kind in meanings if counts[kind]]
        picture = Picture(boxes, {}, patterns, hosts, legend, notes, self.heat, "")
        states = {key: "inexact" for step in taken if not step.exact for key in _changed(step, picture)}
        if changed := taken and _changed(taken[-1], picture):
            picture.latest = changed[0]
            states = dict.fromkeys(changed, "latest") | states

        below = {a: b for a, b in edges if layout.boxes[a].x == layout.boxes[b].x and (a, b) not in layout.far}
        self._draw_frames(picture, layout)
        self._draw_boxes(picture, layout, edges, below, reasons, hidden, states)
        tinted = self._draw_patterns(picture, layout, below)
        for edge in edges:
            style = edge[1] in boxes.shown, tinted.get(edge, ""), edge in layout.far
            picture.marks[f"e{edge[0]}\t{edge[1]}"] = self._once(marks.edge, edge, layout.routes[edge], *style)
        self._recalled = {}
        return picture

    def _once(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """What the last picture worked out is reused, so a step redraws only what it changed."""
        key = function, arguments
        if (found := self._recalled.get(key)) is None:
            found = function(*arguments)
        self._memory[key] = found
        return found

    def _boxes(self, network: Network) -> Boxes:
        plain = network is self.stepper.original and not self.collapsed
        return self._original if plain else Boxes(network, self.collapsed)

    def _groups_named(self, titles: Iterable[str]) -> frozenset[str]:
        wanted = {titles} if isinstance(titles, str) else set(titles)
        groups = {group for box in self._original.layers.values() for group in box.path}
        for title in wanted - (known := {group.title for group in groups}):
            raise FoldvizError(f"{self.stepper.original.name} has no group named {title!r}.{suggestion(title, known)}")
        return frozenset(group.key for group in groups if group.title in wanted)

    def _patterns(self, boxes: Boxes) -> tuple[dict[str, Pattern], dict[str, list[Pattern]]]:
        """The first pattern at each box, and those inside each collapsed group."""
        shown: dict[str, Pattern] = {}
        hidden = defaultdict(list)
        found: list[Pattern] = [*self.stepper.pending, *self.stepper.refusals] if self.patterns else []
        for pattern in found:
            layer = pattern.subject[0].label
            if (home := boxes.home.get(layer)) == layer:
                shown.setdefault(layer, pattern)
            elif home:
                hidden[home].append(pattern)
        return shown, hidden

    def _layout(self, boxes: Boxes, reasons: Mapping[str, tuple[str, ...]]) -> tuple[Layout, list[Edge]]:
        """The first layout that can show these boxes, and those of its edges that carry data now."""
        heights = {key: marks.height_with(reason) for key, reason in reasons.items()}
        if not self._layouts:
            original = self._boxes(self.stepper.original).shown
            slots = {key: Slot(tuple(box.sources), box.path, heights.get(key, HEIGHT)) for key, box in original.items()}
            self._layouts = [Layout(slots)]
        for layout in self._layouts:
            edges = _rewired(layout, boxes.shown)
            fits = all(key in layout.slots and layout.slots[key].height >= height for key, height in heights.items())
            if fits and layout.slots.keys() >= boxes.shown.keys() and all(edge in layout.routes for edge in edges):
                return layout, edges
        first = self._layouts[0]
        edges, sources = _rewired(first, boxes.shown), defaultdict(list)
        for source, reader in edges:
            sources[reader].append(source)
        slots = {}
        for key in dict.fromkeys((*first.slots, *boxes.shown)):
            if known := boxes.shown.get(key) or (first.slots[key] if key in sources else None):
                height = max(heights.get(key, HEIGHT), first.slots[key].height if key in first.slots else 0)
                slots[key] = Slot(tuple(sources.get(key, ())), known.path, height)
        self._layouts[1:] = [Layout(slots)]
        return self._layouts[1], edges

    def _draw_frames(self, picture: Picture, layout: Layout) -> None:
        for group, rect in layout.frames.items():
            picture.marks[f"g{group.key}"] = self._once(marks.frame, rect, group.title, rect.width - 18)

    def _draw_boxes(
        self,
        picture: Picture,
        layout: Layout,
        edges: list[Edge],
        below: Mapping[str, str],
        reasons: Mapping[str, tuple[str, ...]],
        hidden: Mapping[str, list[Pattern]],
        states: Mapping[str, str],
    ) -> None:
        boxes, network = picture.boxes, picture.network
        by_step = {node.label: step.kind for step in self.stepper.taken for node in step.subject}
        values = self.heat.by_box(picture.locate) if self.heat else {}
        docked = set()
        for key, box in boxes.shown.items():
            room, lower = 1, below.get(key)
            while lower and lower not in boxes.shown:
                if picture.hosts.get(lower) == key:
                    docked.add(lower)
                room, lower = room + 3, below.get(lower)
            shape = self._once(shapes_text, network.shapes, tuple(box.results))
            if box.role == "group":
                steps = sum(isinstance(pattern, Step) for pattern in hidden.get(key, ()))
                layers = counted(len({node.label for node in box.nodes if not node.fused_into}), "layer")
                blocked = len(hidden.get(key, ())) - steps
                words = layers + f" · {steps} to fold" * bool(steps) + f" · {blocked} blocked" * bool(blocked)
            else:
                words = self._once(hint, network.shapes, box.role, box.name, tuple(box.nodes))
            family = box.family
            face = Face(
                "opaque" if family == "opaque" else box.role,
                "other" if family == "opaque" else family,
                box.kind,
                box.name,
                words,
                shape,
                family in ("linear", "norm") and not boxes.shared.isdisjoint(box.weights),
                self._strips(box, by_step) if box.role == "layer" else (),
                min(room, 4),
                _kind(picture.patterns[key]) if key in picture.patterns else "",
                reasons.get(key, ()),
                self.heat.level(values.get(key, 0)) if self.heat else None,
                Heat.text(values[key]) if key in values else "",
                states.get(key, ""),
            )
            picture.marks[f"b{key}"] = self._once(marks.box, layout.boxes[key], face)
        for edge in edges:
            if (key := edge[1]) not in boxes.shown:
                name = "" if key in docked or key not in self._kinds else self._kinds[key]
                entry = layout.routes[edge][-1][0]
                picture.marks[f"b{key}"] = self._once(marks.trace, layout.boxes[key], entry, picture.locate(key), name)

    def _strips(self, box: Box, by_step: Mapping[str, str]) -> tuple[tuple[str, str, str], ...]:
        strips = [
            (by_step.get(name, "backward"), self._kinds.get(name, "folded"), name)
            for node in box.nodes
            for name in node.absorbed
        ]
        if fused := [node for node in box.nodes if node.fused_into]:
            strips.append(("activation", "·".join(dict.fromkeys(node.kind for node in fused)), fused[-1].label))
        return tuple(dict.fromkeys(strips))

    def _draw_patterns(self, picture: Picture, layout: Layout, below: Mapping[str, str]) -> dict[Edge, str]:
        """Outline each pattern, and return the edges that tie its separate outlines together."""
        tinted = {}
        for key, pattern in picture.patterns.items():
            nodes = pattern.subject + (pattern.targets + pattern.through if isinstance(pattern, Step) else ())
            members = {picture.locate(node.label) for node in nodes} - {""}
            runs = _runs(sorted(members, key=lambda member: (layout.boxes[member].y, member)), below)
            kind, title = _kind(pattern), self._once(_tooltip, pattern)
            for index, run in enumerate(runs):
                rect = Rect.around([Rect(*picture.marks[f"b{member}"][:4]) for member in run])
                depth = min(sum(member in picture.boxes.shown for member in run) - 2, 2)
                rect = rect.grown(4 + 2.5 * max(depth, 0))
                picture.marks[f"p{index}\t{key}"] = self._once(marks.outline, rect, kind, key, title)
                for source in layout.slots[run[0]].sources:
                    if picture.locate(source) in members:
                        tinted[source, run[0]] = kind
        return tinted


def _kind(pattern: Pattern) -> str:
    return pattern.kind if isinstance(pattern, Step) else "blocked"


def _tooltip(pattern: Pattern) -> str:
    return pattern.title if isinstance(pattern, Step) else f"{pattern.title}. {pattern.reason}"


def _hosts(boxes: Boxes) -> dict[str, str]:
    hosts = {}
    for key, box in boxes.layers.items():
        for node in box.nodes:
            if node.absorbed or node.fused_into:
                hosts.update({name: key for name in (*node.absorbed, node.label) if name not in boxes.layers})
    return hosts


def _changed(step: Step, picture: Picture) -> list[str]:
    """The boxes that show what a step did."""
    nodes = step.edit.added if step.kind == "copy" else (*step.targets, *step.subject)
    return list(filter(None, dict.fromkeys(picture.locate(node.label) for node in nodes)))


def _rewired(layout: Layout, boxes: Mapping[str, Box]) -> list[Edge]:
    """The edges between these boxes, led through the empty places of folded boxes wherever the layout has them."""
    entry, feeder = {}, dict[str, str]()  # for an empty place: its edge's start, and the box at the start of them all
    for key in layout.order:
        if key not in boxes and (sources := layout.slots[key].sources):
            entry[key] = min((abs(layout.boxes[source].x - layout.boxes[key].x), source) for source in sources)[1]
            feeder[key] = feeder.get(entry[key], entry[key])
    edges: dict[Edge, None] = {}
    for key, box in boxes.items():
        ways = {feeder[way]: way for way in layout.slots[key].sources if way in feeder} if key in layout.slots else {}
        for source in box.sources:
            edge = (source if (source, key) in layout.routes else ways.get(source, source), key)
            while edge not in edges:
                edges[edge] = None
                if edge[0] in entry:
                    edge = entry[edge[0]], edge[0]
    return list(edges)


def _runs(members: list[str], below: Mapping[str, str]) -> list[list[str]]:
    """Split a pattern's boxes, given from the top, into stretches that stand in one column."""
    runs, left = [], set(members)
    for first in members:
        if first in left:
            run, way = [first], list[str]()
            while len(way) < _LONGEST_RUN and (lower := below.get((way or run)[-1])):
                way.append(lower)
                if lower in left:
                    run, way = run + way, []
            left.difference_update(run)
            runs.append(run)
    return runs
