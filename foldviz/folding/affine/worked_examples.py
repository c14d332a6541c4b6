"""The arithmetic of folding a map, written out with one channel's real numbers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding.formula import Formula, Line, Parameter
from foldviz.folding.steps import Change, Step
from foldviz.graph import Array, Tensor
from foldviz.text import listed

SHOWN_WEIGHTS = 3
_SYMBOLS = {"gamma": "γ", "beta": "β", "mean": "μ", "variance": "σ²", "epsilon": "ε"}


def map_formula(idea: str) -> Callable[[Step, int], Formula]:
    return partial(_explain, idea)


def _explain(idea: str, step: Step, channel: int) -> Formula:
    if step.through and step.exact:
        idea += f" On its way, the map crosses {listed(node.title for node in step.through)} exactly."
    if step.affine is None:
        return Formula(step.title, idea)
    require_channel(step, channel)

    a, b = step.affine.scale.flat[channel], step.affine.shift.flat[channel]
    numbers = {_SYMBOLS[name]: number_text(x.flat[channel if x.ndim else 0]) for name, x in step.numbers.items()}
    lines = _map_lines(numbers, a, b)
    parameters = [Parameter(symbol, value) for symbol, value in numbers.items()]
    if found := _destination(step, channel, a, b):
        more_lines, more_parameters = _absorbed(*found)
        lines, parameters = lines + more_lines, parameters + more_parameters
    if not step.has_numbers:
        rules = tuple(Line(line.symbol, line.rule) for line in lines if line.rule)
        return Formula(step.title, f"{idea} This definition has no weights, so there are no numbers.", lines=rules)
    return Formula(step.title, idea, channel, tuple(lines), tuple(parameters))


def require_channel(step: Step, channel: int) -> None:
    if not 0 <= channel < step.channels:
        raise FoldvizError(f"This step has the channels 0 to {step.channels - 1}, not {channel}.")


def number_text(value: float, digits: int = 4) -> str:
    return f"{value + 0.0:.{digits}g}".replace("-", "−")


def factor_text(value: float) -> str:
    """A number that follows an operator."""
    return _term(number_text(value))


def _term(text: str) -> str:
    return f"({text})" if text.startswith("−") else text


def _row(values: Array) -> str:
    return f"[{', '.join([*map(number_text, values[:SHOWN_WEIGHTS]), *['…'] * (values.size > SHOWN_WEIGHTS)])}]"


def _map_lines(numbers: dict[str, str], a: float, b: float) -> list[Line]:
    if not numbers:
        return [Line("a", "", "", number_text(a)), Line("b", "", "", number_text(b))]
    gamma, beta, mean, variance, epsilon = numbers.values()
    return [
        Line("a", "γ / √(σ² + ε)", f"{gamma} / √({variance} + {epsilon})", number_text(a)),
        Line("b", "β − a·μ", f"{beta} − {factor_text(a)} × {_term(mean)}", number_text(b)),
    ]


def _destination(step: Step, channel: int, a: float, b: float) -> tuple[Change, int] | None:
    """The layer and channel that took this channel's factor. Concat, Slice and Reshape renumber channels on the way."""
    places = [(change, int(index)) for change in step.changes for index in np.flatnonzero(change.scale == a)]
    return max(places, key=lambda place: (place[0].shift[place[1]] == b, place[1] == channel), default=None)


def _absorbed(change: Change, channel: int) -> tuple[list[Line], list[Parameter]]:
    a, b = factor_text(change.scale[channel]), factor_text(change.shift[channel])
    kernel, owner, output = change.kernel, change.node.label, channel
    if kernel and change.side == "input":  # show the first output that reads this channel
        output = channel // (kernel.inputs // kernel.groups) * (kernel.outputs // kernel.groups)

    def weights(tensor: Tensor) -> str:
        if kernel is None:
            return number_text(tensor.exact()[channel])
        rows = kernel.filters(tensor.stored)[output].astype(np.float64)
        for factor in tensor.factors:
            rows = rows * kernel.filters(np.broadcast_to(factor, tensor.shape))[output]
        return _row(rows.reshape(-1) if change.side == "output" else rows[channel % len(rows)])

    def bias(values: Array | None) -> float:
        return 0.0 if values is None else float(values.flat[output if values.shape[-1:] > (1,) else 0])

    w, c = ("W", "bias") if kernel else ("γ", "β")
    old_w, new_w = weights(change.weight_before), weights(change.weight_after)
    old, new = bias(change.bias_before), bias(change.bias_after)
    if change.side == "output":
        shifted = Line(f"{c}′", f"a·{c} + b", f"{a} × {factor_text(old)} + {b}", number_text(new))
    else:
        response = "Σ W·b" if kernel else "γ·(b + (a − 1)·μ) / √(σ² + ε)"
        shifted = Line(f"{c}′", f"{c} + {response}", f"{number_text(old)} + {factor_text(new - old)}", number_text(new))
    where = f"{output}, {channel % (kernel.inputs // kernel.groups)}" if kernel and change.side == "input" else output
    parameters = [
        Parameter(f"{owner}: {w}[{where}]", old_w, new_w),
        Parameter(
            f"{owner}: {c}[{output}]", "none" if change.bias_before is None else number_text(old), number_text(new)
        ),
    ]
    return [Line(f"{w}′", f"a·{w}", f"{a} × {_term(old_w)}", new_w), shifted], parameters
