"""Tensors, lists and sparse matrices as the arrays that the readers take."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from constgnn_storage.errors import InvalidRequest


def as_array(value: Any, what: str) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        # The `to_dense` of PyG's `EdgeIndex` is its adjacency matrix.
        tensor: torch.Tensor = value.as_tensor() if hasattr(value, "as_tensor") else value
        tensor = tensor.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if np.ma.is_masked(value):
        raise InvalidRequest(f"{what} have masked values: fill them in, with NaN if you pass fill=")
    try:
        return np.asarray(value)
    except ValueError:
        raise InvalidRequest(f"{what} have rows of different lengths") from None


def feature_matrix(features: Any) -> Any:
    """As a numpy array or a scipy sparse one."""
    matrix = features if sparse.issparse(features) else as_array(features, "the features")
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise InvalidRequest(
            f"the features hold {matrix.dtype} of shape {matrix.shape}; expected real numbers, one row a node"
        )
    return matrix
