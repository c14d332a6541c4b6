"""Training mode, and a BatchNorm on the other side of an activation. Both are reproduced in the original's block."""

from collections.abc import Iterator
from functools import partial

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph, Node

_MAPS = ("BatchNormalization", "scale", "shift")
TRAINING_OPSET = 14  # from here on, BatchNormalization has the attribute training_mode


def training_mode(node: Node, twin: Graph | None, in_twin: bool = True, behind: str = "") -> Correction:
    """With `behind`, the node is a Dropout that only the converted network has, behind that tensor of the original."""
    does = (
        "still drops values at random" if node.op == "Dropout" else "uses each batch's statistics, not the stored ones"
    )
    side = "converted network" if in_twin else "original"
    explanation = f"{node.title} is in training mode in the {side}: it {does}."
    contrast = Contrast(
        "settings", node.title, {"training_mode": f"{not in_twin:d}"}, {"training_mode": f"{in_twin:d}"}
    )
    fix = "Put the model in evaluation mode before exporting it: model.eval(), and training_mode=0."
    return Correction("training-mode", behind or node, explanation, fix, "training-mode", twin, contrast)


def batch_statistics(pairing: Pairing) -> Iterator[Correction]:
    """However the converted network spells that."""
    form = pairing.original
    norms = [each for each in pairing.these if each.kind == "BatchNormalization"]

    def in_training() -> Graph:
        draft = form.draft()
        for norm in norms:
            norm.write(draft, form, {"training_mode": 1})
        return draft.graph()

    if norms and form.graph.opset >= TRAINING_OPSET and pairing.trial.original_agrees(in_training):
        yield training_mode(norms[0].head, None)


def folded_across_activation(pairing: Pairing) -> Iterator[Correction]:
    form = pairing.original
    reader = {each.inputs[0]: each for each in pairing.these if len(form.readers(each.inputs[0])) == 1}
    writer = {each.output: each for each in pairing.these}
    for activation in (each for each in pairing.these if each.kind == "activation"):
        for links, end, backward in ((reader, activation.output, True), (writer, activation.inputs[0], False)):
            maps: list[Operation] = []
            while (link := links.get(end)) and link.kind in _MAPS and link in pairing.only_original:
                maps.insert(len(maps) * backward, link)
                end = link.output if backward else link.inputs[0]
            order = ([activation], maps) if backward else (maps, [activation])
            if maps and pairing.trial.original_agrees(partial(_exchanged, form, *order)):
                norm, place = maps[0].head, "before" if backward else "after"
                explanation = (
                    f"{norm.title} was folded across the activation {activation.head.title}, so the BatchNorm's scale "
                    f"and shift now come {place} it. A shift does not pass through an activation."
                )
                fix = f"Keep {norm.title}, or fold it into the layer on its other side where that is exact."
                start = order[0][0].head
                yield Correction("folded-across-activation", start, explanation, fix, "folded-across-activation")


def _exchanged(form: Form, first: list[Operation], second: list[Operation]) -> Graph:
    draft, source, between, result = form.draft(), first[0].inputs[0], first[-1].output, second[-1].output
    early, late = (
        [node for node in form.nodes if any(node in each.nodes for each in part)] for part in (second, first)
    )
    for node in early:
        draft.remove(node)
    moves = (early, {between: source, result: between}), (late, {source: between, between: result})
    for nodes, names in moves:
        for node in nodes:
            reads, writes = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
            new = node.replaced(inputs=reads, outputs=writes)
            draft.insert_before(late[0], new) if nodes is early else draft.put(new)
    return draft.graph()
