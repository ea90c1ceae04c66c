"""From certified embeddings to certified classes. Proof: "Classes" in docs/design/proof.md."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from constgnn_models.model.decoder import Decoder
from constgnn_models.model.model import Model
from constgnn_models.model.steps.linear import Linear
from constgnn_storage.arrays import SAFE_SIDE, Bools, Doubles, Ints


class Classes(NamedTuple):
    """One row an embedding."""

    probabilities: Doubles
    bounds: Doubles
    """On each probability."""
    top: Ints
    certified: Bools
    """Whether every embedding within the bound has the same top class, or the same set of labels."""


class Head:
    """One class of several, by a softmax."""

    @staticmethod
    def of(model: Model | Decoder) -> "Head | None":
        if model.returns == "probabilities":
            return ChancesHead(model)
        return (LabelsHead if model.multilabel else Head)(model) if model.classes else None

    def __init__(self, model: Model | Decoder) -> None:
        head = model.head or Linear(np.eye(len(model.classes)), np.zeros(len(model.classes)))
        self.names, self.multilabel = model.classes, model.multilabel
        self._weight: Doubles = head.weight.astype(np.float64)
        self._bias: Doubles = head.bias.astype(np.float64)
        self._gaps = SAFE_SIDE * self._slopes()
        self.gain: float = max(self._gaps.max() / 4, 1e-30)
        """The most that a probability moves for each unit that the embedding moves."""

    def _slopes(self) -> Doubles:
        """How fast each quantity that decides a class can move: here, the lead of each over each."""
        return np.array([np.linalg.norm(self._weight - row, axis=1) for row in self._weight])

    def logits(self, values: NDArray[Any]) -> Doubles:
        return np.asarray(values @ self._weight.T + self._bias)

    def classify(self, values: NDArray[Any], bounds: Doubles, rounding: Doubles) -> Classes:
        logits = self.logits(values)
        top, leads = logits.argmax(axis=1), logits.max(axis=1, keepdims=True) - logits
        weights = np.exp(-leads)
        beaten = leads > self._gaps[top] * np.minimum(bounds + rounding, 1e100)[:, None]
        return Classes(
            weights / weights.sum(axis=1, keepdims=True),
            np.minimum(self.gain * bounds, 1),
            top,
            beaten.sum(axis=1) == len(self._bias) - 1,
        )

    def against(
        self, label: int, threshold: float, values: NDArray[Any], radii: Doubles
    ) -> tuple[Bools, Bools]:
        """Whether the label's probability is above the threshold, and whether the radius settles that."""
        odds, low, high = self._log_odds(label, self.logits(values), np.minimum(radii, 1e100))
        line = math.log(threshold) - math.log1p(-threshold)
        slack = (SAFE_SIDE - 1) * (1 + abs(line))
        return odds > line, (low > line + slack) | (high < line - slack)

    def spread(self, values: NDArray[Any], radii: Doubles) -> Doubles:
        """The most that any probability can move. Near 0 and 1 that is far less than `gain` allows."""
        logits, count = self.logits(values), len(self._bias)
        count -= count == 2 and not self.multilabel  # the second moves as the first does
        stands, least, most = expit(np.stack([self._log_odds(at, logits, radii) for at in range(count)], 1))
        return np.asarray(SAFE_SIDE * np.maximum(most - stands, stands - least).max(axis=0) + 1e-15)

    def _log_odds(self, label: int, logits: Doubles, radii: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """As they stand, at their least and at their most."""
        others = np.arange(len(self._bias)) != label
        rivals, moves = logits[:, others] - logits[:, [label]], radii[:, None] * self._gaps[label, others]
        with np.errstate(invalid="ignore"):  # a node that failed has NaN
            odds, low, high = -np.logaddexp.reduce([rivals, rivals + moves, rivals - moves], axis=2)
        return odds, low, high


class LabelsHead(Head):
    """Each class on its own, by a sigmoid. A node has those whose logit is positive."""

    def _slopes(self) -> Doubles:
        return np.asarray(np.linalg.norm(self._weight, axis=1))

    def classify(self, values: NDArray[Any], bounds: Doubles, rounding: Doubles) -> Classes:
        logits = self.logits(values)
        clear = np.abs(logits) > self._gaps * np.minimum(bounds + rounding, 1e100)[:, None]
        return Classes(
            expit(logits),
            np.minimum(self.gain * bounds, 1),
            logits.argmax(axis=1),
            np.asarray(clear.all(axis=1)),
        )

    def _log_odds(self, label: int, logits: Doubles, radii: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        odds, moves = logits[:, label], self._gaps[label] * radii
        return odds, odds - moves, odds + moves


class ChancesHead(Head):
    """No coordinate moves further than the vector does. A lone probability is that of the second of two."""

    def __init__(self, model: Model | Decoder) -> None:
        self.gain, self.names, self.multilabel = 1.0, model.classes, model.multilabel

    def classify(self, values: NDArray[Any], bounds: Doubles, rounding: Doubles) -> Classes:
        chances = _chances(values)
        clear = np.abs(chances - 0.5) > SAFE_SIDE * (bounds + rounding)[:, None]
        return Classes(chances, np.minimum(bounds, 1), chances.argmax(axis=1), np.asarray(clear.all(axis=1)))

    def against(
        self, label: int, threshold: float, values: NDArray[Any], radii: Doubles
    ) -> tuple[Bools, Bools]:
        lead = _chances(values)[:, label] - threshold
        return lead > 0, np.abs(lead) > SAFE_SIDE * radii


def _chances(values: NDArray[Any]) -> Doubles:
    chances = values.astype(np.float64)
    return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
