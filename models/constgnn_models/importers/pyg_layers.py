"""The functions of PyG that are taken whole, because a fused kernel pays or their insides do not matter.

A rule gets the arguments and the result, and gives that its meaning. If it cannot, what was traced stands.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse

from constgnn_models.importers import scatters
from constgnn_models.importers.calls import Call, Meaning, refusing
from constgnn_models.importers.meanings import dense, numbers
from constgnn_models.importers.probes import same
from constgnn_models.importers.scatters import WEIGHTS, Tag
from constgnn_models.importers.symbols import Cells, Unfit, codes_of
from constgnn_models.model import edge_forms
from constgnn_models.model.folding import AtSource, Builder, Form, single
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.attention import Attention, AttentionV2
from constgnn_models.model.steps.means import Mean
from constgnn_models.model.steps.symmetric import AddedLoop, Light, Symmetric
from constgnn_models.model.steps.total import Sum
from constgnn_storage.errors import InvalidRequest

if TYPE_CHECKING:
    from constgnn_models.importers.tracing import Tracer

Rule = Callable[["Tracer", dict[str, Any], Any], None]
_CHANGED_MATRIX = (
    "adj_t has been changed: do that before you load the graph, and load the result with its values"
)


def is_convolution(module: torch.nn.Module) -> bool:
    return hasattr(module, "propagate")


def takes_weights(module: Any) -> bool:
    return "edge_weight" in inspect.signature(module.forward).parameters


def has_torch_sparse() -> bool:
    """With that package, PyG makes an `adj_t` of its `SparseTensor`, which the layers read in another way."""
    from torch_geometric import typing

    return bool(typing.WITH_TORCH_SPARSE)


def role_of(module: Any) -> str:
    """That of a convolution which a `state_dict` could hold: see `Meaning.role`."""
    kind = type(module).__name__ if type(module).__module__.startswith("torch_geometric.") else ""
    if kind == "SAGEConv" and module.aggr in ("mean", "max"):
        return "normalize" if module.normalize else "convolution"
    return "convolution" * (kind == "GCNConv" and module.normalize and module.add_self_loops)


def by_rows(tracer: "Tracer", tensor: torch.Tensor, dim: int) -> Cells:
    return tracer.cells(tensor).map(lambda each: np.moveaxis(each, dim, 0).reshape(tensor.shape[dim], -1))


def scatter_codes(tracer: "Tracer", source: Any, index: Any, dim: int, out: torch.Tensor, how: str) -> Any:
    if (how := {"add": "sum"}.get(how, how.removeprefix("a"))) not in edge_forms.REDUCTIONS:
        raise Unfit(f"no step aggregates by {how}")
    rows = out.movedim(dim, 0)
    codes = scatters.scatter(
        tracer.symbols,
        by_rows(tracer, source, dim),
        index,
        rows.flatten(1) if rows.dim() > 1 else rows[:, None],
        how,
        tracer.layer_label(),
    )
    return np.moveaxis(codes.reshape(rows.shape), 0, dim)


def _scatter(tracer: "Tracer", given: dict[str, Any], out: torch.Tensor) -> None:
    if given["src"] in tracer.symbols or given["index"] in tracer.symbols:
        tracer.settle(
            out,
            "`scatter`",
            lambda: scatter_codes(tracer, given["src"], given["index"], given["dim"], out, given["reduce"]),
        )


def _deviation(tracer: "Tracer", given: dict[str, Any], out: torch.Tensor) -> None:
    """In float32, its difference of two means loses more digits than the check of an import allows."""
    rest = (given[name] for name in ("index", "ptr", "dim_size", "dim"))
    out.copy_(given["self"].forward(given["x"].double(), *rest))
    tracer.symbols.assign(out, scatter_codes(tracer, given["x"], given["index"], given["dim"], out, "std"))


def _softmax(tracer: "Tracer", given: dict[str, Any], out: torch.Tensor) -> None:
    def codes() -> Any:
        scores, what = by_rows(tracer, given["src"], dim := given["dim"]), tracer.what("`softmax`")
        found = scatters.softmax(tracer.symbols, scores, given["index"], what)
        return np.moveaxis(found.reshape(out.movedim(dim, 0).shape), 0, dim)

    tracer.settle(out, "`softmax`", codes)


def _edges_of(tracer: "Tracer", edge_index: torch.Tensor, end: int = 1) -> tuple[Edges, list[scatters.Part]]:
    """Its one relation, beside which there may be added self-loops."""
    nothing = Cells(*np.full((2, edge_index.shape[1], 1), -1))
    parts, others = (
        scatters.parts_of(tracer.symbols, nothing, tracer.row(edge_index, at)) for at in (end, 1 - end)
    )
    forth, back = ([part.edges for part in each if part.edges] for each in (parts, others))
    if (
        len(forth) != 1
        or not back
        or forth[0].reversed == back[0].reversed
        or any(p.offset for p in parts + others)
    ):
        raise Unfit(scatters.CHANGED_EDGES)
    return forth[0], parts


def _matrix(tracer: "Tracer", matrix: torch.Tensor) -> tuple[Any, Edges]:
    """A sum, or the normalised one that the matrix stands for, and its edges."""
    if id(matrix) in tracer.matrices:
        return tracer.matrices[id(matrix)][1:]
    for weighted, matrices in (False, tracer.probe.matrices), (True, tracer.probe.weighted_matrices):
        for key, known in matrices.items():
            if matrix in tracer.structure and same(matrix, known):
                return Sum, Edges(key, weighted)
    raise Unfit(_CHANGED_MATRIX)


def _gcn_norm(tracer: "Tracer", given: dict[str, Any], out: Any) -> None:
    edge_index, weights, symbols = given["edge_index"], given["edge_weight"], tracer.symbols
    if edge_index.layout != torch.strided:
        if (found := _matrix(tracer, edge_index))[0] is Sum and not given["improved"]:
            tracer.matrices[id(out[0])] = out[0], AddedLoop if given["add_self_loops"] else Light, found[1]
        return
    end, looped = int(given["flow"] == "source_to_target"), given["add_self_loops"]
    edges, before = _edges_of(tracer, edge_index, end)
    weighted = weights is not None and weights in symbols
    if weighted:
        (own, *more) = scatters.parts_of(symbols, by_rows(tracer, weights, 0), tracer.row(edge_index, end))
        if more or not (symbols.has_role(weights, WEIGHTS) and own.pattern.codes.size == 1):
            return
    elif weights is not None and not (tracer.cells(weights).values == 1).all():
        return
    if (given["improved"] and weights is not None) or (
        (len(before) > 1 or not edges.loops) and (weighted or not looped)
    ):
        return
    parts, codes = _edges_of(tracer, out[0], end)[1], np.full(len(out[1]), -1)
    tag = Tag(Symmetric if looped else Light, tuple(part.edges for part in parts), weighted)
    for part in parts:
        space = part.edges.stored if part.edges else part.node_type
        try:
            cells = by_rows(tracer, out[1], 0).map(itemgetter(part.places))
            inputs = [symbols.chosen(next(symbols.groups(cells)).patterns[0])]
            build: Any = lambda _, form: form  # noqa: E731
        except InvalidRequest as refusal:
            inputs, build = [], refusing(str(refusal))
        call = symbols.new(Meaning("", build, tag=tag), inputs, space, 1)
        codes[part.places] = codes_of(call, part.rows)[:, 0]
    symbols.assign(out[1], codes)


def multiplied(
    tracer: "Tracer", matrix: torch.Tensor, x: torch.Tensor, out: torch.Tensor, how: str = "sum"
) -> Any:
    """The codes of a sparse matrix times the nodes' vectors."""
    (kind, edges), how = _matrix(tracer, matrix), {"add": "sum"}.get(how, how)
    if how != "sum" and (kind is not Sum or (edges.weighted and how != "mean")):
        raise Unfit(f"no step takes the {how} over an adj_t with values: pass edge_index and edge_weight")

    def build(builder: Builder, form: Form) -> Form:
        if how in ("sum", "mean"):
            return form.aggregated(Mean if how == "mean" else kind, edges)
        share = edge_forms.Share(edges, 1, np.ones(form.width))
        return edge_forms.reduced(builder, edges.relation[2], [share], [[form.aggregated(AtSource)]], how)

    label = tracer.layer_label().format(f", {how}" * (kind is Sum) + ", edge weights" * edges.weighted)
    return _convolved(tracer, label, build, [tracer.symbols.whole(x)], edges, out)


def _convolved(tracer: "Tracer", label: str, build: Any, inputs: list[Call], edges: Edges, out: Any) -> Any:
    meaning = Meaning(label, build, tracer.symbols.role or "", convolves=True)
    call = tracer.symbols.new(meaning, inputs, edges.relation[2], math.prod(out.shape[1:]))
    call.output[:] = out.flatten(1)
    return codes_of(call, np.arange(len(out)))


def _spmm(tracer: "Tracer", given: dict[str, Any], out: torch.Tensor) -> None:
    tracer.settle(
        out, "`spmm`", lambda: multiplied(tracer, given["src"], given["other"], out, given["reduce"])
    )


def _attention(tracer: "Tracer", given: dict[str, Any], out: Any) -> None:
    """GATConv and GATv2Conv as PyG wrote them, without edge features."""
    conv, x, edge_index = given["self"], given["x"], given["edge_index"]
    hooks = (each for part in conv.modules() for key, each in vars(part).items() if key.endswith("_hooks"))
    foreign = any(not tracer.owns(hook) for each in hooks for hook in each.values())
    own_class = type(conv).__module__.startswith("torch_geometric.") and not {"message", "edge_update"} & {
        *vars(conv)
    }
    if (
        foreign
        or not own_class
        or conv.edge_dim
        or conv.aggr not in ("add", "sum")
        or conv.flow != "source_to_target"
    ):
        return
    if edge_index.layout != torch.strided:  # attention takes the places of a matrix's entries, and no values
        edges = Edges(_matrix(tracer, edge_index)[1].relation)
    else:
        edges, parts = _edges_of(tracer, edge_index)
        if len(parts) > 1 and not conv.add_self_loops:
            return
    inputs, name = (
        [tracer.symbols.whole(each) for each in (x if isinstance(x, tuple) else (x,))],
        tracer.layer(),
    )

    def through(linear: Any, form: Form) -> Form:
        return form.times(*dense(name, linear.weight, linear.bias))

    def build(builder: Builder, *forms: Form) -> Form:
        x, own = forms[0], forms[-1]
        if hasattr(conv, "att_src"):
            source, target = (conv.lin, conv.lin) if conv.lin is not None else (conv.lin_src, conv.lin_dst)
            scores = sparse.block_diag(numbers(name, conv.att_dst[0], 2)[:, None], format="csr")
            kind, vectors, ends = (
                Attention,
                conv.att_src,
                (through(source, x), through(target, own).times(scores)),
            )
        else:
            sent = through(conv.lin_l, x)
            query = sent if conv.share_weights and own is x else through(conv.lin_r, own)
            kind, vectors, ends = AttentionV2, conv.att, (sent, query)
        step = kind(*map(single, (numbers(name, vectors[0], 2), conv.negative_slope, conv.add_self_loops)))
        form = builder.through(step.over(edges), *ends)
        form = (
            form if conv.concat else form.times(np.tile(np.eye(conv.out_channels), conv.heads) / conv.heads)
        )
        form = form if getattr(conv, "res", None) is None else form + through(conv.res, own)
        return form if conv.bias is None else form.scaled(1, numbers(name, conv.bias, 1))

    out = out[0] if isinstance(out, tuple) else out
    tracer.symbols.assign(out, _convolved(tracer, tracer.layer_label().format(""), build, inputs, edges, out))


@cache
def rules() -> dict[CodeType, Rule]:
    from torch_geometric import nn, utils  # the module is PyG's, so that is installed
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    found: dict[Any, Rule] = {
        utils.scatter: _scatter,
        utils.softmax: _softmax,
        utils.spmm: _spmm,
        gcn_norm: _gcn_norm,
    }
    found |= {
        nn.aggr.StdAggregation.forward: _deviation,
        nn.GATConv.forward: _attention,
        nn.GATv2Conv.forward: _attention,
    }
    return {inspect.unwrap(function).__code__: rule for function, rule in found.items()}
