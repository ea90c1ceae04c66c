"""Whatever overlaps an import, the version that is served keeps its index."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

from constgnn import Local
from constgnn.operations.saving import save_model
from constgnn_models.synthetic import random_sage
from support.pyg import nn

RANDOM = np.random.default_rng(0)
EDGES, X = np.stack([np.arange(49), np.arange(1, 50)]), RANDOM.normal(size=(50, 4))
SLOW = {
    "import": lambda gnn, hold: save_model(
        gnn._engine, "default", random_sage([4, 4, 4]), "default", None, hold
    ),
    "index": lambda gnn, hold: gnn.index(progress=hold),
    "replace": lambda gnn, hold: gnn.load(EDGES, X, directed=True, replace=True, progress=hold),
}


@pytest.mark.parametrize("first", SLOW)
def test_an_import_that_starts_during_a_build_ends_with_the_only_index(home, first):
    torch.manual_seed(0)
    with Local(home, device="cpu") as gnn, Local(home, device="cpu") as other, ThreadPoolExecutor(1) as pool:
        gnn.load(EDGES, X, directed=True)
        gnn.import_module(nn.GraphSAGE(4, 4, 2), index=True)
        second, model = [], random_sage([4, 4, 4], seed=1)

        def hold(stage, done, total):
            if stage.startswith("Indexing") and not second:
                second.append(pool.submit(save_model, other._engine, "default", model, "default", None))
                wait(second, timeout=0.3)  # time enough to overtake, were it not made to wait

        SLOW[first](gnn, hold)
        version = second[0].result()[0].version
        assert [each.model_version for each in gnn.graphs()["default"].indexes] == [version]
        assert (answer := gnn.embed(0)).indexed and answer.model_version == version
