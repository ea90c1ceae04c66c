"""Writers, servers, replies and disks that fail. No acknowledged batch is lost, and none is left in part."""

import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from constgnn_storage.errors import Unavailable, UnknownGraph
from constgnn_storage.stores.redis import RedisStore, journal, lease, steps
from constgnn_storage.writes import plan_changes
from support.graphs import mixed_graph
from support.processes import wait_until
from support.redis_graphs import spokes, whole_spokes
from support.redis_relay import relay
from support.redis_servers import deployment

WRITER = """
import sys
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.writes import Changes

edges = [("new", str(other)) for other in range(40)]
RedisStore(sys.argv[1]).apply("g", Changes([("new", [1.0] * 5)], edges))
"""


@pytest.fixture
def server():
    with deployment(appendfsync="always") as started:
        yield started.servers[0]


@pytest.fixture
def store(server):
    with RedisStore(f"redis://127.0.0.1:{server.port}?partitions=3") as opened:
        opened.publish("g", mixed_graph())
        yield opened


@pytest.fixture
def replica(server):
    with RedisStore(f"redis://127.0.0.1:{server.port}") as opened:
        yield opened


def is_step(command):
    """Whether it moves a partition's stamp."""
    stamped = command[0] == b"EVALSHA" and command[3].endswith(b":stamp")
    return stamped and (b"SET" in command or command[4].endswith(b":journal"))


def expire_leases(server):
    for key in server.client.keys("*:lease"):
        server.client.delete(key)


def test_a_writer_cut_off_at_any_command_leaves_its_batch_whole_or_absent(server, store, monkeypatch):
    monkeypatch.setattr(steps, "_WORDS_A_STEP", 100)
    monkeypatch.setattr(journal, "_PATIENCE_SECONDS", 0)
    acknowledged, outcomes = False, []
    with relay(server) as between:
        while not acknowledged:
            node, left = f"new{len(outcomes)}", itertools.count(len(outcomes), -1)
            with RedisStore(between.url) as writer, suppress(Unavailable):
                between.meddle = lambda command: None
                writer.names()
                between.meddle = lambda command, left=left: "drop" if next(left) <= 0 else None
                acknowledged = bool(writer.apply("g", spokes(node)))
            outcomes.append(node in whole_spokes(store))
            expire_leases(server)
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) > 5 < outcomes.count(True)
    assert server.client.keys("*:journal") == []


@pytest.mark.slow
def test_a_read_completes_the_batch_of_a_writer_killed_between_partitions(server, store):
    applied = itertools.count()

    def kill_at_second_step(command):
        if is_step(command) and next(applied):
            writer.kill()
            return "drop"
        return None

    with relay(server) as between:
        between.meddle = kill_at_second_step
        with subprocess.Popen([sys.executable, "-c", WRITER, between.url]) as writer:
            assert writer.wait(120) == -signal.SIGKILL
    assert sorted(server.client.mget(server.client.keys("*:stamp"))) == [b"1", b"1", b"2"]
    graph = store.open("g")
    assert (graph.degree(graph.find(["new"])), graph.info.version, graph.consistent()) == (40, 2, True)
    store.apply("g", spokes("next"))  # once the dead writer's lease has run out
    assert whole_spokes(store) == {"new", "next"}


def test_a_lost_reply_to_any_command_applies_the_batch_once(server, store):
    with relay(server) as between, RedisStore(between.url) as writer:
        writer.names()
        for turn in itertools.count():
            left = itertools.count(turn, -1)
            between.meddle = lambda command, left=left: "lose reply" if next(left) == 0 else None
            assert writer.apply("g", spokes(f"new{turn}")).version == turn + 2
            if next(left) >= 0:
                break
    assert len(whole_spokes(store)) == turn + 1 > 20


def test_a_lost_reply_in_a_load_changes_nothing(server):
    with relay(server) as between, RedisStore(between.url) as writer:
        sent = itertools.count()
        between.meddle = lambda command: "lose reply" if is_step(command) and next(sent) % 2 == 0 else None
        writer.publish("g", mixed_graph())
        assert whole_spokes(writer) == set()


def test_a_load_cut_short_is_never_seen_and_is_swept_by_the_next(server, store):
    keys, sent = server.client.dbsize(), itertools.count()
    with relay(server) as between, RedisStore(between.url) as loader:
        started = threading.Event()

        def cut_after_first_step(command):
            if is_step(command) and next(sent):
                started.set()
            return "drop" if started.is_set() else None

        between.meddle = cut_after_first_step
        with pytest.raises(Unavailable):
            loader.publish("cut", mixed_graph())
    assert server.client.dbsize() > keys + 100
    assert store.names() == ["g"]
    expire_leases(server)
    with pytest.raises(UnknownGraph):
        store.drop("cut")
    assert server.client.dbsize() == keys + 1


def test_a_writer_that_outlives_its_lease_is_fenced(server, store, replica):
    def stalled(graph):
        effects = plan_changes(graph, spokes("late"))
        expire_leases(server)
        if overtaken:
            replica.apply("g", spokes("prompt"))
        return effects

    for overtaken in False, True:
        with pytest.raises(Unavailable, match="lost its turn"):
            store.commit("g", stalled)
        assert whole_spokes(store) == ({"prompt"} if overtaken else set())


def test_a_slow_writer_keeps_its_lease_and_others_are_told_to_wait(store, replica, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    monkeypatch.setattr(lease, "WAIT_SECONDS", 3)

    def slow(graph):
        with pytest.raises(Unavailable, match="another writer"):
            replica.apply("g", spokes("second"))
        return plan_changes(graph, spokes("first"))

    store.commit("g", slow)
    assert whole_spokes(store) == {"first"}


def test_a_server_that_hangs_times_out_and_serves_again(server, store):
    with RedisStore(f"redis://127.0.0.1:{server.port}?timeout=0.3") as impatient:
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unavailable, match="cannot be reached"):
            impatient.open("g")
        server.process.send_signal(signal.SIGCONT)
        assert wait_until(lambda: succeeds(impatient.names))


def succeeds(action):
    with suppress(Unavailable):
        return action()
    return None


@pytest.mark.parametrize(("primaries", "victims"), [(1, [0]), (3, [0, 2])])
@pytest.mark.slow
def test_a_node_killed_under_concurrent_writers_loses_no_acknowledged_batch(primaries, victims, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
    acknowledged, refused, done = [], [], threading.Event()

    def write(url, prefix):
        with RedisStore(url) as own:
            for node in (f"{prefix}{number}" for number in itertools.count()):
                if succeeds(lambda node=node: own.apply("g", spokes(node))):
                    acknowledged.append(node)
                else:
                    refused.append(node)
                    done.wait(0.05)
                if done.is_set():
                    return

    def await_more(outcomes):
        goal = len(outcomes) + 6
        wait_until(lambda: len(outcomes) >= goal)

    with deployment(primaries, appendfsync="always") as started, RedisStore(started.url) as store:
        store.publish("g", mixed_graph())
        with ThreadPoolExecutor(3) as pool:
            writers = [pool.submit(write, started.url, prefix) for prefix in "abc"]
            try:
                for victim in victims:
                    await_more(acknowledged)
                    started.servers[victim].kill()
                    await_more(refused)
                    started.servers[victim].start()
                await_more(acknowledged)
            finally:
                done.set()
            for writer in writers:
                writer.result()
        assert whole_spokes(store) >= set(acknowledged)


def test_a_node_that_comes_back_with_older_data_is_refused_and_not_served():
    with deployment(3, appendonly="no") as started, RedisStore(started.url + "?durable=no") as store:
        store.publish("g", mixed_graph())
        victim = started.servers[1]
        victim.client.save()
        store.apply("g", spokes("lost"))
        victim.kill()
        victim.start()
        started.wait()
        for action in lambda: whole_spokes(store), lambda: store.apply("g", spokes("next")):
            with pytest.raises(Unavailable, match="has lost writes"):
                action()
        store.publish("g", mixed_graph(), replace=True)
        assert whole_spokes(store) == set()


def test_a_snapshot_taken_in_mid_batch_restores_whole():
    def save_at_second_step(command):
        if is_step(command) and next(applied) == 1:
            server.client.save()

    with (
        deployment(appendonly="no") as started,
        RedisStore(started.url + "?partitions=3&durable=no") as store,
    ):
        [server], applied = started.servers, itertools.count()
        store.publish("g", mixed_graph())
        with relay(server) as between, RedisStore(between.url + "?durable=no") as writer:
            between.meddle = save_at_second_step
            writer.apply("g", spokes("saved"))
            writer.apply("g", spokes("later"))
        server.kill()
        server.start()
        assert whole_spokes(store) == {"saved"}


def write_until_refused(store, prefix):
    nodes = (f"{prefix}{number}" for number in range(100))
    return set(itertools.takewhile(lambda node: succeeds(lambda: store.apply("g", spokes(node))), nodes))


def test_a_full_disk_loses_no_acknowledged_batch(server, store):
    """With appendfsync always, Redis exits when it cannot write. The rooms end in different steps."""
    acknowledged = set()
    for room in range(30_000, 48_000, 3000):
        server.fill_disk(room)
        acknowledged |= write_until_refused(store, f"room{room}-")
        assert server.process.wait(60) == 1
        with pytest.raises(Unavailable):
            store.open("g")
        server.kill()
        server.start()
        expire_leases(server)
        assert whole_spokes(store) >= acknowledged != set()


@pytest.mark.slow
def test_writes_resume_when_a_full_disk_is_cleared(server, store):
    """With any other appendfsync, Redis stays up and refuses writes."""
    server.client.config_set("appendfsync", "everysec")
    server.fill_disk(30_000)
    acknowledged = write_until_refused(store, "new")
    with pytest.raises(Unavailable, match="MISCONF"):
        store.apply("g", spokes("refused"))
    server.fill_disk(None)
    wait_until(lambda: succeeds(lambda: store.apply("g", spokes("resumed"))))
    assert whole_spokes(store) - {f"new{len(acknowledged)}"} == acknowledged | {"resumed"}


def test_a_failover_between_commit_and_apply_is_not_acknowledged(server, store):
    """The relay plays a proxy, and turns to a replica that was cut off just before the commit."""
    with deployment() as standby, relay(server) as between, RedisStore(between.url) as writer:
        [spare], committed = standby.servers, []
        server.client.config_set("repl-diskless-sync-delay", 0)
        spare.client.replicaof("127.0.0.1", server.port)
        wait_until(lambda: spare.client.info("replication")["master_link_status"] == "up")

        def fail_over(command):
            if b"MSET" in command:
                lease_key = server.client.keys("*:lease")[0]
                wait_until(lambda: spare.client.exists(lease_key))
                committed.append(spare.client.replicaof("NO", "ONE"))
            elif is_step(command) and committed and between.server_port != spare.port:
                between.server_port = spare.port
                return "drop"
            return None

        between.meddle = fail_over
        with pytest.raises(Unavailable, match="may not have landed"):
            writer.apply("g", spokes("lost"))
        between.meddle = lambda command: None
        assert whole_spokes(writer) == set()
        writer.apply("g", spokes("lost"))
        assert whole_spokes(writer) == {"lost"}


def test_a_migration_that_starts_during_a_large_batch_publishes_nothing(monkeypatch):
    monkeypatch.setattr(steps, "_WORDS_A_STEP", 20)
    monkeypatch.setattr(steps, "_BYTES_A_STEP", 500)
    with deployment(3) as started, RedisStore(started.url) as store:
        store.publish("g", mixed_graph())
        source, target, _ = (server.client for server in started.servers)
        slot = source.execute_command("CLUSTER", "KEYSLOT", source.keys("*:g:manifest")[0])
        write = lease.Lease.write

        def migrate_before_the_commit(self, commands, **options):
            if any(command[0] == "MSET" for command in commands):
                assert source.keys("*:journal")
                source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.cluster("myid"))
            write(self, commands, **options)

        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(lease.Lease, "write", migrate_before_the_commit)
            store.apply("g", spokes("refused"))
        source.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")
        assert whole_spokes(store) == set()
        store.apply("g", spokes("next"))
        assert whole_spokes(store) == {"next"}
