"""Classifying nodes from their certified embeddings."""

from dataclasses import dataclass, replace

from constgnn.operations.embeddings import Embed, Reply
from constgnn_models.answers import Ask, Embeddings
from constgnn_models.bounds.classes import Head
from constgnn_models.inference.estimator import Estimator
from constgnn_storage.errors import InvalidRequest


@dataclass(frozen=True)
class ClassifyEmbedded(Embed):
    """It is batched, paced and audited as the embeddings behind it are."""

    def _ask(self, estimator: Estimator) -> Ask:
        return replace(self.ask, gain=self._head(estimator).gain)

    def _answers(self, estimator: Estimator, batch: Embeddings) -> list[Reply]:
        names = estimator.network.model.classes
        classes = self._head(estimator).classify(batch.values, batch.bounds, estimator.rounding(batch))
        return [
            {
                "label": names[top],
                "probabilities": dict(zip(names, probabilities, strict=True)),
                "label_certified": certified,
                "error_bound": bound,
                "draws": None,
            }
            for probabilities, bound, top, certified in zip(
                *(column.tolist() for column in classes), strict=True
            )
        ]

    def _head(self, estimator: Estimator) -> Head:
        if estimator.network.head is None:
            raise InvalidRequest(
                f"model {self.model!r} has no classes, and answers at /embed only: train one with --labels, "
                "or import it again with --classes if its outputs are logits"
            )
        return estimator.network.head
