"""PyTorch Geometric, the reference that imported models are held to."""

import warnings

import torch

# PyG 2.8 scripts a few pooling classes on import, and torch 2.16 has no TorchScript. None is used here.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda definition: definition

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # importing PyG uses parts of torch that are deprecated
    from torch_geometric import data, nn, utils

__all__ = ["data", "embeddings", "nn", "utils"]


def embeddings(module, data):
    edges = torch.stack([torch.tensor(data.sources), torch.tensor(data.targets)]).long()
    edges = utils.coalesce(edges) if data.directed else utils.to_undirected(edges)
    with torch.no_grad():
        return module.eval()(torch.tensor(data.features), edges).numpy()
