"""All the mistakes. Where two fit the evidence equally, diagnosis names the one that is entered first."""

from foldviz.mistakes import arithmetic, forbidden, operators, precision  # noqa: F401 - they enter their mistakes
from foldviz.mistakes.mistake import CATALOGUE, Mistake

__all__ = ["CATALOGUE", "Mistake"]
