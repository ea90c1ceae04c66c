"""Indexes for tests: building one straight on a store, and holding its answers to a plain forward pass."""

import numpy as np

from constgnn.operations.engine import estimator_on
from constgnn_models.answers import Ask
from constgnn_models.codec import encode
from constgnn_models.indexer import ModelIndexer
from constgnn_models.network import Network
from constgnn_models.registry import ModelId
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.indexing import Order
from support.graphs import full_forward

ROUNDING = 2e-5


def indexing(store):
    store.indexer = ModelIndexer()
    return store


def embedded(folder):
    return indexing(EmbeddedStore(folder))


def build(store, name, model, tolerance, **options):
    return store.add_index(name, Order("model", encode(model), tolerance), **options).indexes[-1]


def estimator(store, name, model):
    """Through the graph's newest index."""
    graph = store.open(name)
    index = graph.info.indexes[-1]
    return estimator_on(graph, Network(model), ModelId(index.model, index.model_version))


def excess(answers, truth):
    """Each answer's error, beyond rounding."""
    norms = np.linalg.norm(truth, axis=1)
    return np.linalg.norm(answers.values - truth, axis=1) - ROUNDING * np.maximum(norms, norms.mean())


def row_errors(store, name, model, plain):
    """Of every node's answer from one row, against the `PlainGraph`. Each must be within its bound."""
    data, indexed = plain.data(), estimator(store, name, model)
    answers = indexed.embed(data.ids.to_pylist(), Ask(indexed.index.tolerance or 1))
    assert not answers.errors and (answers.counts.sum(axis=1) == 1).all()
    errors = (
        np.linalg.norm(answers.values - full_forward(model, data), axis=1) if len(answers) else np.zeros(0)
    )
    assert (errors <= answers.bounds + ROUNDING).all()
    return errors
