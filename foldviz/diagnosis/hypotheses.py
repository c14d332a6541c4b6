"""A hypothesis: one mistake of the catalogue, at one place, with its parameters."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from foldviz.graph import Node
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.patch import Patch

_RANK = {mistake: rank for rank, mistake in enumerate(CATALOGUE.values())}


class Hypothesis(NamedTuple):
    mistake: Mistake
    site: Node
    parameters: Mapping[str, Any]


Hypotheses = tuple[Hypothesis, ...]


def patch_of(block_index: BlockIndex, hypotheses: Iterable[Hypothesis]) -> Patch:
    """In the catalogue's order, a BatchNorm's numbers go wrong before they are folded wrongly."""
    patch = Patch(block_index)
    with np.errstate(all="ignore"):
        for hypothesis in sorted(hypotheses, key=lambda hypothesis: _RANK.get(hypothesis.mistake, -1)):
            hypothesis.mistake.make(patch, hypothesis.site, **hypothesis.parameters)
    return patch
