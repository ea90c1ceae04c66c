"""What is particular to an index in Redis and in Neo4j."""

import secrets
from contextlib import closing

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
from support.indexes import build, estimator, indexing, row_errors
from support.neo4j_user import User
from support.plain_graph import PlainGraph
from support.redis_servers import deployment
from support.sage import random_sage

MODEL = random_sage([5, 6, 3])


def round_trips(monkeypatch, kind, method, url, home, name):
    """Of whole requests from one row each, for a hub and for a batch, with the look for a newer version."""
    calls, real = [], getattr(kind, method)
    with constgnn.Local(home, store=url, device="cpu") as gnn, monkeypatch.context() as patch:
        options = {"graph": name, "epsilon": 0.05, "model": gnn.graphs()[name].indexes[0].model}
        gnn._registry.save(options["model"], MODEL)
        first = gnn.embed(0, **options)
        patch.setattr(kind, method, lambda *given: calls.append(1) or real(*given))
        assert gnn.embed(0, **options) == gnn.embed_many(range(100), **options)[0] == first
        count, written = (
            len(calls) / 2,
            gnn.change(name, upsert_nodes={"new": [0.5] * 5}, add_edges=[("new", 0)]),
        )
        after = gnn.embed(0, **options)
        assert (after.graph_version, after.degree) == (written.graph_version, first.degree + 1)
    return count


@pytest.mark.parametrize("primaries", [1, 3])
def test_redis_answers_in_one_round_trip_and_keeps_no_stray_rows(primaries, home, monkeypatch):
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
        assert round_trips(monkeypatch, Link, "_exchange", started.url, home, "g") == 1
        store.drop_indexes("g", lambda index: True)
        assert not columns()


@pytest.mark.parametrize("primaries", [1, 3])
def test_redis_is_sent_each_changed_row_once(primaries):
    def received():
        return sum(each.client.info("stats")["total_net_input_bytes"] for each in started.servers)

    with deployment(primaries) as started, indexing(RedisStore(started.url)) as store:
        store.publish("g", mixed_graph())
        build(store, "g", random_sage([5, 256, 256]), 0)
        updates = []
        store.on_index_update = lambda each, seconds: updates.extend(each)
        before = received()
        store.apply("g", Changes([("0", [2.0] * 5)]))
        size = sum(rows.values.nbytes for update in updates for rows in update.rows.values())
        assert 100_000 < size < received() - before < 1.2 * size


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
        assert round_trips(monkeypatch, Connection, "_repeatable", neo4j_url, home, name) == 1
        with pytest.raises(InvalidRequest, match="index --drop --model default"):
            store.attach(name, source)
        store.detach(name)
        assert {key for _, _, properties in user.contents(name)[0] for key in properties} == {"uid", "x"}
        assert not user("MATCH (i:ConstgnnIndex {stem: $stem}) RETURN i", stem=f"constgnn_{name}")
