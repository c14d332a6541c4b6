"""Judging the outputs as they are delivered: whether all are there, as a whole, and each group on its own scale."""

from collections.abc import Iterator
from typing import NamedTuple

from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.matching import Boundary
from foldviz.drift.measuring import Group, GroupErrors, ModelPair
from foldviz.runtime.tolerances import FLOAT32, SATURATED_STEP, UNSTABLE
from foldviz.text import listed


class Collapse(NamedTuple):
    output: Boundary
    group: Group | None  # None for the whole

    def __str__(self) -> str:
        return f"{self.group} of '{self.output.original}'" if self.group else "the outputs"


def collapsed_outputs(models: ModelPair) -> Iterator[Collapse]:
    """Those whose error is past what any use of their number type can accept."""
    kind = models.number_type
    for end in models.outputs:
        sums, errors = models.drift[end], models.groups[end]
        # Where a sigmoid gives next to 0 throughout, its last digit is all that there is.
        faint = errors.probabilities and sums.largest.max() <= 2 * SATURATED_STEP
        # For labels, the limit is on the share that differs.
        if (sums.overall**2 if end.labels else sums.overall) > kind.collapse_limit and not faint:
            yield Collapse(end, None)
        else:
            groups = errors.collapsed(end.axis, kind)
            yield from (Collapse(end, group) for group in groups if not _is_unstable(models, end, group))


def worst_group(models: ModelPair, error: float) -> str:
    """A clause to append, if some group of an output is much further off than the whole."""
    groups = [
        (group, end)
        for end, errors in models.groups.items()
        for group in (*errors.groups(), errors.worst_channel(end.axis))
        if group and group.error > max(3 * error, FLOAT32.accumulated)
    ]
    if not groups:
        return ""
    group, end = max(groups, key=lambda each: each[0].error)
    return f", and {Collapse(end, group)} by {group.error:.1e}"


def _is_unstable(models: ModelPair, end: Boundary, group: Group) -> bool:
    """Whether the original's own rounding is all that these values hold, as where terms cancel."""
    if models.originals.backend.number_type.is_coarse:
        return False
    own = models.originals[end.original][0], models.originals.perturbed(weights=True)[end.original][0]
    errors = GroupErrors.of(*own, 1, end.probabilities, FLOAT32)
    if group.axis not in errors.axes or group.indices.max() >= len(errors.axes[group.axis].xx):
        return False
    return errors.group(group.axis, group.indices).error > UNSTABLE * group.error


def graph_objections(models: ModelPair) -> Iterator[Objection]:
    """What is wrong or unknown about a converted graph's outputs, beyond its blocks."""
    (missing, extra), producers = models.matching.unpaired_outputs(), models.original.network.producers
    for name in missing:
        remedy = "Export it with all its outputs, or pin the pair with pairs=."
        nodes = (producers[name],) if name in producers else ()
        yield Objection(Outcome.DIFFERENT, f"the converted network lacks the output {name!r}", remedy, nodes)
    if failure := models.batching.failure:
        reason = f"the converted network fails on a batch that the original takes ({failure.rstrip('.')})"
        remedy = "Look for a Reshape with a fixed batch size, and export with an open one or declare the fixed one."
        yield Objection(Outcome.DIFFERENT, reason, remedy)
    collapsed = models.delivered and any(collapsed_outputs(models))
    if collapsed and (error := models.output_error()) <= models.number_type.collapse_limit:
        reason = (
            "ONNX Runtime's integer kernels ruin the outputs on this processor, where the operators as ONNX "
            f"defines them give an error of {error:.1e}"
        )
        remedy = "On x86 without VNNI, sums of uint8 times int8 saturate. Quantise the activations to int8."
        yield Objection(Outcome.DIFFERENT, reason, remedy)
    if extra:
        reason = f"the converted network's output {listed(map(repr, extra))} has no partner in the original"
        remedy = "Remove it, or pin it to the original's tensor with pairs= (--pair)."
        yield Objection(Outcome.CANNOT_TELL, reason, remedy)
