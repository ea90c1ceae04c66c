"""Services on one Redis, while a service, a node or a disk fails."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.stores.redis import RedisStore
from support.graphs import mixed_graph
from support.processes import service, wait_until
from support.redis_graphs import spokes, whole_spokes
from support.redis_servers import deployment

PASSWORD = "not-for-replies"
NODES = {"nodes": [str(node) for node in range(40)], "epsilon": 5}


@contextmanager
def loaded(home, primaries):
    Registry(home / "models").save("default", random_sage([5, 8, 4]))
    with deployment(primaries, PASSWORD, appendfsync="always") as started, RedisStore(started.url) as store:
        store.publish("default", mixed_graph())
        yield started, store


def write(client, node):
    changes = spokes(node)
    nodes = [{"id": name, "features": features} for name, features in changes.upsert_nodes]
    return client.post(
        "/graphs/default/changes", json={"upsert_nodes": nodes, "add_edges": changes.add_edges}
    )


def answers(client):
    results = client.post("/embed", json=NODES).raise_for_status().json()["results"]
    assert all(result["consistent"] for result in results)
    return [(result["graph_version"], result["embedding"], result["queries"]) for result in results]


def assert_unavailable(*replies):
    for reply in replies:
        assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")
        assert "Retry-After" in reply.headers
        assert PASSWORD not in reply.text


@pytest.mark.slow
def test_two_replicas_agree_and_one_outlives_the_other_and_a_cluster_node(home):
    acknowledged = {"a": [], "b": []}

    def write_on(client, prefix, more):
        with suppress(httpx.TransportError):
            for node in itertools.takewhile(more, (f"{prefix}{number}" for number in itertools.count())):
                write(client, node).raise_for_status()
                acknowledged[prefix].append(node)

    with (
        loaded(home, 3) as (started, store),
        service("--home", home, CONSTGNN_STORE=started.url) as first,
        service("--home", home, CONSTGNN_STORE=started.url) as second,
    ):
        version = write(first.client, "first").json()["graph_version"]
        assert second.client.post("/embed/first").json()["graph_version"] == version
        assert answers(first.client) == answers(second.client)

        with ThreadPoolExecutor(2) as pool:
            doomed = pool.submit(write_on, first.client, "a", bool)
            other = pool.submit(write_on, second.client, "b", lambda node: not doomed.done())
            try:
                wait_until(
                    lambda: min(map(len, acknowledged.values())) >= 10 or doomed.done() or other.done()
                )
            finally:
                first.process.kill()
            doomed.result(), other.result()
        write(second.client, "after").raise_for_status()
        expected = {"first", "after", *acknowledged["a"], *acknowledged["b"]}
        assert whole_spokes(store, "default") - {f"a{len(acknowledged['a'])}"} == expected

        before = answers(second.client)
        started.servers[1].kill()
        assert_unavailable(second.client.post("/embed", json=NODES), write(second.client, "refused"))
        started.servers[1].start()
        started.wait()
        assert answers(second.client) == before
        write(second.client, "resumed").raise_for_status()


@pytest.mark.slow
def test_a_service_outlives_a_killed_redis_and_a_full_disk(home):
    with loaded(home, 1) as (started, store), service("--home", home, CONSTGNN_STORE=started.url) as running:
        client, [server] = running.client, started.servers
        write(client, "first").raise_for_status()
        before = answers(client)
        server.kill()
        assert_unavailable(client.post("/embed/0"), write(client, "refused"), client.get("/graphs"))
        assert client.get("/healthz").is_success
        wait_until(lambda: client.get("/readyz").status_code == 503)
        server.start()
        assert answers(client) == before
        wait_until(lambda: client.get("/readyz").is_success)

        server.fill_disk(1000)
        assert_unavailable(write(client, "no room"), client.post("/embed/0"))
        server.kill()
        server.start()
        assert answers(client) == before
        write(client, "resumed").raise_for_status()
        assert whole_spokes(store, "default") == {"first", "resumed"}
