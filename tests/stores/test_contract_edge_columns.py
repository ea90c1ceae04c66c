"""No store knows the edge columns here, and each keeps them."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.graph.columns import Column
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.writes import Changes, Effects
from support.indexes import build
from support.plain_typed import PlainTypedGraph, shop
from support.sage import random_sage

TIMES, FLAGS = Column("times", "<i8", 3), Column("flags", "|u1", 5)
BLANK = [-1] * 3 + [255] * 5


def row_of(source, target):
    """The same both ways."""
    number = sum(f"{source}{target}".encode()) * len(source) * len(target)
    return [2**60 + number, -number, 7, *(number + np.arange(5)) % 255]


def with_columns(data):
    ids = data.ids.to_pylist()
    rows = np.array([row_of(ids[u], ids[v]) for u, v in zip(data.sources, data.targets, strict=True)])
    return replace(data, edge_rows={FLAGS: rows[:, 3:], TIMES: rows[:, :3]})


def edges(graph):
    """Rows of (list, neighbour), and the name that a plain graph has for each."""
    info, (offsets, neighbors) = graph.info, graph.in_lists(lists := np.arange(graph.info.lists))
    arcs, keys = np.column_stack([lists.repeat(np.diff(offsets)), neighbors]), info.relations
    targets, sources = (graph.ids(ends // info.relation_count) for ends in arcs.T)
    relations = [keys[at % len(keys)].key if keys else (None,) * 3 for at in neighbors]
    return arcs, list(zip(sources, targets, relations, strict=True))


def stored_rows(graph):
    (arcs, names), columns = edges(graph), graph.info.edge_columns
    records = graph.edge_records(*arcs.T.copy())
    rows = np.hstack([columns.rows("times", records), columns.rows("flags", records)])
    return dict(zip(names, rows.tolist(), strict=True))


def fill_blank_rows(graph):
    (arcs, names), columns = edges(graph), graph.info.edge_columns
    records = graph.edge_records(*arcs.T.copy())
    blank, rows = columns.rows("times", records)[:, 0] < 0, np.array([row_of(*name[:2]) for name in names])
    columns.rows("times", records)[:], columns.rows("flags", records)[:] = rows[:, :3], rows[:, 3:]
    return replace(Effects.after(graph.info), recorded=arcs[blank], records=records[blank])


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(shop(weighted=True, counted=True), id="beside weights, with types"),
        pytest.param(shop((), directed=False), id="alone", marks=pytest.mark.slow_on_neo4j),
    ],
)
@pytest.mark.slow_on_neo4j
def test_rows_stay_with_their_edges_through_writes_compaction_and_copy(store, replica, reference, name, data):
    plain, random = PlainTypedGraph(data), np.random.default_rng(2)
    store.publish(name, with_columns(data))
    rows = {edge: row_of(*edge[:2]) for edge in plain.edges}
    assert stored_rows(replica.open(name)) == rows
    for step in range(4):
        plain.apply(changes := plain.random_changes(random))
        assert changes.remove_nodes
        store.apply(name, changes)
        rows = {edge: rows.get(edge, BLANK) for edge in plain.edges}
        assert BLANK in rows.values() and stored_rows(replica.open(name)) == rows
        if step % 2 == 0:
            store.commit(name, fill_blank_rows)
            rows = {edge: row_of(*edge[:2]) for edge in plain.edges}
        if step == 1 and isinstance(store, EmbeddedStore):
            store.compact(name)
    assert not check_graph(store, name).findings
    store.copy(name, reference)
    reference.compact(name)
    reference.copy(name, store, replace=True)
    for graph in reference.open(name), replica.open(name):
        assert graph.info.edge_columns[-2:] == (FLAGS, TIMES) and stored_rows(graph) == rows
        plain.assert_equals(graph)


def test_an_edge_that_comes_back_has_a_blank_row(store, name):
    store.publish(name, with_columns(shop(())))
    edge, *_ = rows = stored_rows(store.open(name))
    store.apply(name, Changes(remove_edges=[edge[:2]]))
    store.apply(name, Changes(add_edges=[edge[:2]]))
    assert stored_rows(store.open(name)) == rows | {edge: BLANK}


def test_an_index_follows_a_graph_with_columns_that_its_model_does_not_read(reference):
    plain, random = PlainTypedGraph(data := shop(())), np.random.default_rng(3)
    reference.publish("g", with_columns(data))
    build(reference, "g", random_sage([3, 4, 4]), 0.01)
    for _ in range(4):
        plain.apply(changes := plain.random_changes(random))
        reference.apply("g", changes)
    assert not check_graph(reference, "g").findings
