"""PyG in a process of its own, since pyg-lib needs an older torch than `Local` allows.

Run as a script it calls the methods of `Trainer` that its standard input names. `start` is the other end.
"""

import pickle
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

FAN_OUTS, TRAINING_FAN_OUTS = [25, 10, 5], [10, 5, 5]
WIDTH, STEPS, BATCH = 64, 200, 256


@contextmanager
def start() -> Iterator[Callable[..., Any]]:
    python = Path(__file__).parents[1] / ".peer/bin/python"
    with subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(method: str, *arguments: object) -> Any:
            assert process.stdin and process.stdout
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield call


def make(kind: str, features: int, layers: int, width: int = WIDTH) -> torch.nn.Module:
    from torch_geometric.nn import models

    return getattr(models, kind)(
        features, width, layers, dropout=0.5, **({"heads": 4} if kind == "GAT" else {})
    )


class Trainer:
    """One of PyG's models with a linear head, as PyG's users train it."""

    def graph(self, edges: np.ndarray, features: np.ndarray) -> None:
        from torch_geometric.data import Data
        from torch_geometric.utils import to_undirected

        self.data = Data(edge_index=to_undirected(torch.from_numpy(edges).T), num_nodes=len(features))
        self.features, self.sampler, self.training_samplers = torch.from_numpy(features), None, {}

    def train(self, kind: str, layers: int, width: int, labels: np.ndarray, path: Path) -> None:
        """The file does not hold the head."""
        from torch_geometric.sampler import NeighborSampler

        torch.manual_seed(0)
        self.module = make(kind, self.features.shape[1], layers, width)
        head, targets = torch.nn.Linear(width, int(labels.max()) + 1), torch.from_numpy(labels)
        optimiser = torch.optim.Adam([*self.module.parameters(), *head.parameters()], 0.01, weight_decay=5e-4)
        if layers not in self.training_samplers:
            self.training_samplers[layers] = NeighborSampler(self.data, TRAINING_FAN_OUTS[:layers])
        for _ in range(STEPS):
            vertices = torch.randint(len(labels), (BATCH,)).unique()
            logits = head(self._embed(self.training_samplers[layers], vertices, True).relu())
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, targets[vertices]).backward()
            optimiser.step()
        torch.save(self.module.state_dict(), path)

    def model(self, kind: str, layers: int, path: Path) -> None:
        self.layers, self.module, self.sampler = layers, make(kind, self.features.shape[1], layers), None
        self.module.load_state_dict(torch.load(path))
        self.module.eval()

    @torch.inference_mode()
    def whole_graph(self) -> tuple[np.ndarray, float]:
        """Every node's embedding, and the seconds of the pass. A sparse matrix is PyG's fastest way."""
        from torch_geometric.utils import to_torch_csr_tensor

        adjacency = self.data.edge_index
        if type(self.module).__name__ in ("GraphSAGE", "GIN"):  # with a matrix, the others count loops twice
            adjacency = to_torch_csr_tensor(adjacency, size=self.data.num_nodes)
        began = time.perf_counter()
        return self.module(self.features, adjacency).numpy(), time.perf_counter() - began

    @torch.inference_mode()
    def seconds(self, requests: Sequence[np.ndarray], trim: bool) -> list[float]:
        from torch_geometric.sampler import NeighborSampler

        self.sampler, spent = self.sampler or NeighborSampler(self.data, FAN_OUTS[: self.layers]), []
        for vertices in requests:
            began = time.perf_counter()
            self._embed(self.sampler, torch.from_numpy(vertices), trim).numpy()
            spent.append(time.perf_counter() - began)
        return spent

    @torch.inference_mode()
    def whole_neighborhood(self, vertex: int) -> float:
        """The seconds of one exact answer: the better of trimming each layer's nodes and not."""
        from torch_geometric.sampler import NeighborSampler

        self.sampler = NeighborSampler(self.data, [-1] * self.layers)
        return min(self.seconds([np.array([vertex])], trim)[0] for trim in (True, False))

    def _embed(self, sampler: Any, vertices: torch.Tensor, trim: bool) -> torch.Tensor:
        sample = sampler.sample_from_nodes(NodeSamplerInput(None, vertices))
        hops = {
            "num_sampled_nodes_per_hop": sample.num_sampled_nodes,
            "num_sampled_edges_per_hop": sample.num_sampled_edges,
        }
        inputs = self.features.index_select(0, sample.node), torch.stack([sample.row, sample.col])
        return self.module(*inputs, **(hops if trim else {}))[: len(vertices)]


if __name__ == "__main__":
    from torch_geometric.sampler import NodeSamplerInput

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trainer = Trainer()
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(trainer, method)(*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()
