"""Certified class probabilities for a graph, or for a node of one."""

from typing import NamedTuple

import numpy as np
import torch

from constgnn_models.answers import Ask
from constgnn_models.device import pick_device
from constgnn_models.random_balls.averaging import Source, average, schedule
from constgnn_models.random_balls.gnn import RbsGnn, make_batch
from constgnn_models.random_balls.model import Inputs, Rbs
from constgnn_models.random_balls.sampling import Draws, draw_budget, draw_keys, draws_at_once, sample
from constgnn_storage.arrays import Doubles, Floats
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.sampling.induced import lone
from constgnn_storage.sampling.meter import Meter

_BLOCK_FLOATS = 1 << 24
_CPU_PLACES = 4096
"""On the CPU, so many places at a time keep a layer's rows in the cache."""


class Classification(NamedTuple):
    """With probability 1 - delta, each probability is within `error_bound` of its mean over all draws."""

    label: str
    probabilities: dict[str, float]
    label_certified: bool
    error_bound: float
    draws: int
    query_budget: int


def read_inputs(meter: Meter, inputs: Inputs, draws: Draws) -> Floats:
    if not inputs.width:
        return np.empty((len(draws.vertices), 0), np.float32)
    return inputs.encode(meter.feature(lone(len(draws.vertices)), draws.vertices))


def query_budget(model: Rbs, directed: bool, ask: Ask) -> int:
    """The most that an answer can cost, on any graph."""
    return schedule(_means(model), ask.epsilon, ask.delta).checks[-1] * _most_queries(model, directed)


class Classifier:
    """One model on one device."""

    def __init__(self, model: Rbs, device: str = "cpu") -> None:
        self.model, self.device = model, pick_device(device)
        self._module = RbsGnn(model).to(self.device).eval()

    def most_queries(self, ask: Ask) -> int:
        """On a graph of either kind."""
        return query_budget(self.model, True, ask)

    def classify(
        self, meter: Meter, ask: Ask, seed: int, root: int | None = None, reserved: int = 0
    ) -> Classification:
        """`meter` is for one answer, and keeps the count even if that is refused. See `average`."""
        model, info = self.model, meter.info
        if model.shape.rooted != (root is not None):
            raise ValueError("a rooted model takes a root, and no other does")
        if not info.nodes:
            raise InvalidRequest(f"graph {info.name!r} has no nodes, so there is nothing to classify")
        model.inputs.check(info)

        def draw(first: int, count: int) -> Doubles:
            draws = sample(meter, model.shape, draw_keys(seed, first, count), root)
            features = read_inputs(meter, model.inputs, draws)
            return np.zeros((0, len(model.classes))) if meter.refused else self.forward(draws, features)

        wide = _BLOCK_FLOATS // (model.shape.vertices * max(model.inputs.width, model.hidden))
        block = max(1, min(draws_at_once(model.shape, info.directed), wide))
        source = Source(
            draw, _means(model), 2 * model.shape.balls, _most_queries(model, info.directed), block
        )
        values, bound, draws, budget = average(source, meter, ask, reserved)
        second, top = np.sort(values)[-2:].tolist()
        probabilities = dict(zip(model.classes, values.tolist(), strict=True))
        label = model.classes[int(values.argmax())]
        return Classification(label, probabilities, top - second > 2 * bound, bound, draws, budget)

    def forward(self, draws: Draws, features: Floats) -> Doubles:
        """Each draw's class probabilities. A batch that the device cannot hold is halved."""
        count = len(draws.roots)
        if count == 1 or self.device.type != "cpu" or len(features) <= _CPU_PLACES:
            try:
                with torch.inference_mode():
                    logits = self._module(make_batch(draws, features, self.device))
                    rows: Doubles = logits.cpu().double().softmax(dim=1).numpy()
                if np.isnan(rows).any():
                    raise InvalidRequest(
                        "the model overflows float32 on this graph: train it with fewer layers"
                    )
                return rows
            except torch.OutOfMemoryError:
                if count == 1:
                    raise Unavailable(f"device {self.device} has no memory left for even one draw") from None
        half, middle = count // 2, draws.offsets[count // 2]
        return np.concatenate(
            [
                self.forward(draws.part(0, half), features[:middle]),
                self.forward(draws.part(half, count), features[middle:]),
            ]
        )


def _means(model: Rbs) -> int:
    """Two probabilities add up to 1, so they err by the same amount."""
    return 1 if len(model.classes) == 2 else len(model.classes)


def _most_queries(model: Rbs, directed: bool) -> int:
    return draw_budget(model.shape, directed) + (model.shape.vertices if model.inputs.width else 0)
