"""Refusals describe the graph after the last step. Before then, one may hold only "once step N is taken"."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from foldviz.folding.rules import EXACT_KINDS, KINDS
from foldviz.folding.steps import Refusal, Step
from foldviz.graph import Editor, Node


class Conditions:
    """It serves one plan, whose steps may be taken in any order."""

    def __init__(self, steps: Sequence[Step], refusals: Sequence[Refusal]) -> None:
        writers = defaultdict(list)  # a tensor -> the steps that change a node which computes it
        for step in steps if refusals else ():
            for name in _outputs((*step.edit.removed, *step.edit.added)):
                writers[name].append(step)
        self._nearby = {each: {step for name in _tensors(each) for step in writers[name]} for each in refusals}
        self._known: dict[tuple[Refusal, frozenset[Step], int], Refusal] = {}

    def at(self, steps: Sequence[Step], position: int, editor: Callable[[], Editor]) -> list[Refusal]:
        """The refusals after `position` steps, each with its condition. `editor` gives the graph at that position."""
        numbers = {step: number for number, step in enumerate(steps[position:], position + 1)} if self._nearby else {}

        def conditional(refusal: Refusal, nearby: set[Step]) -> Refusal:
            if not (ahead := frozenset(step for step in nearby if step in numbers)):
                return refusal
            last = max(map(numbers.__getitem__, ahead))
            if (key := (refusal, ahead, last)) not in self._known:
                self._known[key] = refusal if _holds(refusal, editor()) else replace(refusal, after=last)
            return self._known[key]

        return [conditional(*each) for each in self._nearby.items()]


def _outputs(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for name in node.outputs if name}


def _tensors(refusal: Refusal) -> set[str]:
    nodes = (*refusal.subject, *(obstacle.node for obstacle in refusal.obstacles if obstacle.node))
    return {name for node in nodes for name in (*node.inputs, *node.outputs)}


@np.errstate(all="ignore")
def _holds(refusal: Refusal, editor: Editor) -> bool:
    """Whether the rules give the same reasons in this graph."""
    missing = {obstacle.reason for obstacle in refusal.obstacles}
    missing -= {kind.unasked for kind in KINDS.values()}  # true of any graph
    node = editor.nodes.get(refusal.subject[0].name)
    for kind in EXACT_KINDS:
        if node and missing and isinstance(outcome := KINDS[kind].match(editor, node), Refusal):
            missing -= {obstacle.reason for obstacle in outcome.obstacles}
    return not missing
