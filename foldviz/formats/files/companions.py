"""Finding the rest of a model: the other file of a pair, or the model in a folder.

Folders hold all sorts of files, so candidates are tried, and one that fails is passed over. The exception is a file
that is named as the companion would be: to take another in its place would load the wrong weights.
"""

import os
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from foldviz.errors import BadFile, FoldvizError
from foldviz.formats.files.reading import identify, read, read_pair
from foldviz.formats.files.signatures import failed_download
from foldviz.formats.interface import NAMES, USUAL_NAMES, Inputs, Role, head_of, module, with_notes
from foldviz.graph import Graph
from foldviz.text import listed


def read_file(path: Path, inputs: Inputs) -> Graph:
    """A whole model, or one file of a pair with the other that lies beside it."""
    name, role = identify(path)
    if role == "model":
        return read(name, path, None, inputs)
    wanted: Role = "weights" if role == "definition" else "definition"
    neighbours = [other for other in _listing(path.parent) if other.name != path.name]
    claimed = {other for other in neighbours if wanted in _roles(other, [name])}
    usual = {other for other in neighbours if _has_usual_name(other, [name], [wanted])}
    # Solvers and label maps share the definitions' extensions. Nothing shares those of the weights.
    likely = {other for other in usual if other in claimed or wanted == "weights" or _is_damaged(other)}
    same_stem = {other for other in claimed | usual if _stem(other) == _stem(path)}

    def load(other: Path) -> Graph:
        pair = (path, other) if role == "definition" else (other, path)
        return read(name, *pair, inputs) if other in claimed else read_pair(*pair, inputs)  # its error names the fault

    candidates = _Candidates(load, likely)
    candidates.try_loading(same_stem)
    if not candidates.loaded and not same_stem & likely:
        candidates.try_loading((claimed | likely) - same_stem)
    if len(best := candidates.best()) > 1:
        raise BadFile(path, f"several {wanted} files beside it fit: {_names(best)}. Name the one that you mean.")
    if best:
        return candidates.chosen()
    if role == "weights" or same_stem & likely & claimed:
        raise candidates.failure() or BadFile(path, f"these {NAMES[name]} weights need their definition. Give both.")
    network = read(name, path, None, inputs)
    if candidates.failures and not network.source.has_weights:
        return with_notes(network, f"No weights beside it fit. {candidates.failure()}")
    return network


def read_folder(folder: Path, inputs: Inputs) -> Graph:
    """The one model in it that loads."""
    files, models = _listing(folder), set(models_in(folder))
    usual = {file for file in files if _has_usual_name(file, NAMES, ["model", "definition"])}
    likely = {file for file in usual if file in models or _is_damaged(file)}
    candidates = _Candidates(lambda file: read_file(file, inputs), likely)
    candidates.try_loading(models | likely, until_tie=True)
    if len(candidates.best()) > 1:
        several = sorted(models - candidates.failures.keys())
        raise BadFile(folder, f"this folder holds several models: {_names(several)}. Name one.")
    if not candidates.loaded:
        raise candidates.failure() or BadFile(folder, "this folder holds no model. Check the path.")
    return candidates.chosen()


def models_in(folder: Path) -> list[Path]:
    """The files that start as a model or a definition does."""
    return [file for file in _listing(folder) if _roles(file, NAMES) & {"model", "definition"}]


class _Loaded(NamedTuple):
    """What is kept of a candidate that has loaded. The greater one is the better."""

    has_weights: bool
    for_inference: bool
    weights: tuple[Path, ...]


class _Candidates:
    """Loads candidates, and keeps the best network. A failure is reported if the file is among the `likely` ones."""

    def __init__(self, load: Callable[[Path], Graph], likely: set[Path]) -> None:
        self._load, self._likely = load, likely
        self._network: Graph | None = None
        self.loaded: dict[Path, _Loaded] = {}
        self.failures: dict[Path, FoldvizError] = {}

    def try_loading(self, files: Iterable[Path], until_tie: bool = False) -> None:
        for file in sorted(files):
            try:
                network = self._load(file)
            except FoldvizError as error:
                self.failures[file] = error.with_traceback(None)  # whose frames would hold on to the weights
                continue
            source = network.source
            self.loaded[file] = _Loaded(source.has_weights, not source.is_for_training, source.paths[1:])
            if self.loaded[file] == max(self.loaded.values()):
                self._network = network
            if until_tie and sum(each.has_weights and each.for_inference for each in self.loaded.values()) > 1:
                return

    def best(self) -> list[Path]:
        """Those with weights, if any has some. A deploy definition wins over one that trains the same weights."""
        complete = {file: each for file, each in self.loaded.items() if each.has_weights} or self.loaded
        deployed = {each.weights for each in complete.values() if each.for_inference}
        return [file for file, each in complete.items() if each.for_inference or each.weights not in deployed]

    def failure(self) -> FoldvizError | None:
        return self.failures[max(self.failures, key=self._likely.__contains__)] if self.failures else None

    def chosen(self) -> Graph:
        assert self._network is not None
        if self._likely.isdisjoint(self.failures):
            return self._network
        note = f"{self.best()[0].name} was taken, since another file failed. {self.failure()}"
        return with_notes(self._network, note)


def _listing(folder: Path) -> list[Path]:
    """With the broken links, which an unfinished download leaves."""
    return sorted(path for path in folder.glob("[!.]*") if not os.path.isdir(path))  # noqa: PTH112 (it never raises)


def _roles(path: Path, formats: Iterable[str]) -> set[Role | None]:
    try:
        head = head_of(path) if path.is_file() else b""
        return {module(name).role(path, head) for name in formats if head}
    except (OSError, FoldvizError):
        return set()


def _is_damaged(path: Path) -> bool:
    """Whether it is plain that the file's real content is not there."""
    try:
        return not path.is_file() or not (head := head_of(path)).strip() or bool(failed_download(head))
    except OSError:
        return True


def _has_usual_name(path: Path, formats: Iterable[str], roles: list[Role]) -> bool:
    patterns = (pattern for name in formats for role in roles for pattern in USUAL_NAMES[name].get(role, ()))
    return any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns)


def _stem(path: Path) -> str:
    """What the two files of a pair have in common: Caffe2's and old Paddle's differ in one word."""
    return re.sub("predict|init|__model__|__params__", "", path.stem.casefold())


def _names(paths: Iterable[Path]) -> str:
    return listed((path.name for path in paths), most=8)
