"""Reads that writes overtake: they are marked, or interrupted, and never made up."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.reach import reach
from constgnn_models.network import Network
from constgnn_models.synthetic import random_sage
from constgnn_storage.errors import Interrupted
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.stores.redis.keys import GraphKeys
from constgnn_storage.stores.redis.link import Link
from constgnn_storage.stores.redis.url import parse_url
from constgnn_storage.writes import Changes
from support.graphs import graph_data
from support.redis_servers import cluster, single

HUB, LEAVES = np.array([0]), 100


@pytest.fixture(scope="module", params=[single, cluster])
def url(request):
    with request.param() as started:
        yield started


@pytest.fixture
def store(url):
    """A star, with node 0 in the middle."""
    features = np.random.default_rng(0).uniform(size=(LEAVES + 1, 3))
    with RedisStore(url) as opened:
        opened.publish("g", graph_data(np.arange(1, LEAVES + 1), np.zeros(LEAVES), features), replace=True)
        yield opened


def cut(leaves):
    return Changes(remove_edges=[("0", str(leaf)) for leaf in leaves])


def test_a_read_is_consistent_until_it_meets_a_write(store):
    graph = store.open("g")
    graph.feature(HUB)
    store.apply("g", cut([1]))
    assert graph.consistent()
    assert graph.degree(HUB) == LEAVES - 1
    assert not graph.consistent()


def test_slots_of_a_list_that_has_shrunk_hold_real_neighbours(store):
    graph = store.open("g")
    degrees = graph.degree(HUB)
    store.apply("g", cut(range(41, LEAVES + 1)))
    sampled = Reads(HUB, degrees, np.array([90]), np.array([7], np.uint64))
    for reads, count in (Reads.whole(HUB, degrees), LEAVES), (sampled, 90):
        neighbors = graph.draw(reads)[1]
        assert len(neighbors) == count
        assert set(neighbors.tolist()) <= set(range(1, 41))
    assert not graph.consistent()


def test_a_list_or_a_mean_that_is_gone_interrupts(store):
    graph = store.open("g")
    reads = Reads.whole(HUB, graph.degree(HUB))
    store.apply("g", cut(range(1, LEAVES + 1)))
    for read in graph.draw, graph.gather:
        with pytest.raises(Interrupted):
            read(reads)


def test_a_mean_is_of_one_moment(store):
    graph = store.open("g")
    reads = Reads.whole(HUB, graph.degree(HUB))
    store.apply("g", cut(range(41, LEAVES + 1)))
    expected = store.open("g").feature(np.arange(1, 41)).mean(axis=0)
    np.testing.assert_allclose(graph.gather(reads)[0, 3:], expected, rtol=1e-5)


def test_a_renumbered_node_is_never_taken_for_another(store):
    graph = store.open("g")
    vertices = graph.find(["5", str(LEAVES), "6"])
    store.apply("g", Changes(remove_nodes=["5"]))
    for vertex, oracle in itertools.product(vertices[:2], (graph.feature, graph.degree, graph.ids)):
        with pytest.raises(Interrupted):
            oracle(np.array([vertex]))
    assert graph.ids(vertices[2:]) == ["6"]


def test_a_feature_outside_the_handles_ball_interrupts(store):
    graph = store.open("g")
    store.apply("g", Changes([("5", [3, 3, 3]), ("new", [0.5, 0.5, 0.5])]))
    assert graph.find(["new"]) == -1
    assert graph.feature(np.array([6])).shape == (1, 3)
    with pytest.raises(Interrupted, match="ball"):
        graph.feature(np.array([5]))
    store.apply("g", Changes([(str(leaf), [3, 3, 3]) for leaf in range(1, LEAVES)]))
    with pytest.raises(Interrupted, match="ball"):
        graph.neighbor_mean(HUB)


def test_a_graph_that_is_replaced_or_dropped_interrupts(store):
    first = store.open("g")
    store.publish("g", graph_data([0], [1], np.eye(2)), replace=True)
    second = store.open("g")
    with pytest.raises(Interrupted, match="replaced"):
        first.degree(HUB)
    store.drop("g")
    with pytest.raises(Interrupted, match="dropped"):
        second.find(["0"])


def test_an_answer_marked_consistent_is_that_of_its_version(store, url):
    network, nodes, random = Network(random_sage([3, 4, 2])), ["0", "1", "50"], np.random.default_rng(0)
    done, truths, answers = threading.Event(), {}, []

    def embed(source):
        graph = source.open("g")
        values = Estimator(graph, network).embed(nodes, Ask(0)).values
        return graph.info.version, graph.consistent(), values

    def read():
        with RedisStore(url) as own:
            while not done.is_set():
                with suppress(Interrupted):
                    answers.append(embed(own))

    version, _, truths[version] = embed(store)
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for turn in range(10**4):
                if turn >= 60 and {consistent for _, consistent, _ in list(answers)} == {True, False}:
                    break
                leaves = [str(leaf) for leaf in random.choice(np.arange(2, 50), 6, replace=False)]
                upserts = [(leaf, random.uniform(0, 1 + turn / 100, 3)) for leaf in leaves[:3]]
                edges = [(leaf, end) for leaf in leaves[:3] for end in nodes]
                store.apply("g", Changes(upserts, edges, [("0", leaves[3])], leaves[4:]))
                version, _, truths[version] = embed(store)
        finally:
            done.set()
        for reader in readers:
            reader.result()
    for version, consistent, values in answers:
        assert np.isfinite(values).all()
        if consistent:
            np.testing.assert_allclose(values, truths[version], atol=1e-6)


def test_a_batch_that_left_no_footprint_spoils_every_read(store, url):
    """As one that an older release wrote."""
    unrelated, overtaken = Changes([("new", [0.5, 0.5, 0.5])]), store.open("g")
    store.apply("g", unrelated)
    assert overtaken.degree(HUB) == LEAVES and overtaken.consistent()
    graph = store.open("g")
    store.apply("g", Changes(remove_nodes=["new"]))
    Link(parse_url(url)).ask(0, "DEL", GraphKeys("g").footprints)
    assert graph.degree(HUB) == LEAVES and not graph.consistent()


def test_a_list_that_outgrows_the_whole_graph_during_a_read_spoils_only_that_read(store):
    graph, new = store.open("g"), [f"new {number}" for number in range(3000)]
    store.apply("g", Changes([(node, [0.5] * 3) for node in new], [(node, "0") for node in new]))
    reached = reach(Meter(graph, 1), HUB, 1)
    assert reached.sizes.tolist() == [1 + LEAVES + len(new)] and not graph.consistent()
