"""Measuring: running two matched models over the data, and reducing their tensors to error statistics."""

from foldviz.drift.measuring.accuracy import Accuracy, Flip, Metric
from foldviz.drift.measuring.activations import Activations
from foldviz.drift.measuring.batching import Batching
from foldviz.drift.measuring.groups import Group, GroupErrors
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.drift.measuring.statistics import ErrorStatistics, error_statistics, is_finite, numbers, relative_error
from foldviz.drift.measuring.weights import WeightDrift, Weights

__all__ = ["Accuracy", "Activations", "Batching", "ErrorStatistics", "Flip", "Group", "GroupErrors", "Metric"]
__all__ += ["ModelPair", "WeightDrift", "Weights", "error_statistics", "is_finite", "numbers", "relative_error"]
