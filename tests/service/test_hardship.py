"""What one caller or one operator may do to a real server, which must not stall or be left behind."""

import os
import socket
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import httpx
import pytest

from constgnn.operations.schemas.balls import GraphBody
from constgnn.operations.schemas.embeddings import BatchBody
from constgnn.operations.schemas.stores import ChangesBody
from constgnn_models.registry import Registry
from constgnn_storage.errors import InvalidRequest
from support.balls import untrained
from support.processes import service, wait_until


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


def test_an_upload_that_stalls_is_refused_and_its_connection_closed(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        connection.sendall(
            b"POST /embed HTTP/1.1\r\nHost: test\r\nContent-Length: 8000000\r\n\r\n" + b" " * 10**6
        )
        with connection.makefile("rb") as reply:
            text = reply.read()
    assert text.startswith(b"HTTP/1.1 408") and b'"upload_timeout"' in text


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


def test_workers_stop_when_their_parent_is_killed(hub_home):
    def refused():
        try:
            client.get("/healthz", headers={"Connection": "close"})
        except httpx.ConnectError:
            return True

    with service("--home", hub_home, "--workers", 2, "--device", "cpu") as (process, client):
        process.kill()
        assert wait_until(refused)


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
