"""A GPU gives the CPU's answers: the same draws, and values equal up to rounding."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_storage.memory import MemoryGraph
from support.sage import random_sage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def graph():
    return MemoryGraph("hubs", hub_graph(20_000, 100_000, 16))


@pytest.mark.parametrize("normalize", ["none", "before"])
@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool", "symmetric"])
def test_embeddings(graph, aggregator, normalize):
    model = random_sage([16, 64, 32], aggregator=aggregator)
    model = replace(model, plain=(model.plain[0], replace(model.plain[1], normalize=normalize)))
    nodes = [str(node) for node in range(0, 20_000, 100)]
    cpu, gpu = (Estimator(graph, Network(model, name)).embed(nodes, Ask(0.5)) for name in ("cpu", "cuda"))
    assert (cpu.counts == gpu.counts).all() and not gpu.errors
    np.testing.assert_allclose(gpu.values, cpu.values, atol=1e-5)
    np.testing.assert_allclose(gpu.bounds, cpu.bounds, rtol=1e-4)
