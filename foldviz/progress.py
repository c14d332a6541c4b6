"""Progress bars for long work, in terminals and notebooks."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
PATIENCE = 1.0  # seconds; quicker work shows nothing, and never pays for importing tqdm
# A front with a bar of its own sets this. It gets the label, the items done and their total, and may raise to stop.
watcher: ContextVar[Callable[[str, int, int | None], None] | None] = ContextVar("watcher", default=None)


def checkpoint(label: str) -> None:
    """Let a front that watches call the work off here."""
    if watch := watcher.get():
        watch(label, 0, None)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a bar once the work turns out to be long."""
    remaining, start = iter(items), monotonic()
    watch = watcher.get()
    for done, item in enumerate(remaining, 1):
        if watch:
            watch(label, done - 1, total)
        yield item
        if not watch and monotonic() - start > PATIENCE:
            from tqdm.auto import tqdm

            watched = "ipykernel" in sys.modules or sys.stderr.isatty()
            yield from tqdm(remaining, desc=label, total=total, initial=done, leave=False, disable=not watched)
