"""Imports run one way: down the table in docs/design/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# From the bottom up. Names that share a line may not import each other.
LAYERS = {
    "storage/constgnn_storage": [
        "__init__ arrays durable errors forks",
        "jit scratch times",
        "formats names graph",
        "memory writes",
        "sampling stores",
        "readers",
    ],
    "models/constgnn_models": [
        "__init__ model",
        "device synthetic",
        "hardware",
        "sampler",
        "index",
        "network",
        "answers",
        "gradients importers training",
        "random_balls",
        "codec",
        "indexer registry",
        "warmup",
    ],
    "service/constgnn": [
        "settings",
        "operations",
        "results scheduling",
        "export http python",
        "cli",
        "__init__ __main__",
    ],
}
ORDER = [(Path(folder).name, line.split()) for folder, lines in LAYERS.items() for line in lines]
HEIGHTS = {(package, name): height for height, (package, names) in enumerate(ORDER) for name in names}
PACKAGES = {package for package, _ in ORDER}
FILES = {
    ".".join(path.relative_to((ROOT / folder).parent).with_suffix("").parts): path
    for folder in LAYERS
    for path in (ROOT / folder).rglob("*.py")
}


def imports(source):
    """Dotted names, also from inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def place(name):
    parts = tuple(name.split(".")[:2])
    return parts if parts in HEIGHTS else (parts[0], "__init__")


def against_the_layers(module, source):
    own = tuple(module.split(".")[:2])
    ours = (name for name in imports(source) if name.partition(".")[0] in PACKAGES)
    return [name for name in ours if place(name) != own and HEIGHTS[place(name)] >= HEIGHTS[own]]


def test_no_import_runs_against_the_layers():
    found = {module: against_the_layers(module, path.read_bytes()) for module, path in FILES.items()}
    assert len(found) > 100 and not {module: names for module, names in found.items() if names}


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("constgnn.python.local", "from constgnn.http import wire"),
        ("constgnn.operations.table", "def later():\n    from constgnn import Local"),
        ("constgnn_storage.graph.lists", "import constgnn_models.model.steps.step"),
    ],
)
def test_one_that_does_is_noticed(module, source):
    assert against_the_layers(module, source)


def importers_of(prefix, folder):
    modules = (module for module in FILES if module.startswith(folder))
    return {m for m in modules if any(name.startswith(prefix) for name in imports(FILES[m].read_bytes()))}


def test_of_the_commands_only_serve_imports_the_http_layer():
    assert importers_of("constgnn.http", "constgnn.cli") == {"constgnn.cli.serve"}


def test_the_worker_knows_no_operation():
    for module in ("table", "embeddings", "classes", "balls", "changes", "listings"):
        assert not importers_of(f"constgnn.operations.{module}", "constgnn.scheduling")


def test_local_loads_no_web_framework_and_the_bounds_no_torch():
    script = """
import sys
import constgnn_models.answers.estimator, constgnn_models.indexer, constgnn_models.registry
assert "torch" not in sys.modules
from constgnn import Local
assert not {"constgnn.http", "fastapi", "starlette", "uvicorn"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
