"""Each effect against PyG run without that edge."""

import copy

import numpy as np
import pytest
import torch

from constgnn import InvalidRequest, Local, NotApproximable
from support import events
from support.events import Judge, Ledger, Updater
from support.pyg import data, nn, utils

MODELS = {
    "GraphSAGE": lambda: nn.GraphSAGE(4, 8, 2, 3),
    "three layers": lambda: nn.GraphSAGE(4, 8, 3, 3, aggr="max"),
    "one layer of GCN": lambda: nn.GCN(4, 8, 1, 3),
    "GCN": lambda: nn.GCN(4, 8, 2, 3),
    "GAT": lambda: nn.GAT(4, 8, 2, 3, heads=2),
}


@pytest.fixture
def gnn(home):
    torch.manual_seed(0)
    with Local(home, device="cpu") as opened:
        yield opened


def assert_effects(found, truth, complete=True):
    assert found.complete == complete and found.consistent and found.results
    for each in found.results:
        assert abs(each.effect - truth[each.id or (each.source, each.target)]) <= each.error_bound + 1e-6
    sizes = [abs(each.effect) for each in found.results]
    assert sizes == sorted(sizes, reverse=True)
    if complete:
        assert sizes == pytest.approx(sorted(map(abs, truth.values()), reverse=True)[: len(sizes)], abs=1e-5)


def by_force(module, x, edges, node, directed):
    def chance(kept):
        return module(x, edges[:, kept]).softmax(1)[node, 1].item()

    whole, truth = chance(slice(None)), {}
    for pair in {*map(tuple, edges[:, (edges == node).any(0)].T.tolist())}:
        ends = torch.tensor(pair)[:, None]
        gone = (edges == ends).all(0) | (edges == ends.flip(0)).all(0) & (not directed)
        if directed or pair[1] == node:
            truth[tuple(map(str, pair))] = whole - chance(~gone)
    return truth


@pytest.mark.parametrize("kind", ["directed", "undirected", "counted"])
@pytest.mark.parametrize("model", MODELS)
def test_a_nodes_effects_are_those_of_brute_force(gnn, model, kind):
    x, edges, module = 3 * torch.randn(40, 4), torch.randint(40, (2, 200)), MODELS[model]().eval()
    edges[1, :25], edges[0, 20:30] = 0, 0
    edges = {"directed": utils.coalesce, "undirected": utils.to_undirected, "counted": torch.clone}[kind](
        edges
    )
    gnn.load(data.Data(x, edges))
    gnn.import_module(module, head="classes")
    assert_effects(gnn.explain(0, label=1, top=15), by_force(module, x, edges, 0, kind != "undirected"))


@pytest.mark.filterwarnings("ignore:.*outlying")
@pytest.mark.parametrize("model", ["GraphSAGE", "GAT"])
def test_a_hub_stays_within_max_queries_and_says_that_it_is_not_complete(gnn, model):
    x, module = torch.randn(400, 4), MODELS[model]().eval()
    spokes = torch.stack([torch.arange(1, 400), torch.zeros(399).long()])
    x[7] *= 9
    gnn.load(
        data.Data(x, edges := utils.coalesce(torch.cat([spokes, 1 + torch.randint(399, (2, 12_000))], 1)))
    )
    gnn.import_module(module, head="classes")
    truth = by_force(module, x, edges, 0, True)
    assert_effects(gnn.explain(0, label=1, top=3), truth)
    with pytest.raises(NotApproximable, match="With an index"):
        gnn.explain(0, max_queries=9000)
    gnn.index(tolerance=0)
    assert_effects(found := gnn.explain(0, label=1, top=3, max_queries=9000), truth, complete=False)
    assert (
        found.queries.total <= 9000
        and found.results[0].source == max(truth, key=lambda key: abs(truth[key]))[0]
    )


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(
    "make", [Judge, lambda: Judge(events.gat), Updater], ids=["GINE", "GAT", "each edge"]
)
def test_a_new_edges_effects_are_those_of_single_events(gnn, make, both_ways):
    random, ledger, module = np.random.default_rng(0), Ledger(50, both_ways), make()
    gnn.create(features=2, directed=not both_ways, edge_features=2, window=50)
    for _ in range(3):
        change = ledger.random_change(random)
        change["add_edges"] = [each for each in change["add_edges"] if "id" in each]
        gnn.change(**change), ledger.change(**change)
    gnn.import_module(module, classes=["honest", "fraud"], index=True)
    edge = {"source": "0", "target": "new", "features": [1.0, -1], "time": ledger.clock}

    def chance(without):
        (own := copy.deepcopy(ledger)).edges.pop(without, None)
        own.change({"new": [0.0, 0.0]}, [edge] * (make is Updater))
        if make is Updater:
            return module(*own.tensors()).softmax(1)[len(own.edges) - 1, 1].item()
        ends = torch.tensor([[list(own.nodes).index(node)] for node in ("0", "new")])
        return module(*own.tensors(), ends, torch.tensor([edge["features"]])).softmax(1)[0, 1].item()

    near = [name for name, each in ledger.edges.items() if "0" in (each["source"], each["target"])]
    truth = {name: chance(None) - chance(name) for name in near}
    assert_effects(gnn.explain(edge, label="fraud", create_nodes=True), truth)
    with pytest.raises(InvalidRequest, match="no classes for node"):
        gnn.explain("0")


@pytest.mark.parametrize("most", [1, 5, 20])
def test_a_budget_that_weighs_no_edge_is_refused(gnn, most):
    gnn.load(data.Data(torch.randn(40, 4), utils.to_undirected(torch.randint(40, (2, 400)))))
    gnn.import_module(MODELS["GAT"]().eval(), head="classes", index=True)
    with pytest.raises(NotApproximable, match=f"max_queries = {most} "):
        gnn.explain(0, max_queries=most)
