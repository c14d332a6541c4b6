"""Mistakes with conventions that differ between frameworks: layouts, padding, defaults and the input's scaling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foldviz.errors import FoldvizError
from foldviz.folding.affine.linear import pads
from foldviz.graph import Array, Node
from foldviz.mistakes.block_index import BlockIndex, Nodes
from foldviz.mistakes.mistake import Decode, Fit, Parameters, Sentence, beside, mistake, number_text, usual
from foldviz.mistakes.patch import Patch
from foldviz.text import listed

POOLS = ("MaxPool", "AveragePool")
MOST_FITTED_CHANNELS = 16  # a fit runs the block twice per channel and step, so more channels share one correction
RESIZE_MODES = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel", "tf_half_pixel_for_nn")
# Opset 13 dropped tf_half_pixel_for_nn, and ONNX Runtime warns of it on stderr. It is half_pixel with other rounding.
_HALF_PIXEL_ROUNDING = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
_OTHER_SIDE = {"SAME_UPPER": "SAME_LOWER", "SAME_LOWER": "SAME_UPPER"}


def _reads_colours(blocks: BlockIndex, node: Node) -> bool:
    return node.name in blocks.first_layers and node.op == "Conv" and blocks.layer(node).kernel.inputs == 3


@mistake(
    "input-channel-order",
    "Read RGB as BGR",
    explanation="The input's channels are read in reverse order: RGB as BGR, or the other way round.",
    fix="Reverse the channels once, either in the preprocessing or in the first layer's weights, and not in both.",
    applies=_reads_colours,
    candidates=usual({}, {"before_normalising": True}),
)
def input_channel_order(patch: Patch, node: Node, *, before_normalising: bool = False) -> None:
    norm = patch.blocks.input_norm(node) if before_normalising else ()
    if norm or patch.blocks.layer(node).kernel.groups > 1:
        patch.prepend((*norm, node)[0], "Gather", np.array([2, 1, 0]), axis=1)
    else:
        patch.set_constant(node, 1, patch.values(node, 1)[:, ::-1])


@mistake(
    "leaky-relu-slope",
    "Use another LeakyRelu slope",
    explanation="A LeakyRelu has another slope, so its negative values are scaled wrongly.",
    fix="Copy the slope instead of relying on a default: ONNX and PyTorch use 0.01, Darknet 0.1 and Keras 0.3.",
    applies=lambda blocks, node: node.is_op("LeakyRelu"),
    candidates=usual({"slope": 0.01}),
    fit=Fit(
        lambda patch, site, start: (np.array([start["slope"]]), lambda point: {"slope": float(point[0])}),
        admits=lambda fitted: not math.isclose(fitted["slope"], 1, rel_tol=0.02),  # that is no LeakyRelu at all
    ),
    sentence=lambda patch, site, fitted: beside("a slope of", fitted["slope"], site.attrs.get("alpha", 0.01)),
)
def leaky_relu_slope(patch: Patch, node: Node, *, slope: float | None = None) -> None:
    if slope is None:
        slope = 0.1 if math.isclose(node.attrs.get("alpha", 0.01), 0.01, rel_tol=0.5) else 0.01
    patch.set_attrs(node, alpha=float(slope))


def _padding(blocks: BlockIndex, node: Node) -> list[int]:
    constant = blocks.editor.constant(node.operand(1)) if node.op == "Pad" else None
    return list(constant.array().tolist() if constant else node.attrs.get("pads", []))


def _shifted(padding: list[int], strides: Sequence[int]) -> list[int]:
    begin, end = padding[: len(padding) // 2], padding[len(padding) // 2 :]
    if begin != end or not (padding and strides):
        return end + begin
    # With a stride, TensorFlow's SAME starts one later than even padding does.
    moves = [int(size > 0 and stride > 1) for size, stride in zip(begin, strides, strict=True)]
    return [int(size) for size in (*np.subtract(begin, moves), *np.add(end, moves))]


def _can_shift(blocks: BlockIndex, node: Node) -> bool:
    if not node.is_op("Conv", "ConvTranspose", "Pad", *POOLS):
        return False
    if node.attrs.get("auto_pad") in _OTHER_SIDE:
        return max(node.attrs.get("strides", [1])) > 1 or any(k % 2 == 0 for k in node.attrs.get("kernel_shape", ()))
    padding = _padding(blocks, node)
    shifted = _shifted(padding, node.attrs.get("strides", ()))
    return shifted != padding and (node.op not in POOLS or max(shifted) < min(node.attrs["kernel_shape"]))


@mistake(
    "padding-shifted",
    "Pad on the other sides",
    explanation="The padding moved to the opposite sides, so the whole feature map is shifted.",
    fix="Copy the padding side by side. ONNX lists all beginnings, then all ends; TensorFlow's SAME pads the end more.",
    applies=_can_shift,
)
def padding_shifted(patch: Patch, node: Node) -> None:
    if node.attrs.get("auto_pad") in _OTHER_SIDE:
        patch.set_attrs(node, auto_pad=_OTHER_SIDE[node.attrs["auto_pad"]])
        return
    shifted = _shifted(_padding(patch.blocks, node), node.attrs.get("strides", ()))
    if "pads" in node.attrs:
        patch.set_attrs(node, pads=shifted)
    else:
        patch.set_constant(node, 1, np.array(shifted))


def _has_square_kernel(blocks: BlockIndex, node: Node) -> bool:
    window = layer.kernel.shape[2:] if (layer := blocks.linear(node)) else ()
    return len(window) == 2 and window[0] == window[1] > 1


@mistake(
    "kernel-transposed",
    "Swap the kernel's height and width",
    explanation="The kernel's height and width axes changed places.",
    fix="Check the permutation of the weight: from [h, w, in, out] it is (3, 2, 0, 1), not a plain transpose.",
    applies=_has_square_kernel,
)
def kernel_transposed(patch: Patch, node: Node) -> None:
    patch.set_constant(node, 1, patch.values(node, 1).swapaxes(2, 3))


def _flipped(attribute: str) -> Sentence:
    return lambda patch, site, _: beside(attribute, 1 - site.attrs.get(attribute, 0), site.attrs.get(attribute, 0))


@mistake(
    "pool-count-include-pad",
    "Flip count_include_pad",
    explanation="An AveragePool's count_include_pad was flipped, so windows at the border divide by the wrong count.",
    fix="Set count_include_pad explicitly: PyTorch and Caffe count the padding by default, ONNX and TensorFlow do not.",
    applies=lambda blocks, node: node.is_op("AveragePool") and pads(node, node.attrs["kernel_shape"]),
    sentence=_flipped("count_include_pad"),
)
def pool_count_include_pad(patch: Patch, node: Node) -> None:
    patch.set_attrs(node, count_include_pad=1 - node.attrs.get("count_include_pad", 0))


def _own_normalisation(patch: Patch, site: Node) -> tuple[Array, Array]:
    """The mean and the standard deviation that the network itself applies."""
    scale, shift = patch.affine(patch.blocks.input_norm(site))
    return -shift / scale, 1 / scale


def _usual_normalisations(patch: Patch, site: Node, converted: Nodes) -> list[Parameters]:
    ones, (mean, std) = np.ones(patch.blocks.layer(site).kernel.inputs), _own_normalisation(patch, site)
    pairs: list[tuple[Any, Any]] = [(mean, std), (0, 1), (0.5, 0.5), (127.5, 127.5), (115, 1)]
    pairs += [(mean, 1), (0, std), (mean, std * 255), (mean / 255, std / 255), (mean * 255, std * 255)]
    return [{"mean": mean * ones, "std": std * ones} for mean, std in pairs]


def _normalisation_coordinates(patch: Patch, site: Node, start: Parameters) -> tuple[Array, Decode]:
    def decode(point: Array) -> Parameters:
        scale, shift = point.reshape(2, -1)  # of the start's normalised values
        return {"mean": start["mean"] - start["std"] * shift / scale, "std": start["std"] / scale}

    channels = len(start["mean"])
    return np.repeat([1.0, 0.0], channels if channels <= MOST_FITTED_CHANNELS else 1), decode


def _both_normalisations(patch: Patch, site: Node, fitted: Parameters) -> str:
    own = " and ".join(map(number_text, _own_normalisation(patch, site)))
    return beside("mean", f"{number_text(fitted['mean'])} and std {number_text(fitted['std'])}", own)


@mistake(
    "input-normalisation",
    "Normalise the input differently",
    explanation="The input's mean or scale is missing or different.",
    fix="Apply the mean and standard deviation that the model was trained with, once: inside the model or ahead of it.",
    applies=lambda blocks, node: node.name in blocks.first_layers and node.op == "Conv",
    nodes=lambda blocks, node: blocks.input_norm(node) + blocks.block(node),
    candidates=_usual_normalisations,
    fit=Fit(_normalisation_coordinates),
    sentence=_both_normalisations,
)
def input_normalisation(
    patch: Patch, node: Node, *, mean: ArrayLike | None = None, std: ArrayLike | None = None
) -> None:
    """(x − mean) / std replaces the network's own normalisation. By default that is left out, if there is one."""
    norm, kernel = patch.blocks.input_norm(node), patch.blocks.layer(node).kernel
    if mean is None and std is None and not norm:
        mean = std = 0.5
    scale = np.ones(kernel.inputs) / np.asarray(1 if std is None else std)
    shift = -scale * np.asarray(0 if mean is None else mean)
    if norm:
        patch.set_affine(norm, scale, shift)
        return
    dtype, shape = patch.operand(node, 1).dtype, (-1,) + (1,) * (len(kernel.shape) - 2)
    patch.prepend(node, "Mul", scale.reshape(shape).astype(dtype))
    patch.prepend(node, "Add", shift.reshape(shape).astype(dtype))


def _mode(node: Node) -> str:
    return str(node.attrs.get("coordinate_transformation_mode", "half_pixel"))


def _modes(patch: Patch, site: Node, converted: Nodes) -> list[Parameters]:
    """Some modes agree on most sizes, so the one that is declared comes first."""
    declared = [node.attrs.get("coordinate_transformation_mode") for node in converted]
    modes = (mode for mode in RESIZE_MODES if _mode_attributes(patch, site, mode))
    return [{"mode": mode} for mode in sorted(modes, key=lambda mode: mode not in declared)]


def _mode_attributes(patch: Patch, node: Node, mode: str) -> dict[str, str]:
    """Those that give a Resize this mode, or none if its opset cannot."""
    if mode != "tf_half_pixel_for_nn" or patch.blocks.network.opset < 13:
        return {"coordinate_transformation_mode": mode}
    rounding = _HALF_PIXEL_ROUNDING.get(node.attrs.get("nearest_mode", "round_prefer_floor"))
    if rounding is None or node.attrs.get("mode", "nearest") != "nearest":
        return {}
    return {"coordinate_transformation_mode": "half_pixel", "nearest_mode": rounding}


@mistake(
    "resize-coordinate-mode",
    "Resize with another coordinate mode",
    explanation="A Resize has another coordinate_transformation_mode, so it samples at slightly other positions.",
    fix="Copy the mode. PyTorch's align_corners=False is half_pixel; TensorFlow 1's default is asymmetric.",
    applies=lambda blocks, node: node.is_op("Resize") and blocks.network.opset >= 11,
    candidates=_modes,
    sentence=lambda patch, site, fitted: beside("the mode", fitted["mode"], _mode(site)),
)
def resize_coordinate_mode(patch: Patch, node: Node, *, mode: str | None = None) -> None:
    if mode is None:
        mode = "align_corners" if _mode(node) == "asymmetric" else "asymmetric"
    if mode not in RESIZE_MODES:
        raise FoldvizError(f"There is no coordinate mode {mode!r}. Choose from {listed(RESIZE_MODES, 9)}.")
    patch.set_attrs(node, **_mode_attributes(patch, node, mode) or {"coordinate_transformation_mode": mode})


def _flatten_and_dense(blocks: BlockIndex, node: Node) -> Nodes:
    if not node.is_op("Flatten", "Reshape"):
        return ()
    shape = blocks.editor.shape(node.inputs[0]) or ()
    if len(shape) != 4 or shape[1] == 1 or shape[2:] == (1, 1) or shape[1:3] == (1, 1):
        return ()
    if len(blocks.editor.shape(node.outputs[0]) or "??") != 2:  # attention's heads are merged, and not flattened
        return ()
    for reader in blocks.following(node):
        if reader.is_op("Gemm", "MatMul"):
            return (node, *blocks.block(reader))
        if not reader.is_op("Dropout", "Identity", "BatchNormalization"):
            break
    return ()


@mistake(
    "flatten-order",
    "Flatten in the other layout",
    explanation="The feature map is flattened in another layout, but the weights of the dense layer after it were not "
    "permuted to match.",
    fix="Transpose back to the original layout before flattening, or permute the dense layer's input axis.",
    applies=_flatten_and_dense,
    nodes=_flatten_and_dense,
    candidates=usual({}, {"channels_last": False}),
)
def flatten_order(patch: Patch, node: Node, *, channels_last: bool = True) -> None:
    patch.prepend(node, "Transpose", perm=[0, 2, 3, 1] if channels_last else [0, 3, 1, 2])


def _rounds_its_size(blocks: BlockIndex, node: Node) -> bool:
    if not node.is_op(*POOLS) or blocks.network.opset < 10 or node.attrs.get("auto_pad") in _OTHER_SIDE:
        return False
    window = node.attrs["kernel_shape"]
    rank = len(window)
    sizes = (blocks.editor.shape(node.inputs[0]) or [None] * rank)[-rank:]
    padding, strides = node.attrs.get("pads", [0] * 2 * rank), node.attrs.get("strides", [1] * rank)
    return any(
        (size + padding[axis] + padding[axis + rank] - window[axis]) % stride if isinstance(size, int) else stride > 1
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True))
    )


@mistake(
    "pool-ceil-mode",
    "Flip ceil_mode",
    explanation="A pool's ceil_mode was flipped, so its output gains or loses a last row and column.",
    fix="Set ceil_mode explicitly: Caffe rounds a pool's output size up, while ONNX and PyTorch round down by default.",
    applies=_rounds_its_size,
    sentence=_flipped("ceil_mode"),
    changes_sizes=True,
)
def pool_ceil_mode(patch: Patch, node: Node) -> None:
    patch.set_attrs(node, ceil_mode=1 - node.attrs.get("ceil_mode", 0))
