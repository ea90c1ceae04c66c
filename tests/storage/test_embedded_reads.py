"""Each kernel of the embedded store against a few lines of numpy, and the meter's counts."""

import numpy as np
import pytest

from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.sampling.meter import Meter, Queries
from support.graphs import adjacency_matrix, graph_data, mixed_graph

EVERY = np.arange(400)


def reads(graph, limit, skip=0, vertices=EVERY):
    keys = np.full(len(vertices), 9, np.uint64)
    return Reads(vertices, graph.degree(vertices), np.full(len(vertices), limit), keys, skip)


@pytest.mark.parametrize("directed", [False, True])
def test_oracles_equal_the_adjacency_matrix(publish, directed):
    data = mixed_graph(directed)
    graph, matrix = publish(data), adjacency_matrix(data)
    offsets, neighbors = graph.draw(reads(graph, WHOLE))
    assert (offsets == matrix.indptr).all() and (neighbors == matrix.indices).all()
    targets, sources = np.divmod(np.arange(400 * 400), 400)
    assert (graph.adjacency(sources, targets) == matrix.toarray().ravel()).all()
    assert (graph.feature(EVERY) == data.features).all()
    hubs = np.flatnonzero(graph.degree(EVERY) > 32)
    assert len(hubs) == 2
    means = (matrix @ data.features)[hubs] / graph.degree(hubs)[:, None]
    np.testing.assert_allclose(graph.neighbor_mean(hubs), means, rtol=1e-6)


@pytest.mark.parametrize("threshold", [None, 32, 0])
@pytest.mark.parametrize(("limit", "skip"), [(WHOLE, 0), (3, 0), (100, 0), (100, 40)])
def test_fused_kernels_equal_the_plain_oracles(publish, threshold, limit, skip):
    graph = publish(mixed_graph(), mean_threshold=threshold)
    wanted = reads(graph, limit, skip)
    for fused, plain in zip(graph.draw(wanted), Graph.draw(graph, wanted), strict=True):
        assert (fused == plain).all()
    np.testing.assert_allclose(graph.gather(wanted), Graph.gather(graph, wanted), atol=2e-6)


def test_a_longer_sample_extends_a_shorter_one(publish):
    graph, hub = publish(mixed_graph()), np.array([0])
    first, more, both = (graph.draw(reads(graph, *span, hub))[1] for span in [(20, 0), (50, 20), (50, 0)])
    assert [*first, *more] == [*both]


def test_draws_follow_the_id_and_not_the_vertex_number(publish):
    leaves, features = [f"leaf{i}" for i in range(99)], np.zeros((100, 1))
    first = publish(graph_data(range(1, 100), [0] * 99, features, ids=["hub", *leaves]))
    last = publish(graph_data(range(99), [99] * 99, features, ids=[*leaves, "hub"]))
    drawn = [graph.ids(graph.draw(reads(graph, 30, 0, graph.find(["hub"])))[1]) for graph in (first, last)]
    assert drawn[0] == drawn[1]


def test_a_long_sum_does_not_drift(publish):
    size = 500_000
    graph = publish(graph_data(range(size), [0] * size, np.full((size, 1), 0.1), True), mean_threshold=None)
    assert graph.gather(reads(graph, WHOLE, 0, np.array([0])))[0, 1] == pytest.approx(0.1, rel=1e-6)


def test_ids_are_opaque_text(publish):
    ids = ["007", "7", "a/b", "Zoë", "x" * 512, "1e5", " "]
    graph = publish(graph_data([0], [1], np.zeros((7, 1)), ids=ids))
    assert graph.find(["", *ids, "07", "\ud800", "x" * 513]).tolist() == [-1, *range(7), -1, -1, -1]
    assert graph.ids(np.arange(7)) == ids


def test_the_ball_holds_every_feature(publish):
    data = mixed_graph()
    ball = publish(data).info.ball
    farthest = np.linalg.norm(data.features - ball.centre, axis=1).max()
    assert farthest <= ball.radius < farthest * 1.0001


def test_the_meter_counts_by_answer_and_stops_only_the_one_past_the_cap(publish):
    graph = publish(mixed_graph(), mean_threshold=None)
    meter, owners, vertices = Meter(graph, 2, cap=100), np.array([0, 1]), np.array([0, 20])
    degrees = meter.degree(owners, vertices)
    block = meter.gather(owners, Reads.whole(vertices, degrees))(None)
    assert meter.over.tolist() == [True, False]
    assert Queries(*meter.counts[0]) == Queries(degree=1)
    assert Queries(*meter.counts[1]) == Queries(degree=1, neighbor=degrees[1], feature=degrees[1] + 1)
    assert not block[0].any() and (block[1] == graph.gather(Reads.whole(vertices, degrees))[1]).all()
