"""What a release stored opens, whole, in every later one. A sample is never rewritten."""

import json
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from constgnn import Local
from constgnn_models.registry import Registry
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.neo4j import Neo4jStore
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.writes import Changes
from support import event_sample, neo4j_sample, typed_sample
from support.indexes import indexing
from support.neo4j_user import User
from support.redis_graphs import spokes, whole_spokes
from support.redis_servers import single
from support.stored_sample import CHANGES, answers, row_answers

HERE = Path(__file__).parent
NEWEST = "format-3"
"""Its indexes are read as they are."""
LATER = "format-2", "index-1", "index-2", "types", NEWEST
TOLERANCE = 0.05


def rebuild(store, name):
    """Returns whether any index was outdated. Each keeps its model's version and its tolerance."""
    old = store.open(name).info.indexes
    for index in old:
        if index.outdated:
            store.rebuild_index(name, index)
    new = store.open(name).info.indexes
    assert [(i.owner, i.tolerance, False) for i in old] == [(i.owner, i.tolerance, i.outdated) for i in new]
    return old != new


def assert_typed(store, name, expected):
    slack = TOLERANCE * rebuild(store, name)
    found, expected = (np.reshape(each, (2, -1)) for each in (typed_sample.answers(store, name), expected))
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4 + slack, rtol=1e-5)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4, rtol=1e-5)
    version = store.apply(name, typed_sample.CHANGES).version
    assert store.apply(name, Changes(add_edges=[("user:1", "movie:9")])).version == version + 1
    assert not check_graph(store, name).findings


@pytest.mark.parametrize("kind", ["embedded", "redis", pytest.param("neo4j", marks=pytest.mark.neo4j)])
@pytest.mark.parametrize("sample", ["format-1", *LATER])
@pytest.mark.slow_on_neo4j
def test_a_stored_sample_answers_as_it_did_and_takes_writes(request, tmp_path, sample, kind):
    shutil.unpack_archive(HERE / f"{sample}.zip", tmp_path)
    expected, names = json.loads((tmp_path / "answers.json").read_text()), ["directed", "undirected"]
    with ExitStack() as stack:
        if kind == "neo4j":
            store = Neo4jStore(url := request.getfixturevalue("neo4j_url"))
            user = stack.enter_context(closing(User(url)))
            neo4j_sample.restore(user, HERE / f"{sample}-neo4j.json")
            names.append(neo4j_sample.ATTACHED)
            expected |= {key.replace("undirected", names[-1]): value for key, value in expected.items()}
        elif kind == "redis":
            store = RedisStore(stack.enter_context(single(dir=tmp_path, appendonly="no")) + "?durable=no")
        else:
            store = EmbeddedStore(tmp_path / "graphs")
        stack.enter_context(indexing(store))
        assert set(names) <= set(store.names())
        assert sample != NEWEST or not any(
            index.outdated for name in (*names, typed_sample.NAME) for index in store.open(name).info.indexes
        )
        registry = Registry(tmp_path / "models")
        found = answers(store, registry, names)
        for key, values in found.items():
            np.testing.assert_allclose(values, expected.pop(key), atol=1e-5)
        for name in names:
            if rebuild(store, name):  # the old rows were within the tolerance of the exact answer too
                for key, values in row_answers(store.open(name)).items():
                    np.testing.assert_allclose(values, expected.pop(key), atol=TOLERANCE)
        assert not expected
        for name in names:
            version = store.open(name).info.version
            info, applied, *_ = store.accept(name, CHANGES)
            assert info.version == version and not applied
            assert store.apply(name, Changes([], [("1", "39")], [], [], "second")).version == version + 1
            assert [each.batch_id for each in store.receipts(name)] == ["first", "second"]
            assert not check_graph(store, name).findings
            if name != neo4j_sample.ATTACHED:
                store.drop(name)
        if (path := tmp_path / "typed.json").exists():
            assert_typed(store, typed_sample.NAME, json.loads(path.read_text()))
            store.drop(typed_sample.NAME)
            if kind == "neo4j":
                assert_typed(store, typed_sample.ATTACHED, json.loads(path.read_text()))
                store.detach(typed_sample.ATTACHED)
        if kind == "neo4j":  # the next sample uses the same server and names
            store.detach(neo4j_sample.ATTACHED)
            user(f"MATCH (n:{neo4j_sample.ATTACHED}) DETACH DELETE n")
            left = "MATCH (g:ConstgnnGraph) WHERE split(g.name, '/')[0] IN $names"
            assert sorted(user(f"{left} RETURN g.name", names=names)) == [["directed"], ["undirected"]]
            user(f"{left} DELETE g", names=[*names, typed_sample.NAME])
            user(f"MATCH (n) WHERE labels(n)[0] STARTS WITH '{typed_sample.ATTACHED}' DETACH DELETE n")


@pytest.mark.slow_on_neo4j
def test_stored_events_answer_as_they_did_and_go_on_expiring(restore, home):
    with Local(home, store=restore("events", [name := event_sample.GRAPH])) as gnn:
        expected, found = json.loads((home / "facts.json").read_text()), event_sample.facts(gnn)
        assert found == expected | {"chances": pytest.approx(expected["chances"], abs=1e-5)}
        changed = gnn.change(name, remove_edges=[{"id": "new"}], now=13)
        assert (changed.expired, changed.edges) == (3, 2) and not check_graph(gnn._store, name).findings


def test_a_stored_ledger_still_gives_only_what_changed(cli, tmp_path):
    shutil.unpack_archive(HERE / "format-3.zip", tmp_path)
    with Local(home := tmp_path / "exported") as gnn:
        found = gnn.embed_many(range(10), epsilon=0).matrix
        np.testing.assert_allclose(found, np.load(home / "expected.npy"), atol=1e-5)
        gnn.change(upsert_nodes={"new": [0.5, 1]})
    lines = cli("embed", "--all", "--changed-since", 2, "--home", home).out.splitlines()
    record, *replies = map(json.loads, lines)
    assert not record["everything"] and [reply["node"] for reply in replies] == ["new"]


def test_a_batch_that_a_release_committed_to_redis_and_did_not_apply_is_completed(tmp_path):
    """The snapshot has three partitions, and its writer was cut off after the first step."""
    shutil.copy(HERE / "d9e027f-mid-batch.rdb", tmp_path / "dump.rdb")
    with single(dir=tmp_path, appendonly="no") as url, RedisStore(url + "?durable=no") as store:
        assert whole_spokes(store) == {"saved"}
        store.apply("g", spokes("next"))
        assert whole_spokes(store) == {"saved", "next"}
