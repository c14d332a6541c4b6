"""Fitting a few parameters of a function that can only be evaluated."""

from collections.abc import Callable

import numpy as np

from foldviz.graph import Array

STEPS = 20


def least_squares(differences: Callable[[Array], Array | None], point: Array, nudge: float = 1e-2) -> Array:
    """Gauss-Newton steps, halved while they overshoot, until one gains next to nothing."""
    current = differences(point)
    for done in range(STEPS):
        nudged = [moved for unit in np.eye(len(point)) if (moved := differences(point + nudge * unit)) is not None]
        if current is None or len(nudged) < len(point):
            break
        slopes = ((np.array(nudged) - current) / nudge).astype(np.float64)
        step = np.linalg.lstsq(slopes @ slopes.T, -slopes @ current, rcond=1e-12)[0]
        step /= max(1, np.abs(step).max() / 4 ** (done + 1))
        before = np.linalg.norm(current)
        for share in (1, 1 / 2, 1 / 8):
            if (moved := differences(point + share * step)) is not None and np.linalg.norm(moved) < before:
                point, current = point + share * step, moved
                break
        if np.linalg.norm(current) > 0.99 * before:
            break
    return point
