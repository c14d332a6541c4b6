"""A step's arithmetic, written out with one channel's real numbers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding.activations import FORMULAS
from foldviz.folding.steps import Change, Step
from foldviz.graph import Array, Tensor
from foldviz.text import html_text, listed, printable

SHOWN_WEIGHTS = 3
_SYMBOLS = {"gamma": "γ", "beta": "β", "mean": "μ", "variance": "σ²", "epsilon": "ε"}
_IDEAS = {
    "backward": "At inference this is only a·y + b per channel, so the layer that computes y can scale its own weights "
    "and bias instead.",
    "forward": "At inference this is only a·x + b per channel. The layer that reads it can scale its weights by a, "
    "and add its constant response to b to its bias.",
    "merge": "Two maps a·x + b in a row are again one such map.",
    "copy": "Other readers need the layer's result as it is. They keep the layer, and this path gets a folded copy, "
    "at the cost of running the layer twice.",
    "scale": "TensorRT has no BatchNorm layer. Its Scale layer computes (x·scale + shift)^power per channel, "
    "with scale = a, shift = b and power = 1.",
    "activation": "A runtime applies the activation to each value before it writes the layer's result, which saves a "
    "pass over memory. No number changes, and a saved file keeps the standard operators.",
}


class Line(NamedTuple):
    """symbol = rule = numbers = value. Any of the last three may be empty."""

    symbol: str
    rule: str
    numbers: str = ""
    value: str = ""

    def __str__(self) -> str:
        return " = ".join(filter(None, self))


class Parameter(NamedTuple):
    """A value before and after the step. `after` is empty for one that the step removes."""

    name: str
    before: str
    after: str = ""


@dataclass(frozen=True, repr=False)
class Formula:
    title: str
    idea: str
    channel: int | None = None
    lines: tuple[Line, ...] = ()
    parameters: tuple[Parameter, ...] = ()

    def __repr__(self) -> str:
        heading = self.title + ("" if self.channel is None else f", channel {self.channel}")
        rows = (f"  {name}: {before}{f' → {after}' if after else ''}" for name, before, after in self.parameters)
        return "\n".join(map(printable, [heading, self.idea, *(f"  {line}" for line in self.lines), *rows]))

    def _repr_html_(self) -> str:
        heading, idea, *rest = map(html_text, repr(self).split("\n"))
        return f"<p><b>{heading}</b></p><p>{idea}</p><pre>{'<br>'.join(rest)}</pre>"


def explain(step: Step, channel: int) -> Formula:
    if step.kind == "activation":
        layer = f"y = {step.targets[0].kind}(x)"
        return Formula(step.title, _IDEAS[step.kind], lines=(Line("out", f"{FORMULAS[step.note]}, where {layer}"),))
    idea = _IDEAS.get(step.kind) or f"This is wrong on purpose. {step.note}"
    if step.through and step.exact:
        idea += f" On its way, the map crosses {listed(node.title for node in step.through)} exactly."
    if step.affine is None:
        return Formula(step.title, idea)
    if not 0 <= channel < step.channels:
        raise FoldvizError(f"This step has the channels 0 to {step.channels - 1}, not {channel}.")

    a, b = step.affine.scale.flat[channel], step.affine.shift.flat[channel]
    numbers = {_SYMBOLS[name]: _n(x.flat[channel if x.ndim else 0]) for name, x in step.numbers.items()}
    lines = _map_lines(numbers, a, b)
    parameters = [Parameter(symbol, value) for symbol, value in numbers.items()]
    if found := _destination(step, channel, a, b):
        more_lines, more_parameters = _absorbed(*found)
        lines, parameters = lines + more_lines, parameters + more_parameters
    if not step.has_numbers:
        rules = tuple(Line(line.symbol, line.rule) for line in lines if line.rule)
        return Formula(step.title, f"{idea} This definition has no weights, so there are no numbers.", lines=rules)
    return Formula(step.title, idea, channel, tuple(lines), tuple(parameters))


def _n(value: float) -> str:
    return f"{value + 0.0:.4g}".replace("-", "−")


def _term(text: str) -> str:
    return f"({text})" if text.startswith("−") else text


def _row(values: Array) -> str:
    return f"[{', '.join([*map(_n, values[:SHOWN_WEIGHTS]), *['…'] * (values.size > SHOWN_WEIGHTS)])}]"


def _map_lines(numbers: dict[str, str], a: float, b: float) -> list[Line]:
    if not numbers:
        return [Line("a", "", "", _n(a)), Line("b", "", "", _n(b))]
    gamma, beta, mean, variance, epsilon = numbers.values()
    return [
        Line("a", "γ / √(σ² + ε)", f"{gamma} / √({variance} + {epsilon})", _n(a)),
        Line("b", "β − a·μ", f"{beta} − {_term(_n(a))} × {_term(mean)}", _n(b)),
    ]


def _destination(step: Step, channel: int, a: float, b: float) -> tuple[Change, int] | None:
    """The layer and channel that took this channel's factor. Concat, Slice and Reshape renumber channels on the way."""
    places = [(change, int(index)) for change in step.changes for index in np.flatnonzero(change.scale == a)]
    return max(places, key=lambda place: (place[0].shift[place[1]] == b, place[1] == channel), default=None)


def _absorbed(change: Change, channel: int) -> tuple[list[Line], list[Parameter]]:
    a, b = _term(_n(change.scale[channel])), _term(_n(change.shift[channel]))
    kernel, owner, output = change.kernel, change.node.label, channel
    if kernel and change.side == "input":  # show the first output that reads this channel
        output = channel // (kernel.inputs // kernel.groups) * (kernel.outputs // kernel.groups)

    def weights(tensor: Tensor) -> str:
        if kernel is None:
            return _n(tensor.exact()[channel])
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
        shifted = Line(f"{c}′", f"a·{c} + b", f"{a} × {_term(_n(old))} + {b}", _n(new))
    else:
        response = "Σ W·b" if kernel else "γ·(b + (a − 1)·μ) / √(σ² + ε)"
        shifted = Line(f"{c}′", f"{c} + {response}", f"{_n(old)} + {_term(_n(new - old))}", _n(new))
    where = f"{output}, {channel % (kernel.inputs // kernel.groups)}" if kernel and change.side == "input" else output
    parameters = [
        Parameter(f"{owner}: {w}[{where}]", old_w, new_w),
        Parameter(f"{owner}: {c}[{output}]", "none" if change.bias_before is None else _n(old), _n(new)),
    ]
    return [Line(f"{w}′", f"a·{w}", f"{a} × {_term(old_w)}", new_w), shifted], parameters
