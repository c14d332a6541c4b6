"""`Mistake`, and the decorator that adds one to the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foldviz.graph import Node
from foldviz.mistakes.block_index import BlockIndex, Nodes
from foldviz.mistakes.parameters import Candidates, Fit, Parameters, Sentence, usual

Make = Callable[..., None]
CATALOGUE: dict[str, "Mistake"] = {}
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
