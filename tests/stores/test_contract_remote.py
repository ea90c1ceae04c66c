"""Redis and Neo4j erase a removed node at once, and share no connection with a forked child."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import redis

from constgnn_models.synthetic import random_sage
from constgnn_storage.graph.receipts import REMEMBERED_BATCHES, Receipt
from constgnn_storage.graph.snapshot import take_snapshot
from constgnn_storage.graph.streams import hash_ids
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.codec import decode_info, encode_info
from constgnn_storage.writes import Changes
from support.graphs import mixed_graph
from support.indexes import build
from support.neo4j_user import User
from support.redis_graphs import spokes, whole_spokes

FORKER = """
import os, sys, threading
from constgnn.operations.home import Home
from constgnn.settings import Settings
from constgnn_storage.writes import Changes, plan_changes

url, name = sys.argv[1:]
store, holding, forked = Home(Settings(store=url)).store, threading.Event(), threading.Event()

def adding(node):
    return Changes([(node, [1.0] * 5)])

def fork_one_that_exits(graph):
    if not (child := os.fork()):
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    return plan_changes(graph, adding("first"))

def hold_through_a_fork(graph):
    holding.set()
    forked.wait()
    return plan_changes(graph, adding("held"))

store.commit(name, fork_one_that_exits)
threading.Thread(target=store.commit, args=[name, hold_through_a_fork]).start()
holding.wait()
if child := os.fork():
    forked.set()
for node in (f"{'parent' if child else 'child'}-{number}" for number in range(3)):
    store.apply(name, adding(node))
    graph = store.open(name)
    assert graph.ids(graph.find([node])) == [node]
if child:
    assert os.waitpid(child, 0)[1] == 0
    store.apply(name, adding("last"))
store.close()
"""


@pytest.fixture
def url(settings):
    return settings.store or pytest.skip("the embedded store has tests of its own")


def everything_in(url, name):
    """All that the server holds of the graph, as bytes."""
    if url.startswith("bolt"):
        with closing(User(url)) as user:
            rows = user("MATCH (n) RETURN properties(n)")
        values = (value for (properties,) in rows for value in properties.values())
        return b"".join(bytes(v) if isinstance(v, bytes | bytearray) else str(v).encode() for v in values)
    kind = redis.RedisCluster if "+cluster" in url else redis.Redis
    with kind.from_url(url.replace("+cluster", ""), protocol=2) as client:
        readers = {
            b"string": lambda key: [client.get(key) or b""],
            b"hash": lambda key: [part for pair in client.hgetall(key).items() for part in pair],
            b"set": client.smembers,
            b"zset": lambda key: client.zrange(key, 0, -1),
        }
        keys = client.scan_iter(f"*:{name}:*", 1000)
        return b"".join(part for key in keys for part in (key, *readers[client.type(key)](key)))


@pytest.mark.slow_on_neo4j
def test_a_removed_nodes_id_and_features_are_gone_at_once(url, store, name):
    store.publish(name, mixed_graph(nodes=60), mean_threshold=3)
    build(store, name, random_sage([5, 6, 3]), 0.05)
    rows = {
        "renumbered@example.com": np.float32([0.31, 0.7, 0.9, 1.1, 0.3]),
        "last@example.com": np.float32([0.57, 1.3, 0.2, 0.6, 0.8]),
    }
    for node, row in rows.items():
        store.apply(name, replace(spokes(node), upsert_nodes=[(node, row)], batch_id=node[0]))
        store.apply(name, spokes("kept"))
    if url.startswith("redis"):

        def cut_short(stage, done, total):
            if stage == "Storing rows":
                patch.setattr(store, "_swept", lambda lease: None)
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            build(store, name, random_sage([5, 4, 3]), 0.05, progress=cut_short)
    traces = [trace for node, row in rows.items() for trace in (node.encode(), row.tobytes())]
    before = everything_in(url, name)
    assert all(trace in before for trace in traces)
    store.apply(name, Changes(remove_nodes=list(rows)))
    traces += [each.tobytes() for each in hash_ids(node.encode() for node in rows)]
    after = everything_in(url, name)
    assert [trace for trace in traces if trace in after] == [] and whole_spokes(store, name) == {"kept"}


def test_the_ids_that_a_release_listed_in_an_index_are_not_stored_again(reference):
    info = reference.publish("g", mixed_graph(nodes=60)).info
    index = build(reference, "g", random_sage([5, 6, 3]), 0.05)
    stored = encode_info(reference.open("g").info)
    history = {"start": 1, "removed": [[2, ["gone@example.com"]]]}
    stored["indexes"][0] |= {"format": 3, "drift": None, "history": history}
    opened = decode_info("g", info.ball, stored)
    assert opened.indexes == (replace(index, outdated=True),)
    assert "gone" not in json.dumps(encode_info(opened))


@pytest.mark.slow_on_neo4j
@pytest.mark.slow
def test_a_forked_child_shares_no_connection_and_no_lock(url, store, name):
    store.publish(name, mixed_graph(nodes=60))
    run = subprocess.run(
        [sys.executable, "-c", FORKER, url, name], capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, run.stderr) == (0, "")
    graph = store.open(name)
    sides = {f"{side}-{number}" for side in ("parent", "child") for number in range(3)}
    assert set(graph.ids(np.arange(60, graph.info.nodes))) == {"first", "held", "last", *sides}
    assert check_graph(store, name).findings == []


@pytest.mark.slow
def test_a_copy_takes_as_many_receipts_as_are_remembered(url, store, reference, name):
    reference.publish(name, mixed_graph(nodes=60))
    receipts = [Receipt(f"{number:032x}", f"{number:032d}", 1) for number in range(REMEMBERED_BATCHES)]
    snapshot = replace(take_snapshot(reference.open(name), None, lambda *step: None), receipts=receipts)
    store.install(snapshot, replace=False)
    assert store.receipts(name) == receipts
    store.install(snapshot, replace=True)
    store.apply(name, Changes(batch_id="one more"))
    kept = [each.batch_id for each in store.receipts(name)]
    assert kept == [*(each.batch_id for each in receipts[1:]), "one more"]
