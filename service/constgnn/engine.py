"""A store, a model folder and a device, joined: names go in and estimators come out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch

from constgnn.home import open_registry, open_store
from constgnn.settings import Settings
from constgnn_models.estimator import Estimator
from constgnn_models.network import Network, pick_device
from constgnn_models.registry import ModelId
from constgnn_models.warmup import warm_up
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph import ORACLES

_MODELS_HELD = 32


class Engine:
    """One thread at a time may compute with it. Listing its store and registry is safe from any thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store, self.registry = open_store(settings), open_registry(settings)
        self.device = str(pick_device(settings.device))
        self._network = lru_cache(_MODELS_HELD)(self._load)
        self._spent = [0] * len(ORACLES)
        self._pool = ThreadPoolExecutor(settings.threads, "constgnn-block") if settings.threads > 1 else None
        torch.set_num_threads(1)  # whole blocks run side by side, which beats splitting each small product

    def warm(self) -> None:
        warm_up(self.device)

    def estimator(self, graph: str, model: str) -> tuple[Estimator, ModelId]:
        """On the newest version of the graph, and of the model unless `model` pins one."""
        handle, model_id = self.store.open(graph), self.registry.resolve(model)
        return Estimator(handle, self._network(model_id)), model_id

    def max_queries(self, asked: int | None) -> int:
        cap = self.settings.max_queries
        if asked is not None and asked > cap:
            raise InvalidRequest(f"max_queries is {asked}, above this server's cap of {cap}")
        return asked or cap

    def spend(self, counts: Sequence[int]) -> None:
        """Note queries made, one count for each oracle."""
        self._spent = [old + new for old, new in zip(self._spent, counts, strict=True)]

    def take_spent(self) -> list[int]:
        """The queries noted since the last call."""
        spent, self._spent = self._spent, [0] * len(ORACLES)
        return spent

    def _load(self, model_id: ModelId) -> Network:
        return Network(self.registry.load(model_id), self.device, self._pool)
