"""A small graph with every kind of node, shaped like the user's, and how a module is called on it."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from constgnn_models.steps.aggregation import Edges
from constgnn_storage.arrays import Ints
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.types import NodeType, Relation, RelationKey

_ISOLATED, _ONLY_SENDS, _ONLY_LOOP, _HUB = 0, 1, 2, -1
_PAIRS = 41
_UNTYPED = Edges().relation


class Probe:
    """No two of its types have as many nodes, or relations the same edges, so a tensor tells which it is."""

    def __init__(
        self,
        widths: Mapping[str, int],
        relations: tuple[RelationKey, ...],
        weighted: bool,
        counted: bool = False,
        nodes: int = 64,
    ) -> None:
        """`widths` are those of each type's features. A graph without types has one, named ""."""
        random = np.random.default_rng(0)
        self.widths, self.relations, self.weighted, self.typed = widths, relations, weighted, "" not in widths
        self.counted = counted
        """Whether the user's graph counts repeated edges. The probe has none."""
        self.counts = {name: nodes + at for at, name in enumerate(widths)}
        self.features = {
            name: torch.tensor(random.normal(size=(self.counts[name], width)), dtype=torch.float32)
            for name, width in widths.items()
        }
        self.edges = {
            key: torch.tensor(_edges(self.counts[key[0]], self.counts[key[2]], random))
            for key in relations or [_UNTYPED] * (not self.typed)
        }
        self.weights = {
            key: torch.tensor(random.uniform(0.2, 2, edges.shape[1]), dtype=torch.float32)
            for key, edges in self.edges.items()
        }
        self.pairs = torch.tensor(random.integers(nodes, size=(2, _PAIRS)))
        """Those that a link decoder scores."""

    def larger(self) -> "Probe":
        return Probe(self.widths, self.relations, self.weighted, self.counted, 97)

    def ids(self, node_type: str) -> list[str]:
        return [full_id(node_type, str(at)) for at in range(self.counts[node_type])]

    def graph(self) -> GraphData:
        firsts = dict(zip(self.counts, np.cumsum([0, *self.counts.values()]), strict=False))
        ends = [
            edges.numpy() + np.array([[firsts[s]], [firsts[t]]]) for (s, _, t), edges in self.edges.items()
        ]
        sources, targets = np.hstack([np.empty((2, 0), int), *ends]).astype(np.int32)
        width, sizes = max(self.widths.values()), [each.shape[1] for each in ends]
        return GraphData(
            pa.array([node for name in self.counts for node in self.ids(name)], pa.large_string()),
            sources,
            targets,
            np.vstack([np.pad(x.numpy(), ((0, 0), (0, width - x.shape[1]))) for x in self.features.values()]),
            directed=True,
            weights=torch.cat([torch.empty(0), *self.weights.values()]).numpy(),
            types=tuple(NodeType(*each) for each in self.widths.items()) if self.typed else (),
            relations=tuple(Relation(*key) for key in self.relations),
            edge_relations=np.arange(len(ends), dtype=np.int32).repeat(sizes) if self.typed else None,
        )

    def run(self, function: Callable[..., Any], features: Mapping[str, torch.Tensor]) -> Any:
        """Its parameters are known by name, or else by place: x, edge_index and the weights, or one `data`.

        It gets copies, which it may change. A type without features has its nodes' numbers for x.
        """
        numbers = {name: torch.arange(count) for name, count in self.counts.items()}
        given: dict[str, Any] = {
            "x": numbers | dict(features),
            "edge_index": {key: edges.clone() for key, edges in self.edges.items()},
            "edge_weight": {key: weights.clone() for key, weights in self.weights.items()},
            "node_id": numbers,
            "n_id": numbers,
        }
        given = given if self.typed else {name: next(iter(each.values())) for name, each in given.items()}
        given["edge_label_index"] = self.pairs.clone()
        parameters = list(inspect.signature(function).parameters.values())
        if any(each.kind is each.VAR_POSITIONAL for each in parameters[:2]):
            return function(given["x"], given["edge_index"])
        if len(parameters) == 1 and parameters[0].name.removesuffix("_dict") not in given:
            return function(self._data(given))
        given |= {each.name: self._data(given) for each in parameters[:1] if each.name in ("data", "batch")}
        offered = {"edge_weight": self.weighted, "edge_label_index": self.typed}
        placed, named = list[Any](), {}
        for place, each in enumerate(parameters):
            name, needed = each.name.removesuffix("_dict"), each.default is each.empty
            if name not in given:
                name = ["x", "edge_index", "edge_weight"][place] if place < 2 + needed else ""
            if name and each.kind is not each.VAR_KEYWORD and (needed or offered.get(name, True)):
                if each.kind is not each.KEYWORD_ONLY and place == len(placed):
                    placed.append(given[name])
                else:
                    named[each.name] = given[name]
        return function(*placed, **named)

    def _data(self, given: dict[str, Any]) -> Any:
        if not self.typed:
            weights = dict.fromkeys(
                ["edge_weight", "edge_attr"], given["edge_weight"] if self.weighted else None
            )
            return SimpleNamespace(**given | weights, num_nodes=self.counts[""], batch=None)
        from torch_geometric.data import HeteroData  # the module is PyG's, so that is installed

        data = HeteroData()
        for name, count in self.counts.items():
            data[name].update(
                {"num_nodes": count} | {part: given[part][name] for part in ("node_id", "n_id")}
            )
            data[name].update({"x": given["x"][name]} if self.widths[name] else {})
        for key in self.edges:
            data[key].update(
                {"edge_index": given["edge_index"][key], "edge_label_index": given["edge_label_index"]}
            )
            data[key].update({"edge_weight": given["edge_weight"][key]} if self.weighted else {})
        return data


def full_id(node_type: str, own: str) -> str:
    return f"{node_type}:{own}" if node_type else own


def same(first: Any, second: torch.Tensor) -> bool:
    return isinstance(first, torch.Tensor) and first.shape == second.shape and bool((first == second).all())


def _edges(sources: int, targets: int, random: np.random.Generator) -> Ints:
    """Mostly one way, degrees from 0 up, and self-loops on some nodes. The last node has edges."""
    linked = random.random((sources, targets)) < np.linspace(0, 0.4, targets) ** 2
    linked[:, _HUB] = True
    linked[looped := np.arange(4, min(sources, targets), 5), looped] = True
    linked[[_ISOLATED, _ONLY_LOOP]] = linked[:, [_ISOLATED, _ONLY_SENDS, _ONLY_LOOP]] = False
    linked[_ONLY_LOOP, _ONLY_LOOP] = True
    return np.array(np.nonzero(linked))
