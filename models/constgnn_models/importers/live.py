"""Import a live PyG module: run a copy of it, make a model of what it did, and check that the two agree."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from constgnn_models.importers.calls import Call
from constgnn_models.importers.folding import Imported, fold, logit_steps
from constgnn_models.importers.lowering import HEADS, ending_of, lower
from constgnn_models.importers.parity import check_parity, probe_graph
from constgnn_models.importers.pyg_layers import is_convolution
from constgnn_models.importers.tracing import Tracer
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.names import check_choice

Forward = Callable[[Any, torch.Tensor, torch.Tensor], Any]
"""Called with a copy of the module, `x` and `edge_index`."""


def from_module(
    module: torch.nn.Module,
    *,
    classes: Sequence[str] = (),
    forward: Forward | None = None,
    head: str | None = None,
    graph: Graph | None = None,
    ids: Mapping[str, Sequence[str]] | None = None,
) -> Imported:
    """Without `forward`, the module is called with `(x, edge_index)`, or with one `data` that holds both.

    `head` is one of `HEADS`, and `width` that of the features, for a module whose weights do not tell.
    """
    width = graph.info.width if graph else None
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if not any(map(is_convolution, module.modules())):
        raise InvalidRequest(f"{type(module).__name__} holds no PyG convolution: import DGL's by state_dict")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InvalidRequest("the module has weights without a shape yet: run the model once first")
    if head is not None and check_choice("head", head, HEADS) == "values" and classes:
        raise InvalidRequest("a model whose head is 'values' has no classes")
    # A module does not say how many features it takes, so the inputs of its matrices are tried in turn.
    widths = [weight.shape[1] for weight in module.parameters() if weight.dim() == 2] + [width] * bool(width)
    probe, output = _trace(module, forward or _call, map(probe_graph, dict.fromkeys(widths)))
    if folded := (None if head in HEADS[1:] else _fold_chain(output, classes)):
        (model, lines), checks = folded[0], [(probe, folded[1])]
    else:
        model, lines = lower(ending := ending_of(output, classes, head), classes)
        # A constant that the module works out from the graph shows only on another graph.
        other, again = _trace(module, forward or _call, [probe_graph(model.widths[0], 97)])
        checks = [(probe, ending.logits), (other, ending_of(again, classes, head).logits)]
    worst = max(check_parity(model, graph, call.output.double().numpy()) for graph, call in checks)
    return Imported(model, [*lines, f"On a test graph it is within {worst:.1g} of the module."])


def _fold_chain(output: Call, classes: Sequence[str]) -> tuple[Imported, Call] | None:
    """If the module is a plain GraphSAGE or GCN: the model that its state_dict gives, and its logits."""
    history = output.history()
    if any(call.meaning.plain is None for call in history):
        return None
    made = [(step, call) for call in history for step in call.meaning.plain or ()]
    with suppress(InvalidRequest):
        imported = fold(steps := [step for step, _ in made], classes)
        return imported, made[logit_steps(steps, imported.model.classes) - 1][1]
    return None


def _trace(module: torch.nn.Module, forward: Forward, probes: Iterable[GraphData]) -> tuple[GraphData, Call]:
    """On the first of the probes that the module can take."""
    failures = []
    for probe in probes:
        twin = _evaluating_copy(module)
        features, edges = (
            torch.tensor(probe.features),
            torch.tensor(np.stack([probe.sources, probe.targets])).long(),
        )
        tracer = Tracer(twin, features, edges.clone())
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]), tracer:
                output = forward(twin, features, edges)
        except Exception as error:  # the user's code can raise anything
            failures.append(error)
            continue
        if not isinstance(output, torch.Tensor):
            raise InvalidRequest(
                f"the module returns a {type(output).__name__}: choose one tensor, as in "
                "forward=lambda module, x, edge_index: module(x, edge_index)[0]"
            )
        call = tracer.call_of(output)
        if output.shape[:1] != features.shape[:1]:
            raise InvalidRequest(f"the module returns shape {tuple(output.shape)}, not a row for each node")
        if not torch.allclose(output.flatten().float(), call.output.flatten().float(), 0, 0, True):
            raise InvalidRequest(
                "the module changes its output after the last layer, in place or by rounding"
            )
        return probe, call
    if not failures:
        raise InvalidRequest(
            "the module's weights do not say how many features it takes: load the graph first"
        )
    cause = failures[0]
    raise InvalidRequest(
        f"cannot run the module on a test graph ({cause!r}): say how to call it, as in "
        "forward=lambda module, x, edge_index: module.encode(x, edge_index)"
    ) from cause


def _evaluating_copy(module: torch.nn.Module) -> torch.nn.Module:
    """On the CPU, in float32, and without the graph that a GCNConv may have cached."""
    replacements: dict[int, Any] = {}
    for part in module.modules():
        for name, value in vars(part).items():
            if name in ("_cached_edge_index", "_cached_adj_t"):
                replacements[id(value)] = None
            elif isinstance(value, torch.Tensor):  # deepcopy refuses a result that training left behind
                replacements[id(value)] = value.detach().clone()
    try:
        twin = copy.deepcopy(module, replacements).to("cpu", torch.float32)
    except Exception as error:  # as above
        raise InvalidRequest(f"cannot copy the module ({error!r}): import its state_dict instead") from error
    twin.eval()
    return twin


def _call(module: torch.nn.Module, features: torch.Tensor, edges: torch.Tensor) -> Any:
    parameters = list(inspect.signature(module.forward).parameters.values())
    if len(parameters) != 1 or parameters[0].kind is parameters[0].VAR_POSITIONAL:
        return module(features, edges)
    absent = dict.fromkeys(["edge_weight", "edge_attr", "batch"])
    return module(SimpleNamespace(x=features, edge_index=edges, num_nodes=len(features), **absent))
