"""`OneChannel`: a filter, its BatchNorm on sliders, and their fold side by side."""

import io
from typing import Any

import ipywidgets
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from foldviz import examples
from foldviz.drawing.palette import FONT, LIGHT
from foldviz.drawing.viewer.snapshot import KernelWatch, Snapshot, SnapshotWidget, close_on_rerun
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.text import data_url

SIDE = 112  # of a picture, in pixels
COLUMNS = 0, 155, 395, 635  # the image, the filter, and the two results
_LABELS = {"gamma": "gamma γ", "beta": "beta β", "mean": "mean μ", "variance": "variance σ²", "epsilon": "epsilon ε"}
_COLOURS = np.array([list(bytes.fromhex(colour[1:])) for colour in (LIGHT.accent, LIGHT.background, LIGHT.warning)])


class OneChannel(SnapshotWidget, ipywidgets.VBox):  # type: ignore[misc]
    """One channel of the embedded example's first convolution, on one of its sample images.

    `sliders` start at the trained values. `two_layers` and `one_layer` are the results that are shown.
    """

    def __init__(self, channel: int = 0, sample: int = 0) -> None:
        network, images = examples.tiny(), examples.samples()[0]
        conv, norm = network.node("stem.conv"), network.node("stem.bn")
        arrays = [network.weights[name].exact() for name in (*conv.inputs[1:], *norm.inputs[1:])]
        for what, index, count in (("channel", channel, len(arrays[0])), ("sample", sample, len(images))):
            if index not in range(count):
                raise FoldvizError(f"The {what}s run from 0 to {count - 1}, so there is no {what} {index!r}.")
        (self._filter,), self._bias, *statistics = (array[channel] for array in arrays)
        self._image = images[sample, 0]
        self._trained = dict(zip(_LABELS, (*statistics, norm.attrs["epsilon"]), strict=True))
        self.sliders = {name: _slider(name, value) for name, value in self._trained.items()}
        self._formulas, self._picture = ipywidgets.HTML(), ipywidgets.HTML()
        button = ipywidgets.Button(description="Back to the trained values", layout={"width": "auto"})
        button.on_click(self.reset)
        for slider in self.sliders.values():
            slider.observe(self._redraw, "value")
        self._redraw()
        left = ipywidgets.VBox([*self.sliders.values()], layout={"margin": "0 3em 0 0"})
        right = ipywidgets.VBox([self._formulas, button])
        controls = ipywidgets.HBox([left, right], layout={"flex_flow": "row wrap"})
        super().__init__([controls, self._picture, KernelWatch()])
        close_on_rerun(self)

    def reset(self, _: object = None) -> None:
        for name, value in self._trained.items():
            self.sliders[name].value = value

    def _redraw(self, _: object = None) -> None:
        gamma, beta, mean, variance, epsilon = (slider.value for slider in self.sliders.values())
        y = _convolved(self._image, self._filter, self._bias)
        self.two_layers = gamma * (y - mean) / np.sqrt(variance + epsilon) + beta
        a = gamma / np.sqrt(variance + epsilon)
        b = beta - a * mean
        self.one_layer = _convolved(self._image, a * self._filter, a * self._bias + b)

        lines = (
            f"a = γ / √(σ² + ε) = <b>{_number(a)}</b>",
            f"b = β − a·μ = <b>{_number(b)}</b>",
            "W′ = a·W",
            f"bias′ = a·bias + b = <b>{_number(a * self._bias + b)}</b>",
        )
        self._formulas.value = "<br>".join(lines)
        limit = max(np.abs(y).max(), abs(self._trained["beta"]) + 4 * abs(self._trained["gamma"]))
        gap = np.abs(self.one_layer - self.two_layers).max()
        top = [
            _text(0, -12, "Two layers", "start", 'font-weight="bold"'),
            _tile(COLUMNS[0], self._image, 1, "image"),
            _filter(COLUMNS[1], self._filter, self._bias, "W", "bias"),
            _arrow(COLUMNS[1], COLUMNS[2], "Conv"),
            _tile(COLUMNS[2], y, limit),
            _arrow(COLUMNS[2], COLUMNS[3], "BatchNorm"),
            _tile(COLUMNS[3], self.two_layers, limit),
        ]
        bottom = [
            _text(0, -12, "One layer", "start", 'font-weight="bold"'),
            _tile(COLUMNS[0], self._image, 1, "image"),
            _filter(COLUMNS[1], a * self._filter, a * self._bias + b, "W′", "bias′"),
            _arrow(COLUMNS[1], COLUMNS[3], "folded Conv"),
            _tile(COLUMNS[3], self.one_layer, limit),
        ]
        note = f"Blue is −{limit:.2g} or less, white is 0, and orange is {limit:.2g} or more."
        self._picture.value = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-2 0 790 385" width="790" style="max-width:100%" '
            f'font-family="{FONT}" font-size="13" fill="currentColor">'
            f'<g transform="translate(0 36)">{"".join(top)}</g><g transform="translate(0 212)">{"".join(bottom)}</g>'
            f"{_text(0, 376, note, 'start')}{_text(785, 376, f'The two results differ by at most {gap:.1g}.', 'end')}"
            "</svg>"
        )

    def close(self) -> None:
        parts = list(self.children)
        for part in parts:
            parts += getattr(part, "children", ())
            part.close()
        super().close()

    def snapshot(self) -> Snapshot:
        on_white = self._picture.value.replace("max-width:100%", "background:white")
        return Snapshot("One channel and its fold.", {"Two layers and one layer": on_white})

    def __repr__(self) -> str:
        return "<OneChannel>"


def _slider(name: str, value: float) -> Any:
    look = {"description": _LABELS[name], "layout": {"width": "380px"}, "style": {"description_width": "80px"}}
    if name in ("variance", "epsilon"):
        return ipywidgets.FloatLogSlider(value, min=-8, max=1, step=0.001, readout_format=".2e", **look)
    reach = float(np.ceil(abs(value)) + 1)
    return ipywidgets.FloatSlider(value, min=-reach, max=reach, step=0.001, readout_format=".3f", **look)


def _convolved(image: Array, weights: Array, bias: float) -> Array:
    windows = sliding_window_view(np.pad(image, len(weights) // 2), weights.shape)
    return np.asarray((windows * weights).sum(axis=(2, 3)) + bias)


def _number(value: float) -> str:
    return (f"{value + 0.0:.3f}" if abs(value) < 10 else f"{value:.4g}").replace("-", "−")


def _short(value: float) -> str:
    return f"{value + 0.0:.{2 if abs(value) < 10 else 0}f}".replace("-", "−")


def _text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {more}>{words}</text>'


def _frame(x: int) -> str:
    return f'<rect x="{x}" width="{SIDE}" height="{SIDE}" fill="none" stroke="{LIGHT.edge}"/>'


def _tile(x: int, values: Array, limit: float, caption: str = "") -> str:
    pixels = np.stack([np.interp(values, (-limit, 0, limit), part) for part in _COLOURS.T], axis=-1)
    Image.fromarray(pixels.astype(np.uint8)).save(png := io.BytesIO(), "png")
    source, caption = data_url(png.getvalue()), caption or f"{_number(values.min())} to {_number(values.max())}"
    picture = f'<image x="{x}" width="{SIDE}" height="{SIDE}" style="image-rendering:pixelated" href="{source}"/>'
    return picture + _frame(x) + _text(x + SIDE / 2, SIDE + 18, caption)


def _filter(x: int, weights: Array, bias: float, weights_name: str, bias_name: str) -> str:
    cell = SIDE / len(weights)
    numbers = (
        _text(x + (column + 0.5) * cell, (row + 0.5) * cell + 4, _short(weight), more='font-size="11"')
        for (row, column), weight in np.ndenumerate(weights)
    )
    caption = _text(x + SIDE / 2, SIDE + 18, f"{weights_name}, and {bias_name} = {_number(bias)}")
    return "".join(numbers) + _frame(x) + caption + _text((SIDE + x) / 2, SIDE / 2 + 6, "∗", more='font-size="18"')


def _arrow(after: int, before: int, label: str) -> str:
    start, end = after + SIDE + 12, before - 12
    line = f'<path d="M{start} {SIDE / 2}H{end}m-7-4 7 4-7 4" fill="none" stroke="{LIGHT.edge}" stroke-width="1.5"/>'
    return line + _text((start + end) / 2, SIDE / 2 - 9, label)
