"""The peer: PyG's GraphSAGE fed by its NeighborSampler on pyg-lib, called directly with no loader."""

import torch
import torch_geometric.typing
from torch_geometric.data import Data
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput
from torch_geometric.utils import to_undirected

from constgnn_models.model.model import Model
from constgnn_models.model.stack import stack_of
from constgnn_storage.arrays import Floats, Ints


def sage_weights(model: Model) -> list[dict[str, torch.Tensor]]:
    """The `state_dict` of each layer's `SAGEConv`."""
    stack, names = stack_of(model), ("lin_r.weight", "lin_l.weight", "lin_l.bias")
    assert stack
    layers = ((*each.split(each.update.linear.weight), each.update.linear.bias) for each in stack.stages)
    return [dict(zip(names, map(torch.tensor, layer), strict=True)) for layer in layers]


class PygPeer:
    def __init__(self, edges: Ints, features: Floats, model: Model) -> None:
        if not torch_geometric.typing.WITH_PYG_LIB:
            raise SystemExit("pyg-lib is missing: run this through `make bench`")
        self.features = torch.from_numpy(features)
        data = Data(edge_index=to_undirected(torch.from_numpy(edges)), num_nodes=len(features))
        self.samplers = {"25 x 10": NeighborSampler(data, [25, 10]), "full": NeighborSampler(data, [-1, -1])}
        (first, hidden, *_, last), layers = model.widths, sage_weights(model)
        self.module = GraphSAGE(first, hidden, len(layers), last).eval()
        for conv, layer in zip(self.module.convs, layers, strict=True):
            conv.load_state_dict(layer)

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
