"""Writing files atomically, and refusing to replace a file that a result was read from."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from foldviz.errors import BadFile
from foldviz.text import listed

PathLike = str | os.PathLike[str]
LONGEST_NAME = 255  # bytes


class SourceFile(NamedTuple):
    """A file that a network or a comparison was read from. Both paths are absolute."""

    path: Path
    model: Path | None = None  # saving a model under this name may replace it; nothing may replace data


def expanded(path: PathLike) -> Path:
    """With `~` resolved where it names a user. Path.expanduser would raise where it does not."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_writable(
    *paths: PathLike, overwrite: bool = True, sources: Iterable[SourceFile] = (), models: Collection[PathLike] = ()
) -> None:
    """Check all the files that one command writes, before it writes any.

    `overwrite` does not extend to `sources`. Only `models`, the names that the caller gave for a model, do.
    """
    for path in paths:
        _require_writable_path(path)
    targets = list(map(_target, paths))
    if twice := next((path for path in paths if targets.count(_target(path)) > 1), None):
        raise BadFile(twice, "two files cannot be saved under one name. Give each its own.")
    existing = {path: identity for path in paths if (identity := _identity(path))}
    if not existing:
        return
    named = set(map(_identity, models)) - {None}
    kept = {_identity(file.path) for file in sources if not (file.model and _identity(file.model) in named)}
    if read := [path for path, identity in existing.items() if identity in kept]:
        files = "this file" if len(read) == 1 else "these files"
        problem = f"saving would replace {files}, which the network or its data was read from. Choose another name."
        hint = " To replace a model of two files, name both in save() or after `foldviz fold -o`." * bool(models)
        raise BadFile(_all(read), problem + hint)
    if not overwrite:
        files = "this file exists" if len(existing) == 1 else "these files exist"
        raise BadFile(_all(existing), f"{files} already. Choose another name, or allow overwriting (--force).")


def _require_writable_path(path: PathLike) -> None:
    target = expanded(path)
    if len(os.fsencode(target.name)) > LONGEST_NAME:
        raise BadFile(path, "this name is too long for a file. Choose a shorter one.")
    if not os.access(target.parent, os.F_OK):
        raise BadFile(path, f"the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise BadFile(path, "its folder is read-only. Save elsewhere.")
    if target.is_dir():
        raise BadFile(path, "this is a folder. Give the name of a file.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise BadFile(path, "this is read-only, or not an ordinary file. Choose another name.")


def _target(path: PathLike) -> Path:
    return Path(os.path.realpath(expanded(path)))


def _identity(path: PathLike) -> tuple[int, int] | None:
    """The same for every link to a file and every spelling of its name, and None if there is no such file."""
    try:
        status = expanded(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _all(paths: Collection[PathLike]) -> str:
    return listed(map(str, paths), most=len(paths))


@contextmanager
def atomic(*paths: PathLike, overwrite: bool = True) -> Iterator[list[BinaryIO]]:
    """Open a temporary file beside each path. They replace their targets only once all of them are complete."""
    targets = list(map(_target, paths))
    temporaries = [target.with_name(f".foldviz-{os.urandom(6).hex()}.partial") for target in targets]
    try:
        require_writable(*paths, overwrite=overwrite)
        with ExitStack() as cleanup:
            with ExitStack() as closing:
                files: list[BinaryIO] = []
                for temporary in temporaries:
                    files.append(closing.enter_context(temporary.open("xb")))
                    cleanup.callback(temporary.unlink, missing_ok=True)
                yield files
            for temporary, target in zip(temporaries, targets, strict=True):
                if target.exists():
                    shutil.copymode(target, temporary)
            _swap_in(temporaries, targets)
    except OSError as error:
        problem = f"cannot be written: {error.strerror or error}. Free some space or save elsewhere."
        raise BadFile(paths[0], problem) from error


def _swap_in(temporaries: list[Path], targets: list[Path]) -> None:
    """Renaming a pair takes two steps. The old pair is set aside first, so that old and new never stand together."""
    backups = {target: temporary.with_suffix(".old") for temporary, target in zip(temporaries, targets, strict=True)}
    with ExitStack() as rollback:
        for target in targets if len(targets) > 1 else ():
            if target.exists():
                target.replace(backups[target])
                rollback.callback(backups[target].replace, target)
            else:
                rollback.callback(target.unlink, missing_ok=True)
        for temporary, target in zip(temporaries, targets, strict=True):
            temporary.replace(target)
        rollback.pop_all()
    for old in backups.values():
        old.unlink(missing_ok=True)


def write_file(
    path: PathLike, content: str | bytes, overwrite: bool = True, sources: Iterable[SourceFile] = ()
) -> None:
    require_writable(path, sources=sources)
    with atomic(path, overwrite=overwrite) as (file,):
        file.write(content.encode() if isinstance(content, str) else content)
