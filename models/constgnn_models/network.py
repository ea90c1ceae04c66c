"""A model made ready to run: fitted to each kind of graph, cut into levels, and on its device."""

from concurrent.futures import Executor
from functools import cached_property

import numpy as np

from constgnn_models.hardware import device_name
from constgnn_models.index.allowances import Allowance, distances
from constgnn_models.index.layout import Numbers
from constgnn_models.index.levels import Level, levels_of
from constgnn_models.model.fitting import check_fit, fitted
from constgnn_models.model.model import Applied, Model
from constgnn_models.sampler.approximability import UNEVEN, obstacle, view_of
from constgnn_models.sampler.network import PlacedStack
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.oracles import GraphInfo


class Network:
    """It imports torch only for a device other than the CPU."""

    def __init__(self, model: Model, device: str = "cpu", pool: Executor | None = None) -> None:
        """With a `pool`, its idle threads take blocks of a large sample alongside the caller."""
        self.model, self.widths, self.device, self.pool = model, model.widths, device_name(device), pool
        self.embedded = [name for value in model.embeddings if (name := model.node_types[value])]
        """The types that have an embedding."""
        self._fitted: dict[object, Fitted] = {}
        self._named: object = None
        """The names of features that were last found to fit. They are too many to hash for each answer."""

    def embeds(self, node: str) -> bool:
        return not self.embedded or node.partition(":")[0] in self.embedded

    def on(self, info: GraphInfo) -> "Fitted":
        """It holds for every version of the graph, so the model is held to the graph just once."""
        key: tuple[object, ...] = info.width, info.weighted, info.counted, info.adj_t, info.reverses
        if info.events:
            key = *key, info.events.widths, info.events.maybe_weights
        if info.types:
            key = *key, *(each[:2] for each in info.types), *(each.key for each in info.relations)
        found, named = self._fitted.get(key), (info.fields, info.events and info.events.fields)
        if not found or (self.model.needs.names and named != self._named):
            check_fit(self.model, info)
            self._named = named
        return found or self._fitted.setdefault(key, Fitted(self, info))


class Fitted:
    """A network on one kind of graph. Without `info` it serves only to tell the size of an index."""

    def __init__(self, network: Network, info: GraphInfo | None) -> None:
        self._network, self._info = network, info
        self.model = fitted(network.model, info) if info else network.model
        self.view = view_of(self.model) if not info or info.simple else None
        """The sampler's, if the model has one here."""
        self.obstacle = None if self.view and not self.view.unit else obstacle(network.model) or UNEVEN
        self._levels: dict[Numbers, list[Level]] = {}

    @cached_property
    def placed_stack(self) -> PlacedStack:
        assert self.view
        return PlacedStack(self.view.stack, self._network.device, self._network.pool)

    @property
    def bytes_a_node(self) -> int:
        """Of the index that a build tries first."""
        return sum(level.size for level in self.levels(Numbers.SHARED_BOUND if self.view else Numbers.SINGLE))

    def levels(self, numbers: Numbers) -> list[Level]:
        if not (found := self._levels.get(numbers)):
            model = self._in_float32() if numbers == Numbers.SHARED_BOUND else self.model
            if self._network.device != "cpu":
                from constgnn_models.device import placed

                model = placed(model, self._network.device)
            found = self._levels[numbers] = levels_of(model, self._info, numbers)
        return found

    def levels_of(self, index: Index) -> list[Level]:
        own = Numbers.DOUBLE if index.precise else Numbers.SINGLE
        return self.levels(Numbers.SHARED_BOUND if index.drift is None else own)

    def allowance(self, index: Index) -> Allowance:
        if index.drift is not None:
            return Allowance(index.drift)
        assert self.view
        return Allowance(distances=distances(self.view.gains, index.tolerance))

    def _in_float32(self) -> Model:
        """The sampler's view, spelt out so that each message is the W h for which an allowance is meant."""
        assert self.view
        steps = self.view.stack.model().steps
        single = (Applied(s.converted(lambda array: array.astype(np.float32)), given) for s, given in steps)
        return Model(self.model.features, tuple(single))
