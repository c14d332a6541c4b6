"""The errors that bad input raises."""

from os import PathLike


class FoldvizError(Exception):
    """The base of every error that bad input raises."""


class BadFile(FoldvizError):
    """A file that cannot be read or written. `problem` gives the cause, then what to do."""

    def __init__(self, path: str | PathLike[str], problem: str, line: int | None = None) -> None:
        super().__init__(path, problem, line)
        self.path, self.problem, self.line = path, problem, line

    def __str__(self) -> str:
        return f"{self.path}{f', line {self.line}' if self.line else ''}: {self.problem}"


class MissingShape(BadFile):
    """A model that loads only if `inputs=` gives a shape or an example. Loading fills in a path that is left empty."""


class BadGraph(FoldvizError):
    """A network whose layers do not fit together. Loading adds the file's name."""


class CannotRun(FoldvizError):
    """A network that loads, but that no runtime here can execute."""
