"""Scoring a source against candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from weakref import WeakKeyDictionary

import numpy as np

from constgnn.operations.candidates import Candidates, joined_to, of_type, type_number
from constgnn.operations.certificates import doubt, withholding
from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.schemas.scores import ScoreBody
from constgnn.operations.work import READINGS, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits, Postponed
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.ranking import Looks, Ranking, Scanned
from constgnn_models.answers.refusals import unknown_node
from constgnn_models.answers.scores import Similarity, cosine, decoded, dot
from constgnn_models.registry import ModelId
from constgnn_storage.errors import BudgetExceeded, Interrupted, InvalidRequest, TooLarge, UnknownNode
from constgnn_storage.graph.oracles import Graph
from constgnn_storage.sampling.meter import INDEX, Meter

_LEAST_DELTA = 1e-200
_UNINDEXED_COST = 1000
"""A guess at the queries for one candidate, to choose a lane by."""


_scanned: WeakKeyDictionary[Graph, dict[tuple[int, ModelId | None], Candidates]] = WeakKeyDictionary()
"""By type and index. The embedded store gives out one handle until the next write, and then they go."""


def score(engine: Engine, body: ScoreBody) -> Work:
    """A source's scores against candidates, best first, each with a bound. One `delta` covers the reply."""
    if (body.targets is None) == (body.target_type is None):
        raise InvalidRequest("give the candidates as targets or as a target_type, but not both")
    if (count := len(body.targets or ())) > (limit := engine.settings.max_scan):
        raise TooLarge(f"{count:,} targets are more than the limit of {limit:,} (CONSTGNN_MAX_SCAN)")
    if body.delta < _LEAST_DELTA:
        raise InvalidRequest(f"delta is shared among the candidates, and must be at least {_LEAST_DELTA:g}")
    return Work(Score(body, engine.ask(body), Assumed.of(body.assume)))


@dataclass(frozen=True, eq=False)
class Score(Task):
    """It is equal only to itself, since its candidates already fill a batch. Its one item carries nothing."""

    body: ScoreBody
    ask: Ask
    assumed: Assumed | None

    def cost(self, engine: Engine) -> float:
        body, info = self.body, engine.store.open(self.body.graph).info
        count = len(body.targets or ()) + sum(
            each.nodes for each in info.types if each.name == body.target_type
        )
        indexed = self.ask.epsilon and info.index_of(*engine.registry.resolve(body.model))
        return (count + 1) * (1 if indexed else _UNINDEXED_COST) + (self.assumed.cost if self.assumed else 0)

    def run(self, engine: Engine, items: Sequence[None], limits: Limits) -> Results:
        body = self.body
        reading = Reading.open(engine, body.graph, body.model, self.assumed, self.ask, limits)
        estimator, graph = reading.estimator, reading.estimator.graph
        source, candidates = _listed(graph, [body.source]), self._candidates(engine, reading, limits)
        similarity, meter = self._similarity(estimator), Meter(graph, 1, checkpoint=limits.checkpoint)
        allowed = (candidates.vertices != source.vertices) | (body.targets is not None)
        if body.exclude_neighbors:
            allowed &= ~joined_to(meter, graph, body.source, source.vertices.item(), candidates.vertices)
        seed, left = (
            graph.info.default_seed if body.seed is None else body.seed,
            self.ask.max_queries - sum(reading.spent),
        )
        ask = replace(self.ask, delta=self.ask.delta / READINGS, max_queries=max(int(left), 1))
        ranking = Ranking(estimator, ask, len(allowed) + 1, seed, limits)
        try:
            targets: Looks | Scanned
            if isinstance(found := candidates.found, Scanned):
                ranking.counts[INDEX] += candidates.rows_read  # whether they were read or remembered
                targets, among = found, allowed
            else:
                targets, among = ranking.rough(list(compress(found, allowed))), allowed[allowed]
            ranked = ranking.rank(ranking.rough([body.source]), targets, among, similarity, body.top)
        except (BudgetExceeded, Postponed) as error:
            return Results({}, counts=ranking.counts + meter.counts + reading.spent, errors={0: error})
        except UnknownNode as error:  # all were found a moment ago
            raise Interrupted(f"{error}, since a write removed it during the request: try again") from None
        # A certificate is about one version. With an assumed batch, `consistent` itself covers the rows.
        consistent = graph.consistent() and bool(self.assumed or ranking.newest_row <= graph.info.version)
        rows = zip(ranked.nodes, *(each.tolist() for each in ranked[1:4]), strict=True)
        reply = {
            "source": body.source,
            "results": [
                dict(zip(("node", "score", "error_bound", "exact"), row, strict=True)) for row in rows
            ],
            "top_certified": ranked.certified,
            "candidates": int(allowed.sum()),
            "similarity": body.similarity,
            "indexed": bool(ranking.counts[INDEX]),
            "consistent": consistent,
            "seed": seed,
            **context(self.ask, graph.info, reading.model),
        }
        own_delta = {"delta": [reply.pop("delta")]}  # it covers every reading, and so must not be multiplied
        results = Results(reply, own_delta, ranking.counts + meter.counts + reading.spent)
        return withholding(results, doubt(engine.registry, reading.model))

    def _candidates(self, engine: Engine, reading: Reading, limits: Limits) -> Candidates:
        graph = reading.estimator.graph
        if self.body.target_type is None:
            return _listed(graph, list(dict.fromkeys(self.body.targets or ())))
        number = type_number(graph.info, self.body.target_type, engine.settings.max_scan)
        known, key = _scanned.setdefault(graph, {}), (number, reading.model if self.ask.epsilon else None)
        if key not in known:
            known[key] = of_type(reading.estimator, number, self.ask, limits)
        return known[key]

    def _similarity(self, estimator: Estimator) -> Similarity:
        body = self.body
        if body.similarity != "model":
            return dot if body.similarity == "dot" else cosine
        if (decoder := estimator.network.model.decoder) is None:
            raise InvalidRequest(
                f"model {body.model!r} has no link decoder: use the similarity dot or cosine, or import a "
                "module that scores pairs of nodes"
            )
        ends, own = (decoder.source_type, decoder.target_type), body.source.partition(":")[0]
        others = {node.partition(":")[0] for node in body.targets or ()} | {body.target_type} - {None}
        for backwards, (first, second) in enumerate((ends, ends[::-1])):
            if not estimator.graph.info.types or (own == first and others <= {second}):
                return partial(decoded, decoder, bool(backwards))
        raise InvalidRequest(
            f"the link decoder of model {body.model!r} scores a {ends[0]} against a {ends[1]}, and not a "
            f"{own} against a {' or a '.join(sorted(map(str, others)))}"
        )


def _listed(graph: Graph, nodes: list[str]) -> Candidates:
    if len(unknown := np.flatnonzero((vertices := graph.find(nodes)) < 0)):
        raise unknown_node(graph.info, nodes[unknown[0]])
    return Candidates(vertices, nodes)
