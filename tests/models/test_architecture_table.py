"""The table of architectures in docs/models.md: each is trained on Cora, imported, indexed and written to.

With CONSTGNN_TEST_WRITE_TABLE set, the test rewrites the table. Otherwise it holds the table's claims to what
it finds, all but the figures.
"""

import os
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import constgnn
from support.architectures import ARCHITECTURES
from support.pyg import utils
from support.real_data import real_graph

PAGE, HIDDEN, STEPS, LATE, BATCH = Path(__file__).parents[2] / "docs/models.md", 32, 40, 500, 100
HEAD = [
    "| architecture | layers | imports | without an index | difference from PyG "
    "| one row, with an index | labels certified | edges a second |",
    "|---|--:|---|---|--:|--:|--:|--:|",
]


def trained(make, layers, features, edges, labels):
    """Returns the module and its logits."""
    torch.manual_seed(0)
    module, x, y = (
        make(features.shape[1], HIDDEN, layers, labels.max() + 1),
        torch.tensor(features),
        torch.tensor(labels),
    )
    optimiser, both = (
        torch.optim.Adam(module.parameters(), 0.01, weight_decay=5e-4),
        utils.to_undirected(torch.tensor(edges)),
    )
    for _ in range(STEPS):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x, both)[::2], y[::2]).backward()
        optimiser.step()
    with torch.no_grad():
        logits = module.eval()(x, both).numpy()
    assert np.mean(logits.argmax(axis=1)[1::2] == labels[1::2]) > 0.6
    return module, logits


def measure(gnn, module, logits, features, edges):
    nodes, norms = range(len(features)), np.linalg.norm(logits, axis=1)
    typical = float(np.sqrt(np.mean(norms**2)))
    gnn.load(edges.T[LATE:], features)
    gnn.import_module(module, classes=range(logits.shape[1]), model="classes")
    gnn.import_module(module, head="values", index=True)
    start = time.perf_counter()
    for batch in np.split(edges.T[:LATE], LATE // BATCH):
        gnn.change(add_edges=batch)
    rate = LATE / (time.perf_counter() - start)

    exact, rows = (gnn.embed_many(nodes, epsilon=epsilon) for epsilon in (0, typical / 10))
    difference = np.max(np.linalg.norm(exact.matrix - logits, axis=1) / np.maximum(norms, typical))
    assert difference < 1e-4
    assert (
        np.linalg.norm(rows.matrix - logits, axis=1) <= rows.error_bounds + 1e-4 * np.maximum(norms, typical)
    ).all()
    gnn.index(model="classes")
    classes = [gnn.classify_node(node, model="classes") for node in nodes[::10]]
    assert all(int(each.label) == logits[int(each.node)].argmax() for each in classes if each.label_certified)
    way = "exact" if gnn.models()["classes"].not_approximable else "sampled"
    shares = (
        np.mean([row.queries.total == 1 for row in rows]),
        np.mean([each.label_certified for each in classes]),
    )
    gnn.drop("default")
    return "yes", way, f"{difference:.0e}", *(f"{share:.1%}" for share in shares), f"{rate:,.0f}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*one way only")
def test_the_manuals_table(tmp_path):
    (edges, features, labels), lines = real_graph("cora"), list(HEAD)
    edges = np.random.default_rng(0).permutation(edges, axis=1)
    with constgnn.Local(tmp_path / "warm", device="cpu") as gnn:  # so that no row is charged for compiling
        first = next(iter(ARCHITECTURES.values()))
        measure(gnn, *trained(first, 2, features, edges, labels), features, edges)
    for name, make in ARCHITECTURES.items():
        for layers in (2, 3):
            with constgnn.Local(tmp_path / str(len(lines)), device="cpu") as gnn:
                cells = measure(gnn, *trained(make, layers, features, edges, labels), features, edges)
            lines.append(f"| {name} | {layers} | {' | '.join(cells)} |")
    before, _, rest = PAGE.read_text().partition(HEAD[0])
    table, gap, after = rest.partition("\n\n")
    if os.environ.get("CONSTGNN_TEST_WRITE_TABLE"):
        PAGE.write_text(before + "\n".join(lines) + gap + after)
    else:
        assert [line.split("|")[:5] for line in table.splitlines()[2:]] == [
            line.split("|")[:5] for line in lines[2:]
        ]
