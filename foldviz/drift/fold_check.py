"""Checking a fold by running it, before it is written."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.blocks.cutting import blocks_between
from foldviz.drift.judge.outcomes import Outcome
from foldviz.drift.judge.verdict import Verdict
from foldviz.drift.matching import Boundary, CanonicalGraph, Matching
from foldviz.drift.measuring import Activations, Batching, ModelPair, error_statistics
from foldviz.drift.pipeline import first_batches, measure
from foldviz.drift.result import Measurement
from foldviz.errors import CannotRun, FoldvizError
from foldviz.folding.affine.linear import LINEAR_OPS, Linear
from foldviz.graph import Graph, Node, Port, Shape
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.progress import one_bar, track
from foldviz.runtime.backends.onnx_runtime import OnnxRuntime
from foldviz.runtime.data.random_inputs import random_feeds
from foldviz.runtime.sessions.session import CORES, HALF_THE_CORES
from foldviz.text import counted

GUESSED_SIZE = 16


@dataclass(frozen=True)
class Check:
    passed: bool
    whole: bool  # whether the networks ran from end to end
    error: float
    text: str


@one_bar()
def verify(original: Graph, folded: Graph, inputs: Any = None) -> Check:
    """Run the whole networks, and also each changed block alone.

    The whole can hide a wrong block, in a branch not taken or behind a dead Relu. The blocks alone decide only where
    the original gives nothing to compare with: it cannot run, overflows on these inputs, or draws random numbers.
    """
    original.piece(()).require_complete("checked")
    blocks = list(_changed_blocks(original, folded))
    # The blocks get a second thread. The whole stays on this one, where an interrupt can stop a long pass over data.
    worker = ThreadPoolExecutor(1)
    try:
        pending = worker.map(lambda pair: _error_alone(*pair), blocks)
        verdict = _whole(original, folded, inputs)
        errors = list(track(pending, "Checking blocks", len(blocks)))
    finally:
        worker.shutdown(cancel_futures=True)
    for (block, _), error in zip(blocks, errors, strict=True):
        if error and not error.within_rounding:
            text = f"Run alone, the block that ends in {block.outputs[0].name!r} is off by {error.size:.1e}."
            return Check(False, False, error.size, text)
    worst = max((error.size for error in errors if error), default=0.0)
    ran = sum(error is not None for error in errors)
    alone = f"Run alone on random values, {ran} of {counted(len(blocks), 'changed block')} agree within {worst:.1e}."
    if isinstance(verdict, str):
        # If the original runs against itself, the failure is the folded network's.
        passed = all(errors) and isinstance(_whole(original, original, inputs), str)
        return Check(passed, False, worst, f"The network cannot run whole. {alone} ({verdict})")
    if verdict.outcome is not Outcome.CANNOT_TELL:
        return Check(verdict.same, True, verdict.output_error, f"{verdict} {alone}")
    return Check(all(errors), False, worst, f"{alone} For the whole network: {verdict}")


def _whole(original: Graph, folded: Graph, inputs: Any) -> Verdict | str:
    """The verdict, or why the networks cannot run. One random input is enough, since each block has its own."""
    threads = CORES if inputs is None else 0  # a pass over data soon has the cores to itself
    sides = OnnxRuntime(original, threads=threads), OnnxRuntime(folded, threads=threads)
    try:
        if inputs is None:
            return Measurement.on(first_batches(*sides, None, 1)).verdict
        return Measurement(measure(*sides, inputs)).verdict
    except CannotRun as error:
        return str(error)


class _Error(NamedTuple):
    size: float
    within_rounding: bool


def _error_alone(before: Graph, after: Graph) -> _Error | None:
    """None if the block as it was cannot run, or gives no number to compare with."""
    name, ports = before.outputs[0].name, [port.name for port in after.inputs]
    try:
        originals = Activations(OnnxRuntime(before, threads=HALF_THE_CORES), [random_feeds(before)])
        (expected,) = originals[name]
    except FoldvizError:
        return None
    if not (finite := np.isfinite(expected)).any():
        return None
    matching = Matching(CanonicalGraph(before, spell_out=False), CanonicalGraph(after, spell_out=False))
    matching.inputs = list(zip(ports, ports, strict=True))
    models = ModelPair(matching, originals, OnnxRuntime(after), Batching())
    (block,) = blocks_between(models, [Boundary(name, name, dtype=expected.dtype)])
    kept = ... if finite.all() else finite
    size = error_statistics([expected[kept]], [block.run_converted()[0][kept]]).overall
    return _Error(size, block.is_rounding(size))


def _changed_blocks(original: Graph, folded: Graph) -> Iterator[tuple[Graph, Graph]]:
    """A tensor that kept its name kept its value, so the blocks lie between such tensors."""
    constants = set(original.weights)
    for node in original.nodes:
        if constants.issuperset(filter(None, node.inputs)) and not node.bodies:
            constants.update(node.outputs)
    borders = original.producers.keys() & folded.producers.keys() - constants
    stops = borders | (original.readers.keys() - original.producers.keys() - constants - {""})
    these, those = (CanonicalGraph(side, spell_out=False) for side in (original, folded))

    def block(side: CanonicalGraph, end: str, ports: Iterable[Port] = ()) -> Graph:
        found, starts = side.between(end, stops)
        nodes, given = tuple(node.replaced(scope="") for node in found), {port.name: port for port in ports}
        inputs = (given.get(name) or _port(original, name, nodes) for name in starts)
        return side.network.part(nodes, inputs, [Port.of(end)])

    changed = {name for name, tensor in folded.weights.items() if original.weights.get(name) is not tensor}
    for new in folded.nodes:
        old = original.producers.get(new.outputs[0]) if new.outputs else None
        same = old and (old.op, old.inputs, list(old.attrs.protos)) == (new.op, new.inputs, list(new.attrs.protos))
        if not same or not changed.isdisjoint(name for name in new.inputs if name not in borders):
            changed.update(new.outputs)
    for name, new in folded.producers.items():
        if name in borders and name in changed and not new.is_op("Shape", "Size"):
            before = block(these, name)
            yield before, block(those, name, before.inputs)


def _port(network: Graph, tensor: str, nodes: tuple[Node, ...]) -> Port:
    """A block's input. Where an unknown operator hides its shape, the block's own layers tell enough."""
    known = network.shapes.port(tensor)
    layers = [
        layer
        for node in nodes
        if node.is_op(*LINEAR_OPS) and (weight := network.shapes.shape(node.inputs[1]))
        if (layer := Linear.of(node, tuple(size if isinstance(size, int) else 0 for size in weight)))
    ]
    reader = next(node for node in nodes if tensor in node.inputs)
    parameter = next((network.weights[name] for node in nodes for name in node.inputs if name in network.weights), None)
    guess: Shape = (2, GUESSED_SIZE)
    if layers:
        first = next((layer for layer in layers if layer.node is reader), layers[0])
        reach = 2 * max(first.node.attrs.get("dilations", [1]))
        guess = (2, first.kernel.inputs, *(max(GUESSED_SIZE, reach * size) for size in first.kernel.shape[2:]))
        guess = guess[::-1] if first.node.attrs.get("transA") else guess
    if reader.is_op("BatchNormalization"):
        guess = (2, *(network.shapes.shape(reader.inputs[1]) or ()), *guess[2:])
    shape = guess if known.shape is None else known.shape
    if _is_plain_convolution(network, nodes):  # a small image shows all that a large one would
        shape = (*shape[:2], *(size if isinstance(size, int) and size < GUESSED_SIZE else None for size in shape[2:]))
    if len(shape) == len(guess):
        shape = tuple(size if isinstance(size, int) else other for size, other in zip(shape, guess, strict=True))
    return Port.of(tensor, known.dtype or (parameter.dtype if parameter else np.float32), shape)


def _is_plain_convolution(network: Graph, nodes: tuple[Node, ...]) -> bool:
    """Whether it is one Conv with maps per channel, and so does the same at any size of image."""
    layers = [node for node in nodes if node.op not in ("BatchNormalization", *ARITHMETIC)]
    if [node.op for node in layers] != ["Conv"] or "auto_pad" in layers[0].attrs:
        return False
    spatial_axes = len(network.shapes.shape(layers[0].inputs[1]) or ()) - 2
    operands = (network.weights.get(name) for node in nodes if node.op in ARITHMETIC for name in node.inputs)
    return spatial_axes > 0 and all(set(operand.shape[-spatial_axes:]) <= {1} for operand in operands if operand)
