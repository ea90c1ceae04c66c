"""Embeddings on a GPU beside the same code on the CPU, and beside PyG on that GPU.

It needs only the storage and models packages, torch and torch_geometric. PyG gets its best case: the whole
graph and all features are already on the GPU, and its 25 x 10 sample is drawn there, with replacement.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from constgnn_models.model.steps.sage import Sage
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected

from constgnn_models.answers import MAX_QUERIES, Ask, survey
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.oracles import sample_vertices
from constgnn_storage.stores.embedded import EmbeddedStore


class PygOnGpu:
    def __init__(self, data: GraphData, model: Sage) -> None:
        self.features = torch.from_numpy(data.features).cuda()
        targets, self.sources = to_undirected(
            torch.from_numpy(np.stack([data.sources, data.targets])).cuda().long()
        )
        self.degrees = torch.bincount(targets, minlength=len(self.features))
        self.starts = self.degrees.cumsum(0) - self.degrees
        self.convs = [SAGEConv(*layer.neighbor.shape[::-1]).cuda() for layer in model.layers]
        for conv, layer in zip(self.convs, model.layers, strict=True):
            parts = {"lin_l.weight": layer.neighbor, "lin_l.bias": layer.bias, "lin_r.weight": layer.root}
            conv.load_state_dict({key: torch.tensor(value) for key, value in parts.items()})

    @torch.inference_mode()
    def embed(self, vertices: Ints) -> Floats:
        return self._hidden(2, torch.from_numpy(vertices).cuda()).cpu().numpy()

    def _hidden(self, level: int, vertices: torch.Tensor) -> torch.Tensor:
        if not level:
            return self.features[vertices]
        fan_out = (10, 25)[level - 1]
        slots = (torch.rand(len(vertices), fan_out, device="cuda") * self.degrees[vertices, None]).long()
        drawn = self.sources[(self.starts[vertices, None] + slots).clamp_(max=len(self.sources) - 1)].ravel()
        below, places = (
            self._hidden(level - 1, torch.cat([vertices, drawn])),
            torch.arange(len(drawn), device="cuda"),
        )
        inputs = below[len(vertices) :], below[: len(vertices)]
        out = self.convs[level - 1](inputs, torch.stack([places, places // fan_out]))
        return out.relu_() if level == 1 else out


def ours(estimator: Estimator, ask: Ask, vertices: Ints) -> Floats:
    return estimator.embed(list(map(str, vertices.tolist())), ask).values


def measure(side: Callable[[Ints], Floats], requests: list[Ints]) -> tuple[float, Floats]:
    times, values = [], []
    for request in requests[:5] + requests:
        start = time.perf_counter()
        values.append(side(request))
        times.append(1000 * (time.perf_counter() - start))
    return float(np.median(times[5:])), np.concatenate(values[5:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 4])
    options, random = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(1)
    data = hub_graph(options.nodes, 10 * options.nodes, 128)
    cases = {
        "random node": list(random.choice(options.nodes, (500, 1))),
        "top hub": [np.array([0])] * 20,
        "1,024 nodes": list(random.choice(options.nodes, (20, 1024))),
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print("| hidden | case | side | p50 ms | speed against our CPU | error p99 | differs from our CPU by |")
    with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
        store.publish("graph", data, seed=1)
        graph = store.open("graph")
        for hidden in (64, 1024):
            model = random_sage([128, hidden, hidden])
            exact = Estimator(graph, Network(model))
            norm = survey.scale(exact, graph.ids(sample_vertices(graph, 1000)), MAX_QUERIES).typical_norm
            sides: dict[str, Callable[[Ints], Floats]] = {}
            for threads in options.threads:
                pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None
                for device in ("cpu", "cuda"):
                    estimator = Estimator(graph, Network(model, device, pool))
                    sides[f"{device}, {threads} threads"] = partial(ours, estimator, Ask(norm / 10))
            sides["PyG 25 x 10"] = PygOnGpu(data, model).embed
            for case, requests in cases.items():
                truth = ours(
                    exact, Ask(0, max_queries=10**9), np.concatenate(requests[: 1 if "hub" in case else None])
                )
                results = {name: measure(side, requests) for name, side in sides.items()}
                base, base_values = next(iter(results.values()))
                for name, (p50, values) in results.items():
                    error = np.percentile(np.linalg.norm(values - truth, axis=1), 99) / norm
                    gap = np.linalg.norm(values - base_values, axis=1).max() / norm
                    figures = f"{p50:.3f} | {base / p50:.2f}x | {error:.2%} | {gap:.1e}"
                    print(f"| {hidden} | {case} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
