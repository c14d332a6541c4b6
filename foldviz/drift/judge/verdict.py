"""The verdict: one of four outcomes, in words that say no more than was measured."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from foldviz.drift.blocks.block import Block
from foldviz.drift.judge.coverage import cancels_out, unseen_differences
from foldviz.drift.judge.non_finite import shared_non_finite
from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.judge.outputs import Collapse, collapsed_outputs, worst_group
from foldviz.drift.judge.recording_checks import UNDECLARED_ROUNDING, undeclared_rounding
from foldviz.drift.measuring import Accuracy, ModelPair
from foldviz.progress import track
from foldviz.runtime.tolerances import FLOAT32, INT8
from foldviz.text import counted, percent

MOST_LAYERS = 4  # in a block with more, the rounding of the correct ones can hide a faulty one
FAR_WORSE = 5  # a later suspect is named as well if its error is this many times the first one's
FINER = "Export it with its layers in ONNX's own operators, such as QDQ, or pin them with pairs=."
UNQUANTISED = "Compare the same conversion without quantising, which shows any fault of the converter."
RECORD_MORE = "Record the results of more layers."


@dataclass(frozen=True, repr=False)
class Verdict:
    outcome: Outcome
    output_error: float  # relative L2, of the output where it is largest
    text: str
    remedy: str = ""  # for "cannot tell": what would settle it
    collapsed: bool = False  # no block is at fault, yet rounding ruins the outputs
    objections: tuple[Objection, ...] = ()  # what is wrong or unknown, beyond the suspect blocks

    @property
    def same(self) -> bool:
        return self.outcome in (Outcome.SAME, Outcome.LOSSY)

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        return self.text


def judge(
    models: ModelPair, blocks: Sequence[Block], found: Iterable[Objection], data: str, accuracy: Accuracy | None
) -> Verdict:
    """`found` are the objections beyond the blocks, and `data` says what the networks ran on.

    A difference that was measured goes before any doubt.
    """
    kind, error = models.number_type, max(models.drift[end].overall for end in models.outputs)
    suspects = [block for block in track(blocks, "Trying blocks", len(blocks)) if block.suspect]
    shared = dict(shared_non_finite(models, blocks))
    faults = [block for block in suspects if block not in shared]
    objections = [*found, *shared.values()]
    cancelled = faults if not objections and cancels_out(models, faults) else []
    if rounded := undeclared_rounding(models, blocks):
        objections.append(UNDECLARED_ROUNDING)
        cancelled = rounded
    faults = [block for block in faults if block not in cancelled]
    collapses = [] if suspects else list(collapsed_outputs(models))
    if not suspects:
        objections += _unchecked(models, blocks, collapses)
    if not (faults or objections or collapses):
        objections += unseen_differences(models)
    size = _size(models, error, data, collapses)

    def verdict(outcome: Outcome, head: str, remedy: str = "", collapsed: bool = False) -> Verdict:
        text = " ".join(filter(None, [head, remedy, size, models.matching.note]))
        return Verdict(outcome, error, text, remedy, collapsed, tuple(objections))

    if faults:
        return verdict(Outcome.DIFFERENT, _at_fault(faults, kind.name))
    if wrong := [each for each in objections if each.outcome is Outcome.DIFFERENT]:
        return verdict(Outcome.DIFFERENT, f"Not the same: {wrong[0].reason}.")
    if collapses:
        head = f"Not the same: no block is at fault, but {kind.name} rounding alone ruins {collapses[0]}."
        return verdict(Outcome.DIFFERENT, head, collapsed=True)
    if objections:
        return verdict(Outcome.CANNOT_TELL, f"Cannot tell: {objections[0].reason}.", objections[0].remedy)
    if kind.is_coarse and (error > FLOAT32.accumulated or models.worst_slice > FLOAT32.accumulated):
        size = _cost(models, error, data, accuracy)
        return verdict(Outcome.LOSSY, f"No conversion fault, but {kind.name} rounding has a cost.")
    if cancelled:
        return verdict(Outcome.SAME, f"No fault found; '{cancelled[0].name}' differs, but later layers cancel that.")
    return verdict(Outcome.SAME, "No fault found; the difference is rounding." if error else "No fault found.")


def _at_fault(faults: Sequence[Block], number_type: str) -> str:
    first, others = faults[0], len(faults) - 1
    more = f", and in {counted(others, 'more block')}" if others else ""
    if first.non_finite:
        return f"Not the same: NaN or infinity starts at '{first.name}' in the {first.non_finite} network{more}."
    worst = max(faults, key=lambda block: block.own_error)
    if worst.own_error > FAR_WORSE * first.own_error:
        more += f", most of all at '{worst.name}'"
    return f"Not the same: the difference is more than {number_type} rounding at '{first.name}'{more}."


def _unchecked(models: ModelPair, blocks: Sequence[Block], collapses: Sequence[Collapse]) -> Iterator[Objection]:
    """Where most layers lie in large blocks, it proves little that no block is suspect."""
    layers = {stage.head for stage in models.original.stages if stage.linear}
    large = [block for block in blocks if len(layers.intersection(block.nodes)) > MOST_LAYERS]
    hidden = layers.intersection(node for block in large for node in block.nodes)
    if 2 * len(hidden) > len(layers) and (collapses or models.number_type is INT8):
        few = f"{len(hidden)} of {counted(len(layers), 'layer')} could not be checked one by one"
        reason = f"{few}, so a fault cannot be told from {models.number_type.name} rounding"
        remedy = FINER if models.twin.can_run else RECORD_MORE
        remedy = UNQUANTISED if models.converted.source.source.is_deployed else remedy
        if collapses:
            yield Objection(Outcome.DIFFERENT, f"it ruins {collapses[0]}, and {reason}", remedy, large[0].nodes)
        else:
            yield Objection(Outcome.CANNOT_TELL, reason, remedy)


def _size(models: ModelPair, error: float, data: str, collapses: Sequence[Collapse]) -> str:
    whole = {end.original for end in models.outputs} == {port.name for port in models.original.network.outputs}
    kind, outputs = models.number_type, "outputs" if whole else "last tensors that both have"
    if not math.isfinite(error):
        return f"On {data}, the {outputs} hold NaN or infinity, or differ in shape."
    if not error:
        return f"The {outputs} are identical on {data}."
    size = f"The {outputs} differ by {error:.1e} (relative L2) on {data}"
    if collapses and collapses[0].group:
        return f"{size}, and that part by {collapses[0].group.error:.1e}."
    saturated = any(end.probabilities for end in models.outputs) and models.worst_slice <= kind.accumulated
    if error > kind.collapse_limit and not collapses and saturated:
        return f"{size}. That is large only because they are next to zero on this data."
    return f"{size}{worst_group(models, error)}."


def _cost(models: ModelPair, error: float, data: str, accuracy: Accuracy | None) -> str:
    worst = max(models.outputs, key=lambda end: models.drift[end].overall)
    if worst.labels:
        return f"{percent(error**2)} of the values of '{worst.original}' change on {data}."
    size = f"The outputs differ by {percent(error)} (relative L2) on {data}{worst_group(models, error)}."
    if accuracy and accuracy.flips:
        return f"{size} The top class changes for {accuracy.flips:,} of them."
    return size
