"""The table of architectures in docs/reference/models.md: each is trained on Cora, imported, indexed and
written to.

With CONSTGNN_TEST_WRITE_TABLE set, the test rewrites the table. Otherwise it holds the table to what it
finds, all but the rate of writes and the difference from PyG, which has a fixed limit.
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

PAGE, HIDDEN, STEPS, LATE, BATCH = Path(__file__).parents[2] / "docs/reference/models.md", 32, 40, 500, 100
LEAST_SHARE, SLACK = 0.95, 0.03
"""Every share must reach the first, and lie within the second of the table's. Training differs by machine."""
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
    assert min(shares) >= LEAST_SHARE
    gnn.drop("default")
    return "yes", way, f"{difference:.0e}", *(f"{share:.1%}" for share in shares), f"{rate:,.0f}"


def claims(line):
    """The four cells of words, and the two shares."""
    cells = line.split("|")
    return [*cells[1:5], *(float(cell.strip(" %")) / 100 for cell in cells[6:8])]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*one way only")
def test_the_manuals_table(tmp_path):
    (edges, features, labels), lines = real_graph("cora"), list(HEAD)
    edges = np.random.default_rng(0).permutation(edges, axis=1)
    if writing := os.environ.get("CONSTGNN_TEST_WRITE_TABLE"):  # so that no rate is charged for compiling
        with constgnn.Local(tmp_path / "warm", device="cpu") as gnn:
            first = next(iter(ARCHITECTURES.values()))
            measure(gnn, *trained(first, 2, features, edges, labels), features, edges)
    for name, make in ARCHITECTURES.items():
        for layers in (2, 3):
            with constgnn.Local(tmp_path / str(len(lines)), device="cpu") as gnn:
                cells = measure(gnn, *trained(make, layers, features, edges, labels), features, edges)
            lines.append(f"| {name} | {layers} | {' | '.join(cells)} |")
    before, _, rest = PAGE.read_text().partition(HEAD[0])
    table, gap, after = rest.partition("\n\n")
    if writing:
        PAGE.write_text(before + "\n".join(lines) + gap + after)
    else:
        for published, found in zip(table.splitlines()[2:], lines[2:], strict=True):
            assert claims(published) == pytest.approx(claims(found), abs=SLACK), found
