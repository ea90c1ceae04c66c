"""Trained R-GCN, HGT and APPNP through an index: one-row answers after writes, and what the writes cost.

It reads the public data as the tests do, from the folder in CONSTGNN_TEST_DATA.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from constgnn import Local
from trained import seconds
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import typed
from support.pyg import data, nn
from support.real_data import real_graph, real_path

WIDTH, BATCH = 32, 1000


def train(module: torch.nn.Module, loss: Callable[[], torch.Tensor], steps: int = 40) -> None:
    optimiser = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-5)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    module.eval().requires_grad_(False)


def measure(name: str, gnn: Local, late: Sequence[Any], nodes: Iterable[str], truth: torch.Tensor) -> None:
    """The `late` edges arrive in batches, after which `truth` is PyG's output for the nodes."""
    build = seconds(gnn.index)
    info = gnn.graphs()["default"]
    spent = [seconds(gnn.change, add_edges=late[at : at + BATCH]) for at in range(0, len(late), BATCH)]
    rows, norms = gnn.embed_many(nodes, epsilon=1e30), truth.norm(dim=1).numpy()
    typical, errors = np.sqrt(np.mean(norms**2)), np.linalg.norm(rows.matrix - truth.numpy(), axis=1)
    assert (errors <= rows.error_bounds + 1e-5 * np.maximum(norms, typical)).all()
    answers = gnn.embed_many(nodes, epsilon=typical / 10)
    single = np.median([seconds(gnn.change, remove_edges=[edge]) for edge in late[:20]])
    print_row(
        name,
        f"{np.mean([each.queries.total == 1 for each in answers]):.2%}",
        f"{errors.max() / typical:.2%}",
        f"{len(late) / sum(spent):,.0f}",
        f"{1000 * single:.1f}",
        f"{build:.1f}",
        f"{info.indexes[0].bytes / info.nodes / 1000:.1f}",
    )


class RGcn(torch.nn.Module):
    def __init__(self, nodes: int, relations: int) -> None:
        super().__init__()
        self.rows, self.diagonals = (
            torch.nn.Parameter(torch.randn(n, WIDTH) / 3) for n in (nodes, relations)
        )
        self.first, self.last = (nn.RGCNConv(WIDTH, WIDTH, 2 * relations, num_bases=4) for _ in range(2))

    def forward(self, edge_index: torch.Tensor, edge_type: torch.Tensor) -> torch.Tensor:
        return self.last(self.first(self.rows, edge_index, edge_type).relu(), edge_index, edge_type)


def r_gcn(gnn: Local) -> None:
    """It is trained to tell triples from corrupted ones, by DistMult."""
    triples = np.random.default_rng(0).permutation(np.loadtxt(real_path("typed/wn18rr/train.txt"), str))
    ids, ends = np.unique(triples[:, [0, 2]].T, return_inverse=True)
    names, kinds = np.unique(triples[:, 1], return_inverse=True)
    ends, kinds, early = torch.tensor(ends.reshape(2, -1)), torch.tensor(kinds), len(triples) * 9 // 10
    module = RGcn(len(ids), len(names))

    def embed(count: int) -> torch.Tensor:
        edges, numbers = ends[:, :count], kinds[:count]
        return module(torch.cat([edges, edges.flip(0)], 1), torch.cat([numbers, numbers + len(names)]))

    def loss() -> torch.Tensor:
        z, some = embed(early), torch.randint(early, (20_000,))
        asked = z[ends[0, some]] * module.diagonals[kinds[some]]
        true, false = ((asked * z[each]).sum(1) for each in (ends[1, some], torch.randint_like(some, len(z))))
        return functional.softplus(false - true).mean()

    train(module, loss)
    edges, numbers = ends[:, :early], kinds[:early]
    graph = data.Data(edge_index=edges, edge_type=numbers, num_nodes=len(ids))
    gnn.load(graph, reverse=True)
    gnn.import_module(module, relations=[f"{way}{at}" for way in ("", "rev_") for at in range(len(names))])
    late = [
        {"source": f"node:{source}", "target": f"node:{target}", "relation": str(kind)}
        for source, target, kind in zip(*ends[:, early:].tolist(), kinds[early:].tolist(), strict=True)
    ]
    measure("R-GCN on wn18rr", gnn, late, [f"node:{at}" for at in range(len(ids))], embed(len(triples)))


class Hgt(torch.nn.Module):
    """That of PyG's example on DBLP."""

    def __init__(self, graph: Any) -> None:
        super().__init__()
        self.first = nn.HeteroDictLinear({name: x.shape[1] for name, x in graph.x_dict.items()}, WIDTH)
        self.convs = torch.nn.ModuleList(nn.HGTConv(WIDTH, WIDTH, graph.metadata(), 2) for _ in range(2))

    def forward(self, x_dict: dict[str, Any], edge_index_dict: dict[Any, Any]) -> torch.Tensor:
        x_dict = {name: x.relu() for name, x in self.first(x_dict).items()}
        for conv in self.convs:
            x_dict = conv(x_dict, edge_index_dict)
        return x_dict["author"]


def hgt(gnn: Local) -> None:
    whole, late = typed.dblp(), list[tuple[str, str]]()
    graph, forward = whole.clone(), [key for key in whole.edge_types if not key[1].startswith("rev_")]
    for key in forward:
        edges = whole[key].edge_index[:, torch.randperm(whole[key].num_edges)]
        graph[key].edge_index, rest = edges.tensor_split([edges.shape[1] * 9 // 10], 1)
        late += [(f"{key[0]}:{source}", f"{key[2]}:{target}") for source, target in rest.T.tolist()]
    typed.with_reverses(graph, *forward)
    module, head, labels = Hgt(graph), torch.nn.Linear(WIDTH, 4), graph["author"].y
    given = graph.x_dict, graph.edge_index_dict
    train(
        torch.nn.ModuleList([module, head]),
        lambda: functional.cross_entropy(head(module(*given)), labels),
        25,
    )
    gnn.load(graph)
    gnn.import_module(module)
    nodes, late = (
        [f"author:{at}" for at in range(len(labels))],
        [late[at] for at in torch.randperm(len(late))],
    )
    measure("HGT on dblp", gnn, late, nodes, module(whole.x_dict, whole.edge_index_dict))


class Appnp(torch.nn.Module):
    def __init__(self, features: int, classes: int, hops: int) -> None:
        super().__init__()
        self.mlp, self.hops = nn.MLP([features, WIDTH, classes], norm=None), nn.APPNP(hops, 0.1)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.hops(self.mlp(x), edge_index)


def appnp(gnn: Local, hops: int) -> None:
    once, x, labels = map(torch.tensor, real_graph("amazon_photo"))
    graph = data.Data(x, torch.cat([once := once.long(), once.flip(0)], 1), y=labels.long())
    early, late = once[:, torch.randperm(once.shape[1])].tensor_split([once.shape[1] * 9 // 10], 1)
    module, early = (
        Appnp(graph.num_features, int(graph.y.max()) + 1, hops),
        torch.cat([early, early.flip(0)], 1),
    )
    train(module, lambda: functional.cross_entropy(module(graph.x, early), graph.y))
    gnn.load(early, graph.x)
    gnn.import_module(module)
    truth = module(graph.x, graph.edge_index)
    measure(
        f"APPNP on amazon_photo, {hops} hops", gnn, late.T.tolist(), [*map(str, range(len(truth)))], truth
    )


CASES: dict[str, Callable[[Local], None]] = {"r-gcn": r_gcn, "hgt": hgt}
CASES |= {"appnp2": lambda gnn: appnp(gnn, 2), "appnp10": lambda gnn: appnp(gnn, 10)}

if __name__ == "__main__":
    print(processor())
    print_row("", "one row", "worst error", "edges a second", "one edge, ms", "build, s", "kB a node")
    WORK.mkdir(exist_ok=True)
    for case in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory(dir=WORK) as home, Local(home, device="cpu") as local:
            CASES[case](local)
