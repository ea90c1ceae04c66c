"""No store knows the columns here, and each keeps them."""

from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.errors import Unavailable
from constgnn_storage.graph.columns import DTYPES, Column
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.codec import decode_info, encode_info
from constgnn_storage.writes import Changes, Effects
from support.graphs import mixed_graph, with_rows
from support.plain_graph import PlainGraph


def add(store, name, column, vertices, values):
    def plan(graph):
        info = replace(graph.info, extra_columns=(*graph.info.extra_columns, column))
        return with_rows(info, column.name, vertices, values)

    return store.commit(name, plan)


def by_id(store, name, column="score"):
    """The first number of each row that is not blank."""
    graph = store.open(name)
    vertices = np.arange(graph.info.nodes)
    rows = zip(graph.ids(vertices), graph.rows(column, vertices)[:, 0].tolist(), strict=True)
    return {node: value for node, value in rows if not np.isnan(value)}


@pytest.fixture
def scores(store, name):
    """Gives every other node of the graph `name` a score."""
    store.publish(name, mixed_graph(nodes=80))
    vertices = np.arange(1, 80, 2)
    add(store, name, Column("score", "<f4", 1), vertices, vertices[:, None] / 2)
    return dict(zip(store.open(name).ids(vertices), vertices / 2, strict=True))


def test_every_type_comes_back_as_written_and_other_rows_are_blank(store, replica, name):
    store.publish(name, mixed_graph(nodes=80))
    for number, dtype in enumerate(DTYPES):
        column, values = Column(f"c{number}", dtype, 3), np.arange(6).reshape(2, 3).astype(dtype)
        add(store, name, column, [7, 2], values)
        found = replica.read_whole(name, lambda graph, c=column: graph.rows(c.name, np.array([2, 3, 7])))
        assert found.dtype == dtype
        assert column.pack(found) == [values[1].tobytes(), column.blank, values[0].tobytes()]


def test_rows_stay_with_their_nodes_through_writes(store, name, scores):
    plain, random = PlainGraph(mixed_graph(nodes=80)), np.random.default_rng(5)
    changes = Changes(remove_nodes=["3", "4", "10"])
    for _ in range(4):
        plain.apply(changes)
        store.apply(name, changes)
        scores = {node: value for node, value in scores.items() if node not in changes.remove_nodes}
        assert by_id(store, name) == scores
        changes = plain.random_changes(random, 20)
    plain.assert_equals(store.open(name))
    assert not check_graph(store, name).findings


def test_a_node_that_comes_back_has_a_blank_row(store, name, scores):
    store.apply(name, Changes(remove_nodes=["79"]))
    store.apply(name, Changes([("79", np.zeros(5))]))
    assert scores.pop("79") and by_id(store, name) == scores


def test_rows_are_changed_and_cleared(store, name, scores):
    store.commit(name, lambda graph: with_rows(graph.info, "score", [0, 1], np.array([[8], [9]]), [3]))
    del scores["3"]
    assert by_id(store, name) == scores | {"0": 8, "1": 9}


def test_a_copy_and_a_compaction_keep_the_column(store, reference, name, scores):
    store.copy(name, reference)
    reference.apply(name, Changes(remove_nodes=["1"]))
    del scores["1"]
    reference.compact(name)
    reference.copy(name, store, replace=True)
    assert by_id(reference, name) == by_id(store, name) == scores


def test_a_part_that_this_release_does_not_know_is_refused_by_name(store, name, scores):
    info = store.open(name).info
    stored = encode_info(info)
    assert decode_info(name, info.ball, stored) == info
    column = stored["columns"][0]
    for unknown, parts in [
        ("times", {"times": []}),
        ("<f2", {"columns": [column | {"dtype": "<f2"}]}),
        ("on", {"columns": [column | {"on": "edges"}]}),
    ]:
        with pytest.raises(Unavailable, match=f"holds '{unknown}'.*upgrade constgnn"):
            decode_info(name, info.ball, stored | parts)


def test_a_dropped_column_leaves_no_rows(store, name, scores):
    info = store.commit(name, lambda graph: Effects.after(replace(graph.info, extra_columns=())))
    assert not info.extra_columns and "score" not in store.open(name).info.columns
    add(store, name, Column("score", "<f8", 2), [0], np.ones((1, 2)))
    assert by_id(store, name) == {"0": 1}
