"""Import a live PyG module: run a copy of it, make a model of what it did, and check that the two agree."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import torch

from constgnn_models.importers.calls import Call, history
from constgnn_models.importers.folding import Imported, fold, logit_steps
from constgnn_models.importers.lowering import HEADS, Ending, ending_of, lower
from constgnn_models.importers.parity import check_parity
from constgnn_models.importers.probes import Probe
from constgnn_models.importers.pyg_layers import is_convolution, takes_weights
from constgnn_models.importers.tables import RowIds
from constgnn_models.importers.tracing import Tracer
from constgnn_models.steps.aggregation import Aggregation
from constgnn_models.steps.wired import Embedder, Wired
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.graph.types import spelt
from constgnn_storage.names import check_choice

Forward = Callable[..., Any] | str
"""It takes a copy of the module, and then what `Probe.run` offers. Or it is the name of a method."""


def from_module(
    module: torch.nn.Module,
    *,
    classes: Sequence[str] = (),
    forward: Forward | None = None,
    head: str | None = None,
    graph: Graph | None = None,
    ids: Mapping[str, Sequence[str]] | None = None,
) -> Imported:
    """`head` is one of `HEADS`. The `graph` tells the types, and `ids` the nodes of learned rows, by type."""
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if not any(map(is_convolution, module.modules())):
        raise InvalidRequest(f"{type(module).__name__} holds no PyG convolution: import DGL's by state_dict")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InvalidRequest("the module has weights without a shape yet: run the model once first")
    if head is not None and check_choice("head", head, HEADS) == "values" and classes:
        raise InvalidRequest("a model whose head is 'values' has no classes")
    info = graph.info if graph else None
    _check_relations(module, info)
    row_ids = RowIds(graph, ids or {})
    trace = partial(_trace, module, forward or "forward", row_ids)
    probe, outputs = trace(_probes(module, info))
    if folded := (None if head in HEADS[1:] or probe.typed else _fold_chain(outputs[0], classes)):
        (model, lines), checks = folded[0], [(probe, Ending((folded[1],), ""))]
    else:
        ending = ending_of(outputs, classes, head)
        model, lines = lower(ending, classes, probe.widths.get("", 0), probe.typed)
        # A constant that the module works out from the graph shows only on another graph.
        other, again = trace([probe.larger()])
        checks = [(probe, ending), (other, ending_of(again, classes, head))]
    worst = max(check_parity(model, *check) for check in checks)
    lines = [*lines, *row_ids.lines(model), *_unread(module, model, info)]
    return Imported(model, [*lines, f"On a test graph it is within {worst:.1g} of the module."])


def _probes(module: torch.nn.Module, info: GraphInfo | None) -> Iterator[Probe]:
    if info and info.types:
        widths = {each.name: each.features for each in info.types}
        yield Probe(widths, tuple(each.key for each in info.relations), info.weighted, info.counted)
        return
    # A module does not say how many features it takes, so the inputs of its matrices are tried in turn.
    tried = [weight.shape[1] for weight in module.parameters() if weight.dim() == 2]
    for width in dict.fromkeys([*tried, info.width if info else 0]):
        if width or tried:
            yield Probe({"": width}, (), bool(info and info.weighted), bool(info and info.counted))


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


def _unread(module: torch.nn.Module, model: Embedder, info: GraphInfo | None) -> Iterator[str]:
    wires = model.wires if isinstance(model, Wired) else ()
    read = [step.edges for step, _ in wires if isinstance(step, Aggregation)]
    others = [each.key for each in (info.relations if info else ()) if each.key not in dict(read)]
    if others:
        yield f"It does not read {', '.join(map(spelt, others))}."
    if info and info.weighted:
        yield f"It {'reads' if any(each.weighted for each in read) else 'does not read'} the edge weights."
    could = any(map(takes_weights, filter(is_convolution, module.modules())))
    if could and not info and not any(each.weighted for each in read):
        yield "It does not read edge weights. If it should, load its graph first, and import it again."


def _fold_chain(output: Call, classes: Sequence[str]) -> tuple[Imported, Call] | None:
    """If the module is a plain GraphSAGE or GCN: the model that its state_dict gives, and its logits."""
    calls = history(output)
    if any(call.meaning.plain is None for call in calls):
        return None
    made = [(step, call) for call in calls for step in call.meaning.plain or ()]
    with suppress(InvalidRequest):
        imported = fold(steps := [step for step, _ in made], classes)
        return imported, made[logit_steps(steps, imported.model.classes) - 1][1]
    return None


def _trace(
    module: torch.nn.Module, forward: Forward, row_ids: RowIds, probes: Iterable[Probe]
) -> tuple[Probe, list[Call]]:
    """On the first of the probes that the module can take. Only with types can it have several outputs."""
    failures = []
    for probe in probes:
        twin = _evaluating_copy(module)
        tracer = Tracer(twin, probe, row_ids)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]), tracer:
                output = probe.run(_bound(twin, forward), tracer.features)
        except Exception as error:  # the user's code can raise anything
            failures.append((error, probe))
            continue
        by_type = probe.typed and isinstance(output, dict)
        outputs = [each for each in output.values() if each is not None] if by_type else [output]
        return probe, [_checked(each, tracer, probe) for each in outputs or [None]]
    if not failures:
        raise InvalidRequest(
            "the module's weights do not say how many features it takes: load the graph first"
        )
    cause, probe = failures[0]
    types = ", ".join(f"{name} ({width or 'no'} features)" for name, width in probe.widths.items())
    whole = ". An nn.Embedding that is used whole needs a row for each node of just one type"
    learned = probe.typed and any(isinstance(part, torch.nn.Embedding) for part in module.modules())
    raise InvalidRequest(
        f"cannot run the module on a test graph{f' with the types {types}' * probe.typed} ({cause!r}): "
        "say how to call it, as in forward=lambda module, x, edge_index: module.encode(x, edge_index)"
        + whole
        * learned
    ) from cause


def _bound(module: torch.nn.Module, forward: Forward) -> Callable[..., Any]:
    if forward == "forward":  # through `__call__`, which runs the hooks
        return wraps(module.forward)(lambda *placed, **named: module(*placed, **named))
    return getattr(module, forward) if isinstance(forward, str) else partial(forward, module)


def _checked(output: Any, tracer: Tracer, probe: Probe) -> Call:
    if not isinstance(output, torch.Tensor):
        raise InvalidRequest(
            f"the module returns a {type(output).__name__}: choose one tensor, as in "
            "forward=lambda module, x, edge_index: module(x, edge_index)[0]"
        )
    call = tracer.call_of(output)
    if not output.dim() or len(output) not in (*probe.counts.values(), probe.pairs.shape[1]):
        raise InvalidRequest(f"the module returns shape {tuple(output.shape)}, not a row for each node")
    if not torch.allclose(output.flatten().float(), call.output.flatten().float(), 0, 0, True):
        raise InvalidRequest("the module changes its output after the last layer, in place or by rounding")
    return call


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
