"""The catalogue of conversion mistakes. Lessons make them on purpose, and diagnosis fits them to the evidence."""

from foldviz.mistakes.catalogue import CATALOGUE, Mistake
from foldviz.mistakes.planting import applicable, plant, what_if

__all__ = ["CATALOGUE", "Mistake", "applicable", "plant", "what_if"]
