"""The sizes that a layer computes from its inputs' shapes, as in "0w,*(1h,2),-1"."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence

from foldviz.formats.lowering import Unsupported
from foldviz.formats.lowering.errors import NEEDS_SIZE
from foldviz.graph import Shape

_FUNCTIONS: dict[str, Callable[..., float]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_FUNCTIONS |= {"/": operator.truediv, "//": operator.floordiv, "max": max, "min": min, "neg": operator.neg}
_FUNCTIONS |= {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}


def sizes(expression: str, shapes: Sequence[Shape]) -> list[int]:
    return [int(size) for size in _listed(iter(re.findall(r"[^(),]+\(?|\)", expression)), shapes)]


def _listed(tokens: Iterator[str], shapes: Sequence[Shape]) -> Iterator[float]:
    for token in tokens:
        if token == ")":
            return
        if token.endswith("("):
            yield _FUNCTIONS[token[:-1]](*_listed(tokens, shapes))
        elif token[-1] in "whdcn":
            batch, *shape = shapes[int(token[:-1])]
            axes = dict(zip("whdc" if len(shape) == 4 else "whc", shape[::-1], strict=False)) | {"n": batch}
            if not isinstance(size := axes.get(token[-1], 1), int):
                raise Unsupported(NEEDS_SIZE)
            yield size
        else:
            yield float(token)
