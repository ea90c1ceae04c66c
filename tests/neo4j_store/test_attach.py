from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.columns import Column
from constgnn_storage.graph.data import no_progress
from constgnn_storage.graph.reads import Reads
from constgnn_storage.graph.snapshot import take_snapshot
from constgnn_storage.stores.neo4j import Source, layout, read_source
from constgnn_storage.stores.neo4j.repairs import dense_numbers
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph, with_rows

pytestmark = pytest.mark.neo4j
PATH = graph_data([0, 1, 2], [1, 2, 3], [[0, 0], [1, 0], [0, 1], [1, 1], [0.5, 0.5]])


def contents(graph):
    """Each id's features and neighbours, whatever the numbering."""
    snapshot = take_snapshot(graph, None, no_progress)
    ids, (offsets, items) = snapshot.ids.to_pylist(), snapshot.incoming
    return {
        node: (snapshot.features[v].tolist(), sorted(ids[u] for u in items[offsets[v] : offsets[v + 1]]))
        for v, node in enumerate(ids)
    }


def schema(user, name):
    return [row for row in user("SHOW INDEXES YIELD name") if name in row[0]]


@pytest.mark.parametrize("direction", ["both", "incoming", "outgoing"])
def test_an_attached_graph_draws_like_its_mirror_and_holds_the_files_graph(
    url, user, store, name, publish, direction
):
    data = mixed_graph(direction != "both", nodes=120)
    source = user.put(name, data, direction)
    report = store.attach(name, source, mean_threshold=32)
    if direction == "outgoing":
        data = replace(data, sources=data.targets, targets=data.sources)
    graph, mirror = store.open(name), publish(read_source(url, source))
    assert contents(graph) == contents(publish(data))
    assert report.duplicates > 0
    assert (graph.info.edges, graph.info.ball.radius) == (mirror.info.edges, mirror.info.ball.radius)
    vertices = np.arange(120)
    reads = Reads(vertices, graph.degree(vertices), np.full(120, 5), np.arange(120, dtype=np.uint64), 2)
    np.testing.assert_array_equal(graph.draw(reads)[1], mirror.draw(reads)[1])
    np.testing.assert_allclose(graph.gather(reads), mirror.gather(reads), atol=1e-5)
    assert store.audit(name) == []


def test_detach_leaves_the_users_data_as_it_was(user, store, name):
    source = user.put(name, mixed_graph(nodes=120))
    user(f"MATCH (n:{name} {{uid: 0}}) CREATE (n)-[:{name}_TO {{since: 3}}]->(:Other)")
    before = user.contents(name), schema(user, name)
    announced = "\n".join(store.additions(name, source, mean_threshold=32))
    assert (user.contents(name), schema(user, name)) == before
    report = store.attach(name, source, mean_threshold=32)
    assert "1 " in report.notes[0]
    for old, new in zip(before[0], user.contents(name), strict=True):
        for was, now in zip(old, new, strict=True):
            assert now[:-1] == was[:-1] and now[-1].items() >= was[-1].items()
            assert all(added in announced for added in now[-1].keys() - was[-1].keys())
    assert all(index[0] in announced for index in schema(user, name) if index not in before[1])
    info = replace(store.open(name).info, extra_columns=(Column("score", "<f4", 1),))
    store.commit(name, lambda graph: with_rows(info, "score", [0, 5], np.ones((2, 1))))
    store.detach(name)
    assert (user.contents(name), schema(user, name)) == before
    assert user("MATCH (g:ConstgnnGraph) WHERE g.name STARTS WITH $name RETURN g", name=name) == []


@pytest.mark.parametrize("then", ["attach", "detach"])
def test_an_interrupted_attach_is_resumed_or_undone(user, store, name, publish, monkeypatch, then):
    def stop(stage, done, total):
        if stage == "Numbering relationships" and done == 200:
            raise KeyboardInterrupt

    for module in ("layout", "attach"):
        monkeypatch.setattr(f"{layout.__package__}.{module}.BATCH", 100)
    data = mixed_graph(nodes=120)
    source = user.put(name, data)
    before = user.contents(name)
    with pytest.raises(KeyboardInterrupt):
        store.attach(name, source, progress=stop)
    with pytest.raises(UnknownGraph):
        store.open(name)
    if then == "detach":
        store.detach(name)
        assert user.contents(name) == before
    else:
        report = store.attach(name, source)
        assert (report.nodes_written, report.relationships_written) == (0, report.info.edges - 200)
        assert contents(store.open(name)) == contents(publish(data))


def test_names_stay_names(user, store, name):
    odd = "a`}) DETACH DELETE n //\\u0060 é"
    cypher = "`a``}) DETACH DELETE n //\\u005Cu0060 é" + name + "`"
    user(f"CREATE (:{cypher} {{{cypher}: 1}})-[:{cypher}]->(:{cypher} {{{cypher}: 2}})")
    store.attach(name, Source(odd + name, odd + name, "incoming", odd + name, (odd + name,)))
    assert contents(store.open(name)) == {"1": ([1], []), "2": ([2], ["1"])}
    store.detach(name)
    assert user(f"MATCH (n:{cypher}) RETURN keys(n)") == [[[odd + name]]] * 2


def two_nodes(user, name, first, second, features=("x", "y"), missing=None):
    user(f"CREATE (a:{name})-[:{name}]->(b:{name}) SET a = $first, b = $second", first=first, second=second)
    return Source(name, name, "both", "uid", features, missing)


def test_lists_and_numbers_of_any_type_are_joined(user, store, name):
    first, second = {"uid": 2**63 - 1, "x": [1, 2], "y": True}, {"uid": "007", "y": 0.5}
    report = store.attach(name, two_nodes(user, name, first, second, missing=-1))
    assert contents(store.open(name)) == {
        str(2**63 - 1): ([1, 2, 1], ["007"]),
        "007": ([-1, -1, 0.5], [str(2**63 - 1)]),
    }
    assert "1 nodes lack" in report.notes[0]
    assert report.info.mean_threshold is None


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"uid": 2, "y": 1}, "'2' has no 'x'"),
        ({"uid": 2, "x": [1, 2], "y": "1.5"}, "must be numbers"),
        ({"uid": 2, "x": [1, 2, 3], "y": 1}, "has length [23], but [23]"),
        ({"uid": 2, "x": [1, 2], "y": float("nan")}, "finite"),
        ({"uid": 2, "x": [1, 2], "y": 1e300}, "finite"),
        ({"uid": "1", "x": [1, 2], "y": 1}, "ids must differ"),
        ({"uid": 2.5, "x": [1, 2], "y": 1}, "an id is an integer"),
        ({"x": [1, 2], "y": 1}, "has no 'uid'"),
    ],
)
def test_unusable_data_is_named_and_nothing_is_written(user, store, name, second, message):
    source = two_nodes(user, name, {"uid": 1, "x": [1, 2], "y": 1}, second)
    with pytest.raises(InvalidRequest, match=message):
        store.attach(name, source)
    assert user(f"MATCH (n:{name}) UNWIND keys(n) AS k WITH k WHERE k STARTS WITH 'constgnn' RETURN k") == []
    assert schema(user, name) == []


@pytest.mark.parametrize(
    ("write", "message"),
    [
        ("MATCH (a:L {uid: 0}), (b:L {uid: 4}) CREATE (a)-[:L_TO]->(b)", "gained or lost relationships"),
        ("MATCH (:L {uid: 0})-[r]->() DELETE r", "gained or lost relationships"),
        ("MATCH (a:L {uid: 0})-[r]->(b) DELETE r CREATE (a)-[:L_TO]->(b)", "relationship was deleted"),
        ("MATCH (n:L {uid: 1}) DETACH DELETE n", "node was deleted"),
        ("MATCH (n:L {uid: 1}) SET n.x = [50, 0]", "'1' lies outside the feature ball"),
        ("MATCH (n:L {uid: 1}) SET n.uid = 9", "id '1' was changed"),
        ("CREATE (:L {uid: 9, x: [0, 0]})", "6 nodes"),
    ],
)
@pytest.mark.slow
def test_another_writer_is_noticed_and_attach_repairs(url, user, store, name, publish, write, message):
    source = user.put(name, PATH)
    version = store.attach(name, source).info.version
    user(write.replace(":L", f":{name}"))
    with pytest.raises(Unavailable, match=f"{message}.*attach"):
        graph = store.open(name)
        contents(graph), graph.find(["1"]), graph.vertex(np.ones(1, np.uint64))
    assert store.audit(name)
    assert store.attach(name, source).info.version > version
    assert contents(store.open(name)) == contents(publish(read_source(url, source)))
    assert store.audit(name) == []


def test_only_check_sees_a_stale_sum(user, store, name):
    source = user.put(name, PATH)
    store.attach(name, source, mean_threshold=1)
    user(f"MATCH (n:{name} {{uid: 0}}) SET n.x = [0.5, 0.5]")
    graph = store.open(name)
    assert graph.neighbor_mean(graph.find(["1"])).tolist() == [[0, 0.5]]
    assert "1 nodes and 0 relationships" in store.audit(name)[0]
    assert store.attach(name, source, mean_threshold=1).nodes_written == 1
    graph = store.open(name)
    assert graph.neighbor_mean(graph.find(["1"])).tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    "direction", ["both", *(pytest.param(way, marks=pytest.mark.slow) for way in ("incoming", "outgoing"))]
)
def test_changes_reach_the_users_own_nodes_and_relationships(url, user, store, name, publish, direction):
    source, random = user.put(name, mixed_graph(nodes=30, width=2), direction), np.random.default_rng(0)
    user(f"MATCH (a:{name})-[r]->(b) SET r.ends = [a.uid, b.uid], a.was = a.uid")
    store.attach(name, source, mean_threshold=3)
    expected = contents(store.open(name))
    for step in range(12):
        upserts = [(str(100 + step), [0.5, step / 4]), (str(random.choice(list(expected))), [1.0, 0.25])]
        expected |= {node: (row, expected.get(node, (0, []))[1]) for node, row in upserts}
        edges = [(u, v) for v, (_, others) in expected.items() for u in others]
        added = [tuple(pair) for pair in random.choice(list(expected), (6, 2)).tolist()]
        removed = [edges[at] for at in random.integers(len(edges), size=3)]
        leaving = random.choice(list(expected), step % 3, replace=False).tolist()
        store.apply(name, Changes(upserts, added, removed, leaving))
        if direction == "both":
            added, removed = ([*each, *(edge[::-1] for edge in each)] for each in (added, removed))
        edges = {edge for edge in {*edges, *added} - {*removed} if not set(edge) & set(leaving)}
        expected = {
            v: (row, sorted(u for u, w in edges if w == v))
            for v, (row, _) in expected.items()
            if v not in leaving
        }
        assert contents(store.open(name)) == expected
    assert contents(publish(read_source(url, source))) == expected
    assert store.audit(name) == []
    moved = f"MATCH (a:{name})-[r]->(b) WHERE r.ends <> [a.uid, b.uid] OR a.was <> a.uid RETURN r"
    assert user(moved) == []
    assert user(f"MATCH (n:{name}) WHERE NOT n.uid IS :: INTEGER RETURN n") == []


def test_a_change_that_would_harm_other_data_is_refused_whole(user, store, name):
    store.attach(name, user.put(name, PATH))
    user(f"MATCH (n:{name} {{uid: 1}}) CREATE (n)-[:OWNS]->(:Other), (:{name} {{uid: 9, x: [0, 0]}})")
    before = user.contents(name)
    with pytest.raises(InvalidRequest, match="no part of graph"):
        store.apply(name, Changes(add_edges=[("0", "4")], remove_nodes=["1"]))
    with pytest.raises(InvalidRequest, match="not yet in graph"):
        store.apply(name, Changes([("9", [0, 0])]))
    with pytest.raises(InvalidRequest, match="is attached"):
        store.publish(name, PATH, replace=True)
    assert user.contents(name) == before


def test_dense_numbers_keep_what_fits():
    groups, wishes = np.array([0, 0, 0, 0, 3, 3, 7]), np.array([2, 2, 9, -1, 1, 0, 1])
    assert dense_numbers(groups, wishes).tolist() == [2, 0, 1, 3, 1, 0, 0]
