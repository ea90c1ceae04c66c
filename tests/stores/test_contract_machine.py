"""Random changes against a plain graph, with indexes for a mean, a GCN, a GAT and a typed model."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import encode
from constgnn_models.index.allowances import ALWAYS_PUBLISHES
from constgnn_models.network import Network
from constgnn_storage.errors import UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes
from constgnn_storage.writes.difference import Difference
from support.histories import LOADED, Typed, Untyped, imported
from support.indexes import ROUNDING
from support.plain_graph import numbering

TOLERANCE = 0.1
NODES = st.integers(0, 7)
ROWS = st.lists(st.integers(-40, 40).map(lambda tenths: tenths / 10), min_size=2, max_size=2)
EDGES = st.lists(st.tuples(NODES, NODES), max_size=12)
UPSERTS = st.lists(st.tuples(NODES, ROWS), max_size=4)
CROWDS = st.sampled_from([2 * ALWAYS_PUBLISHES, 0, ALWAYS_PUBLISHES - 2])
"""Hubs that may drift, no hubs, and hubs that cross the line."""


def run_machine(stores, name, world, models, examples):
    """The first store is an embedded one. Returns how often each model's answers had drifted."""
    reference, networks, drifted = stores[0], {}, Counter()

    class Machine(RuleBasedStateMachine):
        @initialize(
            directed=st.booleans(), threshold=st.sampled_from([2, 0, None]), edges=EDGES, crowd=CROWDS
        )
        def load(self, directed, threshold, edges, crowd):
            data = world.data([(u % LOADED, v % LOADED) for u, v in edges], crowd, directed)
            self.plain = world.plain(data)
            for store in stores:
                info = store.publish(name, data, mean_threshold=threshold, replace=True).info
                for model in () if info.indexes else models:  # later loads build them again by themselves
                    networks[model] = networks.get(model) or Network(imported(model, store.open(name)))
                    store.add_index(name, Order(model, encode(networks[model].model), TOLERANCE))

        @rule(upserts=UPSERTS, additions=EDGES, removals=EDGES, leaving=st.lists(NODES, max_size=3))
        def change(self, upserts, additions, removals, leaving):
            upserts = [(world.node(node), row) for node, row in upserts]
            additions, removals = ([world.edge(*edge) for edge in edges] for edges in (additions, removals))
            known = {*self.plain.features, *dict(upserts)}
            additions = [edge for edge in additions if known >= {*edge[:2]}]
            self.plain.apply(changes := Changes(upserts, additions, removals, list(map(world.node, leaving))))
            for store in stores:
                store.apply(name, changes)

        @rule(upserts=UPSERTS, additions=EDGES)
        def grow(self, upserts, additions):
            self.change(upserts, additions, [], [])

        @rule(upserts=UPSERTS, removals=EDGES)
        def refuse(self, upserts, removals):
            upserts, removals = (
                [(world.node(n), row) for n, row in upserts],
                [world.edge(*e) for e in removals],
            )
            with pytest.raises(UnknownNode):
                stores[-1].apply(name, Changes(upserts, [world.edge(0, 1001)], removals))

        @rule()
        def compact_and_check(self):
            reference.compact(name)
            assert not check_graph(stores[-1], name).findings

        @invariant()
        def agrees(self):
            graphs = [store.open(name) for store in stores]
            for graph in graphs:
                self.plain.assert_equals(graph)
                assert numbering(graph) == numbering(graphs[0])
            for model in models if self.plain.features else ():
                ids, truth = world.truth(model, self.plain)
                for graph in graphs:
                    (index,) = (each for each in graph.info.indexes if each.model == model)
                    rows = Estimator(graph, networks[model], index).embed(ids, Ask(1e30))
                    assert not rows.errors and (rows.counts.sum(axis=1) == 1).all()
                    errors = np.linalg.norm(rows.values - truth, axis=1)
                    assert (errors <= rows.bounds + ROUNDING).all(), f"{model} has missed its bound"
                    assert model != "mean" or (rows.bounds <= TOLERANCE).all()
                drifted[model] += errors.max() > ROUNDING

    # A failure is not shrunk: against a server that would take many minutes.
    limits = hypothesis_settings(
        max_examples=examples,
        stateful_step_count=12,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(Machine, settings=limits)
    return drifted


@pytest.mark.parametrize("share", [0.2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("world", "examples"), [(Untyped, 60), (Typed, 30)])
@pytest.mark.slow_on_neo4j
def test_random_changes(store, reference, name, settings, world, examples, share):
    stores, examples = ([reference, store], examples / 4) if settings.store else ([store], examples)
    drifted = run_machine(stores, name, world, world.models, round(share * examples))
    assert settings.store or all(drifted[model] for model in world.models)


@pytest.mark.parametrize(
    ("world", "model"), [(each, model) for each in (Untyped, Typed) for model in each.models]
)
@pytest.mark.slow
def test_the_machine_fails_if_one_push_in_a_history_is_skipped(reference, monkeypatch, world, model):
    whole, spoilt = Difference.old_arcs_from, set()

    def all_but_one(difference, vertices):
        arcs, build = whole(difference, vertices), difference.after.indexes[0].build
        if build in spoilt or not len(arcs[0]):
            return arcs
        spoilt.add(build)
        return [part[1:] for part in arcs]

    monkeypatch.setattr(Difference, "old_arcs_from", all_but_one)
    with pytest.raises(AssertionError, match=f"{model} has missed its bound|in the index of model {model}@"):
        run_machine([reference], "g", world, [model], 12)
