"""Walking through a network's folds, forward and back."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from foldviz.errors import FoldvizError
from foldviz.folding import rules
from foldviz.folding.planner import Planner
from foldviz.folding.savings import Savings
from foldviz.folding.steps import DEFAULT_KINDS, OPT_IN_KINDS, Refusal, Step
from foldviz.garbage import collection_paused
from foldviz.graph import Edit, Editor, Graph, Source
from foldviz.table import Table
from foldviz.text import counted, listed

Names = str | Iterable[str] | None
ALREADY_FOLDED = (
    "It has no BatchNorm, so its exporter has probably folded them already. PyTorch does that by default: "
    "pass the module itself to fv.load(module, inputs=example), or export again with "
    "torch.onnx.export(..., dynamo=False, do_constant_folding=False)."
)


class Stepper:
    """A line of steps: the first `position` of them are taken, and the rest are what Fold all would take.

    `kinds` and `layers` narrow the steps, or add the opt-in kinds "copy" and "scale". With `target="onnx"`, a Caffe or
    Darknet network also gets the folds that its own format could not store.
    """

    def __init__(self, network: Graph, kinds: Names = None, layers: Names = None, target: str | None = None) -> None:
        if not isinstance(network, Graph):
            raise FoldvizError(f"Expected a network, not a {type(network).__name__}. Load it with fv.load first.")
        self.kinds = DEFAULT_KINDS if kinds is None else _names(kinds)
        if unknown := [kind for kind in self.kinds if kind not in DEFAULT_KINDS + OPT_IN_KINDS]:
            raise FoldvizError(
                f"There is no kind {unknown[0]!r}. Choose from {listed(DEFAULT_KINDS + OPT_IN_KINDS, 9)}."
            )
        self.layers = None if layers is None else {network.node(name).label for name in _names(layers)}
        self.original, self.target = network, target
        self._start = _for_target(network, target)
        self._steps: list[Step] = []
        self._applied = 0  # how many steps the editor has had; it follows `position` only when it must
        self._position = 0
        self._refusals: list[Refusal] | None = None  # None while the steps ahead are not planned

    @property
    def position(self) -> int:
        return self._position

    @property
    def steps(self) -> list[Step]:
        self._plan()
        return list(self._steps)

    @property
    def taken(self) -> list[Step]:
        return self._steps[: self._position]

    @property
    def pending(self) -> list[Step]:
        return self.steps[self._position :]

    @property
    def refusals(self) -> list[Refusal]:
        """What will still be there after the last step, and why."""
        return list(self._plan())

    @property
    def savings(self) -> Savings:
        return Savings.total(step.savings for step in self.taken)

    @cached_property
    def network(self) -> Graph:
        """The network after the steps taken."""
        if not self._position:
            return self._start
        self._seek(self._position)
        taken = self.taken
        removed = {name: (number, step.title) for number, step in enumerate(taken, 1) for name in step.vanished}
        return self._editor.graph(removed, tuple(step.title for step in taken if not step.exact))

    def apply(self, step: Step | str | None = None, kind: str | None = None) -> Step:
        """Take the next step, a given one, or the one at a named layer, along with any steps that it builds on.

        With `kind`, take exactly that kind of step at the layer, now; this is also how to ask for "copy", "scale"
        and "forced".
        """
        if kind is not None:
            return self._take(self._match(step.subject[0].name if isinstance(step, Step) else step or "", kind))
        if isinstance(step, Step) and step not in self.pending:
            return self.apply(step, step.kind)
        chosen = step if isinstance(step, Step) else self._find(step)
        start, index = self._position, self._steps.index(chosen)
        needed = _prerequisites(self._steps[start : index + 1])
        if len(needed) < index + 1 - start:
            plan = list(self._steps), self._refusals
            try:
                return [self.apply(each, each.kind) for each in needed][-1]
            except FoldvizError:  # it depends on earlier steps in a way that their nodes do not show
                self._seek(start)
                self._steps, self._refusals = plan
        self.goto(index + 1)
        return chosen

    def patterns_at(self, layer: str) -> list[Step | Refusal]:
        """Those that the layer is part of: first its own, and those with numbers ahead of the activations."""
        return sorted(
            self._patterns_by_layer.get(layer, ()),
            key=lambda each: (all(node.label != layer for node in each.subject), each.kind == "activation"),
        )

    def offers(self, layer: str) -> list[Step]:
        """The steps that have to be asked for at this layer: "copy", "scale" and "forced", where they are possible."""
        self._seek(self._position)
        node = self._editor.nodes.get(self.network.node(layer).name)
        outcomes = (rules.match(self._editor, node, kind) for kind in (*OPT_IN_KINDS, "forced") if node)
        return [outcome for outcome in outcomes if isinstance(outcome, Step)]

    def what_if(self, changed: Graph, note: str) -> Step:
        """Step to a network that was derived from `network` by a deliberate mistake. It is marked as inexact."""
        edit = Edit.between(self.network, changed)
        readers = (node for name in edit.weights for node in self.network.readers.get(name, ()))
        subject = tuple(dict.fromkeys((*edit.removed, *readers))) or edit.added
        if not subject:
            raise FoldvizError(f"This changes nothing: {note}.")
        return self._take(Step("what-if", subject, edit, self.original.shapes, note=note))

    def undo(self) -> Step:
        """Take back the last step. One that had to be asked for is forgotten."""
        if not self._position:
            raise FoldvizError("There is no step to undo.")
        step = self._steps[self._position - 1]
        self.goto(self._position - 1)
        if step.kind not in self.kinds:
            self._forget_ahead()
        return step

    def goto(self, position: int) -> None:
        """Move to the state after `position` steps. Going back past an inexact step clears it."""
        if not 0 <= position <= self._position and not 0 <= position <= len(self.steps):
            raise FoldvizError(f"There is no step {position}: the steps run from 0 to {len(self.steps)}.")
        passed = self._steps[position : self._position]
        self._move(position)
        if not all(step.exact for step in passed):
            self._forget_ahead()

    def finish(self) -> Graph:
        """Fold all."""
        self.goto(len(self.steps))
        return self.network

    def copy(self) -> "Stepper":
        """One that stands where this one does, and goes its own way from there."""
        twin = Stepper(self.original, self.kinds, self.layers, self.target)
        twin._start, twin._steps, twin._refusals = self._start, list(self._steps), self._refusals
        twin._position, twin.network = self._position, self.network
        return twin

    def adopt(self, copy: "Stepper") -> None:
        """Take over the steps and the position of a copy, which must not be used afterwards."""
        self.__dict__ = vars(copy).copy()

    def script(self) -> str:
        """Python that replays the steps taken, and leaves the result in `folded`."""
        if any(step.kind == "what-if" for step in self.taken):
            raise FoldvizError("A what-if cannot be replayed as a script. Undo it first.")
        source = self.original.source
        arguments = [repr(str(path.absolute())) for path in source.paths[:2]]
        arguments += [f"inputs={dict(source.example_shapes)!r}"] * bool(source.example_shapes)
        loaded = f"net = fv.load({', '.join(arguments)})"
        lines = [
            "import foldviz as fv\n",
            loaded
            if source.paths and not self.original.removed
            else "# `net` is the network that the steps start from.",
            f"stepper = fv.Stepper(net{f', target={self.target!r}' if self.target else ''})",
            *(f"stepper.apply({step.subject[0].name!r}, kind={step.kind!r})" for step in self.taken),
            "folded = stepper.network\n",
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Stepper at step {self._position} of {len(self.steps)}>"

    @cached_property
    def _editor(self) -> Editor:
        return Editor(self._start)

    @cached_property
    def _patterns_by_layer(self) -> dict[str, list[Step | Refusal]]:
        found = defaultdict(list)
        patterns: list[Step | Refusal] = [*self.steps, *self.refusals]
        for pattern in patterns:
            nodes = pattern.subject + (pattern.targets if isinstance(pattern, Step) else ())
            for label in {node.label for node in nodes}:
                found[label].append(pattern)
        return found

    def _plan(self) -> list[Refusal]:
        if self._refusals is None:
            self._seek(len(self._steps))
            planner = Planner(self._editor, self.kinds, self._is_chosen)
            try:
                with collection_paused():
                    self._steps += list(planner)
            except BaseException:  # an interrupt may have struck in the middle of an edit
                del self._editor
                self._applied = 0
                raise
            self._applied, self._refusals = len(self._steps), planner.refusals
        return self._refusals

    def _is_chosen(self, step: Step) -> bool:
        return self.layers is None or any(node.label in self.layers for node in (*step.subject, *step.targets))

    def _seek(self, position: int) -> None:
        while self._applied > position:
            self._editor.undo()
            self._applied -= 1
        while self._applied < position:
            self._editor.apply(self._steps[self._applied].edit)
            self._applied += 1

    def _move(self, position: int) -> None:
        self._position = position
        vars(self).pop("network", None)

    def _forget_ahead(self) -> None:
        self._seek(self._position)
        del self._steps[self._position :]
        self._refusals = None
        vars(self).pop("_patterns_by_layer", None)

    def _take(self, step: Step) -> Step:
        """A planned step that shares no node with those that it overtakes leaves the rest of the plan as it is."""
        self._seek(self._position)
        rival = next((each for each in self._steps[self._position :] if each.touched & step.touched), None)
        if rival and rival.kind == step.kind and rival.edit.matches(step.edit):
            self._steps.remove(step := rival)
        else:
            self._forget_ahead()
        self._steps.insert(self._position, step)
        self._move(self._position + 1)
        return step

    def _match(self, layer: str, kind: str) -> Step:
        if kind not in rules.BY_KIND:
            raise FoldvizError(f"There is no kind {kind!r}. Choose from {listed(rules.BY_KIND, 9)}.")
        self._seek(self._position)
        node = self._editor.nodes.get(layer) or self.network.node(layer)
        outcome = rules.match(self._editor, node, kind)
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


def fold(network: Graph, kinds: Names = None, layers: Names = None, target: str | None = None) -> Graph:
    """A new network with every exact step taken that saves work, or only the chosen kinds and layers."""
    return Stepper(network, kinds, layers, target).finish()


def patterns(network: Graph, target: str | None = None) -> Table[Step | Refusal]:
    """What can fold, and what cannot and why."""
    return pattern_table(Stepper(network, target=target))


def pattern_table(stepper: Stepper) -> Table[Step | Refusal]:
    rows: list[Step | Refusal] = [*stepper.steps, *stepper.refusals]
    table = Table(rows, ("status", "kind", "pattern", "layers", "detail"), summary(stepper))
    return table.protecting(stepper.original.read_from)


def summary(stepper: Stepper) -> str:
    """One or two sentences on what there is to fold."""
    counts = f"{counted(len(stepper.steps), 'step')} to take, {len(stepper.refusals)} blocked."
    return f"{stepper.original.name}: {counts} {already_folded(stepper)}".strip()


def already_folded(stepper: Stepper) -> str:
    """Advice for a file whose exporter left nothing to fold, and nothing for any other."""
    network = stepper.original
    if network.batchnorms or network.removed or network.source.format != "onnx":
        return ""
    convolutional = any(node.is_op("Conv") for node in network.nodes)
    return ALREADY_FOLDED if convolutional and all(step.kind == "activation" for step in stepper.steps) else ""


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _for_target(network: Graph, target: str | None) -> Graph:
    source = network.source
    if target in (None, source.format):
        return network
    if target != "onnx":
        raise FoldvizError(f"A network can be folded for its own format or for 'onnx', not for {target!r}.")
    plain = Source("onnx", source.paths, source.notes, source.has_weights, source.example_shapes)
    return network.derive(source=plain)


def _prerequisites(steps: list[Step]) -> list[Step]:
    """The last of these steps, after those of the others that touch its nodes, directly or in turn."""
    needed: list[Step] = []
    touched: set[str] = set()
    for step in reversed(steps):
        if not needed or not touched.isdisjoint(step.touched):
            needed.append(step)
            touched |= step.touched
    return needed[::-1]
