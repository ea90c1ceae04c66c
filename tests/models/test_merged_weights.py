"""A sampled model keeps the digits of the weights that its import merges, and stays sampled where it can."""

import copy

import numpy as np
import pytest
import torch

from constgnn import Local
from support.pyg import nn

NODES = 40
RANDOM = np.random.default_rng(0)
EDGES = torch.tensor(np.unique(RANDOM.integers(NODES, size=(2, 160)), axis=1))


@pytest.fixture
def local(tmp_path):
    torch.manual_seed(0)
    with Local(tmp_path, device="cpu") as opened:
        yield opened


def assert_within(answers, module, x, epsilon):
    wanted = copy.deepcopy(module).eval().double()(x.double(), EDGES).detach().numpy()
    assert np.linalg.norm(answers.matrix - wanted, axis=1).max() <= epsilon


@pytest.mark.parametrize("indexed", [False, True])
def test_an_encoder_that_takes_differences_of_huge_features(local, indexed):
    encoder, x = torch.nn.Linear(3, 2), torch.randn(NODES, 3)
    encoder.weight.data = torch.tensor([[1.0, 0, -1], [0, 1, -1]])
    module = nn.Sequential("x, edge_index", [(encoder, "x -> x"), (nn.SAGEConv(2, 8), "x, edge_index -> x")])
    local.load(EDGES, x, directed=True)
    local.set_radius_limit("default", 1e8)
    local.import_module(module, head="values", index=indexed)
    x[:9] += 1e7
    local.change(upsert_nodes=dict(enumerate(x[:9])))
    for epsilon in (0, 0.1):
        assert_within(local.embed_many(range(NODES), epsilon=epsilon), module, x, 1e-5)


def test_a_folded_batch_normalisation_is_kept_in_float64_and_has_its_gradient(local, tmp_path):
    module, x = nn.GraphSAGE(3, 8, 2, norm="batch_norm"), torch.randn(NODES, 3)
    module(x, EDGES)
    local.load(EDGES, x, directed=True)
    local.import_module(module.eval())
    (file,) = tmp_path.rglob("*.safetensors")
    assert b'"F64"' in file.read_bytes()
    assert_within(local.embed_many(range(NODES), epsilon=0), module, x, 1e-5)
    module.zero_grad()
    module(x, EDGES)[1].sum().backward()
    found = local.gradient(1, np.ones(8), epsilon=0.01).layers[1].neighbor
    np.testing.assert_allclose(found, module.convs[1].lin_l.weight.grad, atol=1e-5)


@pytest.mark.slow
def test_three_layers_on_wide_features_keep_the_sampled_index(local):
    """As training leaves it, the first matrix is near rank one, and its norm is far above its columns'."""
    module, x = nn.GraphSAGE(4096, 16, 3), (torch.rand(NODES, 4096) < 0.01).float()
    for lin in (module.convs[0].lin_l, module.convs[0].lin_r):
        lin.weight.data = torch.outer(torch.randn(16), torch.randn(4096))
    local.load(EDGES, x, directed=True)
    local.import_module(module, head="values")
    answers = local.embed_many(range(NODES), epsilon=(tolerance := local.index().tolerance))
    assert {answer.query_budget for answer in answers} == {1}
    assert_within(answers, module, x, tolerance / 16)


def test_a_tolerance_near_the_rounding_still_answers_from_one_row(local):
    module, x = nn.GraphSAGE(2, 8, 2), torch.randn(NODES, 2) + 1e3
    for lin in (module.convs[0].lin_l, module.convs[0].lin_r):
        lin.weight.data[:, 1] = -lin.weight.data[:, 0]
    local.load(EDGES, x, directed=True)
    local.import_module(module, head="values")
    local.index(tolerance=1e-3)
    answers = local.embed_many(range(NODES), epsilon=1e-3)
    assert {answer.queries.total for answer in answers} == {1}
    assert_within(answers, module, x, 1e-3)
