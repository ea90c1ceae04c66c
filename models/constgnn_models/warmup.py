"""Run every serving kernel once, so that no request waits for the compiler or the device."""

import tempfile
from pathlib import Path

from constgnn_models.answers import Ask
from constgnn_models.estimator import Estimator
from constgnn_models.network import Network
from constgnn_models.synthetic import hub_graph, random_sage
from constgnn_storage.embedded import EmbeddedStore


def warm_up(device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = EmbeddedStore(Path(folder))
        store.publish("warm", hub_graph(500, 5000, 4), mean_threshold=None, seed=0)
        for widths, aggregator in (([4, 4], "gcn"), ([4, 4, 4], "mean")):
            estimator = Estimator(
                store.open("warm"), Network(random_sage(widths, aggregator=aggregator), device)
            )
            estimator.embed(["0", "499"], Ask(epsilon=1.0))
