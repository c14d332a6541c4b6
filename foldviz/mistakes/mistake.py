"""`Mistake`, the decorator that enters one in the catalogue, and how diagnosis finds and reports its parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldviz.graph import Array, Node
from foldviz.mistakes.block_index import BlockIndex, Nodes
from foldviz.mistakes.patch import Patch

CATALOGUE: dict[str, "Mistake"] = {}  # where two fit the evidence equally, diagnosis names the one entered first
Make = Callable[..., None]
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


def fit_positive(name: str, most: float = math.inf) -> Fit:
    """Without a value to start from, it starts at the site's own epsilon. Past `most`, it imitates another fault."""

    def coordinates(patch: Patch, site: Node, start: Parameters) -> tuple[Array, Decode]:
        return np.log([start.get(name) or patch.epsilon(site) or 1e-5]), lambda point: {name: float(np.exp(point[0]))}

    return Fit(coordinates, lambda fitted: fitted[name] <= most)


def beside(name: str, converted: Any, own: Any) -> str:
    converted, own = (x if isinstance(x, str) else number_text(x) for x in (converted, own))
    return f"The converted block matches {name} {converted}; the original says {own}."


def number_text(values: Any) -> str:
    texts = [f"{value + 0.0:.6g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"


NO_PARAMETERS = usual({})


@dataclass(frozen=True, eq=False, repr=False)
class Mistake:
    cause: str
    title: str
    explanation: str
    fix: str
    applies: Callable[[BlockIndex, Node], object]  # true at each node where it can be made: a "site"
    make: Make  # (patch, site, **parameters): turns the correct block into the faulty one
    nodes: Callable[[BlockIndex, Node], Nodes] = BlockIndex.block  # those that a finding at a site names
    candidates: Candidates = NO_PARAMETERS  # the parameters that diagnosis tries; with none, it does not search for it
    fit: Fit | None = None
    sentence: Sentence = lambda patch, site, parameters: ""  # what a finding adds about this very site
    changes_sizes: bool = False
    rounds_weights: bool = False  # whether it leaves the weights on a grid, by which it can be recognised

    @property
    def defaults(self) -> Parameters:
        """Its parameters. One that is None is chosen to suit the block."""
        return self.make.__kwdefaults__ or {}

    def __repr__(self) -> str:
        return f"<Mistake {self.cause}: {self.title}>"


def mistake(cause: str, title: str, **fields: Any) -> Callable[[Make], Make]:
    """Enter a function in the catalogue, with the fields of `Mistake`. Its keyword arguments are its parameters."""

    def enter(make: Make) -> Make:
        CATALOGUE[cause] = Mistake(cause, title, make=make, **fields)
        return make

    return enter
