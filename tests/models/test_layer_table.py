"""The table of layers in docs/reference/models.md. CONSTGNN_TEST_WRITE_TABLE=1 writes it."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from constgnn import Local
from constgnn_models.model.steps.kinds import STEPS
from constgnn_storage.stores.check import check_graph
from support.architectures import shaken
from support.layers import LAYERS, Live

PAGE = Path(__file__).parents[2] / "docs/reference/models.md"
HEAD = "| layer | hops | messages |\n|---|--:|---|\n"


def pygs(module, live):
    """In float64, since PyG's standard deviation loses digits in float32."""
    with torch.no_grad():
        return module(
            *(each.double() if each.is_floating_point() else each for each in live.inputs())
        ).numpy()


def measure(gnn, name):
    live, module = Live(gnn, name), shaken(LAYERS[name])
    gnn.import_module(module, head="values")
    model = gnn._registry.load(gnn._registry.resolve("default"))
    inner = [step for each in model.aggregations if each.program for step, _ in each.program.steps]
    assert all(type(step) is STEPS[step.name] for step in [*inner, *(step for step, _ in model.steps)])
    torch.set_default_dtype(torch.float64)
    try:
        truth = pygs(module.double(), live)
        rounding = 1e-5 * (norm := np.sqrt((truth**2).sum(axis=1).mean()))
        assert np.linalg.norm(gnn.embed_many(live.ids, epsilon=0).matrix - truth, axis=1).max() <= rounding
        gnn.index()
        for _ in range(5):
            live.write()
            truth = pygs(module, live)
            for epsilon in 1e35, norm / 300:
                found = gnn.embed_many(live.ids, epsilon=epsilon)
                assert (np.linalg.norm(found.matrix - truth, axis=1) <= found.error_bounds + rounding).all()
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.mean([each.queries.total == 1 for each in gnn.embed_many(live.ids, epsilon=norm / 10)]) > 0.95
    assert not check_graph(gnn._store, "default").findings
    by_edge = any(step.program and step.program.steps for step in model.aggregations)
    return f"| {name} | {(len(model.layers) - 1)} | {'worked out for each edge' if by_edge else 'fused'} |\n"


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.slow
def test_a_layer_equals_pyg_and_keeps_its_bound_through_writes(home, name):
    with Local(home, device="cpu") as gnn:
        row = measure(gnn, name)
    if os.environ.get("CONSTGNN_TEST_WRITE_TABLE"):
        text = re.sub(
            rf"^\| {re.escape(name)} \| \d+ \| (fused|worked).*\n", "", PAGE.read_text(), flags=re.M
        )
        before, table, after = re.split(rf"({re.escape(HEAD)}(?:\|.*\n)*)", text)
        PAGE.write_text(before + table + row + after)
    assert row in PAGE.read_text()
