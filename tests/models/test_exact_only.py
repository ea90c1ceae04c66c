"""Models with no bound: exact where that fits, and refused with the theorem where it does not."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.steps.linear import Linear
from constgnn_models.network import Network
from constgnn_models.registry import Registry
from constgnn_storage.errors import NotApproximable
from support.graphs import full_forward, mixed_graph
from support.sage import random_sage


def changed(model, **parts):
    return replace(model, plain=tuple(replace(layer, **parts) for layer in model.plain))


def projecting(depth):
    square = random_sage([5, 5], seed=3).plain[0]
    return changed(
        random_sage([5] * (depth + 1), aggregator="pool"), projection=Linear(square.root, square.bias)
    )


MODELS = {
    "pool": (random_sage([5, 6, 3], "tanh", "pool"), "Theorem 8"),
    "pool, projected": (projecting(3), "Theorem 8"),
    "GCN, one layer": (random_sage([5, 3], aggregator="symmetric"), "Theorem 9"),
    "GCN": (random_sage([5, 6, 6, 3], aggregator="symmetric"), "Theorem 9"),
    "normalised after": (changed(random_sage([5, 6, 3], aggregator="gcn"), normalize="after"), "Theorem 6"),
    "normalised before": (
        changed(random_sage([5, 6, 3], "tanh"), normalize="before"),
        "no .* bound is known",
    ),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_any_epsilon_gets_the_exact_answer(publish, monkeypatch, tmp_path, name, directed):
    data, registry = mixed_graph(directed), Registry(tmp_path / "models")
    model = registry.load(registry.save("m", MODELS[name][0]))
    graph = publish(data, mean_threshold=32 if directed else None)
    monkeypatch.setattr(graph, "block_bytes", 1)  # lists then span several blocks
    estimator, nodes = Estimator(graph, Network(model)), data.ids.to_pylist()
    answers = estimator.embed(nodes, Ask(5.0))
    np.testing.assert_allclose(answers.values, full_forward(MODELS[name][0], data), atol=1e-5)
    assert answers.exact.all() and not answers.bounds.any() and set(answers.budgets) == {None}
    assert estimator.embed(["1"])[0].queries == answers[1].queries


@pytest.mark.parametrize("best_effort", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_past_max_queries_the_refusal_names_the_theorem(publish, name, best_effort):
    (model, reason), data = MODELS[name], mixed_graph(True)
    estimator = Estimator(publish(data), Network(model))
    cost = estimator.embed(["0"])[0].queries.total
    assert estimator.embed(["0"], Ask(max_queries=cost))[0].exact
    ask = Ask(1.0, max_queries=cost - 1, best_effort=best_effort)
    for nodes in (["0"], ["0", "399"]):
        answers = estimator.embed(nodes, ask)
        with pytest.raises(NotApproximable, match=reason):
            answers[0]
        assert answers.counts[0].sum() < cost
    np.testing.assert_allclose(answers[1].value, full_forward(model, data)[399], atol=1e-5)
