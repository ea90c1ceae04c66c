"""GraphSAGE and GCN as their papers describe them, so that a test can compute with the same matrices."""

from dataclasses import dataclass, field

import numpy as np

from constgnn_models import synthetic
from constgnn_models.gradients.view import activation
from constgnn_models.model.model import Model
from constgnn_models.model.stack import Stack, Stage, stack_of


@dataclass(frozen=True, eq=False)
class Layer:
    root: np.ndarray
    neighbor: np.ndarray
    bias: np.ndarray
    activation: str
    normalize: str = "none"
    projection: object = None


@dataclass(frozen=True, eq=False, init=False)
class Sage(Model):
    features: int = field(init=False)
    steps: tuple = field(init=False)
    plain: tuple = ()
    aggregator: str = "mean"

    def __init__(self, plain, aggregator="mean", head=None, classes=(), **fields):
        stack = Stack(tuple(Stage.of(aggregator, **vars(layer)) for layer in plain))
        vars(self).update(plain=tuple(plain), aggregator=aggregator, stack=stack)
        super().__init__(stack.widths[0], stack.model().steps, head, classes, **fields)

    @staticmethod
    def of(model):
        """Of a model with no normalisation."""
        if isinstance(model, Sage):
            return model
        stages = stack_of(model).stages
        linears = ((each, each.update.linear) for each in stages)
        plain = [Layer(*each.split(of.weight), of.bias, activation(each).name) for each, of in linears]
        return Sage(plain, stages[0].aggregation.name, model.head, model.classes)


def random_sage(*arguments, **options):
    return Sage.of(synthetic.random_sage(*arguments, **options))
