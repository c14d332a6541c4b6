"""Choosing a layer's integer weights so that its result, not each weight, stays closest to the float network's.

With x the inputs as they arrive in the 8-bit network, y the float network's result, and H the covariance of x:

1. Least squares moves W to where it best predicts y from x, which undoes some of the error of earlier layers.
2. The columns are rounded one at a time, and those still to come make up for each error, as far as H lets them
   (Frantar et al., GPTQ, 2022).
3. The bias takes what is left of the mean error.
"""

import math
from typing import NamedTuple

import numpy as np

from foldviz.graph import Array

LEVELS = 127
DAMPING = 0.01  # of H's mean diagonal: what keeps the weights of inputs that hardly vary in place
MAX_COLUMNS = 512  # that share an H, whose cost grows with the cube; the next ones take over what is left
BLOCK = 64  # columns whose errors are passed on in one matrix product


class Rounded(NamedTuple):
    levels: Array  # [groups, outputs, inputs], whole numbers
    steps: Array  # [groups, outputs]
    shift: Array  # [groups, outputs], to add to the bias


def rounded(weight: Array, x: Array, y: Array, per_channel: bool, finest: Array) -> Rounded:
    """`weight` is [groups, outputs, inputs], `x` [groups, inputs, rows] and `y` [groups, outputs, rows].

    `y` is without the bias. No step is finer than `finest`, so that the bias fits its integers.
    """
    width, rows = x.shape[1:]
    x_mean, y_mean = x.mean(axis=2, keepdims=True), y.mean(axis=2, keepdims=True)
    x = x - x_mean
    variances = np.einsum("gir,gir->gi", x, x) / rows
    # Few rows per input would be fitted by chance, so H then counts for less.
    damping = (DAMPING + width / rows) * variances.mean(axis=1, keepdims=True) + 1e-6 * variances.mean() + 1e-20
    order = np.argsort(-variances.sum(axis=0), kind="stable")  # the inputs that vary most get the most help
    residual, levels, steps = y - y_mean - weight @ x, np.empty_like(weight), None
    for columns in np.array_split(order, math.ceil(width / MAX_COLUMNS)):
        own, old = x[:, columns], weight[..., columns]
        h = (own @ own.swapaxes(1, 2)).astype(float) / rows
        np.einsum("gii->gi", h)[...] += damping
        inverse = np.linalg.inv(h)
        target = old + _correction(residual, own, inverse.astype(np.float32))
        if steps is None:
            peaks = (np.abs(each).max(axis=2, initial=0) for each in (target, weight[..., order[len(columns) :]]))
            steps = np.maximum(np.maximum(*peaks) / LEVELS, finest).astype(np.float32)[..., None]
            steps = steps if per_channel else np.full_like(steps, steps.max())
        upper = np.linalg.cholesky((inverse + inverse.swapaxes(1, 2)) / 2).swapaxes(1, 2)
        levels[..., columns] = new = _compensated(target / steps, upper / np.einsum("gii->gi", upper)[..., None])
        if columns[-1] != order[-1]:
            residual -= (new * steps - old) @ own
    assert steps is not None
    return Rounded(levels, steps[..., 0], (y_mean - (levels * steps) @ x_mean)[..., 0])


def _correction(residual: Array, x: Array, inverse: Array) -> Array:
    """The least-squares change, cut down to the share on which two halves of the samples agree. The rest is chance."""
    rows = x.shape[2]
    halves = slice(rows // 2), slice(rows // 2, None)
    first, second = (residual[..., half] @ x[..., half].swapaxes(1, 2) / rows for half in halves)
    one, other = first @ inverse, second @ inverse
    agreed, total = 4 * np.vdot(one, second), np.vdot(one + other, first + second)
    return np.asarray((one + other) * np.clip(agreed / total if total > 0 else 0, 0, 1))


def _compensated(wanted: Array, shares: Array) -> Array:
    """Round column i, and take `shares[:, i, j]` of its error from each later column j."""
    columns, shares = np.ascontiguousarray(wanted.swapaxes(1, 2), np.float32), shares.astype(np.float32)
    for start in range(0, columns.shape[1], BLOCK):
        block, stop = columns[:, start : start + BLOCK], start + BLOCK
        errors = np.zeros_like(block)
        for i in range(block.shape[1]):
            column = block[:, i] - (shares[:, None, start : start + i, start + i] @ errors[:, :i])[:, 0]
            block[:, i] = np.clip(np.rint(column), -LEVELS, LEVELS)
            errors[:, i] = column - block[:, i]
        columns[:, stop:] -= shares[:, start:stop, stop:].swapaxes(1, 2) @ errors
    return columns.swapaxes(1, 2)
