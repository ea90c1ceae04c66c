"""Changing graphs over HTTP and from the command line, and the faults that a writing service meets."""

import json
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import httpx
import numpy as np
import pytest
from filelock import FileLock

from constgnn_models.registry import Registry
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.embedded.log import Log
from constgnn_storage.stores.embedded.store import COMPACT_ABOVE
from constgnn_storage.writes import Changes, Effects
from support.graphs import full_forward, graph_data, mixed_graph
from support.plain_graph import PlainGraph, numbering
from support.processes import service, wait_until
from support.sage import random_sage

MODEL = random_sage([5, 8, 3])
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    Registry(folder / "models").save("default", MODEL)
    return folder


@pytest.fixture(scope="module")
def store(shared_home):
    """The service's graphs, as a second worker sees them."""
    with EmbeddedStore(shared_home / "graphs") as opened:
        yield opened


@pytest.fixture(scope="module")
def served(shared_home):
    with service("--home", shared_home, **QUIET) as running:
        yield running


def send(client, graph, changes):
    upserts = [{"id": node, "features": list(row)} for node, row in changes.upsert_nodes]
    body = {
        name: getattr(changes, name) for name in ("add_edges", "remove_edges", "remove_nodes", "batch_id")
    }
    return client.post(f"/graphs/{graph}/changes", json=body | {"upsert_nodes": upserts})


def assert_answers(client, graph, plain):
    data = plain.data()
    results = client.post("/embed", json={"graph": graph, "nodes": data.ids.to_pylist(), "epsilon": 0}).json()
    values = [result["embedding"] for result in results["results"]]
    np.testing.assert_allclose(values, full_forward(MODEL, data), atol=1e-5)


def test_a_graph_from_creation_to_drop(served, store):
    client, big = served.client, 123456789012345678901
    created = client.put("/graphs/new", json={"features": 5, "directed": True})
    assert (created.status_code, created.json()["nodes"], created.json()["radius_limit"]) == (201, 0, None)
    assert client.put("/graphs/new", json={"features": 5}).status_code == 422
    nodes = [{"id": "a/b", "features": [1, 0, 0, 0, 0]}, {"id": big, "features": [0, 1, 0, 0, 0]}]
    changed = client.post("/graphs/new/changes", json={"upsert_nodes": nodes, "add_edges": [["a/b", big]]})
    assert changed.json() == {"graph": "new", "graph_version": 2, "applied": True, "nodes": 2, "edges": 1}
    plain = PlainGraph(graph_data([0], [1], np.eye(2, 5), True, ["a/b", str(big)]))
    plain.assert_equals(store.open("new")), assert_answers(client, "new", plain)
    elsewhere = Changes([("c", np.ones(5))], [("c", "a/b")])
    plain.apply(elsewhere), store.apply("new", elsewhere)
    assert_answers(client, "new", plain)

    assert client.patch("/graphs/new", json={"radius_limit": 4}).json()["radius_limit"] == 4
    assert "radius limit" in send(client, "new", Changes([("far", [9] * 5)])).json()["detail"]
    assert client.delete("/graphs/new").status_code == 204
    assert client.post("/embed/c", json={"graph": "new"}).json()["code"] == "unknown_graph"
    assert client.delete("/graphs/new").status_code == 404
    assert client.put("/graphs/new", json={"features": 0}).json()["version"] == 5


@pytest.mark.parametrize(
    ("graph", "body", "content_type", "code", "cause"),
    [
        ("g", '{"remove_nodes": ["0"]}', "text/plain", "invalid_request", "Content-Type"),
        (
            "g",
            '{"remove_nodes": ["0"]}',
            "application/x-www-form-urlencoded",
            "invalid_request",
            "Content-Type",
        ),
        ("g", '{"remove_node": ["0"]}', None, "invalid_request", "remove_nodes"),
        ("g", '{"add_edges": [["0", "1", "2"]]}', None, "invalid_request", "add_edges.0"),
        ("g", '{"add_edges": [["0", 1.5]]}', None, "invalid_request", "add_edges.0.1"),
        ("g", '{"add_edges": [["0", "x"]], "remove_nodes": [1]}', None, "unknown_node", "'x'"),
        ("g", '{"upsert_nodes": [{"id": "x"}]}', None, "invalid_request", "0 features"),
        ("g", '{"upsert_nodes": [{"id": "x", "features": [NaN]}]}', None, "invalid_request", "finite"),
        ("g", '{"batch_id": ""}', None, "invalid_request", "batch id"),
        ("nothing", "{}", None, "unknown_graph", "nothing"),
        (".hidden", "{}", None, "invalid_request", "cannot name"),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(served, store, graph, body, content_type, code, cause):
    version = store.publish("g", graph_data([0], [1], np.ones((2, 1))), replace=True).info.version
    headers = {"Content-Type": content_type or "application/json; charset=utf-8"}
    problem = served.client.post(f"/graphs/{graph}/changes", content=body, headers=headers).json()
    assert problem["code"] == code and cause in problem["detail"]
    assert store.open("g").info.version == version


def test_a_batch_whose_reply_was_lost_is_applied_once(served, store):
    store.publish("lost", graph_data([0], [1], np.ones((3, 1))))
    body, url = json.dumps({"add_edges": [[0, 2]], "batch_id": "once"}), served.client.base_url
    head = f"POST /graphs/lost/changes HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection((url.host, url.port)) as unread:
        unread.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        wait_until(lambda: store.open("lost").info.edges == 2)
    store.apply("lost", Changes(remove_edges=[("0", "2")]))
    again = served.client.post("/graphs/lost/changes", json=json.loads(body)).json()
    assert (again["graph_version"], again["edges"]) == (3, 1)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's files")
def test_on_a_full_disk_writes_get_503_and_reads_go_on(served, store, shared_home):
    """The kernel refuses the service's writes past a file size, which leaves a batch half written."""
    plain, random, pid = PlainGraph(mixed_graph()), np.random.default_rng(0), served.process.pid
    store.publish("full", mixed_graph())
    first = plain.random_changes(random)
    plain.apply(first), send(served.client, "full", first).raise_for_status()
    assert_answers(served.client, "full", plain)
    changes, limits = plain.random_changes(random, 400), resource.prlimit(pid, resource.RLIMIT_FSIZE)
    used = (shared_home / "graphs/full/log.sqlite-wal").stat().st_size
    try:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (used + 10_000, limits[1]))
        refused = send(served.client, "full", changes)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert served.client.put("/graphs/unmade", json={"features": 2**16}).status_code == 503
        assert_answers(served.client, "full", plain)
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    assert "unmade" not in store.names() and not check_graph(store, "full").findings
    plain.apply(changes), send(served.client, "full", changes).raise_for_status()
    assert_answers(served.client, "full", plain)
    assert served.client.put("/graphs/unmade", json={"features": 2**16}).status_code == 201


@pytest.mark.slow
def test_a_service_killed_while_it_writes_and_compacts_loses_nothing(served, store, shared_home):
    """One graph takes a stream of batches. The other's compaction is held just before its switch."""
    random, folder = np.random.default_rng(0), shared_home / "graphs" / "wide"
    data = graph_data([0], [1], random.normal(size=(300, 1024)))
    busy, wide, acknowledged = PlainGraph(mixed_graph()), PlainGraph(data), []
    store.publish("busy", mixed_graph()), store.publish("wide", data, mean_threshold=0)

    def stream(client):
        own = np.random.default_rng(1)
        with suppress(httpx.TransportError):
            while True:
                changes = busy.random_changes(own)
                acknowledged.append(send(client, "busy", changes).json()["graph_version"])
                busy.apply(changes)
        return changes

    with service("--home", shared_home, **QUIET) as doomed, ThreadPoolExecutor(1) as pool:
        try:
            while doomed.process.poll() is None:
                changes = Changes(add_edges=random.integers(300, size=(400, 2)).astype(str).tolist())
                wide.apply(changes), send(doomed.client, "wide", changes).raise_for_status()
                with FileLock(folder / "write.lock"):
                    if Log(folder).weight() > COMPACT_ABOVE:
                        streaming = pool.submit(stream, doomed.client)
                        wait_until(lambda: len(acknowledged) > 3 and len([*folder.glob("generation-*")]) == 2)
                        doomed.process.kill(), doomed.process.wait()
        finally:
            doomed.process.kill()
    if store.open("busy").info.version == acknowledged[-1] + 1:
        busy.apply(streaming.result())
    for name, plain in (("busy", busy), ("wide", wide)):
        plain.assert_equals(EmbeddedStore(folder.parent).open(name))
        assert not check_graph(store, name).findings
        assert send(served.client, name, Changes(remove_nodes=["0"])).is_success
        plain.apply(Changes(remove_nodes=["0"]))
    assert_answers(served.client, "busy", busy)


def test_the_commands_create_limit_check_compact_copy_and_drop(cli, home, tmp_path):
    assert "version 1, with 0 nodes" in cli("create", "g", "--features", 1, "--directed").out
    with EmbeddedStore(home / "graphs") as store:
        store.apply("g", Changes([("a", [0]), ("b", [2]), ("far", [9])], [("a", "b")]))
        store.apply("g", Changes(remove_nodes=["far"]))
        assert "--shrink would take the radius from 4.5 to 1," in cli("check", "--graph", "g").out
        assert "has radius 1." in cli("check", "--graph", "g", "--shrink").out
        assert "the radius limit 3" in cli("limit", 3, "--graph", "g").out
        store.commit("g", lambda graph: Effects.after(replace(graph.info, edges=5)))
        damaged = cli("check", "--graph", "g")
        assert damaged.code == 1 and "problem: the graph has 1 edges" in damaged.out
        assert cli("check", "--graph", "g", "--repair").code == cli("compact", "--graph", "g").code == 0
        assert cli("copy", "--graph", "g", "--to", tmp_path / "backup", "--as", "h").code == 0
        assert numbering(EmbeddedStore(tmp_path / "backup/graphs").open("h")) == numbering(store.open("g"))
        assert cli("drop", "g").code == 0 and store.names() == []
    assert cli("copy", "--home", tmp_path / "backup", "--graph", "h", "--to", home).code == 0
    assert "it is clean" in cli("check", "--graph", "h").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("drop", "g"), "no graph is named 'g'"),
        (("create", "../g", "--features", 1), "cannot name a graph"),
        (("create", "g", "--features", -1), "not -1"),
        (("limit", "wide"), "a number or 'none'"),
        (("check", "--store", "mongo://me:secret@db"), "starts with one of redis://"),
        (("copy", "--to", "redis:/me:secret@db"), "starts with one of redis://"),
    ],
)
def test_a_wrong_command_names_its_cause(cli, arguments, cause):
    outcome = cli(*arguments)
    assert outcome.code == 1 and cause in outcome.err and "secret" not in outcome.err
