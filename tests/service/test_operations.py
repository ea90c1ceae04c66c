"""A real server as an operator meets it: keys, logs, readiness, the audit, new models, and shutdown."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.stores.embedded.log import FILE
from support.processes import scrape, service, wait_until

READ, WRITE = ({"Authorization": f"Bearer {key}"} for key in ("second-reader", "the-writer"))
COSTLY = {"nodes": list(range(4096)), "epsilon": 0, "model": "deep"}


@pytest.fixture(scope="module")
def log(hub_home):
    return hub_home / "log"


@pytest.fixture(scope="module")
def client(hub_home, log):
    Registry(hub_home / "models").save("deep", random_sage([8, 8, 8, 4]))
    settings = {
        "READ_KEYS": "reader, second-reader",
        "WRITE_KEYS": "the-writer",
        "AUDIT_SHARE": "1",
        "QUEUE_SIZE": "16",
    }
    variables = {f"CONSTGNN_{name}": value for name, value in settings.items()}
    with log.open("w") as file, service("--home", hub_home, stderr=file, **variables) as running:
        running.client.headers.update(READ)
        yield running.client


def start(client, path, body, *headers):
    """Send a request on a socket of its own, and leave the reply unread."""
    content = json.dumps(body)
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {len(content)}",
        *headers,
        "",
        content,
    ]
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    connection.sendall("\r\n".join(lines).encode())
    return connection


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer read", "Bearer reader2", "Basic reader", "reader"])
def test_a_missing_or_wrong_key_is_refused_except_by_the_probes(client, header):
    for method, path in [
        ("POST", "/embed/0"),
        ("GET", "/graphs"),
        ("GET", "/metrics"),
        ("GET", "/healthz/x"),
    ]:
        reply = client.request(method, path, headers={"Authorization": header})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert all(
        client.get(path, headers={"Authorization": header}).is_success for path in ("/healthz", "/readyz")
    )


def test_with_keys_any_name_may_be_used(client):
    assert client.post("/embed/9", headers={"Host": "gnn.example", "Origin": "https://a.example"}).is_success


def test_only_a_write_key_writes_and_it_reads_too(client):
    for method, path in [("POST", "/graphs/default/changes"), ("DELETE", "/graphs/default")]:
        assert client.request(method, path, json={}).json()["code"] == "forbidden"
    assert client.post("/graphs/default/changes", json={}, headers=WRITE).is_success
    assert client.post("/embed/19999", headers=WRITE).is_success


def test_listening_beyond_loopback_without_keys_needs_the_flag(cli):
    outcome = cli("serve", "--host", "0.0.0.0", "--port", 0)
    assert outcome.code == 1 and "--allow-no-keys" in outcome.err


def test_each_log_line_is_json_with_the_requests_id_and_no_key(client, log):
    reply = client.post('/embed/x%0A{"level":"forged"}', headers={"X-Request-ID": "trace-7"})
    assert reply.headers["x-request-id"] == "trace-7"
    assert client.post("/embed/1", headers={"X-Request-ID": 'a "b'}).headers["x-request-id"].isalnum()
    wait_until(lambda: "trace-7" in log.read_text())
    (line,) = [
        line for line in map(json.loads, log.read_text().splitlines()) if line.get("request_id") == "trace-7"
    ]
    assert (line["status"], line["code"], line["path"]) == (
        404,
        "unknown_node",
        '/embed/x\n{"level":"forged"}',
    )
    assert "reader" not in log.read_text() and "forged" not in client.get("/metrics").text


def test_the_audit_recomputes_sampled_answers_under_its_own_counter(client):
    before = scrape(client)
    replies = [client.post("/embed/0", json={"seed": seed, "epsilon": 0.3}).json() for seed in range(3)]
    held = 'constgnn_audits_total{outcome="held"}'
    wait_until(lambda: scrape(client)[held] >= before[held] + 3)
    grown = {series: value - before.get(series, 0) for series, value in scrape(client).items()}
    spent = sum(reply["queries"]["total"] for reply in replies)
    assert sum(value for series, value in grown.items() if "oracle_queries_total" in series) == spent
    assert grown["constgnn_audit_queries_total"] > 10 * spent
    assert 0 < grown["constgnn_audit_error_ratio_sum"] < grown["constgnn_audit_error_ratio_count"]
    assert grown['constgnn_answer_queries_sum{degree_band="1k-10k"}'] == spent


def test_costly_requests_fill_their_own_lane_and_are_dropped_when_abandoned(client):
    def abandoned():
        return scrape(client).get('constgnn_refusals_total{code="abandoned"}', 0)

    before, tight = abandoned(), {"epsilon": 0, "model": "deep"}
    connections = []

    def overflows():
        connections.append(start(client, "/embed", COSTLY, f"Authorization: {READ['Authorization']}"))
        reply = client.post("/embed", json=COSTLY, headers={"Request-Timeout": "0.2"})
        return reply.status_code == 429 and reply

    try:
        full = wait_until(overflows, 20)
        assert full.headers["retry-after"] == "1"
        assert client.post("/embed/19999").is_success
    finally:
        for connection in connections:
            connection.close()
    wait_until(lambda: abandoned() > before)
    assert wait_until(lambda: client.post("/embed/0", json=tight).is_success, 20)


def test_a_deadline_ends_the_wait_and_the_work(client):
    late = client.post("/embed", json=COSTLY, headers={"Request-Timeout": "0.05"})
    assert (late.status_code, late.json()["code"]) == (503, "deadline_exceeded")
    assert client.post("/embed/0", json={"epsilon": 0}, timeout=20).is_success
    assert client.post("/embed/0", headers={"Request-Timeout": "soon"}).status_code == 422


def test_a_new_model_version_is_served_without_dropping_a_request(client, hub_home):
    registry = Registry(hub_home / "models")
    versions = [registry.save("moving", random_sage([8, 4])).version]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: client.post("/embed/9", json={"model": "moving"}), range(200))
        versions += [registry.save("moving", random_sage([8, 4], seed=seed)).version for seed in range(1, 9)]
        assert all(reply.is_success and reply.json()["model_version"] in versions for reply in replies)
    for reference, version in [("moving", versions[-1]), (f"moving@{versions[0]}", versions[0])]:
        assert client.post("/embed/9", json={"model": reference}).json()["model_version"] == version


def test_readiness_follows_the_models_and_the_store(client, hub_home, log):
    saved = Registry(hub_home / "models").save("fresh", random_sage([8, 3]))
    files = hub_home / f"models/fresh/{saved.version}.safetensors", hub_home / "graphs/broken" / FILE
    for path, cause in zip(files, ("model", "store"), strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text("damaged" * 999)
        assert cause in wait_until(lambda: client.get("/readyz").json().get("detail"))
        assert client.get("/healthz").is_success and scrape(client)["constgnn_store_up"] == (cause == "model")
        for file in path.parent.iterdir():
            file.unlink()
        wait_until(lambda: client.get("/readyz").is_success)
    assert any("the store is down" in line and "broken" in line for line in log.read_text().splitlines())


def test_sigterm_answers_what_was_accepted_and_takes_no_more(hub_home):
    with service("--home", hub_home, cold=True) as (process, client):
        with start(client, "/embed", {"nodes": list(range(100)), "epsilon": 0}) as connection:
            assert client.get("/healthz").is_success
            process.terminate()
            with connection.makefile("rb") as stream:
                head, _, body = stream.read().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and len(json.loads(body)["results"]) == 100
        assert process.wait(60) == 0
        with pytest.raises(httpx.TransportError):
            client.get("/healthz")
