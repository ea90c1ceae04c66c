"""Node types, relations, weights and counted copies."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import constgnn
from constgnn.operations.home import Home
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.weights import read_weights
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.writes import Changes, Edge, Effects
from support.one_relation import OneRelation
from support.plain_graph import numbering
from support.plain_typed import ONE_WAY, PlainTypedGraph, shop
from support.processes import service

SLOW = pytest.mark.slow_on_neo4j
GRAPHS = [
    pytest.param(shop(weighted=True, counted=True), id="types, weights and copies"),
    pytest.param(shop(), id="types", marks=SLOW),
    pytest.param(shop(ONE_WAY, weighted=True), id="no reverses", marks=SLOW),
    pytest.param(shop((), weighted=True, directed=False), id="undirected weights", marks=SLOW),
    pytest.param(shop((), counted=True), id="directed copies", marks=SLOW),
]


def slots(graph):
    return numbering(graph)[0], *(part.tolist() for part in graph.in_lists(np.arange(graph.info.lists)))


def values(store, name, source, target, relation):
    graph = store.open(name)
    number = [each.name for each in graph.info.relations].index(relation)
    one, ends = OneRelation(graph, number), graph.find([target, source])[:, None]
    return read_weights(one, *ends)[0].tolist() if one.adjacency(*ends[::-1]) else None


@pytest.mark.parametrize("data", GRAPHS)
@pytest.mark.slow_on_neo4j
def test_random_changes_copies_and_compaction_match_a_plain_graph(store, replica, reference, name, data):
    plain, random = PlainTypedGraph(data), np.random.default_rng(1)
    store.publish(name, data), reference.publish(name, data)
    plain.assert_equals(replica.open(name))
    for step in range(6):
        plain.apply(changes := plain.random_changes(random))
        store.apply(name, changes), reference.apply(name, changes)
        if step == 2 and isinstance(store, EmbeddedStore):
            store.compact(name)
        plain.assert_equals(replica.open(name))
    assert slots(store.open(name)) == slots(reference.open(name))
    assert not check_graph(store, name).findings
    for source, target in ((store, reference), (reference, store)):
        copied, original = source.copy(name, target, replace=True), source.open(name).info
        assert (copied.types, copied.relations) == (original.types, original.relations)
        assert slots(target.open(name)) == slots(source.open(name))
        plain.apply(changes := plain.random_changes(random))
        target.apply(name, changes)
        plain.assert_equals(target.open(name))


@SLOW
def test_a_graph_can_lose_every_node_and_is_the_same_when_opened_anew(settings, store, name):
    plain = PlainTypedGraph(data := shop(weighted=True))
    store.publish(name, data)
    pair = Changes([("movie:a", [1, 2, 3]), ("user:a", [4, 5])], [Edge("user:a", "movie:a", weight=2)])
    for changes in Changes(remove_nodes=data.ids.to_pylist()), pair:
        plain.apply(changes), store.apply(name, changes)
        with Home(settings).store as reopened:
            plain.assert_equals(reopened.open(name))


@SLOW
def test_a_relation_draws_the_same_neighbours_in_every_store(store, reference, name):
    store.publish(name, shop()), reference.publish(name, shop())

    def drawn(graph):
        degrees, many = graph.degree(every := np.arange(30)), np.arange(30, dtype=np.uint64)
        assert degrees.max() > 2
        return graph.draw(Reads(every, degrees, np.full(30, 2), many, 0))[1].tolist()

    for relation in range(7):
        assert drawn(OneRelation(store.open(name), relation)) == drawn(
            OneRelation(reference.open(name), relation)
        )


@SLOW
@pytest.mark.parametrize(
    ("counted", "expected"),
    [(False, [[1, 4.5], [1, 4.5], [1, -2]]), (True, [[1, 4.5], [2, 5.5], [3, 3.5]])],
)
def test_a_repeat_changes_the_weight_or_adds_a_copy_in_both_directions(store, name, counted, expected):
    store.publish(name, shop(weighted=True, counted=counted))
    store.apply(name, Changes([("user:new", [0, 0])]))
    edges = (
        Edge("user:new", "movie:1", "rates", 4.5),
        ("user:new", "movie:1"),
        Edge("movie:1", "user:new", weight=-2),
    )
    for edge, wanted in zip(edges, expected, strict=True):
        store.apply(name, Changes(add_edges=[edge]))
        assert values(store, name, "user:new", "movie:1", "rates") == wanted
        assert values(store, name, "movie:1", "user:new", "rev_rates") == wanted
    store.apply(name, Changes(remove_edges=[("movie:1", "user:new")]))
    assert values(store, name, "user:new", "movie:1", "rates") is None
    store.apply(name, Changes(add_edges=[("user:new", "movie:1")]))
    assert values(store, name, "user:new", "movie:1", "rates") == [1, 1]


@SLOW
def test_a_new_weight_spoils_only_the_reads_that_met_it(store, name):
    store.publish(name, shop(weighted=True))
    store.apply(name, Changes(add_edges=[Edge("user:0", "movie:0", weight=1)]))
    rates = OneRelation(store.open(name), 0)
    movie, user = rates.find(["movie:0", "user:0"])[:, None]
    store.apply(name, Changes(add_edges=[Edge("user:9", "movie:9", weight=7)]))
    assert read_weights(rates, movie, user)[0, 1] == 1 and rates.consistent()
    store.apply(name, Changes(add_edges=[Edge("user:0", "movie:0", weight=7)]))
    assert read_weights(rates, movie, user)[0, 1] == 1 or not rates.consistent()


@SLOW
def test_each_type_has_its_own_ball_and_limit(store, name):
    user, movie, tag = store.publish(name, shop()).info.types
    assert 0 == tag.radius < user.radius < 4 and movie.radius > 100
    with pytest.raises(InvalidRequest, match=r"'user:far'.*type 'user'.*radius limit"):
        store.apply(name, Changes([("user:far", [60, 80])]))
    grown = store.apply(name, Changes([("user:far", [6, 8]), ("movie:near", [60, 80, 0])])).types
    assert (grown[0].radius, grown[1].radius) == (pytest.approx(10), movie.radius)
    store.apply(name, Changes(remove_nodes=["user:far", "movie:near"]))
    assert check_graph(store, name, shrink=True).written.types == (user, movie, tag)


def changed(items, **fields):
    return (items[0]._replace(**fields), *items[1:])


DAMAGE = {
    "outside the feature ball": lambda info: replace(info, types=changed(info.types, radius=0.1)),
    "type 'user' has 10 nodes": lambda info: replace(info, types=changed(info.types, nodes=3)),
    "(user, rates, movie) has": lambda info: replace(info, relations=changed(info.relations, edges=3)),
}


@SLOW
@pytest.mark.parametrize("finding", DAMAGE)
def test_check_finds_and_repairs_a_wrong_description(store, name, finding):
    store.publish(name, data := shop(weighted=True))
    store.commit(name, lambda graph: Effects.after(DAMAGE[finding](graph.info)))
    (found,) = check_graph(store, name, repair=True).findings
    assert finding in found and not check_graph(store, name).findings
    PlainTypedGraph(data).assert_equals(store.open(name))


def edge(source, target, **fields):
    return {"source": source, "target": target, **fields}


MISTAKES = [
    ({"upsert_nodes": [{"id": "actor:1", "features": [1, 2]}]}, "unknown type 'actor'.*user, movie, tag"),
    ({"upsert_nodes": [{"id": "7", "features": [1, 2]}]}, "'7' is not written as type:id"),
    ({"upsert_nodes": [{"id": "user:1", "features": [1, 2, 3]}]}, "3 features.*type 'user' have 2"),
    ({"add_edges": [["user:1", "actor:1"]]}, "unknown type 'actor'"),
    ({"add_edges": [edge("user:1", "movie:1", relation="likes")]}, "unknown relation 'likes'"),
    ({"add_edges": [edge("user:1", "tag:1", relation="rates")]}, "from user to tag, and no relation 'rates'"),
    ({"add_edges": [["movie:1", "tag:1"]]}, "from movie to tag, and no relation does"),
    ({"add_edges": [["user:1", "user:2"]]}, "several relations.*knows.*follows"),
    ({"add_edges": [edge("user:1", "movie:1", weight=float("nan"))]}, "weight"),
    ({"add_edges": [edge("user:1", "movie:1", weight=float("inf"))]}, "weight"),
    ({"add_edges": [edge("user:1", "movie:1", weight=1e30)]}, "'user:1' to 'movie:1' has the weight 1e"),
    ({"remove_edges": [edge("user:1", "movie:1", relation="likes")]}, "unknown relation 'likes'"),
    ({"remove_nodes": ["actor:1"]}, "unknown type 'actor'"),
]


GOOD = {"add_edges": [edge("user:9", "movie:9", weight=2)], "remove_nodes": ["tag:0"], "batch_id": "b"}


@SLOW
def test_a_mistake_is_named_and_changes_nothing(settings, store, name):
    version = store.publish(name, data := shop(weighted=True)).info.version
    with constgnn.Local(settings.home, store=settings.store, device="cpu") as gnn:
        for bad, message in MISTAKES:
            upserts = {node["id"]: node["features"] for node in bad.get("upsert_nodes", ())}
            with pytest.raises(constgnn.InvalidRequest, match=message):
                gnn.change(name, **GOOD | bad | {"upsert_nodes": upserts})
        with pytest.raises(InvalidRequest, match="'user:1' to 'movie:1' has the weight nan"):
            store.apply(name, Changes(add_edges=[Edge("user:1", "movie:1", weight=np.nan)]))
        PlainTypedGraph(data).assert_equals(store.open(name))
        assert gnn.change(name, **GOOD).graph_version == version + 1
    assert values(store, name, "movie:9", "user:9", "rev_rates") == [1, 2]


@pytest.mark.slow
def test_a_mistake_over_http_is_named_and_changes_nothing(settings, store, name):
    store.publish(name, data := shop(weighted=True))
    with service("--home", settings.home, "--store", settings.store or "") as (_, client):
        client.headers["Content-Type"] = "application/json"
        for bad, message in MISTAKES:
            reply = client.post(f"/graphs/{name}/changes", content=json.dumps(GOOD | bad))
            assert reply.status_code == 422 and re.search(message, reply.json()["detail"]), reply.text
        PlainTypedGraph(data).assert_equals(store.open(name))
        assert client.post(f"/graphs/{name}/changes", json=GOOD).is_success
    assert values(store, name, "movie:9", "user:9", "rev_rates") == [1, 2]


@SLOW
def test_a_graph_without_types_or_weights_refuses_them(store, name):
    store.publish(name, shop(()))
    for bad, message in (Edge("0", "1", "rates"), "no types"), (Edge("0", "1", weight=2), "without weights"):
        with pytest.raises(InvalidRequest, match=message):
            store.apply(name, Changes(add_edges=[bad]))
