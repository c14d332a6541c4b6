"""The data files in a folder, in the order that their samples have."""

import os
import re
from pathlib import Path

ARRAY_SUFFIXES = frozenset((".npy", ".npz"))


def files_in(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """In natural order, with those in subfolders. Links are followed, but no folder is read twice.

    Hidden files and folders are left out: macOS and Jupyter put copies and lookalikes there. A broken link is listed,
    so that reading it fails rather than a sample going missing.
    """
    found: list[Path] = []
    seen = set(Path(os.path.realpath(folder)).parents)  # a link to one of these would lead back here
    for place, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(place).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=_padded)
        found += (Path(place, name) for name in names if not name.startswith("."))
    return sorted((path for path in found if path.suffix.lower() in suffixes), key=natural_order)


def natural_order(path: Path) -> list[tuple[str, str]]:
    """A key that puts sample_2 ahead of sample_10, and otherwise sorts as text does."""
    return [(_padded(part), part) for part in path.parts]


def _padded(name: str) -> str:
    return re.sub("[0-9]+", lambda number: number[0].zfill(32), name)
