"""Hold an imported model to the module that it came from, on a probe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.survey import TOLERANCE
from constgnn_models.importers.calls import Call
from constgnn_models.importers.lowering import Ending
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.tables import on_probe
from constgnn_models.model.model import Model
from constgnn_models.model.steps.step import Bounded
from constgnn_models.network import Network
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.memory import MemoryGraph


def check_parity(model: Model, probe: Probe, ending: Ending, weighted: bool) -> float:
    """The largest difference from the module's embeddings, logits or scores, over their typical norm."""
    estimator = Estimator(MemoryGraph("probe", probe.graph(weighted)), Network(on_probe(model, probe)))
    types = [model.node_types[value] for value in model.embeddings]
    embeddings = [estimator.embed(probe.ids(name), Ask(0)).values for name in types]
    errors = []
    for rows, call in zip(embeddings, ending.logits, strict=True):
        values: NDArray[Any] = rows.astype(np.float64)
        if model.head and not model.returns:
            values = values @ model.head.weight.T + model.head.bias
        errors.append(_difference(values, call))
    if ending.edges and (decoder := model.decoder):
        space = ending.edges.output.space
        ends = (Bounded.exact(embeddings[-end][probe.ends(space)[end]]) for end in (0, 1))
        features = probe.attributes.get(space) if not isinstance(space, str) else None
        scores = decoder.scores(next(ends), next(ends), None if features is None else features.numpy())
        errors.append(_difference(scores.rows, ending.edges.output))
    return max(errors)


def _difference(values: NDArray[Any], call: Call) -> float:
    expected = call.output.double().numpy()
    if expected.size == (nodes := len(values)):
        values, expected = values[:, -1:], expected.reshape(-1, 1)
    if expected.shape != values.shape:
        raise InvalidRequest(
            f"the module returns shape {expected.shape}, where its layers give {values.shape}"
        )
    norms = np.linalg.norm(expected, axis=1)
    errors = np.linalg.norm(values - expected, axis=1) / np.maximum(norms, np.sqrt((norms**2).mean()) or 1)
    if different := int((~(errors <= TOLERANCE)).sum()):
        raise InvalidRequest(
            f"the module differs from its layers on {different} of {nodes} nodes of a test graph, by up to "
            f"{errors.max():.2g} of the typical norm: a hook, a change in place or the size of the graph "
            "does more than they do"
        )
    return float(errors.max())
