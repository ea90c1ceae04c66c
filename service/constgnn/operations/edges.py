"""Classifying edges that are not in the graph yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from constgnn.operations.certificates import doubt, threshold_of, withholding
from constgnn.operations.changes import edges_of
from constgnn.operations.classes import class_columns
from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.schemas.edges import EdgesBody
from constgnn.operations.work import Results, Task, Work, context
from constgnn_models.answers import Ask, Limits
from constgnn_models.answers.classes import Head
from constgnn_models.answers.edges import ANY_ROW, Decider, Decisions
from constgnn_models.answers.estimator import Estimator
from constgnn_models.model.decoder import Decoder
from constgnn_models.registry import ModelId
from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest, UnknownNode
from constgnn_storage.graph.fields import Fields
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.types import relation_of, spelt, type_of
from constgnn_storage.writes import Changes, Edge
from constgnn_storage.writes.assumed import AssumedGraph
from constgnn_storage.writes.batch import edge_features

_head_of = lru_cache(maxsize=32)(Head.of)


def classify_edges(engine: Engine, body: EdgesBody) -> Work:
    """Class probabilities for new edges, each within `epsilon`. Each is judged alone, and none is written."""
    task = ClassifyEdges(
        body.graph,
        body.model,
        engine.ask(body),
        Assumed.of(body.assume),
        threshold_of(body),
        body.create_nodes,
    )
    return Work(task, edges_of(body.edges), many=True)


@dataclass(frozen=True, eq=False)
class ClassifyEdges(Task):
    """Items are edges. It equals only itself, so that one request's bad edge cannot fail another's."""

    graph: str
    model: str
    ask: Ask
    assumed: Assumed | None
    threshold: tuple[str, float] | None
    create_nodes: bool

    def cost(self, engine: Engine) -> float | None:
        return self.assumed.cost if self.assumed else None

    def at_once(self, engine: Engine, items: Sequence[Any]) -> Results | None:
        found = self.ask.epsilon and engine.indexed(self.graph, self.model, (), ANY_ROW, wait=False)
        if self.assumed or not (found and items):
            return None
        decider, edges = self.decider(estimator := found[1].estimator(found[0])), _whole(items)
        if decider.decoder.added:
            return None
        features = asked_features(decider.decoder, edges, estimator.graph.info)
        out = decider.judged(estimator.rows(_ends(edges), self.ask), features)
        return (
            None
            if decider.too_loose(out, self.ask)
            else self._results(engine, decider, found[1].model, edges, out)
        )

    def run(self, engine: Engine, items: Sequence[Any], limits: Limits) -> Results:
        edges = _whole(items)
        reading = Reading.open(engine, self.graph, self.model, self.assumed, self.ask, limits, _ends(edges))
        decider = self.decider(reading.estimator)
        if not (decider.decoder.added and edges):
            return self._results(engine, decider, reading.model, edges, self.decide(reading, edges))
        parts = [self._added(engine, reading, edge, limits) for edge in edges]
        columns = {
            name: [value for part in parts for value in part.column(name)] for name in parts[0].columns
        }
        errors = {at: part.errors[0] for at, part in enumerate(parts) if part.errors}
        return Results(parts[0].shared, columns, np.vstack([part.counts for part in parts]), errors)  # type: ignore[misc]

    def decider(self, estimator: Estimator) -> Decider:
        if not ((decoder := estimator.network.model.decoder) and (head := _head_of(decoder))):
            raise InvalidRequest(
                f"model {self.model!r} has no classes for edges: import a module that takes "
                "edge_label_index, or that gives an output for each edge"
            )
        return Decider(estimator, decoder, head, self.create_nodes)

    def decide(self, reading: Reading, edges: list[Edge]) -> Decisions:
        decider = self.decider(reading.estimator)
        features = asked_features(decider.decoder, edges, reading.estimator.graph.info)
        return decider.decide(
            lambda nodes, ask: reading.embed(nodes, ask, None), _ends(edges), features, self.ask
        )

    def with_edge(self, edge: Edge, decoder: Decoder, info: GraphInfo, before: Changes) -> Changes:
        """For a model with an output for each edge of the graph. An edge with no time comes now."""
        asked_features(decoder, [edge], info)
        if (events := info.events) and events.timed[_relation(decoder, edge, info)]:
            edge = edge._replace(time=events.clock or 0.0 if edge.time is None else edge.time)
            if edge.time is not None and edge.time <= events.cutoff:
                raise InvalidRequest(f"the time {edge.time:.15g} lies before the window, so it has no output")
        edges = [*before.add_edges, edge._replace(relation=decoder.relation or None)]
        return replace(
            before, add_edges=edges, create_nodes=before.create_nodes or self.create_nodes, batch_id=None
        )

    def _added(self, engine: Engine, plain: Reading, edge: Edge, limits: Limits) -> Results:
        decider, before = self.decider(plain.estimator), self.assumed.changes if self.assumed else Changes()
        before = Changes() if engine.store.is_repeat(plain.estimator.graph.info, before) else before
        assumed = Assumed(self.with_edge(edge, decider.decoder, plain.estimator.graph.info, before))
        try:
            reading = Reading.open(engine, self.graph, "@".join(plain.model), assumed, self.ask, limits)
        except UnknownNode:  # the graph as it is then gives this edge its own error
            if not (out := self.decide(plain, [edge])).errors:
                raise
            return self._results(engine, decider, plain.model, [edge], out)
        return self._results(
            engine, self.decider(reading.estimator), plain.model, [edge], self.decide(reading, [edge])
        )

    def _results(
        self, engine: Engine, decider: Decider, model: ModelId, edges: list[Edge], out: Decisions
    ) -> Results:
        """A certificate is about one version, so a row that a later write has changed spoils the reading."""
        graph, zeros = decider.estimator.graph, np.zeros(len(edges))
        columns: dict[str, Any] = {
            name: [getattr(edge, name) for edge in edges] for name in ("id", "source", "target")
        }
        classes = decider.head.classify(out.logits, out.radii, zeros)._replace(bounds=out.bounds)
        columns |= class_columns(self.model, decider.head, classes, self.threshold, out.logits, out.radii)
        assumed = isinstance(graph, AssumedGraph)
        columns |= {"exact": out.exact, "indexed": out.counts[:, -1] > 0}
        columns["consistent"] = graph.consistent() & (assumed | (out.newest <= graph.info.version))
        columns["graph_version"] = [graph.info.version] * len(edges)
        results = Results(context(self.ask, graph.info, model), columns, out.counts, out.errors)
        return withholding(results, doubt(engine.registry, model))


def asked_features(decoder: Decoder, edges: list[Edge], info: GraphInfo) -> Floats:
    """Those that the decoder reads. It refuses an edge between other types than the decoder's."""
    for edge in edges if info.types else ():
        types = tuple(info.types[type_of(node, info.types)].name for node in edge[:2])
        if types != decoder.ends or (decoder.relation and edge.relation not in (None, decoder.relation)):
            known = spelt((decoder.source_type, decoder.relation or "to", decoder.target_type))
            raise InvalidRequest(
                f"the model classifies edges of {known}, unlike that from {edge.source[:80]!r}"
            )
    if not decoder.features:
        return np.empty((len(edges), 0), np.float32)
    features = edge_features(edges, [_relation(decoder, edge, info) for edge in edges], info)
    return features[:, : decoder.features]


def asked_fields(decoder: Decoder, info: GraphInfo) -> Fields:
    """The names of the features that an edge needs when it is classified, if it needs any."""
    if not (info.events and info.events.fields and (decoder.features or decoder.added)):
        return ()
    ends = (f"{name}:any" for name in decoder.ends)
    return info.events.fields[_relation(decoder, Edge(next(ends), next(ends)), info)]


def _relation(decoder: Decoder, edge: Edge, info: GraphInfo) -> int:
    name = decoder.relation or edge.relation
    return relation_of(edge.source, edge.target, name, info.types, info.relations) if info.types else 0


def _whole(edges: Sequence[Any]) -> list[Edge]:
    return [edge if isinstance(edge, Edge) else Edge(*edge) for edge in edges]


def _ends(edges: list[Edge]) -> list[str]:
    return [node for edge in edges for node in (edge.source, edge.target)]
