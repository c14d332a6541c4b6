"""What is wrong or unknown about a recording, beyond its blocks: it may lack outputs, and declares no number type."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.matching import Boundary
from foldviz.drift.measuring import ModelPair, is_finite, numbers, relative_error
from foldviz.graph import Array
from foldviz.runtime.backends.recording import Replay
from foldviz.runtime.tolerances import FLOAT16, FLOAT32, MARGIN
from foldviz.text import listed, shape_text

Arrays = Mapping[str, Array]
Doubt = tuple[Outcome, str, str]  # an objection without its place
CLOSE = 0.05  # the relative error within which an array is taken for a function of another
UNDECLARED_ROUNDING = Objection(
    Outcome.CANNOT_TELL,
    "most layers are off by as much as float16 weights or TF32 would cause, which a recording cannot declare",
    "If the device had those, say so with number_type= (--number-type). If not, give float32 there.",
)


def undeclared_rounding(models: ModelPair, blocks: Sequence[Block]) -> list[Block]:
    """The blocks that float16 weights or TF32 on a device explain, if most layers show that. A file declares those."""
    if models.twin.can_run or models.number_type is not FLOAT32 or models.is_stated:
        return []
    layers = {stage.head for stage in models.original.stages if stage.linear}
    weighted = [block for block in blocks if not layers.isdisjoint(block.nodes)]
    within = [block for block in blocks if block.deviates and _could_be_float16(block)]
    showing = sum(block in weighted and block.own_error > FLOAT32.accumulated / 4 for block in within)
    return within if 2 * showing > len(weighted) else []


def _could_be_float16(block: Block) -> bool:
    groups = block.groups(block.run_converted()).groups()
    within = block.own_error <= FLOAT16.floor + MARGIN * FLOAT16.step * block.expected
    return within and all(group.error < FLOAT16.collapse_limit for group in groups)


def recording_objections(models: ModelPair, replay: Replay) -> Iterator[Objection]:
    others = {name: replay.arrays[name] for name in unpaired_arrays(models, replay)}
    if broken := [repr(name) for name in others if name in replay.pieces and not is_finite(others[name])]:
        reason = f"the recorded {listed(broken)} holds NaN or infinity"
        yield Objection(Outcome.DIFFERENT, reason, "Look for an overflow or a division by zero on the device.")
    ends, network = {end.original: end for end in models.outputs}, models.original.network
    for name in (port.name for port in network.outputs):
        if name in ends:
            doubts = _paired(replay, ends[name], others)
        else:
            doubts = _unpaired(models, replay, name, others if name in models.original.stage_of else replay.arrays)
        writer = network.producers.get(name)
        yield from (Objection(*doubt, (writer,) if writer else ()) for doubt in doubts)


def unpaired_arrays(models: ModelPair, replay: Replay) -> list[str]:
    paired = {boundary.converted for boundary in (*models.boundaries, *models.inputs)}
    return [name for name in replay.arrays if name not in paired]


def _unpaired(models: ModelPair, replay: Replay, name: str, arrays: Arrays) -> Iterator[Doubt]:
    """An output that no input value reaches, such as anchors, is recorded once, or once for each run."""
    value, tolerance = np.atleast_1d(models.originals[name][0]), models.number_type.accumulated
    candidates = [arrays[name]] if name in arrays else arrays.values()
    forms = (value, np.concatenate([value] * len(replay.batches))) if name not in models.original.stage_of else ()
    if any(relative_error(form, np.atleast_1d(array)) <= tolerance for form in forms for array in candidates):
        return
    if name not in arrays:
        yield Outcome.CANNOT_TELL, f"no recorded tensor is the output {name!r}", f"Record it under the name {name!r}."
        return
    shapes = f"is {shape_text(arrays[name].shape)}, but one run gives {shape_text(value.shape)}"
    problem = "holds other values" if arrays[name].shape in (form.shape for form in forms) else shapes
    yield Outcome.DIFFERENT, f"the recorded {name!r} {problem}", "Check the last layers of the converted model."


def _paired(replay: Replay, end: Boundary, others: Arrays) -> Iterator[Doubt]:
    name, own = end.original, replay.arrays[end.converted]
    lacks_batch_axis = len(replay.batches) == 1 and end.shape == (1, *own.shape)
    if end.order != tuple(range(len(end.shape))) or (end.shapes and end.shape and not lacks_batch_axis):
        reason = f"the recorded {end.converted!r} has another shape or order of axes than the output {name!r}"
        remedy = "If the model delivers it so, its readers must expect that. Record it in the original's layout."
        yield Outcome.CANNOT_TELL, reason, remedy
    last = list(replay.arrays)[-1]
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
    return any(relative_error(y, array) < CLOSE for y in (1 / (1 + np.exp(-x)), *logs, *map(np.exp, logs)))
