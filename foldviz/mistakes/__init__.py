"""The catalogue of conversion mistakes. Lessons make them on purpose, and diagnosis fits them to the evidence.

The mistakes are in `arithmetic`, `forbidden`, `operators` and `precision`. Each finds its place with a `block_index`
and writes its change into a `patch`. `inject` makes one in a network or a stepper.
"""

from foldviz.mistakes.catalogue import CATALOGUE, Mistake
from foldviz.mistakes.inject import applicable, plant, what_if

__all__ = ["CATALOGUE", "Mistake", "applicable", "plant", "what_if"]
