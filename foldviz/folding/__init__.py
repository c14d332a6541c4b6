"""Folding: `rules/` has one file per kind of step, and `affine/` the algebra that most of them share.

A rule writes into a `step_draft` and gives a step or a refusal (`steps`). The `planner` tries the rules all over a
graph, and the `stepper` moves along the resulting `timeline`. `sums`, `windows` and `branches` hold the algebra of
parallel Convs.
"""

from foldviz.folding.overview import patterns
from foldviz.folding.rules import KINDS
from foldviz.folding.stepper import Stepper, fold
from foldviz.folding.steps import Change, Obstacle, Refusal, Step

__all__ = ["KINDS", "Change", "Obstacle", "Refusal", "Step", "Stepper", "fold", "patterns"]
