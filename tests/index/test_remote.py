"""What is particular to an index in Redis and in Neo4j, and how the release meets one."""

import secrets
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import constgnn
from constgnn_models.answers import Ask
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.stores.neo4j import Neo4jStore
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.stores.redis.link import Link
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph
from support.indexes import build, embedded, estimator, indexing, row_errors
from support.neo4j_user import User
from support.plain_graph import PlainGraph
from support.processes import need
from support.redis_servers import deployment
from support.sage import random_sage

MODEL = random_sage([5, 6, 3])
RELEASE = """
import sys
sys.path[:0] = [f"{sys.argv[1]}/{folder}" for folder in ("storage", "models", "service")]
import constgnn
assert constgnn.__file__.startswith(sys.argv[1])
with constgnn.Local(sys.argv[2], store=sys.argv[3], device="cpu") as gnn:
    for attempt in (gnn.embed, lambda node, graph: gnn.change(graph, remove_nodes=[node])):
        try:
            attempt(0, graph=sys.argv[4])
        except constgnn.Unavailable as error:
            print(error)
"""


def round_trips(monkeypatch, kind, method, store, name):
    """Of answers from one row, for a hub and for a batch, once the graph is open."""
    indexed, calls, real = estimator(store, name, MODEL), [], getattr(kind, method)
    with monkeypatch.context() as patch:
        patch.setattr(kind, method, lambda *given: calls.append(1) or real(*given))
        for nodes in (["0"], [str(node) for node in range(100)]):
            assert not indexed.embed(nodes, Ask(0.05)).errors
    return len(calls) / 2


@pytest.mark.parametrize("primaries", [1, 3])
def test_redis_answers_in_one_round_trip_and_keeps_no_stray_rows(primaries, monkeypatch):
    def interrupt(stage, done, total):
        if stage == "Storing rows":
            raise KeyboardInterrupt

    def columns():
        return {
            key.rpartition(b":")[2] for each in started.servers for key in each.client.keys("*:columns:*")
        }

    with deployment(primaries) as started, indexing(RedisStore(started.url)) as store:
        store.publish("g", mixed_graph())
        with pytest.raises(KeyboardInterrupt):
            build(store, "g", MODEL, 0.05, progress=interrupt)
        assert not columns()
        for _ in range(2):
            assert {name.encode() for name in build(store, "g", MODEL, 0.05).columns} == columns()
        assert round_trips(monkeypatch, Link, "_exchange", store, "g") == 1
        store.drop_indexes("g", lambda index: True)
        assert not columns()


def test_a_row_from_a_redis_node_that_lost_writes_is_not_served():
    with (
        deployment(3, appendonly="no") as started,
        indexing(RedisStore(started.url + "?durable=no")) as store,
    ):
        store.publish("g", mixed_graph())
        build(store, "g", MODEL, 0.05)
        (victim := started.servers[1]).client.save()
        store.apply("g", Changes([("0", [2.0] * 5)]))
        victim.kill()
        victim.start()
        started.wait()
        with pytest.raises(Unavailable, match="has lost writes"):
            estimator(store, "g", MODEL).embed([str(node) for node in range(100)], Ask(0.05))


@pytest.mark.neo4j
def test_an_attached_graph_needs_a_sole_writer_and_detaches_clean(neo4j_url, home, monkeypatch):
    name, data = f"G{secrets.token_hex(4)}", mixed_graph(nodes=120)
    with closing(User(neo4j_url)) as user, indexing(Neo4jStore(neo4j_url)) as store:
        source, plain = user.put(name, data), PlainGraph(data)
        store.attach(name, source)
        with constgnn.Local(home, store=neo4j_url, device="cpu") as gnn:
            gnn._registry.save("default", MODEL)
            with pytest.raises(InvalidRequest, match="--sole-writer"):
                gnn.index(name)
            gnn.index(name, tolerance=0.05, sole_writer=True)
        plain.apply(changes := Changes([("0", [2.0] * 5)], [("3", "115")], [], ["7"]))
        store.apply(name, changes)
        row_errors(store, name, MODEL, plain)
        store.apply(name, Changes([("7", [1.0] * 5)]))
        assert round_trips(monkeypatch, Connection, "_repeatable", store, name) == 1
        with pytest.raises(InvalidRequest, match="index --drop --model default"):
            store.attach(name, source)
        store.detach(name)
        assert {key for _, _, properties in user.contents(name)[0] for key in properties} == {"uid", "x"}
        assert not user("MATCH (i:ConstgnnIndex {stem: $stem}) RETURN i", stem=f"constgnn_{name}")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    line = [need("git"), "-C", Path(__file__).parents[2], "archive", "3004970", "-o", folder / "release.tar"]
    if subprocess.run(line, capture_output=True).returncode:
        pytest.skip("this clone's history does not reach the release")
    subprocess.run([need("tar"), "-xf", "release.tar"], cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["embedded", "redis", pytest.param("neo4j", marks=pytest.mark.neo4j)])
def test_the_release_refuses_an_indexed_graph_and_writes_nothing(request, release, home, kind):
    name = f"g{secrets.token_hex(4)}"
    with deployment() as redis:
        url = request.getfixturevalue("neo4j_url") if kind == "neo4j" else redis.url * (kind == "redis")
        opened = {"embedded": lambda _: embedded(home / "graphs"), "redis": RedisStore, "neo4j": Neo4jStore}
        with indexing(opened[kind](url)) as store:
            store.publish(name, mixed_graph(nodes=80))
            build(store, name, MODEL, 0.05)
            line = [sys.executable, "-c", RELEASE, release, home, url, name]
            printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
            assert printed.count("format 2") == 2
            assert (store.open(name).info.version, store.open(name).info.nodes) == (2, 80)
            store.drop(name)
