"""What can be chosen about a GraphSAGE and its training. docs/reference/training.md explains each field."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

from constgnn_storage.errors import InvalidRequest

_COUNTS = {
    "layers": (1, 8),
    "hidden": (1, 1024),
    "steps": (1, 10**9),
    "batch": (1, 1 << 16),
    "fanout": (1, 1 << 16),
    "patience": (1, 10**9),
    "seed": (0, 2**64 - 1),
}
_AMOUNTS: dict[str, tuple[str, Callable[[float], bool]]] = {
    "learning_rate": ("above 0 and finite", lambda value: 0 < value < math.inf),
    "weight_decay": ("0 or more, and finite", lambda value: 0 <= value < math.inf),
    "dropout": ("from 0 to 0.9", lambda value: 0 <= value <= 0.9),
    "validation": ("from 0 to 0.9", lambda value: 0 <= value <= 0.9),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    layers: int = 2
    hidden: int = 64
    aggregator: str = "mean"
    activation: str = "relu"
    max_norm: float | None = None
    """Bounds every saved matrix. With None, the layers are bounded in standard units, whatever the scale."""
    steps: int = 3000
    batch: int = 128
    fanout: int = 10
    learning_rate: float = 0.003
    weight_decay: float = 1.0
    dropout: float = 0.3
    validation: float = 0.1
    patience: int = 6
    seed: int = 0
    relation: str | None = None
    """On a graph with types and without labels: the relation whose edges are learnt."""

    def __post_init__(self) -> None:
        from constgnn_models.model.steps.kinds import ACTIVATIONS, AGGREGATORS  # too slow for `--help`

        sampled = [name for name, step in AGGREGATORS.items() if not step.obstacle(())]
        bent = [name for name, step in ACTIVATIONS.items() if step.curvature]
        for name, choices in (("aggregator", sampled), ("activation", bent)):
            if getattr(self, name) not in choices:
                raise self._refusal(name, f"one of {', '.join(choices)}")
        for name, (least, most) in _COUNTS.items():
            if not isinstance(count := getattr(self, name), Integral) or not least <= int(count) <= most:
                raise self._refusal(name, f"a whole number from {least} to {most:,}")
        for name, (wanted, fits) in _AMOUNTS.items():
            if not isinstance(amount := getattr(self, name), Real) or not fits(float(amount)):
                raise self._refusal(name, wanted)
        if self.max_norm is not None and not (isinstance(self.max_norm, Real) and self.max_norm > 0):
            raise self._refusal("max_norm", "above 0")

    def _refusal(self, name: str, wanted: str) -> InvalidRequest:
        return InvalidRequest(f"{name} must be {wanted}, not {getattr(self, name)!r}")
