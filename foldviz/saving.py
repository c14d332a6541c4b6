"""Writing files so that a failure leaves the old ones whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from foldviz.errors import BadFile

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike, overwrite: bool = True) -> None:
    target = Path(path).expanduser()
    if target.is_dir():
        raise BadFile(path, "this is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise BadFile(path, f"the folder {target.parent} does not exist. Create it first.")
    if target.exists() and not overwrite:
        raise BadFile(path, "this file exists already. Choose another name, or allow overwriting (--force).")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise BadFile(path, "this is read-only, or not an ordinary file. Choose another name.")


@contextmanager
def atomic(*paths: PathLike, overwrite: bool = True) -> Iterator[list[BinaryIO]]:
    """Open a draft beside each path. The drafts replace their targets only once all of them are complete."""
    targets = [Path(path).expanduser().resolve() for path in paths]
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
            for draft, target in zip(drafts, targets, strict=True):
                draft.replace(target)
    except OSError as error:
        problem = f"cannot be written: {error.strerror or error}. Free some space or save elsewhere."
        raise BadFile(paths[0], problem) from error


def write_file(path: PathLike, content: str | bytes, overwrite: bool = True) -> None:
    with atomic(path, overwrite=overwrite) as (file,):
        file.write(content.encode() if isinstance(content, str) else content)
