"""Message-passing layers of PyG's and of users, each in a small network, and a graph to try them on."""

import math
from functools import partial

import numpy as np
import torch
from torch.nn import Linear, ModuleList, ReLU, Sequential

from support.pyg import data, nn, utils

FEATURES, HIDDEN, OUTPUTS, RELATIONS = 6, 8, 4, 3
DEGREES = torch.tensor([3, 9, 8, 5, 3, 2, 1])


class Two(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.first, self.last = Linear(FEATURES, HIDDEN), Linear(HIDDEN, OUTPUTS)
        self.convs = ModuleList([layer(HIDDEN), layer(HIDDEN)])

    def forward(self, x, edge_index):
        x = self.first(x).tanh()
        return self.last(self.convs[1](self.convs[0](x, edge_index).relu(), edge_index))


class TwoWithRelations(Two):
    def forward(self, x, edge_index, edge_type):
        x = self.convs[0](self.first(x).tanh(), edge_index, edge_type)
        return self.last(self.convs[1](x.relu(), edge_index, edge_type))


class TwoWithStart(Two):
    def forward(self, x, edge_index):
        x = start = self.first(x).tanh()
        for conv in self.convs:
            x = conv(x, start, edge_index).relu()
        return self.last(x)


class TwoWithWeights(Two):
    def forward(self, x, edge_index, edge_weight):
        x = self.convs[0](self.first(x).tanh(), edge_index, edge_weight)
        return self.last(self.convs[1](x.relu(), edge_index, edge_weight))


class TutorialGcn(nn.MessagePassing):
    """Normalised by degrees that the layer works out itself."""

    def __init__(self, width):
        super().__init__(aggr="add")
        self.lin = Linear(width, width)

    def forward(self, x, edge_index):
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        scale = utils.degree(col, x.size(0), dtype=x.dtype).pow(-0.5)
        scale[scale == float("inf")] = 0
        return self.propagate(edge_index, x=self.lin(x), norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Gated(nn.MessagePassing):
    def __init__(self, width, **options):
        super().__init__(**options)
        self.gate, self.own = Linear(2 * width, 1), Linear(2 * width, width)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.gate(torch.cat([x_i, x_j], dim=-1)).sigmoid() * (x_j - x_i)

    def update(self, inputs, x):
        return self.own(torch.cat([inputs, x], dim=1))


class DotAttention(nn.MessagePassing):
    def __init__(self, width):
        super().__init__(aggr="add", node_dim=0)
        self.all = Linear(width, 3 * width)

    def forward(self, x, edge_index):
        q, k, v = self.all(x).view(x.size(0), 2, -1).chunk(3, dim=-1)
        return self.propagate(edge_index, q=q, k=k, v=v).flatten(1) + x

    def message(self, q_i, k_j, v_j, index, size_i):
        scores = torch.einsum("ehc,ehc->eh", q_i, k_j) / math.sqrt(q_i.size(-1))
        return utils.softmax(scores, index, num_nodes=size_i).unsqueeze(-1) * v_j


class PlainTorch(torch.nn.Module):
    """With nothing of PyG's."""

    def __init__(self, width):
        super().__init__()
        self.lin = Linear(width, width)

    def forward(self, x, edge_index):
        source, target = edge_index
        total = torch.zeros_like(x).index_add_(0, target, (self.lin(x)[source] * x[target]).tanh())
        return x + total / torch.bincount(target, minlength=x.size(0)).clamp(min=1).unsqueeze(1)


class ByWeight(nn.MessagePassing):
    def __init__(self, width):
        super().__init__(aggr="max")
        self.lin = Linear(1, width)

    def forward(self, x, edge_index, edge_weight):
        return x + self.propagate(edge_index, x=x, weight=edge_weight)

    def message(self, x_j, weight):
        return x_j * self.lin(weight.log1p()[:, None]).sigmoid()


def mlp(inputs, width):
    return Sequential(Linear(inputs, width), ReLU(), Linear(width, width))


def pna(width):
    aggregators, scalers = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
    return nn.PNAConv(width, width, aggregators, scalers, DEGREES, towers=2, pre_layers=2, divide_input=True)


def same(kind, *given, **options):
    return lambda width: kind(width, width, *given, **options)


def halves(kind, **options):
    return lambda width: kind(width, width // 2, heads=2, **options)


_PLAIN = {
    "`SAGEConv`": same(nn.SAGEConv),
    '`SAGEConv(aggr="min")`': same(nn.SAGEConv, aggr="min"),
    '`SAGEConv(aggr=["var", "std"])`': same(nn.SAGEConv, aggr=["var", "std"]),
    '`SAGEConv(aggr="softmax")`': same(nn.SAGEConv, aggr="softmax"),
    "`GCNConv(improved=True)`": same(nn.GCNConv, improved=True),
    "`GATConv`": halves(nn.GATConv),
    "`GATv2Conv`": halves(nn.GATv2Conv),
    "`GINConv`": lambda width: nn.GINConv(mlp(width, width), 0.1),
    "`SGConv(K=2)`": same(nn.SGConv, K=2),
    "`SSGConv`": same(nn.SSGConv, 0.2),
    "`TAGConv(K=2)`": same(nn.TAGConv, K=2),
    "`MixHopConv`": lambda width: nn.MixHopConv(width, width // 2, powers=[0, 2]),
    "`ARMAConv`": same(nn.ARMAConv, num_stacks=2, num_layers=2),
    "`APPNP(K=2)`": lambda width: nn.APPNP(2, 0.1),
    '`SimpleConv(aggr="max", combine_root="self_loop")`': lambda width: nn.SimpleConv("max", "self_loop"),
    "`FiLMConv`": same(nn.FiLMConv),
    "`AGNNConv`": lambda width: nn.AGNNConv(),
    "`TransformerConv(beta=True)`": halves(nn.TransformerConv, beta=True),
    "`PNAConv`": pna,
    "`GENConv`": same(nn.GENConv, learn_t=True, msg_norm=True),
    "`EdgeConv`": lambda width: nn.EdgeConv(mlp(2 * width, width)),
    "`ResGatedGraphConv`": same(nn.ResGatedGraphConv),
    "`LEConv`": same(nn.LEConv),
    "`CGConv`": lambda width: nn.CGConv(width),
    "`FeaStConv`": same(nn.FeaStConv, heads=2),
    "`ClusterGCNConv`": same(nn.ClusterGCNConv, 0.5),
    "`GeneralConv(attention=True)`": same(nn.GeneralConv, attention=True, heads=2),
    "`GatedGraphConv`": lambda width: nn.GatedGraphConv(width, 1),
    "`EGConv`": same(nn.EGConv, ["symnorm", "mean"], num_heads=2, num_bases=2),
    "a GCN with its own degrees": TutorialGcn,
    "a subclass with a gate on each edge": partial(Gated, aggr="mean"),
    "a subclass with attention": DotAttention,
    "`index_add_`, with no PyG": PlainTorch,
}
_FLIPPING = {
    "`DirGNNConv(SAGEConv)`": lambda width: nn.DirGNNConv(nn.SAGEConv(width, width)),
    '`GCNConv(flow="target_to_source")`': same(nn.GCNConv, flow="target_to_source"),
    "a subclass against the flow": partial(Gated, aggr="max", flow="target_to_source"),
}
_RELATIONAL = {
    "`RGCNConv`": same(nn.RGCNConv, RELATIONS),
    "`RGCNConv(num_bases=2)`": same(nn.RGCNConv, RELATIONS, num_bases=2),
    "`RGCNConv(num_blocks=2)`": same(nn.RGCNConv, RELATIONS, num_blocks=2),
    "`FiLMConv(num_relations=3)`": same(nn.FiLMConv, RELATIONS),
}
_WEIGHTED = {"`GraphConv`, with weights": same(nn.GraphConv), "a subclass that bends the weights": ByWeight}
LAYERS = {
    **{name: partial(Two, layer) for name, layer in (_PLAIN | _FLIPPING).items()},
    "`GCN2Conv`": partial(TwoWithStart, lambda width: nn.GCN2Conv(width, 0.1, 0.5, 1)),
    **{name: partial(TwoWithRelations, layer) for name, layer in _RELATIONAL.items()},
    **{name: partial(TwoWithWeights, layer) for name, layer in _WEIGHTED.items()},
}


class Live:
    """A graph with a hub, one-way edges, loops and repeats, in a store and as PyG's tensors."""

    def __init__(self, gnn, name, nodes=150):
        self.gnn, self.random = gnn, np.random.default_rng(0)
        self.relations, self.weighted = name in _RELATIONAL, name in _WEIGHTED
        self.counted = not self.weighted
        self.prefix = "node:" * (self.relations or name in _FLIPPING)
        self.x = self.random.normal(size=(nodes, FEATURES)).astype(np.float32)
        self.edges = self.new_edges(700)
        loaded = data.Data(*self.inputs()[:2])
        if self.relations or self.weighted:
            loaded["edge_type" if self.relations else "edge_weight"] = self.inputs()[2]
        gnn.load(loaded, reverse=name in _FLIPPING, seed=1)

    def new_edges(self, count):
        """Rows of source, target, relation and weight."""
        ends = self.random.integers(3, len(self.x), size=(count, 2))
        ends[: count // 6, 1], ends[count // 6 : count // 4, 0] = 0, 1
        ends[-3:, 1] = ends[-3:, 0]
        ends[-9:-3] = ends[:6] if self.counted else ends[-9:-3]
        ends = ends if self.counted else np.unique(ends, axis=0)
        kinds = self.random.integers(RELATIONS if self.relations else 1, size=len(ends))
        return np.column_stack([ends, kinds, self.random.uniform(0.2, 2, len(ends)).astype(np.float32)])

    def inputs(self):
        ends, weights = torch.tensor(self.edges[:, :3].T).long(), torch.tensor(self.edges[:, 3]).float()
        return torch.tensor(self.x), ends[:2], *[ends[2]] * self.relations, *[weights] * self.weighted

    @property
    def ids(self):
        return [f"{self.prefix}{node}" for node in range(len(self.x))]

    def write(self):
        """New edges, a new node, other features, and then the loss of some edges."""
        self.x = np.vstack([self.x, self.random.normal(size=(1, FEATURES))], dtype=np.float32)
        self.x[changed := self.random.integers(len(self.x))] = self.random.normal(size=FEATURES)
        new, gone = self.new_edges(24), self.edges[self.random.choice(len(self.edges), 10, replace=False)]
        upserts = {self.ids[node]: self.x[node] for node in {changed, len(self.x) - 1}}
        self.gnn.change(upsert_nodes=upserts, add_edges=self._spelt(new, self.weighted))
        self.edges = np.vstack([self.edges if self.counted else self._without(new), new])
        self.gnn.change(remove_edges=self._spelt(gone, False))
        self.edges = self._without(gone)

    def _without(self, edges):
        return self.edges[~(self.edges[:, None, :3] == edges[None, :, :3]).all(axis=2).any(axis=1)]

    def _spelt(self, edges, weighted):
        return [
            {"source": f"{self.prefix}{source:.0f}", "target": f"{self.prefix}{target:.0f}"}
            | ({"relation": f"{kind:.0f}" if self.relations else "to"} if self.prefix else {})
            | ({"weight": weight} if weighted else {})
            for source, target, kind, weight in edges.tolist()
        ]
