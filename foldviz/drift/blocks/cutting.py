"""Cutting two models into blocks at their boundaries."""

from collections.abc import Sequence

from foldviz.drift.blocks.block import Block, Side
from foldviz.drift.blocks.recorded_block import RecordedBlock
from foldviz.drift.matching import Boundary
from foldviz.drift.measuring import ModelPair


def cut(models: ModelPair) -> list[Block]:
    """The blocks between the boundaries at which both networks hold the same values."""
    return blocks_between(models, [boundary for boundary in models.boundaries if boundary.map is None])


def blocks_between(models: ModelPair, boundaries: Sequence[Boundary]) -> list[Block]:
    original, converted = models.original, models.converted
    stops = (*(boundary for boundary in boundaries if boundary.dtype is not None), *models.inputs)
    unread = {port.name: Boundary(port.name, "") for port in original.network.inputs}
    these = unread | {original.first_copy.get(b.original, b.original): b for b in stops}
    those = {converted.first_copy.get(b.converted, b.converted): b for b in stops}
    those |= {b.inner.converted: b.inner for b in boundaries if b.inner}
    blocks = []
    for end in boundaries:
        own = {name: b for name, b in those.items() if b is not end.inner} if end.inner else those
        twin = Side(converted, end.converted, own)
        kind = Block if models.twin.can_run and models.unconfirmed.isdisjoint(twin.nodes) else RecordedBlock
        blocks.append(kind(models, end, Side(original, end.original, these), twin))
    return blocks
