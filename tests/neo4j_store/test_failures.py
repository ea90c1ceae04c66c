import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from constgnn_storage.errors import Interrupted, InvalidRequest, Unavailable
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.neo4j import Neo4jStore
from constgnn_storage.stores.neo4j.changes import Writer
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph
from support.neo4j_server import PASSWORD, Server
from support.neo4j_user import User

pytestmark = pytest.mark.neo4j
DATA = mixed_graph(nodes=80, width=2)


def test_concurrent_writers_leave_check_clean_and_readers_unharmed(store, user, name):
    store.attach(name, user.put(name, DATA), mean_threshold=3)
    writing, reads = threading.Event(), []

    def write(writer):
        for step in range(6):
            node, gone = f"{writer}-{step}", str(10 + 6 * writer + step)
            edges = [(node, "0"), (node, "1")]
            store.apply(name, Changes([(node, [step, 1])], edges, [("0", gone)], [gone] * (step % 2)))

    def read():
        while writing.is_set():
            with suppress(Interrupted):
                graph = store.open(name)
                hub = graph.find(["0"])
                neighbors = graph.draw(Reads.whole(hub, graph.degree(hub)))[1]
                reach = np.linalg.norm(graph.feature(neighbors) - graph.info.ball.centre, axis=1)
                assert neighbors.max() < graph.info.nodes and reach.max() <= graph.info.ball.radius
                assert len(set(neighbors)) == len(neighbors) or not graph.consistent()
                reads.append(graph.info.version)

    writing.set()
    with ThreadPoolExecutor(5) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(write, range(4)))
        finally:
            writing.clear()
        reader.result()
    report = check_graph(store, name)
    assert report.findings == store.audit(name) == []
    assert (report.info.version, report.info.nodes) == (25, 80 + 24 - 12)
    assert reads == sorted(reads) != []


def test_a_server_killed_in_mid_batch_leaves_check_clean(tmp_path, monkeypatch):
    batch = Changes([("new", [1, 1])], [("new", "0")], remove_nodes=["5"], batch_id="second")
    with Server(tmp_path) as server, Neo4jStore(server.url) as store:
        store.publish("g", DATA, mean_threshold=3)
        store.apply("g", Changes(remove_nodes=["6"], batch_id="first"))
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="cannot reach Neo4j"):
            patch.setattr(Writer, "_rekey_edges", lambda self: server.kill())  # nodes are already renumbered
            store.apply("g", batch)
        with pytest.raises(Unavailable, match="it is stopped") as stopped:
            store.open("g")
        assert PASSWORD not in str(stopped.value)

        server.start()
        report = check_graph(store, "g")
        assert (report.findings, report.info.version, report.info.nodes) == ([], 2, 79)
        assert store.apply("g", batch).version == store.apply("g", batch).version == 3
        assert check_graph(store, "g").findings == []

        store.drop("g")
        store.detach("g")
        with closing(User(server.url)) as user:
            assert user("MATCH (n) RETURN n") == user("SHOW INDEXES WHERE type <> 'LOOKUP'") == []


def test_a_wrong_password_is_named_but_not_shown(url):
    with Neo4jStore(url.replace(PASSWORD, "not%40it")) as store, pytest.raises(Unavailable) as refused:
        store.names()
    assert "password is wrong" in str(refused.value) and "not" not in str(refused.value)


@pytest.mark.parametrize(
    "wrong",
    ["bolt://", "bolt://u:se/cret@127.0.0.1", "http://u:secret@127.0.0.1", "bolt://127.0.0.1?timeout=0"],
)
def test_a_malformed_url_is_refused_without_repeating_it(wrong):
    with pytest.raises(InvalidRequest, match="a Neo4j URL is") as refused:
        Neo4jStore(wrong)
    assert "cret" not in str(refused.value)


def test_the_routing_scheme_and_a_database_name(url, store):
    with Neo4jStore(url.replace("bolt", "neo4j") + "/neo4j") as routed:
        assert routed.names() == store.names()
    with Neo4jStore(url + "/absent") as absent, pytest.raises(Unavailable, match="absent"):
        absent.names()


def test_a_missing_index_is_named_and_attach_restores_it(store, user, name):
    source = user.put(name, DATA)
    store.attach(name, source)
    user(f"DROP INDEX constgnn_{name}_back")
    with pytest.raises(Unavailable, match=r"index .* is missing .*attach"):
        store.open(name)
    store.attach(name, source)
    assert store.open(name).info.nodes == 80


def test_a_query_times_out(url):
    with (
        closing(Connection(url + "?timeout=0.2")) as connection,
        pytest.raises(Unavailable, match="timed out"),
    ):
        connection.run(
            "UNWIND range(1, 100000) AS i UNWIND range(1, 100000) AS j MATCH (n:Absent) RETURN sum(j)"
        )
