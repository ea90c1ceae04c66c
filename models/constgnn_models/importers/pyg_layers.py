"""One call of a live PyG convolution, as steps. The module knows the options that its `state_dict` omits."""

from typing import Any

import torch

from constgnn_models.importers.convolutions import PYG_GCN, PYG_SAGE, convolution
from constgnn_models.importers.steps import L2, Step
from constgnn_storage.errors import InvalidRequest

_SAGE, _GCN = "torch_geometric.nn.conv.sage_conv.SAGEConv", "torch_geometric.nn.conv.gcn_conv.GCNConv"
_AGGREGATORS = {
    (_SAGE, "MeanAggregation"): "mean",
    (_SAGE, "MaxAggregation"): "pool",
    (_GCN, "SumAggregation"): "symmetric",
}
_OPTIONS: dict[str, dict[str, object]] = {
    _SAGE: {"flow": "source_to_target"},
    _GCN: {"flow": "source_to_target", "normalize": True, "add_self_loops": True, "improved": False},
}


def is_convolution(module: torch.nn.Module) -> bool:
    return hasattr(module, "propagate")


def convolution_steps(name: str, module: Any, others: list[Any], edges: torch.Tensor) -> list[Step]:
    """`others` are the tensors that it was given besides its nodes' vectors. `edges` are the graph's."""
    # A subclass could differ where no probe would see it, so the class must be the very one.
    kind = f"{type(module).__module__}.{type(module).__name__}"
    if kind not in _OPTIONS:
        raise InvalidRequest(f"cannot reproduce {name} ({kind}): only PyG's own SAGEConv and GCNConv")
    for option, value in _OPTIONS[kind].items():
        if getattr(module, option) != value:
            raise InvalidRequest(f"cannot reproduce {option}={getattr(module, option)!r} in {name}")
    if not (aggregator := _AGGREGATORS.get((kind, type(module.aggr_module).__name__))):
        raise InvalidRequest(f"cannot reproduce the aggregator {module.aggr} of {name}")
    if len(others) != 1:
        raise InvalidRequest(f"cannot reproduce edge weights, or vectors other than the features, in {name}")
    if not _same(others[0], edges):
        nodes = torch.arange(int(edges.max()) + 1)
        if not _same(others[0], torch.cat([edges, nodes.expand(2, -1)], dim=1)):
            raise InvalidRequest(
                f"cannot reproduce a change to edge_index before {name}, save add_self_loops"
            )
        if kind == _SAGE and (aggregator != "mean" or module.root_weight or module.project):
            raise InvalidRequest(
                f"cannot reproduce add_self_loops before {name}: load the graph with those loops instead"
            )
        aggregator = "gcn" if kind == _SAGE else aggregator
    step = convolution(PYG_SAGE if kind == _SAGE else PYG_GCN, name, module.state_dict(), aggregator)
    return [step, L2] if kind == _SAGE and module.normalize else [step]


def _same(given: torch.Tensor, edges: torch.Tensor) -> bool:
    return given.shape == edges.shape and sorted(given.T.tolist()) == sorted(edges.T.tolist())
