"""A store, a model folder and a device, joined: names go in and estimators come out."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from weakref import WeakValueDictionary

import torch

from constgnn.operations.home import Home
from constgnn.operations.rebuilding import Rebuilder, WithoutItsIndex
from constgnn.operations.schemas.embeddings import Accuracy
from constgnn.settings import Settings
from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.codec import KINDS, kind_of
from constgnn_models.device import pick_device
from constgnn_models.model.fitting import unmatched_rows
from constgnn_models.network import Network
from constgnn_models.random_balls.classifier import Classifier
from constgnn_models.random_balls.model import Rbs
from constgnn_models.registry import ModelId
from constgnn_storage.errors import Interrupted, InvalidRequest
from constgnn_storage.forks import PerProcessPool
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import Graph

_MODELS_HELD = 32
_NICENESS = 10
_ROUTES = {"gnn": "/embed", "rbs": "/classify-graph", "rooted-rbs": "/classify-node"}


def lower_priority() -> None:
    """Make the calling thread give way to those that answer cheap requests."""
    if sys.platform == "linux":  # elsewhere the call would slow the whole process
        os.nice(_NICENESS)


class Engine(Home):
    """Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        _ = self.store  # so that a wrong URL is found at once, and threads do not race to open it
        self.device = str(pick_device(settings.device))
        self._network = lru_cache(_MODELS_HELD)(self._load)
        self._loaded: WeakValueDictionary[ModelId, Network] = WeakValueDictionary()
        self._kind = lru_cache(_MODELS_HELD)(lambda model_id: kind_of(self.registry.load(model_id)))
        self._rows_checked: dict[tuple[str, ModelId], tuple[int, str | None]] = {}
        self.rebuilder = Rebuilder(self)
        self.on_outdated: Callable[[str, Index], None] = self.rebuilder.rebuild
        """Hears of each outdated index that a caller would read. Unless it is replaced, the caller waits."""
        others = settings.threads - 1  # the caller's thread works too
        pool = partial(ThreadPoolExecutor, others, "constgnn-block", lower_priority)
        self._pool = PerProcessPool(pool) if others else None
        torch.set_num_threads(1)  # whole blocks run side by side, which beats splitting each small product

    def estimator(self, graph: str, model: str, *, reads_index: bool = True) -> tuple[Estimator, ModelId]:
        """On the newest version of the graph, and of the model unless `model` pins one."""
        handle, model_id = self.store.open(graph), self.registry.resolve(model)
        network = self._network(model_id)
        if isinstance(network, Classifier):
            raise _wrong_kind(model_id, network, "gnn")
        if reads_index and (outdated := handle.info.index_of(*model_id, outdated=True)):
            self.on_outdated(graph, outdated)
            handle = self.store.open(graph)
        estimator = estimator_on(handle, network, model_id)
        self._check_rows(handle, network, model_id)
        return estimator, model_id

    def indexed_at_once(self, graph: str, model: str) -> tuple[Estimator, ModelId] | None:
        """As `estimator`, but None unless there is an index, and nothing to load or to wait for."""
        if (handle := self.store.open_at_once(graph)) and handle.info.indexes:
            model_id = self.registry.resolve(model)
            if (index := handle.info.index_of(*model_id)) and (network := self._loaded.get(model_id)):
                self._check_rows(handle, network, model_id)
                return Estimator(handle, network, index), model_id
        return None

    def classifier(self, model: str, rooted: bool) -> tuple[Classifier, ModelId]:
        model_id = self.registry.resolve(model)
        network = self._network(model_id)
        if not isinstance(network, Classifier) or network.model.shape.rooted != rooted:
            raise _wrong_kind(model_id, network, "rooted-rbs" if rooted else "rbs")
        return network, model_id

    def kind(self, model: str) -> str:
        """It leaves the device alone, so any thread may ask."""
        return self._kind(self.registry.resolve(model))

    def ask(self, body: Accuracy) -> Ask:
        if (asked := body.max_queries or self.settings.max_queries) > (cap := self.settings.max_queries):
            raise InvalidRequest(f"max_queries is {asked}, above this server's cap of {cap}")
        return Ask(body.epsilon, body.delta, asked, body.best_effort)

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

    def _load(self, model_id: ModelId) -> Network | Classifier:
        model = self.registry.load(model_id)
        if isinstance(model, Rbs):
            return Classifier(model, self.device)
        network = self._loaded[model_id] = Network(model, self.device, self._pool)
        return network


def estimator_on(graph: Graph, network: Network, model_id: ModelId) -> Estimator:
    """An index is used whenever it exists."""
    if outdated := graph.info.index_of(*model_id, outdated=True):
        return WithoutItsIndex(graph, network, outdated)
    return Estimator(graph, network, graph.info.index_of(*model_id))


def _wrong_kind(model_id: ModelId, network: Network | Classifier, wanted: str) -> InvalidRequest:
    kind = kind_of(network.model)
    return InvalidRequest(
        f"model {model_id.name!r} is {KINDS[kind]} at {_ROUTES[kind]}; this needs {KINDS[wanted]}"
    )
