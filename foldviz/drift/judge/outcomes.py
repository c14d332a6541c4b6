"""What a comparison can conclude."""

from enum import StrEnum
from typing import NamedTuple

from foldviz.graph import Node


class Outcome(StrEnum):
    SAME = "same"  # within the rounding of float32 or better
    LOSSY = "lossy"  # no conversion fault, but the declared float16 or int8 has a cost
    DIFFERENT = "different"
    CANNOT_TELL = "cannot-tell"


class Objection(NamedTuple):
    """A reason against "the same" that is no block's own error."""

    outcome: Outcome  # DIFFERENT or CANNOT_TELL
    reason: str  # a clause
    remedy: str  # a sentence: what would put it right, or settle it
    nodes: tuple[Node, ...] = ()  # of the original, where it has a place
