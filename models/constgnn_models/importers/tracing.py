"""Watch one run of a module, and note for each tensor the calls that led to it from the features."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch.overrides import TorchFunctionMode

from constgnn_models.importers import functions
from constgnn_models.importers.calls import Call, Meaning
from constgnn_models.importers.decoding import decoder_meaning
from constgnn_models.importers.meanings import features
from constgnn_models.importers.probes import Probe, same
from constgnn_models.importers.pyg_layers import (
    changed_edges,
    convolution_meaning,
    has_torch_sparse,
    inner_network,
    is_convolution,
    takes_weights,
)
from constgnn_models.importers.reads import Reads, called_by
from constgnn_models.importers.structure import FRESH, Structure, tensors
from constgnn_models.importers.tables import RowIds, cut
from constgnn_models.importers.watched import Watched, plain, watched_in
from constgnn_storage.errors import InvalidRequest

_COUNTING = {"bincount", "index_add", "scatter", "scatter_add", "scatter_reduce"}
"""Outside a convolution they find degrees, and no probe has every degree."""
_WHOLE_GRAPH = (
    "it uses the statistics of the whole graph, so no neighbourhood gives its result. Train with BatchNorm "
    "or LayerNorm(mode='node') in its place"
)


class _Running(NamedTuple):
    name: str
    module: torch.nn.Module
    arguments: Any


class Tracer(TorchFunctionMode):
    """It hooks `module` for good, so give it a copy.

    What cannot be reproduced only taints its result, since the output may not depend on it.
    """

    def __init__(self, module: torch.nn.Module, probe: Probe, row_ids: RowIds, reads: Reads) -> None:
        super().__init__()
        self.reads, self.touched_weights, self._weights = reads, False, list[torch.Tensor]()
        self.coalesces = False
        """PyG's `coalesce` only sorts a probe's edges, but would merge repeated ones."""
        self.guesses_nodes = False
        """Without `num_nodes`, PyG's `add_self_loops` stops at the last node that has an edge."""
        self._probe, self._row_ids, self._running, self._noting = probe, row_ids, list[_Running](), False
        # The tensor is kept so that its id is not used again.
        self._seen: dict[int, tuple[torch.Tensor, Call | InvalidRequest]] = {}
        self._tables: dict[int, tuple[str, torch.Tensor]] = {}
        self._structure, self._hooked = Structure(), list[str]()
        self.features = {
            name: self._start(x.clone(), features(name, x.shape[1]))
            for name, x in probe.features.items()
            if x.shape[1]
        }
        for name, part in module.named_modules():
            if isinstance(part, torch.nn.Embedding):
                self._take_table(name, part)
            for hooks in part._forward_pre_hooks, part._forward_hooks:
                hooks.update({key: partial(self._watch, name, hook) for key, hook in hooks.items()})
            part.register_forward_pre_hook(
                partial(self._enter, name.removesuffix(".module")), with_kwargs=True
            )
            part.register_forward_hook(self._leave, prepend=True)  # so that the user's hooks are traced

    @property
    def has_tables(self) -> bool:
        return bool(self._tables)

    def take_inputs(self) -> None:
        """All that `reads` knows of before the run: features, and otherwise edges, weights and numbers."""
        for tensor in self.reads.tensors():
            if not self._traced(tensor):
                self._structure.add(tensor)
                self._weights += [tensor] * self._is_weights(tensor)

    def call_of(self, output: torch.Tensor) -> Call:
        if self._hooked:
            raise InvalidRequest(f"cannot reproduce a hook that changes {self._hooked[0]}: remove it")
        if id(output) not in self._seen:
            raise InvalidRequest(
                "the module's output does not come from the node features by torch functions"
            )
        call = self._seen[id(output)][1]
        if isinstance(call, InvalidRequest):
            raise call
        return call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        spelt = getattr(func, "__name__", str(func))
        spelt = getattr(func.__self__, "__name__", spelt) if spelt == "__get__" else spelt
        if not self._noting:
            self.touched_weights |= any(
                each is own for each in tensors((args, kwargs)) for own in self._weights
            )
        self.coalesces |= spelt == "sort" and not self._in_convolution() and called_by("coalesce")
        self.guesses_nodes |= spelt == "max" and not self._in_convolution() and called_by("add_self_loops")
        result = self._call(func, spelt, plain(args), plain(kwargs), watched_in((args, kwargs)))
        return self.reads.follow(spelt.strip("_"), args, kwargs or {}, result)

    def _call(self, func: Any, spelt: str, args: Any, kwargs: Any, number: Watched | None) -> Any:
        if spelt == "embedding" and (rows := self._learned_rows(args[0], args[1], kwargs or {})) is not None:
            return rows
        overwritten = spelt in ("add_", "sub_", "mul_") and not self._traced(args[0])
        before, name = (args[0].clone(), *args[1:]) if overwritten else args, spelt.strip("_")
        if overwritten:
            self._structure.follow("clone", args, before[0])
        versions = [(tensor, tensor._version) for tensor in tensors((args, kwargs))]
        result = func(*args, **(kwargs or {}))
        self._structure.follow(name, args, result)
        constant = name in FRESH or (name in functions.KEEP_VALUES and not (args and self._traced(args[0])))
        if not (self._noting or self._in_convolution() or constant):
            given = dict(zip(functions.parameters(name), before, strict=False)) | (kwargs or {})
            changed = args[0] if name == "setitem" else result
            self._note((args, kwargs), changed, partial(self._function, name, given, number))
            self._spoil_views([tensor for tensor, version in versions if tensor._version != version])
            if name in _COUNTING and not self._traced(result):
                self._spoil(result, f"a degree{self._place()}, which differs from node to node")
        return result

    def _start(self, tensor: torch.Tensor, meaning: Meaning) -> torch.Tensor:
        self.reads.add(tensor)
        self._seen[id(tensor)] = tensor, Call(meaning, (), tensor.detach().clone())
        return tensor

    def _take_table(self, name: str, part: torch.nn.Embedding) -> None:
        """Where its type is plain, its `weight` is cut to the probe, for modules that use that whole."""
        table = part.weight.detach()
        if (node_type := self._row_ids.type_of(table)) is not None:
            part.weight = torch.nn.Parameter(cut(table, self._probe.counts[node_type]), requires_grad=False)
            self._start(part.weight, self._row_ids.meaning(name, node_type, table))
        self._tables[id(part.weight)] = name, table

    def _learned_rows(self, index: torch.Tensor, weight: torch.Tensor, options: Any) -> torch.Tensor | None:
        """If `index` numbers all nodes of one type, in the probe or in the user's graph."""
        if id(weight) not in self._tables:
            return None
        name, table = self._tables[id(weight)]
        for node_type, count in [*self._probe.counts.items(), (self._row_ids.type_of(table), len(table))]:
            known = index in self._structure or count == len(table)
            if node_type is not None and known and same(index, torch.arange(count)):
                rows = cut(table, self._probe.counts[node_type])
                self._start(rows, self._row_ids.meaning(name, node_type, table))
                if options.get("max_norm") is not None:
                    self._seen[id(rows)] = (
                        rows,
                        InvalidRequest(f"cannot reproduce max_norm in {name}: unset it"),
                    )
                return cast(torch.Tensor, rows)
        return None

    def _spoil_views(self, changed: list[torch.Tensor]) -> None:
        for tensor in changed:
            for other, _ in list(self._seen.values()):
                if torch.strided != other.layout or torch.strided != tensor.layout:
                    continue
                shared = other.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
                if shared and other is not tensor:
                    self._spoil(other, f"a change in place to a slice or view{self._place()}")

    def _spoil(self, tensor: torch.Tensor, cause: str) -> None:
        refusal = InvalidRequest(f"cannot reproduce {cause}: work it out before you load the features")
        self._seen[id(tensor)] = tensor, refusal

    def _in_convolution(self) -> bool:
        modules = [each.module for each in self._running]
        return any(
            is_convolution(module) and (inner is None or inner is not inner_network(module))
            for module, inner in zip(modules, [*modules[1:], None], strict=False)
        )

    def _watch(self, name: str, hook: Callable[..., Any], *arguments: Any) -> Any:
        """Nothing inside a convolution is traced, so a user's hook there may only look."""
        versions = [tensor._version for tensor in tensors(arguments)]
        lost, result = len(self.reads.lost), hook(*arguments)
        changes = result is not None or versions != [tensor._version for tensor in tensors(arguments)]
        if changes and self._in_convolution():
            self._hooked.append(name)
        if not changes:  # it may keep a copy of what it sees
            del self.reads.lost[lost:]
        return result

    def _enter(self, name: str, module: torch.nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if self._running and module is inner_network(self._running[-1].module):
            self._note_convolution(args[0])
        if is_convolution(module):
            self._noting = True
            args, kwargs = self._as_read(module, args, kwargs)
            self._noting = False
        self._running.append(_Running(name, module, (args, kwargs)))
        return args, kwargs

    def _as_read(self, conv: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """A convolution's arguments, without what would not reach it or would not count."""
        # The probe has weights on every relation, and HeteroConv hands them to layers that take none.
        # Attention without `edge_dim` takes them, and makes nothing of them.
        if not takes_weights(conv) and (self._probe.typed or getattr(conv, "edge_dim", 1) is None):
            args = tuple(each for each in args if not self._is_weights(each))
            kwargs = {key: each for key, each in kwargs.items() if not self._is_weights(each)}
        # A `SparseTensor` cannot be traced, but the layers read one as they do these edges and weights.
        if has_torch_sparse() and len(args) == 2 and args[1] in self._structure and args[1].is_sparse_csr:
            for key, edges in self._probe.edges.items():
                weights = [self._probe.weights[key]] * same(args[1], self._probe.weighted_matrices[key])
                if weights or same(args[1], self._probe.matrices[key]):
                    self._structure.add(given := [each.clone() for each in (edges, *weights)])
                    return (args[0], *given[: 1 + takes_weights(conv)]), kwargs
        return args, kwargs

    def _is_weights(self, value: Any) -> bool:
        flat = value.flatten() if isinstance(value, torch.Tensor) and value.layout == torch.strided else None
        return any(same(flat, weights) for weights in self._probe.weights.values())

    def _leave(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        if is_convolution(module) and inner_network(module) is None:
            self._note_convolution(output)
        self._running.pop()

    def _note_convolution(self, output: Any) -> None:
        name, module, arguments = self._running[-1]

        def understand(inputs: list[Call]) -> tuple[Meaning, list[Call]]:
            others = [tensor for tensor in tensors(arguments) if not self._traced(tensor)]
            ends = list(dict.fromkeys(inputs))
            meaning = convolution_meaning(
                layer := name or "the layer", module, len(ends), others, self._probe
            )
            for tensor in others:
                if tensor not in self._structure:
                    raise changed_edges(layer, tensor.is_floating_point())
            return meaning, ends

        self._note(arguments, output, understand)

    def _note(
        self,
        arguments: Any,
        result: Any,
        understand: Callable[[list[Call]], tuple[Meaning | None, list[Call]]],
    ) -> None:
        """Of several results, such as a maximum and its place, only the first has the meaning."""
        known = list(filter(self._traced, tensors(arguments)))
        if not known or not (outputs := list(tensors(result))):
            return
        call: Call | InvalidRequest
        self._noting = True
        try:
            meaning, inputs = understand(list(map(self.call_of, known)))
            call = Call(meaning, tuple(inputs), outputs[0].clone()) if meaning else inputs[0]
        except InvalidRequest as refusal:
            call = refusal
        finally:
            self._noting = False
        rest = (
            call
            if isinstance(call, InvalidRequest)
            else InvalidRequest(f"cannot reproduce a second result{self._place()}")
        )
        self._seen.update((id(output), (output, rest if at else call)) for at, output in enumerate(outputs))

    def _function(
        self, name: str, given: dict[str, Any], number: Watched | None, inputs: list[Call]
    ) -> tuple[Meaning | None, list[Call]]:
        if name in functions.KEEP_VALUES:
            return None, inputs
        layer, module, _ = self._running[-1] if self._running else ("", None, None)
        use = functions.Use(
            name, given, self._traced, self._structure, layer or name, f"`{name}`{self._place()}"
        )
        if type(module).__module__.startswith("torch_geometric.nn.norm") and "norm" not in name:
            raise InvalidRequest(f"cannot reproduce {layer} ({type(module).__name__}): {_WHOLE_GRAPH}")
        try:
            for call in inputs:
                if call.meaning.stacked_on is not None:
                    return functions.reduction(use, call.meaning.stacked_on), list(call.inputs)
            if decoding := decoder_meaning(use, inputs, self._probe.pairs):
                return decoding
            meaning = functions.meaning_of(use)
        except (
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
        ) as error:  # torch has many ways to call each
            raise use.refusal("it is not known with these arguments") from error
        if number is not None:
            raise use.refusal(f"it is given a number that depends on {number.what}")
        others = (each for each in tensors(given) if not self._traced(each) and each not in self._structure)
        if any(each in self.reads for each in others):
            raise use.refusal("its other operand depends on the edges or the size of the graph")
        inside = any(is_convolution(each.module) for each in self._running)
        return meaning._replace(role="") if meaning and inside else meaning, inputs

    def _traced(self, value: Any) -> bool:
        return id(value) in self._seen

    def _place(self) -> str:
        if not self._running:
            return ""
        name, module, _ = self._running[-1]
        return f" in {name} ({type(module).__name__})" if name else f" in {type(module).__name__}"
