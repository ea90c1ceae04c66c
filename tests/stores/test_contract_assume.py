"""An assumed batch gives what the real one then does, and writes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import constgnn
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed
from constgnn.operations.work import Work
from constgnn_models.answers import Ask, Limits
from constgnn_models.importers import from_module
from constgnn_models.synthetic import hub_graph
from constgnn_storage.graph.reads import Reads
from constgnn_storage.stores.indexing import Order
from constgnn_storage.writes import Changes, Edge, plan_changes
from constgnn_storage.writes.assumed import AssumedGraph
from support import typed
from support.architectures import ARCHITECTURES, shaken
from support.graphs import full_forward, mixed_graph
from support.plain_graph import PlainGraph
from support.plain_typed import PlainTypedGraph, shop
from support.sage import random_sage

pytestmark = pytest.mark.slow_on_neo4j
SAGE = random_sage([5, 6, 3])
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def engine(settings):
    opened = Engine(settings.model_copy(update={"device": "cpu"}))
    with opened.store:
        yield opened


def serve(engine, name, model, tolerance):
    saved = engine.registry.save(name, model)
    if tolerance is not None:
        engine.store.add_index(name, Order(name, engine.registry.content(saved), tolerance))


def embed(engine, name, nodes, ask, changes=None, seed=None, **limits):
    task = Embed(name, name, ask, changes and Assumed(changes))
    return Work(task, [(node, seed) for node in nodes]).run(engine, Limits(**limits))


def excess(results, truth):
    norms = np.linalg.norm(truth, axis=1)
    errors = np.linalg.norm(results.columns["embedding"] - truth, axis=1)
    return (errors - results.columns["error_bound"] - 2e-5 * np.maximum(norms, norms.mean())).max()


def oracles(graph):
    info, vertices, lists = graph.info, np.arange(graph.info.nodes), np.arange(graph.info.lists)
    degrees, ids = graph.degree(lists), graph.ids(vertices)
    neighbors, owners = graph.draw(Reads.whole(lists, degrees))[1], lists.repeat(degrees)
    sampled = graph.draw(Reads(lists, degrees, np.full(len(lists), 2), lists.astype(np.uint64)))[1]
    some = info.lists_of(np.r_[vertices[:5], vertices[-5:]])
    sources, targets = (ends.ravel() for ends in np.meshgrid(some, some))
    alike = sources % info.relation_count == targets % info.relation_count
    yield from (ids, graph.find(ids), graph.feature(vertices), degrees, neighbors, sampled)
    yield graph.adjacency(np.r_[sources[alike], neighbors], np.r_[targets[alike], owners])
    yield [info.nodes, info.edges, info.ball.radius]
    if info.edge_columns:
        yield graph.edge_records(owners, neighbors)
    if info.mean_threshold is not None:
        yield graph.neighbor_mean(vertices[degrees > info.mean_threshold]).round(4)


@pytest.mark.parametrize(
    ("data", "plain"),
    [
        (mixed_graph(nodes=80), PlainGraph),
        (mixed_graph(directed=True, nodes=80), PlainGraph),
        (shop(weighted=True), PlainTypedGraph),
        (shop(weighted=True, counted=True), PlainTypedGraph),
    ],
    ids=["undirected", "directed", "typed", "counted"],
)
def test_every_oracle_answers_as_it_will_after_the_batch(store, name, data, plain):
    store.publish(name, data, mean_threshold=6)
    plain, random = plain(data), np.random.default_rng(0)
    for _ in range(4):
        plain.apply(changes := plain.random_changes(random))
        assumed = AssumedGraph(stored := store.open(name), plan_changes(stored, changes))
        expected = list(oracles(assumed))
        assert (assumed.find(changes.remove_nodes) == -1).all()
        assert store.apply(name, changes).version == assumed.info.version + 1
        for ours, real in zip(expected, oracles(store.open(name)), strict=True):
            np.testing.assert_array_equal(ours, real)


def check_rounds(engine, name, batches, epsilons, indexed):
    for changes, nodes in batches:
        before = engine.store.open(name).info
        assumed = [embed(engine, name, nodes, Ask(epsilon), changes, 1) for epsilon in epsilons]
        after = engine.store.open(name).info
        assert (after.version, after.nodes, after.edges) == (before.version, before.nodes, before.edges)
        engine.store.apply(name, changes)
        truth = embed(engine, name, nodes, Ask(0)).columns["embedding"]
        for epsilon, results in zip(epsilons, assumed, strict=True):
            assert not results.errors and excess(results, truth) <= 0
            assert (results.columns["error_bound"] <= epsilon).all()
            assert set(results.column("graph_version")) == {before.version}
            assert all(results.column("consistent"))
            assert (results.columns["indexed"] == (indexed and epsilon > 0)).all()
            real = embed(engine, name, nodes, Ask(epsilon), seed=1).columns["embedding"]
            np.testing.assert_allclose(results.columns["embedding"], real, atol=1e-4)


@pytest.mark.parametrize("tolerance", [None, 0.3])
@pytest.mark.parametrize(
    "kind", ["sage", "`GCN()`", pytest.param("`GAT(heads=4)`", marks=slow), pytest.param("deep", marks=slow)]
)
def test_an_answer_is_within_its_bound_of_the_exact_one_after_the_batch(engine, name, kind, tolerance):
    engine.store.publish(name, data := mixed_graph(directed=kind == "deep", nodes=100), seed=1)
    model = {"sage": SAGE, "deep": random_sage([5, 6, 6, 3])}.get(kind)
    model = model or from_module(shaken(ARCHITECTURES[kind], 5, 8, 2, 3), head="values").model
    serve(engine, name, model, tolerance)
    plain, random = PlainGraph(data), np.random.default_rng(1)

    def batches():
        for _ in range(2):
            plain.apply(changes := plain.random_changes(random))
            yield changes, list(plain.features)

    check_rounds(engine, name, batches(), [5, 0.02, 0], tolerance is not None)


@pytest.mark.parametrize("tolerance", [None, 0.3])
def test_with_types_an_answer_is_within_its_bound_after_the_batch(engine, settings, name, tolerance):
    graph, random = typed.small(60, 50), np.random.default_rng(0)
    with constgnn.Local(settings.home, store=settings.store, device="cpu") as local:
        local.load(graph, graph=name)
        local.import_module(typed.hetero_sage(graph), model=name, graph=name)
        if tolerance:
            local.index(name, name, tolerance)

    def batches():
        for _ in range(2):
            batch = typed.change_at_random(graph, random)
            edges = ([Edge(**edge) for edge in batch[field]] for field in ("add_edges", "remove_edges"))
            nodes = {*typed.ids_of(graph, "user"), *typed.ids_of(graph, "movie")} - {*graph.gone}
            yield Changes([*batch["upsert_nodes"].items()], *edges, batch["remove_nodes"]), sorted(nodes)

    check_rounds(engine, name, batches(), [5, 0.001, 0], tolerance is not None)


@slow
@pytest.mark.parametrize("tolerance", [None, 0.5])
def test_a_hub_is_sampled_among_its_assumed_neighbours(engine, name, tolerance):
    engine.store.publish(name, data := hub_graph(3000, 15_000, 5), seed=1, mean_threshold=None)
    serve(engine, name, model := random_sage([5, 3] if tolerance is None else [5, 6, 3]), tolerance)
    plain, new = PlainGraph(data), [f"new {number}" for number in range(3000)]
    changes = Changes([(node, np.full(5, 2.0)) for node in new], [(node, "0") for node in new])
    before = full_forward(model, data)[0]
    plain.apply(changes)
    truth = full_forward(model, plain.data())[:1]
    results = embed(engine, name, ["0"], Ask(0.45 if tolerance else 0.9), changes)
    assert not results.columns["exact"][0] and excess(results, truth) <= 0
    assert np.linalg.norm(before - truth) > results.columns["error_bound"][0]


@pytest.mark.parametrize("tolerance", [None, 0.3])
def test_an_assumed_batch_waits_for_no_writer_and_holds_up_none(engine, replica, name, tolerance):
    """A write lands before each read. Those that touch nothing read leave the answer consistent."""
    engine.store.publish(name, data := mixed_graph(nodes=100))
    serve(engine, name, SAGE, tolerance)
    plain, changes, written = PlainGraph(data), Changes(add_edges=[("90", "91")]), []
    plain.apply(changes)
    truth = full_forward(SAGE, plain.data())[90:91]

    def while_locked(graph):
        assert excess(embed(engine, name, ["90"], Ask(0.5), changes), truth) <= 0

    def write():
        written.append(replica.apply(name, Changes([("99", np.full(5, 1 + len(written) / 100))])).version)

    version = replica.commit(name, while_locked).version
    results = embed(engine, name, ["90"], Ask(0.5), changes, checkpoint=write)
    assert len(written) > 3 and excess(results, truth) <= 0
    assert results.column("consistent") == [True] and results.column("graph_version") == [version]


@pytest.mark.parametrize("tolerance", [None, 0])
@pytest.mark.parametrize("moment", [0, *(pytest.param(at, marks=slow) for at in range(1, 16, 2))])
def test_a_write_to_what_it_read_never_mixes_into_the_answer(engine, replica, name, tolerance, moment):
    engine.store.publish(name, data := mixed_graph(nodes=100))
    serve(engine, name, SAGE, tolerance)
    changes, racing = Changes(add_edges=[("90", "91")]), Changes(add_edges=[("91", "5"), ("90", "7")])
    first, calls = engine.store.open(name).info.version, iter(range(10**6))

    def write():
        if next(calls) == moment:
            replica.apply(name, racing)

    results = embed(engine, name, ["90", "91", "7"], Ask(1e-3), changes, checkpoint=write)
    (version,), plain = set(results.column("graph_version")), PlainGraph(data)
    for batch in [racing] * (version > first) + [changes]:
        plain.apply(batch)
    assert all(results.column("consistent"))
    assert excess(results, full_forward(SAGE, plain.data())[[90, 91, 7]]) <= 0


def test_a_batch_that_has_landed_is_not_assumed_again(engine, name):
    engine.store.publish(name, replace(mixed_graph(True), counted=True))
    serve(engine, name, SAGE, None)
    batch = Changes(add_edges=[("7", "1"), ("8", "1")], batch_id="paid")
    assumed = embed(engine, name, ["1"], Ask(0), batch).columns
    engine.store.apply(name, batch)
    for changes in (None, batch):
        found = embed(engine, name, ["1"], Ask(0), changes).columns
        np.testing.assert_allclose(found["embedding"], assumed["embedding"], atol=1e-6)
    anew = embed(engine, name, ["1"], Ask(0), replace(batch, batch_id="another")).columns
    assert np.abs(anew["embedding"] - assumed["embedding"]).max() > 1e-4
    with pytest.raises(constgnn.InvalidRequest, match="other changes under the batch id"):
        embed(engine, name, ["1"], Ask(0), replace(batch, remove_nodes=["3"]))
