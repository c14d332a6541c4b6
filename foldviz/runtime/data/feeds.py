"""One batch of input, in the types and shapes that a network takes."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Array, Graph, Port, Shape
from foldviz.graph.tensor import is_float
from foldviz.saving import expanded
from foldviz.text import listed, shape_text, suggestion

Feeds = dict[str, Array]


def read_arrays(path: str | PathLike[str], mapped: bool = False) -> Array | Feeds:
    """The array in an .npy file, or those in an .npz file. Nothing is unpickled."""
    try:
        loaded = np.load(expanded(path), mmap_mode="r" if mapped else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise BadFile(path, f"cannot be read: {error.strerror or error}. Check the path.") from error
    except Exception as error:  # numpy passes on the errors of zipfile, zlib and its header parser
        raise BadFile(path, "this is no whole .npy or .npz file of numbers. Save it again with np.save.") from error


def prepare(network: Graph, data: Any, any_batch: bool = False) -> Feeds:
    """An array, a list, a dict of them or a file, as feeds. With `any_batch`, the first axis may have any size."""
    if isinstance(data, str | PathLike):
        data = read_arrays(data)
    ports = {port.name: port for port in (*network.inputs, *network.overridable)}
    names = [port.name for port in network.inputs]
    if not isinstance(data, Mapping):
        values = data if len(names) > 1 and isinstance(data, tuple | list) else [data]
        if len(values) != len(names):
            raise FoldvizError(f"{network.name} has the inputs {listed(names)}. Give a dict with an array for each.")
        data = dict(zip(names, values, strict=True))
    elif len(names) == len(data) == 1 and data.keys().isdisjoint(ports):  # such as np.savez's "arr_0"
        data = dict(zip(names, data.values(), strict=True))
    if missing := [name for name in names if name not in data]:
        raise FoldvizError(f"{network.name} needs the input {listed(missing)}, but got {listed(map(str, data))}.")
    if network.overridable and (stray := [str(name) for name in data if name not in ports]):
        raise FoldvizError(f"{network.name} has no input named {stray[0]!r}.{suggestion(stray[0], ports)}")
    return {name: _fitted(network, port, data[name], any_batch) for name, port in ports.items() if name in data}


def has_rows(value: Any, count: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:1] == (count,)


def rows_in(feeds: Feeds) -> int:
    return next((len(value) for value in feeds.values() if getattr(value, "ndim", 0)), 1)


def copied(feeds: Feeds) -> Feeds:
    """A loader may write its next batch into the same memory."""
    return {name: array.copy() if isinstance(array, np.ndarray) else array for name, array in feeds.items()}


def require_no_nan(*batches: Feeds) -> None:
    for name, array in (item for feeds in batches for item in feeds.items()):
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and not array.max(initial=0) < np.inf:
            raise FoldvizError(
                f"The input {name!r} holds NaN or infinity, so no comparison could pass. Check the data."
            )


def resizing_advice(network: Graph) -> str:
    resizable = network.source.format in ("caffe", "darknet", "caffe2")
    return " To change what it takes, load it with inputs=SHAPE (or --shape)." if resizable else ""


def as_array(value: Any) -> Array:
    """Also for a PyTorch tensor. numpy cannot take one of bfloat16, but float32 holds its values."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def _fitted(network: Graph, port: Port, value: Any, any_batch: bool) -> Any:
    dtype, shape = port.dtype, port.shape
    if dtype is None:  # a sequence or a map
        return value
    try:
        array = as_array(value)
        if dtype.kind != "O" and array.dtype.kind in "OSU":
            raise ValueError(f"it holds {array.dtype.name} values")
    except (ValueError, TypeError) as error:
        raise FoldvizError(f"The input {port.name!r} is no array of numbers: {error}") from error
    if array.dtype == np.uint8 and is_float(dtype):
        raise FoldvizError(
            f"The input {port.name!r} is uint8, but the network takes {dtype}, and only you know the scaling that it "
            "was trained with. Convert it first, for example with (x / 255 - mean) / std."
        )
    if dtype.kind in "iub" and array.dtype != dtype and not np.array_equal(array.astype(dtype), array):
        raise FoldvizError(f"The input {port.name!r} takes {dtype}, which cannot hold these {array.dtype} values.")
    if shape is not None:
        array = _shaped(network, port.name, array, (None, *shape[1:]) if any_batch and shape else shape)
    return np.asarray(array, dtype, order="C")


def _fits(array: Array, shape: Shape) -> bool:
    return array.ndim == len(shape) and all(
        size == actual or not isinstance(size, int) for size, actual in zip(shape, array.shape, strict=True)
    )


def _shaped(network: Graph, name: str, array: Array, shape: Shape) -> Array:
    batched = array[None] if array.ndim == len(shape) - 1 else array
    if _fits(batched, shape):
        return batched
    problem = f"The input {name!r} has the shape {shape_text(array.shape)}, but the network takes {shape_text(shape)}."
    if batched.ndim > 2 and _fits(np.moveaxis(batched, -1, 1), shape):
        problem += " The data looks channels-last: move its channels to the front with np.moveaxis(x, -1, -3)."
    elif batched.ndim > 2 and _fits(np.moveaxis(batched, 1, -1), shape):
        problem += " The network is channels-last: move the data's channels to the end with np.moveaxis(x, -3, -1)."
    else:
        problem += resizing_advice(network)
    raise FoldvizError(problem)
