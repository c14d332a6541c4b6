"""`Stepper` and `fold`: taking a network's folds one at a time, or all at once."""

from collections.abc import Iterable
from copy import copy as shallow_copy
from typing import Generic, Self, cast

from typing_extensions import TypeVar

from foldviz.errors import FoldvizError
from foldviz.folding.planner import match
from foldviz.folding.rules import DEFAULT_KINDS, EXACT_KINDS, KINDS
from foldviz.folding.rules.what_if import step_between
from foldviz.folding.savings import Savings
from foldviz.folding.steps import Refusal, Step
from foldviz.folding.timeline import Bookmark, Timeline
from foldviz.graph import Editor, Graph
from foldviz.graph.graph import AnyGraph, require_graph
from foldviz.text import listed

_Folded = TypeVar("_Folded", bound=Graph, default=Graph, covariant=True)  # a Network stays a Network
Names = str | Iterable[str] | None


class Stepper(Generic[_Folded]):
    """A line of steps: the first `position` of them are taken, and the rest are what Fold all would take.

    `kinds` and `layers` narrow the steps, or add the opt-in kinds "copy", "scale" and "norm". With `target="onnx"`, a
    network also gets the folds that its own format could not store.
    """

    def __init__(self, network: _Folded, kinds: Names = None, layers: Names = None, target: str | None = None) -> None:
        require_graph(network)
        self.kinds = DEFAULT_KINDS if kinds is None else _names(kinds)
        if unknown := [kind for kind in self.kinds if kind not in EXACT_KINDS]:
            raise FoldvizError(f"There is no kind {unknown[0]!r}. Choose from {listed(EXACT_KINDS, len(KINDS))}.")
        self.layers = None if layers is None else {network.node(name).label for name in _names(layers)}
        self.original = network
        self._timeline = Timeline(_for_target(network, target), self.kinds, self.layers, target)

    @property
    def target(self) -> str | None:
        return self._timeline.target

    @property
    def position(self) -> int:
        return self._timeline.position

    @property
    def steps(self) -> list[Step]:
        self._timeline.plan()
        return list(self._timeline.steps)

    @property
    def taken(self) -> list[Step]:
        return self._timeline.steps[: self.position]

    @property
    def pending(self) -> list[Step]:
        return self.steps[self.position :]

    @property
    def refusals(self) -> list[Refusal]:
        """What will still be there after the last step, and why."""
        return self._timeline.refusals()

    @property
    def refusals_now(self) -> list[Refusal]:
        """The same. A reason that is not yet true of `network` starts with the step that makes it so."""
        return self._timeline.refusals_now()

    @property
    def savings(self) -> Savings:
        return Savings.total(step.savings for step in self.taken)

    @property
    def network(self) -> _Folded:
        """The network after the steps taken."""
        return cast(_Folded, self._timeline.network())

    def apply(self, step: Step | str | None = None, kind: str | None = None) -> Step:
        """Take the next step, a given one, or the one at a named layer, along with any steps that it builds on.

        With `kind`, take exactly that kind of step at the layer, now; this is also how to ask for an opt-in kind
        or for "forced".
        """
        if kind is not None:
            layer = step.subject[0].name if isinstance(step, Step) else step or ""
            return self._timeline.take(self._match(layer, kind))
        if isinstance(step, Step) and step not in self.pending:
            return self.apply(step, step.kind)
        chosen = step if isinstance(step, Step) else self._find(step)
        start, index = self.position, self._timeline.steps.index(chosen)
        needed = _prerequisites(self._timeline.steps[start : index + 1])
        if len(needed) < index + 1 - start:
            before = self._timeline.copy()
            try:
                return [self.apply(each, each.kind) for each in needed][-1]
            except FoldvizError:  # it depends on earlier steps in a way that their nodes do not show
                self._timeline = before
        self.goto(index + 1)
        return chosen

    def patterns_at(self, layer: str) -> list[Step | Refusal]:
        """The steps and refusals that involve the layer. Those whose subject it is come first, and activations last."""
        return sorted(
            self._timeline.patterns_at(layer),
            key=lambda each: (all(node.label != layer for node in each.subject), each.kind == "activation"),
        )

    def offers(self, layer: str) -> list[Step]:
        """The steps that have to be asked for at this layer: the opt-in kinds and "forced", where possible."""
        name, editor = self.network.node(layer).name, self._timeline.editor()
        outcomes = (match(editor, editor.nodes[name], kind) for kind in KINDS if kind not in DEFAULT_KINDS)
        return [outcome for outcome in outcomes if isinstance(outcome, Step)]

    @property
    def editor(self) -> Editor:
        """The graph after the steps taken, for drafting a step that no rule finds."""
        return self._timeline.editor()

    def take(self, step: Step) -> Step:
        """Take a step that was drafted on `editor`."""
        return self._timeline.take(step)

    def what_if(self, changed: Graph, note: str) -> Step:
        """Step to a network that was derived from `network` by a deliberate mistake. It is marked as inexact."""
        return self._timeline.take(step_between(self.network, changed, note, self.original.shapes))

    def undo(self) -> Step:
        """Take back the last step. One that had to be asked for is forgotten."""
        if not self.position:
            raise FoldvizError("There is no step to undo.")
        step = self._timeline.steps[self.position - 1]
        self.seek(self.position - 1)
        return step

    def seek(self, position: int) -> None:
        """Like `goto`, but going back past a step that had to be asked for forgets it."""
        passed = self.taken[position:]
        self.goto(position)
        if any(step.kind not in self.kinds for step in passed):
            self._timeline.forget_ahead()

    def goto(self, position: int) -> None:
        """Move to the state after `position` steps. Going back past an inexact step clears it."""
        if not 0 <= position <= self.position and not 0 <= position <= len(self.steps):
            raise FoldvizError(f"There is no step {position}: the steps run from 0 to {len(self.steps)}.")
        passed = self._timeline.steps[position : self.position]
        self._timeline.move(position)
        if not all(step.exact for step in passed):
            self._timeline.forget_ahead()

    def finish(self) -> _Folded:
        """Fold all."""
        self.goto(len(self.steps))
        return self.network

    def copy(self) -> Self:
        """An independent stepper with the same steps and position."""
        self._timeline.network()  # made first, so that both share it
        twin = shallow_copy(self)
        twin._timeline = self._timeline.copy()
        return twin

    def adopt(self, copy: "Stepper") -> None:
        """Take over the state of another stepper of the same network, which must not be used afterwards."""
        self._timeline = copy._timeline

    def bookmark(self) -> Bookmark:
        """The present steps and position, for `restore`."""
        return self._timeline.bookmark()

    def restore(self, bookmark: Bookmark) -> None:
        self._timeline.restore(bookmark)

    def script(self, only: Step | None = None) -> str:
        """Python that replays the steps taken, or `only` one and those it builds on. The result is in `folded`."""
        steps = _prerequisites(self.steps[: self.steps.index(only) + 1]) if only else self.taken
        if ruleless := [step for step in steps if step.definition.rule is None]:
            what = "Equalising" if ruleless[0].exact else "A what-if"
            raise FoldvizError(f"{what} cannot be replayed as a script. Undo it first.")
        original, source, target = self.original, self.original.source, self.target
        arguments = [repr(str(path.absolute())) for path in source.paths[:2]]
        arguments += [f"inputs={dict(source.example_shapes)!r}"] * bool(source.example_shapes)
        loaded = f"net = fv.load({', '.join(arguments)})"
        lines = [
            "import foldviz as fv\n",
            loaded if source.paths and not original.removed else "# `net` is the network that the steps start from.",
            f"stepper = fv.Stepper(net{f', target={target!r}' if target else ''})",
            *(f"stepper.apply({step.subject[0].name!r}, kind={step.kind!r})" for step in steps),
            "folded = stepper.network\n",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Stepper at step {self.position} of {len(self.steps)}>"

    def _match(self, layer: str, kind: str) -> Step:
        if kind not in (known := [name for name, each in KINDS.items() if each.rule]):
            raise FoldvizError(f"There is no kind {kind!r}. Choose from {listed(known, len(known))}.")
        editor = self._timeline.editor()
        node = editor.nodes.get(layer) or self.network.node(layer)
        outcome = match(editor, node, kind)
        if isinstance(outcome, Step):
            return outcome
        raise FoldvizError(f"There is no {kind} step at {node.title}. {outcome.reason if outcome else ''}".strip())

    def _find(self, layer: str | None) -> Step:
        pending = self.pending
        if layer is None:
            if not pending:
                raise FoldvizError("There is no step left to take.")
            return pending[0]
        node = self.network.node(layer)
        for part in ("subject", "targets", "through"):
            for step in pending:
                if any(other.label == node.label for other in getattr(step, part)):
                    return step
        refusal = next((refusal for refusal in self.refusals if node.label in refusal.layers), None)
        raise FoldvizError(f"{refusal.title}. {refusal.reason}" if refusal else f"Nothing folds at {node.title}.")


def fold(network: AnyGraph, kinds: Names = None, layers: Names = None, target: str | None = None) -> AnyGraph:
    """A new network with every exact step taken that saves work, or only the chosen kinds and layers."""
    return Stepper(network, kinds, layers, target).finish()


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _for_target(network: Graph, target: str | None) -> Graph:
    source = network.source if target is None else network.source.for_target(network, target)
    return network if source is network.source else network.derive(source=source)


def _prerequisites(steps: list[Step]) -> list[Step]:
    """The last of these steps, after those of the others that touch its nodes, directly or in turn."""
    needed: list[Step] = []
    touched: set[str] = set()
    for step in reversed(steps):
        if not needed or not touched.isdisjoint(step.touched):
            needed.append(step)
            touched |= step.touched
    return needed[::-1]
