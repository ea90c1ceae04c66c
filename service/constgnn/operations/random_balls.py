"""The work that samples random balls: classifying graphs and nodes, and estimating graph parameters."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from constgnn.operations.certificates import class_number, withholding
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.classes import EstimateBody, GraphBody
from constgnn.operations.work import Reply, Results, Task, Work, context
from constgnn_models.answers import Ask, Limits
from constgnn_models.random_balls import parameters
from constgnn_models.registry import ModelId, Registry
from constgnn_storage.arrays import ROUNDING
from constgnn_storage.errors import BudgetExceeded, ConstgnnError, InvalidRequest, UnknownNode
from constgnn_storage.graph.oracles import ORACLES, Graph
from constgnn_storage.graph.seeds import derived, seed_of
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.sampling.subgraphs import check_size, inline_graph, part_budget, read_part


def classify_graph(engine: Engine, body: GraphBody) -> Work:
    """Class probabilities for a stored graph, a part of one, or an inline graph, each within `epsilon`."""
    check_size(len(body.nodes or ()), len(body.edges or ()))
    if body.edges is None and (body.features is not None or body.directed):
        raise InvalidRequest("features and directed describe an inline graph: send its edges too, even if []")
    if body.edges is not None and "graph" in body.model_fields_set:
        raise InvalidRequest("name a stored graph or send edges, but not both")
    return Work(ClassifyGraph(engine.ask(body), body.seed, body))


def estimate(engine: Engine, body: EstimateBody, parameter: str) -> Work:
    """`triangle-density`, `local-clustering` or `edge-density` of an undirected graph, within `epsilon`."""
    parameters.find_parameter(parameter)
    return Work(Estimate(engine.ask(body), body.seed, body.graph, parameter))


class _Bill:
    """The meters of one answer, which share its `max_queries`."""

    def __init__(self, cap: int, limits: Limits) -> None:
        self._cap, self._checkpoint, self._meters = cap, limits.checkpoint, list[Meter]()

    def meter(self, graph: Graph) -> Meter:
        self._meters.append(Meter(graph, 1, self._cap - sum(self.counts()), self._checkpoint))
        return self._meters[-1]

    def counts(self) -> list[int]:
        return [sum(meter.counts.item(column) for meter in self._meters) for column in range(len(ORACLES))]


@dataclass(frozen=True, eq=False)
class _Sampled(Task):
    """Each is equal only to itself, since an answer's own draws already fill a batch."""

    ask: Ask
    seed: int | None

    def cost(self, engine: Engine) -> float:
        return min(self._budget(engine), self.ask.max_queries)

    @abstractmethod
    def _budget(self, engine: Engine) -> int:
        """The most that it can cost, on a graph of either kind."""

    def _seed(self, graph: Graph) -> int:
        return graph.info.default_seed if self.seed is None else self.seed

    def _context(self, graph: Graph, model: ModelId | None = None) -> Reply:
        return context(self.ask, graph.info, model) | {
            "consistent": graph.consistent(),
            "seed": self._seed(graph),
        }


@dataclass(frozen=True, eq=False)
class _OfGraph(_Sampled):
    """Its one item carries nothing."""

    def run(self, engine: Engine, items: Sequence[None], limits: Limits) -> Results:
        bill = _Bill(self.ask.max_queries, limits)
        try:
            reply = self._answer(engine, bill)
        except BudgetExceeded as error:
            return Results({}, counts=np.array([bill.counts()]), errors={0: error})
        return withholding(Results(reply, counts=np.array([bill.counts()])))

    @abstractmethod
    def _answer(self, engine: Engine, bill: _Bill) -> Reply: ...


@dataclass(frozen=True, eq=False)
class ClassifyGraph(_OfGraph):
    body: GraphBody

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        body, (network, model) = self.body, engine.classifier(self.body.model, rooted=False)
        if body.edges is not None:
            graph: Graph = inline_graph(body.edges, body.nodes, body.features, body.directed)
            spelt = [body.edges, body.nodes, body.features, body.directed]
            seed = self._seed_for(_secret_of(engine.registry, model), 0, spelt)
            answer = network.classify(bill.meter(graph), self.ask, seed)
            own = {"graph": None, "graph_version": None, "seed": seed}
            return answer._asdict() | self._context(graph, model) | own
        graph = stored = engine.store.open(body.graph)
        inputs, extra, seed = network.model.inputs, 0, self._seed(stored)
        if body.nodes is not None:
            inputs.check(stored.info)
            graph = read_part(stored, bill.meter(stored), body.nodes, inputs.width > 0, self.ask.max_queries)
            extra = part_budget(graph.info.nodes, graph.info.directed)
            seed = self._seed_for(stored.info.seed, stored.info.version, sorted(set(body.nodes)))
        answer = network.classify(bill.meter(graph), self.ask, seed, reserved=sum(bill.counts()))
        own = {"query_budget": answer.query_budget + extra, "seed": seed}
        return answer._asdict() | self._context(stored, model) | own

    def _seed_for(self, secret: int, version: int, given: object) -> int:
        """A graph that the request spells out has draws of its own, so it cannot be shaped to suit them."""
        if self.seed is not None:
            return self.seed
        return seed_of(derived(secret, json.dumps(given).encode()), version)

    def _budget(self, engine: Engine) -> int:
        stored_nodes = len(self.body.nodes or ()) if self.body.edges is None else 0
        return _draws_budget(engine, self.body.model, False, self.ask) + part_budget(stored_nodes, True)


@dataclass(frozen=True, eq=False)
class ClassifyRooted(_Sampled):
    """Items are nodes. `threshold` is a label, and the probability that it is held to."""

    model: str
    graph: str
    threshold: tuple[str, float] | None

    def run(self, engine: Engine, items: Sequence[str], limits: Limits) -> Results:
        network, model = engine.classifier(self.model, rooted=True)
        if self.threshold:
            class_number(self.model, network.model.classes, self.threshold[0])
        graph, bills = engine.store.open(self.graph), [_Bill(self.ask.max_queries, limits) for _ in items]
        answers, errors = dict[int, Reply](), dict[int, ConstgnnError]()
        for place, root in enumerate(graph.find(items).tolist()):
            try:
                if root < 0:
                    raise UnknownNode.of(self.graph, items[place])
                answer = network.classify(bills[place].meter(graph), self.ask, self._seed(graph), root)
                answers[place] = answer._asdict() | self._against_threshold(
                    answer.probabilities, answer.error_bound
                )
            except (BudgetExceeded, UnknownNode) as error:
                errors[place] = error
        shared = {"degree": None, "exact": False, "indexed": False} | self._context(graph, model)
        names = next(iter(answers.values()), {})
        columns = {name: [answers.get(place, {}).get(name) for place in range(len(items))] for name in names}
        counts = np.array([bill.counts() for bill in bills], np.int64).reshape(-1, len(ORACLES))
        return withholding(Results(shared, {"node": items} | columns, counts, errors))

    def _against_threshold(self, probabilities: dict[str, float], bound: float) -> Reply:
        if not self.threshold:
            return {}
        lead = probabilities[self.threshold[0]] - self.threshold[1]
        return {"above": lead > 0, "above_certified": abs(lead) > bound + ROUNDING}

    def _budget(self, engine: Engine) -> int:
        return _draws_budget(engine, self.model, True, self.ask)


@dataclass(frozen=True, eq=False)
class Estimate(_OfGraph):
    graph: str
    parameter: str

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        parameter, graph = parameters.find_parameter(self.parameter), engine.store.open(self.graph)
        answer = parameters.estimate(bill.meter(graph), parameter, self.ask, self._seed(graph))._asdict()
        own = {"parameter": self.parameter, "value": answer.pop("values").item()}
        return own | answer | self._context(graph)

    def _budget(self, engine: Engine) -> int:
        return parameters.query_budget(parameters.find_parameter(self.parameter), self.ask)


@lru_cache(maxsize=32)
def _secret_of(registry: Registry, model: ModelId) -> int:
    """An inline graph has no stored secret. Every replica knows the model's weights, and no caller does."""
    return derived(0, registry.content(model))


def _draws_budget(engine: Engine, model: str, rooted: bool, ask: Ask) -> int:
    return engine.classifier(model, rooted)[0].most_queries(ask)
