import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.importers import from_state_dict
from constgnn_models.network import Network
from constgnn_models.random_balls.model import Shape
from constgnn_models.random_balls.sampling import draw_keys, sample
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph
from support.plain_graph import PlainGraph, numbering
from support.pyg import embeddings, nn


def change_alike(stores, name, data, **options):
    """Load a graph into each store, change it, and return the plain graph that took the same changes."""
    plain, random = PlainGraph(data), np.random.default_rng(2)
    batches = []
    for _ in range(3):
        batches.append(plain.random_changes(random, 40))
        plain.apply(batches[-1])
    for store in stores:
        store.publish(name, data, seed=5, **options)
        store.set_radius_limit(name, None)
        for changes in batches:
            store.apply(name, changes)
    return plain


def assert_uniform(graph, drawn, expected):
    vertices, counts = np.unique(drawn, return_counts=True)
    assert set(graph.ids(vertices)) == expected
    assert chisquare(counts).pvalue > 1e-3


def test_draws_are_uniform_also_after_deletes(store, name):
    store.publish(name, graph_data(range(1, 121), [0] * 120, np.zeros((121, 1))))
    leaves, random = [str(leaf) for leaf in range(1, 121)], np.random.default_rng(0)
    nodes, neighbors = {"0", *leaves}, set(leaves)
    for cut, leaving in (([], []), (leaves[:60:2], leaves[1::4])):
        store.apply(name, Changes(remove_edges=[(leaf, "0") for leaf in cut], remove_nodes=leaving))
        nodes, neighbors = nodes - {*leaving}, neighbors - {*cut, *leaving}
        graph, hubs = store.open(name), np.zeros(100, np.int64)
        words = random.integers(2**64, size=5000, dtype=np.uint64)
        _, drawn = graph.draw(Reads(hubs, graph.degree(hubs), np.full(100, 50), words[:100]))
        assert_uniform(graph, drawn, neighbors)
        assert_uniform(graph, graph.vertex(words), nodes)


@pytest.mark.parametrize("threshold", [32, None])
@pytest.mark.slow_on_neo4j
def test_the_same_seed_gives_the_same_draws_on_every_store(store, reference, name, threshold):
    change_alike([store, reference], name, hub_graph(1500, 9000, 4), mean_threshold=threshold)
    reference.compact(name)
    graphs, network = (store.open(name), reference.open(name)), Network(random_sage([4, 4, 4]))
    assert numbering(graphs[0]) == numbering(graphs[1])

    nodes = graphs[0].ids(np.arange(6))
    ours, theirs = (Estimator(graph, network).embed(nodes, Ask(1.5)) for graph in graphs)
    assert not ours.errors and not ours.exact.all()
    assert np.array_equal(ours.counts, theirs.counts)
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-5)
    reseeded = Estimator(graphs[0], network).embed(nodes, Ask(1.5), seeds=6)
    assert not np.allclose(ours.values, reseeded.values, atol=1e-5)

    ours, theirs = (sample(Meter(graph, 1), Shape(2, 3, 2), draw_keys(5, 0, 20)) for graph in graphs)
    assert all(map(np.array_equal, ours, theirs))


@pytest.mark.parametrize(("directed", "threshold"), [(False, 32), (True, 4), (False, None)])
def test_exact_answers_after_changes_equal_pygs(store, name, directed, threshold):
    torch.manual_seed(0)
    module = nn.GraphSAGE(5, 8, 2, 3)
    final = change_alike([store], name, mixed_graph(directed), mean_threshold=threshold).data()
    model, _ = from_state_dict(module.state_dict(), "pyg", "mean", "relu")
    answers = Estimator(store.open(name), Network(model)).embed(final.ids.to_pylist(), Ask(0))
    np.testing.assert_allclose(answers.values, embeddings(module, final), atol=1e-5)
