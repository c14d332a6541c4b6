"""The catalogue of conversion mistakes. Lessons make them on purpose, and diagnosis fits them to the evidence.

The mistakes are in `arithmetic`, `forbidden`, `operators` and `precision`. Each finds its place with a `block_index`
and writes its change into a `patch`. `inject` makes one in a network or a stepper.
"""

from foldviz.mistakes import arithmetic, forbidden, operators, precision  # noqa: F401 - they enter their mistakes
from foldviz.mistakes.inject import applicable, plant, what_if
from foldviz.mistakes.mistake import CATALOGUE, Mistake

__all__ = ["CATALOGUE", "Mistake", "applicable", "plant", "what_if"]
