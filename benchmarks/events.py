"""Decisions on new edges beside PyG, the rate of events beside plain edges, and a steady stream's space.

It reads the public data as the tests do, from the folder in CONSTGNN_TEST_DATA.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from constgnn import Local
from servers import redis_server
from trained import seconds
from workload import WORK, print_row, processor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.event_streams import CLASSES, LAYERS, Stream, spelt, stream, tensors
from support.events import Embedder
from support.pyg import nn, utils

BATCH = 1000


@contextmanager
def opened(store: str = "") -> Iterator[Local]:
    with tempfile.TemporaryDirectory(dir=WORK) as home, Local(home, store=store, device="cpu") as gnn:
        yield gnn
        if store:
            gnn.drop("default")


def graph_sage(own: Stream) -> torch.nn.Module:
    """Trained to tell the accounts that have received a fraud."""
    past, module, head = own.table[: own.cut], nn.GraphSAGE(1, 32, 2), torch.nn.Linear(32, 2)
    labels, edges = torch.zeros(len(own.x)).long(), tensors(own.held(own.cut))[0]
    labels[past.target[past.label].to_numpy().copy()] = 1
    optimiser = torch.optim.Adam([*module.parameters(), *head.parameters()], 0.01, weight_decay=1e-4)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(module(own.x, edges)), labels).backward()
        optimiser.step()
    return module.eval()


def rate(own: Stream, module: torch.nn.Module, store: str, plain: bool = False) -> float:
    """Of the last fifth. Plain edges are its pairs of accounts, which neither repeat nor expire."""
    late = own.table[own.cut :]
    with opened(store) as gnn:
        if plain:
            gnn.load(
                own.held(own.cut)[["source", "target"]].to_numpy(), own.x, directed=True, duplicates="merge"
            )
        else:
            own.load(gnn)
        gnn.import_module(module, index=True)
        edges = late[["source", "target"]].to_numpy().tolist() if plain else spelt(late)
        batches = (edges[at : at + BATCH] for at in range(0, len(edges), BATCH))
        spent = [seconds(gnn.change, add_edges=batch, create_nodes=True) for batch in batches]
    return BATCH / float(np.median(spent[1:-1]))


def decisions(own: Stream, module: torch.nn.Module) -> list[str]:
    """PyG's forward pass is timed with and without finding the two ends' neighbourhoods."""
    (edges, features), asked = tensors(own.held(own.cut)), own.table[own.cut :][:400]
    times: list[tuple[float, ...]] = []

    def around(pair: torch.Tensor) -> Any:
        return utils.k_hop_subgraph(pair, 2, edges, relabel_nodes=True, num_nodes=len(own.x), directed=True)

    with opened() as gnn, torch.inference_mode():
        own.load(gnn)
        gnn.import_module(module, classes=CLASSES, index=True)
        for edge, pair, value in zip(spelt(asked), tensors(asked)[0].T, tensors(asked)[1], strict=True):
            nodes, near, places, kept = around(pair)
            forward = seconds(module, own.x[nodes], near, features[kept], places[:, None], value[None])
            ours = seconds(gnn.classify_edges, [edge], create_nodes=True, threshold=0.5, label="fraud")
            times.append((ours, forward + seconds(around, pair), forward))
    ours, whole, forward = 1e6 * np.median(times[50:], axis=0)
    return [f"{ours:.0f}", f"{whole / ours:.1f}x", f"{forward / ours:.1f}x"]


def steady(windows: int = 10, size: int = 100_000, nodes: int = 20_000) -> None:
    """The peaks in each window after the first, which fills the graph. Mapped files do not count as heap."""
    random, peaks = np.random.default_rng(0), []
    with opened() as gnn:
        gnn.create(features=1, directed=True, edge_features=2, window=size)
        for start in range(0, (windows + 1) * size, BATCH):
            ends, values = (
                random.integers(nodes, size=(BATCH, 2)).tolist(),
                random.normal(size=(BATCH, 2)).tolist(),
            )
            rows = enumerate(zip(ends, values, strict=True), start)
            edges = [
                {"id": at, "source": s, "target": t, "time": at, "features": row}
                for at, ((s, t), row) in rows
            ]
            gnn.change(add_edges=edges, create_nodes=True)
            if start + BATCH == size:
                gnn.import_module(Embedder(inputs=1), index=True)
            heap = int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
            peaks.append((heap, _size(gnn._engine.folder)))
    by_window = np.reshape(peaks, (windows + 1, -1, 2)).max(axis=1)[1:] / 1e6
    print_row("window", *map(str, range(1, windows + 1)))
    for name, row in zip(("heap, MB", "disk, MB"), by_window.T, strict=True):
        print_row(name, *(f"{each:.0f}" for each in row))


def _size(folder: Path) -> int:
    try:
        return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
    except FileNotFoundError:  # a compaction has just deleted a generation
        return _size(folder)


if __name__ == "__main__":
    torch.set_num_threads(1)
    WORK.mkdir(exist_ok=True)
    print(processor())
    if sys.argv[1:] == ["steady"]:
        sys.exit(steady())
    titles = "decision, µs", "over PyG", "over its forward pass", "events a second", "share of plain edges"
    print_row("", *titles, "on Redis", "share")
    with redis_server() as (url, _):
        for name in sys.argv[1:] or ("amlsim", "bitcoin_otc"):
            sage = graph_sage(own := stream(name))
            plain = [rate(own, sage, store, plain=True) for store in ("", url)]
            print_row(
                f"{name}, plain edges, GraphSAGE", *[""] * 3, f"{plain[0]:,.0f}", "", f"{plain[1]:,.0f}", ""
            )
            for layer in "GraphSAGE", *LAYERS:
                module = own.trained(layer) if layer in LAYERS else sage
                cells = decisions(own, module) if layer in LAYERS else [""] * 3
                for store, peer in zip(("", url), plain, strict=True):
                    cells += [f"{(ours := rate(own, module, store)):,.0f}", f"{ours / peer:.0%}"]
                print_row(f"{name}, {layer}", *cells)
