"""Boundaries: the tensors at which two networks should agree, which are those that paired layers read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldviz.drift.matching.canonical_graph import LEADING, PRODUCTS, ROUNDERS, CanonicalGraph
from foldviz.drift.matching.matching import Matching
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph, Node, Shape
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.runtime.data.feeds import Feeds
from foldviz.text import shape_text


@dataclass(frozen=True, eq=False)
class Boundary:
    """A tensor of each network. The two hold the same values, perhaps in another layout and number type."""

    original: str
    converted: str
    sure: bool = True  # whether the stages that write the two are partners as well
    shape: tuple[int, ...] = ()  # the original's, for the first batch
    order: tuple[int, ...] = ()  # the transposition that takes the original's layout to the other
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # before and after a reshape that follows it
    dtype: np.dtype[Any] | None = None  # the converted tensor's
    axis: int = 1  # where the original has its channels
    probabilities: bool = False  # for an output: whether it holds some
    labels: bool = False  # for an output: whether it holds indices, ids or flags
    inner: "Boundary | None" = None  # for an output: the same, as later layers read it
    map: tuple[Array, Array] | None = None  # the scale and shift that a fold moved across it; never set on a block's
    factors: Array | None = None  # by which an equalised twin has divided it; they broadcast to the original's

    def to_converted(self, array: Array) -> Array:
        if self.dtype is None:  # a sequence or a map
            return array
        if self.factors is not None:
            array = array / self.factors
        if self.order:
            array = array.transpose(self.order)
        with np.errstate(all="ignore"):
            return np.asarray(_reshaped(array, *self.shapes) if self.shapes else array, self.dtype, order="C")

    def to_original(self, array: Array) -> Array:
        if self.shapes:
            array = _reshaped(array, *self.shapes[::-1])
        if self.order and array.ndim == len(self.order):
            array = array.transpose(np.argsort(self.order))
        if self.factors is not None:
            array = (array * self.factors).astype(np.promote_types(array.dtype, np.float32))
        return array if self.map is None else array * self.map[0] + self.map[1]

    def laid_out(
        self, matching: Matching, original: tuple[int, ...], converted: Shape, dtype: np.dtype[Any] | None
    ) -> "Boundary":
        """This boundary, told the shapes of its tensors. A size that is no number fits any."""
        rank, axes = len(original), tuple(range(len(original)))
        channel_axis = matching.original.network.channel_axis(self.original, rank)
        fitted = replace(self, shape=original, dtype=dtype, axis=channel_axis)
        these = matching.original.axes.get(self.original, axes)
        those = matching.converted.axes.get(self.converted, axes)
        tracked = tuple(map(these.index, those)) if sorted(these) == sorted(those) == list(axes) else axes
        orders = [tracked, axes, (0, *axes[2:], 1), (0, rank - 1, *axes[1:-1])] if rank > 2 else [tracked, axes]
        for order in orders if rank == len(converted) else ():
            sizes = zip((original[axis] for axis in order), converted, strict=True)
            if all(one == other or not isinstance(other, int) for one, other in sizes):
                return replace(fitted, order=() if order == axes else order)
        other = tuple(size if isinstance(size, int) else 1 for size in converted)
        # Of the same rank, only sizes of 1 may move: anything else is another size, and no layout.
        same_run = [size for size in original if size != 1] == [size for size in other if size != 1]
        as_pixels = other[1:] == (*original[-1:], 1, 1)  # a dense layer that became a 1×1 convolution
        reshaped = same_run or ((rank != len(other) or as_pixels) and np.prod(original) == np.prod(other))
        return replace(fitted, shapes=(original, other)) if reshaped else fitted


def _reshaped(array: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """The shapes are those of one batch; another may hold more samples."""
    if array.shape == old:
        return array.reshape(new)
    return array.reshape(-1, *new[1:]) if array.shape[1:] == old[1:] and array.size else array


def input_boundaries(matching: Matching, feeds: Feeds) -> list[Boundary]:
    """The converted network's inputs may be channels-last, or of another number type."""
    network, boundaries = matching.converted.network, []
    ports = {port.name: port for port in network.inputs}
    for original, converted in matching.inputs:
        if converted not in ports or not isinstance(feeds[original], np.ndarray):  # no graph; a sequence or a map
            boundaries.append(Boundary(original, converted))
            continue
        given, port = feeds[original].shape, ports[converted]
        if port.dtype is not None and port.dtype.kind in "iu" and feeds[original].dtype.kind == "f":
            raise FoldvizError(
                f"{network.name} takes {port.dtype} where the original takes floats, and only you know the scaling "
                "between the two. Export it with a float input."
            )
        boundary = Boundary(original, converted).laid_out(matching, given, port.shape or given, port.dtype)
        shape = np.shape(boundary.to_converted(feeds[original]))
        wanted = shape if port.shape is None else port.shape
        if len(shape) != len(wanted) or any(isinstance(b, int) and a != b for a, b in zip(shape, wanted, strict=True)):
            raise FoldvizError(
                f"{matching.original.network.name} gets an input of {shape_text(given)}, but {network.name} takes "
                f"{shape_text(wanted)}. Export both with the same input size."
            )
        boundaries.append(boundary)
    return boundaries


def converted_feeds(inputs: Iterable[Boundary], network: Graph, feeds: Feeds) -> Feeds:
    overridden = {port.name: feeds[port.name] for port in network.overridable if port.name in feeds}
    return overridden | {boundary.converted: boundary.to_converted(feeds[boundary.original]) for boundary in inputs}


def propose(matching: Matching) -> list[Boundary]:
    """The inner boundaries and the outputs, in the original's order. No inner tensor takes part twice."""
    original, converted = matching.original, matching.converted
    chosen = [Boundary(*pair) for pair in dict.fromkeys(matching.outputs)]
    these, those = (set(names) for names in zip(*matching.inputs, *matching.outputs, strict=True))
    found = (Boundary(*pair, sure=matching.are_partners(*pair)) for pair in _read_by_partners(matching))
    for boundary in (*(Boundary(*pair) for pair in matching.pinned), *sorted(found, key=lambda b: not b.sure)):
        writers = original.network.producers.get(boundary.original), converted.network.producers.get(boundary.converted)
        free = boundary.original not in these and boundary.converted not in those
        if free and all(node and not node.scope for node in writers):
            chosen.append(boundary)
            these.add(boundary.original)
            those.add(boundary.converted)
    return sorted(chosen, key=lambda boundary: original.position_of(boundary.original))


def read_further(matching: Matching, output: Boundary) -> Boundary | None:
    """An output that later layers read too, as the converted network has it before it is made an output."""
    tensor, network = output.converted, matching.converted.network
    while (node := network.producers.get(tensor)) and node.is_op("Transpose", "Cast", "Identity"):
        tensor = node.inputs[0]
        if len(network.readers[tensor]) > 1 and output.original in matching.original.network.readers:
            return Boundary(output.original, tensor) if tensor in network.producers else None
    return None


def _read_by_partners(matching: Matching) -> Iterator[tuple[str, str]]:
    sides = matching.original, matching.converted
    for one, other in matching.pairs():
        if one.head not in sides[0].live or other.head not in sides[1].live:
            continue
        ordered = one.family not in ("sum", "Mul", "Max", "Min", "If", "Loop", "Scan")
        for pair in matching.operand_pairs(one.operands, other.operands, ordered):
            ends = list(map(_unprepared, sides, pair))
            if one.family in PRODUCTS:
                ends = list(map(_unscaled, sides, ends))
            elif one.family == "Softmax":
                ends = list(map(_unmasked, sides, ends))
            bare = list(map(_before_maps, sides, ends))
            # A map that only one side still has was folded into the reader, and so belongs to the reader's block.
            if (bare[0] == ends[0]) != (bare[1] == ends[1]) and not any(map(_is_raw, sides, bare)):
                ends = bare
            yield sides[0].first_copy.get(ends[0], ends[0]), sides[1].first_copy.get(ends[1], ends[1])


def _writer(canonical: CanonicalGraph, tensor: str) -> Node | None:
    """The node that writes a tensor, unless it heads its stage or is part of a norm that does."""
    node = canonical.network.producers.get(tensor)
    return None if node is canonical.stage_of[tensor].head or node in canonical.norm_of else node


def _unprepared(canonical: CanonicalGraph, tensor: str) -> str:
    """The tensor as it was before it was transposed, reshaped or padded for its reader."""
    kept, step = tensor, None
    while (node := _writer(canonical, tensor)) and node.inputs[0] in canonical.stage_of:
        if (dynamic := _writer(canonical, node.inputs[0])) and dynamic.op == "DynamicQuantizeLinear":
            kept = tensor = dynamic.inputs[0]  # each reader has its own, and other readers get the floats
            continue
        if node.op == "DequantizeLinear":
            scale = canonical.constant(node.inputs[1])
            if scale is None or scale.size != 1 or step not in (None, scale.exact().item()):
                break
            kept, step = tensor, scale.exact().item()  # quantising again with the same step changes nothing
        elif node.op in LEADING:
            kept = node.inputs[0] if step is None else kept
        elif node.op != "QuantizeLinear":
            break
        tensor = node.inputs[0]
    return kept


def _unscaled(canonical: CanonicalGraph, tensor: str) -> str:
    """A query or key before attention's scale, which exporters apply to either, to both, or to their product."""
    node = _writer(canonical, tensor)
    if node and node.op in ("Mul", "Div") and len(operands := canonical.data_operands(node)) == 1:
        factor = canonical.constant(next(name for name in node.inputs if name not in operands))
        if factor is None or factor.size == 1:  # it may be computed from a shape
            return _unprepared(canonical, operands[0])
    return tensor


def _unmasked(canonical: CanonicalGraph, tensor: str) -> str:
    """Attention's scores before a fixed mask. Its values differ between exporters, and would hide the scores' error."""
    node = _writer(canonical, tensor)
    if node and node.op in ("Add", "Where") and canonical.stage_of[tensor].family in PRODUCTS:
        return _unprepared(canonical, canonical.data_operands(node)[-1])
    return tensor


def _before_maps(canonical: CanonicalGraph, tensor: str) -> str:
    """The tensor as it was before the BatchNorms and constant arithmetic that end its stage."""
    kept = tensor
    while (node := _writer(canonical, tensor)) and node.op in ("BatchNormalization", *ARITHMETIC, *ROUNDERS):
        if node.op == "QuantizeLinear" and _rectifies(canonical, node):
            break
        tensor, *_ = operands = canonical.data_operands(node)
        if node.op not in ROUNDERS:
            constants = [canonical.constant(name) for name in node.inputs if name not in operands]
            # Elsewhere than on an input, a scalar is more likely the end of an activation that is spelled out.
            if not any(value and (value.size > 1 or not canonical.stage_of[tensor].head) for value in constants):
                break
            kept = tensor = _unprepared(canonical, tensor)
    return kept


def _rectifies(canonical: CanonicalGraph, quantiser: Node) -> bool:
    """Whether its range starts at zero, so that it may stand for a Relu."""
    zero = canonical.constant(quantiser.operand(2))
    return zero is None or (zero.dtype.kind in "iu" and bool(np.all(zero.array() == np.iinfo(zero.dtype.name).min)))


def _is_raw(canonical: CanonicalGraph, tensor: str) -> bool:
    """Whether it is the very result of a linear layer, which would rather take a map in than pass it on."""
    layer, node = canonical.stage_of[tensor].linear, canonical.network.producers.get(tensor)
    if node and node.is_op("LayerNormalization", "InstanceNormalization") and canonical.network.source.is_deployed:
        scale = canonical.constant(node.inputs[1])  # OpenVINO's have none: their scale and bias are layers of their own
        return scale is not None and bool((scale.array() == 1).all())
    return layer is not None and tensor == layer.node.outputs[0] and "activation" not in layer.node.attrs
