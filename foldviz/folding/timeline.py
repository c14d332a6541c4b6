"""`Timeline`: the steps behind and ahead of a position, and the network at that position."""

from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from foldviz.folding.conditions import Conditions
from foldviz.folding.planner import Planner, unasked
from foldviz.folding.steps import Refusal, Step
from foldviz.gc_pause import collection_paused
from foldviz.graph import Editor, Graph


class Bookmark(NamedTuple):
    """A state to return to. It holds no network of its own, so that many can be kept."""

    target: str | None
    start: Graph
    steps: tuple[Step, ...]
    position: int
    refusals: list[Refusal] | None

    @property
    def taken(self) -> list[Step]:
        return list(self.steps[: self.position])


class Timeline:
    """The steps ahead are planned, and the editor is moved, only when something needs them."""

    def __init__(
        self, start: Graph, kinds: Collection[str], layers: Collection[str] | None, target: str | None
    ) -> None:
        self.start, self.kinds, self.layers, self.target = start, kinds, layers, target
        self.steps: list[Step] = []
        self.position = 0
        self._refusals: list[Refusal] | None = None  # None while the steps ahead are not planned
        self._unasked: list[Refusal] | None = None  # these take a fold's time each, so only showing them finds them
        self._editor: Editor | None = None
        self._network: Graph | None = None
        self._by_layer: dict[str, list[Step | Refusal]] | None = None
        self._conditions: Conditions | None = None

    def copy(self) -> "Timeline":
        twin = Timeline(self.start, self.kinds, self.layers, self.target)
        twin.steps, twin.position = list(self.steps), self.position
        twin._refusals, twin._unasked, twin._network = self._refusals, self._unasked, self._network
        return twin

    def bookmark(self) -> Bookmark:
        return Bookmark(self.target, self.start, tuple(self.steps), self.position, self._refusals)

    def restore(self, bookmark: Bookmark) -> None:
        if bookmark.start is not self.start:
            self._editor = None
        elif self._editor:  # it keeps the steps that both lines share
            pairs = zip(self.steps[: len(self._editor.history)], bookmark.steps, strict=False)
            self.editor(len(list(takewhile(lambda pair: pair[0] is pair[1], pairs))))
        if bookmark.refusals is not self._refusals:
            self._unasked = self._by_layer = self._conditions = None
        self.target, self.start, self._refusals = bookmark.target, bookmark.start, bookmark.refusals
        self.steps, self.position, self._network = list(bookmark.steps), bookmark.position, None

    def network(self) -> Graph:
        if self._network is None:
            taken = self.steps[: self.position]
            removed = {name: (number, step.title) for number, step in enumerate(taken, 1) for name in step.vanished}
            inexact = tuple(step.title for step in taken if not step.exact)
            self._network = self.editor().graph(removed, inexact) if taken else self.start
        return self._network

    def editor(self, position: int | None = None) -> Editor:
        """The editor after this many steps, by default after those taken."""
        position = self.position if position is None else position
        editor = self._editor = self._editor or Editor(self.start)
        while len(editor.history) > position:
            editor.undo()
        for step in self.steps[len(editor.history) : position]:
            editor.apply(step.edit)
        return editor

    def plan(self) -> list[Refusal]:
        """Complete `steps`, and return what stays after the last."""
        if self._refusals is None:
            planner = Planner(self.editor(len(self.steps)), self.kinds, self._is_chosen)
            try:
                with collection_paused():  # saves 6% of folding 20,000 nodes, and nothing at 2,000
                    self.steps += list(planner)
            except BaseException:  # an interrupt may have struck in the middle of an edit
                self._editor = None
                raise
            self._refusals = planner.refusals
        return self._refusals

    def refusals(self) -> list[Refusal]:
        planned = self.plan()
        if self._unasked is None:
            self._unasked = list(unasked(self.editor(len(self.steps)), self.kinds))
        return planned + self._unasked

    def refusals_now(self) -> list[Refusal]:
        refusals = self.refusals()
        self._conditions = self._conditions or Conditions(self.steps, refusals)
        return self._conditions.at(self.steps, self.position, self.editor)

    def patterns_at(self, layer: str) -> list[Step | Refusal]:
        if self._by_layer is None:
            refusals, found = self.refusals(), defaultdict(list)
            patterns: list[Step | Refusal] = [*self.steps, *refusals]
            for pattern in patterns:
                nodes = pattern.subject + (pattern.targets if isinstance(pattern, Step) else ())
                for label in {node.label for node in nodes}:
                    found[label].append(pattern)
            self._by_layer = found
        return self._by_layer.get(layer, [])

    def move(self, position: int) -> None:
        if position != self.position:
            self.position, self._network = position, None

    def forget_ahead(self) -> None:
        self.editor()
        del self.steps[self.position :]
        self._refusals = self._unasked = self._by_layer = self._conditions = None

    def take(self, step: Step) -> Step:
        """Make this the next step, and take it. If it was planned and overtakes no related step, the plan stays."""
        self.editor()
        planned = next((each for each in self.steps[self.position :] if each.touched & step.touched), None)
        if planned and planned.kind == step.kind and planned.edit.matches(step.edit):
            self.steps.remove(step := planned)
        else:
            self.forget_ahead()
        self.steps.insert(self.position, step)
        self.move(self.position + 1)
        return step

    def _is_chosen(self, step: Step) -> bool:
        return self.layers is None or any(node.label in self.layers for node in (*step.subject, *step.targets))
