"""Another activation, however either is spelt: the edit puts the original's in its place."""

from collections.abc import Iterator
from functools import partial

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.curves import INPUTS
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.rewriting import graft
from foldviz.diagnosis.edits.trial import Correction


def other_activation(pairing: Pairing, any_curve: bool = False) -> Iterator[list[Correction]]:
    """Other arithmetic, such as a mask's, is more plainly told by the constant or the operator that differs."""
    original, twin, trial = pairing.original, pairing.twin, pairing.trial
    for one, other in pairing.changed:
        if one.kind != "activation" or not (this := pairing.curve(one)) or not (that := pairing.curve(other)):
            continue
        if not (any_curve or (this.is_activation and that.is_activation)):
            continue
        edited = trial.twin_agrees(partial(graft, twin, other.output, original, one.output, {one.inputs[0]: other.inputs[0]}))
        reverse = partial(graft, original, one.output, twin, other.output, {other.inputs[0]: one.inputs[0]})
        if edited or trial.original_agrees(reverse):
            explanation = f"the converted network applies {that.name}, where the original applies {this.name}."
            fix = f"Use {this.name} from the converted {other.head.title} on."
            labels = f"original: {this.name}", f"converted: {that.name}"
            contrast = Contrast("curves", one.head.title, this.values[1:-1], that.values[1:-1], labels, INPUTS[1:-1])
            yield [Correction("activation-differs", one.head, explanation, fix, that.name, edited, contrast)]
