"""Exact layers for the aggregators that no sample can stand in for: max pooling and GCN's weighted sum."""

from collections.abc import Callable

import numpy as np

from constgnn_models.inference import kernels
from constgnn_models.inference.sampled import SampledNetwork
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter


class WholeNetwork(SampledNetwork):
    """For exact plans only. Positions number a layer's vertices first, then all their neighbours."""

    shares_first_layer = False

    def layer(self, level: int, owners: Ints, reads: Reads) -> Floats:
        network, meter, count = self._network, self._meter, len(owners)
        offsets, neighbors = meter.draw(owners, reads)
        entries = np.repeat(np.arange(count), np.diff(offsets))
        askers, vertices = np.append(owners, owners[entries]), np.append(reads.vertices, neighbors)
        pooled, width = network.model.aggregator == "pool", network.widths[level - 1]
        weights = None if pooled else symmetric_weights(meter, askers, vertices, entries)
        inputs = self._inputs(level, owners, askers, vertices, offsets)
        if meter.over[owners].all():
            return np.zeros((count, network.widths[level]), np.float32)
        step = block_rows(2 * width, meter.block_bytes)

        def fetch(part: slice | None) -> Floats:
            start, stop, _ = (part or slice(None)).indices(count)
            own = inputs(slice(start, stop))
            if weights is None:
                empty = np.diff(offsets[start : stop + 1]) == 0
                total = np.where(empty[:, None], 0.0, np.full(width, -np.inf))
            else:
                total = weights[start:stop, None] * own
            for first in range(offsets[start], offsets[stop], step):
                last = min(first + step, offsets[stop])
                rows, at = inputs(slice(count + first, count + last)), entries[first:last] - start
                if weights is None:
                    kernels.add_maxima(at, network.project(level, rows), total)
                else:
                    kernels.add_weighted(at, rows, weights[count + first : count + last], total)
            return np.hstack([own, total], dtype=np.float32)

        return network.run(level, fetch, reads.degrees, step)

    def _inputs(
        self, level: int, owners: Ints, askers: Ints, vertices: Ints, offsets: Ints
    ) -> Callable[[slice], Floats]:
        """Pay for h_{level-1} at every position. The result fetches a run of positions."""
        if level == 1:
            return self._meter.features(askers, vertices)
        table, rows = self.reach(level - 1, owners, vertices[: len(owners)], offsets, vertices[len(owners) :])
        return lambda positions: table.take(rows[positions], axis=0)


def symmetric_weights(meter: Meter, askers: Ints, vertices: Ints, entries: Ints) -> Doubles:
    """GCN's weight for some vertices and then for their neighbours, whose vertices `entries` number.

    Every node counts one self-loop, whether or not the graph holds it, as in PyG's GCNConv.
    """
    looped = meter.adjacency(askers, vertices, vertices)
    sizes = meter.degree(askers, vertices) + ~looped
    scales = 1 / np.sqrt(np.maximum(sizes, 1))  # the meter gives a refused answer degree 0
    count = len(vertices) - len(entries)
    others = scales[entries] * scales[count:] * (vertices[entries] != vertices[count:])
    return np.append(scales[:count] ** 2, others)
