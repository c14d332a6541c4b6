"""A comparison on matplotlib axes. Each plot takes `ax=` and `theme=`, and returns its axes.

parameters, activations, network   the plots
contrast                           the plot of what a finding says differs
quantiser_grid                     channel ranges on an 8-bit grid
style, index_axis                  their look, and the axis of channels or layers
readout, png                       what the marks stand for, and a plot as a picture for the browser
"""

from foldviz.plots.activations import channels, error_map, histograms
from foldviz.plots.contrast import difference
from foldviz.plots.network import depth, heatmap
from foldviz.plots.parameters import bias, factors, weight_error, weights
from foldviz.plots.quantiser_grid import ranges

__all__ = [
    "bias",
    "channels",
    "depth",
    "difference",
    "error_map",
    "factors",
    "heatmap",
    "histograms",
    "ranges",
    "weight_error",
    "weights",
]
