import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest

from constgnn_storage.errors import Interrupted, InvalidRequest, Unavailable
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.neo4j import Neo4jStore, read_source
from constgnn_storage.stores.neo4j.changes import Writer
from constgnn_storage.stores.neo4j.connection import Connection
from constgnn_storage.writes import Changes
from support.bolt_relay import relay
from support.graphs import mixed_graph
from support.neo4j_server import PASSWORD, Server
from support.neo4j_user import User

pytestmark = pytest.mark.neo4j
DATA = mixed_graph(nodes=80, width=2)


@pytest.mark.slow
def test_concurrent_writers_leave_check_clean_and_readers_unharmed(store, user, name):
    store.attach(name, user.put(name, DATA), mean_threshold=3)
    writing, reads, versions = threading.Event(), [], set()

    def write(writer):
        for step in range(6):
            node, gone = f"{writer}-{step}", str(10 + 6 * writer + step)
            edges = [(node, "0"), (node, "1")]
            changes = Changes([(node, [step, 1])], edges, [("0", gone)], [gone] * (step % 2))
            versions.add(store.apply(name, changes).version)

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
    assert versions == set(range(2, report.info.version + 1))  # batches that wait share one
    assert (report.info.nodes, report.info.removed) == (80 + 24 - 12, 12)
    assert reads == sorted(reads) != []


@pytest.mark.slow
def test_a_server_that_hangs_or_is_killed_in_mid_batch_leaves_check_clean(tmp_path, monkeypatch):
    batch = Changes([("new", [1, 1])], [("new", "0")], remove_nodes=["5"], batch_id="second")
    with Server(tmp_path) as server, Neo4jStore(server.url) as store:
        store.publish("g", DATA, mean_threshold=3)
        store.apply("g", Changes(remove_nodes=["6"], batch_id="first"))
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="cannot reach Neo4j"):
            patch.setattr(Writer, "_create_nodes", lambda self: server.kill())  # nodes are already renumbered
            store.apply("g", batch)
        with pytest.raises(Unavailable, match="it is stopped") as stopped:
            store.open("g")
        assert PASSWORD not in str(stopped.value)

        server.start()
        report = check_graph(store, "g")
        assert (report.findings, report.info.version, report.info.nodes) == ([], 2, 79)
        assert store.apply("g", batch).version == store.apply("g", batch).version == 3
        assert check_graph(store, "g").findings == []

        with Neo4jStore(server.url + "?timeout=1") as impatient:
            graph, late = impatient.open("g"), Changes(remove_nodes=["7"])
            with server.hanging():
                for action in lambda: graph.find(["0"]), lambda: impatient.drop("g"):
                    with pytest.raises(Unavailable, match="timed out"):
                        action()
            assert impatient.open("g").info.version == 3 and store.apply("g", late).version == 4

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


@pytest.mark.parametrize(("scheme", "text"), [("neo4j", b"SET g.lock"), ("bolt", b"WITH g.record AS record")])
@pytest.mark.slow
def test_a_former_leaders_refusal_is_tried_again(url, store, user, name, scheme, text):
    store.attach(name, user.put(name, DATA))
    with relay(url) as between, Neo4jStore(between.url.replace("bolt", scheme)) as writer:
        between.text, between.refusals = text, 2
        assert writer.apply(name, Changes(add_edges=[("70", "71")], remove_nodes=["5"])).version == 2
        assert between.refusals == 0
    store.detach(name)


@pytest.mark.slow
def test_a_commit_whose_reply_is_lost_says_that_it_may_have_landed(url, store, name):
    store.publish(name, DATA)
    batch = Changes(remove_nodes=["5"], batch_id="once")
    with relay(url) as between, Neo4jStore(between.url) as writer:
        between.last_words, between.hang_up = b"\x00\x02\xb0\x12", True  # Bolt's COMMIT
        with pytest.raises(Unavailable, match="may have landed"):
            writer.apply(name, batch)
    info, applied, *_ = store.accept(name, batch)
    assert (info.version, info.nodes, applied) == (2, 79, False)
    store.drop(name)


def test_a_server_that_hangs_in_mid_stream_is_given_up(url):
    with relay(url) as between, closing(Connection(between.url + "?timeout=1")) as connection:
        records = connection.stream("UNWIND range(1, 30000) AS i RETURN i")
        assert next(records)[0] == 1
        between.silent = True
        with pytest.raises(Unavailable, match="timed out"):
            list(records)


@pytest.mark.slow
def test_a_full_pool_is_not_taken_for_a_stopped_server(url):
    with closing(Connection(url + "?timeout=5")) as connection, ExitStack() as held:
        for _ in range(100):
            held.enter_context(connection.transaction("RETURN 1", {}, more_seconds=60))
        with pytest.raises(Unavailable, match=r"no connection .* became ready"):
            connection.run("RETURN 1")


@pytest.mark.slow
def test_a_server_that_is_too_old_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    with (
        Server(tmp_path, version="5.20.0") as server,
        Neo4jStore(server.url) as store,
        closing(User(server.url)) as user,
    ):
        source, everything = (
            user.put("Old", DATA),
            "MATCH (n) RETURN properties(n) AS p ORDER BY elementId(n)",
        )
        before = user(everything)
        for action in lambda: store.attach("g", source), lambda: store.publish("g", DATA), store.names:
            with pytest.raises(Unavailable, match=r"is version 5\.20\.0, and constgnn needs 5\.23"):
                action()
        assert user(everything) == before
        assert len(read_source(server.url, source).ids) == 80

        with monkeypatch.context() as patch:  # as a release that did not check
            patch.setattr(Connection, "require_version", lambda self: None)
            store.attach("g", source)
        assert user(everything) != before
        store.detach("g")
        assert user(everything) == before


@pytest.mark.slow
def test_the_oldest_supported_server_takes_reads_and_writes(tmp_path):
    with Server(tmp_path, version="5.23.0") as server, Neo4jStore(server.url) as store:
        store.publish("g", DATA, mean_threshold=3)
        overtaken = store.open("g")
        store.apply("g", Changes([("new", [1, 1])]))
        assert overtaken.ids(overtaken.find(["0"])) == ["0"] and overtaken.consistent()
        store.apply("g", Changes(add_edges=[("new", "0")], remove_nodes=["5"]))
        assert check_graph(store, "g").findings == []
