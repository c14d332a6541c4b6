"""`Picture`: the marks of one state of a network. It reuses the previous state's marks where they are unchanged."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from foldviz.drawing.heat import Heat
from foldviz.drawing.layout.boxes import Box, Boxes, changed_keys
from foldviz.drawing.layout.placement import Rect
from foldviz.drawing.layout.routing import Routing
from foldviz.drawing.layout.rows import Edge
from foldviz.drawing.svg import marks
from foldviz.drawing.svg.captions import group_hint, hint, shapes_text
from foldviz.drawing.svg.marks import BoxContent, Mark, Strip
from foldviz.folding import KINDS, Refusal, Step
from foldviz.graph import Graph
from foldviz.progress import track

Pattern = Step | Refusal
_MAX_STRIPS = 4


class _Outline(Struct, gc=False):
    pattern: Pattern
    marks: dict[str, Mark]  # one for each column that it stands in
    ties: list[Edge]  # the edges between those
    places: set[str]  # the boxes and gaps that it depends on


class Picture:
    """A mark's key starts with its level: g for frames, p for patterns, e for edges and b for boxes."""

    def __init__(self, boxes: Boxes, patterns: Sequence[Pattern], taken: Sequence[Step], heat: Heat | None) -> None:
        self.boxes, self.heat = boxes, heat
        self.routing: Routing | None = None
        self._outlines: dict[str, _Outline] = {}
        self._edge_kinds: dict[Edge, str] = {}
        self._room: dict[str, int] = {}  # the empty places below each box that has strips
        self._gaps: dict[str, tuple[Edge, str, str]] = {}  # of each empty place: its edge, its host and its caption
        self.marks: dict[str, Mark] = {}
        self.patterns: dict[str, Pattern] = {}  # the first one at each box
        self._hidden: dict[str, list[Pattern]] = defaultdict(list)  # those inside each collapsed group
        for pattern in patterns:
            layer = pattern.subject[0].label
            if (home := boxes.home(layer)) == layer:
                self.patterns.setdefault(layer, pattern)
            elif home:
                self._hidden[home].append(pattern)
        self._folded = {node.label: (step.kind, node.kind) for step in taken for node in step.subject}
        self._activation_names = {step.subject[-1].label: step.what for step in taken if step.kind == "activation"}
        self.hosts: dict[str, str] = {}  # a layer that has folded -> the layer that it joined
        self.strips: dict[str, tuple[Strip, ...]] = {}  # what each layer has taken in
        joined = (box for box in boxes.layers.values() for node in box.nodes if node.absorbed or node.fused_into)
        for box in dict.fromkeys(joined):
            self._add_strips(box.key, box)
        self._badges = {key: kind_of(pattern) for key, pattern in self.patterns.items()}
        self._reasons = {
            key: marks.wrapped(pattern.main_reason)
            for key, pattern in self.patterns.items()
            if isinstance(pattern, Refusal)
        }
        latest = self._changed(taken[-1]) if taken else []
        self.latest = latest[0] if latest else ""  # the box that the last step changed
        self._states = dict.fromkeys(latest, "latest")
        self._states |= {key: "inexact" for step in taken if not step.exact for key in self._changed(step)}
        self.values = heat.by_box(self.locate) if heat else {}

    @property
    def network(self) -> Graph:
        return self.boxes.network

    @property
    def gaps(self) -> int:
        """The places that folded layers have left empty."""
        return len(self._gaps)

    @cached_property
    def bounds(self) -> Rect:
        return Rect.around(self.marks.values() or [Rect(0, 0, 1, 1)])

    @property
    def legend(self) -> list[tuple[str, str, str, int]]:
        """Each kind of pattern that is there, with its tag, its meaning and its count."""
        hidden = (pattern for inside in self._hidden.values() for pattern in inside)
        counts = Counter((*self._badges.values(), *map(kind_of, hidden)))
        meanings = {name: kind.meaning for name, kind in KINDS.items()} | {"blocked": "blocked"}
        return [(kind, marks.BADGES[kind], meanings[kind], counts[kind]) for kind in meanings if counts[kind]]

    @property
    def notes(self) -> tuple[str, ...]:
        source = self.network.source
        needs_note = not source.has_weights and not any("weights" in note for note in source.notes)
        return ("No weights: this is the definition alone.",) * needs_note + source.notes

    def locate(self, name: str) -> str:
        """The box in which a layer or node shows now, or "" if there is none."""
        if name in self.boxes.shown:
            return name
        if name not in self.boxes.layers and name not in self.hosts and name in self.network.by_name:
            name = self.network.by_name[name].label
        return self.boxes.home(self.hosts.get(name, name))

    def heights(self, strips: bool) -> dict[str, int]:
        """Of the boxes that are taller than usual."""
        rows = {key: min(len(rows), _MAX_STRIPS) for key, rows in self.strips.items()} if strips else {}
        tall = (key for key in (*self._reasons, *rows) if key in self.boxes.shown)
        return {key: marks.height_with(self._reasons.get(key, ())) + rows.get(key, 0) * marks.STRIP for key in tall}

    def draw(self, routing: Routing, before: "Picture | None") -> None:
        """Make the marks. Those that would come out as they were `before` are taken from there."""
        layout, shown = routing.layout, self.boxes.shown
        last = before and before.routing
        if not (before and last and last.layout is layout and before.network.shapes is self.network.shapes):
            before = None
        self.routing = routing
        self._find_gaps(routing)
        if before and last:
            self.marks, rewired = dict(before.marks), set(last.edges).symmetric_difference(routing.edges)
            moved = self._moved_since(before).union(*rewired)
            stale = sorted(moved | self._restyled_since(before))
        else:
            self.marks = {f"g{group.key}": marks.frame(rect, group.title) for group, rect in layout.frames.items()}
            rewired, moved, stale = set(), set(), [*shown, *self._gaps]
        for key in stale if before else track(stale, "Drawing", len(stale)):
            if key in shown:
                self.marks[f"b{key}"] = marks.box(layout.boxes[key], shown[key].name, self._content(shown[key]))
            elif key in self._gaps:
                edge, host, caption = self._gaps[key]
                self.marks[f"b{key}"] = marks.gap(layout.boxes[key], layout.routes[edge][-1][0], host, caption)
            else:
                self.marks.pop(f"b{key}", None)
        self._outline_patterns(routing, before._outlines if before else {}, moved)
        for edge in rewired:
            self.marks.pop(_edge_key(edge), None)
        recoloured = changed_keys(before._edge_kinds, self._edge_kinds) if before else set()
        for edge in routing.edges:
            if not before or edge[1] in moved or edge in recoloured:
                style = edge[1] in shown, self._edge_kinds.get(edge, ""), edge in layout.far
                self.marks[_edge_key(edge)] = marks.edge(edge, layout.routes[edge], *style)

    def _moved_since(self, before: "Picture") -> set[str]:
        """The places whose box may have come, gone or changed its size."""
        return set().union(
            changed_keys(before.boxes.shown, self.boxes.shown),
            changed_keys(before.hosts, self.hosts),
            changed_keys(before.strips, self.strips),
            changed_keys(before._reasons, self._reasons),
            changed_keys(before._room, self._room),
            changed_keys(before._gaps, self._gaps),
        )

    def _restyled_since(self, before: "Picture") -> set[str]:
        shown, shared = self.boxes.shown, before.boxes.shared ^ self.boxes.shared
        if (before.heat is None) != (self.heat is None):
            return set(shown)
        sharing = {key for key, box in shown.items() if not shared.isdisjoint(box.weights)} if shared else set()
        return sharing.union(
            changed_keys(before._badges, self._badges),
            changed_keys(before._states, self._states),
            changed_keys(before.values, self.values),
        )

    def _find_gaps(self, routing: Routing) -> None:
        shown = self.boxes.shown
        vacated = {key: routing.vacated(key) for key in self.strips if key in shown}
        self._room = {key: len(places) for key, places in vacated.items()}
        docked = {place for key, places in vacated.items() for place in places if self.hosts.get(place) == key}
        for edge in routing.edges:
            if (key := edge[1]) not in shown:
                caption = self._folded[key][1] if key in self._folded and key not in docked else ""
                self._gaps[key] = edge, self.locate(key), caption

    def _add_strips(self, key: str, box: Box) -> None:
        absorbed = dict.fromkeys(name for node in box.nodes for name in node.absorbed)
        strips = [(*self._folded.get(name, ("backward", "")), name) for name in absorbed]
        if fused := [node for node in box.nodes if node.fused_into]:
            is_option = fused[-1].label == box.own[0].label  # of the layer itself, so it has no kind or name of its own
            kinds = dict.fromkeys(node.op if is_option else node.kind for node in fused)
            kind = self._activation_names.get(fused[-1].label) or "·".join(kinds)
            strips.append(("activation", kind, "" if is_option else fused[-1].label))
        self.strips[key] = tuple(strips)
        names = (*absorbed, *(node.label for node in fused))
        self.hosts.update((name, key) for name in names if name not in self.boxes.layers)

    def _changed(self, step: Step) -> list[str]:
        """The boxes that show what a step did."""
        nodes = (*step.targets, *step.subject)
        if step.kind == "copy":
            nodes = tuple(node for node in step.edit.added if node.name in step.edit.anchors)
        return list(filter(None, dict.fromkeys(self.locate(node.label) for node in nodes)))

    def _content(self, box: Box) -> BoxContent:
        key, network = box.key, self.network
        if box.role == "group":
            words = group_hint(box, [pattern.status for pattern in self._hidden.get(key, ())])
        else:
            weight = network.weights.get(box.weights[0]) if box.weights else None
            words = hint(network.shapes, box.role, box.name, box.nodes, weight)
        family = box.family
        return BoxContent(
            "opaque" if family == "opaque" else box.role,
            "other" if family == "opaque" else family,
            box.kind,
            words,
            shapes_text(network.shapes, box.results),
            family in ("linear", "norm") and not self.boxes.shared.isdisjoint(box.weights),
            self.strips.get(key, ()),
            _MAX_STRIPS if self._room.get(key) else 1,
            self._badges.get(key, ""),
            self._reasons.get(key, ()),
            self.heat.level(self.values.get(key, 0)) if self.heat else None,
            Heat.text(self.values[key]) if key in self.values else "",
            self._states.get(key, ""),
        )

    def _outline_patterns(self, routing: Routing, old: dict[str, _Outline], moved: set[str]) -> None:
        """A pattern that spans several columns is always redrawn, since any change between them may join them."""
        for key, outline in old.items():
            same = outline.pattern is self.patterns.get(key) and moved.isdisjoint(outline.places)
            if same and len(outline.marks) == 1:
                self._outlines[key] = outline
            else:
                for name in outline.marks:
                    del self.marks[name]
        for key, pattern in self.patterns.items():
            if key not in self._outlines:
                self._outlines[key] = self._outline(key, pattern, routing)
                self.marks |= self._outlines[key].marks
            for edge in self._outlines[key].ties:
                self._edge_kinds[edge] = self._badges[key]

    def _outline(self, key: str, pattern: Pattern, routing: Routing) -> _Outline:
        nodes = pattern.subject + (pattern.targets + pattern.through if isinstance(pattern, Step) else ())
        labels = {node.label for node in nodes}
        members, title = set(map(self.locate, labels)) - {""}, pattern.title
        if isinstance(pattern, Refusal):
            title += f". {pattern.reason}"
        outline = _Outline(pattern, {}, [], labels)
        for index, run in enumerate(routing.runs(members)):
            top, end = self.marks[f"b{run[0]}"], self.marks[f"b{run[-1]}"]
            # A longer pattern may hold a shorter one, so it keeps more distance.
            inside = sum(place in self.boxes.shown for place in run)
            depth = min(max(inside - 2 + (inside > 1 and not self._reasons.keys().isdisjoint(run)), 0), 2)
            rect = Rect(top.x, top.y, top.width, end.y + end.height - top.y).grown(3.5 + 3 * depth)
            outline.marks[f"p{index}\t{key}"] = marks.outline(rect, self._badges[key], key, title)
            sources = routing.layout.slots[run[0]].sources
            outline.ties.extend((source, run[0]) for source in sources if self.locate(source) in members)
            outline.places.update(run, sources)
        return outline


def _edge_key(edge: Edge) -> str:
    return f"e{edge[0]}\t{edge[1]}"


def kind_of(pattern: Pattern) -> str:
    return pattern.kind if isinstance(pattern, Step) else "blocked"
