import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import pytest

from support.processes import free_port, need, wait_until

ROOT = Path(__file__).parent.parent
PACKAGES = {"constgnn_storage": "storage", "constgnn_models": "models", "constgnn": "service"}
SERVICE_ONLY = {"constgnn", "fastapi", "starlette", "pydantic", "prometheus_client", "typer", "rich"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree, so that it holds what the next commit would."""
    git, repository = need("git"), tmp_path / "constgnn.git"
    subprocess.run([git, "init", "--quiet", "--bare", repository], check=True)
    git = [git, "--git-dir", repository, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test"]
    for command in (["add", "."], ["commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "All"]):
        subprocess.run([*git, *command], cwd=ROOT, check=True)
    return f"git+{repository.as_uri()}"


def install(requirement, folder):
    """Into a new environment, which borrows this one's dependencies but cannot see the checkout."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    # The .pth files of a folder named in a .pth file are not read, and an editable install is one of them.
    (site / "borrowed.pth").write_text("\n".join(map(sysconfig.get_path, ("purelib", "platlib"))))
    options = [
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-cache-dir",
    ]
    subprocess.run([folder / "bin/python", "-I", "-m", "pip", "install", *options, requirement], check=True)
    return site


def lend_kernels(site):
    """Spare the copy a minute of compiling. numba takes a cache whose source has the same size and time."""
    for package, folder in PACKAGES.items():
        for index in (ROOT / folder / package).rglob("*.nbi"):
            source = index.parent.with_name(index.name.partition(".")[0] + ".py")
            if source.exists():
                copy = site / source.relative_to(ROOT / folder)
                shutil.copystat(source, copy)
                for cached in index.parent.glob(f"{index.stem}.*nb[ic]"):
                    shutil.copy(cached, copy.with_name("__pycache__"))


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
@pytest.mark.slow
def test_installed_elsewhere_the_demo_runs(origin, request, tmp_path):
    site, programs = install(request.getfixturevalue(origin), tmp_path / "env"), tmp_path / "env/bin"
    lend_kernels(site)
    outside = {
        "cwd": tmp_path,
        "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    }
    script = f"for name in {list(PACKAGES)}: print(__import__(name).__path__[0])"
    found = subprocess.check_output([programs / "python", "-c", script], text=True, **outside)
    assert found.splitlines() == [str(site / package) for package in PACKAGES]
    port = str(free_port())
    with (
        subprocess.Popen([programs / "constgnn", "demo", "--port", port], **outside) as demo,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            wait_until(lambda: demo.poll() is not None or client.get("/readyz").is_success, 600)
            assert demo.poll() is None, "the demo stopped while starting"
            hub = client.post("/embed/0").json()
            assert 0 < hub["error_bound"] <= 0.1 and hub["queries"]["total"] < hub["degree"]
            assert client.post("/classify-graph").json()["label"] == "hubs"
            assert "<html" in client.get("/").text
        finally:
            demo.terminate()


def test_the_wheel_holds_every_file_of_the_three_packages(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        path.relative_to(ROOT / folder).as_posix()
        for folder in PACKAGES.values()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize(
    ("folder", "barred"), [("storage", SERVICE_ONLY | {"constgnn_models", "torch"}), ("models", SERVICE_ONLY)]
)
def test_imports_run_one_way(folder, barred):
    imported = imports_of(folder)
    assert "numpy" in imported and not imported & barred


def test_all_that_is_imported_is_a_declared_dependency():
    """The installs above borrow the development tools too, and so would not miss one."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    brought = {"llvmlite": "numba", "starlette": "fastapi", "pydantic_core": "pydantic", "hiredis": "redis"}
    names, providers = {re.match(r"[\w-]+", line)[0] for line in declared}, packages_distributions()
    spared = {*sys.stdlib_module_names, *PACKAGES, "torch_geometric"}  # only while a PyG module is imported
    for module in set().union(*map(imports_of, PACKAGES.values())) - spared:
        assert {name.lower().replace("_", "-") for name in providers[brought.get(module, module)]} & names, (
            module
        )


def imports_of(folder):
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
    return imported
