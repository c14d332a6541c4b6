"""Comparing two networks: matching their layers, measuring the drift between them, and explaining it.

skeleton, filters, matching   which layer is which, from structure and weights alone
batching                      whether the first axis counts samples
boundaries, settling          the tensors at which both networks hold the same values
blocks, bench, rounding       each block's own error, against what its number type explains
sums, streaming, workers      the pass over the data
groups, outputs               each output's error, with every group of values on its own scale
coverage, non_finite          what the data could not show
verdict                       the outcome that all of this supports
comparison and the rest       the result
"""

from foldviz.drift.comparing import compare, compare_weights
from foldviz.drift.comparison import Comparison

__all__ = ["Comparison", "compare", "compare_weights"]
