"""Comparing two networks: matching their layers, measuring the drift between them, and explaining it.

skeleton, filters, matching   which layer is which, from structure and weights alone
boundaries, settling          the tensors at which both networks hold the same values
blocks, bench, rounding       each block's own error, against what its number type explains
sums, streaming, workers      the pass over the data
comparison and the rest       the result
"""

from foldviz.drift.comparing import compare, compare_weights
from foldviz.drift.comparison import Comparison

__all__ = ["Comparison", "compare", "compare_weights"]
