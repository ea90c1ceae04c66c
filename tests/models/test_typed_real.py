"""Public graphs with types or weights, against PyG. `pytest -s` prints the figures."""

import numpy as np
import pytest
import torch

from constgnn import Local
from support import typed
from support.pyg import nn
from support.real_data import real_path
from support.typed import RATES, excess

pytestmark = pytest.mark.slow


@pytest.fixture
def local(tmp_path):
    with Local(tmp_path) as opened:
        yield opened


def held_back(graph, keys):
    """The graph without one edge in eleven, and those edges as a batch lists them."""
    early, late, random = graph.clone(), [], np.random.default_rng(0)
    for key in keys:
        later = torch.tensor(random.random((edges := graph[key].edge_index).shape[1]) < 1 / 11)
        early[key].edge_index = edges[:, ~later]
        late += [(f"{key[0]}:{a}", f"{key[2]}:{b}") for a, b in edges[:, later].T.tolist()]
    return typed.with_reverses(early, *keys), [late[at] for at in random.permutation(len(late))]


def assert_equals_pyg(local, truth):
    """Exactly, from one row, and at the tolerance."""
    tolerance = local.graphs()["default"].indexes[0].tolerance
    for epsilon in (0, tolerance, 1e30):
        answers, over = excess(local, truth, epsilon, batch_size=30_000)
        assert over <= 0 and answers.error_bounds.max() <= epsilon
    assert all(each.queries.total == 1 for each in answers)
    print(f"{np.mean(answers.error_bounds <= tolerance):.2%} of rows meet the tolerance")


def assert_top_tens(local, graph, z):
    scores, certified = (z["user"].double() @ z["movie"].double().T).numpy(), 0
    scores[tuple(graph[RATES].edge_index)] = -np.inf
    for user, row in enumerate(scores):
        reply = local.score(f"user:{user}", target_type="movie", top=10, exclude_neighbors=True)
        movies = [int(each.node.removeprefix("movie:")) for each in reply.results]
        assert all(
            abs(each.score - row[at]) <= each.error_bound
            for each, at in zip(reply.results, movies, strict=True)
        )
        assert not reply.top_certified or set(movies) == set(np.argsort(-row)[:10])
        certified += reply.top_certified
    print(f"{certified} of {len(scores)} top tens are certified")
    assert certified >= 0.9 * len(scores)


def test_movielens_with_learned_ids_and_live_ratings(local):
    whole = typed.movielens()
    graph, late = held_back(whole, [RATES])
    module = typed.recommender(graph, steps=60).requires_grad_(False)
    local.load(graph)
    local.import_module(module, index=True)
    assert_equals_pyg(local, z := module.embed(graph))
    assert_top_tens(local, graph, z)

    before = local.embed(user := late[0][0], epsilon=0.5)
    local.change(add_edges=late[:1])
    after = local.embed(user, epsilon=0.5)
    assert after.degree == before.degree + 1 and not np.array_equal(after.embedding, before.embedding)
    for start in range(1, len(late), 100):
        local.change(add_edges=late[start : start + 100])
    assert_equals_pyg(local, z := module.embed(whole))
    assert_top_tens(local, whole, z)


def test_dblp_with_to_hetero(local):
    whole = typed.dblp()
    graph, late = held_back(whole, [key for key in whole.edge_types if key[1] == "to"])
    module = typed.dblp_classifier(graph)
    local.load(graph)
    local.import_module(module, index=True)
    assert_equals_pyg(local, module(graph.x_dict, graph.edge_index_dict))
    for start in range(0, len(late), 1000):
        local.change(add_edges=late[start : start + 1000])
    assert_equals_pyg(local, module(whole.x_dict, whole.edge_index_dict))


class Signed(typed.TwoLayers):
    def forward(self, x, edge_index, edge_weight):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


@pytest.mark.parametrize("aggregation", ["add", "mean"])
def test_bitcoin_otc_with_signed_weights(local, aggregation):
    torch.manual_seed(0)
    table = np.loadtxt(path := real_path("typed/bitcoin_otc/ratings.csv"), delimiter=",")
    edges, weights = torch.tensor(table[:, :2].T).long(), torch.tensor(table[:, 2]).float()
    x, module = torch.randn(edges.max() + 1, 8), Signed(*(nn.GraphConv(8, 8, aggregation) for _ in range(2)))
    local.load(path, x, directed=True, source_column=1, target_column=2, weight_column=3)
    local.import_module(module, index=True)
    truth = module(x, edges, weights).detach().numpy()
    norms = np.linalg.norm(truth, axis=1)
    for epsilon in (0, 1e30):
        errors = np.linalg.norm(local.embed_many(range(len(x)), epsilon=epsilon).matrix - truth, axis=1)
        assert weights.min() == -10 and (errors <= 1e-5 * np.maximum(norms, norms.mean())).all()
