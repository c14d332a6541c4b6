"""Naming an activation by its curve of output against input, however it is spelt."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.rewriting import bypass, excerpt
from foldviz.drift.matching.canonical_graph import ROUNDERS
from foldviz.errors import CannotRun
from foldviz.graph import Array
from foldviz.graph.tensor import float_range, is_float
from foldviz.runtime.tolerances import CURVE_STEPS

INPUTS = np.concatenate([[-30.0], np.arange(-128, 129) / 16, [30.0]])  # exact in float16; the ends show a cap
_SIGNS = {"Add": "+", "Sub": "−", "Mul": "·", "Div": "/", "Pow": "^"}
_erf = np.vectorize(math.erf)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "ReLU6 (a Clip to 0 and 6)": lambda x: x.clip(0, 6),
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "the exact GELU (with erf)": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "GELU's tanh approximation": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "QuickGELU (x · sigmoid(1.702 x))": lambda x: x * _sigmoid(1.702 * x),
    "SiLU (Swish, x · sigmoid(x))": lambda x: x * _sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "HardSwish (slope 1/6)": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "HardSigmoid (slope 1/6)": lambda x: (x / 6 + 0.5).clip(0, 1),
    "squared Relu": lambda x: np.maximum(x, 0) ** 2,
}


class Curve(NamedTuple):
    name: str  # a known function's, or else its formula
    values: Array  # at INPUTS
    is_activation: bool  # as opposed to other arithmetic, such as a root or a mask's


def curve_of(form: Form, activation: Operation) -> Curve | None:
    given = form.value(activation.inputs[0])
    if given is None:
        return None
    draft, source, dtype = form.draft(), activation.inputs[0], given.dtype
    for node in activation.nodes:
        if node.op in ROUNDERS:
            bypass(draft, form, node.outputs[0], draft.current(node).inputs[0])
    if not is_float(dtype):  # each reader dequantises it
        dtype = np.dtype(np.float32)
    plain = Form(form.block, draft.graph(), [{source: INPUTS.astype(dtype)}])
    plain.batches = list(plain.feeds)
    try:
        values = form.block.run(excerpt(plain, activation.output, [source]), plain.feeds)[0].astype(float).ravel()
    except CannotRun:
        return None
    if values.shape != INPUTS.shape:
        return None
    # In float16 the two GELUs lie within each other's rounding, but only one has an Erf.
    other = "tanh approximation" if any(node.op == "Erf" for node in activation.nodes) else "exact"
    fused = activation.head.op.endswith("Gelu")
    error, name = min((_gap(values, known), name) for name, known in _known(values) if fused or other not in name)
    if error < CURVE_STEPS * float_range(dtype).epsilon:
        return Curve(name, values, True)
    bends = any(node.op.endswith(("lu", "Clip", "Sigmoid", "Swish", "Erf", "Softplus")) for node in activation.nodes)
    return Curve(_formula(form, activation, activation.output), values, bends)


def _known(values: Array) -> Iterator[tuple[str, Array]]:
    yield from ((name, function(INPUTS)) for name, function in FUNCTIONS.items())
    slope = values[0] / INPUTS[0]
    if 1e-6 < abs(slope) < 0.99:
        yield f"LeakyRelu (slope {slope:.4g})", np.where(INPUTS > 0, INPUTS, slope * INPUTS)


def _gap(values: Array, known: Array) -> float:
    return float(np.nan_to_num(np.abs(values - known) / np.maximum(np.abs(known), 1), nan=np.inf).max())


def _formula(form: Form, activation: Operation, tensor: str, inner: bool = False) -> str:
    if (constant := form.constant(tensor)) is not None:
        return f"{constant.item():.5g}"
    node = form.graph.producers.get(tensor)
    if node is None or node not in activation.nodes:
        return "x"
    if node.op in ROUNDERS:
        return _formula(form, activation, node.inputs[0], inner)
    parts = [_formula(form, activation, name, node.op in _SIGNS) for name in node.inputs if name]
    if node.op in _SIGNS:
        text = f" {_SIGNS[node.op]} ".join(parts)
        return f"({text})" if inner else text
    attrs = ({"alpha": 0.2} if node.op == "HardSigmoid" else {}) | dict(node.attrs)
    parts += [f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in attrs.items()]
    return f"{node.op}({', '.join(parts)})"
