"""Training reads every store alike, and goes on through writes."""

from functools import partial

import numpy as np
import pytest

from constgnn_models.training.recipe import Recipe
from constgnn_models.training.trainer import train
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.writes import Changes
from support.communities import communities
from support.graphs import full_forward, mixed_graph

DATA, LABELS = communities(150)
RECIPE = Recipe(hidden=8, steps=8, batch=16, activation="tanh", validation=0.3, learning_rate=0.03)


@pytest.mark.parametrize(
    ("labels", "threshold"),
    [
        (LABELS, 32),
        pytest.param(LABELS, None, marks=pytest.mark.slow_on_neo4j),
        pytest.param(None, 32, marks=pytest.mark.slow_on_neo4j),
    ],
)
@pytest.mark.slow
def test_a_seed_gives_one_model_on_every_store(store, reference, name, labels, threshold):
    results = []
    for each in (store, reference):
        each.publish(name, DATA, mean_threshold=threshold)
        results.append(train(partial(each.open, name), labels, RECIPE))
    np.testing.assert_allclose(*(full_forward(result.model, DATA) for result in results), atol=1e-4)
    assert results[0].loss == pytest.approx(results[1].loss, rel=1e-4)


@pytest.mark.slow_on_neo4j
def test_labels_follow_their_nodes_through_removals(store, replica, name):
    """Each removal moves the last vertex, of another class, into the gap. Some land during a step's reads."""
    store.publish(name, DATA)
    leaving = [[str(node) for node in range(first, first + 10)] for first in range(70, -1, -10)]

    def open_then_write():
        graph = store.open(name)
        if started and leaving:
            replica.apply(name, Changes(remove_nodes=leaving.pop()))
        return graph

    started, recipe = [], Recipe(**vars(RECIPE) | {"steps": 40})
    trained = train(open_then_write, LABELS, recipe, progress=lambda *_: started.append(True))
    assert not leaving and 10 < trained.held_out < 45 and trained.score > 0.8


def test_a_graph_replaced_by_one_of_another_width_ends_the_training(store, name):
    store.publish(name, DATA)
    with pytest.raises(InvalidRequest, match="replaced or emptied during training"):
        train(
            partial(store.open, name),
            LABELS,
            RECIPE,
            progress=lambda *_: store.publish(name, mixed_graph(), replace=True),
        )
