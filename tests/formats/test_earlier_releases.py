"""A released commit that meets what this one stored refuses it by name, and writes nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from constgnn import Local
from support.processes import need
from support.pyg import nn

pytestmark = pytest.mark.slow
ATTEMPTS = """
import sys
import constgnn
release, home, url = sys.argv[1:]
assert constgnn.__file__.startswith(release)
with constgnn.Local(home, store=url, device="cpu") as gnn:
    for graph in "people", "shop":
        try:
            gnn.embed(0, graph=graph, model="mean")
        except constgnn.Unavailable as error:
            print(error)
        try:
            gnn.change(graph, remove_nodes=["item:0"])
        except constgnn.Unavailable as error:
            print(error)
    try:
        gnn.classify_node(0, graph="people", model="new")
    except constgnn.Unavailable as error:
        print(error)
"""


@pytest.fixture(scope="module", params=["3004970", "d9e027f"])
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    line = [need("git"), "-C", Path(__file__).parents[2], "archive", request.param, "-o", folder / "all.tar"]
    if subprocess.run(line, capture_output=True).returncode:
        pytest.skip("this clone's history does not reach the release")
    subprocess.run([need("tar"), "-xf", "all.tar"], cwd=folder, check=True)
    return folder


def test_a_release_refuses_a_rebuilt_index_one_that_fell_behind_and_a_new_model(release, restore, home):
    with Local(home, store=(url := restore("d9e027f"))) as gnn:
        gnn.embed(0, graph="people", model="gcn")
        gnn.change("shop", remove_nodes=["user:0"])
        gnn.import_module(nn.GraphSAGE(3, 4, 2), model="new", graph="people")
        before = gnn.graphs()
        path = os.pathsep.join(str(release / folder) for folder in ("storage", "models", "service"))
        line = [sys.executable, "-c", ATTEMPTS, release, home, url.partition("?")[0]]
        printed = subprocess.check_output(line, env=os.environ | {"PYTHONPATH": path}, text=True).splitlines()
        assert len(printed) == 5 and all(each.endswith("upgrade constgnn") for each in printed), printed
        assert "model 'new' is stored in format 3" in printed[-1] and gnn.graphs() == before
