"""A stored graph as PyG's data, and back."""

import numpy as np
import pytest
import torch

from constgnn import Local
from support import typed
from support.events import Embedder, Ledger
from support.pyg import data, nn, utils


@pytest.fixture
def gnn(settings):
    torch.manual_seed(0)
    with Local(settings.home, store=settings.store) as opened:
        yield opened


def assert_loads_again(gnn, name, home, module, nodes, truth):
    """`truth` is the module's output on the data."""
    with Local(home) as other:
        other.load(gnn.to_pyg(name), graph=name)
        fields = {"nodes", "edges", "directed", "weighted", "duplicates", "clock", "window", "relations"}
        assert other.graphs()[name].model_dump(include=fields) == gnn.graphs()[name].model_dump(
            include=fields
        )
        for each in gnn, other:
            each.import_module(module, graph=name, model=name)
            found = each.embed_many(nodes, graph=name, model=name, epsilon=0).matrix
            assert found == pytest.approx(truth.detach().numpy(), abs=1e-4)


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize("directed", [True, False])
def test_events(gnn, name, home, directed):
    random, ledger, module = np.random.default_rng(0), Ledger(20, not directed), Embedder()
    gnn.create(name, features=2, directed=directed, edge_features=2, window=20)
    for _ in range(3):
        gnn.change(name, **(change := ledger.random_change(random) | {"now": 130}))
        ledger.change(**change)
    graph = gnn.to_pyg(name)
    held = zip(graph.edge_id, *np.take(graph.ids, graph.edge_index), graph.time.tolist(), strict=True)
    assert sorted(held) == sorted(
        (e.get("id", ""), e["source"], e["target"], e["time"]) for e in ledger.arcs()
    )
    assert_loads_again(gnn, name, home, module, graph.ids, module(graph.x, graph.edge_index, graph.edge_attr))


@pytest.mark.slow_on_neo4j
@pytest.mark.parametrize(
    "arrange", [utils.to_undirected, lambda *given: given], ids=["undirected", "counted"]
)
def test_weights(gnn, name, home, arrange):
    edges, weights = arrange(torch.randint(9, (2, 40)), torch.rand(40))
    gnn.load(data.Data(torch.randn(10, 3), edges, edge_weight=weights), graph=name, ids=list("abcdefghij"))
    gnn.change(name, remove_nodes=["b"])
    graph, module = gnn.to_pyg(name), nn.GraphConv(3, 4)
    assert_loads_again(
        gnn, name, home, module, graph.ids, module(graph.x, graph.edge_index, graph.edge_weight)
    )


@pytest.mark.slow_on_neo4j
def test_types(gnn, name, home):
    gnn.load(first := typed.small(), graph=name)
    gnn.change(name, **typed.change_at_random(first, np.random.default_rng(0)))
    module = typed.hetero_sage(graph := gnn.to_pyg(name))
    assert_loads_again(
        gnn, name, home, module, graph["user"].ids, module(graph.x_dict, graph.edge_index_dict)["user"]
    )


@pytest.mark.parametrize("edges", [[], [("u:0", "u:1"), ("u:1", "u:0")]], ids=["empty", "mutual"])
def test_relations_keep_their_reverses_whatever_their_edges_suggest(home, edges):
    reverses = {"follows": "followed", "pays": "paid", "knows": "knows", "calls": None, "texts": None}
    relations = [
        {"source": "u", "name": name, "target": "u", "reverse": back} for name, back in reverses.items()
    ]
    with Local(home) as gnn:
        gnn.create(features={"u": 1}, relations=relations, directed=True)
        added = [
            {"source": one, "target": other, "relation": name} for one, other in edges for name in reverses
        ]
        gnn.change(upsert_nodes={"u:0": [1], "u:1": [2]}, add_edges=added)
        gnn.load(gnn.to_pyg(), graph="again")
        assert gnn.graphs()["again"].relations == gnn.graphs()["default"].relations
