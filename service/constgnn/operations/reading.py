"""One reading of a graph by a model: of the graph as it is stored, or as an assumed batch would leave it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from constgnn.operations.changes import changes_of
from constgnn.operations.engine import Engine, estimator_on
from constgnn.operations.schemas.stores import ChangesBody
from constgnn_models.answers import Answers, Ask, Limits, Postponed
from constgnn_models.answers.estimator import Estimator
from constgnn_models.registry import ModelId
from constgnn_storage.arrays import Ints
from constgnn_storage.errors import BudgetExceeded, NotApproximable
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import ORACLES, StoredGraph
from constgnn_storage.graph.seeds import derived
from constgnn_storage.sampling.counted import CountedGraph, TooCostly
from constgnn_storage.stores.indexing import followed
from constgnn_storage.writes import Changes, Effects, plan_changes
from constgnn_storage.writes.assumed import AssumedGraph
from constgnn_storage.writes.difference import Difference

_LEAST_COST, _COST_OF_A_CHANGE = 2000, 500


@dataclass(frozen=True, eq=False)
class Assumed:
    """A batch to assume. It equals only itself, so no two requests are run together."""

    changes: Changes

    @staticmethod
    def of(body: ChangesBody | None) -> "Assumed | None":
        return Assumed(changes_of(body)) if body else None

    @property
    def cost(self) -> float:
        """The queries that would take about as long. It only chooses a lane."""
        batch = self.changes
        count = sum(
            map(
                len,
                (
                    batch.upsert_nodes,
                    batch.add_edges,
                    batch.remove_edges,
                    batch.remove_nodes,
                    batch.remove_ids,
                ),
            )
        )
        return _LEAST_COST + _COST_OF_A_CHANGE * count


class Reading(NamedTuple):
    estimator: Estimator
    model: ModelId
    limits: Limits
    spent: Ints
    """The queries of each oracle that it took to work out the assumed batch."""
    settled: bool
    """Whether the handle's version had been wholly applied before anything was read."""

    @staticmethod
    def open(
        engine: Engine,
        graph: str,
        model: str,
        assumed: Assumed | None,
        ask: Ask,
        limits: Limits,
        nodes: Sequence[str] = (),
    ) -> "Reading":
        """`nodes` are those that `embed` will be asked for first, if they are known."""
        estimator, model_id = engine.estimator(
            graph, model, reads_index=bool(ask.epsilon), nodes=() if assumed else nodes, epsilon=ask.epsilon
        )
        stored, spent = estimator.graph, np.zeros(len(ORACLES), np.int64)
        settled = stored.consistent()
        if assumed:
            assert isinstance(stored, StoredGraph)
            index = stored.info.index_of(*model_id) if ask.epsilon else None  # epsilon 0 reads none
            effects, spent = _effects(engine, stored, index, assumed.changes, ask, limits)
            estimator = estimator_on(AssumedGraph(stored, effects), estimator.network, model_id)
        return Reading(estimator, model_id, limits, spent, settled)

    def embed(self, nodes: Sequence[str], ask: Ask, seeds: int | Sequence[int] | None) -> Answers:
        """Each answer pays for the assumed batch, which was worked out once for all."""
        if not (spent := int(self.spent.sum())):
            return self.estimator.embed(nodes, ask, seeds, self.limits)
        limits = self.limits._replace(most_queries=self.limits.most_queries - spent)
        answers = self.estimator.embed(
            nodes, replace(ask, max_queries=ask.max_queries - spent), seeds, limits
        )
        for error in answers.errors.values():
            if isinstance(error, BudgetExceeded | NotApproximable):
                error.args = (
                    f"{error}. The assumed batch had taken {spent} of the {ask.max_queries} asked for",
                )
        budgets = [budget and budget + spent for budget in answers.budgets]
        return replace(answers, counts=answers.counts + self.spent, budgets=budgets)

    def versions(self, answers: Answers) -> dict[str, Any]:
        """The columns `graph_version` and `consistent`, once all is read."""
        graph, rows = self.estimator.graph, answers.row_versions
        if rows is None or isinstance(graph, AssumedGraph):
            rows = np.full(len(answers), -1)
        # A stored row is true of one version, whatever was being written meanwhile. It may be a later one.
        return {
            "graph_version": np.maximum(rows, graph.info.version),
            "consistent": np.where(rows < 0, graph.consistent(), self.settled),
        }


def _effects(
    engine: Engine, stored: StoredGraph, index: Index | None, changes: Changes, ask: Ask, limits: Limits
) -> tuple[Effects, Ints]:
    """What a write would do, with this index alone, and its cost. It leaves the answer one query."""
    graph = CountedGraph(stored, min(ask.max_queries, limits.most_queries) - 1, limits.checkpoint)
    try:
        planned = None if engine.store.is_repeat(stored.info, changes) else plan_changes(graph, changes)
        effects = planned or Effects.none(stored.info)
        info = effects.info.without(
            [other for other in stored.info.indexes if other != index and not other.outdated]
        )
        # A batch that was chosen from earlier answers must not meet their draws.
        seed = derived(info.seed, changes.digest.encode()) if planned else info.seed
        effects = replace(effects, info=replace(info, version=stored.info.version, seed=seed))
        if index and planned:
            indexer = engine.store.need_indexer(info.name)
            effects = followed(effects, indexer.follow(index, Difference.of(graph, effects)))
    except TooCostly:
        if limits.most_queries < ask.max_queries:
            raise Postponed(f"it needs more than {limits.most_queries} queries") from None
        raise BudgetExceeded(
            f"the assumed batch needs more than max_queries = {ask.max_queries}: assume less, or allow more. "
            "New features or a removal at a node with many neighbours cost the most"
        ) from None
    return effects, graph.counts
