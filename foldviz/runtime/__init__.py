"""Running a network, or a piece of one, and the data to run it on."""

from foldviz.runtime.feeds import prepare, random_feeds
from foldviz.runtime.session import Session, run

__all__ = ["Session", "prepare", "random_feeds", "run"]
