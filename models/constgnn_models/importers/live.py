"""Import a live PyG module: run a copy of it, make a model of what it did, and check that the two agree."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from constgnn_models.importers.lowering import HEADS, Imported
from constgnn_models.importers.making import Maker
from constgnn_models.importers.outputs import LINE, uncut
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.pyg_layers import is_convolution
from constgnn_models.importers.running import Forward, Runner
from constgnn_models.importers.tables import RowIds
from constgnn_models.importers.weighing import with_needs
from constgnn_models.model.model import Model
from constgnn_models.model.steps.aggregation import Edges
from constgnn_models.model.steps.attention import Attention
from constgnn_models.model.steps.symmetric import Symmetric
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph, GraphInfo, StoredGraph
from constgnn_storage.graph.types import spelt
from constgnn_storage.names import check_choice


def from_module(
    module: torch.nn.Module,
    *,
    classes: Sequence[str] = (),
    forward: Forward | None = None,
    head: str | None = None,
    graph: Graph | None = None,
    ids: Mapping[str, Sequence[str]] | None = None,
    relations: Sequence[str] = (),
) -> Imported:
    """`head` is one of `HEADS`. The `graph` tells the types, and `ids` the nodes of learned rows, by type."""
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if any(type(part).__module__.startswith("dgl.") for part in module.modules()):
        raise InvalidRequest(f"{type(module).__name__} holds no PyG convolution: import DGL's by state_dict")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InvalidRequest("the module has weights without a shape yet: run the model once first")
    if head is not None and check_choice("head", head, HEADS) == "values" and classes:
        raise InvalidRequest("a model whose head is 'values' has no classes")
    info = graph.info if graph else None
    _check_relations(module, info)
    row_ids = RowIds(graph, ids or {})
    maker = Maker(Runner(module, forward or "forward", row_ids, relations), classes, head)
    if (
        info
        and info.weighted
        and info.events
        and info.events.width
        and (name := maker.runner.signature.unclear)
    ):
        raise InvalidRequest(
            f"the graph has edge weights and edge features: rename `{name}` to edge_weight or edge_attr"
        )
    made = with_needs(maker, list(_probes(module, info)), graph)
    if made.run.tracer.guesses_nodes and isinstance(graph, StoredGraph) and not graph.info.types:
        _check_loops(made.model, graph)
    model = replace(made.model, needs=made.model.needs._replace(numbered=row_ids.numbered(made.model)))
    lines, worst, (probe, ending) = made.lines, made.worst, made.checks[0]
    if ending.outputs:
        model = uncut(model, sigmoid=ending.outputs != ending.logits)
        worst = max(worst, check_parity(model, probe, ending._replace(logits=ending.outputs), made.weighted))
        lines = [*lines, LINE.format(model.returns)]
    lines = [*lines, *row_ids.lines(model), *_unread(model, info)]
    return Imported(model, [*lines, f"On a test graph it is within {worst:.1g} of the module."])


def _probes(module: torch.nn.Module, info: GraphInfo | None) -> Iterator[Probe]:
    keys = [each.key for each in info.relations] if info else []
    on_edges = (
        dict(zip(keys or [Edges().relation], info.events.widths, strict=True)) if info and info.events else {}
    )
    if info and info.types:
        yield Probe({each.name: each.features for each in info.types}, tuple(keys), edge_widths=on_edges)
        return
    # A module does not say how many features it takes, so the inputs of its matrices are tried in turn.
    tried = [weight.shape[at] for at in (-1, -2) for weight in module.parameters() if weight.dim() > 1]
    if not (tried or (info and info.width)):
        raise InvalidRequest(
            "the module's weights do not say how many features it takes: load the graph first"
        )
    for width in dict.fromkeys([*[info.width if info else 0] * bool(info and info.width), *tried, 0]):
        yield Probe({"": width}, (), edge_widths=on_edges)


def _check_relations(module: torch.nn.Module, info: GraphInfo | None) -> None:
    """HeteroConv skips, in silence, a relation that it is not given. to_hetero joins the names by "__"."""
    held = [each.key for each in info.relations] if info else []
    known = {re.sub(r"\W", "_", "__".join(key)) for key in held}
    for part in module.modules():
        for key, inner in part.items() if isinstance(part, torch.nn.ModuleDict) else ():
            names = key.split("__") if isinstance(key, str) else key
            convolves = len(names) == 3 and any(map(is_convolution, inner.modules()))
            if convolves and re.sub(r"\W", "_", "__".join(names)) not in known:
                has = f"only {', '.join(map(spelt, held))}" if held else "no types"
                but = f"graph {info.name!r} has {has}" if info else "its graph is not loaded: load that first"
                raise InvalidRequest(
                    f"the model has the relation {spelt((names[0], names[1], names[2]))}, but {but}"
                )


def _check_loops(model: Model, graph: StoredGraph) -> None:
    """GCN and attention add the loops that are missing."""
    if not graph.info.nodes or all(
        isinstance(step, Symmetric | Attention) and step.includes_self for step in model.aggregations
    ):
        return
    last = np.array([graph.info.nodes - 1])
    if not (graph.degree(last)[0] or len(graph.out_lists(last)[1])):
        raise InvalidRequest(
            f"cannot reproduce add_self_loops without num_nodes, which gives no loop to the last node, "
            f"{graph.ids(last)[0]!r:.80}, since that has no edges: pass it num_nodes=x.size(0)"
        )


def _unread(model: Model, info: GraphInfo | None) -> Iterator[str]:
    read = [step.edges.stored for step in model.aggregations]
    others = [each.key for each in (info.relations if info else ()) if each.key not in read]
    if others:
        yield f"It does not read {', '.join(map(spelt, others))}."
    if info and info.events and info.events.width:
        reads = any(step.program and step.program.features for step in model.aggregations)
        yield f"Its layers {'read' if reads else 'do not read'} the edge features."
    required = any(step.reads_weights for step in model.aggregations)
    if info and info.weighted:
        yield f"It {'reads' if required or model.needs.weighs else 'does not read'} the edge weights."
    elif required:
        yield "It needs edge weights, and is refused on a graph without them."
    elif model.needs.weighs:
        yield "On a graph with edge weights, it reads them."
    elif model.needs.no_weights:
        yield f"It is refused on a graph with edge weights: {model.needs.no_weights}."
