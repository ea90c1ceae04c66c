"""Classifying a node, from its certified embedding or from the balls around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from constgnn.operations.balls import ClassifyRooted
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.balls import NodeBody
from constgnn.operations.work import Results, Work
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.bounds.classes import Head
from constgnn_models.inference.choice import AnyEstimator
from constgnn_storage.errors import InvalidRequest


def classify_node(engine: Engine, body: NodeBody, node: str) -> Work:
    """Class probabilities for one node, from a GNN or a rooted RBS-GNN, each within `epsilon`."""
    if engine.kind(body.model) == "sage":
        return Work(ClassifyEmbedded(body.graph, body.model, engine.ask(body)), [(node, body.seed)])
    return Work(ClassifyRooted(engine.ask(body), body.seed, body.model, body.graph, node))


@dataclass(frozen=True)
class ClassifyEmbedded(Embed):
    """It is batched, limited and audited as the embeddings behind it are."""

    def one_row(self, engine: Engine, item: tuple[str, int | None]) -> None:
        """A class needs the head, so it goes the way of `at_once`."""

    def run(self, engine: Engine, items: Sequence[tuple[str, int | None]], limits: Limits) -> Results:
        """No bound is proved of a read that mixed versions, so it certifies no label."""
        results = super().run(engine, items, limits)
        certified = np.logical_and(results.columns["label_certified"], results.column("consistent"))
        return results._replace(columns={**results.columns, "label_certified": certified})

    def _ask(self, estimator: AnyEstimator) -> Ask:
        return replace(self.ask, gain=self._head(estimator).gain)

    def _columns(self, estimator: AnyEstimator, answers: Answers) -> dict[str, Any]:
        names = estimator.network.model.classes
        classes = self._head(estimator).classify(answers.values, answers.bounds, estimator.rounding(answers))
        several = [[names[at] for at in np.flatnonzero(row > 0.5)] for row in classes.probabilities]
        return ({"labels": several} if estimator.network.model.multilabel else {}) | {
            "label": [names[top] for top in classes.top],
            "probabilities": [dict(zip(names, row, strict=True)) for row in classes.probabilities.tolist()],
            "label_certified": classes.certified,
            "error_bound": classes.bounds,
            "draws": [None] * len(answers),
        }

    def _head(self, estimator: AnyEstimator) -> Head:
        if estimator.network.head is None:
            raise InvalidRequest(
                f"model {self.model!r} has no classes, and answers at /embed only: train one with --labels, "
                "or import it again with --classes if its outputs are logits"
            )
        return estimator.network.head
