"""Another activation, however either is spelt: the edit puts the original's in its place."""

from collections.abc import Iterator
from functools import partial

from foldviz.diagnosis.causes.clipping import quantisers
from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.curves import INPUTS
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.rewriting import graft
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph, Node


def other_activation(pairing: Pairing, any_curve: bool = False) -> Iterator[Correction]:
    """Other arithmetic, such as a mask's, is more plainly told by the constant or the operator that differs."""
    original, twin, trial = pairing.original, pairing.twin, pairing.trial
    for one, other in pairing.changed:
        if one.kind != "activation" or not (this := pairing.curve(one)) or not (that := pairing.curve(other)):
            continue
        if not (any_curve or (this.is_activation and that.is_activation)):
            continue
        edited = trial.twin_agrees(
            partial(graft, twin, other.output, original, one.output, {one.inputs[0]: other.inputs[0]})
        )
        reverse = partial(graft, original, one.output, twin, other.output, {other.inputs[0]: one.inputs[0]})
        if edited or trial.original_agrees(reverse):
            explanation = f"the converted network applies {that.name}, where the original applies {this.name}."
            fix = f"Use {this.name} for the converted activation that starts at {other.head.title}."
            contrast = Contrast("curves", one.head.title, this.values[1:-1], that.values[1:-1], INPUTS[1:-1])
            yield Correction("activation-differs", one.head, explanation, fix, that.name, edited, contrast)


def absorbed_relu(pairing: Pairing) -> Iterator[Correction]:
    """A quantiser whose range starts at zero is a Relu, though no node says so."""
    form = pairing.original
    if not any(quantiser.meant[0] == 0 for quantiser in quantisers(pairing.trial.block)):
        return

    def with_relu(operation: Operation, instead: bool) -> Graph:
        draft, last = form.draft(), form.graph.producers[operation.output]
        if instead:
            draft.put(Node(last.name, "Relu", operation.inputs[:1], last.outputs))
        else:
            draft.append(last, "Relu")
        return draft.graph()

    relu = "a Relu, in the form of a quantiser whose range starts at zero"
    for one in pairing.only_original:
        if one.kind in ("activation", "PRelu") and pairing.trial.original_agrees(partial(with_relu, one, True)):
            name = curve.name if one.kind == "activation" and (curve := pairing.curve(one)) else one.head.kind
            explanation = f"the converted network applies {relu}, where the original applies {name}."
            yield Correction("activation-differs", one.head, explanation, f"Use {name}, and quantise again.", "Relu")
    for one in reversed(pairing.these):
        if pairing.trial.original_agrees(partial(with_relu, one, False)):
            explanation = f"the converted network goes on with {relu}, which the original lacks."
            yield Correction("operator-added", one.output, explanation, "Remove the Relu, and quantise again.", "Relu")
