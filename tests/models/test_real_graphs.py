"""Models trained in PyG on public graphs: exact answers equal PyG's, and sampled ones keep their bound."""

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.importers import from_state_dict
from constgnn_models.network import Network
from support.graphs import adjacency_matrix, graph_data
from support.pyg import nn, utils
from support.real_data import real_graph


def train(edges, features, labels):
    """A few epochs on the subgraph of the first 3,000 nodes, which is quick even with 4,005 features."""
    torch.manual_seed(0)
    module = nn.GraphSAGE(features.shape[1], 32, 2, int(labels.max()) + 1)
    inputs = (
        torch.tensor(features[:3000]),
        utils.to_undirected(torch.tensor(edges[:, edges.max(axis=0) < 3000])),
    )
    optimiser, losses = torch.optim.Adam(module.parameters(), 0.005, weight_decay=5e-3), []
    for _ in range(25):
        optimiser.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(module(*inputs), torch.tensor(labels[:3000])))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.9 * losses[0]
    return module


def full_graph_forward(module, data):
    """Through a sparse matrix, since one message an edge would take 9 GB on github."""
    matrix = adjacency_matrix(data)
    parts = torch.tensor(matrix.indptr), torch.tensor(matrix.indices), torch.tensor(matrix.data).float()
    with torch.no_grad():
        adjacency = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=True)
        return module.eval()(torch.tensor(data.features), adjacency).numpy()


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("name", ["tolokers", pytest.param("github", marks=pytest.mark.slow), "amazon_photo"])
def test_real_graph(publish, name):
    edges, features, labels = real_graph(name)
    module, data = train(edges, features, labels), graph_data(*edges, features)
    expected = full_graph_forward(module, data)
    norm = np.sqrt((expected**2).sum(axis=1).mean())
    network = Network(from_state_dict(module.state_dict(), "pyg", "mean", "relu")[0])
    means, plain = (Estimator(publish(data, mean_threshold=t), network) for t in (32, None))

    def errors(estimator, vertices, ask):
        answers = estimator.embed(list(map(str, vertices)), ask, range(len(vertices)))
        return answers, np.linalg.norm(answers.values - expected[vertices], axis=1)

    every = np.arange(len(features))
    by_degree = np.argsort(means.graph.degree(every))
    worst = (
        max(errors(means, every, Ask(0))[1].max(), errors(plain, by_degree[::100], Ask(0))[1].max()) / norm
    )
    print(f"{name}: exact answers are within {worst:.1e} of the typical norm")
    assert worst < 1e-4

    for estimator in (means, plain):
        sampled = 0
        for share in (0.1, 0.3, 1, 3):
            answers, found = errors(
                estimator, np.append(by_degree[-5:], by_degree[::1000]), Ask(share * norm)
            )
            assert (found <= answers.bounds + 1e-4 * norm).all() and answers.bounds.max() <= share * norm
            sampled += (~answers.exact).sum()
            if not answers.exact.all():
                ratio = (found[~answers.exact] / answers.bounds[~answers.exact]).max()
                print(f"  epsilon {share:.0%}: {(~answers.exact).sum()} sampled, error/bound {ratio:.1%}")
        assert sampled >= 5
