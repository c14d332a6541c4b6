"""Finding the files that a model names: ONNX's external data, and Paddle's files of one parameter each."""

import os
from pathlib import Path


def locate(model: Path, name: str) -> Path | None:
    """The file of this name beside the model, or None if the name or a link leads out of the model's folder.

    A model that is itself a link, as in Hugging Face's cache, may have links to files that are stored with it.
    """
    folder = _real(model.parent)
    written = folder / name.replace("\0", "")
    path = _real(written)
    if path.is_relative_to(folder):
        return path
    is_link = ".." not in written.parts and written.is_relative_to(folder)
    return path if is_link and any(map(path.is_relative_to, _stores(model))) else None


def _stores(model: Path) -> list[Path]:
    """The folders that a linked model is stored in.

    Hugging Face's cache links to `<repository>/blobs`. From there, large files are linked on to the `blobs` folder that
    all repositories share.
    """
    if not model.is_symlink():
        return []
    first = _real((model.parent / model.readlink()).parent)
    shared = [_real(first.parent.parent / "blobs")] if first.name == "blobs" else []
    return [first, _real(model).parent, *shared]


def _real(path: Path) -> Path:
    """Path.resolve would raise on a loop of links."""
    return Path(os.path.realpath(path))
