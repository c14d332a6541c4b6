"""What differs from one state to the next, so that a step redraws only that."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")


def differing(old: Mapping[Key, object], new: Mapping[Key, object]) -> set[Key]:
    """The keys that came, went or got another value. The values must be hashable."""
    return {key for key, _ in old.items() ^ new.items()}
