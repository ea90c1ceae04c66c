"""What is particular to an index whose rows each carry a bound of their own."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn import Local
from constgnn_models.answers import Ask
from constgnn_models.importers import from_module
from constgnn_models.model.model import Applied, Model
from constgnn_models.model.steps.attention import Attention
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.total import Sum
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import NotApproximable
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from constgnn_storage.writes.difference import Difference
from support.architectures import shaken
from support.graphs import graph_data, mixed_graph, with_rows
from support.indexes import build, estimator, excess
from support.pyg import nn


def imported(make, *sizes):
    return from_module(module := shaken(make, *sizes), head="values").model, module


@pytest.fixture
def hubs(store):
    """A GCN, indexed on a graph with hubs, and then 50 more edges at the top one."""
    store.publish("g", hub_graph(5000, 30_000, 5))
    model, _ = imported(nn.GCN, 5, 8, 2)
    build(store, "g", model, None)
    pushes = []
    store.on_index_update = lambda updates, seconds: pushes.append(updates[0].pushes)
    for leaf in range(4950, 5000):
        store.apply("g", Changes(add_edges=[("0", str(leaf))]))
    return estimator(store, "g", model), pushes


def test_a_hub_seldom_pushes_and_the_default_tolerance_covers_nearly_all_nodes(hubs):
    (indexed, pushes), ids = hubs, list(map(str, range(5000)))
    rows, exact = (indexed.embed(ids, Ask(epsilon)) for epsilon in (1e30, 0))
    assert (
        np.mean(np.array(pushes) > rows.degrees[0]) < 0.2
        and (excess(rows, exact.values) <= rows.bounds).all()
    )
    assert (excess(rows, exact.values) > 0.05 * rows.bounds).any()
    scales = np.maximum(np.linalg.norm(exact.values, axis=1) / (100 * indexed.index.tolerance), 1)
    assert (
        np.mean(rows.bounds <= 1.2 * scales * indexed.index.tolerance) > 0.98
        and rows.bounds.max() > indexed.index.tolerance / 2
    )


@pytest.mark.parametrize("kind", [nn.GCN, nn.GIN, nn.GAT])
def test_the_rows_that_an_edge_rewrites_do_not_grow_with_the_hub(store, kind):
    """The top hub has seven times as many neighbours in the larger graph."""
    model, rows = imported(kind, 5, 8, 2)[0], {}
    for nodes in 4000, 40_000:
        store.publish(name := f"g{nodes}", hub_graph(nodes, 6 * nodes, 5))
        build(store, name, model, None)
        rows[nodes] = counts = []
        store.on_index_update = lambda updates, _, counts=counts: counts.extend(
            len(each.vertices) for each in updates[0].rows.values()
        )
        for leaf in range(nodes - 40, nodes):
            store.apply(name, Changes(add_edges=[("0", str(leaf))]))
    assert 0 < sum(rows[40_000]) < 2 * sum(rows[4000])


def test_a_row_that_is_too_loose_leads_one_hop_further_and_then_to_the_features(hubs):
    indexed, epsilon, answers = hubs[0], 1e30, []
    for _ in range(3):
        answers.append(indexed.embed(["0"], Ask(epsilon))[0])
        epsilon = answers[-1].error_bound * 0.99
    row, hop, exact = answers
    degree = indexed.graph.degree(np.array([0])).item()
    assert row.queries.total == 1 and row.error_bound > hop.error_bound > exact.error_bound == 0
    assert (hop.queries.neighbor, hop.queries.feature) == (degree, 0) and exact.queries.feature > degree
    tight = Ask(hop.error_bound / 2, max_queries=hop.queries.total)
    with pytest.raises(NotApproximable, match="to improve on an epsilon of"):
        indexed.embed(["0"], tight)[0]
    assert indexed.embed(["0"], replace(tight, best_effort=True))[0].error_bound == hop.error_bound


ONE = np.ones(1, np.float32)
ONE_STEP = {
    "sum": Model(1, (Applied(Sum(), (0,)),)),
    "max": Model(1, (Applied(Maximum(), (0,)),)),
    "attention": Model(1, (Applied(Attention(ONE[None], ONE, 0 * ONE), (0, 0)),)),
}


@pytest.mark.parametrize("name", ONE_STEP)
def test_a_list_is_read_again_only_when_a_dominant_message_leaves(store, monkeypatch, name):
    features = np.round(np.random.default_rng(0).uniform(size=(200, 1)), 1)  # with many ties
    store.publish("g", graph_data(np.arange(1, 200), np.zeros(199), features, directed=True))
    store.set_radius_limit("g", None)
    build(store, "g", ONE_STEP[name], 0)
    reread, real = [], Difference.arcs_into
    monkeypatch.setattr(
        Difference, "arcs_into", lambda self, vertices: reread.extend(vertices) or real(self, vertices)
    )

    def hub_is_right():
        row, exact = (
            estimator(store, "g", ONE_STEP[name]).embed(["0"], Ask(epsilon))[0] for epsilon in (1, 0)
        )
        return row.queries.total == 1 and row.value == pytest.approx(exact.value, rel=1e-6)

    store.apply("g", Changes(remove_edges=[(str(features[1:].argmax() + 1), "0"), ("7", "0")]))
    store.apply("g", Changes([("huge", [1e17 if name == "sum" else 300])], [("huge", "0")]))
    assert hub_is_right() and 0 not in reread
    store.apply("g", Changes(remove_nodes=["huge"]))
    assert hub_is_right() and 0 in reread
    store.apply("g", Changes(remove_edges=[(str(leaf), "0") for leaf in range(1, 200)]))
    assert hub_is_right() and not check_graph(store, "g").findings


def plain_attention(gain, vector, **options):
    """One head, whose messages are the features times `gain`."""
    conv = nn.GATConv(2, 2, add_self_loops=False, bias=False, **options)
    conv.lin.weight.data, conv.att_src.data[:], conv.att_dst.data[:] = (
        gain * torch.eye(2),
        torch.tensor(vector),
        0,
    )
    return conv.eval()


def assert_within_each_epsilon(home, conv, features, edges, *batches):
    """At node 0. The batches must leave the edges as they were."""
    with Local(home, device="cpu") as local:
        local.load(np.array(edges), features, directed=True)
        local.import_module(conv, head="values", index=True)
        for batch in batches:
            local.change(**batch)
        answers = {epsilon: local.embed(0, epsilon=epsilon) for epsilon in 2.0 ** -np.arange(16)}
    with torch.no_grad():
        truth = conv.double()(torch.tensor(features).double(), torch.tensor(edges).T)[0].numpy()
    assert answers[1].queries.total == 1
    for epsilon, answer in answers.items():
        assert np.linalg.norm(answer.embedding - truth) <= epsilon


@pytest.mark.filterwarnings("ignore:.*outlying feature")
def test_rounded_scores_count_where_two_long_messages_share_the_weight(tmp_path):
    """They nearly cancel, and the many short ones make the mean length small."""
    features = np.float32(np.random.default_rng(0).normal(size=(2000, 2)) / 3)
    features[1:3] = [1010.31, -1000.17], [-1000.43, 1010.58]
    edges = [(leaf, 0) for leaf in range(1, 2000)]
    assert_within_each_epsilon(tmp_path, plain_attention(1.1, [1.0, 1.0]), features, edges)


def test_rounding_counts_what_a_heavy_message_left_in_a_state_that_is_not_yet_worn(tmp_path):
    """The first column is a time, from which the node takes its own. Node 5 weighs e^17 times the others."""
    conv, random = plain_attention(1.0, [0, 2.0**-10], residual=True), np.random.default_rng(0)
    conv.res.weight.data = -torch.eye(2)
    features = np.float32(np.column_stack([1e6 + random.normal(size=6), 10 * random.uniform(size=6)]))
    features[5, 1] = 17 * 2**10
    edges = [(leaf, 0) for leaf in range(1, 5)] + [(0, leaf) for leaf in range(1, 6)]
    batches = {"add_edges": [(5, 0)]}, {"remove_edges": [(5, 0)]}
    assert_within_each_epsilon(tmp_path, conv, features, edges, *batches)


@pytest.mark.parametrize("field", ["state", "given", "sent", "facts", "degree"])
def test_check_finds_a_wrong_field(store, field):
    model, _ = imported(nn.GCN, 5, 8, 2)
    store.publish("g", mixed_graph())
    column, hub = build(store, "g", model, 0.1).columns[1], np.array([0])
    indexed, rows = estimator(store, "g", model), store.open("g").index(column, hub).copy()
    level = indexed.fitted.levels_of(indexed.index)[1].rows[""]
    name = next(name for name in level.type.names if name.startswith(field))
    part = level.fields(rows)[name]
    part = part[part.dtype.names[-1]] if part.dtype.names else part
    part -= 1
    store.commit("g", lambda graph: with_rows(graph.info, column, hub, rows))
    assert "such as '0'" in check_graph(store, "g").findings[0]
    assert check_graph(store, "g", repair=True).written and not check_graph(store, "g").findings
