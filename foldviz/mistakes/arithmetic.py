"""Mistakes in the arithmetic of a fold: s = gamma / sqrt(variance + epsilon), W' = s·W, b' = s·(b − mean) + beta."""

import math
from functools import partial

import numpy as np

from foldviz.graph import Node
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.mistake import Parameters, beside, fit_positive, mistake, number_text, usual
from foldviz.mistakes.patch import BETA, GAMMA, MEAN, VARIANCE, Patch

CAFFE_FACTOR = 999.982  # where Caffe's running sum settles with its default momentum of 0.999, in float32
batchnorm_mistake = partial(mistake, applies=BlockIndex.is_batchnorm)


def _both_epsilons(patch: Patch, site: Node, fitted: Parameters) -> str:
    return beside("epsilon", fitted["epsilon"], patch.epsilon(site)) if fitted else ""


@batchnorm_mistake(
    "wrong-epsilon",
    "Fold with another epsilon",
    explanation="The BatchNorm was folded with another epsilon than its own. Channels of small variance suffer most.",
    fix="Read epsilon from each BatchNorm instead of assuming a default: frameworks use anything from 1e-6 to 1e-3.",
    candidates=usual({"epsilon": 1e-3}, {"epsilon": 1e-5}, {"epsilon": 1e-6}),
    fit=fit_positive("epsilon", most=10),
    sentence=_both_epsilons,
)
def wrong_epsilon(patch: Patch, node: Node, *, epsilon: float | None = None) -> None:
    if epsilon is None:
        epsilon = 1e-5 if math.isclose(patch.epsilon(node), 1e-3, rel_tol=0.5) else 1e-3
    patch.set_attrs(node, epsilon=float(epsilon))


@batchnorm_mistake(
    "epsilon-outside-sqrt",
    "Add epsilon after the square root",
    explanation="The fold divided by sqrt(variance) + epsilon, not by sqrt(variance + epsilon). "
    "Channels of small variance come out too large.",
    fix="Add epsilon to the variance before taking the square root.",
    fit=fit_positive("epsilon", most=10),
    sentence=_both_epsilons,
)
def epsilon_outside_sqrt(patch: Patch, node: Node, *, epsilon: float | None = None) -> None:
    variance, own = patch.values(node, VARIANCE), patch.epsilon(node)
    wrong = np.sqrt(variance) + (own if epsilon is None else epsilon)
    patch.set_constant(node, GAMMA, patch.values(node, GAMMA) * np.sqrt(variance + own) / wrong)


@batchnorm_mistake(
    "moving-average-factor-ignored",
    "Ignore Caffe's moving-average factor",
    explanation="The mean and the variance still carry Caffe's moving-average factor: Caffe stores running sums, "
    "not averages.",
    fix="Divide the mean and the variance by the BatchNorm's third blob before folding.",
    candidates=usual({"factor": CAFFE_FACTOR}, {"factor": 10.0}, {"factor": 0.1}),
    fit=fit_positive("factor", most=1e6),
    sentence=lambda patch, site, fitted: f"The converted block matches a factor of {number_text(fitted['factor'])}.",
)
def moving_average_factor_ignored(patch: Patch, node: Node, *, factor: float = CAFFE_FACTOR) -> None:
    for slot in (MEAN, VARIANCE):
        patch.set_constant(node, slot, patch.values(node, slot) * factor)


def _has_bias(blocks: BlockIndex, node: Node) -> bool:
    return bool((layer := blocks.linear(node)) and Patch(blocks).bias(layer).any())


@mistake(
    "conv-bias-dropped",
    "Drop the layer's own bias",
    explanation="The layer's own bias was left out, so each channel is off by a constant.",
    fix="Start from the layer's bias, not from zero: the folded bias is scale · (bias − mean) + beta.",
    applies=_has_bias,
)
def conv_bias_dropped(patch: Patch, node: Node) -> None:
    layer = patch.blocks.layer(node)
    patch.set_bias(layer, np.zeros(layer.kernel.outputs))


@batchnorm_mistake(
    "mean-not-subtracted",
    "Forget the running mean",
    explanation="The running mean was left out of the folded bias, so each channel is off by scale · mean.",
    fix="Subtract the mean: the folded bias is scale · (bias − mean) + beta.",
)
def mean_not_subtracted(patch: Patch, node: Node) -> None:
    patch.set_constant(node, MEAN, patch.values(node, MEAN) * 0)


@batchnorm_mistake(
    "gamma-beta-swapped",
    "Swap gamma and beta",
    explanation="The BatchNorm's scale (gamma) and shift (beta) changed places.",
    fix="Check the order of the parameters. Darknet stores beta first; ONNX and Caffe store gamma first.",
)
def gamma_beta_swapped(patch: Patch, node: Node) -> None:
    scale_layer = patch.blocks.norm(node)[1:]
    scale, shift = patch.affine(scale_layer)
    gamma, beta = scale * patch.values(node, GAMMA), scale * patch.values(node, BETA) + shift
    patch.set_constant(node, GAMMA, beta)
    patch.set_constant(node, BETA, gamma)
    patch.neutralise(scale_layer)


@batchnorm_mistake(
    "variance-without-sqrt",
    "Forget the square root",
    explanation="The fold divided by variance + epsilon, not by its square root.",
    fix="Take the square root: the scale is gamma / sqrt(variance + epsilon).",
)
def variance_without_sqrt(patch: Patch, node: Node) -> None:
    deviation = np.sqrt(patch.values(node, VARIANCE) + patch.epsilon(node))
    patch.set_constant(node, GAMMA, patch.values(node, GAMMA) / deviation)


@batchnorm_mistake(
    "bn-dropped",
    "Drop the BatchNorm",
    explanation="The BatchNorm was removed without being folded, so its input passes on unnormalised.",
    fix="Fold the BatchNorm into the layer before removing it, and check that the new weights are the ones saved.",
)
def bn_dropped(patch: Patch, node: Node) -> None:
    patch.set_affine(patch.blocks.norm(node), 1, 0)


@batchnorm_mistake(
    "bn-applied-twice",
    "Apply the BatchNorm twice",
    explanation="The BatchNorm was folded and then applied again.",
    fix="Remove the BatchNorm once it is folded, and do not fold weights that are folded already.",
)
def bn_applied_twice(patch: Patch, node: Node) -> None:
    norm = patch.blocks.norm(node)
    scale, shift = patch.affine(norm)
    patch.set_affine(norm, scale * scale, scale * shift + shift)


def _follows_square_layer(blocks: BlockIndex, node: Node) -> bool:
    layer = blocks.layer_before(node)
    if layer is None or blocks.other_readers(layer):
        return False
    return layer.kernel.inputs == layer.kernel.outputs > layer.kernel.groups


@mistake(
    "wrong-scale-axis",
    "Scale along the input axis",
    explanation="The BatchNorm's scale went along the weight's input axis instead of its output axis. "
    "Both have the same length here, so nothing failed.",
    fix="Scale the output axis: axis 0 of a Conv, but axis 1 of a ConvTranspose, a MatMul or a Gemm without transB.",
    applies=_follows_square_layer,
)
def wrong_scale_axis(patch: Patch, node: Node) -> None:
    layer = patch.blocks.layer(node)
    scale, _ = patch.affine(patch.blocks.norm(node))
    patch.fold(layer, layer.kernel.per_input(scale))
