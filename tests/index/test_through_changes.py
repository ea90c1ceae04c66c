"""Every kind of model, through an index and through changes, is within its bounds of a plain forward pass."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import decode, encode
from constgnn_models.importers import from_module
from constgnn_models.index import allowances
from constgnn_models.network import Network
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.indexing import Order
from support.architectures import ARCHITECTURES, shaken
from support.graphs import full_forward, mixed_graph
from support.indexes import excess
from support.plain_graph import PlainGraph
from support.pyg import embeddings
from support.sage import random_sage

ALSO_AT_0 = ("`GCN()`", '`GIN(norm="batch_norm")`', "`GAT(heads=4)`")


def through_changes(store, model, forward, tolerances, directed=False, seed=0):
    """One graph has an index for each tolerance. Returns each one's last rows, and the truth."""
    store.publish("g", data := mixed_graph(directed, nodes=120), seed=1)
    network, plain, random = (
        Network(decode("it", encode(model))),
        PlainGraph(data),
        np.random.default_rng(seed),
    )
    for number, tolerance in enumerate(tolerances):
        store.add_index("g", Order(f"model{number}", encode(model), tolerance))
    for _ in range(6):
        plain.apply(changes := plain.random_changes(random))
        store.apply("g", changes)
        graph, ids, truth = store.open("g"), (data := plain.data()).ids.to_pylist(), forward(data)
        estimators = [Estimator(graph, network, index) for index in graph.info.indexes]
        found = [each.embed(ids, Ask(1e30)) for each in estimators]
        for rows, tolerance in zip(found, tolerances, strict=True):
            assert (rows.counts.sum(axis=1) == 1).all() and (excess(rows, truth) <= rows.bounds).all()
            assert tolerance or rows.exact.all()
    for estimator, tolerance in zip(estimators, tolerances, strict=True):
        for epsilon in (tolerance / 3, tolerance / 100, 0) if tolerance else ():
            answers = estimator.embed(ids, Ask(epsilon))
            assert (excess(answers, truth) <= answers.bounds).all() and (answers.bounds <= epsilon).all()
            assert epsilon or (answers.exact.all() and not answers.indexed.any())
        if not tolerance:
            epsilon = 0.05 if estimator.sampler else 1e-9  # only a shared bound must leave room for rounding
            assert (estimator.embed(ids, Ask(epsilon)).counts.sum(axis=1) == 1).all()
    assert not check_graph(store, "g").findings
    return found, truth


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
@pytest.mark.parametrize(
    ("widths", "activation"),
    [([5, 3], "relu"), ([5, 7, 4], "relu"), ([5, 6, 1, 3], "tanh"), ([5, 4, 4, 4, 2], "sigmoid")],
)
def test_plain_means_keep_every_row_within_the_tolerance(store, directed, aggregator, widths, activation):
    model = random_sage(widths, activation, aggregator)
    (_, rows), truth = through_changes(store, model, partial(full_forward, model), [0, 0.05], directed)
    assert (rows.bounds <= 0.05).all()
    assert rows.exact.all() == (excess(rows, truth) <= 0).all() == (len(widths) == 2)


@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.slow
def test_every_architecture_stays_within_its_bounds_of_pyg(store, monkeypatch, name, layers):
    monkeypatch.setattr(allowances, "ALWAYS_PUBLISHES", 3)  # so that most nodes of a small graph may drift
    module, directed = shaken(ARCHITECTURES[name], 5, 8, layers, 3), layers == 3
    norm = np.linalg.norm(embeddings(module, mixed_graph(directed, nodes=120)), axis=1).mean()
    model, tolerances = from_module(module, head="values").model, [norm, 0][: 1 + (name in ALSO_AT_0)]
    through_changes(store, model, partial(embeddings, module), tolerances, directed, seed=layers)


@pytest.mark.parametrize(
    ("aggregator", "normalize"), [("pool", "none"), ("symmetric", "none"), ("mean", "before")]
)
def test_a_state_dict_that_cannot_be_sampled_can_be_indexed(store, aggregator, normalize):
    model = random_sage([5, 6, 3], aggregator=aggregator)
    model = replace(model, plain=(replace(model.plain[0], normalize=normalize), model.plain[1]))
    through_changes(store, model, partial(full_forward, model), [0.5])
