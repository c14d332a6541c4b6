"""Imports run one way, graphs change in one place, and the light entry points stay light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import foldviz

ROOT = Path(foldviz.__file__).parent
# Each place may import those ahead of it.
ORDER = [
    *("errors", "gc_pause", "limits", "text", "progress", "saving", "table", "telemetry"),
    *("graph", "runtime", "formats", "folding", "mistakes", "drift", "quantizing", "diagnosis"),
    *("drawing", "plots", "report"),
    *("api", "examples", "tensorrt", "testing", "widgets", "lessons", "cli", "__init__", "__main__"),
]
PICTURE_LIBRARIES = {"matplotlib", "graphviz", "pygraphviz", "ipywidgets", "anywidget"}
MODULES = {
    ".".join(("foldviz", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """All of them: also those inside functions, and those for type checking only."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def rank(module):
    return ORDER.index([*module.split("."), "__init__"][1])


def test_no_module_is_part_of_a_circle_of_imports():
    order = TopologicalSorter({module: set(imports(module)) & MODULES.keys() for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_imports_run_one_way():
    edges = [(module, name) for module in MODULES for name in imports(module)]
    assert [(module, name) for module, name in edges if name in MODULES and rank(name) > rank(module)] == []
    drawn = [module for module, name in edges if name.partition(".")[0] in PICTURE_LIBRARIES]
    assert [module for module in drawn if rank(module) < ORDER.index("drawing")] == []


def test_only_the_graph_package_gives_a_graph_other_nodes():
    calls = (
        (module, node) for module, tree in MODULES.items() for node in ast.walk(tree) if isinstance(node, ast.Call)
    )
    derived = (
        module
        for module, call in calls
        if getattr(call.func, "attr", "") == "derive" and any(keyword.arg == "nodes" for keyword in call.keywords)
    )
    assert {module.split(".")[1] for module in derived} == {"graph"}


@pytest.mark.parametrize("arguments", [["-c", "import foldviz"], ["-m", "foldviz", "fold", "--help"]])
def test_importing_and_asking_for_help_load_no_heavy_library(arguments):
    log = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    assert "foldviz" in loaded
    assert not loaded & {"numpy", "onnx", "onnxruntime", *PICTURE_LIBRARIES}
