"""The indexes that commit d9e027f built come back by themselves, and answers are right meanwhile."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import redis

from constgnn import Local, NotApproximable, Unavailable
from constgnn.operations.engine import Engine
from constgnn.operations.home import Home
from constgnn.scheduling.metrics import Metrics
from constgnn.scheduling.rebuilds import Rebuilds
from constgnn.settings import Settings
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.codec import encode_info
from support.home_sample import GRAPH_OF, NODES, embed, facts
from support.neo4j_user import User
from support.processes import scrape, service, wait_until
from support.redis_servers import deployment

pytestmark = pytest.mark.slow_on_neo4j
RELEASE = "d9e027f"


@pytest.fixture
def old_home(home):
    shutil.unpack_archive(Path(__file__).with_name(f"{RELEASE}.zip"), home)
    return home


def outdated(gnn):
    return {index.model for name in NODES for index in gnn.graphs()[name].indexes if index.outdated}


def builds(caplog):
    return sum("is now being built again" in message for message in caplog.messages)


def assert_as_recorded(gnn, home):
    found, recorded = facts(gnn), json.loads((home / "facts.json").read_text())
    for model, rows in recorded.pop("exact").items():
        np.testing.assert_allclose(found["exact"][model], rows, atol=1e-5)
    assert recorded.items() <= found.items()


def assert_within_bounds(gnn, model, epsilon):
    found = embed(gnn, model, epsilon)
    errors = np.linalg.norm(found.matrix - embed(gnn, model, 0).matrix, axis=1)
    assert (errors <= [answer.error_bound + 1e-5 for answer in found]).all()
    return [answer.queries.total for answer in found]


def names_of_rows(home, url):
    """The names of the files, keys or properties that a store holds."""
    if url.startswith("redis"):
        with redis.Redis.from_url(url.partition("?")[0]) as client:
            return str(client.keys())
    if url:
        with closing(User(url)) as user:
            return str(user("MATCH (n) UNWIND keys(n) AS key RETURN DISTINCT key"))
    return str(list((home / "graphs").rglob("*")))


def test_local_builds_each_index_once_when_it_is_first_read(restore, home, caplog):
    url = restore(RELEASE)
    with Home(Settings(home=home, store=url)).store as store, Local(home, store=url) as gnn:
        old = [index for name in NODES for index in store.open(name).info.indexes]
        assert all(index.build in names_of_rows(home, url) for index in old)
        assert_as_recorded(gnn, home)
        assert outdated(gnn) == set(GRAPH_OF)  # listings and exact answers do not wait for a build

        with ThreadPoolExecutor(2) as pool:
            queries = pool.map(lambda model: assert_within_bounds(gnn, model, 1), sorted([*GRAPH_OF] * 2))
            assert list(queries) == [[1] * 4] * 8
        assert builds(caplog) == 4 and not outdated(gnn)
        assert_as_recorded(gnn, home)
        new = [index for name in NODES for index in store.open(name).info.indexes]
        assert {index.model for index in new if index.automatic} == {"mean"}
        assert not any(index.build in names_of_rows(home, url) for index in old)
        assert not list(home.glob(".rebuilding-*"))
        assert not gnn.change("people", upsert_nodes={"new": [9] * 3}, batch_id="first").applied
        gnn.change("people", upsert_nodes={0: [1, 1, 1]}, remove_nodes=[9])
        assert not any(check_graph(store, name).findings for name in NODES)


def test_until_then_the_graph_answers_and_takes_writes_checks_and_copies(restore, home, monkeypatch):
    monkeypatch.setenv("CONSTGNN_REBUILD_INDEXES", "false")
    url = restore(RELEASE)
    with Home(Settings(home=home, store=url)).store as store, Local(home, store=url) as gnn:
        gnn.change("people", upsert_nodes={0: [2, 2, 2], "x": [0, 1, 0]}, remove_nodes=[2, 3])
        gnn.change("shop", add_edges=[("user:39", "item:1")], remove_nodes=["user:0"])
        for model in GRAPH_OF:
            assert max(assert_within_bounds(gnn, model, 0.05)) > 1
        hub = {"node": 0, "graph": "people", "max_queries": 1}
        for options in (
            {"model": "mean"},
            {"model": "gat"},
            {"model": "gcn", "assume": {"remove_nodes": []}},
        ):
            with pytest.raises(Unavailable, match=r"waits to be built again.*--tolerance 0\.0"):
                gnn.embed(**hub, **options, epsilon=0.05)
        with pytest.raises(NotApproximable):  # no index would help
            gnn.embed(**hub, model="gat", epsilon=0)
        assert b'constgnn_indexes_outdated{graph="people"} 3' in Metrics(store).render()
        # Earlier releases know no such format, so they refuse the graph and read no row that fell behind.
        assert {index["format"] for index in encode_info(store.open("people").info)["indexes"]} == {4}

        with Home(Settings(home=home / "other")).store as other:
            store.copy("people", other)
            other.copy("people", store, replace=True)
        report = check_graph(store, "people")
        assert not report.findings and len(report.stale) == 3 and outdated(gnn) == set(GRAPH_OF)
        gnn.drop_index("people", "gcn")
        check_graph(store, "people", repair=True)
        assert outdated(gnn) == {"typed"} and assert_within_bounds(gnn, "gat", 1) == [1] * 4


def test_of_servers_that_share_only_the_store_one_builds(restore, home, caplog):
    url = restore(RELEASE)
    homes = [home, shutil.copytree(home, home.with_name("second")) if url else home]
    engines = [Engine(Settings(home=each, store=url, device="cpu")) for each in homes]
    with engines[0].store, engines[1].store, Local(home, store=url) as gnn:
        before, threads = gnn.graphs()["people"].version, [Rebuilds(engine) for engine in engines]
        for each in threads:
            each.start()
        wait_until(lambda: not outdated(gnn))
        for each in threads:
            each.stop()
        assert builds(caplog) == 4 and gnn.graphs()["people"].version == before + 3
        assert_as_recorded(gnn, home)


@pytest.mark.slow
def test_a_server_with_two_workers_builds_what_it_finds_and_what_is_copied_in(old_home, cli):
    aside = old_home.with_name("aside")
    assert cli("copy", "--graph", "people", "--to", aside).code == 0
    with service("--home", old_home, "--device", "cpu", "--workers", 2) as (_, client):

        def settled():
            return not any(n for series, n in scrape(client).items() if "indexes_outdated" in series)

        def ask(graph):
            return client.post("/embed/0", json={"graph": graph, "model": "gat", "epsilon": 1}).json()

        wait_until(settled)
        assert ask("people")["queries"]["total"] == 1
        cli("copy", "--home", aside, "--graph", "people", "--to", old_home, "--as", "later")
        assert not settled() and not ask("later")["indexed"]
        wait_until(settled)
        assert ask("later")["queries"]["total"] == 1


def test_the_commands_say_what_is_outdated_and_build_what_they_read(old_home, cli, monkeypatch):
    monkeypatch.setenv("CONSTGNN_GRAPH", "people")
    with monkeypatch.context() as without:
        without.setenv("CONSTGNN_REBUILD_INDEXES", "false")
        assert "is outdated, and answers do without it" in cli("inspect", "--model", "mean").out
        refused = cli("embed", "--all", "--model", "mean", "--changed-since", 1)
        assert "waits to be built again" in refused.err
    checked = cli("check")
    assert checked.code == 0 and "it is clean" in checked.out and checked.out.count("is outdated") == 3
    assert cli("compact").code == 0
    assert json.loads(cli("embed", 0, "--model", "gcn", "--epsilon", 1).out)["queries"]["total"] == 1
    assert cli("check").out.count("is outdated") == 2
    assert "Built its indexes" in cli("check", "--repair").out and "outdated" not in cli("check").out


def test_a_read_only_store_answers_and_starts_no_build(old_home, caplog):
    with deployment(dir=old_home, appendonly="no") as started:
        started.servers[0].client.execute_command("ACL", "SETUSER", "default", "-@write")
        with Local(old_home, store=f"{started.url}?durable=no") as gnn:
            for _ in range(3):
                assert max(assert_within_bounds(gnn, "gat", 0.05)) > 1
    assert not builds(caplog) and sum("was not built again" in line for line in caplog.messages) == 1


def test_a_program_that_is_always_stopped_in_mid_build_does_not_pay_each_time(old_home, caplog):
    def stop(stage, done, total):
        if stage.startswith("Indexing"):
            raise KeyboardInterrupt

    for _ in range(2):
        with (engine := Engine(Settings(home=old_home))).store as store, pytest.raises(KeyboardInterrupt):
            engine.rebuilder.rebuild("shop", *store.open("shop").info.indexes, stop)
    with Local(old_home) as gnn:
        assert max(assert_within_bounds(gnn, "typed", 1)) > 1
        assert builds(caplog) == 2 and "the last 2 builds did not end" in caplog.text
    (record,) = old_home.glob(".rebuilding-*")
    os.utime(record, (an_hour_ago := record.stat().st_mtime - 3600, an_hour_ago))
    with Local(old_home) as gnn:
        assert assert_within_bounds(gnn, "typed", 1) == [1] * 4 and not record.exists()
