"""Writing files so that a failure leaves the old ones whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from foldviz.errors import BadFile

PathLike = str | os.PathLike[str]
LONGEST_NAME = 255  # bytes


def expanded(path: PathLike) -> Path:
    """With `~` resolved where it names a user. Path.expanduser would raise where it does not."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_writable(path: PathLike, overwrite: bool = True) -> None:
    target = expanded(path)
    if len(os.fsencode(target.name)) > LONGEST_NAME:
        raise BadFile(path, "this name is too long for a file. Choose a shorter one.")
    if not os.access(target.parent, os.F_OK):
        raise BadFile(path, f"the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise BadFile(path, "its folder is read-only. Save elsewhere.")
    if target.is_dir():
        raise BadFile(path, "this is a folder. Give the name of a file.")
    if target.exists() and not overwrite:
        raise BadFile(path, "this file exists already. Choose another name, or allow overwriting (--force).")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise BadFile(path, "this is read-only, or not an ordinary file. Choose another name.")


@contextmanager
def atomic(*paths: PathLike, overwrite: bool = True) -> Iterator[list[BinaryIO]]:
    """Open a draft beside each path. The drafts replace their targets only once all of them are complete."""
    targets = [expanded(path).resolve() for path in paths]
    if len(set(targets)) < len(targets):
        raise BadFile(paths[0], "two files cannot be saved under one name. Give each its own.")
    drafts = [target.with_name(f".foldviz-{os.urandom(6).hex()}.partial") for target in targets]
    try:
        for path in paths:
            require_writable(path, overwrite)
        with ExitStack() as cleanup:
            with ExitStack() as closing:
                files: list[BinaryIO] = []
                for draft in drafts:
                    files.append(closing.enter_context(draft.open("xb")))
                    cleanup.callback(draft.unlink, missing_ok=True)
                yield files
            for draft, target in zip(drafts, targets, strict=True):
                if target.exists():
                    shutil.copymode(target, draft)
            _swap_in(drafts, targets)
    except OSError as error:
        problem = f"cannot be written: {error.strerror or error}. Free some space or save elsewhere."
        raise BadFile(paths[0], problem) from error


def _swap_in(drafts: list[Path], targets: list[Path]) -> None:
    """Renaming a pair takes two steps. The old pair is set aside first, so that old and new never stand together."""
    aside = {target: draft.with_suffix(".old") for draft, target in zip(drafts, targets, strict=True)}
    with ExitStack() as rollback:
        for target in targets if len(targets) > 1 else ():
            if target.exists():
                target.replace(aside[target])
                rollback.callback(aside[target].replace, target)
            else:
                rollback.callback(target.unlink, missing_ok=True)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
        rollback.pop_all()
    for old in aside.values():
        old.unlink(missing_ok=True)


def write_file(path: PathLike, content: str | bytes, overwrite: bool = True) -> None:
    with atomic(path, overwrite=overwrite) as (file,):
        file.write(content.encode() if isinstance(content, str) else content)
