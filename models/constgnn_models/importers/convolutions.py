"""The convolutions that can be imported: each one's keys in a `state_dict`, and what they mean."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from constgnn_models.importers.steps import Convolution, Dense, numbers
from constgnn_storage.errors import InvalidRequest


class Kind(NamedTuple):
    title: str
    source: str
    neighbor: str
    biases: tuple[str, ...]
    """Those that are present add up."""
    root: str | None = None
    projection: str | None = None

    @property
    def keys(self) -> list[str]:
        projection = [f"{self.projection}.weight", f"{self.projection}.bias"] if self.projection else []
        return [self.neighbor, *self.biases, *([self.root] if self.root else []), *projection]


PYG_SAGE = Kind("PyG's SAGEConv", "pyg", "lin_l.weight", ("lin_l.bias",), "lin_r.weight", "lin")
PYG_GCN = Kind("PyG's GCNConv", "pyg", "lin.weight", ("bias",))
# DGL has kept the bias in both linear maps, in the layer itself, and in `fc_self` alone.
DGL_SAGE = Kind(
    "DGL's SAGEConv",
    "dgl",
    "fc_neigh.weight",
    ("bias", "fc_self.bias", "fc_neigh.bias"),
    "fc_self.weight",
    "fc_pool",
)


def convolution(kind: Kind, name: str, parts: Mapping[str, torch.Tensor], aggregator: str) -> Convolution:
    """`parts` are one layer's tensors, by their keys within it."""
    fitting, given = _aggregators(kind, parts)
    if aggregator not in fitting:
        raise InvalidRequest(
            f"{name} is {kind.title}{given}, which can be reproduced with the aggregator "
            f"{' or '.join(fitting)}, not {aggregator!r}"
        )
    neighbor = numbers(name, parts[kind.neighbor], 2)
    root = numbers(name, parts[kind.root], 2) if kind.root and kind.root in parts else np.zeros_like(neighbor)
    biases = [numbers(name, parts[key], 1) for key in kind.biases if key in parts]
    projection = None
    if (weight := parts.get(f"{kind.projection}.weight")) is not None:
        projection = Dense.of(name, weight, parts.get(f"{kind.projection}.bias"))
    outputs, inputs = neighbor.shape
    if (
        root.shape != neighbor.shape
        or any(len(bias) != outputs for bias in biases)
        or (projection and projection.weight.shape != (inputs, inputs))
    ):
        raise InvalidRequest(
            f"{name} has shapes that do not fit, as with several aggregators or two types of node: "
            f"neighbour weight {neighbor.shape}, root weight {root.shape}"
        )
    return Convolution(name, aggregator, root, neighbor, sum(biases, np.zeros(outputs)), projection)


def _aggregators(kind: Kind, parts: Mapping[str, torch.Tensor]) -> tuple[tuple[str, ...], str]:
    """The aggregators that these weights can serve, and what about them says so."""
    if kind is PYG_GCN:
        return ("symmetric",), ""
    if f"{kind.projection}.weight" in parts:
        return ("pool",), " with project=True" if kind is PYG_SAGE else " with fc_pool"
    if kind is DGL_SAGE:
        return (("mean",), " without fc_pool") if kind.root in parts else (("gcn",), " without fc_self")
    return (("mean", "pool"), " with a root weight") if kind.root in parts else (("mean", "gcn", "pool"), "")
