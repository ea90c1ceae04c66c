"""`/embed` gives a module's own output, unless something says that the module ends in a head."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from constgnn import Local
from support.graphs import mixed_graph
from support.pyg import embeddings, nn

DATA = mixed_graph()
NODES = range(len(DATA.ids))
pytestmark = pytest.mark.filterwarnings("ignore:.*(duplicate edges|one way only)")


@pytest.fixture
def gnn(home):
    torch.manual_seed(0)
    with Local(home, device="cpu") as opened:
        opened.load(np.stack([DATA.sources, DATA.targets]), DATA.features, duplicates="merge")
        yield opened


def probabilities(gnn, **options):
    return np.array([list(each.probabilities.values()) for each in gnn.classify_many(NODES, **options)])


@pytest.mark.parametrize("outputs", [1, 3, 12])
@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize(("kind", "jk"), [(nn.GraphSAGE, "last"), (nn.GCN, "max")])
def test_the_output_is_embedded_and_classified(gnn, kind, jk, sigmoid, outputs):
    z = embeddings(module := kind(5, 8, 2, outputs, jk=jk), DATA)
    gnn.import_module(module, forward=lambda m, x, e: m(x, e).sigmoid() if sigmoid else m(x, e))
    np.testing.assert_allclose(gnn.embed_many(NODES, epsilon=0).matrix, expit(z) if sigmoid else z, atol=1e-5)
    expected = expit(np.hstack([-z, z])) if outputs == 1 else expit(z) if sigmoid else softmax(z, axis=1)
    np.testing.assert_allclose(probabilities(gnn, epsilon=0), expected, atol=1e-5)
    line = float(np.median(expected[:, 1]))
    answers = gnn.classify_many(NODES, label=1, threshold=line, epsilon=0.001)
    sure = np.array([each.above_certified for each in answers])
    assert sure.mean() > 0.5
    assert (np.array([each.above for each in answers]) == (expected[:, 1] > line))[sure].all()


def test_a_state_dict_is_cut_only_where_a_flag_says_so(gnn):
    z = embeddings(module := nn.GraphSAGE(5, 8, 2, 3, jk="last"), DATA)
    flags = {"source": "pyg", "aggregator": "mean", "activation": "relu", "final_activation": "relu"}
    whole = gnn.import_state_dict(module.state_dict(), **flags, expected=z)
    np.testing.assert_allclose(gnn.embed_many(NODES, epsilon=0).matrix, z, atol=1e-5)
    assert whole.version == gnn.import_module(module).version
    gnn.import_state_dict(module.state_dict(), **flags, classes=["a", "b", "c"])
    assert len(gnn.embed(0).embedding) == 8
    np.testing.assert_allclose(probabilities(gnn, epsilon=0), softmax(z, axis=1), atol=1e-5)


@pytest.mark.parametrize("outputs", [3, 12])
def test_a_mean_that_ends_in_a_linear_layer_is_sampled_within_its_bound(gnn, outputs):
    leaves = np.arange(1, 20_000)
    gnn.load(np.stack([0 * leaves, leaves]), np.random.default_rng(0).random((20_000, 5)), replace=True)
    gnn.import_module(nn.GraphSAGE(5, 8, 2, outputs, jk="last"))
    exact = gnn.embed(0, epsilon=0)
    for seed in range(10):
        found = gnn.embed(0, epsilon=0.1, seed=seed)
        assert not found.exact and found.queries.total < exact.queries.total / 2
        assert np.linalg.norm(found.embedding - exact.embedding) <= found.error_bound <= 0.1


@pytest.mark.parametrize("outputs", [3, 12])
def test_a_mean_that_ends_in_a_linear_layer_reads_one_row_or_samples_residuals(gnn, outputs):
    leaves, random = np.arange(1, 5000), np.random.default_rng(0)
    gnn.load(np.stack([0 * leaves, leaves]), random.random((5000, 5)), replace=True)
    gnn.import_module(nn.GraphSAGE(5, 8, 2, outputs, jk="last"))
    gnn.index(tolerance=0.05)
    gnn.change(upsert_nodes=dict(enumerate(random.random((50, 5)), 1)))
    exact = gnn.embed(0, epsilon=0)
    for epsilon, most in (0.06, 1), (0.03, exact.queries.total / 2):
        found = gnn.embed(0, epsilon=epsilon)
        assert found.indexed and found.queries.total <= min(most, found.query_budget)
        assert np.linalg.norm(found.embedding - exact.embedding) <= found.error_bound <= epsilon
