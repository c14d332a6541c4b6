"""Judging the outputs as they are delivered: as a whole, and each group of values on its own scale."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldviz.drift.boundaries import Boundary
from foldviz.drift.groups import Group, GroupErrors
from foldviz.drift.rounding import FAINT, FLOAT32, INT8, SATURATED_STEP, NumberType, number_type
from foldviz.drift.sums import Sums

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench
    from foldviz.drift.recorded import RecordedBench

WIPED_OUT = 0.7  # the error of a single channel of which little is left; in int8, weak ones are noisy by nature
UNSTABLE = 0.1  # of a group's error is caused, at least, by the original's own rounding where its true value is zero


class Ruin(NamedTuple):
    output: Boundary
    group: Group | None  # None for the whole

    def __str__(self) -> str:
        return f"{self.group} of '{self.output.original}'" if self.group else "the outputs"


def ruined_groups(errors: GroupErrors, channel_axis: int, kind: NumberType) -> Iterator[Group]:
    yield from (group for group in errors.groups() if group.error > kind.ruin)
    if (channel := errors.worst_channel(channel_axis)) and channel.error > WIPED_OUT:
        yield channel


def ruined_outputs(bench: "Bench | RecordedBench") -> Iterator[Ruin]:
    """Those whose error is past what any use of their number type can accept."""
    kind = bench.number_type
    for end in bench.outputs:
        sums, errors = bench.drift[end], bench.groups[end]
        # Where a sigmoid gives next to 0 throughout, its last digit is all that there is.
        faint = errors.probabilities and sums.largest.max() <= 2 * SATURATED_STEP
        # For labels, the limit is on the share that differs.
        if (sums.overall**2 if end.labels else sums.overall) > kind.ruin and not faint:
            yield Ruin(end, None)
        else:
            groups = ruined_groups(errors, end.axis, kind)
            yield from (Ruin(end, group) for group in groups if not _is_unstable(bench, end, group))


def hides_error(bench: "Bench | RecordedBench") -> bool:
    """Whether part of an output is wrong, so that blocks have to be judged part by part too."""
    kind = bench.number_type
    if kind is not INT8:
        return bench.worst_slice > FAINT * kind.floor
    sound = (end for end in bench.groups if bench.drift[end].overall <= kind.ruin)
    return any(next(ruined_groups(bench.groups[end], end.axis, kind), None) for end in sound)


def batch_error(drift: Mapping[Boundary, Sums], groups: Mapping[Boundary, GroupErrors], kind: NumberType) -> float:
    """A figure by which to find the batch that is most worth trying again."""
    if any(sums.overall == np.inf for sums in drift.values()):
        return np.inf
    if kind is INT8:  # single slices are mostly noise
        parts = [group.error for errors in groups.values() for group in errors.groups()]
    else:
        parts = [errors.worst for errors in groups.values()]
    # A batch with -inf shows where that starts.
    return max([*parts, *(drift[end].overall + kind.floor * bool(errors.infinite) for end, errors in groups.items())])


def worst_group(bench: "Bench | RecordedBench", error: float) -> str:
    """A clause to append, if some group of an output is much further off than the whole."""
    groups = [
        (group, end)
        for end, errors in bench.groups.items()
        for group in (*errors.groups(), errors.worst_channel(end.axis))
        if group and group.error > max(3 * error, FAINT * FLOAT32.floor)
    ]
    if not groups:
        return ""
    group, end = max(groups, key=lambda each: each[0].error)
    return f", and {Ruin(end, group)} by {group.error:.1e}"


def _is_unstable(bench: "Bench | RecordedBench", end: Boundary, group: Group) -> bool:
    """Whether the original's own rounding is all that these values hold, as where terms cancel."""
    if number_type(bench.original.network).is_coarse:
        return False
    own = bench.originals[end.original][0], bench.originals.perturbed([end.original], weights=True)[end.original]
    errors = GroupErrors.of(*own, 1, end.probabilities, FLOAT32)
    if group.axis not in errors.axes or group.indices.max() >= len(errors.axes[group.axis].xx):
        return False
    return errors.group(group.axis, group.indices).error > UNSTABLE * group.error
