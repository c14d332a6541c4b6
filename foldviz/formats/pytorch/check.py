"""Checking an export against the module's own results. A tracer silently loses or freezes what it cannot follow."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from foldviz.errors import CannotRun, FoldvizError
from foldviz.formats.pytorch.rounding import LargerRounding
from foldviz.formats.pytorch.tracing import BATCH
from foldviz.graph import Array, Graph, Node
from foldviz.graph.constants import RANDOM
from foldviz.graph.tensor import float_range, is_float
from foldviz.runtime.sessions.session import Session
from foldviz.runtime.sessions.torch_call import Call, Tensors, cloned, to_array, twin_of
from foldviz.runtime.tolerances import EXPORT_MARGIN, EXPORT_TOLERANCE, UNDERFLOW
from foldviz.text import counted, listed, shape_text

MOST_RUNS = 16  # with larger rounding errors, before a difference counts
Results = Mapping[str, Any]


class Check:
    """Of the export `network`, or else of another `module`. Raises `CannotRun` if no runtime takes the network.

    `expected` is what the call gives for its example, if that is known already.
    """

    def __init__(self, call: Call, network: Graph, expected: Results | None = None, module: Any = None) -> None:
        self.call, self.network, self.module = call, network, module
        self.expected = expected = expected or self._eager(call.example)
        self.session = Session(network) if module is None else None
        self.outputs = dict(zip(expected, (port.name for port in network.outputs), strict=True))
        drawn = [name for name, own in self.outputs.items() if any(map(_draws, network.piece([own]).nodes))]
        self.random = self._changing(call.example, expected, drawn) if drawn else []
        self.generator = torch.Generator().manual_seed(0)

    def difference(self) -> str | None:
        """The first that any input shows."""
        return next((f"{where}, {difference}" for where, difference in self._differences() if difference), None)

    def holds_on_example(self) -> bool:
        return not self._difference(self.call.example, self.expected)

    def require_same(self) -> None:
        if difference := self.difference():
            raise FoldvizError(
                f"PyTorch's export of {self.call.name} does not compute what the module does. {difference}. A trace "
                "misses work on Tensor.data, and freezes branches, Python numbers and state. Use tensor operations "
                "there, or load a submodule."
            )

    def holds_at_other_batches(self) -> bool:
        """Tracing has tried twice the example's batch."""
        batched = {port.name for port in self.network.inputs if port.shape and port.shape[0] == BATCH}
        named = dict(zip(self.call.inputs, self.call.example, strict=True))
        size = next((len(named[name]) for name in batched), 0)
        larger = [torch.cat([t, self._resampled(t), t]) if name in batched else t for name, t in named.items()]
        single = [t[:1] if name in batched else t for name, t in named.items()]
        return not any(map(self._difference_if_valid, [larger, single][: min(size, 2)]))

    def _differences(self) -> Iterator[tuple[str, str | None]]:
        example = self.call.example
        yield "On the example", self._difference(example, self.expected)
        resampled = list(map(self._resampled, example))
        yield "It is right on the example, but on other values in the same range", self._difference_if_valid(resampled)
        # The other sign and a larger size take the other side of most conditions.
        pairs = zip(example, resampled, strict=True)
        negated = [-2 * (t if t.any() else other) if _is_data(t) else t for t, other in pairs]
        yield "It is right on the example, but on values of the other sign", self._difference_if_valid(negated)

    def _resampled(self, tensor: Any) -> Any:
        """Other values that are likely to be valid: floats in the same range, and the same indices or mask shuffled."""
        if not tensor.numel() or (tensor.is_floating_point() and not _is_data(tensor)):
            return tensor
        low, high = tensor.min().item(), tensor.max().item()
        unit = torch.rand(tensor.shape, generator=self.generator, dtype=torch.float64)
        if tensor.is_floating_point():
            return (low + unit * (high - low or 1)).to(tensor.dtype)
        if low == high:  # such as zeros for token numbers, or ones for a mask
            return torch.where(unit <= unit.median(), tensor, int(abs(low - 1))).to(tensor.dtype)
        return tensor.flatten()[unit.flatten().argsort()].reshape(tensor.shape)

    def _difference_if_valid(self, tensors: Tensors) -> str | None:
        """Inputs that we made up count only if the module takes them, and stays as finite as on its example."""
        try:
            expected = self._eager(tensors)
        except Exception:  # a module refuses inputs with any type of error
            return None
        finite = (name for name, tensor in self.expected.items() if name in expected and tensor.isfinite().all())
        return self._difference(tensors, expected) if all(expected[name].isfinite().all() for name in finite) else None

    def _eager(self, tensors: Tensors) -> Results:
        return self.call.apply(self.call.fresh_module(), cloned(tensors))

    def _actual(self, tensors: Tensors) -> dict[str, Array]:
        if self.session:
            results = self.session.run(dict(zip(self.call.inputs, map(to_array, tensors), strict=True)))
            return {name: results[own] for name, own in self.outputs.items()}
        try:
            return {name: to_array(y) for name, y in self.call.apply(twin_of(self.module), cloned(tensors)).items()}
        except Exception as error:  # a module fails with any type of error
            raise CannotRun(f"{self.call.name} does not run.") from error

    def _difference(self, tensors: Tensors, expected: Results) -> str | None:
        if list(expected) != list(self.outputs):
            return f"the module returns {listed(expected)}, and the export {listed(self.outputs)}"
        try:
            actual = self._actual(tensors)
        except CannotRun as error:
            return f"it fails ({str(error.__cause__).strip()})"
        for name, tensor in expected.items():
            if (shape := np.shape(actual[name])) != tensor.shape:
                return f"the output {name!r} is {shape_text(shape)}, but {shape_text(tensor.shape)} in the module"
        judged = (Values(name, actual[name], to_array(expected[name])) for name in expected if name not in self.random)
        if not (off := [values for values in judged if values.differ]):
            return None
        if changing := self._changing(tensors, expected, [values.name for values in off]):
            return f"the module's output {changing[0]!r} changes from call to call, and the export's does not"
        for seed in range(MOST_RUNS):
            perturbed = self._with_larger_rounding(tensors, seed)
            for values in off if perturbed else ():
                values.allow_for(to_array(perturbed[values.name]))
            if not (off := [values for values in off if values.differ]):
                return None
        return off[0].describe()

    def _changing(self, tensors: Tensors, expected: Results, names: list[str]) -> list[str]:
        """Those of these outputs that the module does not give again."""
        again = self._eager(tensors)
        pairs = ((name, to_array(again[name]), to_array(expected[name])) for name in names)
        return [name for name, new, old in pairs if new.shape != old.shape or Values(name, new, old).differ]

    def _with_larger_rounding(self, tensors: Tensors, seed: int) -> Results:
        module, tensors, rounding = self.call.fresh_module(), cloned(tensors), LargerRounding(seed)
        for tensor in tensors:
            rounding.perturb(tensor)
        try:
            with rounding:
                return self.call.apply(module, tensors)
        except Exception:  # a value has left the range that the module takes
            return {}


class Values:
    """One output, judged value by value, so that large values hide no small ones."""

    def __init__(self, name: str, actual: Array, expected: Array) -> None:
        self.name, self.actual, self.expected = name, actual.astype(np.float64), expected.astype(np.float64)
        self.error = self._distance(self.actual)
        self.allowed = np.zeros(())
        if is_float(expected.dtype):
            tolerance = max(EXPORT_TOLERANCE, float_range(expected.dtype).epsilon)
            self.allowed = tolerance * _scale(self.expected) + UNDERFLOW

    @property
    def differ(self) -> bool:
        return bool((self.error > self.allowed).any())

    def allow_for(self, perturbed: Array) -> None:
        """`perturbed` is what the module gives with larger rounding errors."""
        if perturbed.shape == self.expected.shape:
            moved = self._distance(perturbed.astype(np.float64))
            moved = np.maximum(moved, _scale(moved))
            # A Relu's zero tells nothing of how large the value was that has been rounded.
            usual = np.sqrt(np.mean(np.square(np.nan_to_num(moved, posinf=0))))
            moved = np.where(self.expected == 0, np.maximum(moved, usual), moved)
            self.allowed = np.maximum(self.allowed, EXPORT_MARGIN * moved)

    def describe(self) -> str:
        wrong = np.asarray(self.error > self.allowed)
        worst = np.unravel_index(np.where(wrong, self.error, 0).argmax(), wrong.shape)
        return (
            f"the output {self.name!r} differs beyond rounding in {wrong.sum():,} of {counted(wrong.size, 'value')}: "
            f"at {list(map(int, worst))} it is {self.actual[worst]:.6g}, but {self.expected[worst]:.6g} in the module"
        )

    def _distance(self, values: Array) -> Array:
        """Where the module itself gives NaN, there is nothing to hold the export to."""
        with np.errstate(invalid="ignore"):
            distance = np.nan_to_num(np.abs(values - self.expected), nan=np.inf, posinf=np.inf)
        return np.where((values == self.expected) | np.isnan(self.expected), 0, distance)


def _scale(values: Array) -> Array:
    """Each value's own size or, if that is more, the mean size of the smallest channel or row that it lies in."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    if not sizes.any():
        return np.asarray(sizes)
    least, small = np.percentile(sizes[sizes > 0], [0, 2])
    around = np.full(sizes.shape, np.inf)
    for axis in range(sizes.ndim):
        means = sizes.mean(tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        np.minimum(around, means, out=around, where=means > 0)
    around = np.minimum(np.nan_to_num(around, posinf=0), 1000 * small)  # a mask's huge values may lie in every row
    return np.asarray(np.maximum(sizes, around) + min(small, 100 * least))  # some values are near 0 by chance


def _is_data(tensor: Any) -> bool:
    """A float tensor that holds infinities is a mask."""
    return bool(tensor.is_floating_point() and tensor.isfinite().all())


def _draws(node: Node) -> bool:
    return node.is_op(*RANDOM) or (node.is_op("Dropout") and bool(node.operand(2)))
