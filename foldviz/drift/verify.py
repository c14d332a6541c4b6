"""Checking a fold by running it, before it is written."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldviz.drift import compare
from foldviz.errors import CannotRun, FoldvizError
from foldviz.folding.linear import LINEAR_OPS, Linear
from foldviz.graph import Network, Node, Port, Shape
from foldviz.graph.tensor import float_range
from foldviz.progress import track
from foldviz.runtime import Session, random_feeds
from foldviz.text import counted

GUESSED_SIZE = 16


@dataclass(frozen=True)
class Check:
    passed: bool
    whole: bool  # whether the networks ran from end to end
    error: float
    text: str


def verify(original: Network, folded: Network, inputs: Any = None) -> Check:
    """Compare the whole networks. Blocks that this cannot reach are run alone, on random values."""
    original.piece(()).require_complete("checked")
    blocks = list(_changed_blocks(original, folded))
    try:
        if inputs is None:
            _require_random_inputs(original)
        verdict = compare(original, folded, inputs).verdict
    except CannotRun as error:
        alone = _check_alone(blocks)
        return replace(alone, text=f"The network cannot run whole, so {alone.text} ({error})")
    whole = Check(verdict.same, True, verdict.output_error, str(verdict))
    # One input takes only one branch of an If.
    if whole.passed and (inner := [pair for pair in blocks if original.producers[pair[0].outputs[0].name].scope]):
        alone = _check_alone(inner)
        return replace(whole, passed=alone.passed, text=f"{whole.text} Inside its subgraphs, {alone.text}")
    return whole


def _require_random_inputs(network: Network) -> None:
    try:
        random_feeds(network)
    except FoldvizError as error:
        raise CannotRun(str(error)) from error


def _check_alone(blocks: list[tuple[Network, Network]]) -> Check:
    worst = 0.0
    for before, after in track(blocks, "Checking blocks", len(blocks)):
        feeds, name = random_feeds(before), before.outputs[0].name
        expected, actual = (Session(block).run(feeds)[name] for block in (before, after))
        difference = np.linalg.norm((actual.astype(np.float64) - expected).ravel())
        error = float(difference / (np.linalg.norm(expected.astype(np.float64).ravel()) or 1))
        # Rounding costs a block far fewer than two fifths of its digits.
        if not error <= float_range(expected.dtype).epsilon ** 0.6:
            return Check(
                False, False, error, f"the block that ends in {name!r} was run alone, and is off by {error:.1e}."
            )
        worst = max(worst, error)
    count = counted(len(blocks), "block")
    return Check(True, False, worst, f"each changed block ran alone on random values: {count}, within {worst:.1e}.")


def _changed_blocks(original: Network, folded: Network) -> Iterator[tuple[Network, Network]]:
    """A tensor that kept its name kept its value, so the blocks lie between such tensors."""
    shared = original.producers.keys() & folded.producers.keys()
    order = {side: {node.name: index for index, node in enumerate(side.nodes)} for side in (original, folded)}
    constants = set(original.weights)
    for node in original.nodes:
        if constants.issuperset(filter(None, node.inputs)) and not node.bodies:
            constants.update(node.outputs)
    borders = shared - constants

    def block(network: Network, end: str) -> Network:
        found, names = {}, [end]
        for name in names:
            if (
                (node := network.producers.get(name))
                and node.name not in found
                and (name == end or name not in borders)
            ):
                found[node.name] = replace(node, scope="")
                names += node.inputs
        nodes = tuple(found[name] for name in sorted(found, key=order[network].__getitem__))
        weights = {name: network.weights[name] for name in names if name in network.weights}
        written = {"", *weights, *(name for node in nodes for name in node.outputs)}
        inputs = tuple(_port(original, name, nodes) for name in dict.fromkeys(names) if name not in written)
        return network.derive(nodes=nodes, inputs=inputs, outputs=(Port.of(end),), weights=weights, overridable=())

    for name, new in folded.producers.items():
        if name in borders and not new.is_op("Shape", "Size") and new.inputs != original.producers[name].inputs:
            before = block(original, name)
            yield before, block(folded, name)


def _port(network: Network, tensor: str, nodes: tuple[Node, ...]) -> Port:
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
        kernel = next((layer for layer in layers if layer.node is reader), layers[0]).kernel
        guess = (2, kernel.inputs, *(max(GUESSED_SIZE, 2 * size) for size in kernel.shape[2:]))
    if reader.is_op("BatchNormalization"):
        guess = (2, *(network.shapes.shape(reader.inputs[1]) or ()), *guess[2:])
    shape = guess if known.shape is None else known.shape
    if len(shape) == len(guess):
        shape = tuple(size if isinstance(size, int) else other for size, other in zip(shape, guess, strict=True))
    return Port.of(tensor, known.dtype or (parameter.dtype if parameter else np.float32), shape)
