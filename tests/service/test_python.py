"""One suite for `Local` and for `Client`, the latter against a real server on the same home."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import constgnn
from constgnn_models.random_balls.families import family_collection
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.training import Examples, RbsRecipe, train
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from support import pyg  # noqa: F401 (the manual imports PyG, which needs its shim)
from support.graphs import full_forward
from support.processes import service
from support.sage import random_sage

ODD_IDS = ["007", "a/b", "..", ".", "Zoë", "50% off?#", "two\nlines", " ", "1" * 21]


@pytest.fixture(scope="module", autouse=True)
def direct():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def local(hub_home):
    registry, examples = Registry(hub_home / "models"), Examples.of_graphs(family_collection(12))
    registry.save("rbs", train(examples, Shape(), "degree", RbsRecipe(1, 8, 1)).model)
    registry.save("pool", random_sage([8, 4], aggregator="pool"))
    with constgnn.Local(hub_home) as local:
        state = {"conv.lin_l.weight": torch.eye(2, 8), "conv.lin_r.weight": torch.eye(2, 8).flip(0)}
        flags = {"source": "pyg", "aggregator": "mean", "activation": "relu"}
        local.import_state_dict(state, **flags, classes=["no", "yes"], model="classes")
        yield local


@pytest.fixture(scope="module")
def url(hub_home, local):
    keys = {"CONSTGNN_READ_KEYS": "reader", "CONSTGNN_WRITE_KEYS": "writer"}
    with service("--home", hub_home, stderr=subprocess.DEVNULL, **keys) as running:
        yield str(running.client.base_url)


@pytest.fixture(scope="module")
def client(url):
    with constgnn.Client(url, "writer") as client:
        yield client


@pytest.fixture(params=["local", "client"])
def gnn(request):
    return request.getfixturevalue(request.param)


def test_embeddings_are_within_their_bounds_of_a_plain_forward_pass(gnn):
    truth = full_forward(random_sage([8, 8, 4]), hub_graph(20_000, 200_000, 8))
    hub = gnn.embed(0, epsilon=0.2, delta=0.01)
    assert not hub.exact and 0 < np.linalg.norm(hub.embedding - truth[0]) <= hub.error_bound <= 0.2
    assert hub.embedding.dtype == np.float32 and hub.delta == 0.01
    assert hub.queries.total <= hub.query_budget == gnn.plan(epsilon=0.2, delta=0.01).query_budget
    nodes = np.arange(0, 20_000, 999)
    batch = gnn.embed_many(torch.tensor(nodes), epsilon=np.float32(0), batch_size=8)
    np.testing.assert_allclose(batch.matrix, truth[nodes], atol=1e-5)
    assert batch.nodes == tuple(map(str, nodes)) and not batch.error_bounds.any()


def test_a_failed_node_spoils_only_its_own_answer(gnn):
    batch = gnn.embed_many(node for node in [5, "nobody", 6])
    assert list(batch.errors) == ["nobody"] and batch[2] == gnn.embed("6")
    assert batch[::2].matrix.shape == (2, 4) and not gnn.embed_many([])
    with pytest.raises(constgnn.UnknownNode, match="nobody"):
        _ = batch.matrix


@pytest.mark.parametrize(
    "ask",
    [
        lambda gnn: gnn.embed(0, epsilon=0.2, seed=2**64 - 1),
        lambda gnn: gnn.embed(0, epsilon=0.01, max_queries=3000, best_effort=True),
        lambda gnn: gnn.plan(model="pool"),
        lambda gnn: gnn.classify_node(0, model="classes"),
        lambda gnn: gnn.classify_graph(epsilon=0.3),
        lambda gnn: gnn.classify_graph(nodes=range(20), epsilon=0.3),
        lambda gnn: gnn.classify_graph(edges=np.array([[1, 2], [2, 3], [3, 1]]), epsilon=0.3, seed=1),
        lambda gnn: gnn.estimate("local-clustering"),
        lambda gnn: gnn.graphs(),
        lambda gnn: gnn.models(),
    ],
)
def test_local_and_client_give_the_same_result(local, client, ask):
    assert ask(local) == ask(client)


def test_classes_and_parameters_are_right(gnn):
    exact = gnn.embed(0, model="classes", epsilon=0).embedding
    answer = gnn.classify_node(0, model="classes", epsilon=0.05)
    assert abs(answer.probabilities["yes"] - np.exp(exact[1]) / np.exp(exact).sum()) <= answer.error_bound
    assert sum(gnn.classify_graph(epsilon=0.3).probabilities.values()) == pytest.approx(1)
    density = gnn.estimate("edge-density")
    assert abs(density.value - gnn.graphs()["default"].edges / (20_000**2 / 2)) <= density.error_bound
    models = gnn.models()
    assert models["classes"].classes == ["no", "yes"] and models["default"].normalize == ["none", "none"]
    assert models["pool"].not_approximable and models["default"].not_approximable is None


def test_a_graph_is_created_changed_and_dropped_and_its_ids_stay_text(gnn):
    rows = np.random.default_rng(0).normal(size=(len(ODD_IDS), 8)).astype(np.float32)
    assert gnn.create("live", features=8, directed=True).nodes == 0
    batch = {"upsert_nodes": dict(zip(ODD_IDS, rows, strict=True)), "batch_id": 1}
    edges = [(node, "007") for node in ODD_IDS[1:]]
    changed = gnn.change("live", add_edges=set(edges), **batch)
    assert (changed.nodes, changed.edges, changed.applied) == (9, 8, True)
    assert gnn.change("live", add_edges=edges, **batch) == changed.model_copy(update={"applied": False})
    with pytest.raises(constgnn.InvalidRequest, match="other changes under the batch id"):
        gnn.change("live", **batch)
    for node in ODD_IDS:
        assert gnn.classify_node(node, graph="live", model="classes").node == node
    gnn.change("live", remove_edges=[("a/b", "007")], remove_nodes=[int(ODD_IDS[-1])])
    answer = gnn.embed("007", graph="live", model="classes")
    np.testing.assert_allclose(answer.embedding, rows[2:-1, :2].mean(axis=0) + rows[0, 1::-1], atol=1e-6)
    assert gnn.set_radius_limit("live", 50).radius_limit == 50
    with pytest.raises(constgnn.InvalidRequest, match="limit"):
        gnn.change("live", upsert_nodes={"near": rows[0], "far": torch.full([8], 99.0)})
    assert gnn.graphs()["live"].nodes == 8
    gnn.drop("live")
    assert "live" not in gnn.graphs()


@pytest.mark.parametrize(
    ("ask", "kind", "cause"),
    [
        (lambda gnn: gnn.embed("nobody"), "UnknownNode", "nobody"),
        (lambda gnn: gnn.classify_node("a/b", model="classes"), "UnknownNode", "a/b"),
        (lambda gnn: gnn.embed(0, graph="other"), "UnknownGraph", "other"),
        (lambda gnn: gnn.change("other", add_edges=[(0, 1)]), "UnknownGraph", "other"),
        (lambda gnn: gnn.drop("other"), "UnknownGraph", "other"),
        (lambda gnn: gnn.embed(0, model="other"), "UnknownModel", "other"),
        (lambda gnn: gnn.embed(0, epsilon=0.01, max_queries=3000), "BudgetExceeded", "3000"),
        (lambda gnn: gnn.estimate("edge-density", max_queries=50), "BudgetExceeded", "50"),
        (lambda gnn: gnn.embed(0, model="pool", max_queries=10), "NotApproximable", "max"),
        (lambda gnn: gnn.estimate("diameter"), "NotEstimable", "diameter"),
        (lambda gnn: gnn.embed(0, epsilon=-1), "InvalidRequest", "epsilon"),
        (lambda gnn: gnn.embed(0, delta=float("nan")), "InvalidRequest", "delta"),
        (lambda gnn: gnn.embed(0, eps=0.1), "InvalidRequest", "unknown field 'eps'"),
        (lambda gnn: gnn.embed(0, max_queries=10**9), "InvalidRequest", "cap"),
        (lambda gnn: gnn.embed(0, model="rbs"), "InvalidRequest", "RBS-GNN"),
        (lambda gnn: gnn.embed(1.0), "InvalidRequest", "node id"),
        (lambda gnn: gnn.embed_many("123"), "InvalidRequest", "list"),
        (lambda gnn: gnn.classify_node(0), "InvalidRequest", "no classes"),
        (lambda gnn: gnn.change(add_edges=np.zeros((2, 3), int)), "InvalidRequest", "add_edges"),
        (lambda gnn: gnn.change(add_edges=["12"]), "InvalidRequest", "add_edges"),
        (lambda gnn: gnn.change(upsert_nodes={"new": [np.nan] * 8}), "InvalidRequest", "finite"),
        (lambda gnn: gnn.change("../x"), "InvalidRequest", "cannot name a graph"),
        (lambda gnn: gnn.create(features=8), "InvalidRequest", "exists"),
    ],
)
def test_local_and_client_raise_the_same_error(local, client, ask, kind, cause):
    seen = []
    for gnn in (local, client):
        with pytest.raises(getattr(constgnn, kind), match=cause) as caught:
            ask(gnn)
        seen.append((type(caught.value), str(caught.value), vars(caught.value)))
    assert seen[0] == seen[1] and local.graphs()["default"].version == 1


def test_the_epsilon_that_a_refusal_names_fits(gnn):
    with pytest.raises(constgnn.BudgetExceeded) as caught:
        gnn.embed(0, epsilon=0.01, max_queries=3000)
    assert gnn.embed(0, epsilon=caught.value.smallest_epsilon, max_queries=3000).queries.total <= 3000


def test_threads_share_one(gnn):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(gnn.embed, range(40)))
    np.testing.assert_allclose([a.embedding for a in answers], gnn.embed_many(range(40)).matrix, atol=1e-5)


def test_what_only_a_client_meets(url, client):
    with constgnn.Client(url) as stranger, pytest.raises(constgnn.Unauthorized):
        stranger.embed(0)
    with constgnn.Client(url, "reader\n") as reader, pytest.raises(constgnn.Forbidden):
        reader.change(remove_nodes=[reader.embed(0).node])
    with pytest.raises(constgnn.TooLarge, match="4096"):
        client.embed_many(range(5000), batch_size=5000)
    with pytest.raises(constgnn.InvalidRequest, match="looks like"):
        constgnn.Client(url.removeprefix("http://"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with constgnn.Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.2) as lost:
            with pytest.raises(constgnn.Unavailable, match="cannot reach"):
                lost.graphs()
            silent.listen()
            with pytest.raises(constgnn.DeadlineExceeded):
                lost.graphs()


def test_the_import_and_the_client_are_light(url):
    script = f"""
import sys, constgnn
assert not {{"numpy", "pydantic", "httpx"}} & set(sys.modules)
assert constgnn.Client({url!r}, "reader").embed(0).error_bound <= 0.1
assert not {{"torch", "numba", "fastapi"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(constgnn, name) for name in dir(constgnn)) and not hasattr(constgnn, "Locale")


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    with service("--home", "home", stderr=subprocess.DEVNULL) as running:
        page = page.replace("http://127.0.0.1:8000", str(running.client.base_url))
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, names)
    names["gnn"].close()
    printed = capsys.readouterr().out
    for shown in re.findall(r"^print\(.*\) +# (.*)", page, re.MULTILINE):
        assert re.search("^" + ".*".join(map(re.escape, shown.split("..."))) + "$", printed, re.MULTILINE)
    assert "34 nodes, 78 undirected edges" in printed and "max_queries" in printed
