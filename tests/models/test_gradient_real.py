"""Trained models at the top hubs of public graphs. With -s it prints the table in
docs/reference/gradients.md.
"""

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.gradients import gradient
from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import train
from support.autograd import flat, full_gradient
from support.graphs import graph_data
from support.real_data import real_graph


@pytest.mark.parametrize("name", ["tolokers", pytest.param("github", marks=pytest.mark.slow)])
def test_the_top_hub_is_sampled_within_its_bound(publish, name):
    edges, features, labels = real_graph(name)
    data, hub = graph_data(*edges, features), np.bincount(edges.ravel()).argmax()
    graph, classes = publish(data), {str(node): str(label) for node, label in enumerate(labels)}
    model = train(lambda: graph, classes, Recipe(activation="tanh", hidden=32, steps=100)).model
    cotangent = model.head.weight[0] - model.head.weight[1]
    exact = gradient(graph, model, hub, cotangent, Ask(0))
    norm = np.linalg.norm(flat(exact))
    if name == "tolokers":  # github's 4,005 features would take autograd gigabytes
        assert np.linalg.norm(flat(exact) - full_gradient(model, data, hub, cotangent)) < 1e-6 * norm

    print(f"\n{name}: degree {np.count_nonzero(edges == hub)}, {exact.queries.total} queries when exact")
    for share in (0.1, 0.3, 1):
        answers = [gradient(graph, model, hub, cotangent, Ask(share * norm), seed) for seed in range(5)]
        errors = [np.linalg.norm(flat(answer) - flat(exact)) for answer in answers]
        spent = max(answer.queries.total for answer in answers)
        print(f"epsilon {share} of the norm: at most {spent} queries, error {max(errors) / norm:.4f}")
        for answer, error in zip(answers, errors, strict=True):
            assert error <= answer.error_bound + 1e-6 * norm and answer.error_bound <= share * norm
    assert not any(answer.exact for answer in answers) and spent < exact.queries.total / 2
