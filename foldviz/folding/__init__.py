"""The algebra on arrays, the rules that find patterns, and the stepper that applies them."""

from foldviz.folding.stepper import Stepper, fold, patterns
from foldviz.folding.steps import KINDS, Change, Obstacle, Refusal, Step
from foldviz.graph.affine import Affine

__all__ = ["KINDS", "Affine", "Change", "Obstacle", "Refusal", "Step", "Stepper", "fold", "patterns"]
