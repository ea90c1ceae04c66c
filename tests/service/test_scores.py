"""/score: seeded coverage where hubs are sampled, indexes, candidates, and each way in."""

import json
from dataclasses import replace

import numpy as np
import pytest

from constgnn import BudgetExceeded, Client, InvalidRequest, Local, TooLarge, UnknownNode
from constgnn.operations import candidates
from constgnn.operations.schemas.scores import ScoreReply
from constgnn_models.registry import Registry
from constgnn_models.synthetic import hub_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from support import typed
from support.graphs import adjacency_matrix, full_forward, mixed_graph, unit
from support.processes import scrape, service
from support.sage import random_sage
from support.twins import DEGREE, HUBS, MODEL, twin_hubs

TWINS = {"graph": "twins", "model": "twins"}
OTHERS = range(2, HUBS)
GRAPH, SAGE = hub_graph(3000, 30_000, 8), random_sage([8, 8, 4])
Z, TWIN_Z = full_forward(SAGE, GRAPH), full_forward(MODEL, twin_hubs())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with EmbeddedStore(home / "graphs") as store:
        store.publish("default", GRAPH, seed=1)
        store.publish("twins", twin_hubs(), seed=1, mean_threshold=None)
    Registry(home / "models").save("default", SAGE)
    Registry(home / "models").save("twins", MODEL)
    return home


@pytest.fixture(scope="module")
def gnn(home):
    with Local(home) as local:
        yield local


def true_scores(z, source, similarity="dot"):
    z = unit(z) if similarity == "cosine" else z
    return z @ z[source]


def holds(reply, truth, others):
    """Whether every claim of the reply is true."""
    nodes = [int(each.node) for each in reply.results]
    best = sorted(others, key=lambda node: -truth[node])[: len(nodes)]
    within = all(abs(each.score - truth[int(each.node)]) <= each.error_bound for each in reply.results)
    return within and (set(nodes) == set(best) or not reply.top_certified)


@pytest.mark.parametrize("similarity", ["dot", "cosine"])
def test_sampled_scores_and_top_sets_hold_together(gnn, similarity):
    """A top four keeps twins together, so samples can certify it."""
    truth, options = true_scores(TWIN_Z, 0, similarity), {"similarity": similarity, "delta": 0.1, **TWINS}
    replies = [gnn.score(0, OTHERS, top=4, epsilon=2, seed=seed, **options) for seed in range(40)]
    assert sum(not holds(reply, truth, OTHERS) for reply in replies) <= 4
    assert all(reply.top_certified and reply.delta == 0.1 for reply in replies)
    assert all(each.error_bound <= 2 and not each.exact for reply in replies for each in reply.results)
    assert len({reply.results[0].score for reply in replies}) == 40


def test_a_near_tie_is_settled_exactly_or_not_certified(gnn):
    """A top five parts two twins. Samples alone pick the wrong one about half the time."""
    truth, options = true_scores(TWIN_Z, 0), {"top": 5, "epsilon": 2, "delta": 0.1, **TWINS}
    fifth, sixth = sorted(OTHERS, key=lambda node: -truth[node])[4:6]
    assert 0 < truth[fifth] - truth[sixth] < 2e-3
    capped = [gnn.score(0, OTHERS, seed=seed, max_queries=DEGREE, **options) for seed in range(30)]
    assert 5 < sum(str(sixth) in [each.node for each in reply.results] for reply in capped) < 25
    assert all(holds(reply, truth, OTHERS) and not reply.top_certified for reply in capped)
    for seed in range(3):
        reply = gnn.score(0, OTHERS, seed=seed, **options)
        assert reply.top_certified and holds(reply, truth, OTHERS) and reply.results[4].exact
        assert not reply.results[0].exact


def test_only_those_that_decide_the_order_are_refined(gnn):
    few, many = (gnn.score(0, [*OTHERS, *range(100, end)], top=1, epsilon=9, **TWINS) for end in (100, 2100))
    assert many.candidates == 2010 and many.queries.total < few.queries.total * 1.5 + 4 * 2000
    assert few.top_certified and few.queries.total < gnn.score(0, OTHERS, epsilon=0, **TWINS).queries.total


def test_a_score_that_does_not_fit_is_refused_or_given_with_its_bound(gnn):
    options = {"epsilon": 0.001, "max_queries": 3000, **TWINS}
    with pytest.raises(BudgetExceeded, match="needs more than max_queries = 3000") as refusal:
        gnn.score(0, [2, 4], **options)
    reply = gnn.score(0, [2, 4], best_effort=True, **options)
    assert holds(reply, true_scores(TWIN_Z, 0), [2, 4]) and reply.results[0].error_bound > 0.001
    advised = float(str(refusal.value).split("reached, ")[1].split(",")[0])
    assert gnn.score(0, [2, 4], **options | {"epsilon": advised}).results[0].error_bound <= advised
    with pytest.raises(BudgetExceeded):
        gnn.score(0, [2], **options | {"epsilon": 0})


@pytest.mark.parametrize("form", ["plain", "gcn", "pool", "unit", "unit inside"])
@pytest.mark.parametrize("indexed", [False, True])
def test_every_kind_of_estimator_gives_the_true_top(tmp_path, form, indexed):
    data, model = (
        mixed_graph(),
        random_sage([5, 6, 4], aggregator=form if form in ("gcn", "pool") else "mean"),
    )
    if "unit" in form:
        first, last = (replace(layer, normalize="before") for layer in model.plain)
        model = replace(model, plain=(first if "inside" in form else model.plain[0], last))
    Registry(tmp_path / "models").save("default", model)
    edges, z = np.c_[data.sources, data.targets], full_forward(model, data)
    with Local(tmp_path) as gnn:
        gnn.load(edges[:-200], data.features, seed=1, duplicates="merge")
        if indexed:
            gnn.index()
        gnn.change(add_edges=edges[-200:])
        for source, similarity, epsilon in ((0, "dot", 0.05), (7, "cosine", 0.01), (1, "dot", 0)):
            reply = gnn.score(source, range(400), top=5, similarity=similarity, epsilon=epsilon)
            truth = true_scores(z, source, similarity)
            assert holds(reply, truth, range(400))
            sixth, fifth = np.sort(truth)[-6:-4]
            assert reply.top_certified or ("unit" in form and fifth - sixth < 2e-4)  # a tie within rounding
            assert reply.indexed == bool(indexed and epsilon)
            assert all(0 < each.error_bound <= max(epsilon, 1e-3) for each in reply.results)


@pytest.mark.parametrize("directed", [False, True])
def test_neighbours_are_left_out_whichever_way_their_edges_point(tmp_path, directed):
    data = mixed_graph(directed)
    Registry(tmp_path / "models").save("default", random_sage([5, 4]))
    matrix = adjacency_matrix(data).toarray()
    with Local(tmp_path) as gnn:
        gnn.load(np.c_[data.sources, data.targets], data.features, directed=directed, duplicates="merge")
        for source, count in ((0, 50), (0, 400), (9, 400), (399, 400)):
            reply = gnn.score(source, range(count), exclude_neighbors=True)
            apart = np.flatnonzero((matrix + matrix.T)[source, :count] == 0).tolist()
            assert sorted(int(each.node) for each in reply.results) == apart
            assert reply.candidates == len(apart) and reply.queries.adjacency <= 2 * count


def test_an_assumed_batch_scores_as_the_applied_one_does(tmp_path):
    Registry(tmp_path / "models").save("default", SAGE)
    batch = {
        "upsert_nodes": {"new": np.ones(8) / 3},
        "add_edges": [("new", 0), ("new", 5)],
        "remove_nodes": [9],
    }
    with Local(tmp_path) as gnn:
        gnn.load(np.c_[GRAPH.sources, GRAPH.targets], GRAPH.features, duplicates="merge")
        gnn.index()
        options = {"top": 3, "exclude_neighbors": True}
        assumed = gnn.score("new", range(9), assume=batch, **options)
        with pytest.raises(UnknownNode):
            gnn.score("new", [9], assume=batch)
        assert assumed.graph_version == gnn.graphs()["default"].version and assumed.candidates == 7
        gnn.change(**batch)
        exact = {each.node: each.score for each in gnn.score("new", range(9), epsilon=0, **options).results}
        assert assumed.top_certified and {each.node for each in assumed.results} == exact.keys()
        assert all(abs(each.score - exact[each.node]) <= each.error_bound for each in assumed.results)


def test_odd_and_wrong_requests(gnn):
    assert gnn.score(0, []).results == [] and gnn.score(0, [], top=3, exclude_neighbors=True).top_certified
    reply = gnn.score(5, [5, 6, "6"], top=10**30, similarity="cosine")
    assert [each.node for each in reply.results] == ["5", "6"] and reply.results[0].score == pytest.approx(1)
    for error, text, arguments in (
        (InvalidRequest, "but not both", {"targets": [1], "target_type": "a"}),
        (InvalidRequest, "no type 'a': it has none", {"target_type": "a"}),
        (InvalidRequest, "no link decoder", {"targets": [1], "similarity": "model"}),
        (InvalidRequest, "similarity", {"targets": [1], "similarity": "euclid"}),
        (InvalidRequest, "top", {"targets": [1], "top": 0}),
        (InvalidRequest, "delta", {"targets": [1], "delta": 5e-324}),
        (UnknownNode, "no node 'x'", {"targets": [1, "x"]}),
    ):
        with pytest.raises(error, match=text):
            gnn.score(0, **arguments)


def test_http_the_client_and_the_command_give_what_local_does(gnn, home, cli):
    local = gnn.score(0, range(1, 50), top=3, epsilon=0.05)
    assert holds(local, true_scores(Z, 0), range(1, 50)) and local.top_certified
    printed = cli("score", 0, *range(1, 50), "--top", 3, "--epsilon", 0.05)
    assert json.loads(printed.out) == local.model_dump() and set(local.model_dump()) == {
        *ScoreReply.model_fields
    }
    assert "no node 'x'" in cli("score", 0, "x").err
    keys = {"CONSTGNN_READ_KEYS": (key := "a-read-key-for-the-tests"), "CONSTGNN_MAX_SCAN": "1000"}
    with service("--home", home, **keys) as served, Client(str(served.client.base_url), key) as remote:
        assert remote.score(0, range(1, 50), top=3, epsilon=0.05) == local
        tie = remote.score(0, OTHERS, top=3, **TWINS)  # it starts in the quick lane, and outgrows it
        assert tie == gnn.score(0, OTHERS, top=3, **TWINS)
        served.client.headers["Authorization"] = f"Bearer {key}"
        counted = sum(n for name, n in scrape(served.client).items() if "oracle_queries_total" in name)
        assert counted == local.queries.total + tie.queries.total
        refusal = served.client.post("/score", json={"source": 0, "targets": list(range(5000))})
        assert refusal.status_code == 413


@pytest.mark.parametrize("indexed", [False, True])
def test_a_scan_finds_every_node_of_a_type_after_changes(tmp_path, monkeypatch, indexed):
    monkeypatch.setattr(candidates, "_AT_ONCE", 16)
    graph, random = typed.small(), np.random.default_rng(0)
    with Local(tmp_path) as gnn:
        gnn.load(graph)
        gnn.import_module(module := typed.hetero_sage(graph), index=indexed)
        for _ in range(4):
            batch = typed.change_at_random(graph, random)
            assumed = gnn.score("user:0", target_type="movie", assume=batch)
            gnn.change(**batch)
            z = module(graph.x_dict, graph.edge_index_dict)
            truth = dict(zip(typed.ids_of(graph, "movie"), (z["movie"] @ z["user"][0]).tolist(), strict=True))
            for reply in (
                assumed,
                *(gnn.score("user:0", target_type="movie", epsilon=e) for e in (0.1, 0.1, 0)),
            ):
                assert {each.node for each in reply.results} == truth.keys() - {*graph.gone}
                assert all(abs(each.score - truth[each.node]) <= each.error_bound for each in reply.results)
                assert reply.indexed == bool(indexed and reply.epsilon)
        with pytest.raises(InvalidRequest, match="no type 'film'"):
            gnn.score("user:0", target_type="film")
    monkeypatch.setenv("CONSTGNN_MAX_SCAN", "10")
    with Local(tmp_path) as gnn, pytest.raises(TooLarge, match="vector database"):
        gnn.score("user:0", target_type="movie")
