"""The work that samples random balls: classifying graphs and nodes, and estimating graph parameters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from constgnn.operations.embeddings import Reply, query_counts
from constgnn.operations.engine import Engine
from constgnn.operations.schemas.problems import problem
from constgnn_models.answers import Ask
from constgnn_models.balls import classifier, parameters
from constgnn_models.balls.classifier import Classification
from constgnn_models.registry import ModelId
from constgnn_storage.errors import BudgetExceeded, UnknownNode
from constgnn_storage.graph.oracles import ORACLES, Graph
from constgnn_storage.sampling.meter import Meter
from constgnn_storage.sampling.subgraphs import inline_graph, part_budget, read_part


class _Bill:
    """The meters of one answer, which share its `max_queries`."""

    def __init__(self, cap: int) -> None:
        self._cap, self._meters = cap, list[Meter]()

    def meter(self, graph: Graph) -> Meter:
        self._meters.append(Meter(graph, 1, self._cap - sum(self.counts())))
        return self._meters[-1]

    def counts(self) -> list[int]:
        return [sum(meter.counts.item(column) for meter in self._meters) for column in range(len(ORACLES))]


@dataclass(frozen=True, eq=False)
class _Sampled(ABC):
    """Each is equal only to itself, since an answer's own draws already fill a batch. Items carry nothing."""

    ask: Ask
    seed: int | None

    def run(self, engine: Engine, items: Sequence[None]) -> list[Reply]:
        bill = _Bill(self.ask.max_queries)
        try:
            reply = self._answer(engine, bill) | {"queries": query_counts(bill.counts())}
        except BudgetExceeded as error:
            reply = {"error": problem(error, queries=query_counts(bill.counts()))}
        finally:
            engine.spend(bill.counts())
        return [reply] * len(items)

    def cost(self, engine: Engine, items: Sequence[None]) -> float:
        return min(self._budget(engine), self.ask.max_queries)

    @abstractmethod
    def _answer(self, engine: Engine, bill: _Bill) -> Reply: ...

    @abstractmethod
    def _budget(self, engine: Engine) -> int:
        """The most that it can cost, on a graph of either kind."""

    def _seed(self, graph: Graph) -> int:
        return graph.info.seed if self.seed is None else self.seed

    def _context(self, graph: Graph) -> Reply:
        return {
            "epsilon": self.ask.epsilon,
            "delta": self.ask.delta,
            "consistent": graph.consistent(),
            "seed": self._seed(graph),
            "graph": graph.info.name,
            "graph_version": graph.info.version,
        }


@dataclass(frozen=True, eq=False)
class ClassifyGraph(_Sampled):
    """A stored graph, or with `nodes` the subgraph that they induce."""

    model: str
    graph: str
    nodes: Sequence[str] | None

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        network, model = engine.classifier(self.model, rooted=False)
        stored = engine.store.open(self.graph)
        graph: Graph = stored
        inputs, extra = network.model.inputs, 0
        if self.nodes is not None:
            inputs.check(stored.info)
            graph = read_part(stored, bill.meter(stored), self.nodes, inputs.width > 0, self.ask.max_queries)
            extra = part_budget(graph.info.nodes, graph.info.directed)
        answer = network.classify(bill.meter(graph), self.ask, self._seed(graph), reserved=sum(bill.counts()))
        return _classified(answer._replace(query_budget=answer.query_budget + extra), model) | self._context(
            stored
        )

    def _budget(self, engine: Engine) -> int:
        return _draws_budget(engine, self.model, False, self.ask) + part_budget(len(self.nodes or ()), True)


@dataclass(frozen=True, eq=False)
class ClassifyInline(_Sampled):
    model: str
    edges: Sequence[Sequence[str]]
    nodes: Sequence[str] | None
    features: Sequence[Sequence[float]] | None
    directed: bool

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        network, model = engine.classifier(self.model, rooted=False)
        graph = inline_graph(self.edges, self.nodes, self.features, self.directed)
        answer = network.classify(bill.meter(graph), self.ask, self._seed(graph))
        return _classified(answer, model) | self._context(graph) | {"graph": None, "graph_version": None}

    def _budget(self, engine: Engine) -> int:
        return _draws_budget(engine, self.model, False, self.ask)


@dataclass(frozen=True, eq=False)
class ClassifyRooted(_Sampled):
    model: str
    graph: str
    node: str

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        network, model = engine.classifier(self.model, rooted=True)
        graph = engine.store.open(self.graph)
        if (root := graph.find([self.node]).item()) < 0:
            raise UnknownNode(f"graph {self.graph!r} has no node {self.node[:600]!r}")
        answer = network.classify(bill.meter(graph), self.ask, self._seed(graph), root)
        return (
            {"node": self.node, "degree": None, "exact": False}
            | _classified(answer, model)
            | self._context(graph)
        )

    def _budget(self, engine: Engine) -> int:
        return _draws_budget(engine, self.model, True, self.ask)


@dataclass(frozen=True, eq=False)
class Estimate(_Sampled):
    graph: str
    parameter: str

    def _answer(self, engine: Engine, bill: _Bill) -> Reply:
        parameter, graph = parameters.find_parameter(self.parameter), engine.store.open(self.graph)
        answer: dict[str, Any] = parameters.estimate(
            bill.meter(graph), parameter, self.ask, self._seed(graph)
        )._asdict()
        return (
            {"parameter": self.parameter, "value": answer.pop("values").item()}
            | answer
            | self._context(graph)
        )

    def _budget(self, engine: Engine) -> int:
        return parameters.query_budget(parameters.find_parameter(self.parameter), self.ask)


def _draws_budget(engine: Engine, model: str, rooted: bool, ask: Ask) -> int:
    return classifier.query_budget(engine.classifier(model, rooted)[0].model, True, ask)


def _classified(answer: Classification, model: ModelId) -> Reply:
    return answer._asdict() | {"model": model.name, "model_version": model.version}
