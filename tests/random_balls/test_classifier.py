from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components

from constgnn_models.answers import MAX_QUERIES, Ask
from constgnn_models.random_balls.classifier import Classifier, query_budget, read_inputs
from constgnn_models.random_balls.families import FAMILIES, family_graph
from constgnn_models.random_balls.gnn import RbsGnn, make_batch
from constgnn_models.random_balls.model import Inputs, Shape
from constgnn_models.random_balls.sampling import draw_keys, sample
from constgnn_models.registry import Registry
from constgnn_models.synthetic import random_sage
from constgnn_storage.errors import BudgetExceeded, InvalidRequest, Unavailable
from constgnn_storage.graph.streams import each_below
from constgnn_storage.memory import MemoryGraph
from constgnn_storage.sampling.meter import Meter
from support.graphs import graph_data, mixed_graph
from support.random_balls import family_model, in_memory, untrained
from support.real_data import real_graph

CPU = torch.device("cpu")


def drawn(model, graph, count, seed=0):
    meter = Meter(graph, 1)
    draws = sample(meter, model.shape, draw_keys(seed, 0, count), 7 if model.shape.rooted else None)
    return draws, read_inputs(meter, model.inputs, draws)


def by_the_formula(module, draw, features):
    """One draw, with a dense matrix and a loop over its components."""
    matrix = torch.zeros((len(features),) * 2)
    matrix[np.repeat(np.arange(len(features)), np.diff(draw.starts)), draw.neighbors] = 1
    hidden = module.embed(module.describe(make_batch(draw, features, CPU)))
    for layer in module.layers:
        hidden = hidden + layer(hidden + matrix @ hidden)
    hidden, (count, component) = module.spread(hidden), connected_components(matrix.numpy())
    each = [module.component(hidden[component == j].sum(0, keepdim=True).log1p()) for j in range(count)]
    if not module.rooted:
        return module.head(sum(each))
    own = each.pop(component[draw.roots[0]])
    return module.head(torch.cat([hidden[draw.roots], own, sum(each, 0 * own)], dim=1))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("rooted", [False, True])
def test_a_batch_and_its_gradient_follow_the_formula(directed, rooted):
    data = mixed_graph(directed)
    model = untrained(Shape(2, 2, 3, rooted), Inputs.fit("features", data.features))
    module, (draws, features) = RbsGnn(model).eval(), drawn(model, MemoryGraph("g", data), 12)
    pieces = np.split(features, draws.offsets[1:-1])
    expected = torch.cat([by_the_formula(module, draws.part(i, i + 1), pieces[i]) for i in range(12)])
    logits = module(make_batch(draws, features, CPU, training=True))
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-5)
    one, two = (torch.autograd.grad(out.square().sum(), module.embed.weight)[0] for out in (logits, expected))
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(
        Classifier(model).forward(draws, features), expected.detach().softmax(1), atol=1e-5
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    batch = drawn(family_model(), MemoryGraph("g", mixed_graph()), 500)
    one, two = (Classifier(family_model(), device).forward(*batch) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(one, two, atol=1e-4)


def test_a_batch_is_split_when_memory_runs_out():
    classifier = Classifier(untrained())
    batch, room = drawn(classifier.model, MemoryGraph("g", mixed_graph()), 20), 3
    expected = classifier.forward(*batch)

    def small_device(module, arguments):
        if len(arguments[0].roots) > room:
            raise torch.OutOfMemoryError

    classifier._module.register_forward_pre_hook(small_device)
    np.testing.assert_allclose(classifier.forward(*batch), expected, atol=1e-6)
    room = 0
    with pytest.raises(Unavailable):
        classifier.forward(*batch)


@pytest.mark.parametrize("delta", [0.05, 0.5])
def test_probabilities_miss_no_more_often_than_delta(delta):
    """One small ball on a mixture of two families, so that draws disagree."""
    classifier = Classifier(family_model(balls=1))
    graph = in_memory(nx.disjoint_union(nx.circulant_graph(300, [1, 2, 3]), nx.gnm_random_graph(300, 900, 0)))
    rows = classifier.forward(*drawn(classifier.model, graph, 20_000, seed=10**6))
    assert rows.std(axis=0).max() > 0.2
    answers = [classifier.classify(Meter(graph, 1), Ask(0.1, delta), seed) for seed in range(100)]
    errors = np.abs([list(answer.probabilities.values()) for answer in answers] - rows.mean(axis=0)).max(
        axis=1
    )
    bounds = np.array([answer.error_bound for answer in answers])
    print(f"misses {(errors > bounds).mean()}, largest error over bound {(errors / bounds).max():.2f}")
    assert (bounds <= 0.1).all()
    assert (errors > bounds).mean() <= delta


@pytest.mark.parametrize("family", FAMILIES)
def test_a_larger_graph_of_a_family_is_recognised_early(family):
    graph, ask = MemoryGraph("g", family_graph(family, 20_000, 6)), Ask(0.05)
    answer = Classifier(family_model()).classify(Meter(graph, 1), ask, 0)
    assert (answer.label, answer.label_certified) == (family, True)
    assert answer.draws < np.log(2 * 3 / ask.delta) / (2 * ask.epsilon**2)


class Wheel(MemoryGraph):
    """A ring of any size whose every node is also joined to node 0. It is computed, never held."""

    def __init__(self, nodes):
        self.info = replace(in_memory(nx.path_graph(2)).info, nodes=nodes, edges=2 * (nodes - 1))

    def degree(self, vertices):
        return np.where(vertices == 0, self.info.nodes - 1, 3)

    def neighbor(self, vertices, slots):
        around = (vertices - 1 + np.where(slots == 1, 1, -1)) % (self.info.nodes - 1) + 1
        return np.where(vertices == 0, slots + 1, np.where(slots == 0, 0, around))

    def draw(self, reads):
        offsets = np.append(0, np.cumsum(reads.degrees))
        slots = np.arange(offsets[-1]) - np.repeat(offsets[:-1], reads.degrees)
        return offsets, self.neighbor(np.repeat(reads.vertices, reads.degrees), slots)

    def vertex(self, words):
        return each_below(words, np.full(len(words), self.info.nodes))

    def adjacency(self, sources, targets):
        return ((sources == 0) != (targets == 0)) | np.isin(abs(sources - targets), [1, self.info.nodes - 2])


def test_queries_stay_under_one_budget_at_every_size():
    classifier, spent = Classifier(family_model()), []
    for power in range(3, 8):
        meter = Meter(Wheel(10**power), 1)
        answer = classifier.classify(meter, Ask(), 0)
        assert meter.counts.sum() <= answer.query_budget == query_budget(classifier.model, False, Ask())
        spent.append(meter.counts.sum() / answer.draws)
    assert spent[-1] < 1.01 * spent[-2], "once the balls stop meeting, the cost stops growing"


@pytest.mark.parametrize("shape", [Shape(), Shape(rooted=True), Shape(3, 5, 3)])
def test_the_default_request_fits_on_tolokers(publish, shape):
    """Even if it never stops early, and has five classes."""
    edges, features, _ = real_graph("tolokers")
    meter = Meter(publish(graph_data(*edges, features)), 1)
    for first in range(0, 300, 30):
        sample(meter, shape, draw_keys(0, first, 30), 0 if shape.rooted else None)
    print(f"{meter.counts.sum():,} queries")
    assert np.log(4 * 5 / 0.05) / (2 * 0.1**2) < 300
    assert meter.counts.sum() <= MAX_QUERIES


def test_a_refusal_names_an_epsilon_that_fits():
    classifier, graph, cap = Classifier(untrained(scale=50)), in_memory(nx.complete_graph(200)), 100_000

    def classify(**options):
        meter = Meter(graph, 1, cap)
        answer = classifier.classify(meter, Ask(max_queries=cap, **options), 0)
        assert meter.counts.sum() <= cap
        return answer

    with pytest.raises(BudgetExceeded) as refusal:
        classify()
    assert classify(epsilon=refusal.value.smallest_epsilon).query_budget <= cap
    assert 0.1 < classify(best_effort=True).error_bound <= refusal.value.smallest_epsilon


@pytest.mark.parametrize(
    "graph",
    [
        nx.empty_graph(1),
        nx.empty_graph(9),
        nx.Graph([(0, 0)]),
        nx.Graph([(0, 1), (2, 3)]),
        nx.DiGraph([(0, 1)]),
    ],
)
def test_tiny_graphs_get_an_answer(graph):
    answer = Classifier(family_model()).classify(Meter(in_memory(graph), 1), Ask(), 0)
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert answer.error_bound <= 0.1


def test_inputs_are_bounded():
    labels = Inputs.fit("labels", np.float32([[7], [3], [7]]))
    assert labels.encode(np.float32([[3], [7], [5]])).tolist() == [[1, 0], [0, 1], [0, 0]]
    assert labels.encode(np.float32([[0, 1]])).tolist() == [[0, 1]]
    features = Inputs.fit("features", np.float32([[0, 5, -3e38], [4, 5, 3e38]]))
    assert features.encode(np.float32([[1, 9, 0], [3e38, 5, 3e38]])).tolist() == [[0.25, 0, 0.5], [1, 0, 1]]
    with pytest.raises(InvalidRequest, match="3 features a node"):
        features.check(in_memory(nx.path_graph(2)).info)


def test_the_registry_keeps_a_classifier_and_guards_its_name(tmp_path):
    data, registry = mixed_graph(), Registry(tmp_path)
    model = untrained(Shape(rooted=True), Inputs.fit("features", data.features), ("Zoë", "a/b"))
    saved = registry.save("m", model)
    one, two = (
        Classifier(each).classify(Meter(MemoryGraph("g", data), 1), Ask(0.3), 0, 5)
        for each in (model, registry.load(saved))
    )
    assert one == two
    assert registry.save("m", registry.load(saved)) == saved
    with pytest.raises(InvalidRequest, match="another name"):
        registry.save("m", random_sage([2, 2]))
