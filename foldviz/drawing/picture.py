"""One state of a network as marks to draw."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from foldviz.drawing import marks
from foldviz.drawing.boxes import Box, Boxes
from foldviz.drawing.heat import Heat
from foldviz.drawing.layout import Rect
from foldviz.drawing.marks import Face, Mark, Strip
from foldviz.drawing.rows import Edge
from foldviz.drawing.wiring import Wiring
from foldviz.drawing.words import group_hint, hint, shapes_text
from foldviz.folding import KINDS, Refusal, Step
from foldviz.graph import Network
from foldviz.progress import track

Pattern = Step | Refusal
_MOST_STRIPS = 4


class Memory:
    """Results that the last picture worked out, so that a step redraws only what it changed."""

    def __init__(self) -> None:
        self._old: dict[Hashable, Any] = {}
        self._new: dict[Hashable, Any] = {}

    @property
    def is_first_turn(self) -> bool:
        return not self._old

    def turn(self) -> None:
        self._old, self._new = self._new, {}

    def __call__(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        key = function, arguments
        if (found := self._old.pop(key, None)) is None:
            found = function(*arguments)
        self._new[key] = found
        return found


class Picture:
    """A mark's key starts with its level: g for frames, p for patterns, e for edges and b for boxes."""

    def __init__(
        self, boxes: Boxes, patterns: Sequence[Pattern], taken: Sequence[Step], heat: Heat | None, once: Memory
    ) -> None:
        self.boxes, self.heat, self._once = boxes, heat, once
        self.marks: dict[str, Mark] = {}
        self.gaps = 0  # the places that folded layers have left empty
        self.patterns: dict[str, Pattern] = {}  # the first one at each box
        self._hidden: dict[str, list[Pattern]] = defaultdict(list)  # those inside each collapsed group
        for pattern in patterns:
            layer = pattern.subject[0].label
            if (home := boxes.home.get(layer)) == layer:
                self.patterns.setdefault(layer, pattern)
            elif home:
                self._hidden[home].append(pattern)
        self._folded = {node.label: (step.kind, node.kind) for step in taken for node in step.subject}
        self._spelled = {step.subject[-1].label: step.what for step in taken if step.kind == "activation"}
        self.hosts: dict[str, str] = {}  # a layer that has folded -> the layer that it joined
        self.strips: dict[str, tuple[Strip, ...]] = {}  # what each layer has taken in
        for key, box in boxes.layers.items():
            if any(node.absorbed or node.fused_into for node in box.nodes):
                self._note_joined(key, box)
        self._reasons = {
            key: once(marks.wrapped, pattern.obstacle.reason)
            for key, pattern in self.patterns.items()
            if isinstance(pattern, Refusal)
        }
        latest = self._changed(taken[-1]) if taken else []
        self.latest = latest[0] if latest else ""  # the box that the last step changed
        self._states = dict.fromkeys(latest, "latest")
        self._states |= {key: "inexact" for step in taken if not step.exact for key in self._changed(step)}
        self.values = heat.by_box(self.locate) if heat else {}

    @property
    def network(self) -> Network:
        return self.boxes.network

    @cached_property
    def bounds(self) -> Rect:
        return Rect.around([Rect(*mark[:4]) for mark in self.marks.values()] or [Rect(0, 0, 1, 1)])

    @property
    def legend(self) -> list[tuple[str, str, str, int]]:
        """Each kind of pattern that is there, with its tag, its meaning and its count."""
        hidden = (pattern for inside in self._hidden.values() for pattern in inside)
        counts, meanings = Counter(map(kind_of, (*self.patterns.values(), *hidden))), {**KINDS, "blocked": "blocked"}
        return [(kind, marks.BADGES[kind], meanings[kind], counts[kind]) for kind in meanings if counts[kind]]

    @property
    def notes(self) -> tuple[str, ...]:
        source = self.network.source
        unsaid = not source.has_weights and not any("weights" in note for note in source.notes)
        return ("No weights: this is the definition alone.",) * unsaid + source.notes

    def locate(self, name: str) -> str:
        """The box in which a layer or node shows now, or "" if there is none."""
        if name in self.boxes.shown:
            return name
        if name not in self.boxes.home and name not in self.hosts and name in self.network.by_name:
            name = self.network.by_name[name].label
        return self.boxes.home.get(self.hosts.get(name, name), "")

    def heights(self, strips: bool) -> dict[str, int]:
        """Of the boxes that are taller than usual."""
        rows = {key: min(len(rows), _MOST_STRIPS) for key, rows in self.strips.items()} if strips else {}
        tall = (key for key in (*self._reasons, *rows) if key in self.boxes.shown)
        return {key: marks.height_with(self._reasons.get(key, ())) + rows.get(key, 0) * marks.STRIP for key in tall}

    def draw(self, wiring: Wiring) -> None:
        layout, once, first = wiring.layout, self._once, self._once.is_first_turn
        for group, rect in layout.frames.items():
            self.marks[f"g{group.key}"] = once(marks.frame, rect, group.title)
        docked: set[str] = set()
        shown = self.boxes.shown.items()
        for key, box in track(shown, "Drawing", len(shown)) if first else shown:
            vacated = wiring.vacated(key) if key in self.strips else []
            docked.update(place for place in vacated if self.hosts.get(place) == key)
            self.marks[f"b{key}"] = once(marks.box, layout.boxes[key], self._face(box, len(vacated)))
        for edge in wiring.edges:
            if (key := edge[1]) not in self.boxes.shown:
                self.gaps += 1
                name = self._folded[key][1] if key in self._folded and key not in docked else ""
                entry = layout.routes[edge][-1][0]
                self.marks[f"b{key}"] = once(marks.trace, layout.boxes[key], entry, self.locate(key), name)
        tinted = self._outline_patterns(wiring)
        for edge in wiring.edges:
            style = edge[1] in self.boxes.shown, tinted.get(edge, ""), edge in layout.far
            self.marks[f"e{edge[0]}\t{edge[1]}"] = once(marks.edge, edge, layout.routes[edge], *style)

    def _note_joined(self, key: str, box: Box) -> None:
        absorbed = dict.fromkeys(name for node in box.nodes for name in node.absorbed)
        strips = [(*self._folded.get(name, ("backward", "")), name) for name in absorbed]
        if fused := [node for node in box.nodes if node.fused_into]:
            kind = self._spelled.get(fused[-1].label) or "·".join(dict.fromkeys(node.kind for node in fused))
            strips.append(("activation", kind, fused[-1].label))
        self.strips[key] = tuple(strips)
        names = (*absorbed, *(node.label for node in fused))
        self.hosts.update((name, key) for name in names if name not in self.boxes.layers)

    def _changed(self, step: Step) -> list[str]:
        """The boxes that show what a step did."""
        nodes = (*step.targets, *step.subject)
        if step.kind == "copy":
            nodes = tuple(node for node in step.edit.added if node.name in step.edit.anchors)
        return list(filter(None, dict.fromkeys(self.locate(node.label) for node in nodes)))

    def _face(self, box: Box, vacated: int) -> Face:
        key, network = box.key, self.network
        if box.role == "group":
            words = group_hint(box, [pattern.status for pattern in self._hidden.get(key, ())])
        else:
            weight = network.weights.get(box.weights[0]) if box.weights else None
            words = self._once(hint, network.shapes, box.role, box.name, tuple(box.nodes), weight)
        family = box.family
        return Face(
            "opaque" if family == "opaque" else box.role,
            "other" if family == "opaque" else family,
            box.kind,
            box.name,
            words,
            self._once(shapes_text, network.shapes, tuple(box.results)),
            family in ("linear", "norm") and not self.boxes.shared.isdisjoint(box.weights),
            self.strips.get(key, ()),
            _MOST_STRIPS if vacated else 1,
            kind_of(self.patterns[key]) if key in self.patterns else "",
            self._reasons.get(key, ()),
            self.heat.level(self.values.get(key, 0)) if self.heat else None,
            Heat.text(self.values[key]) if key in self.values else "",
            self._states.get(key, ""),
        )

    def _outline_patterns(self, wiring: Wiring) -> dict[Edge, str]:
        """Outline each pattern, and return the edges that tie its separate outlines together."""
        tinted = {}
        for key, pattern in self.patterns.items():
            nodes = pattern.subject + (pattern.targets + pattern.through if isinstance(pattern, Step) else ())
            members = {self.locate(node.label) for node in nodes} - {""}
            kind, title = kind_of(pattern), self._once(_tooltip, pattern)
            for index, run in enumerate(wiring.runs(members)):
                top, end = self.marks[f"b{run[0]}"], self.marks[f"b{run[-1]}"]
                # A longer pattern may hold a shorter one, so it keeps more distance.
                inside = sum(place in self.boxes.shown for place in run)
                depth = min(max(inside - 2 + (inside > 1 and not self._reasons.keys().isdisjoint(run)), 0), 2)
                rect = Rect(top.x, top.y, top.width, end.y + end.height - top.y).grown(3.5 + 3 * depth)
                self.marks[f"p{index}\t{key}"] = self._once(marks.outline, rect, kind, key, title)
                for source in wiring.layout.slots[run[0]].sources:
                    if self.locate(source) in members:
                        tinted[source, run[0]] = kind
        return tinted


def kind_of(pattern: Pattern) -> str:
    return pattern.kind if isinstance(pattern, Step) else "blocked"


def _tooltip(pattern: Pattern) -> str:
    return pattern.title if isinstance(pattern, Step) else f"{pattern.title}. {pattern.reason}"
