"""Exact layers, for the models that no sample can stand in for."""

import numpy as np

from constgnn_models.inference.sampled import SampledNetwork
from constgnn_models.steps.stage_aggregation import Lists, Messages
from constgnn_storage.arrays import Floats, Ints
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads


class WholeNetwork(SampledNetwork):
    """For exact plans only."""

    shares_first_layer = False

    def layer(self, level: int, owners: Ints, reads: Reads) -> Floats:
        network, meter, count = self._network, self._meter, len(owners)
        aggregation, send = network.model.stages[level - 1].aggregation, network.messages.get(level)
        offsets, neighbors = meter.draw(owners, reads)
        step = block_rows(2 * network.widths[level - 1], meter.block_bytes)
        lists = Lists(np.append(reads.vertices, neighbors), reads.degrees, offsets, step)
        askers = np.append(owners, np.repeat(owners, np.diff(offsets)))
        weights = aggregation.coefficients(lists, meter, askers)
        vectors = self._inputs(level, askers, lists)
        if meter.over[owners].all():
            return np.zeros((count, network.widths[level]), np.float32)

        def fetch(part: slice | None) -> Floats:
            part = slice(*(part or slice(None)).indices(count))
            own, messages = vectors(part), (lambda run: send(vectors(run))) if send else vectors
            total = aggregation.forward(lists, weights, part, own, messages)
            return np.hstack([total] if aggregation.includes_self else [own, total], dtype=np.float32)

        return network.run(level, fetch, count, step)

    def _inputs(self, level: int, askers: Ints, lists: Lists) -> Messages:
        """Pay for h_{level-1} at every position. The result fetches a run of positions."""
        if level == 1:
            return self._meter.features(askers, lists.vertices)
        count, vertices = len(lists.degrees), lists.vertices
        table, rows = self.reach(level - 1, askers[:count], vertices[:count], lists.offsets, vertices[count:])
        return lambda positions: table.take(rows[positions], axis=0)
