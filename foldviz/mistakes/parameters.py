"""How diagnosis finds a mistake's parameters: the values to try, how to fit others, and how to report them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldviz.graph import Array, Node
from foldviz.mistakes.block_index import Nodes
from foldviz.mistakes.patch import Patch

Parameters = Mapping[str, Any]
Decode = Callable[[Array], Parameters]
Candidates = Callable[[Patch, Node, Nodes], Sequence[Parameters]]  # given the site and the converted block's nodes
Sentence = Callable[[Patch, Node, Parameters], str]


class Fit(NamedTuple):
    """`coordinates` gives the point where a fit starts, and what any point means. A step of 1 should be large, and
    the error near linear."""

    coordinates: Callable[[Patch, Node, Parameters], tuple[Array, Decode]]
    admits: Callable[[Parameters], bool] = lambda parameters: True  # whether fitted values are still this mistake


def usual(*parameters: Parameters) -> Candidates:
    return lambda patch, site, converted: parameters


def fit_positive(name: str) -> Fit:
    """Without a value to start from, it starts at the site's own epsilon."""

    def coordinates(patch: Patch, site: Node, start: Parameters) -> tuple[Array, Decode]:
        return np.log([start.get(name) or patch.epsilon(site) or 1e-5]), lambda point: {name: float(np.exp(point[0]))}

    return Fit(coordinates)


def beside(name: str, converted: Any, own: Any) -> str:
    converted, own = (x if isinstance(x, str) else number_text(x) for x in (converted, own))
    return f"The converted block matches {name} {converted}; the original says {own}."


def number_text(values: Any) -> str:
    texts = [f"{value + 0.0:.6g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"
