"""Imports point one way."""

import ast
from importlib.util import resolve_name

from tests.shared_data import REPOSITORY

# A part may import from itself and from lower levels only.
LEVELS = [
    {"__init__", "_checks", "_extras"},
    {"ops", "options"},
    {"transforms", "nn", "losses", "loader", "presets", "text_options"},
    {"io"},
    {"tasks"},
    {"commands"},
    {"cli"},
]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def upward_imports(source, path):
    """The modules that `source`, at the path parts `path`, must not import."""
    own, package, modules = path[1].removesuffix(".py"), ".".join(path[:-1]), []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            modules += [f"{base}.{alias.name}" for alias in node.names]
    parts = {module: module.split(".")[1] for module in modules if module.startswith("pyg_ext.")}
    outside = [module for module in modules if module.split(".")[0] in ("tests", "benchmarks")]
    return outside + [module for module, part in parts.items() if part != own and LEVEL_OF[part] >= LEVEL_OF[own]]


def test_imports_point_down():
    files = sorted((REPOSITORY / "pyg_ext").rglob("*.py"))
    assert len(files) > 50
    for file in files:
        assert not upward_imports(file.read_text(encoding="utf-8"), file.relative_to(REPOSITORY).parts), file


def test_the_check_sees_each_form_of_import():
    source = "from .. import io, ops\nfrom . import a\nimport pyg_ext.losses\ndef f():\n from ..tasks.loop import Task"
    assert upward_imports(source, ("pyg_ext", "nn", "layer.py")) == [
        "pyg_ext.io",
        "pyg_ext.losses",
        "pyg_ext.tasks.loop.Task",
    ]
