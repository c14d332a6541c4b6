"""The measure by which quantising makes all its choices: the same as a verdict's `output_error`."""

from collections.abc import Sequence

from foldviz.drift.measuring.statistics import error_statistics
from foldviz.graph import Graph
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.sessions.session import Session


def outputs_of(network: Graph, batches: Sequence[Feeds]) -> list[Feeds]:
    return list(map(Session(network).run, batches))


def output_error(right: Sequence[Feeds], results: Sequence[Feeds]) -> float:
    """Relative L2, of the output where it is largest."""
    errors = (error_statistics([x[name] for x in right], [y[name] for y in results]) for name in right[0])
    return max(each.overall for each in errors)
