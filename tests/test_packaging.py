import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SERVICE_ONLY = {"constgnn", "fastapi", "starlette", "pydantic", "prometheus_client", "typer", "rich"}


def test_the_wheel_holds_every_file_of_the_three_packages(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {
        path.relative_to(ROOT / folder).as_posix()
        for folder in ("storage", "models", "service")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize(
    ("folder", "barred"), [("storage", SERVICE_ONLY | {"constgnn_models", "torch"}), ("models", SERVICE_ONLY)]
)
def test_imports_run_one_way(folder, barred):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [alias.name for alias in node.names]
                )
                imported |= {name.partition(".")[0] for name in names}
    assert "numpy" in imported and not imported & barred
