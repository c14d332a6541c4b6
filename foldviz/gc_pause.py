"""Pausing Python's cycle collector. A network is in no reference cycle, so its weights are freed without it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive, and the collector would search them again and again."""
    if was_enabled := gc.isenabled():  # if it is off, another thread may be about to turn it on for good
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def cycles_freed() -> Iterator[None]:
    """For a call into a library whose objects form cycles around weights. Only the newest objects are searched."""
    with collection_paused():
        yield
        gc.collect(0)
