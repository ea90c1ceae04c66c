"""Run copies of a module on probes, and refuse one whose Python code could do otherwise on another graph."""

import copy
import dis
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple

import torch

from constgnn_models.importers.calling import Offer, Signature, names_features
from constgnn_models.importers.calls import Call, history
from constgnn_models.importers.probes import Probe, same
from constgnn_models.importers.pyg_layers import is_convolution
from constgnn_models.importers.reads import Reads, users_line, watching_len
from constgnn_models.importers.symbols import Unfit
from constgnn_models.importers.tables import RowIds
from constgnn_models.importers.tracing import Tracer
from constgnn_models.importers.watched import Watched
from constgnn_storage.errors import InvalidRequest

Forward = Callable[..., Any] | str
"""It takes a copy of the module, and then what `Signature` offers. Or it is the name of a method."""
_MOST_DECISIONS = 64
_ADVICE = (
    "the graph is live, so no test shows what it will do. Keep only the path that your graph takes, or pass "
    "a forward= that does"
)


class Run(NamedTuple):
    probe: Probe
    offer: Offer
    tracer: Tracer
    output: Any
    error: Exception | None
    """What the user's code raised."""


class Runner:
    def __init__(
        self, module: torch.nn.Module, forward: Forward, row_ids: RowIds, relations: Sequence[str]
    ) -> None:
        self.module, self._forward, self._row_ids = module, forward, row_ids
        self.signature = Signature(_bound(module, forward), relations)
        self._namespaces: dict[int, dict[str, Any]] = {}
        self.wants_edge_features = False
        """Whether the module has used an `edge_attr` on a probe that has no such features."""

    def run(self, probe: Probe, offer: Offer, flipped: int | None = None) -> Run:
        twin, reads, output, error = _evaluating_copy(self.module), Reads(flipped), None, None
        tracer = Tracer(twin, probe, self._row_ids, reads)
        with warnings.catch_warnings(), watching_len(list(self._namespaces.values())):
            warnings.simplefilter("ignore")  # they would be about the probe, or about sparse tensors
            placed, named = self.signature.arguments(tracer, offer, sum(map(is_convolution, twin.modules())))
            try:
                with torch.no_grad(), torch.random.fork_rng(devices=[]), tracer.following():
                    output = _bound(twin, self._forward)(*placed, **named)
            except Exception as raised:  # the user's code can raise anything
                error = raised
        self.wants_edge_features |= tracer.touched_weights and any(map(names_features, offer.slots))
        if new := {id(names): names for names in reads.lengths if id(names) not in self._namespaces}:
            self._namespaces |= new
            return self.run(probe, offer, flipped)
        return Run(probe, offer, tracer, output, error)

    def outputs(self, run: Run) -> list[Call]:
        """Only with types can there be several."""
        calls, reads = _outputs(run), run.tracer.reads
        for what, _ in reads.lost:
            raise InvalidRequest(f"cannot reproduce the use of {what} as a Python number or array: {_ADVICE}")
        for number, decision in enumerate(reads.decisions):
            if number == _MOST_DECISIONS or not self._is_harmless(run, calls, number):
                raise InvalidRequest(f"cannot reproduce a branch on {decision.what}: {_ADVICE}")
        return calls

    def _is_harmless(self, run: Run, calls: list[Call], number: int) -> bool:
        """Whether the other way only raises, as an `assert` does, or computes the same."""
        other, decisions = self.run(run.probe, run.offer, number), run.tracer.reads.decisions
        reads = other.tracer.reads
        if other.error:
            trace = other.error.__traceback__
            while trace and trace.tb_next:
                trace = trace.tb_next
            code = decisions[number].code
            raised = trace and trace.tb_frame.f_code is code and dis.opname[code.co_code[trace.tb_lasti]]
            later = reads.decisions[number + 1 :]  # then it may be another test that has raised
            return raised == "RAISE_VARARGS" and all(each.code is not code for each in later)
        try:
            again = _outputs(other)
        except InvalidRequest:
            return False
        steps = [history(*each) for each in (calls, again)]
        return (
            not reads.lost
            and [each.what for each in reads.decisions] == [each.what for each in decisions]
            and len(steps[0]) == len(steps[1])
            and all(
                a.meaning.label == b.meaning.label and same(a.output, b.output)
                for a, b in zip(*steps, strict=True)
            )
        )


def _outputs(run: Run) -> list[Call]:
    if run.error:
        raise cannot_run(run) from run.error
    by_type = run.probe.typed and isinstance(run.output, dict)
    outputs = [each for each in run.output.values() if each is not None] if by_type else [run.output]
    return [_checked(each, run.tracer) for each in outputs or [None]]


def cannot_run(run: Run) -> InvalidRequest:
    if isinstance(run.error, TypeError) and f"not {Watched.__name__}" in str(run.error):
        function = str(run.error).partition("(")[0]
        return InvalidRequest(f"cannot reproduce the use of the size of the graph in `{function}`: {_ADVICE}")
    probe = run.probe
    types = ", ".join(f"{name} ({width or 'no'} features)" for name, width in probe.widths.items())
    whole = ". An nn.Embedding that is used whole needs a row for each node of just one type"
    given = f" with the weights as {' and '.join(run.offer.slots)}" * bool(run.offer.slots)
    if probe.attributes:
        given += f" whose edges have {max(probe.edge_widths.values())} features"
    elif any(getattr(part, "edge_dim", None) for part in run.tracer.module.modules()) or "edge_attr" in str(
        run.error
    ):
        given += " without edge features (load a graph that has them first)"
    line = users_line(traceback.walk_tb(run.error.__traceback__)) if run.error else ""
    if isinstance(run.error, NotImplementedError) and '"forward"' in str(run.error):
        return InvalidRequest(
            "the module has no `forward`: name the method that embeds nodes, as in --forward encode, or in "
            'Python forward="encode"'
        )
    return InvalidRequest(
        f"cannot run the module on a test graph{f' with the types {types}' * probe.typed}{given}{line} "
        f"({run.error!r:.300}). docs/reference/importing.md lists what its parameters get, by name. "
        "To call it otherwise, "
        "name a method with --forward, or pass "
        "forward=lambda module, x, edge_index: module.encode(x, edge_index)"
        + whole
        * (probe.typed and run.tracer.tables.any)
    )


def _bound(module: torch.nn.Module, forward: Forward) -> Callable[..., Any]:
    if forward == "forward":  # through `__call__`, which runs the hooks
        return wraps(module.forward)(lambda *placed, **named: module(*placed, **named))
    return getattr(module, forward) if isinstance(forward, str) else partial(forward, module)


def _checked(output: Any, tracer: Tracer) -> Call:
    if not isinstance(output, torch.Tensor):
        raise InvalidRequest(
            f"the module returns a {type(output).__name__}: choose one tensor, as in "
            "forward=lambda module, x, edge_index: module(x, edge_index)[0], or name a method that "
            "returns one with --forward"
        )
    if output not in tracer.symbols:
        raise InvalidRequest("the module's output does not come from the node features by torch functions")
    tracer.symbols.cells(output)  # it raises any refusal
    try:
        call = tracer.symbols.whole(output) if output.dim() else None
    except Unfit:
        call = None
    if not call:
        raise InvalidRequest(
            f"the module returns shape {tuple(output.shape)}, not a row for each node or edge"
        )
    if not torch.allclose(output.flatten().float(), call.output.flatten().float(), 1e-6, 0, True):
        raise InvalidRequest("the module changes its output after the last layer, in place or by rounding")
    return call


def _evaluating_copy(module: torch.nn.Module) -> torch.nn.Module:
    """On the CPU, in float32, and without the graph that a GCNConv may have cached."""
    replacements: dict[int, Any] = {}
    for part in module.modules():
        for name, value in vars(part).items():
            if name in ("_cached_edge_index", "_cached_adj_t", "_cached_x"):
                replacements[id(value)] = None
            elif isinstance(value, torch.Tensor):  # deepcopy refuses a result that training left behind
                replacements[id(value)] = value.detach().clone()
    try:
        twin = copy.deepcopy(module, replacements).to("cpu", torch.float32)
    except Exception as error:  # as above
        raise InvalidRequest(f"cannot copy the module ({error!r}): import its state_dict instead") from error
    for part in twin.modules():
        if getattr(part, "fused_aggr", None) is not None:  # apart, a standard deviation has a tighter rule
            vars(part)["_modules"]["fused_aggr"] = None
    twin.eval()
    return twin
