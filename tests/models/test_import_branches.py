"""Python code that looks at its input's values or size may do anything on a live graph."""

import math

import numpy as np
import pytest
import torch

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.importers import from_module
from constgnn_models.network import Network
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.memory import MemoryGraph
from support.graphs import mixed_graph
from support.pyg import embeddings, nn, utils

GRAPH = mixed_graph(directed=True, nodes=120)


def imported(forward):
    torch.manual_seed(0)
    return from_module(conv := nn.SAGEConv(5, 64), forward=forward).model, conv


@pytest.mark.parametrize(
    "test",
    [
        lambda x, e: x.max() > 100,
        lambda x, e: x.max().item() > 100,
        lambda x, e: float(x.max()) > 100,
        lambda x, e: max(x[:, 0].tolist()) > 100,
        lambda x, e: x.numpy().max() > 100,
        lambda x, e: np.asarray(x).max() > 100,
        lambda x, e: torch.equal(x, x.round()),
        lambda x, e: len(x[x > 100]),
        lambda x, e: x.size(0) > 1000,
        lambda x, e: x.shape[0] == 2708,
        lambda x, e: x.shape == (2708, 5),
        lambda x, e: len(x) < 10,
        lambda x, e: 1e-6 * len(e[0]) > 1,
        lambda x, e: math.log(x.numel()) > 20,
        lambda x, e: np.log10(len(x)) > 6,
        lambda x, e: range(e.size(1) // 10**6),
        lambda x, e: e.max() > 1000,
        lambda x, e: x.size(0) > 10 and x.min() >= 0,
        lambda x, e: utils.is_undirected(e),
    ],
)
def test_a_branch_that_no_probe_takes_is_refused(test):
    with pytest.raises(InvalidRequest, match=r"the (values of its input|size of the graph)"):
        imported(lambda conv, x, e: conv(x / 255 if test(x, e) else x, e))


@pytest.mark.parametrize(
    "forward",
    [
        lambda conv, data: conv(data.x * (2 if data.num_nodes > 1000 else 1), data.edge_index),
        lambda conv, data: conv(data.x * (2 if data.num_edges > 10**6 else 1), data.edge_index),
        lambda conv, x, e: conv(x * max(1, x.size(0) / 1000), e),
        lambda conv, x, e: conv(x * (1 + len(x) // 1000), e),
        lambda conv, x, e: conv(x / e.max().clamp(min=1000), e),
    ],
)
def test_a_size_that_is_used_as_a_number_is_refused(forward):
    with pytest.raises(InvalidRequest, match="size of the graph"):
        imported(forward)


def checked(conv, x, e):
    assert e.min() >= 0
    assert x.size(0) > 0
    if x.isnan().any() or e.max() >= len(x):
        raise ValueError(f"bad input of {len(x):,} nodes")
    if x.size(0) > 10**6:
        conv.note = f"large: {x.shape}, {x.norm().item():.2f}"
    return conv(x, e)


@pytest.mark.parametrize(
    "forward",
    [
        checked,
        lambda conv, x, e: conv(
            x + torch.zeros(n := x.size(0), 5) + torch.full((n, 5), 0.0).expand(n, -1), e
        ),
        lambda conv, x, e: conv(x.view(x.size(0), -1), e).reshape(len(x), -1),
        lambda conv, x, e: conv(x.view(*x.shape[:-1], -1), e).view((x.shape[0], 64)),
        lambda conv, x, e: conv(torch.zeros(x.shape) + x.view(x.size()) + x.new_zeros(len(x), 5), e),
        lambda conv, x, e: conv((x, x), e, size=(x.size(0), len(x))),
        lambda conv, x, e: h if (h := conv(x, e)).size(-1) == 64 and h.size(0) == len(x) else -h,
        lambda conv, x, e: conv(x, utils.coalesce(e, num_nodes=x.size(0))),
    ],
)
def test_checks_and_shapes_that_change_nothing_import(forward):
    model, conv = imported(forward)
    found = Estimator(MemoryGraph("g", GRAPH), Network(model)).embed(GRAPH.ids.to_pylist(), Ask(0))
    np.testing.assert_allclose(found.values, embeddings(conv, GRAPH), atol=1e-4)
    assert "len" not in globals()


@pytest.mark.parametrize(
    "function", [torch.min, torch.minimum, lambda *both: torch.stack(both).min(dim=0).values]
)
def test_a_minimum_of_branches_imports(function):
    model, conv = imported(lambda conv, x, e: function(conv(x, e), conv(-x, e)))
    found = Estimator(MemoryGraph("g", GRAPH), Network(model)).embed(GRAPH.ids.to_pylist(), Ask(0))
    plus, middle = embeddings(conv, GRAPH), conv.lin_l.bias.detach().numpy()
    np.testing.assert_allclose(found.values, np.minimum(plus, 2 * middle - plus), atol=1e-4)


@pytest.mark.parametrize("name", ["fmax", "atan2", "pow", "hypot", "lerp"])
def test_any_other_function_of_two_vectors_is_refused_by_name(name):
    more = [0.5] * (name == "lerp")
    with pytest.raises(InvalidRequest, match=f"cannot reproduce `{name}`"):
        imported(lambda conv, x, e: getattr(torch, name)(h := conv(x, e), h, *more))
