"""A data set, however it is given, as a stream of small parts that workers can share out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldviz.errors import BadFile, FoldvizError
from foldviz.graph import Array, Graph, Port
from foldviz.runtime.data.feeds import Feeds, as_array, prepare, read_arrays, resizing_advice
from foldviz.runtime.data.folders import ARRAY_SUFFIXES, files_in
from foldviz.runtime.data.images import SUFFIXES, Images
from foldviz.runtime.data.random_inputs import OPEN_SIZE, random_feeds
from foldviz.saving import expanded
from foldviz.text import counted

RANDOM_BATCHES = 4
PART_BYTES, PART_SAMPLES, PART_PICTURES = 2**22, 64, 8
LABEL_KEYS = ("labels", "label", "y")
_NO_SAMPLE = "The inputs hold no sample. If they are an iterator, it may be used up."
Chunk = tuple[Any, Array | None]  # inputs in any form that `prepare` takes, and their labels
Given = Images | Path | Chunk  # what the user handed over in one piece


class Batch(NamedTuple):
    feeds: Feeds
    labels: Array | None = None


@dataclass(frozen=True)
class Part:
    """A few samples. One that comes from files holds only their names, and so is cheap to send to a worker."""

    content: Callable[[], Chunk] | Chunk
    labels: Array | None = None  # given apart from the inputs

    def batches(self, network: Graph, size: int = 1) -> Iterator[Batch]:
        """Batches of up to `size` rows of the first axis, or of the network's own batch size if that is fixed."""
        inputs, labels = self.content() if callable(self.content) else self.content
        feeds = prepare(network, inputs, any_batch=True)
        yield from _divide(network, Batch(feeds, labels if self.labels is None else self.labels), size)


class Data:
    """`inputs` is None for seeded random data; an array, a dict of them, or an (inputs, labels) pair; an .npy or .npz
    file or a folder of them; `Images`; or any iterable of those, such as a DataLoader. It is read once."""

    def __init__(self, network: Graph, inputs: Any = None, labels: Any = None) -> None:
        self.network, self.inputs = network, inputs
        self.labels = None if labels is None else _labels(labels)
        self.generated = inputs is None
        if self.generated and labels is not None:
            raise FoldvizError("Labels need the inputs that they belong to.")
        self._given = _each_given(network, inputs)

    @property
    def size(self) -> int | None:
        """The number of samples, where that can be told without reading them."""
        if self.generated:
            return RANDOM_BATCHES * (_fixed_batch(self.network) or 1)
        if self.labels is not None:
            return len(self.labels)
        if isinstance(self.inputs, Images):
            return len(self.inputs.files())
        if _is_path(self.inputs) and Path(self.inputs).suffix.lower() == ".npy":
            return _count(self.network, read_arrays(self.inputs, mapped=True))
        if hasattr(self.inputs, "shape") or isinstance(self.inputs, Mapping):
            return _count(self.network, self.inputs)
        return None

    def first(self, rows: int) -> Feeds:
        """Up to so many rows of the first batch as it was given. They stay part of the data."""
        if self.generated:
            return random_feeds(self.network, first_axis=min(rows, RANDOM_BATCHES))
        if (given := next(self._given, None)) is None:
            raise FoldvizError(_NO_SAMPLE)
        self._given = chain([given], self._given)
        for content, _ in self._cut(given, rows):
            for batch in Part(content).batches(self.network, rows):
                return batch.feeds
        raise FoldvizError(_NO_SAMPLE)

    def parts(self, rows: int = 1) -> Iterator[Part]:
        """No part ends inside a run of so many rows."""
        start, empty = 0, True
        for content, count in self._contents(rows):
            empty = False
            if self.labels is None:
                yield Part(content)
                continue
            stop = start + count()
            if stop > len(self.labels):
                raise FoldvizError(f"There are more samples than the {counted(len(self.labels), 'label')}.")
            yield Part(content, self.labels[start:stop])
            start = stop
        if empty:
            raise FoldvizError(_NO_SAMPLE)
        if self.labels is not None and start < len(self.labels):
            raise FoldvizError(f"There are {counted(len(self.labels), 'label')} for {counted(start, 'sample')}.")

    def batches(self, rows: int) -> Iterator[Batch]:
        return (batch for part in self.parts(rows) for batch in part.batches(self.network, rows))

    def _contents(self, rows: int) -> Iterator[tuple[Callable[[], Chunk] | Chunk, Callable[[], int]]]:
        """Each part's content, and a way to count its samples."""
        if self.generated:
            for seed in range(RANDOM_BATCHES):
                yield (random_feeds(self.network, seed, min(rows, OPEN_SIZE)), None), int
        else:
            for given in self._given:
                yield from self._cut(given, rows)

    def _cut(self, given: Given, rows: int) -> Iterator[tuple[Callable[[], Chunk] | Chunk, Callable[[], int]]]:
        network = self.network
        if isinstance(given, Images):
            files, step = given.files(), _fixed_batch(network) or min(rows, PART_PICTURES)
            step *= max(1, PART_PICTURES // step)
            for start in range(0, len(files), step):
                some = [file.resolve() for file in files[start : start + step]]
                yield partial(_read_pictures, given, some, network.inputs[0]), some.__len__
        elif isinstance(given, Path):
            array = read_arrays(given, mapped=True) if given.suffix.lower() == ".npy" else None
            if not isinstance(array, np.ndarray) or (total := _count(network, array)) <= 1:
                read = partial(_read_file, given.resolve(), [port.name for port in network.inputs])
                yield read, lambda: _count(network, read()[0])
                return
            step = _part_size(network, {"": array}, rows)
            for start in range(0, total, step):
                part = range(start, min(start + step, total))
                yield partial(_read_rows, given.resolve(), part), part.__len__
        else:
            for batch in _divide(network, Batch(*given), _part_size(network, given[0], rows), whole_batches=True):
                yield batch, partial(_count, network, batch.feeds)


def _each_given(network: Graph, inputs: Any) -> Iterator[Given]:
    """No method of `Data`, which holds this generator: a cycle would keep the network's weights in memory."""
    if isinstance(inputs, Images):
        yield inputs
    elif _is_path(inputs):
        yield from _array_files(expanded(inputs))
    elif chunk := _as_chunk(network, inputs):
        yield prepare(network, chunk[0], any_batch=True), chunk[1]
    elif isinstance(inputs, Iterable):
        for item in inputs:
            yield from _each_given(network, item)
    else:
        raise FoldvizError(f"A {type(inputs).__name__} is no input. Give arrays, files, or an iterable of them.")


def _array_files(path: Path) -> list[Path]:
    files = files_in(path, ARRAY_SUFFIXES) if path.is_dir() else [path]
    if not files or path.suffix.lower() in SUFFIXES:
        raise BadFile(
            path,
            "there is no .npy or .npz file here. Pictures need the scaling that the network was trained with: "
            "pass fv.Images(folder, mean=..., std=...), or on the command line --mean and --std.",
        )
    return files


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _labels(labels: Any) -> Array:
    if _is_path(labels):
        labels = read_arrays(labels)
    if isinstance(labels, Mapping):
        keys = [key for key in labels if key in LABEL_KEYS or len(labels) == 1]
        if not keys:
            raise FoldvizError(f"The labels should be under one of the keys {', '.join(LABEL_KEYS)}.")
        labels = labels[keys[0]]
    return np.atleast_1d(as_array(labels))


def _with_labels(arrays: Any, names: list[str]) -> Chunk:
    """Take the labels out of a dict that holds them beside the inputs."""
    if isinstance(arrays, Mapping) and (key := next((k for k in LABEL_KEYS if k in arrays and k not in names), None)):
        return {name: array for name, array in arrays.items() if name != key}, _labels(arrays[key])
    return arrays, None


def _read_file(path: Path, names: list[str]) -> Chunk:
    return _with_labels(read_arrays(path), names)


def _read_rows(path: Path, rows: range) -> Chunk:
    return np.array(np.asarray(read_arrays(path, mapped=True))[rows.start : rows.stop]), None


def _read_pictures(images: Images, files: list[Path], port: Port) -> Chunk:
    return np.stack([images.read(file, port) for file in files]), None


def _is_array(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
        if hasattr(value, "shape") and value.shape:
            return False
    return isinstance(value, Number) or hasattr(value, "shape")


def _as_chunk(network: Graph, inputs: Any) -> Chunk | None:
    """None if `inputs` is a series of batches rather than one."""
    names = [port.name for port in network.inputs]
    if isinstance(inputs, Mapping) or (len(names) == 1 and _is_array(inputs)):
        return _with_labels(inputs, names)
    if not isinstance(inputs, list | tuple) or not inputs:
        return None
    if len(inputs) == len(names) > 1 and all(map(_is_array, inputs)):
        return inputs, None
    *given, last = inputs
    if len(given) == 1 and isinstance(given[0], Mapping) and _is_array(last):
        return given[0], _labels(last)
    # A DataLoader yields the inputs and then their labels, which are integers or have fewer axes than a sample.
    if len(given) == len(names) and all(map(_is_array, inputs)):
        first, labels = as_array(given[0]), as_array(last)
        if labels.ndim < first.ndim - 1 or (labels.dtype.kind in "iub" and labels.shape[1:] != first.shape[1:]):
            return dict(zip(names, given, strict=True)), _labels(labels)
    return None


def has_fixed_rows(network: Graph) -> bool:
    return any(isinstance(port.shape[0], int) for port in network.inputs if port.shape)


def _fixed_batch(network: Graph) -> int | None:
    shape = next((port.shape for port in network.inputs if port.shape), None)
    return shape[0] if shape and isinstance(shape[0], int) else None


def _count(network: Graph, inputs: Any) -> int:
    """The number of samples, which is 1 for inputs that lack the batch axis."""
    port = next((port for port in network.inputs if port.shape), None)
    if port is None:
        return 1
    if isinstance(inputs, Mapping):
        inputs = inputs.get(port.name, next(iter(inputs.values()), ()))
    shape = np.shape(inputs)
    return int(shape[0]) if len(shape) == len(port.shape or ()) else 1


def _part_size(network: Graph, feeds: Feeds, rows: int) -> int:
    sample_bytes = sum(getattr(array, "nbytes", 0) for array in feeds.values()) // max(1, _count(network, feeds))
    step = _fixed_batch(network) or rows
    return step * max(1, min(PART_SAMPLES, PART_BYTES // max(1, sample_bytes)) // step)


def _divide(network: Graph, batch: Batch, size: int, whole_batches: bool = False) -> Iterator[Batch]:
    """Cut along the first axis. With `whole_batches`, a piece may hold several of the network's fixed batches."""
    feeds, labels = batch
    units = {p.name: p.shape[0] if isinstance(p.shape[0], int) else 1 for p in network.inputs if p.shape}
    counts = {len(feeds[name]) / max(unit, 1) for name, unit in units.items()}
    total, unit = _count(network, feeds), _fixed_batch(network) or 1
    if labels is not None and len(labels) != total:
        raise FoldvizError(f"There are {counted(len(labels), 'label')} for {counted(total, 'sample')}.")
    if len(counts) != 1:  # the first axes do not agree, so they are no batch
        yield Batch(prepare(network, feeds), labels)
        return
    if not (count := counts.pop()).is_integer():
        raise FoldvizError(
            f"{network.name} takes batches of exactly {unit}, and {counted(total, 'sample')} do not divide into those."
            + resizing_advice(network)
        )
    step = 1 if has_fixed_rows(network) and not whole_batches else max(1, size // unit)
    for start in range(0, int(count), step):
        cut = {name: feeds[name][start * rows : (start + step) * rows] for name, rows in units.items()}
        yield Batch(feeds | cut, None if labels is None else labels[start * unit : (start + step) * unit])
