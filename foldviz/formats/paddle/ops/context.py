"""A Paddle operator as a lowering sees it, in either generation of program."""

import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from foldviz.formats.lowering import Context, LayoutBuilder, Lowering, LoweringTable, Unsupported, Value
from foldviz.formats.lowering.context import REQUIRED
from foldviz.formats.paddle.desc import DTYPES
from foldviz.formats.paddle.program import PaddleOp
from foldviz.graph import Array, Tensor

# Attributes that Paddle leaves on operators of any type, and that change no result there: the mode, the layout, and
# what quantisers and its own passes record.
_HARMLESS = re.compile(
    r"is_test|([xy]_)?data_(format|layout)|(is_)?inplace|name|search_times|fuse_(alpha|beta)|\w+_(threshold|bits|id)"
    r"|quantization_type|bit_length|skip_quant|persistable|trainable|__\w+__|@\w+@"
)


class PaddleContext(Context):
    def __init__(self, builder: LayoutBuilder, op: PaddleOp, values: Mapping[str, Value]) -> None:
        super().__init__(builder, op.kind, [values[name] for name in op.reads() if name in values], op.attrs)
        self.op, self._variables = op, values
        self.slots: dict[str, list[Value]] = {}

    def prepare(self, lowering: Lowering[Self]) -> None:
        """Fill `slots` from the lowering's `operands`, which lists them in PIR's order.

        PIR turned many attributes into operands, so each one has all its names, as in `ShapeTensor|Shape|shape`:
        ProgramDesc's slots by priority, and last the name that the lowering asks for. Paddle writes every attribute,
        with an empty default for those that it adds later, so only an unknown one that is set makes an operator opaque.
        """
        unread, known = dict(self.op.inputs), set(lowering.options)
        for position, operand in enumerate(lowering.details.get("operands", "X").split()):
            names = operand.split("|")
            known.add(names[-1])
            if filled := [unread.pop(key) for key in (position, *names) if key in unread]:
                self.slots[names[-1]] = [self._variables[name] for name in filled[0]]
        if unread:
            raise Unsupported(f"foldviz does not implement its operand {next(iter(unread))!r}")
        for name, value in self.attrs.items():
            if value and name not in known and not _HARMLESS.fullmatch(name):
                raise Unsupported(f"foldviz does not implement its option {name}")

    def __getitem__(self, slot: str) -> Value:
        return self.slots[slot][0]

    @property
    def input(self) -> Value:
        return self["Input" if "Input" in self.slots else "X"]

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

    def numbers(self, slot: str, default: Any = REQUIRED) -> list[Any]:
        """A setting that must be known ahead of running: constant operands, or else the attribute."""
        if slot not in self.slots:
            stated = self.attr(slot, default)
            return list(stated) if isinstance(stated, list | tuple) else [stated]
        if not self.is_fixed(slot):
            raise Unsupported(f"its {slot} is computed while running")
        return [number for value in self.slots[slot] for number in _values(value) or ()]

    def number(self, slot: str, default: Any = REQUIRED) -> Any:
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
        return parts[0] if len(parts) == 1 else self.builder.concat(parts, 0)

    def _index(self, value: Value) -> Value:
        builder = self.builder
        if (fixed := _values(value)) is not None:
            return Value(value.name, Tensor(np.array(fixed, np.int64)))
        value = builder.as_type(value, np.int64)
        return value if builder.rank(value) else builder.apply("Unsqueeze", value, np.array([0]))

    def constant(self, values: Array, suffix: str = "") -> Value:
        return Value(self.op.outputs[0] + suffix, Tensor(values))


LOWERINGS = LoweringTable[PaddleContext]()  # `pir.` or `desc.` ahead of a type limits it to that generation
lowers = LOWERINGS.register


def _values(value: Value) -> list[Any] | None:
    """The numbers in a constant that is small enough to be a setting, and is no placeholder."""
    constant = value.constant
    return list(constant.stored.reshape(-1).tolist()) if type(constant) is Tensor and constant.size <= 1024 else None
