"""Taking every step there is, in a good order, and collecting the reasons for what is left."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import numpy as np
from msgspec.structs import replace

from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.folding.affine.maps import constant_map, spelt_map
from foldviz.folding.rules import KINDS
from foldviz.folding.steps import Kind, Obstacle, Outcome, Refusal, Stage, Step
from foldviz.graph import Editor, Node
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.progress import track

# Backward folds are in the first pass because they need no sum over weights, and gather chains into their BatchNorm.
_FIRST_PASS = tuple(kind for kind in KINDS.values() if kind.stage == Stage.FIRST)
_LATER_PASSES = tuple(kind for kind in KINDS.values() if kind.stage <= Stage.DEFAULT)


def match(editor: Editor, node: Node, kind: str) -> Outcome:
    """The step of this kind whose subject starts at `node`, or else why there is none."""
    with np.errstate(all="ignore"):
        outcomes = [KINDS[name].match(editor, node) for name in (*KINDS[kind].also_found_by, kind)]
    steps = (outcome for outcome in outcomes if isinstance(outcome, Step) and outcome.kind == kind)
    return next(steps, None) or next((outcome for outcome in outcomes if isinstance(outcome, Refusal)), None)


def unasked(editor: Editor, kinds: Collection[str]) -> Iterator[Refusal]:
    """Why the patterns of opt-in kinds stay, where people would expect them to fold."""
    for kind in (kind for kind in KINDS.values() if kind.unasked):
        for node in (node for node in editor.sorted_nodes() if kind.starts_at(editor, node)):
            if isinstance(outcome := match(editor, node, kind.name), Refusal):
                yield outcome
            elif outcome and kind.name not in kinds:
                yield Refusal(outcome.subject, (Obstacle("no-saving", node, kind.unasked),))


class Planner:
    """Iterating applies each step to the editor and yields it. Afterwards `refusals` explains what stayed."""

    def __init__(self, editor: Editor, kinds: Collection[str], wanted: Callable[[Step], bool]) -> None:
        self.editor, self.kinds, self.wanted = editor, kinds, wanted
        self.refusals: list[Refusal] = []

    def __iter__(self) -> Iterator[Step]:
        yield from self._pass(_FIRST_PASS)
        opt_ins = [kind for kind in KINDS.values() if kind.stage == Stage.OPT_IN and kind.name in self.kinds]
        while True:
            for chosen in (_LATER_PASSES, *((*_LATER_PASSES, kind) for kind in opt_ins)):
                applied = len(self.editor.history)
                yield from self._pass(chosen)
                if len(self.editor.history) > applied:
                    break
            else:
                return

    def _pass(self, chosen: tuple[Kind, ...]) -> Iterator[Step]:
        editor, self.refusals = self.editor, []
        explained: set[str] = set()
        nodes = editor.sorted_nodes()
        passed = {test: [node for node in nodes if test(editor, node)] for test in {kind.starts_at for kind in chosen}}
        kinds_at = defaultdict(list)
        for kind in chosen:
            for node in passed[kind.starts_at]:
                kinds_at[node.name].append(kind)
        for name in track(sorted(kinds_at, key=editor.order.__getitem__), "Matching patterns", len(kinds_at)):
            outcome = self._best(name, kinds_at[name]) if name in editor.nodes else None
            if isinstance(outcome, Step):
                editor.apply(outcome.edit)
                yield outcome
            elif outcome and name not in explained and self._is_worth_reporting(outcome):
                explained.update(node.name for node in outcome.subject)
                self.refusals.append(outcome)

    def _best(self, name: str, chosen: list[Kind]) -> Outcome:
        refusals, possible = [], False
        with np.errstate(all="ignore"):
            for kind in chosen:
                outcome = kind.match(self.editor, self.editor.nodes[name])
                if isinstance(outcome, Refusal):
                    refusals += [] if kind.unasked else [outcome]  # `unasked` reports those
                elif outcome and outcome.kind in self.kinds and self.wanted(outcome):
                    return outcome
                elif outcome:
                    possible = True  # the user left it out, so there is no refusal
        if possible or not refusals:
            return None
        if refusals[-1].subject != refusals[0].subject:  # the Add that starts a HardSwish is no Bias
            return refusals[-1]
        return replace(refusals[0], obstacles=tuple(dict.fromkeys(o for r in refusals for o in r.obstacles)))

    def _is_worth_reporting(self, refusal: Refusal) -> bool:
        """Graphs are full of constant arithmetic that nobody expects to fold. Report it only beside a layer."""
        editor, first = self.editor, refusal.subject[0]
        if spelt_map(editor, first):
            return False
        head = constant_map(editor, first) if all(node.op in ARITHMETIC for node in refusal.subject) else None
        if head is None or any(obstacle.code == "cancellation" for obstacle in refusal.obstacles):
            return True
        if not head.affine.axes or refusal.obstacles[0].code == "no-saving":
            return False
        neighbours = [editor.producers.get(head.source), *editor.readers(refusal.subject[-1].outputs[0])]
        beside_layer = any(node and node.is_op(*LINEAR_OPS, "BatchNormalization") for node in neighbours)
        return beside_layer or len(refusal.subject) > 1
