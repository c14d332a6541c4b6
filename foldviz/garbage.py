"""Keeping Python's cycle collector out of work that only builds."""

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
