"""An explanation of a node with 131 edges, beside 131 requests that each assume one of them away.

Both go to one server. It reads AMLSim as the tests do, from the folder in CONSTGNN_TEST_DATA.
"""

import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import numpy as np
import torch

from constgnn import Client, Local
from trained import seconds
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.event_streams import CLASSES, stream, tensors
from support.processes import service, wait_until
from support.pyg import data, nn, utils

EDGES = 131


def trained(module: torch.nn.Module, graph: Any) -> torch.nn.Module:
    optimiser = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-4)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(graph.x, graph.edge_index), graph.y).backward()
        optimiser.step()
    return module.eval()


def one_by_one(client: Client, node: int, others: list[int], epsilon: float) -> None:
    for other in others:
        client.classify_node(node, epsilon=epsilon, assume={"remove_edges": [[other, node]]})


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    WORK.mkdir(exist_ok=True)
    own = stream("amlsim")
    edges, labels = utils.to_undirected(tensors(own.table)[0]), torch.zeros(len(own.x)).long()
    labels[own.table.target[own.table.label].to_numpy().copy()] = 1
    degrees = torch.bincount(edges[1])
    node = int(torch.where(degrees >= EDGES, degrees, len(own.x)).argmin())
    others, surplus = edges[0, edges[1] == node].split([EDGES, int(degrees[node]) - EDGES])
    edges = edges[:, ~((edges == node).any(0) & torch.isin(edges, surplus).any(0))]
    graph, others = data.Data(own.x, edges, y=labels), others.tolist()
    print(f"{processor()}. Node {node} has {len(others)} edges.")
    print_row("", "explain, ms", "over `assume` at epsilon 0.1", "at epsilon 0")
    for module in nn.GraphSAGE(1, 32, 2, 2), nn.GAT(1, 32, 2, 2, heads=2):
        with tempfile.TemporaryDirectory(dir=WORK) as home, Local(home, device="cpu") as gnn:
            gnn.load(data.Data(graph.x, edges))
            gnn.import_module(trained(module, graph), classes=CLASSES, index=True)
            with service("--home", home, stdout=DEVNULL, stderr=DEVNULL) as (_, http):
                wait_until(lambda: http.get("/readyz").is_success)
                client = Client(str(http.base_url))
                assert client.explain(node).weighed == EDGES
                rounds = [
                    [
                        seconds(client.explain, node),
                        *(seconds(one_by_one, client, node, others, e) for e in (0.1, 0)),
                    ]
                    for _ in range(7)
                ]
        ours, *theirs = np.median(rounds[2:], axis=0)
        print_row(type(module).__name__, f"{1000 * ours:.1f}", *(f"{each / ours:.0f}x" for each in theirs))
