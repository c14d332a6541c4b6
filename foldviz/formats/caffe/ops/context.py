"""A Caffe layer as a lowering sees it: its options, its bottoms and its weights."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import LayerEntry
from foldviz.formats.caffe.prototxt import Message
from foldviz.formats.lowering import Context, LayoutBuilder, Lowering, LoweringTable, Unsupported, Value
from foldviz.formats.lowering.errors import require_known
from foldviz.formats.lowering.values import placeholder, reshaped
from foldviz.graph import Array, Shape, Tensor
from foldviz.text import counted, shape_text


class WeightMismatch(Exception):
    """The weights do not fit the layer that they are for."""


class CaffeContext(Context):
    """`blobs` is None for a definition alone. `shared` has the network's weights that `param { name: ... }` shares."""

    def __init__(
        self,
        builder: LayoutBuilder,
        entry: LayerEntry,
        bottoms: list[str],
        blobs: Sequence[Blob] | None,
        shared: dict[str, Tensor],
    ) -> None:
        self.entry, self.bottoms, self.blobs, self.shared = entry, bottoms, blobs, shared
        self.options, self.taken = options_of(entry), list[Tensor]()
        super().__init__(builder, entry.kind, list(map(Value, bottoms)), self.options.summary())

    def prepare(self, lowering: Lowering[Self]) -> None:
        own = [key for key in self.options.fields if key != "engine" and not key.endswith("filler")]
        others = self.entry.block.fields.keys() - _LAYER_KEYS - {lowering.details.get("block")}
        require_known("option", [*own, *(key for key in others if not _is_block(key))], lowering.options)

    def shape(self, bottom: int = 0) -> Shape:
        if (shape := self.builder.shape(self.bottoms[bottom])) is None:
            raise Unsupported("the shape of its input is not known")
        return shape

    @property
    def assumed_shape(self) -> Shape:
        """Past an unknown layer, the input is taken to be a batch of images."""
        shape = self.builder.shape(self.bottoms[0])
        return (None,) * 4 if shape is None else shape

    def axis(self, default: int, key: str = "axis") -> int:
        axis, rank = self.options.integer(key, default), len(self.assumed_shape)
        if not -rank <= axis < rank:
            raise BadGraph(f"its input of {shape_text(self.assumed_shape)} has no axis {axis}")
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

    @property
    def channels(self) -> int | None:
        return super().channels if len(self.assumed_shape) > 1 else 1

    def read_shape_only(self, bottom: int) -> None:
        """Record that the layer reads a bottom but not its values, so that a fold may change them."""
        self.builder.add("Shape", self.bottoms[bottom])

    def take(self, *shape: int | str | None) -> Tensor:
        """The layer's next blob. A size that is not known is the blob's own."""
        index, name = len(self.taken), self._shared_name(len(self.taken))
        known = tuple(size if isinstance(size, int) else 1 for size in shape)
        if self.blobs is None:
            weight: Tensor = placeholder(known)
        elif index < len(self.blobs):
            weight = _fitted(self.blobs[index].values, shape, known)
            if name and not _same(self.shared.setdefault(name, weight), weight):
                raise WeightMismatch(f"shares the weights {name!r} with an earlier layer, but has different values")
        elif name in self.shared:
            weight = _fitted(self.shared[name], shape, known)
        else:
            too_few = f"has only {counted(index, 'blob')} of weights, and needs more"
            raise WeightMismatch(too_few if index else "has no weights")
        self.taken.append(weight)
        return weight

    def weight(self, role: str, values: Tensor | Array) -> str:
        return self.builder.weight(f"{self.entry.name}.{role}", values)

    def _shared_name(self, index: int) -> str:
        fields = self.entry.block.fields.get("param", ())
        if index >= len(fields):
            return ""
        value = fields[index].value
        return value.text("name") if isinstance(value, Message) else value  # V1 gives the name alone


LOWERINGS = LoweringTable[CaffeContext]()  # details: the `block` that holds the options, and the range of `bottoms`
lowers = LOWERINGS.register
MANY = range(1, 2**16)
_LAYER_KEYS = {
    *("name", "type", "bottom", "top", "phase", "include", "exclude", "param", "propagate_down", "loss_weight"),
    *("blobs_lr", "weight_decay", "blob_share_mode", "loss_param", "transform_param"),
}


def options_of(entry: LayerEntry) -> Message:
    if lowering := LOWERINGS.get(entry.kind):
        return entry.block.child(lowering.details.get("block", ""))
    return entry.block.child(next((key for key in entry.block.fields if key.endswith("_param")), ""))


def _is_block(key: str) -> bool:
    """Caffe ignores the options of one type of layer in a layer of another."""
    return any(key == lowering.details.get("block") for lowering in LOWERINGS.values())


def _same(these: Tensor, those: Tensor) -> bool:
    return these is those or np.array_equal(these.array(), those.array(), equal_nan=True)


def _fitted(values: Tensor, shape: Shape, known: tuple[int, ...]) -> Tensor:
    """Old files and converters pad shapes with ones."""
    if shape != known and not values.size % math.prod(known):
        first = next(axis for axis, size in enumerate(shape) if not isinstance(size, int))
        known = (*known[:first], values.size // math.prod(known), *known[first + 1 :])
    if not values.size or [size for size in values.shape if size != 1] != [size for size in known if size != 1]:
        raise WeightMismatch(f"has weights of {shape_text(values.shape)} where it needs {shape_text(shape)}")
    return reshaped(values, known)
