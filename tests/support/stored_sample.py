"""Graphs and models as this release stores them, and what it answers from them.

`python -m support.stored_sample FILE.zip`, run in tests/, writes a sample for a new format.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from constgnn import Local
from constgnn.cli import app
from constgnn_models.answers import Ask
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import decode
from constgnn_models.importers import from_module
from constgnn_models.model.steps.linear import Linear
from constgnn_models.network import Network
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.registry import Registry
from constgnn_storage.graph.columns import Column
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.sampling.subgraphs import inline_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.redis import RedisStore
from constgnn_storage.writes import Changes
from support import typed_sample
from support.architectures import ARCHITECTURES, encoded, shaken
from support.graphs import graph_data, mixed_model, with_rows
from support.indexes import build, indexing
from support.pyg import data, nn
from support.random_balls import untrained
from support.redis_servers import deployment
from support.sage import random_sage

NODES = ["0", "1", "39", "Zoë"]
INDEXED = random_sage([2, 3, 3, 2])
UNSAMPLED = (
    "`GATConv`, with three layers a mean and a maximum, `GCNConv`",
    '`GIN(jk="cat", act="elu", norm="layer_norm")`',
)
CHANGES = Changes([("Zoë", [0.5, 1])], [("Zoë", "0"), ("1", "Zoë")], [("5", "0")], ["7"], "first")


def row_answers(graph):
    """From one row of each index that is not outdated."""
    found = {}
    for index in (each for each in graph.info.indexes if not each.outdated):
        rows = Estimator(graph, Network(decode("it", graph.weights(index))), index).embed(NODES, Ask(1e30))
        assert (rows.counts.sum(axis=1) == 1).all()
        title = "index" if index.drift is None else index.model_version
        found[f"{graph.info.name} {title}"] = rows.values.tolist()
    return found


def answers(store, registry, names=("directed", "undirected")):
    """Exact values only: a release may plan its samples differently."""
    found = {}
    for name in names:
        graph = store.open(name)
        found[name] = [graph.info.version, graph.info.seed % 2**20, graph.info.nodes, graph.info.edges]
        found |= row_answers(graph)
        for column in graph.info.without(graph.info.indexes).extra_columns:
            found[f"{name} {column.name}"] = graph.rows(column.name, graph.find(NODES)).tolist()
        for model in {*registry.names()} - {"rbs"}:
            network = Network(registry.load(registry.resolve(model)))
            values = Estimator(graph, network).embed(NODES, Ask(0)).values
            found[f"{name} {model}"] = (
                Head.of(network.model).logits(values) if Head.of(network.model) else values
            ).tolist()
    # Every draw from a graph of one node is the same.
    classifier = Classifier(registry.load(registry.resolve("rbs")))
    result = classifier.classify(Meter(inline_graph([], ["a"], None, False), 1), Ask(), 0)
    found["rbs"] = list(result.probabilities.values())
    return found


def imported(make, **options):
    return from_module(shaken(make, 2, 4, 3, 2), **options).model


class Far(torch.nn.Module):
    """Its weights are stored in float64, and it reads a graph's weights through an `adj_t`."""

    def __init__(self):
        super().__init__()
        self.conv = nn.GCNConv(2, 3)

    def forward(self, x, adj_t):
        return self.conv((x - 1000.1) / 1000, adj_t)


def sample_data(directed):
    features = np.random.default_rng(0).normal(size=(40, 2))
    return graph_data([*range(38), 2], [0] * 38 + [1], features, directed)


def fill(store):
    for name in ("directed", "undirected"):
        store.publish(name, sample_data(name == "directed"), seed=3)
        change(store, name)
    typed_sample.fill(store)


def change(store, name):
    """Adds a column and indexes too, and leaves blank the column's row of the node that `CHANGES` adds."""

    def plan(graph):
        info = replace(graph.info, extra_columns=(Column("score", "<f4", 2),))
        scores = np.array([[int(node), 0.5] for node in graph.ids(np.arange(40))])
        return with_rows(info, "score", range(40), scores)

    store.commit(name, plan)
    build(indexing(store), name, INDEXED, 0.05)
    for title in UNSAMPLED:
        build(store, name, imported(ARCHITECTURES[title], head="values"), 0.05)
    deep = from_module(shaken(ARCHITECTURES["`GAT(heads=4)`"], 2, 16, 5, 4), head="values").model
    assert build(store, name, deep, 1e-6).precise
    store.apply(name, CHANGES)


def export_once(home):
    """A home with a ledger, whose graph was loaded from an `adj_t`, and whose GCN was imported there."""
    matrix = (torch.rand(10, 10) * (torch.rand(10, 10) < 0.4)).to_sparse().coalesce()
    graph, module = data.Data(torch.randn(10, 2), adj_t=matrix), nn.GCN(2, 3, 2).eval()
    with Local(home, device="cpu") as gnn:
        gnn.load(graph)
        gnn.import_module(module, index=True)
    np.save(home / "expected.npy", module(graph.x, matrix).detach().numpy())
    line = ["embed", "--all", "--changed-since", "1", "--home", home, "--output", home / "first.jsonl"]
    app(list(map(str, line)), standalone_mode=False)


def write(path):
    plain, square = random_sage([2, 3, 2], aggregator="pool"), random_sage([2, 2]).plain[0]
    linear = Linear(square.root, square.bias)
    layers = replace(plain.plain[0], projection=linear), replace(plain.plain[1], normalize="before")
    with tempfile.TemporaryDirectory() as name, deployment() as redis:
        folder = Path(name)
        registry = Registry(folder / "models")
        registry.save("mean", random_sage([2, 3, 2]))
        registry.save("pool", replace(plain, plain=layers, head=linear, classes=("a", "b")))
        registry.save("mixed", mixed_model(2))
        registry.save("encoded", imported(encoded, head="labels"))
        for number, make in enumerate(ARCHITECTURES.values()):
            registry.vouch(registry.save(f"imported{number}", imported(make)))
        for title, module in (("far", Far()), ("readout", nn.GraphSAGE(2, 4, 2, jk="last"))):
            registry.save(title, from_module(module).model)
        registry.save("rbs", untrained())
        with EmbeddedStore(folder / "graphs") as embedded, RedisStore(redis.url) as remote:
            fill(embedded)
            embedded.compact("directed")  # so that one has its column in a file, and one in the log
            fill(remote)
            (folder / "answers.json").write_text(json.dumps(answers(embedded, registry)))
            (folder / "typed.json").write_text(json.dumps(typed_sample.answers(embedded)))
        redis.servers[0].client.save()
        shutil.copy(redis.servers[0].folder / "dump.rdb", folder)
        export_once(folder / "exported")
        for reserve in folder.rglob(".reserve"):
            reserve.unlink()
        shutil.make_archive(str(path.with_suffix("")), "zip", folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
