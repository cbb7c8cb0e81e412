"""Nothing imports or includes upward. docs/contributing.md describes the layers."""

import ast
import importlib.util
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE, CORE = ROOT / "src/closs", ROOT / "closs_core"

# From the bottom up. A part may use its own files and those of lower layers, but not another part of its own layer.
PYTHON_LAYERS = [
    ["_types"],
    ["_core"],
    ["_system", "_rows", "_inputs"],
    ["_kernels"],
    ["_solvers"],
    ["_problems"],
    ["_models"],
    ["_paths"],
    ["_search"],
    ["_boosting"],
    ["_estimators"],
    ["_grid_search", "_tables"],
    ["_export"],
    ["losses"],
    ["boosting", "dask", "explain", "onnx", "plot"],
    ["__init__"],
]
C_LAYERS = [["runtime"], ["design", "losses", "penalties"], ["rows", "kernels", "trees"], ["solvers"]]


def upward(uses, layers):
    height = {part: level for level, parts in enumerate(layers) for part in parts}
    return sorted({(user, used) for user, used in uses if user != used and height[used] >= height[user]})


def imported_modules(path):
    """Absolute names, one for each thing imported, wherever in the file the import is."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_python_imports_go_down():
    uses = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name.split(".")[1])
        for path in PACKAGE.rglob("*.py")
        for name in imported_modules(path)
        if name.startswith("closs.")
    }
    assert ("_estimators", "_problems") in uses
    assert upward(uses, PYTHON_LAYERS) == []


def test_c_includes_go_down():
    uses = {
        (path.relative_to(CORE).parts[0], folder)
        for path in CORE.rglob("*.[ch]")
        for folder in re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8"))
    }
    assert ("solvers", "rows") in uses
    assert upward(uses, C_LAYERS) == []


def test_the_extension_includes_its_folders_from_the_bottom_up():
    height = {folder: level for level, folders in enumerate(C_LAYERS) for folder in folders}
    folders = re.findall(r'^include "(\w+)/', (CORE / "_core.pyx").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(folders) == set(height)
    assert folders == sorted(folders, key=height.get)
