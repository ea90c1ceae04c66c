"""What one caller or one operator may do to a real server, which must not stall or be left behind."""

import os
import signal
import socket
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack, suppress

import httpx
import pytest

from constgnn.operations.schemas.classes import GraphBody
from constgnn.operations.schemas.embeddings import BatchBody
from constgnn.operations.schemas.stores import ChangesBody
from constgnn.operations.table import OPERATIONS
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest
from support.processes import service, wait_until
from support.random_balls import untrained


@pytest.fixture(scope="module")
def client(hub_home):
    Registry(hub_home / "models").save("rbs", untrained())
    with service("--home", hub_home, "--max-queries", 10**15, CONSTGNN_TIMEOUT_SECONDS="4") as running:
        yield running.client


@pytest.mark.parametrize("path", ["/estimate/local-clustering", "/classify-graph"])
def test_sampling_that_would_take_days_ends_with_its_deadline_and_frees_the_slow_lane(client, path):
    late = client.post(
        path,
        json={"epsilon": 1e-5 if path == "/classify-graph" else 1e-6},
        headers={"Request-Timeout": "0.2"},
    )
    assert late.json()["code"] == "deadline_exceeded"
    assert client.post("/estimate/local-clustering", json={"epsilon": 0.005}).is_success


def test_a_connection_that_stalls_at_any_point_is_closed(client):
    def reply(connection):
        with connection.makefile("rb") as stream:
            return stream.read()

    head = b"POST /embed HTTP/1.1\r\nHost: localhost\r\n"
    upload, too_large = (head + b"Content-Length: %d\r\n\r\n" % size for size in (8 * 10**6, 10**9))
    with ExitStack() as stack:
        address = "127.0.0.1", client.base_url.port
        connections = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(5)]
        _, in_headers, in_body, in_second, in_refused = connections
        in_headers.sendall(head)
        in_body.sendall(upload + b" " * 10**6)
        in_second.sendall(head + b"\r\n")
        in_refused.sendall(too_large)
        for connection in in_second, in_refused:
            connection.recv(1, socket.MSG_PEEK)
            connection.sendall(head)
        replies = list(map(reply, connections))
    assert [text[9:12] for text in replies] == [b"", b"", b"408", b"422", b"413"]
    assert b'"upload_timeout"' in replies[2]


def test_headers_without_end_are_cut_off(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: ".ljust(2**20 + 1, b"a"))
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_large_body_is_answered_or_refused_as_a_small_one_is(client):
    def post(content):
        return client.post("/embed", content=content + " " * 100_000).json()

    assert post('{"nodes": [9]}') == client.post("/embed", json={"nodes": [9]}).json()
    assert post('{"nodes": [9.5]}')["code"] == "invalid_request"
    assert post('{"nodes": [' + "0," * 3_000_000)["code"] == "too_large"  # a parser would say that it is cut


@pytest.mark.parametrize(
    "headers", [{"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}]
)
def test_without_keys_another_site_is_refused_on_every_route(client, headers):
    for route in [*OPERATIONS, *(f"GET /{path}" for path in ("", "docs", "metrics", "healthz", "readyz"))]:
        method, path = route.format(graph="default", node=9, parameter="edge-density").split()
        reply = client.request(method, path, headers=headers)
        assert reply.status_code == 403 and "CONSTGNN_ALLOWED_HOSTS" in reply.json()["detail"]
    assert client.post("/embed/9", headers={"Origin": str(client.base_url).rstrip("/")}).is_success


def test_a_path_that_is_not_utf8_names_no_node(client):
    client.post("/graphs/default/changes", json={"upsert_nodes": [{"id": "\ufffd", "features": [0] * 8}]})
    assert client.post("/embed/%EF%BF%BD").json()["node"] == "\ufffd"
    for path in "/embed/%FF", "/classify-node/%FF", "/embed/%EF%BF%BD%C3":
        assert "not UTF-8" in client.post(path).json()["detail"]


@pytest.mark.parametrize("epsilon", [5e-324, 1e-200, 1e200, 1.7e308])
@pytest.mark.parametrize("delta", [5e-324, 1 - 1e-16])
def test_the_ends_of_the_number_line_get_a_plan_and_an_answer(client, epsilon, delta):
    for path in "/plan", "/embed/19999":
        assert client.post(path, json={"epsilon": epsilon, "delta": delta}).status_code == 200


def peak_bytes(schema, content):
    tracemalloc.start()
    try:
        with suppress(InvalidRequest):
            schema.parse(content)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("schema", "body", "item"),
    [
        (BatchBody, '{"nodes": [%s]}', "1.0"),
        (ChangesBody, '{"remove_nodes": [%s]}', "1.0"),
        (ChangesBody, '{"add_edges": [%s]}', "1.0"),
        (ChangesBody, '{"upsert_nodes": [%s]}', "{ }"),
        (ChangesBody, '{"upsert_nodes": [{"id": 1, "features": [%s]}]}', '"a"'),
        (GraphBody, '{"edges": [[%s]]}', "1.0"),
        (GraphBody, '{"features": [[%s]]}', '"a"'),
    ],
)
def test_a_list_of_wrong_items_is_refused_at_the_first(schema, body, item):
    wrong = (body % ",".join([item] * 20_000)).encode()
    valid = b'{"add_edges": [%s[1,2]]}' % (b"[10,20]," * 10_000)
    with pytest.raises(InvalidRequest) as refused:
        schema.parse(wrong)
    assert ";" not in str(refused.value) and ".0" in str(refused.value)
    assert peak_bytes(schema, wrong) <= peak_bytes(ChangesBody, valid)


def test_thousands_of_unknown_fields_are_not_listed():
    with pytest.raises(InvalidRequest, match="unknown fields: its own are epsilon"):
        BatchBody.parse(b"{%s}" % b",".join(b'"%d": 0' % number for number in range(2000)))


@pytest.mark.slow
def test_workers_stop_when_their_parent_is_killed(hub_home):
    def refused():
        try:
            client.get("/healthz", headers={"Connection": "close"})
        except httpx.ConnectError:
            return True

    with service("--home", hub_home, "--workers", 2, "--device", "cpu") as (process, client):
        process.kill()
        assert wait_until(refused)


@pytest.mark.slow
def test_sighup_replaces_workers_that_are_slow_to_start(hub_home, tmp_path):
    def count(message):
        return (tmp_path / "log").read_text().count(message)

    with (
        (tmp_path / "log").open("w") as log,
        service("--home", hub_home, "--workers", 2, stderr=log, **in_workers(tmp_path, "time.sleep(6)")) as (
            process,
            client,
        ),
    ):
        wait_until(lambda: count("startup complete") == 2)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: count("Finished server process") == 2 or count("aborting"), 600)
        assert count("startup complete") == 4 and client.post("/embed/9").is_success


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["os.environ['CONSTGNN_DEVICE'] = 'tpu'", "import tempfile; tempfile.tempdir = os.devnull"]
)
def test_a_worker_that_cannot_start_fails_the_server(hub_home, tmp_path, fault):
    line = [sys.executable, "-m", "constgnn", "serve", "--home", hub_home, "--port", "0", "--workers", "2"]
    run = subprocess.run(line, env=os.environ | in_workers(tmp_path, fault), capture_output=True, timeout=600)
    assert run.returncode == 1 and b"error: a worker process could not start" in run.stderr


def in_workers(folder, statement):
    """Variables under which each worker process begins with this statement."""
    source = f"import os, sys, time\nif '--multiprocessing-fork' in sys.argv: {statement}"
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path]), "CONSTGNN_DEVICE": "cpu"}


def test_a_bad_store_url_stops_the_parent_before_any_worker(cli, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # this process keeps its own handlers
    outcome = cli("serve", "--port", 0, "--workers", 2, "--store", "redis://127.0.0.1?colour=red")
    assert outcome.code == 1 and "unknown option" in outcome.err


def test_kernels_run_with_no_folder_to_cache_them_in(tmp_path):
    """Where its folders should be there are files, which stop even root."""
    for name in "__pycache__", "home":
        (tmp_path / name).touch()
    (tmp_path / "double.py").write_text(
        "from constgnn_storage.jit import kernel\nprint(kernel(lambda x: 2 * x)(21))"
    )
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    run = subprocess.run(
        [sys.executable, tmp_path / "double.py"], env=os.environ | places, capture_output=True
    )
    assert run.stdout == b"42\n", run.stderr
