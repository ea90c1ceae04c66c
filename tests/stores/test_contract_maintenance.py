from dataclasses import replace

import numpy as np
import pytest

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.columns import SUMS
from constgnn_storage.graph.oracles import Ball
from constgnn_storage.stores.check import check_graph
from constgnn_storage.writes import Changes, Effects
from support.graphs import graph_data, mixed_graph, with_rows
from support.plain_graph import PlainGraph, numbering


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.slow_on_neo4j
def test_a_copy_there_and_back_keeps_every_number(store, reference, name, directed):
    data, random = mixed_graph(directed), np.random.default_rng(3)
    plain = PlainGraph(data)
    reference.publish(name, data)
    for source, target in ((reference, store), (store, reference)):
        changes = plain.random_changes(random, 40)
        plain.apply(changes)
        original = source.apply(name, changes)
        copied = source.copy(name, target, replace=True)
        assert replace(copied, ball=copied.ball.radius) == replace(original, ball=original.ball.radius)
        assert numbering(target.open(name)) == numbering(source.open(name))
        plain.assert_equals(target.open(name))
    with pytest.raises(InvalidRequest, match="exists"):
        reference.copy(name, store)


def test_a_long_read_that_meets_a_write_still_sees_one_version(store, replica, name):
    store.publish(name, graph_data([1], [0], np.zeros((3, 1))))
    pending = [Changes(add_edges=[("2", "0")])]

    def read(graph):
        if pending:
            replica.apply(name, pending.pop())
        return graph.info.edges, graph.degree(np.array([0]))[0]

    assert store.read_whole(name, read) in [(1, 1), (2, 2)]


DAMAGE = {
    "neighbour mean": lambda info: with_rows(info, SUMS, [0], np.ones((1, 5))),
    "neighbour list": lambda info: replace(Effects.after(info), degrees=np.array([[1, 40]])),
    "outside the feature ball": lambda info: Effects.after(replace(info, ball=Ball(info.ball.centre, 3.0))),
    "its count says 7": lambda info: Effects.after(replace(info, edges=7)),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("finding", DAMAGE)
@pytest.mark.slow_on_neo4j
def test_check_finds_and_repairs_damage(store, name, finding, directed):
    data = mixed_graph(directed, nodes=150)
    store.publish(name, data)
    assert not check_graph(store, name).findings
    version = store.commit(name, lambda graph: DAMAGE[finding](graph.info)).version
    (found,) = check_graph(store, name).findings
    assert finding in found and store.open(name).info.version == version
    assert check_graph(store, name, repair=True).written.version == version + 1
    assert not check_graph(store, name).findings
    PlainGraph(data).assert_equals(store.open(name))


def test_check_shrinks_a_ball_that_an_outlier_grew(store, name):
    radius = store.publish(name, mixed_graph(nodes=80)).info.ball.radius
    store.apply(name, Changes([("far", np.full(5, 10))]))
    grown = store.apply(name, Changes(remove_nodes=["far"])).ball.radius
    report = check_graph(store, name, repair=True)
    assert (report.findings, report.written, report.smallest_radius) == ([], None, pytest.approx(radius))
    check_graph(store, name, shrink=True)
    assert grown > 3 * radius and store.open(name).info.ball.radius == pytest.approx(radius)
