"""Primaries that are demoted or replaced, and connections that are dropped in silence."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.stores.redis import RedisStore
from support.graphs import mixed_graph
from support.processes import free_port, wait_until
from support.redis_graphs import spokes, whole_spokes
from support.redis_relay import relay
from support.redis_servers import deployment, monitored


def succeeds(action):
    with suppress(Unavailable):
        return action()
    return None


def test_a_primary_that_is_demoted_and_cut_off_answers_no_more():
    with deployment() as started, RedisStore(started.url) as store:
        store.publish("g", mixed_graph())
        started.servers[0].client.replicaof("127.0.0.1", free_port())
        for action in store.names, lambda: store.open("g"), lambda: store.apply("g", spokes("new")):
            with pytest.raises(Unavailable, match="is a replica"):
                action()
        started.servers[0].client.replicaof("NO", "ONE")
        assert whole_spokes(store) == set()


def test_sentinels_lead_to_the_new_primary_while_the_old_one_knows_nothing_of_it():
    with monitored() as (url, (old, new, sentinel)), RedisStore(url) as writer, RedisStore(url) as reader:
        writer.publish("g", mixed_graph())
        writer.apply("g", spokes("before"))
        assert whole_spokes(reader) == {"before"}
        wait_until(lambda: new.client.dbsize() == old.client.dbsize())
        old.client.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
        sentinel.client.sentinel_failover("main")
        wait_until(lambda: sentinel.client.sentinel_master("main")["port"] == new.port)
        with RedisStore(f"redis://:data@127.0.0.1:{new.port}") as direct:
            direct.apply("g", spokes("after"))
        wait_until(lambda: succeeds(lambda: reader.open("g").info.version == 3))
        assert old.client.info("replication")["role"] == "master"
        old.kill()
        wait_until(lambda: succeeds(lambda: writer.apply("g", spokes("last"))))
        new.client.config_set("appendonly", "no")
        with pytest.raises(Unavailable, match=r"primary 'main' .* has appendonly off"):
            writer.apply("g", spokes("refused"))
        assert whole_spokes(reader) == {"before", "after", "last"}

        for wrong, cause in (
            (url.replace("/main", "/other"), "'other' of the sentinel .* is not known"),
            (url.partition("?")[0], "sentinel_password"),
            (f"redis://:watch@127.0.0.1:{sentinel.port}", r"is a sentinel: .*redis\+sentinel"),
        ):
            with RedisStore(wrong) as store, pytest.raises(Unavailable, match=cause):
                store.names()
    with pytest.raises(InvalidRequest, match="/NAME"):
        RedisStore("redis+sentinel://127.0.0.1")


def test_a_write_waits_for_a_replica_that_is_a_little_behind():
    with deployment(repl_diskless_sync_delay=0) as first, deployment() as second:
        [primary], [replica] = first.servers, second.servers
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: primary.client.info("replication").get("slave0", {}).get("state") == "online")
        with relay(primary) as between, RedisStore(between.url) as store:
            store.publish("g", mixed_graph())
            replica.client.client_pause(60_000, all=False)
            between.meddle = lambda command: command[0] == b"WAIT" and replica.client.client_unpause()
            store.apply("g", spokes("kept"))
        primary.kill()
        replica.client.replicaof("NO", "ONE")
        with RedisStore(second.url) as store:
            assert whole_spokes(store) == {"kept"}


def test_idle_connections_that_were_dropped_in_silence_fail_no_request():
    with (
        deployment() as started,
        relay(started.servers[0]) as between,
        RedisStore(between.url + "?timeout=1") as store,
    ):
        store.publish("g", mixed_graph())
        together = threading.Barrier(4)
        between.meddle = lambda command: command[0] == b"SMEMBERS" and together.wait()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: store.names(), range(4))) == [["g"]] * 4
        between.meddle = lambda command: None
        between.forget()
        assert [store.open("g").info.version for _ in range(4)] == [1] * 4
