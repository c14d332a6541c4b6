"""Paddle's .pdmodel, PIR .json and __model__ files: their parsers, the lowerings in `ops`, and a reader."""

import re
from contextlib import suppress
from pathlib import Path

from foldviz.errors import BadFile
from foldviz.formats.interface import Role
from foldviz.formats.paddle import desc, parameters
from foldviz.formats.paddle.reader import read

__all__ = ["read", "role"]

_PIR = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*?("magic"\s*:\s*"pir"|"#"\s*:\s*"region_0")', re.DOTALL)


def role(path: Path, head: bytes) -> Role | None:
    """A program that has one file per parameter beside it needs no companion, and so counts as a whole model."""
    if parameters.START.match(head):
        return "weights"
    if _PIR.match(head):
        return "definition"
    if not desc.START.match(head):
        return None
    with suppress(BadFile):
        if parameters.lie_beside(path, desc.parameter_names(path)):
            return "model"
    return "definition"
