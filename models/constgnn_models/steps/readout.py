"""A linear layer that ends a sampled model, after its last activation."""

from collections.abc import Iterable

from constgnn_models.steps.linear import Linear
from constgnn_models.steps.step import NodeStep, Step
from constgnn_storage.graph.oracles import Ball


class Readout(Linear, NodeStep):
    """The proof asks only for a slope of whatever follows the last layer's mean, and a matrix has one."""

    def obstacle(self, neighbors: Iterable[Step]) -> None:
        return None

    def image(self, ball: Ball) -> Ball:
        return Ball(self.on_host(ball.centre), self.slope * ball.radius)
