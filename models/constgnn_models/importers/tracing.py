"""Watch one run of a module, and note for each number of each tensor the calls that led to it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from constgnn_models.importers import functions, pyg_layers
from constgnn_models.importers.calls import Meaning, refusing
from constgnn_models.importers.meanings import edge_features, features
from constgnn_models.importers.moves import Picking, check_cut, move
from constgnn_models.importers.probes import Probe, same
from constgnn_models.importers.pyg_layers import has_torch_sparse, is_convolution, takes_weights
from constgnn_models.importers.reads import Reads, called_by, is_trusted, users_line
from constgnn_models.importers.rewrites import REWRITES
from constgnn_models.importers.scatters import WEIGHTS
from constgnn_models.importers.structure import INDEXING, KEEPING, MAKING, MOVING, SORTING, Structure, tensors
from constgnn_models.importers.symbols import NOT_LOCAL, NUMBERING, NUMBERS, Cells, Symbols, Unfit, codes_of
from constgnn_models.importers.tables import RowIds, Tables
from constgnn_models.importers.watched import plain, watched_in
from constgnn_models.model.steps.sources import EdgeWeight
from constgnn_storage.errors import InvalidRequest

_SCATTERING = {
    "index_add": "sum",
    "scatter_add": "sum",
    "scatter_reduce": "",
    "index_reduce": "",
    "bincount": "sum",
}
_WHOLE_GRAPH = (
    "it uses the statistics of the whole graph, so no neighbourhood gives its result. Train with BatchNorm "
    "or LayerNorm(mode='node') in its place"
)
_DEPENDS = (
    "its other operand may differ from node to node, by their numbers or by the size of the graph: load such "
    "values as features"
)
_TIMES = Meaning(
    "",
    refusing(
        "cannot reproduce the use of an edge's time or age: every age changes with the clock, so no "
        "index could follow it. Use a window, or load what stays the same, such as the hour, as a feature"
    ),
)
_WEIGHTS = Meaning("", lambda builder: builder.through(EdgeWeight()), WEIGHTS)


class Tracer(TorchFunctionMode):
    """It hooks `module` for good, so give it a copy.

    What cannot be reproduced only taints its result, since the output may not depend on it.
    """

    def __init__(self, module: torch.nn.Module, probe: Probe, row_ids: RowIds, reads: Reads) -> None:
        super().__init__()
        self.probe, self.reads, self.touched_weights = probe, reads, False
        self.looks_up = False
        """Whether it takes features for the rows of a table."""
        self.coalesces = False
        """PyG's `coalesce` only sorts a probe's edges, but would merge repeated ones."""
        self.guesses_nodes = False
        """Without `num_nodes`, PyG's `add_self_loops` stops at the last node that has an edge."""
        self.symbols, self.structure = (symbols := Symbols(probe)), Structure()
        self.matrices: dict[int, tuple[Any, ...]] = {}
        """Those that `gcn_norm` has made: each itself, its kind of sum, and its edges."""
        self._running, self._noting = list[tuple[str, torch.nn.Module]](), False
        self._arguments: dict[FrameType, dict[str, Any]] = {}
        self.features = {
            name: symbols.start(x.clone(), features(name, x.shape[1]), name)
            for name, x in probe.features.items()
            if x.shape[1]
        }
        self.edges = {key: self._ends(edges, key) for key, edges in probe.edges.items()}
        self.weights = {
            key: symbols.start(each.clone(), _WEIGHTS, key) for key, each in probe.weights.items()
        }
        self.module, self.attributes = (
            module,
            {
                space: symbols.start(rows.clone(), edge_features(rows.shape[1]), space)
                for space, rows in probe.attributes.items()
            },
        )
        self.times = {key: symbols.start(each.clone(), _TIMES, key) for key, each in probe.weights.items()}
        self.pairs, self.tables = self._ends(probe.pairs, None), Tables(module, symbols, row_ids, reads)
        for name, part in module.named_modules():
            part.register_forward_pre_hook(
                partial(self._enter, name.removesuffix(".module")), with_kwargs=True
            )
            part.register_forward_hook(self._leave, prepend=True)  # so that the user's hooks are outside it
            for hooks in part._forward_pre_hooks, part._forward_hooks:
                hooks.update(
                    {key: partial(self._watch, hook) for key, hook in hooks.items() if not self.owns(hook)}
                )

    @contextmanager
    def following(self) -> Iterator[None]:
        """PyG's own functions are no torch functions, so their calls are found as a profiler finds them."""
        pyg = sys.modules.get("torch_geometric")  # a module of plain torch needs none
        backend: Any = pyg.backend if pyg else SimpleNamespace(use_segment_matmul=None)
        profiler, grouping, backend.use_segment_matmul = sys.getprofile(), backend.use_segment_matmul, False
        sys.setprofile(partial(self._profile, pyg_layers.rules() if pyg else {}))
        try:
            with self:
                yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            backend.use_segment_matmul = grouping

    def owns(self, hook: Any) -> bool:
        return getattr(hook, "func", hook) in (self._enter, self._leave)

    def cells(self, tensor: Any) -> Cells:
        if self._is_tainted(tensor):
            raise Unfit(_DEPENDS)
        return self.symbols.cells(tensor)

    def row(self, tensor: torch.Tensor, number: int) -> torch.Tensor:
        self.symbols.adopt(row := tensor[number], self.symbols.shadow(tensor)[number])
        return row

    def layer(self) -> str:
        return self._running[-1][0] if self._running else ""

    def layer_label(self) -> str:
        """A template, for what is known of its aggregation."""
        name, module = next(
            (each for each in self._running[::-1] if is_convolution(each[1])),
            self._running[-1] if self._running else ("", None),
        )
        return f"{(name or 'the layer').replace('{', '{{').replace('}', '}}')} ({type(module).__name__}{{}})"

    def what(self, function: str) -> str:
        name, module = self._running[-1] if self._running else ("", None)
        kind = type(module).__name__
        return (
            function
            + (f" in {name} ({kind})" if name else f" in {kind}" * bool(self._running))
            + users_line()
        )

    def settle(
        self, result: torch.Tensor, function: str, codes: Callable[[], Any], in_place: bool = False
    ) -> None:
        """Give the result its codes, or the refusal that working those out ends in."""
        try:
            found = codes()
        except Unfit as error:
            module = self._running[-1][1] if self._running else None
            is_norm = type(module).__module__.startswith("torch_geometric.nn.norm")
            what = self.what(function)
            found = InvalidRequest(
                f"cannot reproduce {what}: {_WHOLE_GRAPH if is_norm and NOT_LOCAL in str(error) else error}"
            )
        except InvalidRequest as refusal:
            found = refusal
        except (
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
            AttributeError,
        ) as error:  # torch has many ways to call each
            found = InvalidRequest(f"cannot reproduce {self.what(function)}: no step takes these arguments")
            found.__cause__ = error
        if found is not None:
            self.symbols.assign(result, found, in_place)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._noting:
            return func(*args, **(kwargs or {}))
        spelt = getattr(func, "__name__", str(func))
        name = (getattr(func.__self__, "__name__", spelt) if spelt == "__get__" else spelt).strip("_")
        self.touched_weights = self.touched_weights or any(
            self.symbols.has_role(each, WEIGHTS) for each in tensors((args, kwargs))
        )
        self.coalesces |= name == "sort" and self.symbols.role is None and called_by("coalesce")
        self.guesses_nodes |= name == "max" and called_by("add_self_loops")
        result = self._call(func, "truth" if spelt == "__bool__" else name, args, kwargs or {})
        return self.reads.follow(name, args, kwargs or {}, result)

    def _call(self, func: Any, name: str, watched: Any, watched_options: Any) -> Any:
        symbols, args, kwargs = self.symbols, plain(watched), plain(watched_options)
        if name == "arange":
            return self._numbered(func(*args, **kwargs))
        if (
            name in INDEXING
            and (picking := Picking.of(name, args, kwargs))
            and picking.index.dtype != torch.bool
        ):
            picking = self.tables.picking(picking, kwargs)
            if picking.index in symbols:
                return self._pick(name, picking)
            func, args, kwargs = picking.pick, (picking.data, picking.index), {}
        given = list(tensors((args, kwargs)))
        traced, tainted = [each for each in given if each in symbols], any(map(self._is_tainted, given))
        numbers, number = (
            sum(symbols.has_role(each, NUMBERS) for each in traced),
            watched_in((watched, watched_options)),
        )
        before, version = (
            (self._copy(args[0]), *args[1:]) if traced and args else args,
            given and given[0]._version,
        )
        result = func(*args, **kwargs)
        in_place = bool(given) and given[0]._version != version
        if not (outputs := list(tensors(given[0] if name == "setitem" else result))):
            return result
        if name in MAKING or (name in KEEPING and given[0] not in symbols):
            self.structure.add(
                outputs
                if not (
                    self._is_tainted(given[0])
                    if name in KEEPING
                    else watched_in(watched[1:][-1:]) and "full" in name
                )
                else ()
            )
        elif traced and (
            len(traced) > numbers
            or name in MOVING | KEEPING | INDEXING | {"setitem", "copy", *_SCATTERING}
            or (name in ("add", "sub") and isinstance(args[-1], int))
        ):
            meaning = partial(
                self._meaning, func, name, watched, before, args, kwargs, result, tainted, number
            )
            self.settle(outputs[0], f"`{name}`", meaning, in_place)
            for other in outputs[1:] if name not in MOVING else ():
                symbols.assign(
                    other, InvalidRequest(f"cannot reproduce the second result of {self.what(name)}")
                )
        else:
            if in_place and symbols.knows(outputs[0]):
                spoilt = tainted and not is_trusted()
                symbols.assign(
                    outputs[0],
                    InvalidRequest(f"cannot reproduce {self.what(name)}: {_DEPENDS}")
                    if spoilt
                    else np.array(-1),
                    True,
                )
            if name in SORTING:
                self.structure.add_order(outputs[-1])
            elif not tainted and (number is None or name in MOVING | INDEXING):
                self.structure.follow(name, given, outputs, numbers, is_trusted())
        return result

    def _meaning(
        self,
        func: Any,
        name: str,
        watched: Any,
        before: Any,
        args: Any,
        kwargs: Any,
        result: Any,
        tainted: bool,
        number: Any,
    ) -> Any:
        """The result's codes, or None if it has been given them. `before` are the arguments as they were."""
        symbols, out = self.symbols, next(tensors(result), None)
        if name in KEEPING:
            floats = args[0].is_floating_point() or args[0].dtype == torch.bool
            if not (
                floats and out is not None and not out.is_floating_point() and out.dtype != args[0].dtype
            ):
                shadow, copied = symbols.shadow(args[0]), result.data_ptr() != args[0].data_ptr()
                return symbols.adopt(
                    result, torch.empty_like(result, dtype=torch.int64).copy_(shadow) if copied else shadow
                )
            name, before, kwargs = "bool" if out.dtype == torch.bool else "trunc", before[:1], {}
        elif tainted:
            raise Unfit(_DEPENDS)
        if name == "setitem" and args[1] in symbols and args[1].dtype == torch.bool:
            name, out = "masked_fill", args[0]
        elif name in MOVING | INDEXING | {"setitem", "copy"}:
            if any(
                each in symbols and not symbols.has_role(each, NUMBERS)
                for each in tensors(args[1:2] if name in INDEXING | {"setitem"} else ())
            ):
                raise Unfit("it chooses nodes or edges by their values, and no step does")
            if not is_trusted():
                check_cut(symbols, name, watched)
            elif out is not None and not out.numel():
                self.structure.add(out)
            return move(symbols, func, name, args, kwargs, result)
        if name in _SCATTERING:
            return self._scattered(name, before, kwargs, result)
        if all(symbols.has_role(each, NUMBERS) for each in tensors(before) if each in symbols):
            return symbols.shadow(before[0]).numpy()  # an offset. What the numbers then pick is checked
        if number is not None:
            raise Unfit(f"it is given a number that depends on {number.what}")
        if name in ("matmul", "mm", "sparse_mm", "spmm") and before[0].layout != torch.strided:
            return pyg_layers.multiplied(self, before[0], before[1], result, *before[2:], *kwargs.values())
        if name in ("matmul", "mm") and before[1] not in symbols and before[1].dim() == 2:
            name, before = "linear", (before[0], before[1].T)
        if name == "gt" and before[1] in symbols:
            name, before = "lt", before[::-1]
        if name in REWRITES:
            with self:
                return symbols.cells(REWRITES[name](*before, **kwargs).expand_as(out)).codes
        if name == "where" and before[0].dtype != torch.bool:  # as a method
            before = before[1], before[0], *before[2:]
        given = dict(zip(functions.parameters(name), before, strict=False)) | kwargs
        return functions.codes_for(self._use(name, given, next(tensors(result))))

    def _use(self, name: str, given: dict[str, Any], result: torch.Tensor) -> functions.Use:
        return functions.Use(name, given, result, self.symbols, self.layer() or name, self.what(f"`{name}`"))

    def _pick(self, name: str, picking: Picking) -> torch.Tensor:
        """By the numbers of nodes, or by numbers that come from the features."""
        data, index, symbols = picking.data, picking.index, self.symbols
        result = picking.pick(data, index.long().clamp(0, data.shape[picking.dim] - 1))

        def codes() -> Any:
            self.cells(data), self.cells(index)
            if not symbols.has_role(index, NUMBERS):
                if data in symbols or picking.dim or picking.parts is None or picking.parts[1:]:
                    raise Unfit("it chooses nodes or edges by their values, and no step does")
                self.looks_up = True
                return functions.lookup(
                    self._use(name, {}, result), data[:, None] if data.dim() == 1 else data, index
                )
            if index not in self.reads and picking.dim:  # these number columns, of which there are as many
                return picking.pick(symbols.shadow(data), index).numpy()
            return picking.codes(symbols, result)

        if data in symbols or not symbols.has_role(index, NUMBERS):
            self.settle(result, f"`{name}`", codes)
        elif data in self.structure or data not in self.reads:
            self.structure.add(result)
        return result

    def _scattered(self, name: str, args: Any, kwargs: Any, result: torch.Tensor) -> Any:
        """Torch's own ways to aggregate, into zeros."""
        if name == "bincount":
            source = (*args[1:], kwargs.get("weights"), None)[0]
            args = torch.zeros(1), 0, args[0], torch.ones(len(args[0])) if source is None else source
        given = dict(zip(("input", "dim", "index", "src", "reduce"), args, strict=False)) | kwargs
        start, dim, index = self.cells(given["input"]), given["dim"], given["index"]
        how = _SCATTERING[name] or given["reduce"]
        if (
            not start.is_constant
            or start.values.any()
            or given.get("alpha", 1) != 1
            or (how != "sum" and given.get("include_self", True))
        ):
            raise Unfit(
                "no step aggregates into a tensor that holds something: start from zeros, and add that"
            )
        if index.dim() > 1:
            codes = self.symbols.shadow(index).movedim(dim, 0).flatten(1)
            self.symbols.adopt(index := index.movedim(dim, 0).flatten(1)[:, 0], codes[:, 0])
            if (codes != codes[:, :1]).any():
                raise Unfit(NOT_LOCAL)
        return pyg_layers.scatter_codes(self, given.get("src", given.get("source")), index, dim, result, how)

    def _numbered(self, numbers: torch.Tensor) -> Any:
        """`arange` of the number of nodes of a type, in the probe or in the user's graph."""
        if (node_type := self.tables.type_numbered_by(numbers)) is None:
            return numbers
        return self._copy(self.symbols.numbers[node_type])

    def _ends(self, edges: torch.Tensor, space: Any) -> torch.Tensor:
        listed = self.symbols.start(edges.T.clone(), NUMBERING, space)
        self.symbols.assign(ends := listed.T.contiguous(), self.symbols.shadow(listed).T.numpy())
        return ends

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return value
        copy = value.clone()
        if value in self.symbols:
            self.symbols.adopt(copy, self.symbols.shadow(value).clone())
        elif self._is_tainted(value):
            self.reads.add(copy)
        return copy

    def _is_tainted(self, tensor: Any) -> bool:
        return tensor in self.reads and tensor not in self.symbols and tensor not in self.structure

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """For the tracer's own use of torch, outside a torch function."""
        noting, self._noting = self._noting, True
        try:
            yield
        finally:
            self._noting = noting

    def _profile(self, rules: dict[Any, pyg_layers.Rule], frame: FrameType, event: str, result: Any) -> None:
        if event not in ("call", "return") or frame.f_code not in rules:
            return
        with self._aside(), suppress(Unfit, InvalidRequest):
            if event == "call":
                self._arguments[frame] = plain(dict(frame.f_locals))
            elif (given := self._arguments.pop(frame, None)) and result is not None:
                rules[frame.f_code](self, given, result)

    def _watch(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        """A hook that changes nothing may keep a copy of what it sees."""
        with self._aside():
            versions = [tensor._version for tensor in tensors(arguments)]
        lost, result = len(self.reads.lost), hook(*arguments)
        with self._aside():
            if result is None and versions == [tensor._version for tensor in tensors(arguments)]:
                del self.reads.lost[lost:]
        return result

    def _enter(self, name: str, module: torch.nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        self._running.append((name, module))
        if is_convolution(module):
            with self._aside():
                args, kwargs = self._as_read(module, args, kwargs)
                self.symbols.role, entered = pyg_layers.role_of(module), dict[int, torch.Tensor]()
                args, kwargs = tree_map_only(
                    torch.Tensor,
                    lambda x: (
                        entered.get(id(x), None)
                        if id(x) in entered
                        else entered.setdefault(id(x), self._entering(x))
                    ),
                    (args, kwargs),
                )
        return args, kwargs

    def _entering(self, x: torch.Tensor) -> torch.Tensor:
        """See `Builder.layer_input`."""
        with suppress(Unfit, InvalidRequest):
            if (
                x in self.symbols
                and x.is_floating_point()
                and isinstance((given := self.symbols.whole(x)).space, str)
            ):
                meaning = Meaning("", lambda builder, form: builder.layer_input(form))
                call = self.symbols.new(meaning, [given], given.space, given.output.shape[1])
                call.output[:] = given.output
                self.reads.add(x := x.clone())
                self.symbols.assign(x, codes_of(call, np.arange(len(x))))
        return x

    def _as_read(self, conv: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """A convolution's arguments, without what would not reach it or would not count."""
        # The probe has weights on every relation, and HeteroConv hands them to layers that take none.
        # Attention without `edge_dim` takes them, and makes nothing of them.
        own = type(conv).__module__.startswith("torch_geometric.") and not takes_weights(conv)
        if own and getattr(conv, "edge_dim", None if self.probe.typed else 1) is None:
            args = tuple(each for each in args if not self.symbols.has_role(each, WEIGHTS))
            kwargs = {key: each for key, each in kwargs.items() if not self.symbols.has_role(each, WEIGHTS)}
        # A `SparseTensor` cannot be traced, but the layers read one as they do these edges and weights.
        if has_torch_sparse() and len(args) == 2 and args[1] in self.structure and args[1].is_sparse_csr:
            for key, edges in self.edges.items():
                weights = [self.weights[key]] * same(args[1], self.probe.weighted_matrices[key])
                if weights or same(args[1], self.probe.matrices[key]):
                    return (args[0], *map(self._copy, (edges, *weights)[: 1 + takes_weights(conv)])), kwargs
        return args, kwargs

    def _leave(self, module: torch.nn.Module, args: Any, output: Any) -> None:
        self._running.pop()
        convolutions = [each for _, each in self._running if is_convolution(each)]
        self.symbols.role = pyg_layers.role_of(convolutions[-1]) if convolutions else None
