"""A store, a model folder and a device, joined: names go in and estimators come out."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from constgnn.operations.home import Home
from constgnn.operations.rebuilding import Rebuilder, WithoutItsIndex
from constgnn.operations.schemas.embeddings import Accuracy
from constgnn.settings import Settings
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.lone_row import LoneRow
from constgnn_models.codec import KINDS, kind_of
from constgnn_models.hardware import device_name
from constgnn_models.model.fitting import unmatched_rows
from constgnn_models.network import Network
from constgnn_models.random_balls.model import Rbs
from constgnn_models.registry import ModelId
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.forks import PerProcessPool
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph, GraphInfo

if TYPE_CHECKING:
    from constgnn_models.random_balls.classifier import Classifier

_MODELS_HELD = 32
_NICENESS = 10
_ROUTES = {"gnn": "/embed", "rbs": "/classify-graph", "rooted-rbs": "/classify-node"}


def lower_priority() -> None:
    """Make the calling thread give way to those that answer cheap requests."""
    if sys.platform == "linux":  # elsewhere the call would slow the whole process
        os.nice(_NICENESS)


class Indexed(NamedTuple):
    """A model and its index, which were found to fit one version of a graph."""

    info: GraphInfo
    model: ModelId
    network: Network
    lone: LoneRow

    def estimator(self, graph: Graph) -> Estimator:
        return estimator_on(graph, self.network, self.model)


class Engine(Home):
    """Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        _ = self.store  # so that a wrong URL is found at once, and threads do not race to open it
        self.device = device_name(settings.device)
        self._network = lru_cache(_MODELS_HELD)(self._load)
        self._indexed: dict[tuple[str, str], Indexed] = {}
        """By the names of a graph and a model, for the last version that was answered from an index."""
        self._kind = lru_cache(_MODELS_HELD)(lambda model_id: kind_of(self.registry.load(model_id)))
        self._rows_checked: dict[tuple[str, ModelId], tuple[int, str | None]] = {}
        self.rebuilder = Rebuilder(self)
        self.on_outdated: Callable[[str, Index], None] = self.rebuilder.rebuild
        """Hears of each outdated index that a caller would read. Unless it is replaced, the caller waits."""
        others = settings.threads - 1  # the caller's thread works too
        pool = partial(ThreadPoolExecutor, others, "constgnn-block", lower_priority)
        self._pool = PerProcessPool(pool) if others else None

    def estimator(
        self,
        graph: str,
        model: str,
        *,
        reads_index: bool = True,
        nodes: Sequence[str] = (),
        epsilon: float = 0,
    ) -> tuple[Estimator, ModelId]:
        """On the newest version of the graph, and the served version of the model unless `model` pins one.

        The rows of `nodes` may come along with the version, if they may do for `epsilon`.
        """
        known = self._indexed.get((graph, model))
        if known and nodes and known.lone.may_do(epsilon):
            handle = self.store.open_for(graph, known.lone.column, nodes)
        else:
            handle = self.store.open(graph)
        network = self._network(model_id := self.registry.resolve(model))
        if not isinstance(network, Network):
            raise _wrong_kind(model_id, network, "gnn")
        if not handle.info.index_of(*model_id) and any(
            each.model == model_id.name for each in handle.info.indexes
        ):
            handle = self.store.open(graph)  # the version may have been indexed and promoted meanwhile
        if reads_index and (outdated := handle.info.index_of(*model_id, outdated=True)):
            self.on_outdated(graph, outdated)
            handle = self.store.open(graph)
        estimator = estimator_on(handle, network, model_id)
        if not (known and known.info is handle.info and known.model == model_id):
            self._remember(model, model_id, estimator)
        return estimator, model_id

    def indexed(
        self, graph: str, model: str, nodes: Sequence[str], epsilon: float, *, wait: bool
    ) -> tuple[Graph, Indexed] | None:
        """The newest version, if the model's rows may do there and no model has to be loaded.

        Unless it may `wait`, it is also None where opening the graph or reading a row could block.
        """
        if not ((known := self._indexed.get((graph, model))) and known.lone.may_do(epsilon)):
            return None
        handle = self.store.open_at_once(graph)
        if not (handle := handle or (self.store.open_for(graph, known.lone.column, nodes) if wait else None)):
            return None
        if self.registry.resolve(model) != known.model:
            return None
        if handle.info is not known.info:
            known = self._remember(model, known.model, known.estimator(handle))
        return (handle, known) if known else None

    def classifier(self, model: str, rooted: bool) -> tuple["Classifier", ModelId]:
        model_id = self.registry.resolve(model)
        network = self._network(model_id)
        if isinstance(network, Network) or network.model.shape.rooted != rooted:
            raise _wrong_kind(model_id, network, "rooted-rbs" if rooted else "rbs")
        return network, model_id

    def kind(self, model: str) -> str:
        """It leaves the device alone, so any thread may ask."""
        return self._kind(self.registry.resolve(model))

    def ask(self, body: Accuracy) -> Ask:
        if (asked := body.max_queries or self.settings.max_queries) > (cap := self.settings.max_queries):
            raise InvalidRequest(f"max_queries is {asked}, above this server's cap of {cap}")
        return Ask(body.epsilon, body.delta, asked, body.best_effort)

    def _remember(self, model: str, model_id: ModelId, estimator: Estimator) -> Indexed | None:
        graph, network, index = estimator.graph, estimator.network, estimator.index
        self._indexed.pop(key := (graph.info.name, model), None)
        self._check_rows(graph, network, model_id)
        if not index:
            return None
        if len(self._indexed) >= _MODELS_HELD:
            self._indexed = {}
        known = self._indexed[key] = Indexed(graph.info, model_id, network, LoneRow(estimator))
        return known

    def _check_rows(self, graph: Graph, network: Network, model_id: ModelId) -> None:
        """Once for each version, since any version may be that of a replacement."""
        if not network.model.tables:
            return
        version, cause = self._rows_checked.get(key := (graph.info.name, model_id), (None, None))
        if version != graph.info.version:
            # Other programs remove nodes without anyone counting them.
            if (cause := unmatched_rows(network.model, graph)) and self.store.has_other_writers(key[0]):
                cause = None
            if graph.consistent():
                self._rows_checked[key] = graph.info.version, cause
            elif cause:
                raise Interrupted(f"graph {key[0]!r} was changed during the request: try again")
        if cause:
            raise InvalidRequest(cause)

    def _load(self, model_id: ModelId) -> "Network | Classifier":
        if not isinstance(model := self.registry.load(model_id), Rbs):
            return Network(model, self.device, self._pool)
        from constgnn_models.random_balls.classifier import Classifier  # it needs torch

        return Classifier(model, self.device)


def estimator_on(graph: Graph, network: Network, model_id: ModelId) -> Estimator:
    """An index is used whenever it exists."""
    if outdated := graph.info.index_of(*model_id, outdated=True):
        return WithoutItsIndex(graph, network, outdated)
    return Estimator(graph, network, graph.info.index_of(*model_id))


def _wrong_kind(model_id: ModelId, network: "Network | Classifier", wanted: str) -> InvalidRequest:
    kind = kind_of(network.model)
    return InvalidRequest(
        f"model {model_id.name!r} is {KINDS[kind]} at {_ROUTES[kind]}; this needs {KINDS[wanted]}"
    )
