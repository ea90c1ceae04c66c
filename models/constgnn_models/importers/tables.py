"""A module's `nn.Embedding` tables, whose rows belong to nodes by id."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from constgnn_models.importers.calls import Meaning
from constgnn_models.importers.meanings import numbers
from constgnn_models.importers.probes import Probe, full_id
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
        sizes = self._nodes | {name: len(own) for name, own in self._ids.items()}
        fitting = [name for name, size in sizes.items() if not name or size == len(table)]
        fitting = [name for name in fitting if name in self._bare] or fitting
        return fitting[0] if len(fitting) == 1 else None

    def meaning(self, name: str, node_type: str, table: torch.Tensor) -> Meaning:
        def build(builder: Any) -> Any:
            return builder.through(
                Learned.of(node_type, self._of(name, node_type, len(table)), numbers(name, table, 2))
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
