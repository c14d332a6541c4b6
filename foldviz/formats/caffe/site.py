"""A layer while it is lowered: its options, its inputs and its weights."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from foldviz.errors import BadGraph
from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import Entry
from foldviz.formats.caffe.prototxt import Message
from foldviz.formats.lowering import Unsupported, placeholder, reshaped
from foldviz.graph import Builder, Shape, Tensor
from foldviz.text import counted, shape_text


class Misfit(Exception):
    """Weights that are not those which a layer needs."""


class Site(Struct):
    builder: Builder
    entry: Entry
    options: Message
    inputs: list[str]
    blobs: Sequence[Blob] | None  # None for a definition alone
    shared: dict[str, Tensor]  # the network's weights that `param { name: ... }` shares
    taken: list[Tensor] = field(default_factory=list)

    @property
    def x(self) -> str:
        return self.inputs[0]

    def shape(self, bottom: int = 0) -> Shape:
        if (shape := self.builder.shape(self.inputs[bottom])) is None:
            raise Unsupported("the shape of its input is not known")
        return shape

    @property
    def loose_shape(self) -> Shape:
        """Past an unknown layer, the input is taken to be a batch of images."""
        shape = self.builder.shape(self.x)
        return (None,) * 4 if shape is None else shape

    def axis(self, default: int, key: str = "axis") -> int:
        axis, rank = self.options.integer(key, default), len(self.loose_shape)
        if not -rank <= axis < rank:
            raise BadGraph(f"its input of {shape_text(self.loose_shape)} has no axis {axis}")
        return axis % rank

    def choice(self, key: str, names: Sequence[str]) -> str:
        """Forks add values to enums."""
        if (value := self.options.choice(key, names)) not in names:
            raise Unsupported(f"foldviz does not compute its option {key}: {value}")
        return value

    @property
    def trains(self) -> bool:
        """A layer's own phase wins over the net's."""
        return "phase" in self.entry.block and self.entry.block.choice("phase", ("TRAIN", "TEST")) != "TEST"

    def channels(self) -> int | str | None:
        return (*self.loose_shape, 1, 1)[1]

    def measure(self, bottom: int) -> None:
        """Record that the layer reads a bottom but not its values, so that a fold may change them."""
        self.builder.add("Shape", self.inputs[bottom])

    def take(self, *shape: int | str | None) -> Tensor:
        """The layer's next blob. A size that is not known is the blob's own."""
        index, name = len(self.taken), self._shared_name(len(self.taken))
        known = tuple(size if isinstance(size, int) else 1 for size in shape)
        if self.blobs is None:
            weight: Tensor = placeholder(known)
        elif index < len(self.blobs):
            weight = _fitted(self.blobs[index].values, shape, known)
            if name and not _same(self.shared.setdefault(name, weight), weight):
                raise Misfit(f"shares the weights {name!r} with an earlier layer, but has different values")
        elif name in self.shared:
            weight = _fitted(self.shared[name], shape, known)
        else:
            raise Misfit(f"has only {counted(index, 'blob')} of weights, and needs more" if index else "has no weights")
        self.taken.append(weight)
        return weight

    def weight(self, role: str, values: Tensor) -> str:
        return self.builder.weight(f"{self.entry.name}.{role}", values)

    def _shared_name(self, index: int) -> str:
        fields = self.entry.block.fields.get("param", ())
        if index >= len(fields):
            return ""
        value = fields[index].value
        return value.text("name") if isinstance(value, Message) else value  # V1 gives the name alone


class Kind(NamedTuple):
    lower: Callable[[Site], str | Sequence[str]]
    block: str = ""  # where its options are
    keys: str = ""  # those that it understands
    bottoms: range = range(1, 2)


def _same(these: Tensor, those: Tensor) -> bool:
    return these is those or np.array_equal(these.array(), those.array(), equal_nan=True)


def _fitted(values: Tensor, shape: Shape, known: tuple[int, ...]) -> Tensor:
    """Old files and converters pad shapes with ones."""
    if shape != known and not values.size % math.prod(known):
        first = next(axis for axis, size in enumerate(shape) if not isinstance(size, int))
        known = (*known[:first], values.size // math.prod(known), *known[first + 1 :])
    if not values.size or [size for size in values.shape if size != 1] != [size for size in known if size != 1]:
        raise Misfit(f"has weights of {shape_text(values.shape)} where it needs {shape_text(shape)}")
    return reshaped(values, known)
