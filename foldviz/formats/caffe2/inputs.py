"""Telling a net's inputs from its weights. Nothing in the files says which is which, or what shape an input has."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.formats.caffe2.netdef import Caffe2Op, walk, written_within
from foldviz.formats.caffe2.ops.arithmetic import BINARY
from foldviz.formats.caffe2.ops.context import LOWERINGS
from foldviz.formats.caffe2.ops.windows import CONVOLUTIONS, POOLS
from foldviz.formats.interface import given_for
from foldviz.graph import Placeholder, Port, Tensor
from foldviz.text import listed

_WINDOWS = frozenset(f"{CONVOLUTIONS} ConvTranspose {POOLS}".split())
_LAYERS = _WINDOWS | {"FC", "FCTransposed", "SpatialBN", "AffineChannel", "InstanceNorm", "PRelu"}
CONTROL = ("If", "While")
Reader = tuple[Caffe2Op, int]


def first_readers(ops: Sequence[Caffe2Op], supplied: Collection[str]) -> dict[str, Reader]:
    """The blobs that are read before anything writes them, each with the operator and the slot that reads it.

    A subnet may not run, so a `supplied` blob that is first written in one counts as read there.
    """
    always = {id(op) for op in ops}
    readers: dict[str, Reader] = {}
    written: set[str] = set()
    for op in walk(ops):
        # An If or While lists what its subnets read and write, and those follow it.
        for slot, name in enumerate(op.inputs[:1] if op.kind in CONTROL else op.inputs):
            if name not in written and not (op.kind == "While" and "cond_net" in op.args):
                readers.setdefault(name, (op, slot))
        for name in () if op.kind in CONTROL else op.outputs:
            if name in supplied and name not in written and id(op) not in always:
                readers.setdefault(name, (op, 0))
            written.add(name)
    return readers


def is_weight(reader: Reader) -> bool:
    op, slot = reader
    return slot > 0 and op.kind in _LAYERS


def find(
    ops: Sequence[Caffe2Op],
    readers: Mapping[str, Reader],
    weights: Mapping[str, Tensor | None] | None,
    given: Mapping[str, Port],
) -> list[tuple[Port, bool]]:
    """The net's inputs, each with whether its shape is known. `weights` is None without an init net."""
    state = {name for op in ops for name in written_within(op)}

    def is_input(name: str) -> bool:
        op, slot = readers[name]
        if name in given:
            return True
        if weights is None:
            broadcast = op.kind in BINARY and op.args.get("broadcast") == 1
            return not is_weight(readers[name]) and not (slot and (broadcast or op.kind not in LOWERINGS))
        if name not in weights:
            return not is_weight(readers[name])
        return slot == 0 and name not in state and _is_dummy(weights[name], op)

    names = list(filter(is_input, readers))
    if unknown := [repr(name) for name in given if name and name not in names]:
        raise FoldvizError(f"The net has no input named {listed(unknown)}. Its inputs are {listed(names)}.")
    ports = []
    for name in names:
        guess, stated = _guess(name, readers[name], ops, weights or {}), given_for(name, given, len(names) == 1)
        if stated is None or stated.shape is None:
            ports.append((guess, guess.shape is not None and None not in guess.shape))
        else:  # a bare shape comes as float32
            dtype = guess.dtype if stated.dtype == np.float32 else stated.dtype
            ports.append((Port.of(name, dtype, _with_open_batch(stated.shape)), True))
    return ports


def _with_open_batch(shape: Sequence[int | str | None]) -> Sequence[int | str | None]:
    return ("N", *shape[1:]) if len(shape) > 1 else shape


def _is_dummy(tensor: Tensor | None, reader: Caffe2Op) -> bool:
    """Exporters fill the data blob too, most often with a single zero, so that the net can be created."""
    if tensor is None or tensor.dtype.kind != "f" or not tensor.shape:
        return False
    return reader.kind in _LAYERS or (tensor.size == 1 and not tensor.array().any())


def _guess(name: str, reader: Reader, ops: Sequence[Caffe2Op], weights: Mapping[str, Tensor | None]) -> Port:
    """What the operators that read an input give away about it."""
    op, slot = reader
    if op.kind in CONTROL:
        return Port.of(name, np.bool_, ())
    other = weights.get(op.inputs[1 - slot]) if len(op.inputs) > 1 and slot < 2 else None
    if other and op.kind in BINARY and other.dtype.kind != "f":
        return Port.of(name, other.dtype, other.shape)
    dummy = weights.get(name)
    if dummy and dummy.size > 1:
        return Port.of(name, np.float32, _with_open_batch(dummy.shape))
    dtype = other.dtype if other and op.kind in _LAYERS and not isinstance(other, Placeholder) else np.float32
    layer = op if op.kind in _LAYERS else next((each for each in walk(ops) if each.kind in _LAYERS), None)
    if layer is None:
        return Port.of(name, dtype)
    if layer.kind.startswith("FC"):
        return Port.of(name, dtype, ["N", other.shape[1] if other and op.kind == "FC" and other.shape[1:] else None])
    kernel = layer.args.get("kernels")
    sizes: list[int | None] = [None] * (len(kernel) if isinstance(kernel, list) and kernel else 2)
    last, groups = layer.args.get("order") == "NHWC", layer.args.get("group", 1)
    is_convolution = other and other.shape[1:] and op.kind in CONVOLUTIONS.split() and isinstance(groups, int)
    channels = other.shape[-1 if last else 1] * groups if other and is_convolution else None
    return Port.of(name, dtype, ["N", *sizes, channels] if last else ["N", channels, *sizes])
