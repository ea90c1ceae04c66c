"""Imported models without an index: sampled where the proof covers them, and otherwise exact or refused."""

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask, reach
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import decode, encode
from constgnn_models.gradients import gradient
from constgnn_models.importers import from_module
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import InvalidRequest, NotApproximable
from constgnn_storage.memory import MemoryGraph
from support.architectures import ARCHITECTURES, Blocks, plain, shaken, stack
from support.graphs import adjacency_matrix, graph_data, mixed_graph
from support.pyg import embeddings, nn

DATA = mixed_graph(directed=True)
IDS = DATA.ids.to_pylist()


def served(module, graph, **options):
    return Estimator(graph, Network(decode("it", encode(from_module(module, **options).model))))


def with_encoder(activation):
    convs = stack(nn.SAGEConv, 8, 8, 2)
    return Blocks(convs, plain(activation), torch.nn.Linear(4, 8), torch.nn.Identity())


@pytest.mark.parametrize("threshold", [None, 32])
@pytest.mark.parametrize("activation", [torch.nn.LeakyReLU(0.2), torch.nn.ELU()], ids=["leaky", "elu"])
def test_a_linear_encoder_and_rising_activations_are_sampled_within_the_bound(publish, activation, threshold):
    torch.manual_seed(0)
    module, hubs = with_encoder(activation), hub_graph(30_000, 150_000, 4)
    data = graph_data(hubs.sources, hubs.targets, np.vstack([hubs.features, hubs.features[:1]]))
    estimator, truth = served(module, publish(data, mean_threshold=threshold)), embeddings(module, data)
    answers = estimator.embed(["0"] * 20 + ["30000"], Ask(0.1), range(21))
    errors = np.linalg.norm(answers.values - truth[[0] * 20 + [-1]], axis=1)
    assert not answers.exact[:20].any() and (errors[:20] <= answers.bounds[:20]).all()
    assert (answers.counts.sum(axis=1) <= answers.budgets[0]).all()
    assert (
        answers.degrees[-1] == 0 and errors[-1] < 1e-6
    )  # it gets none of the encoder's bias through the mean


@pytest.mark.parametrize(
    "make", [lambda: with_encoder(torch.nn.GELU()), lambda: with_encoder(torch.nn.LeakyReLU(-0.5))]
)
def test_an_activation_that_does_not_rise_is_never_sampled(make):
    estimator = served(make(), MemoryGraph("g", hub_graph(3000, 15_000, 4)))
    assert estimator.embed(["0"], Ask(100))[0].exact
    with pytest.raises(NotApproximable, match=r"(rising activation|activation that falls)\. An index would"):
        estimator.embed(["0"], Ask(100, max_queries=1000))[0]


@pytest.mark.parametrize("most_held", [reach._MOST_HELD, 50])
def test_each_answer_of_a_batch_pays_for_its_own_neighbourhood(monkeypatch, most_held):
    monkeypatch.setattr(reach, "_MOST_HELD", most_held)
    estimator = served(module := shaken(nn.GAT, 5, 8, 2), MemoryGraph("g", DATA))
    linked = adjacency_matrix(DATA).toarray() > 0
    near = linked | np.eye(len(IDS), dtype=bool)
    costs = near.sum(axis=1) + near @ linked.sum(axis=1) + (near @ near).sum(axis=1)
    cap = int(np.median(costs))
    answers = estimator.embed([*IDS, "nobody"], Ask(0, max_queries=cap))
    fits = np.flatnonzero(costs <= cap)
    assert (
        answers.errors.keys() == {*np.flatnonzero(costs > cap), len(IDS)}
        and answers.counts.sum(axis=1).max() <= cap
    )
    assert np.array_equal(answers.counts.sum(axis=1)[fits], costs[fits])
    np.testing.assert_allclose(answers.values[fits], embeddings(module, DATA)[fits], atol=1e-5)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.slow
def test_the_estimate_of_rounding_covers_the_distance_to_float64(name):
    estimator = served(
        module := shaken(ARCHITECTURES[name], 5, 8, 3, 3), MemoryGraph("g", DATA), head="values"
    )
    answers, edges = (
        estimator.embed(IDS, Ask(0)),
        torch.tensor(np.array(adjacency_matrix(DATA).nonzero()[::-1])).long(),
    )
    with torch.no_grad():
        truth = module.double()(torch.tensor(DATA.features).double(), edges).numpy()
    rounding = estimator.rounding(answers)
    assert (np.linalg.norm(answers.values - truth, axis=1) <= rounding).all()
    assert np.median(rounding / np.linalg.norm(truth, axis=1)) < 1e-3


def test_a_neighbour_whose_normalised_vector_nearly_cancels_is_not_turned_by_rounding():
    """Node 1's mean nearly equals its own vector. Node 0 hears only node 1, and node 5 only a clear one."""

    def block(m, layer, x, edges):
        return torch.nn.functional.silu(m.convs[layer](x, edges))

    convs = [nn.SAGEConv(2, 2, normalize=True, bias=False), nn.SAGEConv(2, 2, bias=False)]
    for weight, scale in zip((w for conv in convs for w in conv.parameters()), (1, -1, 1, 0), strict=True):
        weight.data = scale * torch.eye(2)
    ulp = 2.0**-23
    features = [[0, 1], [1, 0], [1, ulp / 8], [1, ulp / 8], [1 + ulp, ulp / 8], [0, 1]]
    graph = MemoryGraph("g", graph_data([1, 2, 3, 4, 2], [0, 1, 1, 1, 5], features, directed=True))
    estimator = served(Blocks(convs, block, head=torch.nn.Identity()), graph, classes=["a", "b"])
    answers = estimator.embed(["0", "5"], Ask(0))
    verdicts = Head.of(estimator.network.model).classify(
        answers.values, answers.bounds, estimator.rounding(answers)
    )
    assert verdicts.certified.tolist() == [True, True]
    turned = torch.nn.functional.silu(torch.tensor([8.0, 3.0]) / 73**0.5)
    np.testing.assert_allclose(answers.values[0], torch.nn.functional.silu(turned), atol=1e-6)


def test_gradients_say_that_they_do_not_cover_the_new_steps():
    with pytest.raises(InvalidRequest, match="gradients are for a plain GraphSAGE or GCN"):
        gradient(MemoryGraph("g", DATA), from_module(nn.GAT(5, 4, 2)).model, "0", np.ones(4))
