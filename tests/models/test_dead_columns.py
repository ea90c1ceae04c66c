"""Training on features of which many barely vary, or lie far from zero."""

import numpy as np
import pytest
import torch

from constgnn import Local, Recipe
from support.pyg import data

NODES = 300
RANDOM = np.random.default_rng(0)
NOISE, EDGES = RANDOM.normal(size=(NODES, 6)), np.unique(RANDOM.integers(NODES, size=(2, 900)), axis=1)
LABELS = (NOISE[:, 0] > 0).astype(int)
QUICK = Recipe(steps=100, hidden=16, batch=32, learning_rate=0.01)
COLUMNS = {
    "half": NOISE * [1, 1, 1, 1e-8, 1e-19, 1e-30],
    "all but one": NOISE * [1, 1e-6, 1e-7, 1e-9, 1e-9, 1e-12],
    "huge and constant": NOISE * [1, 1, 0, 0, 0, 0] + [0, 0, 1e9, -3e12, 1e7, 5],
    "huge with jitter": NOISE * [1, 1e-4, 1e-4, 1e-7, 1e-7, 0] + [0, 1e3, -1e3, 1, 1, 0],
}


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path, device="cpu") as opened:
        yield opened


def assert_learnt(local, prefix="", **options):
    nodes = [f"{prefix}{node}" for node in range(NODES)]
    local.train(dict(zip(nodes, LABELS.tolist(), strict=True)), QUICK, **options)
    found = local.classify_many(nodes)
    assert np.mean([int(each.label) for each in found] == LABELS) > 0.9
    assert np.mean([each.label_certified for each in found]) > 0.95


@pytest.mark.parametrize("case", COLUMNS)
def test_columns_that_barely_vary_leave_the_model_sampled(local, case):
    local.load(EDGES, np.float32(COLUMNS[case]), directed=True)
    assert_learnt(local)
    assert local.plan().query_budget is not None and local.plan().rounding < 1e-3


@pytest.mark.parametrize("case", COLUMNS)
def test_columns_that_barely_vary_in_one_type(local, case):
    graph = data.HeteroData()
    graph["a"].x, graph["b"].x = torch.tensor(np.float32(COLUMNS[case])), torch.tensor(np.float32(NOISE))
    graph["b", "to", "a"].edge_index = torch.tensor(EDGES)
    local.load(graph)
    assert_learnt(local, "a:", index=True)


def test_the_column_that_matters_may_lie_far_from_zero(local):
    local.load(EDGES, np.float32(NOISE * [30, 1, 1, 1, 1, 1] + [1e7, 0, 0, 0, 0, 0]), directed=True)
    assert_learnt(local, index=True)
