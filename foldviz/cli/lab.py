"""`foldviz lab`: JupyterLab on the user's own copies of the notebooks."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from foldviz.errors import BadFile
from foldviz.saving import expanded, write_file

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the notebooks inside the package; a checkout has them beside it.
NOTEBOOKS = (_PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent) / "notebooks"
FOLDER = "foldviz-notebooks"
# By default, JupyterLab fetches its news, looks for updates, and searches PyPI for extensions.
OFFLINE = {
    "--LabApp.news_url": "None",
    "--LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager": "readonly",
}
INTRODUCTION = (
    "Run the cells with **Shift+Enter**. Click a pattern in the graph to fold it. Drift is measured on "
    "seeded random inputs; for your own data, use `fv.explore(net, inputs)`."
)


def run(arguments: Namespace) -> int:
    from jupyterlab.labapp import LabApp

    notebook = prepare(arguments)
    folder = notebook.parent.resolve()
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    given = {option.partition("=")[0] for option in arguments.jupyter}
    options += [f"{name}={value}" for name, value in OFFLINE.items() if name not in given]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options.append("--allow-root")
    print(f"The notebooks are in {str(folder)!r}. Ctrl+C twice stops JupyterLab.", file=sys.stderr)
    LabApp.launch_instance([*options, *arguments.jupyter])  # type: ignore[no-untyped-call]
    return 0


def values_attached(words: Sequence[str]) -> list[str]:
    """Turn JupyterLab's `--port 8890` into `--port=8890`, or the value would be taken for the model."""
    from jupyterlab.labapp import LabApp

    aliases = {name for key in LabApp.aliases for name in ([key] if isinstance(key, str) else key)}
    attached: list[str] = []
    for word in words:
        last = attached[-1] if attached else ""
        awaits_value = last.startswith("--") and "=" not in last and (last[2:] in aliases or "." in last)
        attached.append(f"{attached.pop()}={word}" if awaits_value and not word.startswith("--") else word)
    return attached


def prepare(arguments: Namespace) -> Path:
    """Put the notebooks in place without touching any that is there, and return the one to open."""
    call = _load_call(arguments) if arguments.model else None  # a bad model fails before anything is written
    lessons = sorted(NOTEBOOKS.glob("*.ipynb"))
    folder = expanded(arguments.dir) if arguments.dir else _default_folder(lessons)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadFile(folder, f"cannot be created: {error.strerror}. Choose another folder with --dir.") from error
    for lesson in lessons:
        if not (folder / lesson.name).exists():
            write_file(folder / lesson.name, lesson.read_bytes(), overwrite=False)
    if call is None:
        return Path(folder, lessons[0].name)

    stem, number = arguments.model.absolute().stem.lstrip(".") or "model", 1
    while (path := Path(folder, f"{stem}{f'-{number}' * (number > 1)}.ipynb")).exists():
        if json.dumps(call, ensure_ascii=False)[1:-1] in path.read_text("utf-8", "replace"):
            return path
        number += 1
    write_file(path, json.dumps(_notebook(call), indent=1, ensure_ascii=False), overwrite=False)
    return path


def _default_folder(lessons: Sequence[Path]) -> Path:
    """The folder of the user's copies, if the command is run inside it. Otherwise a new one."""
    here = Path.cwd()
    if here != NOTEBOOKS.resolve() and any((here / lesson.name).exists() for lesson in lessons):
        return here
    return next((folder for folder in (here, *here.parents) if folder.name == FOLDER), Path(FOLDER))


def _load_call(arguments: Namespace) -> str:
    from foldviz.cli.models import load_model

    load_model(arguments, arguments.model, arguments.weights)
    parts = [repr(str(expanded(path).absolute())) for path in (arguments.model, arguments.weights) if path]
    return f"fv.load({', '.join(parts + [f'inputs={arguments.shape!r}'] * bool(arguments.shape))})"


def _notebook(call: str) -> dict[str, Any]:
    def text(name: str, source: str) -> dict[str, Any]:
        return {"id": name, "cell_type": "markdown", "metadata": {}, "source": source}

    def code(name: str, source: str) -> dict[str, Any]:
        return text(name, source) | {"cell_type": "code", "outputs": [], "execution_count": None}

    cells = [
        text("start", INTRODUCTION),
        code("explore", f"import foldviz as fv\n\nnet = {call}\nexplorer = fv.explore(net)\nexplorer"),
        text("reasons", "Every pattern, and the reason for each that is blocked:"),
        code("patterns", "fv.patterns(net)"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
