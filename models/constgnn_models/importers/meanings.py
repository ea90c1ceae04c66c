"""The meanings of the steps that a `state_dict` and a live module can both hold. Weights become float64."""

from collections.abc import Mapping

import numpy as np
import torch

from constgnn_models.importers.calls import Meaning
from constgnn_models.model.steps.kinds import ACTIVATIONS
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.sources import EdgeFeatures
from constgnn_models.model.steps.step import LocalStep
from constgnn_storage.arrays import Doubles
from constgnn_storage.errors import InvalidRequest

SOFTMAXES = ("softmax", "log_softmax")


def through(label: str, step: LocalStep, role: str = "") -> Meaning:
    return Meaning(label, lambda builder, *forms: builder.through(step, *forms), role)


BENDS = {name: through(name, step, name) for name, step in ACTIVATIONS.items() if name != "none"}
BENDS["normalize"] = through("L2 normalisation", Normalize(), "normalize")
"""By the name of torch's function."""


def features(node_type: str, width: int) -> Meaning:
    label, role = (f"{node_type} features", "") if node_type else ("", "features")
    return Meaning(label, lambda builder: builder.features(node_type, width), role, (width, width))


def edge_features(width: int) -> Meaning:
    return Meaning("edge features", lambda builder: builder.through(EdgeFeatures(np.array([width]))))


def linear(name: str, weight: torch.Tensor, bias: torch.Tensor | None) -> Meaning:
    matrix, offset = dense(name, weight, bias)
    return Meaning(f"{name} (linear)", lambda _, form: form.times(matrix, offset), "linear", matrix.shape)


def batch_norm(name: str, parts: Mapping[str, torch.Tensor], eps: float) -> Meaning:
    """In evaluation mode it is scale * x + shift."""
    vectors = {part: numbers(name, tensor, 1) for part, tensor in parts.items()}
    if len(set(map(len, vectors.values()))) > 1 or not (vectors["running_var"] + eps > 0).all():
        raise InvalidRequest(f"{name} has vectors of different lengths, or a variance that is not positive")
    scale = vectors.get("weight", 1) / np.sqrt(vectors["running_var"] + eps)
    shift, label = vectors.get("bias", 0) - scale * vectors["running_mean"], f"{name} (batch normalisation)"
    return Meaning(label, lambda _, form: form.scaled(scale, shift), "batch_norm", 2 * scale.shape)


def dense(name: str, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[Doubles, Doubles]:
    matrix = numbers(name, weight, 2)
    offset = np.zeros(len(matrix)) if bias is None else numbers(name, bias, 1)
    if len(offset) != len(matrix):
        raise InvalidRequest(f"{name} has {len(matrix)} outputs, but a bias of {len(offset)}")
    return matrix, offset


def numbers(name: str, tensor: torch.Tensor, dimensions: int) -> Doubles:
    if torch.nn.parameter.is_lazy(tensor) or not tensor.is_floating_point() or tensor.is_meta:
        raise InvalidRequest(f"{name} holds no floating-point weights: run the model once first")
    if tensor.dim() != dimensions or not tensor.numel():
        raise InvalidRequest(f"{name} has a weight of shape {tuple(tensor.shape)}, which does not fit it")
    array: Doubles = tensor.detach().cpu().double().to_dense().numpy().copy()
    if not np.isfinite(array).all():
        raise InvalidRequest(f"{name} has a weight that is NaN or infinite")
    return array
