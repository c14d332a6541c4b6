"""The verdict: one of four outcomes, in words that say no more than was measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foldviz.drift.accuracy import Accuracy
from foldviz.drift.blocks import Span
from foldviz.drift.coverage import cancels_out, unseen_differences
from foldviz.drift.non_finite import shared_non_finite
from foldviz.drift.outcomes import Objection, Outcome
from foldviz.drift.outputs import Ruin, ruined_outputs, worst_group
from foldviz.drift.rounding import FAINT, FLOAT32, INT8
from foldviz.progress import track
from foldviz.text import counted, percent

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench
    from foldviz.drift.recorded import RecordedBench

MOST_LAYERS = 4  # in a block; with more, the rounding of the sound ones can hide a faulty one
FAR_WORSE = 5  # times the first suspect's error, for a later one to be named as well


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


def judge(bench: "Bench | RecordedBench", blocks: Sequence[Span], data: str, accuracy: Accuracy | None) -> Verdict:
    """`data` says what the networks ran on. A difference that was measured goes before any doubt."""
    kind, error = bench.number_type, max(bench.drift[end].overall for end in bench.outputs)
    suspects = [block for block in track(blocks, "Trying blocks", len(blocks)) if block.suspect]
    shared = dict(shared_non_finite(bench, blocks))
    faults = [block for block in suspects if block not in shared]
    objections = [*bench.objections(), *shared.values()]
    cancelled = faults if not objections and cancels_out(bench, faults) else []
    if rounding := bench.undeclared_rounding(blocks):
        objections.append(rounding.objection)
        cancelled = rounding.blocks
    faults = [block for block in faults if block not in cancelled]
    ruins = [] if suspects else list(ruined_outputs(bench))
    if not suspects:
        objections += _unchecked(bench, blocks, ruins)
    if not (faults or objections or ruins):
        objections += unseen_differences(bench)
    size = _size(bench, error, data, ruins)

    def verdict(outcome: Outcome, head: str, remedy: str = "", collapsed: bool = False) -> Verdict:
        text = " ".join(filter(None, [head, remedy, size]))
        return Verdict(outcome, error, text, remedy, collapsed, tuple(objections))

    if faults:
        return verdict(Outcome.DIFFERENT, _at_fault(faults, kind.name))
    if wrong := [each for each in objections if each.outcome is Outcome.DIFFERENT]:
        return verdict(Outcome.DIFFERENT, f"Not the same: {wrong[0].reason}.")
    if ruins:
        head = f"Not the same: no block is at fault, but {kind.name} rounding alone ruins {ruins[0]}."
        return verdict(Outcome.DIFFERENT, head, collapsed=True)
    if objections:
        return verdict(Outcome.CANNOT_TELL, f"Cannot tell: {objections[0].reason}.", objections[0].remedy)
    if kind.is_coarse and (error > FAINT * FLOAT32.floor or bench.worst_slice > FAINT * FLOAT32.floor):
        size = _cost(bench, error, data, accuracy)
        return verdict(Outcome.LOSSY, f"No conversion fault, but {kind.name} rounding has a cost.")
    if cancelled:
        return verdict(Outcome.SAME, f"No fault found; '{cancelled[0].name}' differs, but later layers cancel that.")
    return verdict(Outcome.SAME, "No fault found; the difference is rounding." if error else "No fault found.")


def _at_fault(faults: Sequence[Span], number_type: str) -> str:
    first, others = faults[0], len(faults) - 1
    more = f", and in {counted(others, 'more block')}" if others else ""
    if first.non_finite:
        return f"Not the same: NaN or infinity starts at '{first.name}' in the {first.non_finite} network{more}."
    worst = max(faults, key=lambda block: block.own_error)
    if worst.own_error > FAR_WORSE * first.own_error:
        more += f", most of all at '{worst.name}'"
    return f"Not the same: the difference is more than {number_type} rounding at '{first.name}'{more}."


def _unchecked(bench: "Bench | RecordedBench", blocks: Sequence[Span], ruins: Sequence[Ruin]) -> Iterator[Objection]:
    """Where most layers lie in large blocks, sound blocks prove little."""
    layers = {stage.head for stage in bench.original.stages if stage.linear}
    large = [block for block in blocks if len(layers.intersection(block.nodes)) > MOST_LAYERS]
    hidden = layers.intersection(node for block in large for node in block.nodes)
    if 2 * len(hidden) > len(layers) and (ruins or bench.number_type is INT8):
        few = f"{len(hidden)} of {counted(len(layers), 'layer')} could not be checked one by one"
        reason = f"{few}, so a fault cannot be told from {bench.number_type.name} rounding"
        if ruins:
            yield Objection(Outcome.DIFFERENT, f"it ruins {ruins[0]}, and {reason}", bench.FINER, large[0].nodes)
        else:
            yield Objection(Outcome.CANNOT_TELL, reason, bench.FINER)


def _size(bench: "Bench | RecordedBench", error: float, data: str, ruins: Sequence[Ruin]) -> str:
    whole = {end.original for end in bench.outputs} == {port.name for port in bench.original.network.outputs}
    outputs = "outputs" if whole else "last tensors that both have"
    if not math.isfinite(error):
        return f"On {data}, the {outputs} hold NaN or infinity, or differ in shape."
    if not error:
        return f"The {outputs} are identical on {data}."
    size = f"The {outputs} differ by {error:.1e} (relative L2) on {data}"
    if ruins and ruins[0].group:
        return f"{size}, and that part by {ruins[0].group.error:.1e}."
    saturated = any(end.probabilities for end in bench.outputs) and bench.worst_slice <= FAINT * bench.number_type.floor
    if error > bench.number_type.ruin and not ruins and saturated:
        return f"{size}. That is large only because they are next to zero on this data."
    return f"{size}{worst_group(bench, error)}."


def _cost(bench: "Bench | RecordedBench", error: float, data: str, accuracy: Accuracy | None) -> str:
    worst = max(bench.outputs, key=lambda end: bench.drift[end].overall)
    if worst.labels:
        return f"{percent(error**2)} of the values of '{worst.original}' change on {data}."
    size = f"The outputs differ by {percent(error)} (relative L2) on {data}{worst_group(bench, error)}."
    if accuracy and accuracy.flips:
        return f"{size} The top class changes for {accuracy.flips:,} of them."
    return size
