"""The one table of lowerings, and an operator as a lowering sees it in either generation of program."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported
from foldviz.formats.paddle.desc import DTYPES
from foldviz.formats.paddle.program import Op
from foldviz.graph import Array, Tensor

Lowering = Callable[[Flow, "Call"], Value | Sequence[Value]]
# Attributes that Paddle leaves on operators of any type, and that change no result there: the mode, the layout, and
# what quantisers and its own passes record.
_HARMLESS = re.compile(
    r"is_test|([xy]_)?data_(format|layout)|(is_)?inplace|name|search_times|fuse_(alpha|beta)|\w+_(threshold|bits|id)"
    r"|quantization_type|bit_length|skip_quant|persistable|trainable|__\w+__|@\w+@"
)
_REQUIRED: Any = object()


class Signature(NamedTuple):
    lower: Lowering
    operands: list[list[str]]
    options: frozenset[str]


LOWERINGS: dict[str, Signature] = {}


def lowers(kinds: str, operands: str = "X", options: str = "") -> Callable[[Lowering], Lowering]:
    """Register a lowering for these types. `pir.` or `desc.` limits a name that the generations use differently.

    `operands` lists them in PIR's order. PIR turned many attributes into operands, so each one has all its names,
    as in `ShapeTensor|Shape|shape`: ProgramDesc's slots by priority, and last the name that the lowering asks for.
    `options` are the other attributes that it computes, or that do not matter. Paddle writes every attribute, with
    an empty default for those that it adds later, so any further one that is switched on makes the operator opaque.
    """

    def register(lowering: Lowering) -> Lowering:
        slots = [names.split("|") for names in operands.split()]
        known = frozenset([*options.split(), *(names[-1] for names in slots)])
        LOWERINGS.update(dict.fromkeys(kinds.split(), Signature(lowering, slots, known)))
        return lowering

    return register


class Call:
    def __init__(self, flow: Flow, op: Op, signature: Signature, values: Mapping[str, Value]) -> None:
        self.flow, self.op, self.kind, self.attrs = flow, op, op.kind, op.attrs
        self.slots: dict[str, list[Value]] = {}
        unread = dict(op.inputs)
        for position, names in enumerate(signature.operands):
            keys: list[str | int] = [position, *names]
            if filled := [unread.pop(key) for key in keys if key in unread]:
                self.slots[names[-1]] = [values[name] for name in filled[0]]
        if unread:
            raise Unsupported(f"foldviz does not implement its operand {next(iter(unread))!r}")
        for name, value in op.attrs.items():
            if value and name not in signature.options and not _HARMLESS.fullmatch(name):
                raise Unsupported(f"foldviz does not implement its option {name}")

    @property
    def x(self) -> Value:
        return self.slots["X"][0]

    def __getitem__(self, slot: str) -> Value:
        return self.slots[slot][0]

    def attr(self, names: str, default: Any = _REQUIRED) -> Any:
        """The first of these attributes that is set."""
        found = next((self.attrs[name] for name in names.split("|") if name in self.attrs), default)
        if found is _REQUIRED:
            raise ValueError(f"it lacks {names.replace('|', ' or ')}")
        return found

    @property
    def channels_last(self) -> bool:
        return self.attr("data_format|data_layout", "NCHW") in ("NHWC", "NDHWC", "NLC", "NWC")

    @property
    def states_dtype(self) -> bool:
        return not str(self.attr("out_dtype|dtype", -1)).startswith(("-1", "Undefined"))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The number type that it is told to make."""
        stated = self.attr("out_dtype|dtype", "float32")
        name = DTYPES.get(stated, stated)
        if name not in DTYPES.values():
            raise Unsupported(f"foldviz does not implement its number type {stated}")
        return np.dtype(name)

    def is_fixed(self, slot: str) -> bool:
        return all(_values(value) is not None for value in self.slots.get(slot, ()))

    def numbers(self, slot: str, default: Any = _REQUIRED) -> list[Any]:
        """A setting that must be known ahead of running: constant operands, or else the attribute."""
        if slot not in self.slots:
            stated = self.attr(slot, default)
            return list(stated) if isinstance(stated, list | tuple) else [stated]
        if not self.is_fixed(slot):
            raise Unsupported(f"its {slot} is computed while running")
        return [number for value in self.slots[slot] for number in _values(value) or ()]

    def number(self, slot: str, default: Any = _REQUIRED) -> Any:
        return self.numbers(slot, default)[0]

    def pieces(self, slot: str) -> list[int | None]:
        """What is known ahead of running of a list of integers, or nothing if even its length is not."""
        if self.is_fixed(slot):
            return self.numbers(slot)
        values = self.slots[slot]
        return [(_values(value) or [None])[0] for value in values] if len(values) > 1 else []

    def indices(self, slot: str) -> Value:
        """A list of integers as ONNX takes it, whether it is fixed or computed."""
        if self.is_fixed(slot):
            return self.constant(np.array(self.numbers(slot), np.int64), f".{slot}")
        parts = [self._index(value) for value in self.slots[slot]]
        return parts[0] if len(parts) == 1 else self.flow.concat(parts, 0)

    def _index(self, value: Value) -> Value:
        flow = self.flow
        if (fixed := _values(value)) is not None:
            return Value(value.name, Tensor(np.array(fixed, np.int64)))
        if flow.dtype(value) != np.int64:
            value = flow.cast(value, np.dtype(np.int64))
        return value if flow.rank(value) else flow.apply("Unsqueeze", value, np.array([0]))

    def constant(self, values: Array, suffix: str = "") -> Value:
        return Value(self.op.outputs[0] + suffix, Tensor(values))


def _values(value: Value) -> list[Any] | None:
    """The numbers in a constant that is small enough to be a setting, and is no stand-in."""
    constant = value.constant
    return list(constant.stored.reshape(-1).tolist()) if type(constant) is Tensor and constant.size <= 1024 else None
