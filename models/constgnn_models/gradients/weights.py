"""One layer's weights as float64 tensors, in which autograd adds up the gradient."""

import numpy as np
import torch
from torch import Tensor

from constgnn_models.gradients.answers import LayerGradient
from constgnn_models.steps.layers import finish
from constgnn_models.steps.sage import Layer, Linear
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest


class Weights:
    """A layer's input is [h(u) | aggregate] if it is `rooted`, and otherwise the aggregate alone."""

    def __init__(self, layer: Layer, rooted: bool) -> None:
        self._layer, self._rooted = layer, rooted
        matrix = np.hstack([layer.root, layer.neighbor]) if rooted else layer.neighbor
        self._matrix, self._bias, *self._projection = (
            torch.tensor(array, dtype=torch.float64, requires_grad=True)
            for array in (matrix, layer.bias, *(layer.projection or ()))
        )

    def apply(self, inputs: Tensor) -> Tensor:
        products = torch.addmm(self._bias, inputs, self._matrix.T)
        return finish(products, self._layer.activation, self._layer.normalize)

    def project(self, vectors: Tensor) -> Tensor:
        if not self._projection:
            return vectors
        matrix, bias = self._projection
        return torch.addmm(bias, vectors, matrix.T).relu()

    def gradient(self) -> LayerGradient:
        matrix, bias, *projection = map(_gradient_of, (self._matrix, self._bias, *self._projection))
        root, neighbor = np.hsplit(matrix, 2) if self._rooted else (np.zeros_like(matrix), matrix)
        return LayerGradient(root.copy(), neighbor.copy(), bias, Linear(*projection) if projection else None)


def _gradient_of(weight: Tensor) -> Floats:
    values = (torch.zeros_like(weight) if weight.grad is None else weight.grad).float().numpy()
    if not np.isfinite(values).all():
        raise InvalidRequest("the gradient is too large for float32: scale the cotangent down")
    return values
