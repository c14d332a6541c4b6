"""Running a network, or a piece of one, and the data to run it on."""

from foldviz.runtime.feeds import prepare
from foldviz.runtime.random_inputs import random_feeds
from foldviz.runtime.session import Session, run

__all__ = ["Session", "prepare", "random_feeds", "run"]
