"""TensorFlow spells a dilated convolution as SPACE_TO_BATCH_ND, a plain convolution and BATCH_TO_SPACE_ND.

Its converter does not always join the three again.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldviz.formats.deployed import Operator
from foldviz.formats.lowering import Value
from foldviz.formats.lowering.errors import MALFORMED

_PLAIN = {"padding": 1, "strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}


def with_dilations(
    operators: Sequence[Operator], outputs: Sequence[int], constants: Mapping[Any, Value]
) -> list[Operator]:
    """The operators, with one convolution in the place of each such three."""
    readers: dict[Hashable, list[Operator]] = defaultdict(list)
    for op in operators:
        for key in op.inputs:
            readers[key].append(op)

    def only_reader(op: Operator, *kinds: str) -> Operator | None:
        found = [reader for key in op.outputs if key not in outputs for reader in readers[key]]
        return found[0] if len(found) == 1 and found[0].kind in kinds else None

    replaced: dict[Operator, Operator | None] = {}
    for first in (op for op in operators if op.kind == "SPACE_TO_BATCH_ND"):
        conv = only_reader(first, "CONV_2D", "DEPTHWISE_CONV_2D")
        last = conv and only_reader(conv, "BATCH_TO_SPACE_ND")
        if conv and last and (joined := _joined(first, conv, last, constants)):
            replaced |= {first: None, conv: None, last: joined}
    return [new for op in operators if (new := replaced.get(op, op))]


def _joined(first: Operator, conv: Operator, last: Operator, constants: Mapping[Any, Value]) -> Operator | None:
    """The block is the dilation. What the last operator crops need not have been padded."""
    try:
        keys = (*first.inputs[1:], *last.inputs[1:])
        block, padded, same_block, cropped = (tensor.array() for key in keys if (tensor := constants[key].constant))
        (height, width), pads = block.tolist(), (padded - cropped).reshape(2, 2)
    except MALFORMED:  # they are computed as it runs, or are not for two axes
        return None
    if not np.array_equal(block, same_block) or pads.min() < 0 or not _PLAIN.items() <= conv.options.items():
        return None
    options = {**conv.options, "dilationHFactor": height, "dilationWFactor": width, "pads": pads.T.ravel().tolist()}
    return replace(conv, inputs=[first.inputs[0], *conv.inputs[1:]], outputs=last.outputs, options=options)
