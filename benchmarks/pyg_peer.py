"""The peer: PyG's GraphSAGE fed by its NeighborSampler on pyg-lib, called directly with no loader."""

import numpy as np
import torch
import torch_geometric.typing
from constgnn_models.model.steps.sage import Sage
from torch_geometric.data import Data
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput
from torch_geometric.utils import to_undirected

from constgnn_storage.arrays import Floats, Ints


class PygPeer:
    def __init__(self, edges: Ints, features: Floats, model: Sage) -> None:
        if not torch_geometric.typing.WITH_PYG_LIB:
            raise SystemExit("pyg-lib is missing: run this through `make bench`")
        self.features = torch.from_numpy(features)
        data = Data(edge_index=to_undirected(torch.from_numpy(edges)), num_nodes=len(features))
        self.samplers = {"25 x 10": NeighborSampler(data, [25, 10]), "full": NeighborSampler(data, [-1, -1])}
        first, hidden, *_, last = model.widths
        self.module = GraphSAGE(first, hidden, len(model.layers), last).eval()
        for conv, layer in zip(self.module.convs, model.layers, strict=True):
            parts = {"lin_l.weight": layer.neighbor, "lin_l.bias": layer.bias, "lin_r.weight": layer.root}
            conv.load_state_dict({key: torch.from_numpy(np.array(value)) for key, value in parts.items()})

    @torch.inference_mode()
    def embed(self, vertices: Ints, fan_out: str, trim: bool) -> Floats:
        """With `trim`, PyG drops at each layer the nodes and edges that no longer matter."""
        sample = self.samplers[fan_out].sample_from_nodes(NodeSamplerInput(None, torch.from_numpy(vertices)))
        hops = {
            "num_sampled_nodes_per_hop": sample.num_sampled_nodes,
            "num_sampled_edges_per_hop": sample.num_sampled_edges,
        }
        inputs = self.features.index_select(0, sample.node), torch.stack([sample.row, sample.col])
        return self.module(*inputs, **(hops if trim else {}))[: len(vertices)].numpy()
