"""`Mistake`, and the decorator that adds one to the catalogue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from foldviz.graph import Node
from foldviz.mistakes.block_index import BlockIndex, Nodes

Make = Callable[..., None]
CATALOGUE: dict[str, "Mistake"] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Mistake:
    cause: str
    title: str
    explanation: str
    fix: str
    applies: Callable[[BlockIndex, Node], object]  # true at each node where it can be made: a "site"
    make: Make  # (patch, site, **parameters): turns the correct block into the faulty one
    nodes: Callable[[BlockIndex, Node], Nodes]  # those that a finding at a site names
    defaults: Mapping[str, Any] = field(default_factory=dict)  # its parameters; None is chosen to suit the block

    def __repr__(self) -> str:
        return f"<Mistake {self.cause}: {self.title}>"


def mistake(
    cause: str,
    title: str,
    *,
    explanation: str,
    fix: str,
    applies: Callable[[BlockIndex, Node], object],
    nodes: Callable[[BlockIndex, Node], Nodes] = BlockIndex.block,
) -> Callable[[Make], Make]:
    """Enter a function in the catalogue. Its keyword-only arguments are the mistake's parameters."""

    def enter(make: Make) -> Make:
        CATALOGUE[cause] = Mistake(cause, title, explanation, fix, applies, make, nodes, make.__kwdefaults__ or {})
        return make

    return enter
