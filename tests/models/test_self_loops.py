"""Self-loops with several copies: as PyG has them, or refused where that depends on the order of edges."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local
from constgnn_storage.graph.loops import uneven
from constgnn_storage.graph.weights import read_weights
from constgnn_storage.stores.embedded.store import EmbeddedStore
from constgnn_storage.writes import Changes
from support.graphs import graph_data
from support.pyg import nn

X = torch.tensor(np.random.default_rng(0).normal(size=(5, 3)), dtype=torch.float32)
EDGES = torch.tensor([[0, 0, 0, 1, 1, 0, 2, 2, 3], [0, 0, 0, 0, 0, 2, 1, 2, 4]])
"""Node 0 has three copies of its loop. Nodes 3 and 4 are apart from it."""
EVEN = torch.tensor([0.1, 0.1, 0.1, 1, 2, 1, 3, 0.5, 1])
LAYERS = {
    "gcn": lambda: nn.GCNConv(3, 2),
    "gcn without loops": lambda: nn.GCNConv(3, 2, add_self_loops=False),
    "gat": lambda: nn.GATConv(3, 2, heads=2),
    "gat without loops": lambda: nn.GATConv(3, 2, add_self_loops=False),
    "gatv2": lambda: nn.GATv2Conv(3, 2, heads=2),
    "gatv2 without loops": lambda: nn.GATv2Conv(3, 2, add_self_loops=False),
    "light": nn.LGConv,
}


@pytest.fixture
def local(tmp_path):
    torch.manual_seed(0)
    with Local(tmp_path, device="cpu") as opened:
        yield opened


@pytest.fixture
def store(tmp_path):
    return EmbeddedStore(tmp_path)


def with_loop(*weights):
    return torch.cat([torch.tensor(weights), EVEN[3:]])


def assert_as_pyg(local, module, edges, *weights):
    for epsilon in (0, 0.1):
        found = local.embed_many(range(5), epsilon=epsilon).matrix
        np.testing.assert_allclose(found, module(X, edges, *weights).detach(), atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_copies_of_a_loop_count_as_in_pyg(local, name):
    local.load(EDGES, X, directed=True, duplicates="count")
    local.import_module(module := LAYERS[name](), head="values", index=True)
    assert_as_pyg(local, module, EDGES)
    local.change(add_edges=[(2, 2), (4, 4)])
    assert_as_pyg(local, module, torch.cat([EDGES, torch.tensor([[2, 4], [2, 4]])], dim=1))


@pytest.mark.parametrize("name", ["gcn without loops", "light"])
def test_a_layer_that_adds_no_loop_takes_every_weight(local, name):
    local.load(EDGES, X, weights=(weights := with_loop(1.0, 2.0, 3.0)), directed=True, duplicates="count")
    local.import_module(module := LAYERS[name](), head="values", index=True)
    assert_as_pyg(local, module, EDGES, weights)


def test_an_index_takes_an_equal_copy_and_refuses_another(local):
    local.load(EDGES, X, weights=EVEN, directed=True, duplicates="count")
    local.import_module(module := LAYERS["gcn"](), head="values", index=True)
    local.change(add_edges=[{"source": 0, "target": 0, "weight": 0.1}])
    with pytest.raises(InvalidRequest, match="copies with different weights"):
        local.change(add_edges=[{"source": 2, "target": 2, "weight": 1.5}])
    assert_as_pyg(local, module, EDGES, EVEN)


def test_without_an_index_only_the_answers_that_need_the_loop_are_refused(local):
    local.load(EDGES, X, weights=EVEN, directed=True, duplicates="count")
    local.import_module(module := LAYERS["gcn"](), head="values")
    local.change(add_edges=[{"source": 2, "target": 2, "weight": 1.5}])
    for attempt in (lambda: local.embed(2), lambda: local.embed(1), local.index):
        with pytest.raises(InvalidRequest, match="copies with different weights"):
            attempt()
    np.testing.assert_allclose(local.embed(4).embedding, module(X, EDGES, EVEN)[4].detach(), atol=1e-5)
    local.change(remove_edges=[(2, 2)])
    local.change(add_edges=[{"source": 2, "target": 2, "weight": 0.5}])
    assert_as_pyg(local, module, EDGES, EVEN)


def counted(weights):
    return replace(graph_data(*EDGES.numpy(), X.numpy(), True), weights=weights.numpy(), counted=True)


@pytest.mark.parametrize("weights", [(9, 0.1, 0.1), (1.0, 3.0, 2.0), (1.0, -1.0, 0.0), (1e18, 1e-18, 2e-18)])
def test_a_graph_remembers_that_copies_differed_even_if_their_mean_is_round(store, weights):
    loop = np.zeros(1, np.int64)
    store.publish("loaded", counted(with_loop(*weights)))
    store.publish("written", counted(EVEN))
    assert not uneven(*read_weights(store.open("written"), loop, loop).T)
    store.apply("written", Changes(remove_edges=[("0", "0")]))
    for weight in weights:
        store.apply("written", Changes(add_edges=[("0", "0", None, weight)]))
    for name in ("loaded", "written"):
        assert uneven(*read_weights(store.open(name), loop, loop).T)


def test_the_import_is_refused_if_the_graph_has_such_a_loop(local):
    local.load(EDGES, X, weights=with_loop(1.0, 3.0, 2.0), directed=True, duplicates="count")
    with pytest.raises(InvalidRequest, match="self-loop at node '0'"):
        local.import_module(LAYERS["gcn"](), head="values")
