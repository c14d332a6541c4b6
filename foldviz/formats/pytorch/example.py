"""An example for exporting a module, taken from the data that it is to be compared on."""

import inspect
from collections.abc import Iterable, Mapping
from itertools import chain
from os import PathLike
from typing import Any

from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.runtime.data.dataset import LABEL_KEYS, Data
from foldviz.runtime.data.feeds import read_arrays
from foldviz.runtime.data.images import Images
from foldviz.runtime.sessions.torch_call import unwrapped

ROWS, MOST_ROWS = 2, 4  # one row would be lost to a `squeeze`; a few may be the channels of a single sample


def example_from(module: Any, inputs: Any, twin: Graph | None) -> tuple[Any, Any]:
    """The example, and the inputs to go on with, since an iterator has lost its first batch.

    `twin` is the other side of the comparison, if it has a graph. It tells the sizes that the data does not.
    """
    first = inputs
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | list | tuple | Mapping) and not _is_array(inputs):
        batches = iter(inputs)
        if (first := next(batches, None)) is None:
            raise FoldvizError("The inputs hold no sample. If they are an iterator, it may be used up.")
        inputs = chain([first], batches)
    while isinstance(first, list | tuple) and first and not _is_array(first[0]):
        first = first[0]
    if twin and (first is None or isinstance(first, Images | str | PathLike)):
        first = list(Data(twin, first).first(ROWS).values())
    elif isinstance(first, str | PathLike):
        first = read_arrays(first, mapped=True)
    parameters = inspect.signature(unwrapped(module).forward).parameters
    if isinstance(first, Mapping):
        named = {name: x for name, x in first.items() if name in parameters or name not in LABEL_KEYS}
        if len(named) > 1 or named.keys() <= parameters.keys():
            return dict(zip(named, _cut(list(named.values()), twin), strict=True)), inputs
        first = list(named.values())
    required = sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters.values())
    count = max(len(twin.inputs) if twin else required, 1)  # what follows them is labels, or the next batch
    arguments = list(first[:count]) if isinstance(first, list | tuple) else [first]
    if not arguments or not all(map(_is_array, arguments)):
        raise FoldvizError(
            f"{type(module).__name__} does not state the shapes of its inputs. Give tensors or a DataLoader as inputs."
        )
    return tuple(_cut(arguments, twin)), inputs


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "ndim")


def _cut(arguments: list[Any], twin: Graph | None) -> list[Any]:
    """A few rows: as many as the twin takes, if it fixes that."""
    shapes = [x.shape for x in arguments if _is_array(x) and x.ndim]
    wanted = next((port.shape for port in twin.inputs if port.shape), None) if twin else None
    if wanted and len(shapes) == len(arguments) == 1 and len(shapes[0]) == len(wanted) - 1:
        return [arguments[0][None]]
    rows, fixed = shapes[0][0] if shapes else 0, wanted[0] if wanted and isinstance(wanted[0], int) else None
    if not fixed and rows <= MOST_ROWS:
        return arguments
    return [x[: fixed or ROWS] if _is_array(x) and x.shape[:1] == (rows,) else x for x in arguments]
