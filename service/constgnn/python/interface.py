"""The methods that `Local` and `Client` share. Each calls one operation.

Both hand it the same JSON body, which holds the defaults and checks, so they cannot disagree about those.
"""

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from constgnn import results
from constgnn.operations.schemas.scores import SimilarityName
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.names import check_name

Node: TypeAlias = str | int | np.integer[Any]
"""An integer stands for its digits."""
Pairs: TypeAlias = Iterable[Iterable[Node]]
Edges: TypeAlias = Iterable[Iterable[Node] | Mapping[str, Any]]
"""Pairs, or dicts of `source`, `target`, and any `relation`, `weight`, `id`, `time` and `features`."""
_Result = TypeVar("_Result", bound=BaseModel)
CHANGES = "POST /graphs/{graph}/changes"


class Accuracy(TypedDict, total=False):
    epsilon: float
    delta: float
    graph: str
    seed: int | None
    max_queries: int | None
    best_effort: bool


class ModelOptions(Accuracy, total=False):
    model: str


class Options(ModelOptions, total=False):
    assume: Mapping[str, Any] | None
    """The keywords of `change`, as a dict. The answer is as if that batch had been applied."""


class Interface(ABC):
    @abstractmethod
    def _send(self, route: str, name: str, content: bytes) -> dict[str, Any]:
        """Run an entry of `operations/table.py`, or raise its error. `name` fills the gap in its path."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def embed(self, node: Node, **options: Unpack[Options]) -> results.Embedding:
        """One node's embedding, within `epsilon` of the exact one with probability 1 - `delta`."""

    def embed_many(
        self, nodes: Iterable[Node], *, batch_size: int = 1024, **options: Unpack[Options]
    ) -> results.Embeddings:
        """Any number of nodes, `batch_size` to a request. `delta` holds for each alone."""
        return self._embed(node_ids(nodes), _checked_size(batch_size), options)

    @abstractmethod
    def _embed(self, ids: list[str], batch_size: int, options: Options) -> results.Embeddings: ...

    def score(
        self,
        source: Node,
        targets: Iterable[Node] | None = None,
        *,
        target_type: str | None = None,
        top: int | None = None,
        exclude_neighbors: bool = False,
        similarity: SimilarityName = "dot",
        **options: Unpack[Options],
    ) -> results.Scores:
        """A source against `targets`, or all nodes of a type, best first. One `delta` covers the result."""
        body = {
            "source": node_id(source),
            "targets": None if targets is None else node_ids(targets),
            "target_type": target_type,
            "top": top,
            "exclude_neighbors": exclude_neighbors,
            "similarity": similarity,
        }
        return results.Scores(**self._ask("POST /score", {**body, **options}))

    def plan(self, **options: Unpack[ModelOptions]) -> results.Plan:
        """What `embed` could cost with these options. It makes no query."""
        return results.Plan(**self._ask("POST /plan", options))

    def classify_node(
        self,
        node: Node,
        *,
        threshold: float | None = None,
        label: str | int | None = None,
        **options: Unpack[Options],
    ) -> results.NodeClassification:
        """A node's class probabilities, each within `epsilon`, and whether `label` is above `threshold`."""
        body = _given(threshold=threshold, label=label, **options)
        return results.NodeClassification(**self._ask("POST /classify-node/{node}", body, node_id(node)))

    def classify_many(
        self,
        nodes: Iterable[Node],
        *,
        threshold: float | None = None,
        label: str | int | None = None,
        batch_size: int = 1024,
        **options: Unpack[Options],
    ) -> results.NodeClassifications:
        """Any number of nodes, `batch_size` to a request. `delta` holds for each alone."""
        ids, body = node_ids(nodes), _given(threshold=threshold, label=label, **options)
        outcomes = (
            results.error_of(reply["error"]) if "error" in reply else results.NodeClassification(**reply)
            for reply in self._in_batches("POST /classify-node", ids, _checked_size(batch_size), body)
        )
        return results.NodeClassifications(tuple(ids), tuple(outcomes))

    def classify_edges(
        self,
        edges: Edges,
        *,
        create_nodes: bool = False,
        threshold: float | None = None,
        label: str | int | None = None,
        batch_size: int = 1024,
        **options: Unpack[Options],
    ) -> results.EdgeClassifications:
        """Class probabilities for new edges, given as in `change`. Each is judged alone, and not written."""
        if isinstance(edges, Mapping | str):
            raise InvalidRequest("edges are given as a list, such as [edge]")
        listed, body = (
            list(_rows(edges)),
            _given(threshold=threshold, label=label, create_nodes=create_nodes, **options),
        )
        replies = list(
            self._in_batches("POST /classify-edge", listed, _checked_size(batch_size), body, "edges")
        )
        names = (reply["id"] or f"{reply['source']} -> {reply['target']}" for reply in replies)
        outcomes = (
            results.error_of(reply["error"]) if "error" in reply else results.EdgeClassification(**reply)
            for reply in replies
        )
        return results.EdgeClassifications(tuple(names), tuple(outcomes))

    def explain(
        self,
        subject: Node | Sequence[Node] | Mapping[str, Any],
        *,
        label: str | int | None = None,
        top: int = 10,
        create_nodes: bool = False,
        **options: Unpack[Options],
    ) -> results.Explanation:
        """The edges whose removal would move a class most: a node's, or that of a new edge as in `change`."""
        asked = (
            {"edge": subject} if isinstance(subject, Mapping | tuple | list) else {"node": node_id(subject)}
        )
        body = _given(label=label, top=top, create_nodes=create_nodes, **asked, **options)
        return results.Explanation(**self._ask("POST /explain", body))

    def classify_graph(
        self,
        *,
        nodes: Iterable[Node] | None = None,
        edges: Pairs | None = None,
        features: ArrayLike | None = None,
        directed: bool = False,
        **options: Unpack[ModelOptions],
    ) -> results.GraphClassification:
        """A stored graph, the part of it that `nodes` induce, or the graph that `edges` spell out."""
        body = {"nodes": None if nodes is None else node_ids(nodes), "edges": edges, "features": features}
        reply = self._ask("POST /classify-graph", {**body, "directed": directed, **options})
        return results.GraphClassification(**reply)

    def estimate(self, parameter: str, **options: Unpack[Accuracy]) -> results.Estimate:
        """`triangle-density`, `local-clustering` or `edge-density`, within `epsilon`."""
        return results.Estimate(
            **self._ask("POST /estimate/{parameter}", options, check_name(parameter, "parameter"))
        )

    def change(
        self,
        graph: str = "default",
        *,
        upsert_nodes: Mapping[Any, ArrayLike | Mapping[str, Any]] | None = None,
        add_edges: Edges = (),
        remove_edges: Edges = (),
        remove_nodes: Iterable[Node] = (),
        batch_id: str | int | None = None,
        create_nodes: bool = False,
        now: float | str | date | None = None,
    ) -> results.Changed:
        """Apply a batch whole or not at all, in the order of the arguments. Upserts map ids to features."""
        body = {
            "upsert_nodes": _upserts(upsert_nodes),
            "add_edges": add_edges,
            "remove_edges": remove_edges,
            "remove_nodes": node_ids(remove_nodes),
            "batch_id": batch_id,
            **_given(create_nodes=create_nodes or None, now=now),
        }
        return results.Changed(**self._change(check_name(graph, "graph"), body))

    def _change(self, graph: str, body: Mapping[str, object]) -> dict[str, Any]:
        return self._ask(CHANGES, body, graph)

    def create(
        self,
        graph: str = "default",
        *,
        features: int | Mapping[str, int],
        directed: bool = False,
        relations: Iterable[Sequence[str] | Mapping[str, Any]] = (),
        weighted: bool = False,
        duplicates: str | None = None,
        edge_ids: bool = False,
        edge_features: int = 0,
        times: bool = False,
        window: float | str | timedelta | None = None,
        neighbor_means: bool = True,
        seed: int | None = None,
    ) -> results.GraphEntry:
        """An empty graph. One that exists is never replaced.

        With types, `features` has a number for each, and a relation is (source, name, target) or a dict.
        """
        fields = "source", "name", "target"
        listed = [
            each if isinstance(each, Mapping) else dict(zip(fields, each, strict=False)) for each in relations
        ]
        body: dict[str, object] = {
            "features": features,
            "directed": directed,
            "neighbor_means": neighbor_means,
            "seed": seed,
        }
        body |= {"relations": listed, "weighted": weighted, "duplicates": duplicates, "edge_ids": edge_ids}
        body |= {"edge_features": edge_features, "times": times, "window": spelt_window(window)}
        return results.GraphEntry(**self._ask("PUT /graphs/{graph}", body, check_name(graph, "graph")))

    def set_window(
        self, graph: str, window: float | str | timedelta | None, *, drop_idle: bool | None = None
    ) -> results.GraphEntry:
        """None for no window. With `drop_idle`, a node is removed when its last edge expires."""
        body = {"window": spelt_window(window), **_given(drop_idle=drop_idle)}
        return results.GraphEntry(**self._ask("PATCH /graphs/{graph}", body, check_name(graph, "graph")))

    def set_radius_limit(self, graph: str, limit: float | None) -> results.GraphEntry:
        """How far writes may grow the graph's feature ball. None for no limit."""
        body = {"radius_limit": limit}
        return results.GraphEntry(**self._ask("PATCH /graphs/{graph}", body, check_name(graph, "graph")))

    def drop(self, graph: str) -> None:
        self._send("DELETE /graphs/{graph}", check_name(graph, "graph"), b"")

    def neighbors(
        self,
        node: Node,
        *,
        graph: str = "default",
        relation: str | None = None,
        offset: int = 0,
        limit: int = 100,
    ) -> results.Neighbors:
        """One page of the nodes whose edges point to this one. The next starts at its `next_offset`."""
        query = _given(
            graph=check_name(graph, "graph"),
            node=node_id(node),
            relation=relation,
            offset=offset,
            limit=limit,
        )
        return results.Neighbors(**self._ask("GET /graphs/{graph}/neighbors/{node}", query))

    def graphs(self) -> dict[str, results.GraphEntry]:
        """By name. One that cannot be read is left out, with a warning."""
        return _readable(self._send("GET /graphs", "", b"")["graphs"], results.GraphEntry)

    def models(self) -> dict[str, results.ModelEntry]:
        """By name. One that cannot be read is left out, with a warning."""
        return _readable(self._send("GET /models", "", b"")["models"], results.ModelEntry)

    def _ask(self, route: str, body: Mapping[str, object], name: str = "") -> dict[str, Any]:
        return self._send(route, name, to_content(body))

    def _in_batches(
        self, route: str, ids: list[Any], size: int, body: Mapping[str, object], field: str = "nodes"
    ) -> Iterator[dict[str, Any]]:
        for start in range(0, len(ids), size):
            yield from self._ask(route, {field: ids[start : start + size], **body})["results"]


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def spelt_window(window: float | str | timedelta | None) -> float | str | None:
    return f"{window.total_seconds():f}s" if isinstance(window, timedelta) else window


def _rows(edges: Any) -> Any:
    return _plain(edges) if hasattr(edges, "tolist") or hasattr(edges, "to_numpy") else edges


def _checked_size(batch_size: int) -> int:
    if batch_size < 1:
        raise InvalidRequest(f"batch_size must be at least 1, not {batch_size}")
    return batch_size


def _upserts(nodes: Mapping[Any, Any] | None) -> list[dict[str, object]]:
    if not isinstance(nodes, Mapping | None):
        raise InvalidRequest("upsert_nodes takes a dict from each node's id to its features")
    return [{"id": node, "features": row} for node, row in (nodes or {}).items()]


def to_content(body: Mapping[str, object]) -> bytes:
    if isinstance(batch := body.get("assume"), Mapping) and isinstance(batch.get("upsert_nodes"), Mapping):
        body = {**body, "assume": {**batch, "upsert_nodes": _upserts(batch["upsert_nodes"])}}
    return json.dumps(body, default=_plain, separators=(",", ":")).encode()


def node_id(node: object) -> str:
    if type(node) is int or (type(node) is str and node and node.isascii()):
        return str(node)
    plain = node.tolist() if hasattr(node, "tolist") else node
    text = str(plain) if isinstance(plain, str | int) and not isinstance(plain, bool) else ""
    if not text or text.encode(errors="replace").decode() != text:
        raise InvalidRequest(f"{node!r:.80} cannot be a node id: use text or an integer")
    return text


def node_ids(nodes: Iterable[Node]) -> list[str]:
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        raise InvalidRequest(f"nodes are given as a list of ids, such as [{nodes!r:.80}]")
    listed = nodes.tolist() if isinstance(nodes, np.ndarray) else list(nodes)
    with suppress(TypeError):  # the usual lists are checked whole, which is several times faster
        if "".join(listed).isascii() and all(listed):  # type: ignore[arg-type]
            return listed  # type: ignore[return-value]
    if set(map(type, listed)) == {int}:
        return list(map(str, listed))
    return [node_id(node) for node in listed]


def _plain(value: Any) -> Any:
    """What JSON lacks: dates, arrays, tensors and their scalars, sets, ranges and generators."""
    if isinstance(value, date | np.datetime64):
        return value.isoformat() if isinstance(value, date) else str(value.astype("M8[us]"))
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_numpy"):  # a data frame would iterate over its columns' names
        return value.to_numpy().tolist()
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise InvalidRequest(f"{value!r:.80} is not text, a number or a list of them")


def _readable(entries: list[dict[str, Any]], kind: type[_Result]) -> dict[str, _Result]:
    for entry in entries:
        if "error" in entry:
            warnings.warn(entry["error"]["detail"], stacklevel=3)
    return {entry["name"]: kind(**entry) for entry in entries if "error" not in entry}
