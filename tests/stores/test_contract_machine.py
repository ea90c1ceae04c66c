"""Random changes to a few nodes, so that they collide in every way, against a plain in-memory graph.

The graph has an index throughout.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from constgnn_storage.errors import UnknownNode
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from support.graphs import graph_data
from support.indexes import build, row_errors
from support.plain_graph import PlainGraph, numbering
from support.sage import random_sage

MODEL = random_sage([2, 3, 3, 2])
NODES = st.sampled_from("01234567")
ROWS = st.lists(st.integers(-40, 40).map(lambda tenths: tenths / 10), min_size=2, max_size=2)
EDGES = st.lists(st.tuples(NODES, NODES), max_size=12)
UPSERTS = st.lists(st.tuples(NODES, ROWS), max_size=4)


@pytest.mark.parametrize("share", [0.2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.slow_on_neo4j
def test_random_changes(store, reference, name, settings, share):
    class Machine(RuleBasedStateMachine):
        @initialize(directed=st.booleans(), threshold=st.sampled_from([2, 0, None]), edges=EDGES)
        def load(self, directed, threshold, edges):
            ends = np.array(edges, int).reshape(-1, 2).T % 6
            data = graph_data(*ends, np.arange(12).reshape(6, 2) / 4, directed)
            self.plain = PlainGraph(data)
            for each in (store, reference):
                each.publish(name, data, mean_threshold=threshold, replace=True)
                if not each.open(name).info.indexes:  # later loads build it again by themselves
                    build(each, name, MODEL, 0.1)

        @rule(upserts=UPSERTS, additions=EDGES, removals=EDGES, leaving=st.lists(NODES, max_size=3))
        def change(self, upserts, additions, removals, leaving):
            known = {*self.plain.features, *dict(upserts)}
            changes = Changes(upserts, [edge for edge in additions if known >= {*edge}], removals, leaving)
            self.plain.apply(changes)
            store.apply(name, changes), reference.apply(name, changes)

        @rule(upserts=UPSERTS, additions=EDGES)
        def grow(self, upserts, additions):
            self.change(upserts, additions, [], [])

        @rule(upserts=UPSERTS, removals=EDGES)
        def refuse(self, upserts, removals):
            with pytest.raises(UnknownNode):
                store.apply(name, Changes(upserts, [("0", "nobody")], removals))

        @rule()
        def compact_and_check(self):
            reference.compact(name)
            assert not check_graph(store, name).findings

        @invariant()
        def agrees(self):
            graph, embedded = store.open(name), reference.open(name)
            self.plain.assert_equals(graph), self.plain.assert_equals(embedded)
            assert numbering(graph) == numbering(embedded)
            row_errors(store, name, MODEL, self.plain), row_errors(reference, name, MODEL, self.plain)

    # A failure is not shrunk: against a server that would take many minutes.
    examples = round(share * (15 if settings.store else 60))
    limits = hypothesis_settings(
        max_examples=examples,
        stateful_step_count=12,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(Machine, settings=limits)
