"""A module's tables, in an `nn.Embedding` or a plain parameter, whose rows belong to nodes by id."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from constgnn_models.importers.calls import Meaning
from constgnn_models.importers.meanings import numbers
from constgnn_models.importers.moves import Picking
from constgnn_models.importers.probes import Probe, full_id, same
from constgnn_models.importers.reads import Reads
from constgnn_models.importers.symbols import NUMBERS, ROWS, Symbols
from constgnn_models.model.model import Model
from constgnn_models.model.steps.sources import Learned
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.oracles import Graph

_SAY = "say which node each row is for, with ids= or --ids"


class RowIds:
    """Row i of a type's table is for its `ids[type][i]`, and without those for its node "i"."""

    def __init__(self, graph: Graph | None, ids: Mapping[str, Sequence[str]]) -> None:
        self._graph, self._ids = graph, ids
        info = graph.info if graph else None
        self._nodes = {each.name: each.nodes for each in info.types} if info else {}
        self._nodes = self._nodes or {"": info.nodes if info else 0}
        self.sizes = self._nodes | {name: len(own) for name, own in ids.items()}
        self._bare = {each.name for each in info.types if not each.features} if info else set()
        if not ids.keys() <= self._nodes.keys():
            wanted = (
                "one list"
                if "" in self._nodes
                else f"a list for each of some types: {', '.join(self._nodes)}"
            )
            raise InvalidRequest(f"the ids must be {wanted}")
        for own in ids.values():
            for node, count in Counter(own).most_common(1):
                if count > 1:
                    raise InvalidRequest(f"the ids name {node[:80]!r} {count} times")

    def type_of(self, table: torch.Tensor) -> str | None:
        """For a table that is used whole: the one type of as many nodes, or of those the featureless."""
        fitting = [name for name, size in self.sizes.items() if not name or size == len(table)]
        fitting = [name for name in fitting if name in self._bare] or fitting
        return fitting[0] if len(fitting) == 1 else None

    def meaning(self, name: str, node_type: str, table: torch.Tensor) -> Meaning:
        def build(builder: Any) -> Any:
            return builder.through(
                Learned.of(
                    node_type,
                    self._of(name, node_type, len(table)),
                    numbers(name, table.reshape(len(table), -1), 2),
                )
            )

        return Meaning(f"{name} (learned by id)", build)

    def numbered(self, model: Model) -> tuple[str, ...]:
        """The types whose rows have no ids but their numbers."""
        types = {table.node_type for table in model.tables}
        return tuple(sorted(types - self._ids.keys()))

    def lines(self, model: Model) -> Iterator[str]:
        for step, _ in model.steps:
            if isinstance(step, Learned) and self._graph:
                found = int((self._graph.find(list(step.places)) >= 0).sum())
                yield (
                    f"{found:,} of {self._nodes[step.node_type]:,} {step.node_type or 'graph'} nodes have "
                    "a learned row. Any other, now or later, gets the mean of the rows."
                )

    def _of(self, name: str, node_type: str, rows: int) -> list[str]:
        given = self._ids.get(node_type)
        ids = [full_id(node_type, own) for own in (map(str, range(rows)) if given is None else given)]
        if len(ids) != rows:
            raise InvalidRequest(f"{name} has {rows:,} rows, but {len(ids):,} ids are given for it")
        if self._graph and self._nodes[node_type]:
            missing = np.flatnonzero(self._graph.find(ids) < 0)
            # Ids that count from 1 would shift every row, and only the absence of node 0 shows it.
            if len(missing) == rows or (given is None and len(missing)):
                raise InvalidRequest(
                    f"row {missing[0]} of {name} would be for node {ids[missing[0]][:80]!r}, which graph "
                    f"{self._graph.info.name!r} does not have: {_SAY}"
                )
        return ids


class Tables:
    """Those of one run. A table whose type is clear is cut to the probe, for modules that use it whole."""

    def __init__(self, module: torch.nn.Module, symbols: Symbols, row_ids: RowIds, reads: Reads) -> None:
        self._symbols, self._row_ids, self._reads = symbols, row_ids, reads
        self._whole: dict[int, tuple[str, torch.Tensor]] = {}
        self._rows: dict[tuple[int, int, str], tuple[torch.Tensor, torch.Tensor]] = {}
        self._names = {id(each): name for name, each in module.named_parameters()}
        self._widths = {
            *symbols.probe.widths.values(),
            *(each.shape[-1] for each in module.parameters() if each.dim()),
        }
        self.any = any(isinstance(part, torch.nn.Embedding) for part in module.modules())
        for prefix, part in module.named_modules():
            for key, table in list(part.named_parameters(recurse=False)):
                is_embedding = isinstance(part, torch.nn.Embedding)
                by_node = table.dim() == 2 and len(table) in {*row_ids.sizes.values()} - self._widths
                name, node_type = (
                    prefix if is_embedding else self._names[id(table)],
                    row_ids.type_of(table) if table.dim() else None,
                )
                if node_type is not None and (
                    is_embedding or (by_node and not hasattr(part, "out_features"))
                ):
                    rows = torch.nn.Parameter(
                        cut(table.detach(), symbols.probe.counts[node_type]), requires_grad=False
                    )
                    setattr(part, key, self._start(rows, name, node_type, table.detach()))
                    self._whole[id(rows)] = name, table.detach()
                elif is_embedding:
                    self._names[id(table)] = prefix

    def type_numbered_by(self, numbers: torch.Tensor) -> str | None:
        """If they count from 0 over all nodes of a type, in the probe or in the user's graph."""
        sizes = [
            *self._symbols.probe.counts.items(),
            *(each for each in self._row_ids.sizes.items() if each[1] not in self._widths),
        ]
        types = {name for name, size in sizes if size and same(numbers, torch.arange(size))}
        return types.pop() if len(types) == 1 and not numbers.is_floating_point() else None

    def picking(self, picking: Picking, options: Any) -> Picking:
        """A table that is indexed by nodes becomes their rows. One that is indexed otherwise stays whole."""
        (data, index, dim, _), symbols = picking, self._symbols
        name, table = self._whole.get(id(data), (self._names.get(id(data), "a table"), data))
        if table in symbols or table in self._reads:
            return picking
        if symbols.has_role(index, NUMBERS) and (
            index in self._reads or not dim or table.shape[dim] not in self._widths
        ):
            call, end = symbols.call(int(symbols.shadow(index).max()) // ROWS)
            node_type = call.space[2 * end] if isinstance(call.space, tuple) else call.space
        else:
            node_type = (
                self._row_ids.type_of(table)
                if id(data) in self._whole and same(index, torch.arange(len(table)))
                else None
            )
            index = index if node_type is None else symbols.numbers[node_type]
        if node_type is None:
            return picking._replace(data=data if symbols.has_role(index, NUMBERS) else table)
        if id(data) not in self._whole or self._row_ids.type_of(table) != node_type:
            if (key := (id(table), dim, node_type)) not in self._rows:
                rows = cut(moved := table.detach().movedim(dim, 0), symbols.probe.counts[node_type])
                self._rows[key] = table, self._start(rows, name, node_type, moved)
            data = (rows := self._rows[key][1]).movedim(0, dim)
            symbols.adopt(data, symbols.shadow(rows).movedim(0, dim))
        if options.get("max_norm") is not None:
            symbols.assign(
                data := data.clone(), InvalidRequest(f"cannot reproduce max_norm in {name}: unset it")
            )
        return picking._replace(data=data, index=index)

    def _start(self, rows: torch.Tensor, name: str, node_type: str, table: torch.Tensor) -> torch.Tensor:
        self._reads.add(rows)
        return self._symbols.start(rows, self._row_ids.meaning(name, node_type, table), node_type)


def on_probe(model: Model, probe: Probe) -> Model:
    """The same model, with its tables cut to the probe's nodes."""
    steps = list(model.steps)
    for at, (step, _) in enumerate(steps):
        if isinstance(step, Learned):
            rows = cut(step.rows[:-1], probe.counts[step.node_type])
            steps[at] = steps[at]._replace(step=Learned.of(step.node_type, probe.ids(step.node_type), rows))
    return replace(model, steps=tuple(steps))


def cut(table: Any, count: int) -> Any:
    """Its first rows. A short table repeats."""
    return table[np.arange(count) % len(table)]
