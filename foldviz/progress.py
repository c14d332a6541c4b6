"""Progress bars for long work, in terminals and notebooks."""

import sys
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
PATIENCE = 1.0  # seconds; quicker work shows nothing, and never pays for importing tqdm


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a bar once the work turns out to be long."""
    remaining, start = iter(items), monotonic()
    for done, item in enumerate(remaining, 1):
        yield item
        if monotonic() - start > PATIENCE:
            from tqdm.auto import tqdm

            watched = "ipykernel" in sys.modules or sys.stderr.isatty()
            yield from tqdm(remaining, desc=label, total=total, initial=done, leave=False, disable=not watched)
