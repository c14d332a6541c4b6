"""Judging the outputs as they are delivered: as a whole, and each group of values on its own scale."""

from collections.abc import Iterator
from typing import NamedTuple

from foldviz.drift.matching.boundaries import Boundary
from foldviz.drift.measuring.groups import Group, GroupErrors
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.runtime.tolerances import FLOAT32, SATURATED_STEP, UNSTABLE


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
    own = models.originals[end.original][0], models.originals.perturbed([end.original], weights=True)[end.original]
    errors = GroupErrors.of(*own, 1, end.probabilities, FLOAT32)
    if group.axis not in errors.axes or group.indices.max() >= len(errors.axes[group.axis].xx):
        return False
    return errors.group(group.axis, group.indices).error > UNSTABLE * group.error
