"""A home as a user leaves it: indexed models, and writes after the builds. It is made through `Local` alone.

So any release can make one. With that release and its tests/ on the path, `python -P home_sample.py NAME.zip`
writes the models, the embedded store and Redis to that file, and Neo4j to NAME-neo4j.json.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from constgnn import Local
from support import neo4j_sample, neo4j_server
from support.neo4j_user import User
from support.pyg import data, nn
from support.redis_servers import deployment

GRAPH_OF = {"mean": "people", "gcn": "people", "gat": "people", "typed": "shop"}
NODES = {"people": ["0", "1", "47", "new"], "shop": ["item:0", "item:1", "user:39", "user:new"]}
"""The first of each is a hub."""


def fill(gnn):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    edges = np.vstack([[(0, node) for node in range(1, 44)], random.integers(1, 48, (30, 2))])
    gnn.load(edges, random.normal(size=(48, 3)), graph="people", seed=3)
    shop = data.HeteroData()
    shop["user"].x, shop["item"].x = torch.randn(40, 3), torch.randn(5, 2)
    bought = torch.tensor([[*range(40), *range(20)], [0] * 40 + [1, 2, 3, 4] * 5])
    shop["user", "buys", "item"].edge_index = bought
    shop["item", "rev_buys", "user"].edge_index = bought.flip(0)
    gnn.load(shop, graph="shop", seed=3)
    typed = nn.to_hetero(nn.GraphSAGE((-1, -1), 4, 2), shop.metadata())
    typed(shop.x_dict, shop.edge_index_dict)
    modules = nn.GraphSAGE(3, 4, 2), nn.GCN(3, 4, 2), nn.GAT(3, 4, 2, heads=2), typed
    for (model, graph), module in zip(GRAPH_OF.items(), modules, strict=True):
        gnn.import_module(module, model=model, graph=graph)
        gnn.index(graph, model, None if model == "mean" else 0.05)
    gnn.change("people", upsert_nodes={"new": [1, 0, 1]}, add_edges=[("new", 0)], batch_id="first")
    gnn.change("people", upsert_nodes={1: [0, 2, 0]}, remove_edges=[(0, 5)], remove_nodes=[7])
    gnn.change("shop", upsert_nodes={"user:new": [1, 0, 1]}, add_edges=[("user:new", "item:0")] * 2)
    gnn.change("shop", remove_nodes=["user:3"])


def embed(gnn, model, epsilon):
    return gnn.embed_many(NODES[GRAPH_OF[model]], graph=GRAPH_OF[model], model=model, epsilon=epsilon)


def facts(gnn):
    """None of them needs an index to be read."""
    graphs = {name: gnn.graphs()[name] for name in NODES}
    return {
        "sizes": {name: [each.nodes, each.edges] for name, each in graphs.items()},
        "models": {name: gnn.models()[name].version for name in GRAPH_OF},
        "indexes": {i.model: [i.model_version, i.tolerance] for g in graphs.values() for i in g.indexes},
        "exact": {model: embed(gnn, model, 0).matrix.tolist() for model in GRAPH_OF},
    }


def write(path, fill=fill, facts=facts):
    def filled(home, store=None):
        with Local(home, store=store, device="cpu") as gnn:
            fill(gnn)
            return facts(gnn)

    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as other:
        found = filled(home := Path(kept))
        (home / "facts.json").write_text(json.dumps(found))
        with deployment() as redis:
            assert filled(Path(other, "redis"), redis.url)["indexes"] == found["indexes"]
            redis.servers[0].client.save()
            shutil.copy(redis.servers[0].folder / "dump.rdb", home)
        with neo4j_server.running() as url, closing(User(url)) as user:
            assert filled(Path(other, "neo4j"), url)["indexes"] == found["indexes"]
            text = json.dumps(neo4j_sample.dump(user), default=lambda content: {"hex": content.hex()})
            path.with_name(f"{path.stem}-neo4j.json").write_text(text + "\n")
        (home / "graphs/.reserve").unlink(missing_ok=True)
        shutil.make_archive(str(path.with_suffix("")), "zip", home)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
