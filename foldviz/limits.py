"""Sizes past which input is refused at once. Each lies far above any real model."""

from foldviz.errors import BadGraph

MAX_NODES = 500_000
MAX_NESTING = 24
MAX_ELEMENTS = 2**32  # of one declared tensor
MAX_TEXT_BYTES = 64 * 2**20  # of a definition written as text
MAX_RUNTIME_SECONDS = 300.0  # for a device runtime to load a model and run one batch


def require_within(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise BadGraph(f"{what} is {amount:,}, past foldviz's limit of {limit:,}. Check that the file is not damaged.")
