"""An index's metrics: the share of nodes that one row answers as the data drifts, and the edges changed."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from constgnn import Client, Local
from constgnn.scheduling.metrics import Metrics
from constgnn_models.synthetic import hub_graph
from constgnn_storage.writes import Changes
from support import typed
from support.indexes import embedded
from support.processes import scrape, service
from support.pyg import nn

GRAPH, METRIC = hub_graph(600, 9000, 8), "constgnn_index_one_row_share"
RULES = (Path(__file__).parents[2] / "deploy/prometheus/alerts.yml").read_text()
ALERTS_BELOW = float(re.search(rf"{METRIC}.* < ([\d.]+)", RULES)[1])


@pytest.fixture
def gnn(home):
    torch.manual_seed(0)
    with embedded(home / "graphs") as store:
        store.publish("default", GRAPH, seed=1)
    with Local(home, device="cpu") as local:
        local.set_radius_limit("default", None)
        yield local


def shares(home):
    with embedded(home / "graphs") as store:
        text = Metrics(store).render().decode()
    assert "constgnn_store_up 1" in text
    return [float(value) for value in re.findall(rf"^{METRIC}{{.*}} (\S+)", text, re.MULTILINE)]


@pytest.mark.slow
def test_shifted_features_take_the_share_below_the_alert_and_a_rebuild_restores_it(gnn, home):
    version = gnn.import_module(nn.GCN(8, 16, 2).eval()).version
    tolerance, series = gnn.index().tolerance, f'{METRIC}{{graph="default",model="default@{version}"}}'
    with service("--home", home, "--device", "cpu") as (_, http), Client(str(http.base_url)) as remote:

        def from_one_row(epsilon):
            return np.mean(
                [each.queries.total == 1 for each in remote.embed_many(range(600), epsilon=epsilon)]
            )

        fresh = from_one_row(tolerance)
        assert from_one_row(tolerance / 10) < 0.5 < 0.97 < scrape(http)[series]
        remote.change(upsert_nodes=dict(enumerate(GRAPH.features + 2 * GRAPH.features.std(axis=0))))
        assert scrape(http)[series] < ALERTS_BELOW and from_one_row(tolerance) < ALERTS_BELOW * fresh
        gnn.index()
        assert scrape(http)[series] > 0.97


def test_a_mean_keeps_its_share_until_far_larger_features_spoil_the_rounding(gnn, home):
    gnn.import_module(nn.GraphSAGE(8, 8, 2).eval(), index=True)
    gnn.change(upsert_nodes=dict(enumerate(GRAPH.features + 1)))
    assert shares(home) == [1]
    gnn.change(upsert_nodes={599: np.full(8, 1e7)})
    assert shares(home)[0] < ALERTS_BELOW


def test_an_index_at_tolerance_zero_has_no_share(gnn, home):
    gnn.import_module(nn.GraphSAGE(8, 8, 2).eval())
    gnn.index(tolerance=0)
    assert shares(home) == []


def test_a_typed_model_has_a_share(gnn, home):
    gnn.load(graph := typed.small(), replace=True)
    gnn.import_module(typed.hetero_sage(graph), index=True)
    assert shares(home)[0] > 0.97


def test_an_edge_is_counted_once_and_only_if_it_changes_the_graph(gnn, home):
    gnn.import_module(nn.GraphSAGE(8, 8, 2).eval(), index=True)
    with embedded(home / "graphs") as store:
        metrics, nodes = Metrics(store), [(name, GRAPH.features[0]) for name in "ab"]
        store.apply("default", Changes(nodes, add_edges=[("a", "b"), ("a", "a"), ("b", "0")]))
        store.apply("default", Changes(add_edges=[("b", "a")], remove_edges=[("0", "b")]))
        assert "constgnn_index_edges_total 4.0" in metrics.render().decode()
