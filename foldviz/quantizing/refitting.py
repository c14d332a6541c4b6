"""Giving each layer of an 8-bit network, in running order, the weights and the bias that suit its real inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foldviz.folding.affine.linear import Linear
from foldviz.graph import Array, Draft, Editor, Graph, Node, Tensor
from foldviz.progress import track
from foldviz.quantizing.calibration import leading
from foldviz.quantizing.rounding import rounded
from foldviz.quantizing.staged_run import StagedRun, affordable
from foldviz.runtime.data.feeds import Feeds

MAX_SAMPLES = 128
ROWS = 4096  # how many positions of a layer's result are fitted
MAX_BIAS = 2**30


def refitted(quantized: Graph, network: Graph, batches: Sequence[Feeds]) -> Graph:
    """`quantized` was made from `network`, and its layers have the same names."""
    batches = affordable(network, leading(batches, MAX_SAMPLES))
    right, actual, draft = StagedRun(network, batches), StagedRun(quantized, batches), Draft(Editor(quantized))
    layers = [node for node in quantized.nodes if node.is_op("Conv", "Gemm", "MatMul") and node.name in network.by_name]
    floats = Draft(Editor(network))
    for node in track(layers, "Rounding weights", len(layers)):
        original = network.by_name[node.name]
        weight = floats.constant(original.inputs[1])
        layer = weight and Linear.of(original, weight.shape)
        if weight and layer and _can_refit(draft, node, layer):
            x, y = _samples(layer, actual.get(node.inputs[0], draft), right.get(original.outputs[0]))
            bias = floats.values(original, 2).reshape(-1) if layer.bias else None
            if x.size and np.isfinite(x).all() and np.isfinite(y).all():
                _refit(draft, node, layer, weight.array(), bias, x, y)
    return draft.graph()


def _dequantiser(draft: Draft, tensor: str) -> Node | None:
    node = draft.editor.producers.get(tensor)
    return node if node and node.op == "DequantizeLinear" else None


def _can_refit(draft: Draft, node: Node, layer: Linear) -> bool:
    editor, attrs = draft.editor, node.attrs
    constants = [_dequantiser(draft, name) for name in node.inputs[1:] if name]
    own = all(each and each.inputs[0] in editor.weights and editor.sole_reader(each.outputs[0]) for each in constants)
    plain = attrs.get("alpha", 1) == attrs.get("beta", 1) == 1 and not attrs.get("transA")
    bias = draft.constant(node.operand(2)) if node.operand(2) else None
    return bool(
        own
        and not node.scope
        and plain
        and _dequantiser(draft, node.inputs[0])
        and not editor.is_constant(node.inputs[0])
        and (not node.operand(2) or (bias and bias.size == layer.kernel.outputs))
    )


def _samples(layer: Linear, inputs: list[Array], results: list[Array]) -> tuple[Array, Array]:
    """At seeded random positions: the inputs that each filter sees, and the results, as [groups, features, rows]."""
    kernel, generator = layer.kernel, np.random.default_rng(0)
    width = math.prod(kernel.shape) // kernel.outputs
    wanted = ROWS // (4 if kernel.groups > 16 else 1) // len(inputs) + 1  # depthwise filters have few weights
    xs, ys = [], []
    for x, y in zip(inputs, results, strict=True):
        total = y.size // kernel.outputs
        rows = generator.choice(total, min(wanted, total), replace=False)
        if layer.node.op == "Conv":
            sample, *place = np.unravel_index(rows, (len(y), *y.shape[2:]))
            at: Any = (sample, slice(None), *place)
            xs.append(_windows(layer, x, y.shape[2:])[at].reshape(len(rows), kernel.groups * width))
            ys.append(y[at])
        else:
            xs.append(x.reshape(total, width)[rows])
            ys.append(y.reshape(total, kernel.outputs)[rows])
    x, y = (np.ascontiguousarray(np.concatenate(parts).T, np.float32) for parts in (xs, ys))
    return x.reshape(kernel.groups, width, -1), y.reshape(kernel.groups, kernel.outputs // kernel.groups, -1)


def _windows(layer: Linear, x: Array, sizes: tuple[int, ...]) -> Array:
    """A view of a convolution's input as [samples, channels, *positions, *taps]."""
    attrs, rank = layer.node.attrs, len(sizes)
    strides, dilations = (np.array(attrs.get(name, [1] * rank)) for name in ("strides", "dilations"))
    spans = (np.array(layer.kernel.shape[2:]) - 1) * dilations + 1
    missing = np.maximum((np.array(sizes) - 1) * strides + spans - x.shape[2:], 0)
    automatic = {"SAME_UPPER": missing // 2, "SAME_LOWER": (missing + 1) // 2}
    ahead = automatic.get(attrs.get("auto_pad"), np.array(attrs.get("pads", [0] * rank)[:rank]))
    if ahead.any() or missing.any():
        x = np.pad(x, [(0, 0), (0, 0), *zip(ahead, np.maximum(missing - ahead, 0), strict=True)])
    windows = np.lib.stride_tricks.sliding_window_view(x, tuple(spans), tuple(range(2, x.ndim)))
    return np.asarray(windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))])


def _refit(draft: Draft, node: Node, layer: Linear, weight: Array, bias: Array | None, x: Array, y: Array) -> None:
    kernel, producers = layer.kernel, draft.editor.producers
    stored, input_step = producers[node.inputs[1]], draft.values(producers[node.inputs[0]], 1).item()
    offsets = np.zeros(y.shape[:2]) if bias is None else bias.reshape(y.shape[:2])
    filters = kernel.filters(weight).reshape(*y.shape[:2], -1).astype(np.float32)
    old_steps = draft.operand(stored, 1)
    finest = np.maximum((np.abs(offsets) + np.abs(y).max(axis=2)) / input_step / MAX_BIAS, 1e-20)
    levels, steps, shift = rounded(filters, x, y - offsets[..., None].astype(y.dtype), old_steps.size > 1, finest)

    levels = levels.reshape(kernel.outputs, -1)
    steps = steps.reshape(-1)[: old_steps.size].reshape(old_steps.shape).astype(old_steps.dtype)
    _replace(draft, stored, (levels if kernel.out_first else levels.T), steps)
    if bias is not None:
        bias_steps = (input_step * steps).astype(steps.dtype)
        _replace(draft, producers[node.inputs[2]], np.rint((offsets + shift).reshape(-1) / bias_steps), bias_steps)


def _replace(draft: Draft, dequantiser: Node, levels: Array, steps: Array) -> None:
    for slot, values in enumerate((levels, steps)):
        old = draft.operand(dequantiser, slot)
        draft.weights[dequantiser.inputs[slot]] = Tensor(np.ascontiguousarray(values, old.dtype).reshape(old.shape))
