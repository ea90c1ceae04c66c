"""Classifying a node, from its certified embedding or from random balls around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from constgnn.operations.certificates import class_number, doubt, threshold_of, withholding
from constgnn.operations.embeddings import Embed
from constgnn.operations.engine import Engine
from constgnn.operations.random_balls import ClassifyRooted
from constgnn.operations.reading import Assumed
from constgnn.operations.schemas.classes import NodeBody, NodesBody
from constgnn.operations.work import Results, Work
from constgnn_models.answers import Answers, Ask, Limits
from constgnn_models.answers.classes import Classes, Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest

_head_of = lru_cache(maxsize=32)(Head.of)


def classify_node(engine: Engine, body: NodeBody, node: str) -> Work:
    """Class probabilities for one node, from a GNN or a rooted RBS-GNN, each within `epsilon`."""
    return _work(engine, body, [node])


def classify_nodes(engine: Engine, body: NodesBody) -> Work:
    """The same for many nodes, in order. `delta` holds for each alone. A failed node has its own `error`."""
    return _work(engine, body, body.nodes)._replace(many=True)


def _work(engine: Engine, body: NodeBody, nodes: list[str]) -> Work:
    threshold = threshold_of(body)
    if engine.kind(body.model) == "gnn":
        task = ClassifyEmbedded(body.graph, body.model, engine.ask(body), Assumed.of(body.assume), threshold)
        return Work(task, [(node, body.seed) for node in nodes])
    if body.assume:
        raise InvalidRequest(f"model {body.model!r} is an RBS-GNN, and assume is not built for random balls")
    return Work(ClassifyRooted(engine.ask(body), body.seed, body.model, body.graph, threshold), nodes)


@dataclass(frozen=True)
class ClassifyEmbedded(Embed):
    """It is batched, limited and audited as the embeddings behind it are."""

    threshold: tuple[str, float] | None = None
    """A label, and the probability that it is held to."""

    def one_row(self, engine: Engine, item: tuple[str, int | None], *, wait: bool) -> None:
        """A class needs the head, so it goes the way of `at_once`."""

    def run(self, engine: Engine, items: Sequence[tuple[str, int | None]], limits: Limits) -> Results:
        return _judged(engine, super().run(engine, items, limits))

    def at_once(self, engine: Engine, items: Sequence[tuple[str, int | None]]) -> Results | None:
        results = super().at_once(engine, items)
        return None if results is None else _judged(engine, results)

    def _ask(self, estimator: Estimator) -> Ask:
        return replace(self.ask, gain=self._head(estimator).gain)

    def _columns(self, estimator: Estimator, answers: Answers) -> dict[str, Any]:
        head, rounding = self._head(estimator), estimator.rounding(answers)
        classes, radii = head.classify(answers.values, answers.bounds, rounding), answers.bounds + rounding
        columns = class_columns(self.model, head, classes, self.threshold, answers.values, radii)
        return columns | {"draws": [None] * len(answers)}

    def _head(self, estimator: Estimator) -> Head:
        if (head := _head_of(estimator.network.model)) is None:
            if (decoder := estimator.network.model.decoder) and decoder.classes:
                raise InvalidRequest(
                    f"model {self.model!r} has no classes for nodes: it answers at /classify-edge"
                )
            raise InvalidRequest(
                f"model {self.model!r} has no classes, and answers at /embed only: train one with --labels, "
                "or import it again with --classes if its outputs are logits"
            )
        return head


def class_columns(
    model: str, head: Head, classes: Classes, threshold: tuple[str, float] | None, values: Any, radii: Doubles
) -> dict[str, Any]:
    names, columns = head.names, dict[str, Any]()
    if head.multilabel:
        columns["labels"] = [[names[at] for at in np.flatnonzero(row > 0.5)] for row in classes.probabilities]
    if threshold:
        label = class_number(model, names, threshold[0])
        columns["above"], columns["above_certified"] = head.against(label, threshold[1], values, radii)
    return columns | {
        "label": [names[top] for top in classes.top],
        "probabilities": [dict(zip(names, row, strict=True)) for row in classes.probabilities.tolist()],
        "label_certified": classes.certified,
        "error_bound": classes.bounds,
    }


def _judged(engine: Engine, results: Results) -> Results:
    model = ModelId(results.shared["model"], results.shared["model_version"])
    return withholding(results, doubt(engine.registry, model))
