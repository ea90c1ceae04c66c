"""Import a live PyG module: run a copy of it once, fold what it did, and check that the two agree."""

import copy
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from constgnn_models.importers.folding import Imported, fold, logit_steps
from constgnn_models.importers.parity import check_parity, probe_graph
from constgnn_models.importers.pyg_layers import is_convolution
from constgnn_models.importers.tracing import Chain, Tracer
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData

Forward = Callable[[Any, torch.Tensor, torch.Tensor], Any]
"""Called with a copy of the module, `x` and `edge_index`."""


def from_module(
    module: torch.nn.Module, *, classes: Sequence[str] = (), forward: Forward | None = None
) -> Imported:
    """Without `forward`, the module is called with `(x, edge_index)`, or with one `data` that holds both."""
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if not any(map(is_convolution, module.modules())):
        raise InvalidRequest(f"{type(module).__name__} holds no PyG convolution: import DGL's by state_dict")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InvalidRequest("the module has weights without a shape yet: run the model once first")
    probe, chain = _trace(module, forward or _call)
    steps = [step for step, _ in chain]
    model, lines = fold(steps, classes)
    worst = check_parity(model, probe, chain[logit_steps(steps, model.classes) - 1][1].double().numpy())
    return Imported(model, [*lines, f"On a test graph it is within {worst:.1g} of the module."])


def _trace(module: torch.nn.Module, forward: Forward) -> tuple[GraphData, Chain]:
    """A module does not say how many features it takes, so the inputs of its matrices are tried in turn."""
    failures = []
    for width in dict.fromkeys(weight.shape[1] for weight in module.parameters() if weight.dim() == 2):
        probe, twin = probe_graph(width), _evaluating_copy(module)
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
        chain = tracer.chain(output)
        if output.shape[:1] != features.shape[:1]:
            raise InvalidRequest(f"the module returns shape {tuple(output.shape)}, not a row for each node")
        if chain and not torch.allclose(output.flatten().float(), chain[-1][1].flatten().float(), 0, 0, True):
            raise InvalidRequest(
                "the module changes its output after the last layer, in place or by rounding"
            )
        return probe, chain
    cause = next(iter(failures), None)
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
