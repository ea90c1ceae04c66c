"""Attaching and mirroring several labels and relationship types, weights, and parallel relationships."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn import Local
from constgnn.python.hetero import from_hetero
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.types import Relation
from constgnn_storage.graph.weights import read_weights
from constgnn_storage.readers import Columns
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.neo4j import Neo4jStore, read_source
from constgnn_storage.writes import Changes, Edge
from support import typed
from support.one_relation import OneRelation
from support.plain_typed import ONE_WAY, PlainTypedGraph, shop

pytestmark = pytest.mark.neo4j
BOTH = (
    Relation("user", "rates", "movie", 1),
    Relation("movie", "rev_rates", "user", 0),
    Relation("user", "knows", "user", 2),
    Relation("tag", "marks", "movie", 4),
    Relation("movie", "rev_marks", "tag", 3),
)


def options(name, data):
    """For the data as `put_typed` has put it, under its own names."""
    labels = [each.name for each in data.types]
    types = dict.fromkeys(data.relations[number].name for number in np.unique(data.edge_relations))
    return [
        *("--graph", name, "--id-property", "uid"),
        *(f"--label={name}{label}" for label in labels),
        *(f"--type={name}{kind}" for kind in types),
        *(f"--rename={name}{each}={each}" for each in [*labels, *types]),
        *(f"--feature={name}{each.name}.x" for each in data.types if each.features),
        *["--direction=incoming"] * all(each.reverse is None for each in data.relations),
        *["--weight-property=w"] * (data.weights is not None),
        *["--duplicates=count"] * data.counted,
    ]


@pytest.fixture
def attach(cli, url, user, name):
    def run(data):
        user.put_typed(name, data)
        outcome = cli("neo4j", "attach", *options(name, data), "--store", url)
        assert outcome.code == 0, outcome.err
        return outcome.out

    return run


def agreeing(data):
    """Parallel relationships get one weight."""
    return replace(data, weights=np.float32((data.sources + data.targets) % 17 - 8) / 4)


def contents(user, name):
    return [user.contents(name + label) for label in ("user", "movie", "tag")]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(shop(BOTH, weighted=True, counted=True), id="weights and copies"),
        pytest.param(agreeing(shop(ONE_WAY)), id="one way", marks=pytest.mark.slow),
        pytest.param(shop(BOTH, counted=True), id="copies", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_changes_reach_the_users_own_data(cli, home, url, store, name, attach, data):
    plain, random = PlainTypedGraph(data), np.random.default_rng(2)
    assert "type movie: 10 nodes, 3 features" in attach(data)
    plain.assert_equals(store.open(name))
    for _ in range(3):
        plain.apply(changes := plain.random_changes(random, repeats=data.weights is None or not data.counted))
        store.apply(name, changes)
    plain.assert_equals(store.open(name))
    assert not check_graph(store, name).findings
    assert cli("neo4j", "mirror", "--from", url, *options(name, data)).code == 0
    with EmbeddedStore(home / "graphs") as mirror:
        plain.assert_equals(mirror.open(name))
    store.detach(name)


@pytest.mark.slow
def test_other_writers_are_noticed_and_taken_in_and_detach_leaves_nothing(cli, url, user, store, name):
    data = agreeing(shop(BOTH))
    user.put_typed(name, data)
    plain, before = PlainTypedGraph(data), contents(user, name)
    announced = cli("neo4j", "attach", *options(name, data), "--store", url).out
    assert f"label constgnn_{name} on" in announced and "--duplicates count" in announced
    assert cli("neo4j", "detach", "--graph", name, "--store", url).code == 0
    assert contents(user, name) == before
    assert not [row for row in user("SHOW INDEXES YIELD name") if f"constgnn_{name}" in row[0]]

    cli("neo4j", "attach", *options(name, data), "--store", url)
    store.set_radius_limit(name, None)
    first = f"MATCH (a:{name}user {{uid: 0}}), (b:{name}movie {{uid: 0}})"
    rated = f"{first} MATCH (a)-[r:{name}rates]->(b)"
    user(f"{rated} SET r.w = 'five'")
    with pytest.raises(Unavailable, match=r"'w' at node '(user|movie):0' is 'five'"):
        plain.assert_equals(store.open(name))
    user(f"{rated} SET r.w = 5")
    plain.apply(Changes(add_edges=[Edge("user:0", "movie:0", weight=5)]))
    plain.assert_equals(store.open(name))
    assert not check_graph(store, name).findings

    user(f"{first} CREATE (a)-[:{name}marks {{w: 3}}]->(b), (:{name}user {{uid: 10, x: [1, 2]}})")
    with pytest.raises(Unavailable, match="gained or lost relationships"):
        plain.assert_equals(store.open(name))
    assert "neo4j attach" in check_graph(store, name).findings[0]
    assert (
        "relation (user, marks, movie): 1 edges"
        in cli("neo4j", "attach", "--graph", name, "--store", url).out
    )
    marks = ("user", "marks", "movie"), ("movie", "rev_marks", "user")
    plain.reverses |= {marks[0]: marks[1], marks[1]: marks[0]}
    plain.apply(Changes([("user:10", [1, 2])], [Edge("user:0", "movie:0", "marks", 3)]))
    plain.assert_equals(graph := store.open(name))
    assert {each.radius_limit for each in graph.info.types} == {None}
    assert "Wrote to 0 nodes and 0" in cli("neo4j", "attach", "--graph", name, "--store", url).out
    store.detach(name)


@pytest.mark.slow
def test_one_label_and_type_keep_plain_ids_with_weights_and_copies(cli, url, user, store, name, publish):
    data, random = shop((), counted=True, directed=False), np.random.default_rng(0)
    source = replace(user.put(name, data), counted=True, weight="w")
    user(f"MATCH ()-[r:{name}_TO]->() SET r.w = 0.5")
    plain = PlainTypedGraph(replace(data, weights=np.full(len(data.sources), 0.5)))
    store.attach(name, source)
    plain.apply(changes := plain.random_changes(random, repeats=False))
    store.apply(name, changes)
    with pytest.raises(InvalidRequest, match="one copy of an edge in a batch"):
        store.apply(name, Changes([("a", [0] * 3)], [("a", "a"), ("a", "a")]))
    plain.assert_equals(store.open(name))
    plain.assert_equals(publish(read_source(url, source)))
    store.detach(name)


def test_mistakes_are_named_before_anything_is_written(cli, url, user, name):
    user.put_typed(name, data := shop(BOTH))
    before = contents(user, name)

    def refusal(*more):
        outcome = cli("neo4j", "attach", *options(name, data), *more, "--store", url)
        assert outcome.code == 1
        return outcome.err

    assert "no relationship has the type 'LIKES'" in refusal("--type=LIKES")
    assert f"no '{name}tag' node has the property 'x'" in refusal(f"--feature={name}tag.x")
    assert f"a '{name}tag' node has no 'key'" in refusal(f"--id-property={name}tag.key")
    assert "cannot rename 'Film'" in refusal("--rename=Film=movie")
    assert "OLD=NEW" in refusal("--rename=movie")
    assert "'a:b' cannot name a node type" in refusal(f"--rename={name}tag=a:b")
    assert "has the property 'stars'" in refusal("--weight-property=stars")
    assert contents(user, name) == before
    user(f"MATCH ()-[r:{name}rates]->() SET r.w = rand()")
    assert "their weights differ: pass --duplicates count" in refusal("--weight-property=w")
    user(f"MATCH ()-[r:{name}rates]->() WITH r LIMIT 1 SET r.w = 0.0 / 0.0")
    assert "is nan: a weight is a finite number" in refusal("--weight-property=w")
    user(f"MATCH (n:{name}user {{uid: 3}}) SET n.uid = 99 SET n:{name}tag")
    assert "has both the labels" in refusal()


@pytest.mark.slow
def test_db_hits_do_not_depend_on_the_degree_in_any_relation(store, user, name, attach, sent):
    """Movies 0 and 1 have 10 and 1,000 ratings, and as many tags. The last tag marks each once."""
    data = shop(BOTH, nodes=3000, weighted=True)
    fans, movies = 3 * np.r_[:10, :1000], np.repeat([1, 4], [10, 1000])
    relations = np.repeat(np.int32([0, 3]), 1010)
    ends = {"sources": np.r_[fans, fans + 2], "targets": np.r_[movies, movies]}
    attach(replace(data, **ends, edge_relations=relations, weights=np.ones(2020)))
    graph = store.open(name)
    rates = OneRelation(graph, [each.name for each in graph.info.relations].index("rates"))

    def hits(node, degree):
        (hub, fan), slots = graph.find([node, "user:5"])[:, None], np.arange(degree - 5, degree)
        graph.find(["user:5"])  # so that the hub's degree is read anew
        sent.clear()
        assert rates.degree(hub) == degree and len(set(rates.neighbor(hub.repeat(5), slots))) == 5
        assert rates.adjacency(fan, hub) and read_weights(rates, hub, fan).tolist() == [[1, 1]]
        assert rates.feature(hub).any()
        return [user.db_hits(query, **parameters) for query, parameters in sent]

    small, large = hits("movie:0", 10), hits("movie:1", 1000)
    print(large)
    assert small == large and max(large) < 60
    store.detach(name)


@pytest.mark.slow
def test_dblp_gives_pygs_answers_attached_and_mirrored(cli, home, url, user, name, attach, sent):
    graph = typed.dblp()
    module, data = typed.hetero_sage(graph), from_hetero(graph, None, Columns(), False, None, None)
    truth = module(graph.x_dict, graph.edge_index_dict)
    attach(data)
    assert cli("neo4j", "mirror", "--from", url, *options(name, data)).code == 0
    for place in ({"store": url}, {}):
        with Local(home, **place) as local:
            local.import_module(module, graph=name)
            for kind, rows in truth.items():
                chosen = range(0, len(rows), len(rows) // 4)
                found = local.embed_many([f"{kind}:{at}" for at in chosen], graph=name, epsilon=0).matrix
                np.testing.assert_allclose(found, rows[chosen].detach(), atol=1e-4)
    with Neo4jStore(url) as store:
        stored = store.open(name)
        papers = OneRelation(
            stored, [each.key for each in stored.info.relations].index(("paper", "to", "term"))
        )
        degrees, hits = np.bincount(graph["paper", "to", "term"].edge_index[1]), []
        for term in np.flatnonzero(degrees == 5)[0], degrees.argmax():
            vertex = stored.find([f"term:{term}"])
            sent.clear()
            assert len(set(papers.neighbor(vertex.repeat(5), degrees[term] - 1 - np.arange(5)))) == 5
            hits.append([user.db_hits(query, **parameters) for query, parameters in sent])
        print(f"db hits at degrees 5 and {degrees.max()}: {hits}")
        assert hits[0] == hits[1] != []
        store.detach(name)
