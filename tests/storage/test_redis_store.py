"""What is particular to Redis: URLs, logins, settings, keys, loads and the cost of an answer."""

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.errors import InvalidRequest, Unavailable, UnknownGraph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.stores.redis.link import Link
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph
from support.redis_graphs import edges_of
from support.redis_servers import deployment

PASSWORD = "p@ss/w#rd?%"


@pytest.fixture
def server():
    with deployment() as started:
        yield started


@pytest.fixture(scope="module")
def secure_cluster():
    with deployment(3, password=PASSWORD, tls=True) as started:
        yield started


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://", "cannot be read"),
        ("redis://:secret@127..1", "cannot be read"),
        ("redis://:sec/ret@127.0.0.1", "percent-encoded"),
        ("redis://:secret#1@127.0.0.1", "percent-encoded"),
        ("redis://:secret@127.0.0.1:port", "cannot be read"),
        ("redis://:secret@127.0.0.1/graphs", "cannot be read"),
        ("redis://:secret@127.0.0.1:1,127.0.0.1:2", "several hosts"),
        ("redis+cluster://:secret@127.0.0.1/2", "only database 0"),
        ("redis://127.0.0.1?password=secret", "unknown option"),
        ("redis://:secret@127.0.0.1?timeout=soon", "timeout"),
        ("redis://:secret@127.0.0.1?partitions=0", "partitions"),
        ("redis://:secret@127.0.0.1?ssl_ca_certs=ca.pem", "needs TLS"),
        ("rediss://:secret@127.0.0.1?ssl_ca_certs=absent.pem", "names no file"),
    ],
)
def test_a_bad_url_names_its_fault_and_not_its_password(url, cause):
    with pytest.raises(InvalidRequest, match=cause) as caught:
        RedisStore(url)
    assert "sec" not in str(caught.value)


def test_a_password_and_tls_on_one_server():
    with deployment(password=PASSWORD, tls=True) as started:
        check_login(started.url)


def test_a_password_and_tls_on_a_cluster(secure_cluster):
    check_login(secure_cluster.url)


def check_login(url):
    with RedisStore(url) as store:
        store.publish("login", graph_data([0], [1], np.eye(3)))
        store.apply("login", Changes(add_edges=[("1", "2")]))
        assert edges_of(store.open("login")) == {("0", "1"), ("1", "0"), ("1", "2"), ("2", "1")}
    wrong = {
        url.replace("://:", "://:not"): "refused the login",
        url.partition(":")[0] + "://" + url.partition("@")[2]: "refused the login",
        url.partition("?")[0]: "CERTIFICATE_VERIFY_FAILED",
    }
    for other, cause in wrong.items():
        with RedisStore(other) as store, pytest.raises(Unavailable, match=cause) as caught:
            store.names()
        assert "w#rd" not in str(caught.value)


def test_a_user_needs_only_the_documented_rights(server):
    rules = (
        "on >pw ~constgnn:* +@read +@write +@scripting +@connection +info +cluster|slots -flushall -flushdb"
    )
    server.servers[0].client.execute_command("ACL", "SETUSER", "graphs", *rules.split())
    with RedisStore(server.url.replace("://", "://graphs:pw@") + "/3") as store:
        store.publish("g", mixed_graph(directed=True))
        assert store.apply("g", Changes(remove_nodes=["0"], batch_id="b")).nodes == 399
        assert set(server.servers[0].client.info("keyspace")) == {"db3"}
        store.drop("g")


def test_the_scheme_must_fit_the_server(server, secure_cluster):
    for url, advice in (
        (server.url.replace("redis:", "redis+cluster:"), "take .cluster out"),
        (secure_cluster.url.replace("+cluster", ""), "add .cluster"),
    ):
        with RedisStore(url) as store, pytest.raises(Unavailable, match=advice):
            store.names()


def test_an_eviction_policy_that_could_drop_graph_keys_is_refused(server):
    client = server.servers[0].client
    with RedisStore(server.url) as store, RedisStore(server.url) as later:
        store.publish("g", mixed_graph())
        client.config_set("maxmemory-policy", "allkeys-lru")
        for refused in (later.names, lambda: store.apply("g", Changes(remove_nodes=["0"]))):
            with pytest.raises(Unavailable, match=r"allkeys-lru.*noeviction"):
                refused()
        client.config_set("maxmemory-policy", "volatile-lru")
        assert later.open("g").info.version == 1
        assert client.info("keyspace")["db0"]["expires"] == 0


@pytest.mark.parametrize("primaries", [1, 3])
def test_a_server_without_appendonly_is_read_but_written_only_if_the_url_accepts_it(primaries):
    with (
        deployment(primaries) as started,
        RedisStore(started.url) as store,
        RedisStore(started.url + "?durable=no") as willing,
    ):
        store.publish("g", mixed_graph())
        started.servers[-1].client.config_set("appendonly", "no")
        for server in started.servers:
            server.client.execute_command("ACL", "SETUSER", "default", "-config")
        for write in (
            lambda: store.apply("g", Changes(remove_nodes=["0"])),
            lambda: store.apply("g", Changes(batch_id="empty")),
            lambda: store.publish("other", mixed_graph()),
            lambda: store.add_index("g", None),
            lambda: store.drop("g"),
        ):
            with pytest.raises(Unavailable, match=r"appendonly yes.*durable=no"):
                write()
        assert store.names() == ["g"] and store.commit("g", lambda graph: None).version == 1
        assert willing.apply("g", Changes(remove_nodes=["0"])).version == store.open("g").info.version == 2
    with pytest.raises(InvalidRequest, match="yes or no"):
        RedisStore(started.url + "?durable=0")


def test_a_later_format_is_refused(server):
    client = server.servers[0].client
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        [key] = client.keys("*:g:manifest")
        client.set(key, client.get(key).replace(b'"format": 3', b'"format": 99'))
        with pytest.raises(Unavailable, match=r"format 99.*upgrade"):
            store.open("g")


def test_a_deleted_key_is_an_error_and_not_an_empty_value(server):
    client = server.servers[0].client
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        for key, oracle in ("f0", "feature"), ("m0", "neighbor_mean"), ("n0", "degree"):
            client.delete(*client.keys(f"*:g:1:{key}"))
            with pytest.raises(Unavailable, match="missing"):
                getattr(store.open("g"), oracle)(np.array([0]))


def test_check_rebuilds_lost_indexes_means_and_slots(server):
    client = server.servers[0].client
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        before = edges_of(store.open("g"))
        client.delete(*(client.keys(f"*:g:1:{key}")[0] for key in ("m1", "s200", "vertices")))
        for vertex in 0, 100:
            [key] = client.keys(f"*:g:1:n{vertex}")
            client.set(key, client.get(key)[:-8])
            with pytest.raises(Unavailable, match="damaged"):
                store.open("g").in_lists(np.array([vertex]))
        assert len(check_graph(store, "g", repair=True).findings) == 3
        assert check_graph(store, "g").findings == []
        assert edges_of(store.open("g")) == before


def test_a_graph_spreads_evenly_over_a_cluster(secure_cluster):
    with RedisStore(secure_cluster.url) as store:
        store.publish("spread", mixed_graph())
    counts = [len(server.client.keys("*:spread:*")) for server in secure_cluster.servers]
    assert max(counts) < 1.3 * min(counts)


def test_a_hash_slot_that_moves_is_followed(secure_cluster):
    source, target, third = (server.client for server in secure_cluster.servers)
    with RedisStore(secure_cluster.url) as store:
        store.publish("moving", mixed_graph())
        before = edges_of(store.open("moving"))
        slot = source.execute_command("CLUSTER", "KEYSLOT", source.keys("*:moving:manifest")[0])
        old, new = (client.execute_command("CLUSTER", "MYID") for client in (source, target))
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", old)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", new)
        keys = source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 10**6)
        source.migrate("127.0.0.1", secure_cluster.servers[1].port, keys, 0, 60_000, auth=PASSWORD)
        with pytest.raises(Unavailable, match="moving a part"):
            store.open("moving")
        for client in (target, source, third):
            client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", new)
        assert edges_of(store.open("moving")) == before


def test_a_load_shows_progress_and_is_published_whole_or_not_at_all(server):
    client, stages = server.servers[0].client, []
    with RedisStore(server.url + "?partitions=4") as store, RedisStore(server.url) as reader:
        store.publish("g", mixed_graph())
        keys, before = client.dbsize(), edges_of(store.open("g"))

        def interrupt(stage, done, total):
            if stage == "Writing nodes and edges":
                assert client.dbsize() > keys + done
                assert edges_of(reader.open("g")) == before
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            store.publish("g", hub_graph(9000, 9000, 2), replace=True, progress=interrupt)
        assert (client.dbsize(), edges_of(store.open("g"))) == (keys, before)

        store.publish("g", hub_graph(9000, 9000, 2), replace=True, progress=lambda *call: stages.append(call))
        assert [done for stage, done, _ in stages if stage == "Writing nodes and edges"] == [4096, 8192, 9000]
        assert reader.open("g").info.version == 2


def test_a_drop_leaves_only_counters_and_other_peoples_keys(server):
    client = server.servers[0].client
    client.set("theirs", 1)
    with RedisStore(server.url + "?partitions=3") as store:
        store.publish("g", mixed_graph(directed=True))
        store.apply("g", Changes([("new", np.ones(5))], [("new", "0")], [], ["1", "2"], "batch"))
        store.publish("g", mixed_graph(), replace=True)
        store.apply("g", Changes([("new", np.ones(5))], [("new", "0")], [], ["1", "2"], "batch"))
        store.drop("g")
    assert sorted(key.split(b":")[-1] for key in client.keys("*")) == [b"loads", b"theirs", b"version"]


def test_at_maxmemory_writes_are_refused_whole_and_reads_and_drops_go_on(server):
    client = server.servers[0].client
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        before, keys = edges_of(store.open("g")), client.dbsize()
        client.config_set("maxmemory", client.info("memory")["used_memory"] + (1 << 20))
        with pytest.raises(Unavailable, match="out of memory"):
            store.publish("large", hub_graph(20_000, 20_000, 64))
        with pytest.raises(UnknownGraph):
            store.open("large")
        assert client.dbsize() == keys + 1
        client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="out of memory"):
            store.apply("g", Changes(remove_nodes=["0"]))
        assert edges_of(store.open("g")) == before
        store.drop("g")
        assert store.names() == []


def test_the_ball_is_one_object_until_it_grows(server):
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        ball = store.open("g").info.ball
        store.apply("g", Changes([("near", np.ones(5))], [("near", "0")]))
        assert store.open("g").info.ball is ball
        store.apply("g", Changes([("far", np.full(5, 9))]))
        assert store.open("g").info.ball.radius > ball.radius


def test_a_gather_too_large_for_one_round_trip_gives_the_same_rows(server):
    with RedisStore(server.url) as store:
        store.publish("g", mixed_graph())
        graph, vertices = store.open("g"), np.arange(400)
        reads = Reads.whole(vertices, graph.degree(vertices))
        at_once, graph.block_bytes = graph.gather(reads), 1
        np.testing.assert_allclose(graph.gather(reads), at_once, rtol=1e-6)


@pytest.fixture
def round_trips(monkeypatch):
    """The calls of each round trip made."""
    made, run = [], Link.run
    monkeypatch.setattr(Link, "run", lambda link, calls: made.append(calls) or run(link, calls))
    return made


@pytest.mark.parametrize("threshold", [32, None])
def test_round_trips_do_not_grow_with_the_batch(secure_cluster, round_trips, publish, threshold):
    data, network = hub_graph(3000, 30_000, 8), Network(random_sage([8, 8, 4]))
    with RedisStore(secure_cluster.url) as store:
        store.publish("trips", data, replace=True, seed=1, mean_threshold=threshold)
        embedded = Estimator(publish(data, mean_threshold=threshold), network)
        for nodes in ["2999"], [str(node) for node in range(2000, 3000)], ["0"]:
            round_trips.clear()
            estimator = Estimator(store.open("trips"), network)
            answers, expected = (side.embed(nodes, Ask(0.2), 1) for side in (estimator, embedded))
            assert estimator.graph.consistent()
            np.testing.assert_allclose(answers.values, expected.values, atol=1e-5)
            np.testing.assert_array_equal(answers.counts, expected.counts)
            rounds = len(estimator.sampler.plan(0.2, 0.05).checks) if nodes == ["0"] else 1
            assert len(round_trips) <= 3 + 4 * rounds
        round_trips.clear()
        store.apply("trips", Changes(add_edges=[(str(node), str(node + 1000)) for node in range(1000)]))
        assert len(round_trips) <= 22


def test_commands_and_bytes_of_an_answer_are_flat_in_hub_degree(server):
    client, network, costs = server.servers[0].client, Network(random_sage([4, 8, 4])), []
    with RedisStore(server.url) as store:
        for degree in 5000, 50_000:
            features = np.random.default_rng(0).uniform(size=(degree + 1, 4))
            star = graph_data(np.arange(1, degree + 1), np.zeros(degree), features)
            store.publish("star", star, replace=True, seed=1)
            client.config_resetstat()
            answer = Estimator(store.open("star"), network).embed(["0"], Ask(0.2))[0]
            stats = client.info("stats")
            assert not answer.exact
            bytes_moved = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
            costs.append([stats["total_commands_processed"], bytes_moved])
    np.testing.assert_allclose(costs[1], costs[0], rtol=0.2)
