"""The device path. The same code runs on the CPU, and on a GPU where there is one."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from constgnn_models import device
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.device import launch, pick_device
from constgnn_models.importers import from_module
from constgnn_models.indexer import ModelIndexer
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.stores.check import check_graph
from constgnn_storage.stores.embedded import EmbeddedStore
from support.architectures import ARCHITECTURES, shaken
from support.indexes import build

BLOCK = np.arange(300, dtype=np.float32).reshape(100, 3)


def holding(most_rows):
    def double(rows):
        if len(rows) > most_rows:
            raise torch.OutOfMemoryError
        return 2 * rows

    return double


def test_running_out_of_memory_splits_the_block():
    assert (launch(holding(7), BLOCK, pick_device("auto")).result() == 2 * BLOCK).all()
    with pytest.raises(Unavailable, match="no memory"):
        launch(holding(0), BLOCK, pick_device("auto"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_block_larger_than_the_gpu_may_use_is_split():
    device, block = pick_device("cuda:0"), np.ones((1 << 20, 128), np.float32)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(block.nbytes / 2 / torch.cuda.mem_get_info()[1], device)
    try:
        assert (launch(lambda rows: rows.sum(dim=1), block, device).result() == 128).all()
        assert torch.cuda.memory_stats()["num_ooms"] > 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@pytest.mark.parametrize("name", ["`GraphSAGE()`", "`GCN()`", "`GAT(heads=4)`"])
def test_builds_and_exact_answers_of_every_model_multiply_on_the_device(tmp_path, monkeypatch, name):
    """Without a GPU, the CPU under the name `cpu:0` takes its place."""
    where = "cuda" if torch.cuda.is_available() else "cpu:0"
    model, found = from_module(shaken(ARCHITECTURES[name], 16, 64, 2, 3), head="values").model, {}
    launched, nodes = [], list(map(str, range(0, 3000, 30)))
    monkeypatch.setattr(device, "pick_device", torch.device)
    monkeypatch.setattr(device, "launch", lambda *given: launched.append(given[2]) or launch(*given))
    with EmbeddedStore(tmp_path) as store:
        store.publish("g", hub_graph(3000, 30_000, 16))
        for each in "cpu", where:
            store.indexer = ModelIndexer(each)
            index = build(store, "g", model, 0.01)
            assert set(launched) == {torch.device(each)} - {torch.device("cpu")}
            launched.clear()
            answering = Estimator(store.open("g"), Network(model, each), index)
            found[each] = [answering.embed(nodes, Ask(epsilon)).values for epsilon in (1e9, 0)]
            assert answering.sampler or bool(launched) == (each == where)
        assert not check_graph(store, "g").findings
    np.testing.assert_allclose(found[where], found["cpu"], atol=1e-5)


def test_reduced_precision_is_turned_off():
    torch.set_float32_matmul_precision("high")
    pick_device("cpu")
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("name", ["cuda:99", "cuda:", "gpu", ""])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InvalidRequest, match="device"):
        pick_device(name)


AFTER_WARM_UP = """
import pathlib, sys
from numba.core.dispatcher import Dispatcher
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_models.warmup import warm_up
from constgnn_storage.stores.embedded import EmbeddedStore

def compiled():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("constgnn")]
    kernels = [item for module in modules for item in vars(module).values() if isinstance(item, Dispatcher)]
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}

warm_up("cpu")
warm, store = compiled(), EmbeddedStore(pathlib.Path(sys.argv[1]))
for threshold in (32, None):
    store.publish("g", hub_graph(3000, 30000, 6), mean_threshold=threshold, replace=True)
    for depth in (1, 2, 3):
        for aggregator in ("mean", "gcn"):
            network = Network(random_sage([6] * (depth + 1), "tanh", aggregator))
            estimator = Estimator(store.open("g"), network)
            for ask in (Ask(0), Ask(0.5), Ask(0.01, 0.05, 900), Ask(0.01, 0.05, 900, best_effort=True)):
                for nodes in (["0"], ["2999"], ["x"], ["0", "1", "x", "2998", "2999"], []):
                    estimator.embed(nodes, ask)
print(sorted(compiled() - warm))
"""


def test_no_request_compiles_a_kernel_after_the_warm_up(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", AFTER_WARM_UP, tmp_path], text=True).strip() == "[]"


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that cannot compute, or none")
def test_a_gpu_that_is_listed_but_cannot_compute_is_passed_over(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(device, "_automatic", device._automatic.__wrapped__)
    assert device.pick_device("auto").type == "cpu" and "so the CPU is used" in caplog.text
    with pytest.raises(InvalidRequest, match="cannot compute on device 'cuda'"):
        device.pick_device("cuda")
