"""Telling a user that a model would be answered exactly, or nearly, and what an index would take."""

from contextlib import suppress

import numpy as np
from rich.filesize import decimal

from constgnn.operations.home import Home
from constgnn.operations.listings import examples
from constgnn_models.answers import Ask, survey
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.model import Model
from constgnn_models.network import Fitted, Network
from constgnn_models.registry import ModelId
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.graph.oracles import sample_vertices

_NODES, _MAX_QUERIES = 64, 100_000
_EXACT = "Without an index, every answer is exact, at a cost that grows with the neighbourhood."


def index_advice(home: Home, graph: str, model_id: ModelId, model: Model) -> str | None:
    """None where the model has an index."""
    with suppress(ConstgnnError):  # such as a graph that is not loaded yet
        stored = home.store.open(graph)
        estimator, info = Estimator(stored, Network(model)), stored.info
        if info.index_of(*model_id) or info.index_of(*model_id, outdated=True):
            return None
        start = _without(home, estimator)
        options = (("graph", graph), ("model", model_id.name))
        command = "constgnn index" + "".join(
            f" --{flag} {name}" for flag, name in options if name != "default"
        )
        return (
            f"{start} `{command}` would answer {'any node' if estimator.sampler else 'most nodes'} from one "
            f"row, and take {decimal(info.nodes * estimator.fitted.bytes_a_node)}."
        )
    size = Fitted(Network(model), None).bytes_a_node
    return (
        "Without an index, most trained models are answered exactly, at a cost that grows with the "
        f"neighbourhood. `constgnn index` would take {size:,} bytes a node."
    )


def _without(home: Home, estimator: Estimator) -> str:
    if not estimator.sampler:
        return _EXACT
    graph = estimator.graph
    vertices = sample_vertices(graph, 16 * _NODES)
    norm = survey.scale(estimator, graph.ids(vertices[:_NODES]), _MAX_QUERIES).typical_norm
    first = estimator.sampler.plan(norm / 10, Ask.delta).checks[0].draws
    start = "Without an index, at an epsilon of a tenth of the typical norm,"
    if first >= max(node["degree"] for node in examples(home, graph.info.name)["nodes"]):
        return f"{start} answers are exact or nearly so, at a cost that grows with the neighbourhood."
    share = np.mean(graph.degree(vertices) <= first)
    return f"{start} a node with up to {first:,} neighbours reads them all. That is {share:.1%} of a sample."
