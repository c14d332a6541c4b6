"""Every block is converted correctly, but the declared rounding ruins the outputs."""

from collections.abc import Sequence

import numpy as np

from foldviz.diagnosis.causes.rounded_weights import range_spread
from foldviz.diagnosis.faults import Fault, Observation, Words, joined
from foldviz.drift import Block, LinearPair
from foldviz.text import listed

COLLAPSE = "rounding-collapse"
NAMED_SHARE = 0.6  # it names the blocks that together have this share of all squared own errors


class Collapsed(Observation):
    def describe(self, fault: Fault) -> Words:
        blocks, kind = fault.blocks, fault.blocks[0].number_type.name  # the costliest block comes first
        costs = listed((f"'{block.name}' ({block.own_error:.1e})" for block in blocks), 5)
        pairs = [(block, pair) for block in blocks for pair in block.linear if _is_folded_with_one_scale(block, pair)]
        explanation = f"No block is converted wrongly, but {kind} rounding alone ruins the outputs."
        fix = "The comparison's `sensitivity` lists the tensors whose rounding costs most."  # unless remedies are tried
        if pairs:
            explanation += " Each weight has one scale for all its channels, and folding has spread their ranges apart."
        spreads = (range_spread(*each) for each in pairs[:3])
        return Words(explanation, joined(f"It costs most in {costs}.", *spreads), fix)


def collapse(ranking: Sequence[Block]) -> Fault:
    shares = np.cumsum([block.own_error**2 for block in ranking])
    blocks = list(ranking[: int(np.searchsorted(shares, NAMED_SHARE * shares[-1])) + 1])
    return Fault([Collapsed(COLLAPSE, block, block.nodes) for block in blocks], blocks=blocks)


def _is_folded_with_one_scale(block: Block, pair: LinearPair) -> bool:
    side = block.models.converted
    if any(node.is_op("BatchNormalization") for node in block.converted_nodes):  # no fold has spread its ranges
        return False
    node = side.network.producers.get(pair.converted.weight)
    return bool(node and node.op == "DequantizeLinear" and (scale := side.constant(node.inputs[1])) and scale.size == 1)
