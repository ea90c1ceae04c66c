"""The convolutions that a `state_dict` can hold: each one's keys, and what they mean."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from constgnn_models.importers.calls import Meaning
from constgnn_models.importers.meanings import dense, numbers
from constgnn_models.model.folding import Builder, Form
from constgnn_models.model.steps.activations import Relu
from constgnn_models.model.steps.kinds import AGGREGATORS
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


def convolution(kind: Kind, name: str, parts: Mapping[str, torch.Tensor], aggregator: str) -> Meaning:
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
        projection = dense(name, weight, parts.get(f"{kind.projection}.bias"))
    outputs, inputs = neighbor.shape
    if (
        root.shape != neighbor.shape
        or any(len(bias) != outputs for bias in biases)
        or (projection and projection[0].shape != (inputs, inputs))
    ):
        raise InvalidRequest(
            f"{name} has shapes that do not fit, as with several aggregators or two types of node: "
            f"neighbour weight {neighbor.shape}, root weight {root.shape}"
        )

    def build(builder: Builder, form: Form) -> Form:
        own, step = builder.layer_input(form), AGGREGATORS[aggregator]
        sent = builder.through(Relu(), own.times(*projection)) if projection else own
        gathered = sent.aggregated(type(step)) if step.linear else builder.through(step, sent)
        total = gathered.times(neighbor, sum(biases, np.zeros(outputs)))
        return total + own.times(root) if kind.root in parts else total

    return Meaning(f"{name} ({aggregator})", build, "convolution", neighbor.shape, convolves=True)


def _aggregators(kind: Kind, parts: Mapping[str, torch.Tensor]) -> tuple[tuple[str, ...], str]:
    """The aggregators that these weights can serve, and what about them says so."""
    if kind is PYG_GCN:
        return ("symmetric",), ""
    if f"{kind.projection}.weight" in parts:
        return ("pool",), " with project=True" if kind is PYG_SAGE else " with fc_pool"
    if kind is DGL_SAGE:
        return (("mean",), " without fc_pool") if kind.root in parts else (("gcn",), " without fc_self")
    return (("mean", "pool"), " with a root weight") if kind.root in parts else (("mean", "gcn", "pool"), "")
