"""Comparing two mappings, so that a step redraws only what changed."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")


def changed_keys(old: Mapping[Key, object], new: Mapping[Key, object]) -> set[Key]:
    """The keys that came, went or got another value. The values must be hashable."""
    return {key for key, _ in old.items() ^ new.items()}
