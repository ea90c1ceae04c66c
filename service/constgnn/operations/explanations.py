"""Explaining a node's class, or a new edge's, by the edges whose removal would move it most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from constgnn.operations.certificates import class_number, doubt
from constgnn.operations.changes import edges_of
from constgnn.operations.classes import ClassifyEmbedded
from constgnn.operations.edges import ClassifyEdges, asked_features
from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.schemas.explanations import ExplainBody
from constgnn.operations.work import READINGS, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits, Postponed
from constgnn_models.answers.classes import Head
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.explanations import Candidate, Weighed, shortlist, weigh
from constgnn_models.answers.refusals import unknown_node
from constgnn_models.model.steps.step import Bounded, lengths
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Doubles, Ints
from constgnn_storage.errors import (
    BudgetExceeded,
    InvalidRequest,
    NotApproximable,
)
from constgnn_storage.graph.oracles import GraphInfo
from constgnn_storage.graph.relations import COPIES, read_traits
from constgnn_storage.graph.types import type_of
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.writes import Changes, Edge

_COST = 10**6
"""It only chooses the slow lane."""
_ASKED = "\0asked"
"""The id of an edge that is added only to be asked about, if it has none."""


def explain(engine: Engine, body: ExplainBody) -> Work:
    """The edges at a node, or at the ends of a new edge, whose removal would move a class most."""
    if (body.node is None) == (body.edge is None):
        raise InvalidRequest("give either a node or an edge to explain")
    return Work(Explain(body, engine.ask(body)))


@dataclass(frozen=True, eq=False)
class Explain(Task):
    """Its one item carries nothing."""

    body: ExplainBody
    ask: Ask

    def cost(self, engine: Engine) -> float:
        return _COST

    def run(self, engine: Engine, items: Sequence[None], limits: Limits) -> Results:
        case = _Case(engine, self.body, self.ask, limits)
        try:
            weighed = case.exactly() or case.by_assuming()
        except (BudgetExceeded, NotApproximable, Postponed) as error:
            return Results({}, counts=case.spent[None], errors={0: error})
        info, why = case.info, doubt(engine.registry, case.model)
        results = [
            {"source": edge.source, "target": edge.target, "id": (edge.event and edge.event.id) or None}
            | {"relation": info.relations[edge.relation].name if info.types else None}
            | {"effect": effect, "error_bound": bound}
            for edge, effect, bound in weighed.edges
            if not (edge.event and edge.event.id == case.asked_id)
        ]
        reply = {
            "label": case.head.names[weighed.label],
            "probability": float(weighed.probabilities[weighed.label]),
        }
        reply |= {"results": results[: self.body.top], "complete": weighed.complete, "weighed": weighed.tried}
        reply |= {"consistent": case.consistent, "verified": not why, "not_verified": why}
        reply |= context(self.ask, info, case.model)
        return Results(reply, {"delta": [reply.pop("delta")]}, case.spent[None])


class _Case:
    """One reading. `spent` counts all its queries."""

    def __init__(self, engine: Engine, body: ExplainBody, ask: Ask, limits: Limits) -> None:
        self._engine, self._body, self._ask, self._limits = engine, body, ask, limits
        estimator, self.model = engine.estimator(body.graph, body.model)
        self.info, model, self.consistent = estimator.graph.info, estimator.network.model, True
        self.spent, assumed = (
            np.zeros(len(Meter(estimator.graph, 1).counts[0]), np.int64),
            Assumed.of(body.assume),
        )
        self._given = (
            assumed.changes if assumed and not engine.store.is_repeat(self.info, assumed.changes) else None
        )
        self._changes = self._given
        self._edge: Edge | None = None
        self.asked_id: str | None = None
        self._indexed, self._name = bool(estimator.index and ask.epsilon), "@".join(self.model)
        if body.node is not None:
            if not (head := Head.of(model)) or not estimator.network.embeds(body.node):
                raise InvalidRequest(f"model {body.model!r} has no classes for node {body.node[:80]!r}")
            self.head, self._nodes = head, [body.node]
        else:
            self._take_edge(estimator, Edge(*edges_of([body.edge])[0]))
        self._label = None if body.label is None else class_number(body.model, self.head.names, body.label)
        self._top = body.top + bool(self.asked_id)

    def exactly(self) -> Weighed | None:
        """With an index, half the budget is kept for the other way."""
        reading, budget = self._open(0), self._ask.max_queries - int(self.spent.sum())
        meter = Meter(reading.estimator.graph, 1, budget // (1 + self._indexed), self._limits.checkpoint)
        roots = self._roots(reading)
        weighed = weigh(meter, reading.estimator, roots, self._judge, self._label, self._top, budget)
        self.spent += meter.counts[0]
        self.consistent &= reading.estimator.graph.consistent()
        if weighed and self._ask.epsilon and not self._ask.best_effort:
            worst = max((bound for _, _, bound in weighed.edges), default=0)
            if worst > self._ask.epsilon:
                raise BudgetExceeded(f"rounding alone may move an effect by {worst:.3g}: ask for that")
        return weighed

    def by_assuming(self) -> Weighed:
        """The index ranks some edges. The best are then removed one by one, as `assume` would."""
        if not self._indexed:
            raise NotApproximable(
                f"the neighbourhood needs more than max_queries = {self._ask.max_queries}. With an index and "
                "an epsilon above 0, some of the edges would be weighed"
            )
        chances, bound = self._classified(self._given)
        label = int(chances.argmax()) if self._label is None else self._label
        reading, budget = self._open(self._ask.epsilon), self._ask.max_queries - int(self.spent.sum())
        meter = Meter(reading.estimator.graph, 1, checkpoint=self._limits.checkpoint)
        if budget < 8 * (
            len(reading.estimator.network.widths) + self.info.relation_count
        ):  # the roots' own rows
            raise self._too_little()
        best = shortlist(
            meter, reading.estimator, self._roots(reading), self._judge, label, 2 * self._top, budget // 2
        )
        self.spent, edges = self.spent + meter.counts[0], list[tuple[Candidate, float, float]]()
        for each in best:
            if self.spent.sum() + 2 >= self._ask.max_queries:
                break
            if not (changes := self._removing(each, reading)):
                continue
            try:
                others, moved = self._classified(changes)
            except (BudgetExceeded, NotApproximable):
                continue
            edges.append((each, float(chances[label] - others[label]), bound + moved))
        if best and not edges:
            raise self._too_little()
        return Weighed(chances, label, sorted(edges, key=lambda each: -abs(each[1])), len(edges), False)

    def _too_little(self) -> NotApproximable:
        return NotApproximable(
            f"max_queries = {self._ask.max_queries} does not pay for weighing any edge here"
        )

    def _take_edge(self, estimator: Estimator, edge: Edge) -> None:
        task, before = self._edge_task(self._ask, None), self._given or Changes()
        decider, graph = task.decider(estimator), estimator.graph
        self.head, self._decoder, self._nodes, self._edge = (
            decider.head,
            decider.decoder,
            list(edge[:2]),
            edge,
        )
        self._features = asked_features(decider.decoder, [edge], self.info)
        if decider.decoder.added:
            self.asked_id = (edge.id or _ASKED) if self.info.events else None
            self._changes = task.with_edge(
                edge._replace(id=self.asked_id), decider.decoder, self.info, before
            )
        elif self._body.create_nodes:
            new = [
                (node, _zeros(node, self.info))
                for node, at in zip(self._nodes, graph.find(self._nodes), strict=True)
                if at < 0
            ]
            self._changes = (
                replace(before, upsert_nodes=[*new, *before.upsert_nodes], batch_id=None)
                if new
                else self._given
            )

    def _edge_task(self, ask: Ask, assumed: Assumed | None) -> ClassifyEdges:
        return ClassifyEdges(self._body.graph, self._name, ask, assumed, None, self._body.create_nodes)

    def _open(self, epsilon: float) -> Reading:
        ask = replace(
            self._ask, epsilon=epsilon, max_queries=max(self._ask.max_queries - int(self.spent.sum()), 1)
        )
        assumed = Assumed(self._changes) if self._changes else None
        reading = Reading.open(self._engine, self._body.graph, self._name, assumed, ask, self._limits)
        self.spent += reading.spent
        if epsilon:
            self.consistent &= reading.estimator.graph.info.version == self.info.version
        else:
            self.info = reading.estimator.graph.info
        return reading

    def _roots(self, reading: Reading) -> Ints:
        nodes = list(dict.fromkeys(self._nodes))
        if ((roots := reading.estimator.graph.find(nodes)) < 0).any():
            raise unknown_node(self.info, nodes[roots.argmin()])
        return roots

    def _judge(self, embeddings: Bounded) -> tuple[Doubles, Doubles]:
        values, errors = embeddings.widened()
        if self._edge:
            count = len(set(self._nodes))
            sources, targets = (Bounded(values[at::count], errors[:, at::count]) for at in (0, count - 1))
            values, errors = self._decoder.logits(
                sources, targets, self._features.repeat(len(sources.rows), axis=0)
            )
        radii = np.fmin(SAFE_SIDE * errors.sum(axis=0) + ROUNDING * lengths(values), 1e100)
        return self.head.classify(values, radii, radii).probabilities, self.head.spread(values, radii)

    def _classified(self, changes: Changes | None) -> tuple[Doubles, float]:
        """With half of what is left. Two such answers make an effect, and all share one delta."""
        left, looks = (
            max((self._ask.max_queries - int(self.spent.sum())) // 2, 1),
            READINGS * (2 * self._top + 1),
        )
        ask = replace(
            self._ask, epsilon=self._ask.epsilon / 2.1, delta=self._ask.delta / looks, max_queries=left
        )
        assumed = Assumed(changes) if changes else None
        try:
            if self._edge:
                found = self._edge_task(ask, assumed).run(self._engine, [self._edge], self._limits)
            else:
                task = ClassifyEmbedded(self._body.graph, self._name, ask, assumed)
                found = task.run(self._engine, [(self._nodes[0], self._body.seed)], self._limits)
        except BudgetExceeded:  # the assumed batch has used up its share, and leaves no count
            self.spent[-1] += left
            raise
        assert found.counts is not None
        self.spent += found.counts[0]
        if found.errors:
            raise found.errors[0]
        (reply,) = found.replies(range(1))
        self.consistent &= bool(reply["consistent"]) and reply["graph_version"] == self.info.version
        rounding = (
            found.embeddings[0].rounding(found.embeddings[2])[0] * self.head.gain if found.embeddings else 0
        )
        return np.array(list(reply["probabilities"].values())), float(reply["error_bound"] + rounding)

    def _removing(self, edge: Candidate, reading: Reading) -> Changes | None:
        """None for an event that has no id, since a write could remove only its whole pair."""
        before = replace(self._given or Changes(), batch_id=None)
        if edge.event and edge.event.id:
            return (
                None
                if edge.event.id == self.asked_id
                else replace(before, remove_ids=[*before.remove_ids, edge.event.id])
            )
        if edge.event and _copies(reading, edge) > 1:
            return None
        relation = self.info.relations[edge.relation].name if self.info.types else None
        return replace(before, remove_edges=[*before.remove_edges, Edge(edge.source, edge.target, relation)])


def _copies(reading: Reading, edge: Candidate) -> int:
    graph = reading.estimator.graph
    lists = graph.find([edge.target, edge.source]) * graph.info.relation_count + edge.relation
    return int(read_traits(graph, lists[:1], lists[1:])[0, COPIES])


def _zeros(node: str, info: GraphInfo) -> Any:
    return np.zeros(info.types[type_of(node, info.types)].features if info.types else info.width)
