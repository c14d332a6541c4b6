"""Comparing two models: how far apart they are, and whether that is more than rounding.

matching/    which layers and tensors belong together
measuring/   running both models, and reducing their tensors to error statistics
blocks/      each block's own error, against what rounding explains
judge/       the verdict
pipeline, recording_pipeline   the order in which those run
result, rows, channels         the result
fold_check   the check of `foldviz fold`
"""

from foldviz.drift.blocks.block import Block
from foldviz.drift.judge.outcomes import Outcome
from foldviz.drift.matching import Boundary, CanonicalGraph, LinearPair, Pins
from foldviz.drift.measuring import ModelPair, WeightDrift, error_statistics, numbers
from foldviz.drift.result import Measurement
from foldviz.drift.rows import LayerDrift

__all__ = ["Block", "Boundary", "CanonicalGraph", "LayerDrift", "LinearPair", "Measurement", "ModelPair", "Outcome"]
__all__ += ["Pins", "WeightDrift", "error_statistics", "numbers"]
