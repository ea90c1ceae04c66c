"""Scoring a source against candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from constgnn.operations.candidates import check_targets, joined_to, of_type, type_number
from constgnn.operations.certificates import doubt, withholding
from constgnn.operations.engine import Engine
from constgnn.operations.reading import Assumed, Reading
from constgnn.operations.scans import Table
from constgnn.operations.schemas.scores import ScoreBody
from constgnn.operations.work import READINGS, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits, Postponed
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.ranking import Ranking
from constgnn_models.answers.refusals import unknown_node
from constgnn_models.answers.scores import Similarity, cosine, decoded, dot
from constgnn_storage.arrays import Bools, Ints
from constgnn_storage.errors import BudgetExceeded, Interrupted, InvalidRequest, UnknownNode
from constgnn_storage.graph.oracles import Graph, GraphInfo
from constgnn_storage.sampling.meter import INDEX, Meter

_LEAST_DELTA = 1e-200
_UNINDEXED_COST = 1000
"""A guess at the queries for one candidate, to choose a lane by."""


def score(engine: Engine, body: ScoreBody) -> Work:
    """A source's scores against candidates, best first, each with a bound. One `delta` covers the reply."""
    if body.targets is not None and body.target_type is not None:
        raise InvalidRequest("give the candidates as targets or as a target_type, but not both")
    check_targets(len(body.targets or ()), engine.settings)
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
        indexed = self.ask.epsilon and info.index_of(*engine.registry.resolve(body.model))
        return (self._count(info) + 1) * (1 if indexed else _UNINDEXED_COST) + (
            self.assumed.cost if self.assumed else 0
        )

    def run(self, engine: Engine, items: Sequence[None], limits: Limits) -> Results:
        body = self.body
        reading = Reading.open(engine, body.graph, body.model, self.assumed, self.ask, limits)
        estimator, graph = reading.estimator, reading.estimator.graph
        similarity, meter = self._similarity(estimator), Meter(graph, 1, checkpoint=limits.checkpoint)
        (vertex,), candidates = _listed(graph, [body.source])[0], self._candidates(engine, estimator, limits)

        def allowed(vertices: Ints) -> Bools:
            others = (vertices != vertex) | (body.targets is not None)
            if body.exclude_neighbors:
                others &= ~joined_to(meter, graph, body.source, int(vertex), vertices)
            return np.asarray(others)

        seed = graph.info.default_seed if body.seed is None else body.seed
        left = max(self.ask.max_queries - int(reading.spent.sum()), 1)
        ask = replace(self.ask, delta=self.ask.delta / READINGS, max_queries=left)
        ranking = Ranking(estimator, ask, self._count(graph.info) + 1, seed, limits)
        try:
            source = ranking.rough([body.source])
            if isinstance(candidates, Table):
                with candidates.lock:
                    candidates.follow(estimator)
                    among = allowed((scanned := candidates.scanned).vertices)
                    targets = ranking.shortlist(source, scanned, among, similarity, body.top)
                ranking.counts[INDEX] += len(among)  # whether they were read or remembered
            else:
                targets = ranking.rough(list(compress(candidates[1], among := allowed(candidates[0]))))
            ranked = ranking.rank(source, targets, similarity, body.top)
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
            "candidates": int(np.count_nonzero(among)),
            "similarity": body.similarity,
            "indexed": bool(ranking.counts[INDEX]),
            "consistent": consistent,
            "seed": seed,
            **context(self.ask, graph.info, reading.model),
        }
        own_delta = {"delta": [reply.pop("delta")]}  # it covers every reading, and so must not be multiplied
        results = Results(reply, own_delta, ranking.counts + meter.counts + reading.spent)
        return withholding(results, doubt(engine.registry, reading.model))

    def _count(self, info: GraphInfo) -> int:
        if self.body.targets is not None:
            return len(set(self.body.targets))
        return next((each.nodes for each in info.types if each.name == self.body.target_type), info.nodes)

    def _candidates(
        self, engine: Engine, estimator: Estimator, limits: Limits
    ) -> Table | tuple[Ints, list[str]]:
        if (body := self.body).targets is not None:
            return _listed(estimator.graph, list(dict.fromkeys(body.targets)))
        number = type_number(estimator.graph.info, body.target_type)
        return of_type(estimator, number, self.ask, body.top, engine.settings, limits)

    def _similarity(self, estimator: Estimator) -> Similarity:
        body = self.body
        if body.similarity != "model":
            return dot if body.similarity == "dot" else cosine
        if (decoder := estimator.network.model.decoder) is None:
            raise InvalidRequest(
                f"model {body.model!r} has no link decoder: use the similarity dot or cosine, or import a "
                "module that scores pairs of nodes"
            )
        if not decoder.scores_pairs:
            raise InvalidRequest(
                f"model {body.model!r} gives no one score for a pair of nodes: use /classify-edge"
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


def _listed(graph: Graph, nodes: list[str]) -> tuple[Ints, list[str]]:
    if len(unknown := np.flatnonzero((vertices := graph.find(nodes)) < 0)):
        raise unknown_node(graph.info, nodes[unknown[0]])
    return vertices, nodes
