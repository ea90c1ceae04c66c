"""What a user's model does to each node's vector, one step after another. It is float64 until folded."""

from dataclasses import dataclass

import numpy as np
import torch

from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest

L2 = "L2 normalisation"
SOFTMAXES = ("softmax", "log_softmax")


@dataclass(frozen=True, eq=False)
class Dense:
    """weight x + bias."""

    name: str
    weight: Doubles
    bias: Doubles

    @staticmethod
    def of(name: str, weight: torch.Tensor, bias: torch.Tensor | None) -> "Dense":
        matrix = numbers(name, weight, 2)
        offset = np.zeros(len(matrix)) if bias is None else numbers(name, bias, 1)
        if len(offset) != len(matrix):
            raise InvalidRequest(f"{name} has {len(matrix)} outputs, but a bias of {len(offset)}")
        return Dense(name, matrix, offset)


@dataclass(frozen=True, eq=False)
class BatchNorm:
    """In evaluation mode it is scale * x + shift."""

    name: str
    scale: Doubles
    shift: Doubles

    @staticmethod
    def of(name: str, parts: dict[str, torch.Tensor], eps: float) -> "BatchNorm":
        vectors = {part: numbers(name, tensor, 1) for part, tensor in parts.items()}
        if len(set(map(len, vectors.values()))) > 1 or not (vectors["running_var"] + eps > 0).all():
            raise InvalidRequest(
                f"{name} has vectors of different lengths, or a variance that is not positive"
            )
        scale = vectors.get("weight", 1) / np.sqrt(vectors["running_var"] + eps)
        return BatchNorm(name, scale, vectors.get("bias", 0) - scale * vectors["running_mean"])


@dataclass(frozen=True, eq=False)
class Convolution:
    """A `Layer` without its activation and normalisation."""

    name: str
    aggregator: str
    root: Doubles
    neighbor: Doubles
    bias: Doubles
    projection: Dense | None = None


Step = Convolution | BatchNorm | Dense | str
"""A string is an activation, `L2`, or one of `SOFTMAXES`."""


def numbers(name: str, tensor: torch.Tensor, dimensions: int) -> Doubles:
    if torch.nn.parameter.is_lazy(tensor) or not tensor.is_floating_point() or tensor.is_meta:
        raise InvalidRequest(f"{name} holds no floating-point weights: run the model once first")
    if tensor.dim() != dimensions or not tensor.numel():
        raise InvalidRequest(f"{name} has a weight of shape {tuple(tensor.shape)}, which does not fit it")
    array: Doubles = tensor.detach().cpu().double().to_dense().numpy().copy()
    if not np.isfinite(array).all():
        raise InvalidRequest(f"{name} has a weight that is NaN or infinite")
    return array


def label(step: Step) -> str:
    if isinstance(step, str):
        return step
    if isinstance(step, Convolution):
        return f"{step.name} ({step.aggregator})"
    return f"{step.name} ({'linear' if isinstance(step, Dense) else 'batch normalisation'})"
