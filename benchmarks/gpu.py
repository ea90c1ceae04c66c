"""A GPU beside the CPU: sampled embeddings, also beside PyG on that GPU, and a GCN's build and exact answer.

It needs only the storage and models packages, torch and torch_geometric. PyG gets its best case: the whole
graph and all features are already on the GPU, and its 25 x 10 sample is drawn there, with replacement.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from constgnn_models.answers import MAX_QUERIES, Ask, survey
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import encode
from constgnn_models.importers import from_module
from constgnn_models.indexer import ModelIndexer
from constgnn_models.model.model import Model
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.oracles import sample_vertices
from constgnn_storage.stores.embedded import EmbeddedStore
from constgnn_storage.stores.indexing import Order

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import pyg  # noqa: I001 (first, since it lets PyG import on a torch without TorchScript)
from pyg_peer import sage_weights


class PygOnDevice:
    def __init__(self, data: GraphData, model: Model, device: str) -> None:
        self.device, self.features = device, torch.from_numpy(data.features).to(device)
        targets, self.sources = pyg.utils.to_undirected(
            torch.from_numpy(np.stack([data.sources, data.targets])).to(self.device).long()
        )
        self.degrees = torch.bincount(targets, minlength=len(self.features))
        self.starts = self.degrees.cumsum(0) - self.degrees
        layers = sage_weights(model)
        self.convs = [pyg.nn.SAGEConv(*layer["lin_l.weight"].shape[::-1]).to(device) for layer in layers]
        for conv, layer in zip(self.convs, layers, strict=True):
            conv.load_state_dict(layer)

    @torch.inference_mode()
    def embed(self, vertices: Ints) -> Floats:
        return self._hidden(2, torch.from_numpy(vertices).to(self.device)).cpu().numpy()

    def _hidden(self, level: int, vertices: torch.Tensor) -> torch.Tensor:
        if not level:
            return self.features[vertices]
        fan_out = (10, 25)[level - 1]
        slots = (torch.rand(len(vertices), fan_out, device=self.device) * self.degrees[vertices, None]).long()
        drawn = self.sources[(self.starts[vertices, None] + slots).clamp_(max=len(self.sources) - 1)].ravel()
        below, places = (
            self._hidden(level - 1, torch.cat([vertices, drawn])),
            torch.arange(len(drawn), device=self.device),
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


def gcn(store: EmbeddedStore, hidden: int, other: str) -> None:
    """Each is timed the second time. The exact answer reads no index."""
    torch.manual_seed(0)
    model, _ = from_module(pyg.nn.GCN(128, hidden, 2).eval(), graph=store.open("graph"))
    values = []
    for device in "cpu", other:
        store.indexer, estimator = (
            ModelIndexer(device),
            Estimator(store.open("graph"), Network(model, device)),
        )
        for _ in range(2):
            start = time.perf_counter()
            value = ours(estimator, Ask(0, max_queries=10**9), np.array([0]))
            middle = time.perf_counter()
            store.add_index("graph", Order("gcn", encode(model), None))
            end = time.perf_counter()
            store.drop_indexes("graph", lambda index: True)
        values.append(value)
        gap = np.linalg.norm(value - values[0]) / np.linalg.norm(value)
        print(
            f"| {hidden} | {device} | {end - middle:.2f} | {1000 * (middle - start):,.1f} | {gap:.1e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 1024])
    parser.add_argument("--gcn-hidden", type=int, nargs="+", default=[64, 256])
    parser.add_argument("--device", default="cuda", help="what is held against the CPU")
    options, random = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(1)
    data = hub_graph(options.nodes, 10 * options.nodes, 128)
    cases = {
        "random node": list(random.choice(options.nodes, (500, 1))),
        "top hub": [np.array([0])] * 20,
        "1,024 nodes": list(random.choice(options.nodes, (20, 1024))),
    }
    card = "no GPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    print(f"{card}, torch {torch.__version__}")
    print("| hidden | case | side | p50 ms | speed against our CPU | error p99 | differs from our CPU by |")
    with tempfile.TemporaryDirectory() as folder, EmbeddedStore(Path(folder)) as store:
        store.publish("graph", data, seed=1)
        graph = store.open("graph")
        for hidden in options.hidden:
            model = random_sage([128, hidden, hidden])
            exact = Estimator(graph, Network(model))
            norm = survey.scale(exact, graph.ids(sample_vertices(graph, 1000)), MAX_QUERIES).typical_norm
            sides: dict[str, Callable[[Ints], Floats]] = {}
            for threads in options.threads:
                pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None
                for device in ("cpu", options.device):
                    estimator = Estimator(graph, Network(model, device, pool))
                    sides[f"{device}, {threads} threads"] = partial(ours, estimator, Ask(norm / 10))
            sides["PyG 25 x 10"] = PygOnDevice(data, model, options.device).embed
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
        print("\n| GCN's hidden | device | build s | the top hub, exactly: ms | differs from our CPU by |")
        for hidden in options.gcn_hidden:
            gcn(store, hidden, options.device)


if __name__ == "__main__":
    main()
