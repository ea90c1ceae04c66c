"""What switching from one version of a model to another would change, on a sample of nodes."""

from contextlib import suppress
from typing import Any

import numpy as np

from constgnn.operations.home import Home
from constgnn_models.answers import Answers, Ask
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.fitting import misfit
from constgnn_models.model.model import Model
from constgnn_models.network import Network
from constgnn_models.registry import ModelId
from constgnn_storage.errors import ConstgnnError
from constgnn_storage.graph.oracles import sample_vertices

_SAMPLE, _MOST_QUERIES = 500, 100_000


def change_lines(home: Home, new: ModelId, graphs: list[str]) -> list[str]:
    """How far its answers are from the served version's. A graph that cannot tell is left out."""
    lines, old = [], home.registry.served(new.name)
    for graph in graphs:
        with suppress(ConstgnnError):
            lines += _compared(home, graph, old, new) if old and old != new else []
    return lines


def _compared(home: Home, graph: str, old: ModelId, new: ModelId) -> list[str]:
    """From their rows, where they have any."""
    stored, models = home.store.open(graph), [home.registry.load(each) for each in (old, new)]
    fitting = [each for each in models if isinstance(each, Model) and not misfit(each, stored.info)]
    if len(fitting) < len(models) or not stored.info.nodes:
        return []
    networks = [Network(model, home.settings.device) for model in fitting]
    nodes = stored.ids(sample_vertices(stored, _SAMPLE * len(stored.info.types or [0])))
    nodes = [node for node in nodes if all(each.embeds(node) for each in networks)][:_SAMPLE]
    answers = []
    for network, owner in zip(networks, (old, new), strict=True):
        index = stored.info.index_of(*owner)
        answers.append(
            Estimator(stored, network, index).embed(nodes, Ask(1e30 if index else 0, 0.05, _MOST_QUERIES))
        )
    kept = np.setdiff1d(np.arange(len(nodes)), [place for each in answers for place in each.errors]).astype(
        int
    )
    if not len(kept):
        return []
    parts = [*_labels(fitting, answers, kept), _embeddings(*(each.values[kept] for each in answers))]
    switch = f"going from {old.version} to {new.version}"
    return [f"On {len(kept):,} nodes of graph {graph!r}, {switch} {' and '.join(parts)}."]


def _labels(models: list[Model], answers: list[Answers], kept: Any) -> list[str]:
    labels = []
    for model, own in zip(models, answers, strict=True):
        if not (head := Head.of(model)):
            return []
        chances = head.classify(own.values[kept], *np.zeros((2, len(kept)))).probabilities
        chosen = chances > 0.5 if head.multilabel else chances == chances.max(axis=1, keepdims=True)
        labels.append([{head.names[at] for at in np.flatnonzero(row)} for row in chosen])
    changed = sum(one != other for one, other in zip(*labels, strict=True))
    return [f"changes {changed:,} labels ({changed / len(kept):.1%})"]


def _embeddings(old: Any, new: Any) -> str:
    if old.shape != new.shape:
        return f"changes the embeddings' width from {old.shape[1]} to {new.shape[1]}"
    norm = np.linalg.norm(old.astype(float)) or 1
    return (
        f"moves the embeddings by {np.linalg.norm(new.astype(float) - old) / norm:.1%} of their typical norm"
    )
