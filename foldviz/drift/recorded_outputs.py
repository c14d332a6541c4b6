"""Whether a recording holds each output of the original, as it is delivered."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from foldviz.drift.boundaries import Boundary
from foldviz.drift.outcomes import Objection, Outcome
from foldviz.drift.rounding import FAINT
from foldviz.drift.sums import Sums, numbers
from foldviz.graph import Array
from foldviz.text import shape_text

if TYPE_CHECKING:
    from foldviz.drift.recorded import RecordedBench

Arrays = Mapping[str, Array]
Doubt = tuple[Outcome, str, str]  # an objection without its place
CLOSE = 0.05  # the relative error within which an array is taken for a function of another


def output_objections(bench: "RecordedBench", others: Arrays) -> Iterator[Objection]:
    """`others` are the recorded arrays without a partner."""
    ends, network = {end.original: end for end in bench.outputs}, bench.original.network
    for name in (port.name for port in network.outputs):
        if name in ends:
            doubts = _paired(bench, ends[name], others)
        else:
            doubts = _unpaired(bench, name, others if name in bench.original.stage_of else bench.twin.arrays)
        writer = network.producers.get(name)
        yield from (Objection(*doubt, (writer,) if writer else ()) for doubt in doubts)


def _unpaired(bench: "RecordedBench", name: str, arrays: Arrays) -> Iterator[Doubt]:
    """An output that no input value reaches, such as anchors, is recorded once, or once for each run."""
    value, tolerance = np.atleast_1d(bench.originals[name][0]), FAINT * bench.number_type.floor
    candidates = [arrays[name]] if name in arrays else arrays.values()
    forms = (value, np.concatenate([value] * len(bench.feeds))) if name not in bench.original.stage_of else ()
    if any(Sums.of(form, np.atleast_1d(array), None).overall <= tolerance for form in forms for array in candidates):
        return
    if name not in arrays:
        yield Outcome.CANNOT_TELL, f"no recorded tensor is the output {name!r}", f"Record it under the name {name!r}."
        return
    shapes = f"is {shape_text(arrays[name].shape)}, but one run gives {shape_text(value.shape)}"
    problem = "holds other values" if arrays[name].shape in (form.shape for form in forms) else shapes
    yield Outcome.DIFFERENT, f"the recorded {name!r} {problem}", "Check the last layers of the converted model."


def _paired(bench: "RecordedBench", end: Boundary, others: Arrays) -> Iterator[Doubt]:
    name, own = end.original, bench.twin.arrays[end.converted]
    lacks_batch_axis = len(bench.feeds) == 1 and end.shape == (1, *own.shape)
    if end.order != tuple(range(len(end.shape))) or (end.shapes and end.shape and not lacks_batch_axis):
        reason = f"the recorded {end.converted!r} has another shape or order of axes than the output {name!r}"
        remedy = "If the model delivers it so, its readers must expect that. Record it in the original's layout."
        yield Outcome.CANNOT_TELL, reason, remedy
    last = list(bench.twin.arrays)[-1]
    for other, array in others.items():
        differs = array.size == own.size and not np.array_equal(array.ravel(), own.ravel())
        if differs and (other == last or _is_activation_of(array.reshape(own.shape), own)):
            reason = f"the recorded {other!r} may be the real output, and the original has no such tensor"
            yield Outcome.CANNOT_TELL, reason, f"If it is, pin it with pairs={{{name!r}: {other!r}}}. If not, omit it."


@np.errstate(all="ignore")
def _is_activation_of(array: Array, output: Array) -> bool:
    """Whether it is the output's sigmoid, or its softmax or log-softmax along some axis."""
    x = numbers(output).astype(np.float64)
    logs = [x - np.logaddexp.reduce(x, axis, keepdims=True) for axis in range(x.ndim) if x.shape[axis] > 1]
    return any(Sums.of(y, array, None).overall < CLOSE for y in (1 / (1 + np.exp(-x)), *logs, *map(np.exp, logs)))
