"""What was removed is in no file afterwards, while another store has the graph open."""

import numpy as np
import pytest

from constgnn_models.synthetic import random_sage
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes
from support.graphs import graph_data, mixed_graph
from support.indexes import build, embedded
from support.traces import files_with

GONE, FEATURES = "gone@example.com", [0.123, 1.456, 0.789, 1.012, 0.345]


@pytest.mark.parametrize("ending", ["compact", "drop", "replace"])
@pytest.mark.parametrize("aggregator", ["mean", "pool"])
def test_a_removed_node_leaves_no_trace(tmp_path, ending, aggregator):
    with embedded(tmp_path) as store, embedded(tmp_path) as server:
        store.publish("g", mixed_graph(), mean_threshold=0)
        build(store, "g", random_sage([5, 4, 3], aggregator=aggregator), 0.5)
        # Node 399 has no other neighbour, so its sum is these features.
        server.apply("g", Changes([(GONE, FEATURES)], [(GONE, "399"), (GONE, "0")]))
        store.compact("g")
        for turn in range(20):
            server.apply("g", Changes([(GONE, FEATURES if turn % 2 else np.ones(5))], batch_id=str(turn)))
        assert {"features.npy", "id_text.npy", "sums.npy"} < set(files_with(tmp_path, GONE, FEATURES))
        if ending == "compact":
            server.apply("g", Changes(remove_nodes=[GONE]))
            store.compact("g")
            assert server.open("g").info.nodes == 400 and server.receipts("g", ["3"])
        elif ending == "drop":
            store.drop("g")
        else:
            store.publish("g", mixed_graph(), replace=True)
        assert files_with(tmp_path, GONE, FEATURES) == []
        assert ending == "drop" or not check_graph(server, "g").findings


@pytest.mark.parametrize("loaded", [False, True])
def test_the_first_node_of_a_graph_does_not_live_on_as_its_centre(tmp_path, loaded):
    with embedded(tmp_path) as store:
        if loaded:
            store.publish("g", graph_data([], [], [FEATURES], ids=[GONE]))
        else:
            store.create("g", 5), store.apply("g", Changes([(GONE, FEATURES)]))
        store.apply("g", Changes([("other", np.zeros(5))]))
        store.apply("g", Changes(remove_nodes=[GONE]))
        assert store.compact("g").ball.radius == pytest.approx(np.linalg.norm(FEATURES) / 2)
        assert files_with(tmp_path, GONE, FEATURES) == [] and not check_graph(store, "g").findings
