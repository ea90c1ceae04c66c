"""Training on a GPU makes the CPU's draws and learns the same model. It needs no service package."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import train
from constgnn_storage.memory import MemoryGraph
from support.sage import Sage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

RECIPE = Recipe(hidden=16, steps=100, batch=64, learning_rate=0.01)


@pytest.fixture(scope="module")
def graph():
    return MemoryGraph("hubs", hub_graph(2000, 10_000, 16))


@pytest.fixture(scope="module")
def labels(graph):
    return {str(node): str(row[0] > 0) for node, row in enumerate(graph.feature(np.arange(2000)))}


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize("supervised", [True, False])
def test_both_devices_learn_the_same(graph, labels, aggregator, supervised):
    # Each device has its own generator for dropout, and a kink would let rounding choose a gradient.
    recipe = replace(RECIPE, aggregator=aggregator, activation="tanh", dropout=0, steps=20)
    cpu, gpu = (
        train(lambda: graph, labels if supervised else None, recipe, name) for name in ("cpu", "cuda")
    )
    assert gpu.loss == pytest.approx(cpu.loss, rel=1e-3) and gpu.held_out == cpu.held_out
    wanted, found = (Estimator(graph, Network(each.model)).embed(list(labels), Ask(0)) for each in (cpu, gpu))
    np.testing.assert_allclose(found.values, wanted.values, atol=1e-2)


def test_dropout_and_the_weight_bound(graph, labels):
    trained = train(lambda: graph, labels, replace(RECIPE, max_norm=1.5), "cuda")
    assert trained.score > 0.85 > trained.baseline
    for layer in Sage.of(trained.model).plain:
        assert max(np.linalg.norm(matrix, 2) for matrix in (layer.root, layer.neighbor)) <= 1.5
