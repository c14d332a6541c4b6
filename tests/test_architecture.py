"""Imports run one way, and the light entry points stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import foldviz

ROOT = Path(foldviz.__file__).parent
# Each place may import those ahead of it.
ORDER = [
    *("errors", "gc_pause", "limits", "text", "progress", "saving", "table", "telemetry"),
    *("graph", "runtime", "formats", "folding", "mistakes", "drift", "diagnosis"),
    *(
        "drawing",
        "plots",
        "report",
        "api",
        "examples",
        "tensorrt",
        "testing",
        "widgets",
        "lessons",
        "cli",
        "__init__",
        "__main__",
    ),
]
PICTURE_LIBRARIES = {"matplotlib", "graphviz", "pygraphviz", "ipywidgets", "anywidget"}
# The objects that users hold have convenience methods, which import a higher place only when they are called.
FACADES = {"api/network.py", "drift/comparison.py"}


def imports(path):
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ((f"{node.module}.{alias.name}", node in tree.body) for alias in node.names)


def violations(path):
    relative = path.relative_to(ROOT)
    rank = ORDER.index(relative.parts[0].removesuffix(".py"))
    for name, at_top in imports(path):
        package, place = [*name.split("."), ""][:2]
        upward = package == "foldviz" and (place not in ORDER or ORDER.index(place) > rank)
        if upward and (at_top or relative.as_posix() not in FACADES):
            yield f"{relative} imports {name}"
        if package in PICTURE_LIBRARIES and rank < ORDER.index("drawing"):
            yield f"{relative} imports {name}"


def test_imports_run_one_way():
    assert [violation for path in ROOT.rglob("*.py") for violation in violations(path)] == []


@pytest.mark.parametrize("arguments", [["-c", "import foldviz"], ["-m", "foldviz", "fold", "--help"]])
def test_importing_and_asking_for_help_load_no_heavy_library(arguments):
    log = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    assert "foldviz" in loaded
    assert not loaded & {"numpy", "onnx", "onnxruntime", *PICTURE_LIBRARIES}
