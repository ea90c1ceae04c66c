"""PyG models as people write them. A maker takes the numbers of features, units, layers and outputs."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn import BatchNorm1d, LayerNorm, Linear, ModuleList, PReLU, Sequential, SiLU

from support.pyg import nn


class Blocks(torch.nn.Module):
    """An encoder, then `block(self, layer, x, edge_index)` for each layer, and a head."""

    def __init__(self, convs, block, encoder=None, head=None, norm=None):
        super().__init__()
        self.convs, self.block, self.encoder, self.head = ModuleList(convs), block, encoder, head
        self.norms = ModuleList([norm() for _ in convs] if norm else [])

    def forward(self, x, edge_index):
        x = self.encoder(x) if self.encoder else x
        for layer in range(len(self.convs)):
            x = F.dropout(self.block(self, layer, x, edge_index), 0.2, self.training)
        return self.head(x)


def plain(activation):
    return lambda m, layer, x, edges: activation(m.convs[layer](x, edges))


def stack(conv, features, hidden, layers, **options):
    return [conv(hidden if layer else features, hidden, **options) for layer in range(layers)]


def encoded(features, hidden, layers, outputs):
    convs = stack(nn.SAGEConv, hidden, hidden, layers)
    return Blocks(convs, plain(F.leaky_relu), Linear(features, hidden), Linear(hidden, outputs))


def residual(features, hidden, layers, outputs):
    def block(m, layer, x, edges):
        return x + F.gelu(m.norms[layer](m.convs[layer](x, edges)))

    encoder = Sequential(Linear(features, hidden), PReLU(hidden))
    head = Sequential(Linear(hidden, hidden), SiLU(), Linear(hidden, outputs))
    return Blocks(
        stack(nn.SAGEConv, hidden, hidden, layers), block, encoder, head, partial(LayerNorm, hidden)
    )


def normalised(features, hidden, layers, outputs):
    convs = stack(nn.SAGEConv, features, hidden, layers, normalize=True)
    return Blocks(convs, plain(F.elu), head=Linear(hidden, outputs))


def graph_conv(features, hidden, layers, outputs):
    def block(m, layer, x, edges):
        return m.norms[layer](m.convs[layer](x, edges)).relu()

    convs = stack(nn.GraphConv, features, hidden, layers)
    return Blocks(convs, block, head=Linear(hidden, outputs), norm=partial(BatchNorm1d, hidden))


def mixed(features, hidden, layers, outputs):
    convs = [
        nn.GATConv(features, hidden // 2, 2),
        nn.SAGEConv(hidden, hidden, ["mean", "max"]),
        nn.GCNConv(hidden, hidden),
    ]
    return Blocks(convs[:layers] if layers > 2 else convs[::2], plain(F.elu), head=Linear(hidden, outputs))


class LightGcn(torch.nn.Module):
    def __init__(self, features, hidden, layers, outputs):
        super().__init__()
        self.encoder, self.conv, self.layers = Linear(features, hidden), nn.LGConv(), layers
        self.head = Linear(hidden, outputs)

    def forward(self, x, edge_index):
        hops = [self.encoder(x)]
        for _ in range(self.layers):
            hops.append(self.conv(hops[-1], edge_index))
        return self.head(torch.stack(hops, dim=1).mean(dim=1))


_PER_NODE = {"norm": "layer_norm", "norm_kwargs": {"mode": "node"}}
_OPTIONS = [
    ("GraphSAGE", {}),
    ("GraphSAGE", {"act": "elu", "norm": "batch_norm"}),
    ("GraphSAGE", {"jk": "cat", "act": "prelu"}),
    ("GraphSAGE", {"jk": "max", "act": "gelu", **_PER_NODE}),
    ("GraphSAGE", {"aggr": "sum", "norm": "batch_norm"}),
    ("GraphSAGE", {"aggr": "max"}),
    ("GCN", {}),
    ("GCN", {"jk": "cat", "act": "leaky_relu", "norm": "batch_norm"}),
    ("GCN", {"jk": "max", "act": "silu", **_PER_NODE}),
    ("GIN", {"norm": "batch_norm"}),
    ("GIN", {"jk": "cat", "act": "elu", **_PER_NODE}),
    ("GAT", {"heads": 4}),
    ("GAT", {"heads": 4, "jk": "max", "act": "elu", "norm": "batch_norm"}),
    ("GAT", {"heads": 4, "v2": True, "jk": "cat", **_PER_NODE}),
]


def _title(name, options):
    shown = (f"{key}={value!r}" for key, value in options.items() if key != "norm_kwargs")
    return f"`{name}({', '.join(shown)})`".replace("'", '"')


ARCHITECTURES = {
    **{_title(name, options): partial(getattr(nn, name), **options) for name, options in _OPTIONS},
    "a linear encoder, `SAGEConv`, LeakyReLU": encoded,
    "a PReLU encoder, residual `SAGEConv` with LayerNorm and GELU, an MLP head": residual,
    "`SAGEConv(normalize=True)`, ELU": normalised,
    "`GraphConv`, BatchNorm": graph_conv,
    "`GATConv`, with three layers a mean and a maximum, `GCNConv`": mixed,
    "a linear encoder, `LGConv`, the mean of all hops": LightGcn,
}


def shaken(make, *sizes):
    """PyG starts biases at zero and norms as the identity, which would hide a wrong import."""
    torch.manual_seed(0)
    module = make(*sizes)
    for key, tensor in module.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(*((0.1, 1.5) if key.endswith(("running_var", "weight")) else (-1, 1)))
    return module.eval()
