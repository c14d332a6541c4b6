"""The pictures of a stepper's states. The graph is laid out once and restyled per step, so that nothing jumps."""

from collections.abc import Collection, Iterable

from foldviz.drawing.heat import Heat
from foldviz.drawing.layout.boxes import Boxes
from foldviz.drawing.layout.placement import Layout
from foldviz.drawing.layout.routing import Routing
from foldviz.drawing.svg.picture import Pattern, Picture
from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.gc_pause import collection_paused
from foldviz.graph import Graph
from foldviz.text import suggestion


class Scene:
    def __init__(self, source: Graph | Stepper, patterns: bool = True, collapsed: Iterable[str] = ()) -> None:
        self.stepper = source if isinstance(source, Stepper) else Stepper(source)
        self.patterns = patterns
        self.heat: Heat | None = None
        self._original = Boxes(self.stepper.original)
        self._last: Picture | None = None
        self._first: Layout | None = None  # the original's
        self._other: Layout | None = None  # for a state that the first cannot show, or one with its gaps closed
        self._compact = False
        self.collapsed = self._groups_named(collapsed)

    def collapse(self, groups: Collection[str]) -> None:
        """Draw the groups with these keys as single boxes, and open all others."""
        self.collapsed = frozenset(groups)
        self._first = self._other = None

    def outermost_groups(self) -> set[str]:
        return {box.path[0].key for box in self._original.layers.values() if box.path}

    def close_gaps(self) -> None:
        """Lay the present state out afresh. That layout lasts until a step brings a box back."""
        self._compact, self._other = True, None

    @collection_paused()  # saves a fifth of drawing 20,000 nodes
    def picture(self) -> Picture:
        stepper = self.stepper
        patterns: list[Pattern] = [*stepper.pending, *stepper.refusals_now] if self.patterns else []
        picture = Picture(self._boxes(stepper.network), patterns, stepper.taken, self.heat)
        picture.draw(self._routing(picture), self._last)
        self._last = picture
        return picture

    def _boxes(self, network: Graph) -> Boxes:
        if network is self.stepper.original and not self.collapsed:
            return self._original
        return Boxes(network, self.collapsed, self._last.boxes if self._last else self._original)

    def _routing(self, picture: Picture) -> Routing:
        boxes, needed = picture.boxes.shown, picture.heights(strips=False)
        if self._compact:
            routing = Routing(self._other, boxes) if self._other else Routing.fresh(boxes, picture.heights(strips=True))
            self._other, self._compact = routing.layout, routing.fits(needed)
            if self._compact:
                return routing
        if self._first is None:
            original = self._boxes(self.stepper.original).shown if self.stepper.position else boxes
            self._first = Routing.fresh(original, picture.heights(strips=not self.stepper.position)).layout
        if (routing := Routing(self._first, boxes)).fits(needed):
            return routing
        if not (self._other and (other := Routing(self._other, boxes)).fits(needed)):
            other = routing.extended(needed)
            self._other = other.layout
        return other

    def _groups_named(self, titles: Iterable[str]) -> frozenset[str]:
        wanted = {titles} if isinstance(titles, str) else set(titles)
        groups = {group for box in self._original.layers.values() for group in box.path}
        known = {group.title for group in groups}
        if title := min(wanted - known, default=None):
            raise FoldvizError(f"{self.stepper.original.name} has no group named {title!r}.{suggestion(title, known)}")
        return frozenset(group.key for group in groups if group.title in wanted)
