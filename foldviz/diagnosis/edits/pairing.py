"""`Pairing`: the operations of both sides, of which the equal ones cancel. What is left is what differs."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from foldviz.diagnosis.edits.curves import Curve, curve_of
from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.fused import INTEGER_SPELLINGS
from foldviz.diagnosis.edits.operations import Operation, Setting
from foldviz.diagnosis.edits.recognition import operations
from foldviz.diagnosis.edits.storing import quantised, quantised_table
from foldviz.diagnosis.edits.trial import Trial
from foldviz.drift.measuring import relative_error
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.runtime.tolerances import EIGHT_BITS, FLOAT16, FLOAT32, STEPS_PER_ERROR

Pair = tuple[Operation, Operation]
_NEUTRAL = {"scale": 1, "bias": 0, "B": 0, "initial_h": 0, "initial_c": 0, "P": 0, "constant_value": 0, "steps": 1}


class Pairing:
    def __init__(self, trial: Trial, original: Form, twin: Form, whole: bool) -> None:
        self.trial, self.original, self.twin = trial, original, twin
        self.these, self.those = operations(original, whole), operations(twin, whole)
        self._curves: dict[Operation, Curve | None] = {}
        self._differing: dict[Pair, list[str]] = {}
        self.equal: list[Pair] = []
        self.only_original, self.only_twin = list[Operation](), list(self.those)
        for one in self.these:
            if other := next((other for other in self.only_twin if self._are_equal(one, other)), None):
                self.equal.append((one, other))
                self.only_twin.remove(other)
            else:
                self.only_original.append(one)

    @cached_property
    def changed(self) -> list[Pair]:
        """All that may be one operation with other settings, the most alike first."""
        pairs = [(one, other) for one in self.only_original for other in self.only_twin if one.kind == other.kind]
        return sorted(pairs, key=lambda pair: len(self.differing(*pair)))

    def surplus(self, in_original: bool) -> list[Operation]:
        """One side's operations of the kinds that it has more of. Any of them may be the odd one."""
        own, other = (self.these, self.those) if in_original else (self.those, self.these)
        more = Counter(each.kind for each in own) - Counter(each.kind for each in other)
        return [each for each in own if each.kind in more]

    def curve(self, activation: Operation) -> Curve | None:
        if activation not in self._curves:
            self._curves[activation] = curve_of(self.original if activation in self.these else self.twin, activation)
        return self._curves[activation]

    def differing(self, one: Operation, other: Operation) -> list[str]:
        """The names of the settings that both have, with other values."""
        if (one, other) not in self._differing:
            shared = (name for name in one.settings if name in other.settings)
            self._differing[one, other] = [name for name in shared if not self._is_same(name, one, other)]
        return self._differing[one, other]

    def rounding(self, operation: Operation, name: str) -> float:
        """The relative error that storing gives a setting of the converted side."""
        setting = operation.settings[name]
        for tensor in setting.node.inputs if setting.is_operand else ():
            grid = quantised(self.twin, tensor)
            if grid and grid.levels.size == np.size(setting.value) and grid.levels.itemsize == 1:
                levels = grid.levels.astype(np.float32) - grid.zero
                steps = np.broadcast_to(grid.step, levels.shape) * levels.any(
                    tuple(range(1, levels.ndim)), keepdims=True
                )
                return float(2 * np.linalg.norm(steps) / STEPS_PER_ERROR / (np.linalg.norm(levels * grid.step) or 1))
        if setting.node.kind in INTEGER_SPELLINGS or (name == "table" and quantised_table(self.twin, setting.node)):
            return EIGHT_BITS
        return FLOAT16.floor if self.trial.block.number_type.is_coarse else FLOAT32.floor / 3

    @cached_property
    def common(self) -> dict[str, str]:
        """The original's tensors that the converted side has too, each with the last one there that equals it."""
        these, those = (
            {name: x for name in _tensors(form) if (x := form.value(name)) is not None}
            for form in (self.original, self.twin)
        )
        limit, found = self.trial.block.limit, {}
        for name, x in these.items():
            equal = (other for other, y in reversed(those.items()) if x.shape == y.shape and _are_close(x, y, limit))
            if other := next(equal, None):
                found[name] = other
        return found

    def _are_equal(self, one: Operation, other: Operation) -> bool:
        if one.kind != other.kind or one.kind != "activation":
            return one.kind == other.kind and not self.differing(one, other)
        this, that = self.curve(one), self.curve(other)
        return bool(this and that and this.name == that.name)

    def _is_same(self, name: str, one: Operation, other: Operation) -> bool:
        x, y = (_compared(name, each.settings[name]) for each in (one, other))
        if x is None or y is None:
            return x is y
        x, y = np.squeeze(x), np.squeeze(y)
        if x.shape != y.shape or not (is_float(x.dtype) or is_float(y.dtype)):
            return np.array_equal(x, y)
        tolerance = self.rounding(other, name)
        if name == "weight" and not self.trial.block.exceeds_rounding():  # the fault lies in small values
            return np.allclose(x, y, 10 * tolerance, 0)
        return _are_close(x, y, tolerance)


def _tensors(form: Form) -> list[str]:
    return [*(port.name for port in form.graph.inputs), *(name for node in form.nodes for name in node.outputs if name)]


def _compared(name: str, setting: Setting) -> Any:
    """An optional operand that changes nothing is as good as absent."""
    value = setting.value if setting.meaning is None else setting.meaning
    if setting.is_operand and name in _NEUTRAL and value is not None and np.all(np.equal(value, _NEUTRAL[name])):
        return None
    return value


def _are_close(x: Array, y: Array, tolerance: float) -> bool:
    return np.array_equal(x, y) or (x.dtype.kind != "O" and relative_error(x, y) <= tolerance)
