"""How a module is called on a probe: which of its parameters get the features, the edges and the weights."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

import torch

from constgnn_models.importers.probes import Probe
from constgnn_models.importers.reads import Reads

ADJACENCY, NEXT_PLACE = "adj_t", "*args"
_BY_PLACE = ("x", "edge_index", "edge_weight")
_KNOWN = {"x", "edge_index", ADJACENCY, "node_id", "n_id", "edge_label_index"}


class Offer(NamedTuple):
    """What a module is given where it leaves a choice."""

    sparse: bool = False
    """Whether the edges come as an `adj_t`."""
    slots: tuple[str, ...] = ()
    """The optional parameters, keywords or attributes of `data` that get the weights."""
    column: bool = False
    """Whether the weights have shape (edges, 1)."""


class Signature:
    """Parameters are known by name, or else by place: x, edge_index and the weights, or one `data`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._all = parameters = list(inspect.signature(function).parameters.values())
        self._loose = any(each.kind is each.VAR_POSITIONAL for each in parameters[:2])
        names = [_stem(each.name) for each in parameters]
        self.takes_data = not self._loose and (
            names[:1] in (["data"], ["batch"]) or (len(names) == 1 and names[0] not in {*_KNOWN, *_BY_PLACE})
        )
        self.adjacency = next((name for name in names if name.startswith("adj")), "")
        """The parameter whose name suggests a sparse matrix."""
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        texts = [each for each in (code.co_consts if code else ()) if isinstance(each, str)]
        texts += [name for name in (code.co_names if code and self.takes_data else ()) if "weight" in name]
        self._keys = [text for text in texts if text.isidentifier() and _stem(text) not in {*_KNOWN, *names}]

    @property
    def requires_weights(self) -> bool:
        return any(self._role(place, each) == "edge_weight" for place, each in enumerate(self._all))

    def slots(self, typed: bool) -> list[str]:
        """All that might take the weights, and would otherwise be None or absent."""
        found = [
            each.name
            for place, each in enumerate(self._all)
            if _is_optional(each) and not self._role(place, each) and _may_be_a_tensor(each)
        ]
        if self.takes_data or any(each.kind is each.VAR_KEYWORD for each in self._all):
            endings = ("_dict", "") if typed and not self.takes_data else ("",)
            taken = {_stem(each.name) for each in self._all}
            usual = [
                name + end for name in ("edge_weight", "edge_attr") if name not in taken for end in endings
            ]
            found += [*usual, *self._keys]
        return list(dict.fromkeys(found)) + [NEXT_PLACE] * any(
            each.kind is each.VAR_POSITIONAL for each in self._all
        )

    def arguments(
        self, probe: Probe, offer: Offer, features: Mapping[str, torch.Tensor], reads: Reads
    ) -> tuple[list[Any], dict[str, Any]]:
        """They are copies, which it may change. A type without features has its nodes' numbers for x."""
        numbers = {name: torch.arange(count) for name, count in probe.counts.items()}
        parts: dict[str, Any] = {"x": numbers | dict(features), "node_id": numbers, "n_id": numbers}
        parts["edge_index"] = parts[ADJACENCY] = {key: edges.clone() for key, edges in probe.edges.items()}
        parts["edge_weight"] = {
            key: (weights[:, None] if offer.column else weights).clone()
            for key, weights in probe.weights.items()
        }
        if offer.sparse:
            matrices = probe.weighted_matrices if ADJACENCY in offer.slots else probe.matrices
            parts["edge_index"] = parts[ADJACENCY] = {key: matrix.clone() for key, matrix in matrices.items()}
        given = parts if probe.typed else {name: next(iter(each.values())) for name, each in parts.items()}
        given = given | {"edge_label_index": probe.pairs.clone()}
        reads.add(given)
        if self.takes_data:
            given["data"] = _data(probe, offer, given, reads)
        placed, named = [given["x"], given["edge_index"]] if self._loose else [], dict[str, Any]()
        for place, each in enumerate(() if self._loose else self._all):
            role = self._role(place, each) or "edge_weight" * (each.name in offer.slots)
            if role and not (role == "edge_label_index" and _is_optional(each) and not probe.typed):
                if each.kind is not each.KEYWORD_ONLY and place == len(placed):
                    placed.append(given[role])
                else:
                    named[each.name] = given[role]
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


def names_weights(slot: str) -> bool:
    return _stem(slot) in ("edge_weight", "edge_weights", "edge_attr", ADJACENCY)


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

    def part(name: str, key: Any) -> Any:
        return given[name][key] if probe.typed else given[name]

    data, edges = HeteroData() if probe.typed else Data(), ADJACENCY if offer.sparse else "edge_index"
    for name, count in probe.counts.items():
        own = {
            each: part(each, name)
            for each in ("node_id", "n_id", "x")
            if each != "x" or probe.widths[name] or not probe.typed
        }
        (data[name] if probe.typed else data).update(own | {"num_nodes": reads.size(count, "`num_nodes`")})
    for key in probe.edges:
        own = {slot: part("edge_weight", key) for slot in offer.slots if slot != ADJACENCY}
        own |= {edges: part(edges, key), "edge_label_index": given["edge_label_index"]}
        (data[key] if probe.typed else data).update(own)
    return data
