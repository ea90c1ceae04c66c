"""`embed --all --changed-since` keeps a copy near PyG's embeddings, or says that it gives all."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from constgnn import Local
from constgnn_models.synthetic import hub_graph
from constgnn_storage.graph import index
from support import pyg, typed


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


def test_so_does_a_copy_of_one_type(cli, local):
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


def test_after_a_rebuild_or_many_removals_it_gives_everything_and_says_so(local, copy, monkeypatch):
    local.change(remove_nodes=[0])
    local.index()
    record, given = copy.refresh()
    assert record["everything"] and len(given) == 19 and "This is every node" in copy.told
    monkeypatch.setattr(index, "REMOVALS_KEPT", 2)
    local.change(remove_nodes=[1, 2])
    assert copy.refresh()[0]["removed"] == ["1", "2"]
    for node in (3, 4, 5):
        local.change(remove_nodes=[node])
    assert copy.refresh()[0]["everything"] and copy.rows.keys() == set(map(str, range(6, 20)))


def test_a_node_that_came_back_is_not_removed_and_parquet_names_those_that_are(cli, local, copy, tmp_path):
    local.change(remove_nodes=[0, 19])
    local.change(upsert_nodes={0: [0, 0, 0, 1]})
    path = tmp_path / "z.parquet"
    cli("embed", "--all", "--changed-since", copy.version, "--epsilon", 1, "--output", path)
    record, given = copy.refresh()
    assert record["removed"] == ["19"] and "0" in given
    assert pq.read_table(path)["node"].to_pylist() == given
    assert json.loads(pq.read_schema(path).metadata[b"constgnn"])["removed"] == ["19"]


def test_it_needs_an_index_and_a_version_that_there_was(cli, local, copy):
    assert "is at version" in cli("embed", "--all", "--changed-since", 99).err
    assert "--all" in cli("embed", 3, "--changed-since", 1).err
    local.drop_index()
    assert "constgnn index" in cli("embed", "--all", "--changed-since", 1).err
