"""How a module is called on a probe: which of its parameters get the features, the edges and the weights."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

from constgnn_models.importers.probes import Probe
from constgnn_models.importers.reads import Reads
from constgnn_models.importers.tracing import Tracer
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.types import RelationKey

ADJACENCY, NEXT_PLACE = "adj_t", "*args"
_BY_PLACE = ("x", "edge_index", "edge_weight")
_TIMES = {"time", "edge_time", "t", "timestamp", "timestamps", "edge_age", "age"}
_KNOWN = {"x", "edge_index", ADJACENCY, "node_id", "n_id", "edge_label_index", "edge_label_attr", "edge_type"}
_KNOWN |= {"num_sampled_nodes_per_hop", "num_sampled_edges_per_hop", "num_sampled_nodes", "num_sampled_edges"}
_KNOWN |= {"batch_size", "adjs"}


class Offer(NamedTuple):
    """What a module is given where it leaves a choice."""

    sparse: bool = False
    """Whether the edges come as an `adj_t`."""
    slots: tuple[str, ...] = ()
    """The optional parameters, keywords or attributes of `data` that get the weights."""
    column: bool = False
    """Whether the weights have shape (edges, 1)."""
    flat: bool = False
    """Whether a graph of one type comes as a `Data` would: in one `edge_index`, with an `edge_type`."""


class Signature:
    """Parameters are known by name, or else by place: x, edge_index and the weights, or one `data`."""

    def __init__(self, function: Callable[..., Any], relations: Sequence[str] = ()) -> None:
        """An `edge_type` of i stands for `relations[i]`."""
        self._relations = list(relations)
        self._all = parameters = list(inspect.signature(function).parameters.values())
        self._loose = any(each.kind is each.VAR_POSITIONAL for each in parameters[:2])
        self._takes_keywords = any(each.kind is each.VAR_KEYWORD for each in parameters)
        names = [_stem(each.name) for each in parameters]
        self.takes_data = not self._loose and (
            names[:1] in (["data"], ["batch"]) or (len(names) == 1 and names[0] not in {*_KNOWN, *_BY_PLACE})
        )
        self.adjacency = next((name for name in names if name.startswith("adj") and name != "adjs"), "")
        """The parameter whose name suggests a sparse matrix."""
        self.takes_relations, self._takes_asked_features = "edge_type" in names, "edge_label_attr" in names
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        texts = [each for each in (code.co_consts if code else ()) if isinstance(each, str)]
        texts += [name for name in (code.co_names if code and self.takes_data else ()) if "weight" in name]
        self.takes_relations |= self.takes_data and "edge_type" in (code.co_names if code else ())
        self._keys = [text for text in texts if text.isidentifier() and _stem(text) not in {*_KNOWN, *names}]

    @property
    def requires_weights(self) -> bool:
        return any(self._role(place, each) == "edge_weight" for place, each in enumerate(self._all))

    @property
    def unclear(self) -> str | None:
        """A required parameter that only its place gives the edges' features, or else their weights."""
        by_place = (
            each.name for place, each in enumerate(self._all) if self._role(place, each) == "edge_weight"
        )
        return next(
            (
                name
                for name in by_place
                if not ("weight" in name or names_features(name) or _stem(name) in _TIMES)
            ),
            None,
        )

    def slots(self, typed: bool, features: bool) -> list[str]:
        """All that might take the weights, and would otherwise get nothing, not even edge `features`."""
        found = [
            each.name
            for place, each in enumerate(self._all)
            if _is_optional(each) and not self._role(place, each) and _may_be_a_tensor(each)
        ]
        if self.takes_data or self._takes_keywords:
            endings = ("_dict", "") if typed and not self.takes_data else ("",)
            taken = {_stem(each.name) for each in self._all}
            usual = [
                name + end for name in ("edge_weight", "edge_attr") if name not in taken for end in endings
            ]
            found += [*usual, *self._keys]
        found = [
            slot for slot in found if not (features and names_features(slot)) and _stem(slot) not in _TIMES
        ]
        return list(dict.fromkeys(found)) + [NEXT_PLACE] * any(
            each.kind is each.VAR_POSITIONAL for each in self._all
        )

    def arguments(self, tracer: Tracer, offer: Offer, layers: int) -> tuple[list[Any], dict[str, Any]]:
        """A type without features has its nodes' numbers for x. A whole graph is one mini-batch."""
        probe, reads, numbers = tracer.probe, tracer.reads, tracer.symbols.numbers
        parts: dict[str, Any] = {"x": numbers | tracer.features, "node_id": numbers, "n_id": numbers}
        parts["edge_index"] = parts[ADJACENCY] = tracer.edges
        parts["edge_weight"], parts["time"] = tracer.weights, tracer.times
        if probe.attributes:
            parts["edge_attr"] = {key: rows for key, rows in tracer.attributes.items() if key}
        parts["edge_type"] = {
            key: torch.full([probe.size(key)], number)
            for key, number in self._numbered([*probe.edges], offer).items()
        }
        if offer.sparse:
            matrices = probe.weighted_matrices if ADJACENCY in offer.slots else probe.matrices
            parts["edge_index"] = parts[ADJACENCY] = {key: matrix.clone() for key, matrix in matrices.items()}
        reads.add([parts, tracer.pairs, tracer.attributes])
        tracer.structure.add([parts["edge_type"], parts[ADJACENCY]])
        with tracer:
            given = parts if probe.typed and not offer.flat else _flattened(parts)
            if offer.column:
                given["edge_weight"] = tree_map(lambda each: each[:, None], given["edge_weight"])
        size = reads.size(next(iter(probe.counts.values())), "`batch_size`")
        given |= {"edge_label_index": tracer.pairs, "batch_size": size if given is not parts else None}
        given["edge_label_attr"] = tracer.attributes.get(None)
        given["adjs"], tracer.touched_weights = (
            [_Hop(given["edge_index"], None, (size, size))] * layers,
            False,
        )
        if self.takes_data:
            given["data"] = _data(probe, offer, given, reads)
        placed, named = [given["x"], given["edge_index"]] if self._loose else [], dict[str, Any]()
        for place, each in enumerate(() if self._loose else self._all):
            role = self._role(place, each) or "edge_weight" * (each.name in offer.slots)
            if probe.attributes and (names_features(each.name) or each.name == self.unclear):
                role = "edge_attr"
            role = "time" if place > 1 and _stem(each.name) in _TIMES else role
            asks = role in ("edge_label_index", "edge_label_attr") and not self._takes_asked_features
            optional = (asks or role == "edge_type") and _is_optional(each) and not probe.typed
            if role and not (optional or (role == "batch_size" and _is_optional(each))):
                if each.kind is not each.KEYWORD_ONLY and place == len(placed):
                    placed.append(given.get(role))
                else:
                    named[each.name] = given.get(role)
        if probe.attributes and self._takes_keywords and not self.takes_data:
            named |= {key: given["edge_attr"] for key in self._keys if names_features(key)}
        for slot in offer.slots:
            if slot == NEXT_PLACE:
                placed.append(given["edge_weight"])
            elif (
                slot != ADJACENCY
                and not self.takes_data
                and slot not in (each.name for each in self._all[: len(placed)])
            ):
                named[slot] = given["edge_weight"]
        return placed, named

    def _numbered(self, keys: list[RelationKey], offer: Offer) -> dict[RelationKey, int]:
        """The relations in a flat `edge_index`, each with its `edge_type`. The reverses of a load are not."""
        names = [key[1] for key in keys]
        own = [key for key in keys if not (key[1].startswith("rev_") and key[1][4:] in names)]
        if unknown := [name for name in self._relations if name not in names]:
            raise InvalidRequest(f"the graph has no relation {unknown[0]!r:.80}: it has {', '.join(names)}")
        if self._relations:
            return {keys[names.index(name)]: number for number, name in enumerate(self._relations)}
        if all(key[1].isdecimal() for key in own):
            return {key: int(key[1]) for key in own}
        if offer.flat and self.takes_relations and len(own) > 1:
            raise InvalidRequest(
                "say which relation each edge_type stands for: pass relations=, or --relations, with the "
                f"names in the order of their numbers. The graph has {', '.join(names)}"
            )
        return dict.fromkeys(own, 0)

    def _role(self, place: int, each: Parameter) -> str:
        """What it gets whatever the offer."""
        name = _stem(each.name)
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            return ""
        if self.takes_data and not place:
            return "data"
        if name in _KNOWN:
            return name
        if _is_optional(each):
            return _BY_PLACE[place] if place < 2 and not (self.takes_data or names_weights(name)) else ""
        return name if name == "edge_weight" else _BY_PLACE[place] if place < 3 else ""


class _Hop(NamedTuple):
    """What `NeighborSampler` gives for each layer."""

    edge_index: Any
    e_id: None
    size: Any


def _flattened(parts: dict[str, dict[Any, Any]]) -> dict[str, Any]:
    """The edges of the relations that have a number, end to end."""
    listed = {name: [each[key] for key in parts["edge_type"] if key in each] for name, each in parts.items()}
    return {
        name: torch.cat(each, dim=-1) if each[1:] else (*each, *parts[name].values())[0]
        for name, each in listed.items()
    }


def names_weights(slot: str) -> bool:
    return _stem(slot) in ("edge_weight", "edge_weights", "edge_attr", ADJACENCY)


def names_features(name: str) -> bool:
    return _stem(name).removesuffix("s") in ("edge_attr", "edge_feature", "edge_feat")


def _stem(name: str) -> str:
    return name.removesuffix("_dict")


def _is_optional(each: Parameter) -> bool:
    return each.default is not each.empty


def _may_be_a_tensor(each: Parameter) -> bool:
    """Each slot costs a run, and PyG's own models have several that count or list."""
    spelt = str(each.annotation)
    counts = "int]" in spelt and "Tensor" not in spelt
    return names_weights(each.name) or torch.is_tensor(each.default) or (each.default is None and not counts)


def _data(probe: Probe, offer: Offer, given: dict[str, Any], reads: Reads) -> Any:
    from torch_geometric.data import Data, HeteroData  # the module is PyG's, so that is installed

    typed = probe.typed and not offer.flat
    data, edges = HeteroData() if typed else Data(), ADJACENCY if offer.sparse else "edge_index"

    def part(name: str, key: Any) -> Any:
        return given[name][key] if typed else given[name]

    for name, count in probe.counts.items():
        own = {
            each: part(each, name)
            for each in ("node_id", "n_id", "x")
            if each != "x" or probe.widths[name] or not typed
        }
        own |= {each: reads.size(count, f"`{each}`") for each in ("num_nodes", "batch_size")}
        (data[name] if typed else data).update(own)
    for key in probe.edges:
        own = {slot: part("edge_weight", key) for slot in offer.slots if slot != ADJACENCY}
        own |= {edges: part(edges, key), "edge_label_index": given["edge_label_index"]}
        own |= dict.fromkeys(("time", "edge_time"), part("time", key))
        if key in probe.attributes:
            own |= {"edge_attr": part("edge_attr", key), "edge_label_attr": given["edge_label_attr"]}
        (data[key] if typed else data).update(own | ({"edge_type": given["edge_type"]} if offer.flat else {}))
    return data
