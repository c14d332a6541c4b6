"""From a fault to its finding: its names, its sentences, its worst channels and what it costs at the outputs."""

import math

import numpy as np

from foldviz.diagnosis.faults import Fault, Words
from foldviz.diagnosis.findings import Finding
from foldviz.diagnosis.repair import repaired
from foldviz.drift import Block, Measurement, ModelPair
from foldviz.errors import FoldvizError
from foldviz.graph import OPAQUE
from foldviz.text import listed

WORST_CHANNELS = 5


def finding_of(result: Measurement, fault: Fault, faults: list[Fault], error: float | None) -> Finding:
    """`error` is the output error with all the `faults`, or None where the converted network cannot be edited."""
    models, block = result.models, fault.blocks[0]
    names = {node.name for seen in fault.observations for node in seen.nodes}
    return Finding(
        fault.cause,
        result.layer(block.output.original).name,
        tuple(sorted(names, key=models.original.position.__getitem__)) or (block.name,),
        tuple(dict.fromkeys(node.name for each in fault.blocks for node in each.shown_nodes)),
        _worst_channels(block),
        *_with_kernels(fault.observations[0].describe(fault), block),
        fault.parameters,
        None if error is None else (error, _error_without(models, fault, faults)),
        models.samples,
        fault.observations[0].contrast,
    )


def _with_kernels(words: Words, block: Block) -> Words:
    """Where a device runtime computes a layer otherwise than its file defines it, the file may be right."""
    nodes = [node for node in block.shown_nodes if node in block.models.unconfirmed]
    if not nodes or any(node.domain == OPAQUE for node in nodes):
        return words
    layers = listed(dict.fromkeys(node.title for node in nodes))
    kernel = f"The runtime's own kernel does not compute {layers} as foldviz reads the file: try another version of it."
    return words._replace(fix=f"{words.fix} {kernel}")


def _worst_channels(block: Block) -> tuple[int, ...]:
    """Those that carry most of the error."""
    errors = block.own.dd
    if not block.exceeds_rounding():  # the error lies in small channels
        errors = block.own.error**2
    if len(errors) < 2 or (errors == math.inf).all():
        return ()
    worst = np.argsort(-errors, kind="stable")[:WORST_CHANNELS]
    return tuple(int(channel) for channel in worst if errors[channel] >= 1e-4 * errors.max() and errors[channel])


def _error_without(models: ModelPair, fault: Fault, faults: list[Fault]) -> float:
    try:
        return models.output_error(repaired(models, [fault], [other for other in faults if other is not fault]))
    except FoldvizError:
        return math.inf
