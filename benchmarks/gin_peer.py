"""The peer of random balls: the same GIN over the whole graph, in PyG."""

import time
import warnings

import numpy as np
import torch
from torch_geometric.nn import GINConv

from constgnn_models.random_balls.gnn import RbsGnn, make_batch
from constgnn_models.random_balls.model import Rbs
from constgnn_models.random_balls.sampling import Draws
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.graph.reads import Reads


@torch.inference_mode()
def whole_graph_seconds(model: Rbs, graph: Graph, device: str = "cpu") -> float:
    """The faster of two runs, on a sparse matrix, which is PyG's quickest form. Building it is not timed."""
    vertices, module = np.arange(graph.info.nodes), RbsGnn(model).to(device).eval()
    degrees = graph.degree(vertices)
    starts, neighbors = graph.draw(Reads.whole(vertices, degrees))
    whole = Draws(np.array([0, len(vertices)]), vertices, degrees, starts, neighbors, vertices[:1])
    inputs = module.describe(
        make_batch(whole, np.empty((len(vertices), 0), np.float32), torch.device(device))
    )
    with warnings.catch_warnings(action="ignore"):
        lists = torch.from_numpy(starts), torch.from_numpy(neighbors)
        matrix = torch.sparse_csr_tensor(*lists, torch.ones(len(neighbors)), (len(vertices),) * 2).to(device)
    convolutions = [GINConv(torch.nn.Identity()).to(device) for _ in module.layers]
    for convolution, layer in zip(convolutions, module.layers, strict=True):
        convolution.nn = layer  # afterwards, since the constructor would reset its weights
    times = []
    for _ in range(2):
        start = time.perf_counter()
        hidden = module.embed(inputs)
        for convolution in convolutions:
            hidden = hidden + convolution(hidden, matrix)
        module.head(module.component(module.spread(hidden).sum(dim=0, keepdim=True).log1p())).cpu()
        times.append(time.perf_counter() - start)
    return min(times)
