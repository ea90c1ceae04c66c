"""Classes from a model whose embedding is already its probabilities."""

import numpy as np

from constgnn_models.bounds.classes import Classes, Head
from constgnn_models.inference.choice import AnyNetwork
from constgnn_storage.arrays import SAFE_SIDE, Bools, Doubles, Floats


def head_of(network: AnyNetwork) -> Head | None:
    return ChancesHead() if network.model.returns == "probabilities" else network.head


class ChancesHead(Head):
    """No coordinate moves further than the vector does. A lone probability is that of the second of two."""

    def __init__(self) -> None:
        self.gain = 1.0

    def classify(self, values: Floats, bounds: Doubles, rounding: Doubles) -> Classes:
        chances = _chances(values)
        clear = np.abs(chances - 0.5) > SAFE_SIDE * (bounds + rounding)[:, None]
        return Classes(chances, np.minimum(bounds, 1), chances.argmax(axis=1), np.asarray(clear.all(axis=1)))

    def against(self, label: int, threshold: float, values: Floats, radii: Doubles) -> tuple[Bools, Bools]:
        lead = _chances(values)[:, label] - threshold
        return lead > 0, np.abs(lead) > SAFE_SIDE * radii


def _chances(values: Floats) -> Doubles:
    chances = values.astype(np.float64)
    return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
