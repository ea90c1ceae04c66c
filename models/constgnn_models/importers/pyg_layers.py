"""One call of a live PyG convolution. The module knows the options that its `state_dict` omits."""

import inspect
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from constgnn_models.importers.calls import Meaning
from constgnn_models.importers.meanings import dense, numbers
from constgnn_models.importers.probes import Probe, same
from constgnn_models.model.folding import Builder, Form, single
from constgnn_models.model.steps.activations import Relu
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.attention import Attention, AttentionV2
from constgnn_models.model.steps.maximum import Maximum
from constgnn_models.model.steps.means import Mean, MeanWithSelf
from constgnn_models.model.steps.normalize import Normalize
from constgnn_models.model.steps.symmetric import AddedLoop, Light, Symmetric
from constgnn_models.model.steps.total import Sum
from constgnn_storage.errors import InvalidRequest

_REDUCTIONS = {"MeanAggregation": "mean", "SumAggregation": "sum", "MaxAggregation": "pool"}


class _Conv(NamedTuple):
    name: str
    module: Any
    reductions: list[str]
    """Several are joined end to end."""
    looped: bool
    """Whether its caller has added a self-loop to every node."""
    edges: Edges
    sparse: bool
    """Whether the edges came as a sparse matrix of torch's."""

    def through(self, linear: Any, form: Form) -> Form:
        return form.times(*dense(self.name, linear.weight, linear.bias))

    def biased(self, form: Form) -> Form:
        bias = self.module.bias
        return form if bias is None else form.scaled(1, numbers(self.name, bias, 1))

    def gathered(self, builder: Builder, form: Form) -> Form:
        parts = []
        for reduction in self.reductions:
            if reduction == "pool":
                parts.append(builder.through(Maximum().over(self.edges), form))
            elif reduction == "mean":
                parts.append(form.aggregated(MeanWithSelf if self.looped else Mean, self.edges))
            else:
                total = form.aggregated(Sum, self.edges)
                parts.append(total + form if self.looped else total)
        places = sparse.eye_array(len(parts) * form.width, format="csc")
        return reduce(
            add, (part.times(places[:, at * form.width :][:, : form.width]) for at, part in enumerate(parts))
        )


_HOOKS = ("_propagate", "_message", "_aggregate", "_edge_update")


def is_convolution(module: torch.nn.Module) -> bool:
    return hasattr(module, "propagate")


def inner_network(module: Any) -> torch.nn.Module | None:
    """The user's own part of a GINConv, which is traced as any other code is."""
    return module.nn if _kind(module) == "GINConv" else None


def takes_weights(module: Any) -> bool:
    return "edge_weight" in inspect.signature(module.forward).parameters


def has_torch_sparse() -> bool:
    """With that package, PyG makes an `adj_t` of its `SparseTensor`, which the layers read in another way."""
    from torch_geometric import typing

    return bool(typing.WITH_TORCH_SPARSE)


def convolution_meaning(
    name: str, module: Any, ends: int, others: list[torch.Tensor], probe: Probe
) -> Meaning:
    """It was given the vectors of one or two `ends` of the edges, and the tensors `others`."""
    if (kind := _kind(module)) not in _KINDS:
        raise InvalidRequest(
            f"cannot reproduce {name} ({type(module).__name__}): use one of PyG's own "
            f"{', '.join(_KINDS)}, and no subclass"
        )
    build, reductions = _KINDS[kind]
    for option, value in ("flow", "source_to_target"), ("improved", False):
        if getattr(module, option, value) != value:
            raise InvalidRequest(
                f"cannot reproduce {option}={getattr(module, option)!r} in {name}: use {value!r}"
            )
    if any(hooks for key, hooks in vars(module).items() if key.startswith(_HOOKS) and key.endswith("_hooks")):
        raise InvalidRequest(f"cannot reproduce a hook inside {name}: remove it")
    if ends > 2 or not 1 <= len(others) <= 1 + takes_weights(module) or getattr(module, "edge_dim", None):
        raise InvalidRequest(
            f"cannot reproduce edge features, or vectors other than the nodes' own, in {name}. If they are "
            "an nn.Embedding's weight, give its rows' ids"
        )
    sparse = any(each.layout != torch.strided for each in others)
    looped, edges = _matrix_edges(name, others, probe) if sparse else _edges(name, others, probe)
    if sparse and kind.startswith("GAT"):  # attention takes the places of a matrix's entries, and no values
        edges = Edges(edges.relation)
    conv = _Conv(name, module, _reductions(name, module, reductions), looped, edges, sparse)
    if conv.edges.weighted and "pool" in conv.reductions:
        raise InvalidRequest(
            f"cannot reproduce edge weights beside a maximum in {name}: train with mean or sum"
        )
    if conv.looped and (
        "pool" in conv.reductions or not (reductions or getattr(module, "add_self_loops", False))
    ):
        raise InvalidRequest(
            f"cannot reproduce add_self_loops before {name}: load the graph with those loops instead"
        )

    def on_inputs(builder: Builder, *forms: Form) -> Form:
        inputs = [builder.layer_input(form) for form in forms]
        return build(conv, builder, inputs[0], inputs[-1])

    details = [kind, *[" and ".join(conv.reductions)] * reductions, *["edge weights"] * conv.edges.weighted]
    return Meaning(f"{name} ({', '.join(details)})", on_inputs, _role(conv, kind), convolves=True)


def _kind(module: Any) -> str:
    """A subclass could differ where no probe would see it, so the class must be PyG's very own."""
    return type(module).__name__ if type(module).__module__.startswith("torch_geometric.nn.conv.") else ""


def _reductions(name: str, module: Any, any_of_three: bool) -> list[str]:
    joined = getattr(module.aggr_module, "mode", None) == "cat"
    found = [
        _REDUCTIONS.get(type(each).__name__, "")
        for each in (module.aggr_module.aggrs if joined else [module.aggr_module])
    ]
    if not all(found) or not (any_of_three or found == ["sum"]):
        allowed = "mean, sum or max" if any_of_three else "its default"
        raise InvalidRequest(f"cannot reproduce the aggregator {module.aggr} of {name}: train with {allowed}")
    return found


def _edges(name: str, tensors: list[torch.Tensor], probe: Probe) -> tuple[bool, Edges]:
    """Whether self-loops were added to the edges among the tensors, and which edges they are."""
    given, *weights = sorted(tensors, key=torch.is_floating_point)
    for key, edges in probe.edges.items():
        if weights and same(given, edges):
            if same(weights[0].flatten(), probe.weights[key]):
                return False, Edges(key, True)
            if (weights[0] == 1).all():
                return False, Edges(key)
            raise changed_edges(name, in_weights=True)
        loops = torch.arange(probe.counts[key[0]] * (key[0] == key[2])).expand(2, -1)
        for looped, expected in (False, edges), (True, torch.cat([edges, loops], dim=1)):
            shaped = given.shape == expected.shape and not weights
            if shaped and sorted(given.T.tolist()) == sorted(expected.T.tolist()):
                return looped, Edges(key)
    raise changed_edges(name, in_weights=False)


def _matrix_edges(name: str, tensors: list[torch.Tensor], probe: Probe) -> tuple[bool, Edges]:
    for weighted, matrices in (False, probe.matrices), (True, probe.weighted_matrices):
        for key, matrix in matrices.items():
            if len(tensors) == 1 and same(tensors[0], matrix):
                return False, Edges(key, weighted)
    raise InvalidRequest(
        f"cannot reproduce a change to adj_t before {name}: make it before you load the graph, and load the "
        "result with its values"
    )


def changed_edges(name: str, in_weights: bool) -> InvalidRequest:
    if in_weights:
        return InvalidRequest(
            f"cannot reproduce edge weights in {name} other than the graph's own, as they are: work them "
            "out before you load the graph, and take them as edge_weight"
        )
    return InvalidRequest(
        f"cannot reproduce a change to edge_index before {name}, save add_self_loops: make it before "
        "you load the graph"
    )


def _role(conv: _Conv, kind: str) -> str:
    if kind == "SAGEConv" and conv.reductions in (["mean"], ["pool"]):
        return "normalize" if conv.module.normalize else "convolution"
    return "convolution" * (kind == "GCNConv" and conv.module.normalize and conv.module.add_self_loops)


def _sage(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    module = conv.module
    sent = builder.through(Relu(), conv.through(module.lin, x)) if module.project else x
    out = conv.through(module.lin_l, conv.gathered(builder, sent))
    out = out + conv.through(module.lin_r, own) if module.root_weight else out
    return builder.through(Normalize(), out) if module.normalize else out


def _graph_conv(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    gathered = conv.through(conv.module.lin_rel, conv.gathered(builder, x))
    return gathered + conv.through(conv.module.lin_root, own)


def _gin(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    """Up to its inner network."""
    return conv.gathered(builder, x) + own.scaled(1 + conv.module.eps.item())


def _gcn(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    looped = AddedLoop if conv.sparse else Symmetric
    kind = Sum if not conv.module.normalize else looped if conv.module.add_self_loops else Light
    return conv.biased(conv.through(conv.module.lin, x).aggregated(kind, conv.edges))


def _light(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    return x.aggregated(Light if conv.module.normalize else Sum, conv.edges)


def _gat(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    module = conv.module
    source, target = (module.lin, module.lin) if module.lin is not None else (module.lin_src, module.lin_dst)
    scores = sparse.block_diag(numbers(conv.name, module.att_dst[0], 2)[:, None], format="csr")
    inputs = conv.through(source, x), conv.through(target, own).times(scores)
    return _attended(conv, builder, own, Attention, module.att_src, *inputs)


def _gat_v2(conv: _Conv, builder: Builder, x: Form, own: Form) -> Form:
    module, sent = conv.module, conv.through(conv.module.lin_l, x)
    query = sent if module.share_weights and own is x else conv.through(module.lin_r, own)
    return _attended(conv, builder, own, AttentionV2, module.att, sent, query)


def _attended(
    conv: _Conv, builder: Builder, x: Form, kind: type[Attention], vectors: Any, *inputs: Form
) -> Form:
    module = conv.module
    step = kind(
        *map(single, (numbers(conv.name, vectors[0], 2), module.negative_slope, module.add_self_loops))
    )
    out = builder.through(step.over(conv.edges), *inputs)
    if not module.concat:
        out = out.times(np.tile(np.eye(module.out_channels), module.heads) / module.heads)
    return conv.biased(out if getattr(module, "res", None) is None else out + conv.through(module.res, x))


_KINDS: dict[str, tuple[Callable[[_Conv, Builder, Form, Form], Form], bool]] = {
    "SAGEConv": (_sage, True),
    "GraphConv": (_graph_conv, True),
    "GINConv": (_gin, True),
    "GCNConv": (_gcn, False),
    "LGConv": (_light, False),
    "GATConv": (_gat, False),
    "GATv2Conv": (_gat_v2, False),
}
"""Each takes the vectors of the edges' sources and targets, and says if its aggregator is a choice."""
