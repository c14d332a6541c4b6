"""Taking every step there is, in a good order, and collecting the reasons for what is left."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
from msgspec.structs import replace

from foldviz.folding import rules
from foldviz.folding.linear import LINEAR_OPS
from foldviz.folding.maps import constant_map
from foldviz.folding.steps import Refusal, Step
from foldviz.graph import Editor
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.progress import track

# Backward comes first everywhere: it needs no sum over weights, and it gathers chains into their BatchNorm.
_ROUNDS: tuple[tuple[rules.Rule, ...], ...] = (
    (rules.backward, rules.activation),
    (rules.backward, rules.forward, rules.shorten, rules.activation),
)
_LAST_RESORTS = {"copy": rules.copy, "scale": rules.scale}


class Planner:
    """Iterating applies each step to the editor and yields it. Afterwards `refusals` explains what stayed."""

    def __init__(self, editor: Editor, kinds: Collection[str], wanted: Callable[[Step], bool]) -> None:
        self.editor, self.kinds, self.wanted = editor, kinds, wanted
        self.refusals: list[Refusal] = []

    def __iter__(self) -> Iterator[Step]:
        yield from self._round(_ROUNDS[0])
        resorts = [rule for kind, rule in _LAST_RESORTS.items() if kind in self.kinds]
        while True:
            for chosen in (_ROUNDS[1], *((*_ROUNDS[1], rule) for rule in resorts)):
                progressed = False
                for step in self._round(chosen):
                    progressed = True
                    yield step
                if progressed:
                    break
            else:
                return

    def _round(self, chosen: tuple[rules.Rule, ...]) -> Iterator[Step]:
        editor, self.refusals = self.editor, []
        explained: set[str] = set()
        names = [node.name for node in editor.sorted_nodes() if rules.may_be_subject(editor, node)]
        for name in track(names, "Matching patterns", len(names)):
            outcome = self._best(name, chosen) if name in editor.nodes else None
            if isinstance(outcome, Step):
                editor.apply(outcome.edit)
                yield outcome
            elif outcome and name not in explained and self._is_news(outcome):
                explained.update(node.name for node in outcome.subject)
                self.refusals.append(outcome)

    def _best(self, name: str, chosen: tuple[rules.Rule, ...]) -> rules.Outcome:
        refusals, possible = [], False
        with np.errstate(all="ignore"):
            for rule in chosen:
                outcome = rule(self.editor, self.editor.nodes[name])
                if isinstance(outcome, Refusal):
                    refusals.append(outcome)
                elif outcome and outcome.kind in self.kinds and self.wanted(outcome):
                    return outcome
                elif outcome:
                    possible = True  # it is left by choice, not for a reason
        if possible or not refusals:
            return None
        if refusals[-1].subject != refusals[0].subject:  # the Add that starts a HardSwish is no Bias
            return refusals[-1]
        return replace(refusals[0], obstacles=tuple(dict.fromkeys(o for r in refusals for o in r.obstacles)))

    def _is_news(self, refusal: Refusal) -> bool:
        """Graphs are full of constant arithmetic that nobody expects to fold. Report it only beside a layer."""
        editor, first = self.editor, refusal.subject[0]
        head = constant_map(editor, first) if all(node.op in ARITHMETIC for node in refusal.subject) else None
        if head is None or any(obstacle.code == "cancellation" for obstacle in refusal.obstacles):
            return True
        if not head.affine.axes or refusal.obstacles[0].code == "no-saving":
            return False
        neighbours = [editor.producers.get(head.source), *editor.readers(refusal.subject[-1].outputs[0])]
        beside_layer = any(node and node.is_op(*LINEAR_OPS, "BatchNormalization") for node in neighbours)
        return beside_layer or len(refusal.subject) > 1
