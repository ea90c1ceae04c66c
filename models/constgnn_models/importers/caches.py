"""What the cache of a `GCNConv(cached=True)` tells: it answers for that graph, whatever it is given."""

from typing import Any

import torch


def cached_weights(module: torch.nn.Module) -> dict[str, bool]:
    """For each layer with a filled cache, whether the graph in it has weights."""
    found = {}
    for name, part in module.named_modules():
        pair, matrix = (getattr(part, key, None) for key in ("_cached_edge_index", "_cached_adj_t"))
        if pair is not None and pair[0].layout == torch.strided:
            found[name or "the layer"] = _has_weights(pair[0][0].cpu(), pair[0][1].cpu(), pair[1])
        elif pair is not None or matrix is not None:
            from torch_geometric.utils import to_edge_index

            (targets, sources), values = to_edge_index(matrix if pair is None else pair[0])
            found[name or "the layer"] = _has_weights(sources.cpu(), targets.cpu(), values)
    return found


def _has_weights(sources: torch.Tensor, targets: torch.Tensor, values: Any) -> bool:
    """Whether normalising ones would not give these values. A sparse matrix holds two loops as one of 2."""
    if not len(targets):
        return False
    values, nodes = values.detach().cpu().double().flatten(), int(max(sources.max(), targets.max())) + 1
    counts = torch.bincount(targets, minlength=nodes)
    ones = 1 + ((sources == targets) & (values * counts[targets] > 1.01)).double()
    scales = torch.bincount(targets, ones, minlength=nodes).rsqrt().nan_to_num(posinf=0)
    return not torch.allclose(scales[sources] * ones * scales[targets], values, rtol=0.01, atol=0)
