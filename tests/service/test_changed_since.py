"""`embed --all --changed-since` keeps a copy near PyG's embeddings, or says that it gives all."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from constgnn import Local
from constgnn_models.synthetic import hub_graph
from support import pyg, typed
from support.redis_servers import deployment


@pytest.fixture
def local(home):
    with Local(home) as opened:
        yield opened


class Copy:
    """What a vector database would hold."""

    def __init__(self, cli, epsilon, *options):
        self.rows, self.version = {}, 0
        self._run = lambda: cli(
            "embed", "--all", "--changed-since", self.version, "--epsilon", epsilon, *options
        )

    def refresh(self):
        outcome = self._run()
        assert outcome.code == 0, outcome.err
        record, *replies = map(json.loads, outcome.out.splitlines())
        kept = {} if record["everything"] else self.rows
        self.rows = {node: row for node, row in kept.items() if node not in record["removed"]}
        self.rows |= {reply["node"]: reply["embedding"] for reply in replies}
        self.version, self.told = record["graph_version"], outcome.err
        return record, [reply["node"] for reply in replies]

    def farthest(self, truth):
        assert self.rows.keys() == truth.keys()
        return max(np.linalg.norm(row - np.array(self.rows[node])) for node, row in truth.items())


@pytest.mark.parametrize("kind", ["GraphSAGE", "GCN"])
def test_a_copy_stays_within_epsilon_of_pyg(cli, local, kind):
    torch.manual_seed(0)
    data, module, random = hub_graph(1500, 5000, 4), getattr(pyg.nn, kind)(4, 8, 2), np.random.default_rng(0)
    edges = {tuple(sorted(pair)) for pair in np.c_[data.sources, data.targets].tolist() if pair[0] != pair[1]}
    features, gone = data.features.copy(), set()
    local.load(np.array(sorted(edges)), features)
    local.import_module(module)
    copy = Copy(cli, epsilon := 10 * local.index().tolerance)
    assert copy.refresh()[0]["everything"]
    for _ in range(5):
        moved, leaving, *ends = random.permutation([n for n in range(100, 1500) if n not in gone])[
            :6
        ].tolist()
        features[moved], added = random.normal(size=4) / 4, {(0, ends[0]), tuple(sorted(ends[1:3]))}
        local.change(upsert_nodes={moved: features[moved]}, add_edges=added)
        local.change(remove_nodes=[leaving])
        gone.add(leaving)
        edges = {pair for pair in edges | added if leaving not in pair}
        record, given = copy.refresh()
        assert (record["everything"], record["removed"]) == (False, [str(leaving)]) and len(given) < 1000
        pairs = torch.tensor(list(edges)).T
        truth = module(torch.tensor(features), torch.cat([pairs, pairs.flip(0)], 1)).detach().numpy()
        assert copy.farthest({str(n): row for n, row in enumerate(truth) if n not in gone}) <= epsilon
    assert copy.refresh()[1] == []


def test_a_copy_of_one_type_stays_within_epsilon_of_pyg(cli, local):
    graph, random = typed.small(), np.random.default_rng(0)
    local.load(graph)
    local.import_module(module := typed.hetero_sage(graph))
    copy = Copy(cli, epsilon := 10 * local.index().tolerance, "--type", "movie")
    for _ in range(5):
        local.change(**typed.change_at_random(graph, random, 3))
        copy.refresh()
        rows = module(graph.x_dict, graph.edge_index_dict)["movie"].detach().numpy()
        truth = dict(zip(typed.ids_of(graph, "movie"), rows, strict=True))
        assert copy.farthest({node: row for node, row in truth.items() if node not in graph.gone}) <= epsilon


@pytest.fixture
def copy(cli, local):
    local.load(np.c_[np.arange(19), np.arange(1, 20)], np.eye(20, 4))
    local.import_module(pyg.nn.GraphSAGE(4, 8, 2), index=True)
    (made := Copy(cli, 1)).refresh()
    return made


def test_after_a_rebuild_it_gives_everything_and_says_so(local, copy):
    local.change(remove_nodes=[0])
    local.index()
    record, given = copy.refresh()
    assert record["everything"] and len(given) == 19 and "built again" in copy.told
    local.change(remove_nodes=[1, 2])
    assert copy.refresh()[0]["removed"] == ["1", "2"]


def test_once_a_removed_id_is_erased_only_the_consumers_own_ledger_can_name_it(cli, local, copy, tmp_path):
    (own := Copy(cli, 1, "--ledger", path := tmp_path / "own")).refresh()
    local.change(remove_nodes=[3])
    cli("compact")
    assert copy.refresh()[0]["everything"] and "--ledger" in copy.told
    record = own.refresh()[0]
    assert (record["everything"], record["removed"]) == (False, ["3"])
    assert own.rows == copy.rows and copy.rows.keys() == set(map(str, range(20))) - {"3"}
    assert copy.refresh()[1] == own.refresh()[1] == []
    assert "3" not in pq.read_table(path)["node"].to_pylist()


def test_consumers_that_share_a_home_each_get_what_they_lack(cli, local, copy):
    (slow := Copy(cli, 1)).refresh()
    local.change(upsert_nodes={0: [0, 0, 0, 2]}, remove_nodes=[19])
    first = copy.refresh()[1]
    local.change(upsert_nodes={10: [2, 0, 0, 0]})
    second = copy.refresh()[1]
    record, given = slow.refresh()
    assert record["removed"] == ["19"] and set(given) == {*first, *second} and "0" not in second
    assert slow.rows == copy.rows


def test_shards_together_give_each_changed_row_once(cli, local, copy):
    shards = [Copy(cli, 1, "--shard", f"{number}/3") for number in (1, 2, 3)]
    assert [len(shard.refresh()[1]) for shard in shards] == [6, 7, 7]
    local.change(upsert_nodes={6: [0, 0, 0, 2]})
    assert [node for shard in shards for node in shard.refresh()[1]] == copy.refresh()[1] != []


@pytest.mark.parametrize(
    ("restored", "lost", "writes"), [("graphs", 5, 0), ("graphs", "new", 2), ("", 5, 2), ("copy", 5, 1)]
)
def test_a_cursor_from_before_a_restore_gives_everything(cli, home, tmp_path, lost, restored, writes):
    with Local(home) as local:
        local.load(np.c_[np.arange(19), np.arange(1, 20)], np.eye(20, 4))
        local.import_module(pyg.nn.GraphSAGE(4, 8, 2), index=True)
    (copy := Copy(cli, 1)).refresh()
    shutil.copytree(home, backup := tmp_path / "backup")
    with Local(home) as local:
        local.change(upsert_nodes={lost: [0, 2, 0, 0]})
    assert not copy.refresh()[0]["everything"]
    if restored == "copy":
        assert cli("copy", "--home", backup, "--to", home, "--replace").code == 0
    else:
        shutil.rmtree(home / restored)
        shutil.copytree(backup / restored, home / restored)
    with Local(home) as local:
        for node in range(writes):
            local.change(upsert_nodes={15 + node: [0, 0, 2, 0]})
        (fresh := Copy(cli, 1)).refresh()
        assert copy.refresh()[0]["everything"] and copy.rows == fresh.rows
        for value in (1, 2, 3):
            local.change(upsert_nodes={0: [0, value, 0, 0]})
            record, given = copy.refresh()
        assert not record["everything"] and 0 < len(given) < 5


def test_a_redis_restart_costs_a_full_export_only_if_it_lost_writes(cli, home):
    with deployment(appendonly="no") as (url, [server]), Local(home, store=f"{url}?durable=no") as local:
        local.load(np.c_[np.arange(19), np.arange(1, 20)], np.eye(20, 4))
        local.import_module(pyg.nn.GraphSAGE(4, 8, 2), index=True)
        (copy := Copy(cli, 1, "--store", url)).refresh()
        for node, saved in (5, True), (10, False):
            local.change(upsert_nodes={node: [0, 2, 0, 0]})
            copy.refresh()
            if saved:
                server.client.save()
            server.kill()
            server.start()
            local.change(upsert_nodes={19 - node: [0, 0, 2, 0]})
            assert copy.refresh()[0]["everything"] != saved
            (fresh := Copy(cli, 1, "--store", url)).refresh()
            assert copy.rows == fresh.rows


def test_a_cursor_of_another_graph_gives_everything(cli, local, copy):
    local.load(np.c_[np.arange(9), np.arange(1, 10)], np.eye(10, 4), graph="other")
    local.index(graph="other")
    other = Copy(cli, 1, "--graph", "other")
    other.rows, other.version = copy.rows, copy.version
    assert other.refresh()[0]["everything"] and other.rows.keys() == set(map(str, range(10)))


def test_dropping_a_graph_deletes_its_ledgers_and_no_others(home, local, copy):
    [own] = home.glob("ledgers/*.parquet")
    other = shutil.copy(own, own.with_name(own.name.replace("default", "default-2")))
    local.drop("default")
    assert list(home.glob("ledgers/*.parquet")) == [other]


def test_a_file_that_is_no_ledger_is_left_alone(cli, copy, tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    assert "not a ledger" in cli("embed", "--all", "--changed-since", 0, "--ledger", path).err
    assert path.read_text() == "mine"


def test_a_node_that_came_back_is_not_removed_and_parquet_names_those_that_are(cli, local, copy, tmp_path):
    local.change(remove_nodes=[0, 19])
    local.change(upsert_nodes={0: [0, 0, 0, 1]})
    path = tmp_path / "z.parquet"
    cli("embed", "--all", "--changed-since", copy.version, "--epsilon", 1, "--output", path)
    record, given = copy.refresh()
    assert record["removed"] == ["19"] and "0" in given
    assert pq.read_table(path)["node"].to_pylist() == given
    assert json.loads(pq.read_schema(path).metadata[b"constgnn"])["removed"] == ["19"]


def test_changed_since_needs_an_index_and_a_version_that_there_was(cli, local, copy):
    assert "is at version" in cli("embed", "--all", "--changed-since", 99).err
    assert "--all" in cli("embed", 3, "--changed-since", 1).err
    local.drop_index()
    assert "constgnn index" in cli("embed", "--all", "--changed-since", 1).err
