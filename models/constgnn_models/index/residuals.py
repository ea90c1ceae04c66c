"""The sampled network, centred on an index. Proof: "Residuals" in docs/proof-index.md."""

import numpy as np

from constgnn_models.bounds.plan import Plan
from constgnn_models.bounds.radii import Radii
from constgnn_models.index.rows import Layout, Records
from constgnn_models.inference.network import Network
from constgnn_models.inference.sampled import SampledNetwork
from constgnn_storage.arrays import Floats, Ints, Words
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.means import own_and_mean
from constgnn_storage.graph.reads import Reads
from constgnn_storage.sampling.meter import Meter


class ResidualNetwork(SampledNetwork):
    """A layer corrects the sum in a node's row by the mean of the residuals that it draws.

    Below the last layer, a node's entry is what the next layer needs of it: [own term | residual].
    """

    shares_first_layer = False

    def __init__(
        self,
        layout: Layout,
        index: Index,
        network: Network,
        radii: Radii,
        meter: Meter,
        plan: Plan,
        seeds: Words,
        roots: Ints,
        degrees: Ints,
    ) -> None:
        super().__init__(network, radii, meter, plan, seeds, roots, degrees)
        self._layout, self._index, self.last_inputs = layout, index, 2 * len(radii.last_centre)
        self._root_rows: Records | None = None

    def layer(self, level: int, owners: Ints, reads: Reads) -> Floats:
        records = self._rows(level, owners, reads.vertices)
        if level > 1:
            offsets, neighbors = self._meter.draw(owners, reads)
            entries, places = self.reach(level - 1, owners, reads.vertices, offsets, neighbors)
            _correct(records, own_and_mean(entries, places, offsets, 0, len(owners)))
        values = self._layout.layers[level].values(records)
        if level == self._layout.depth:
            return values
        above = self._layout.layers[level + 1]
        return np.hstack([values @ above.own, values @ above.message + above.shift - records["message"]])

    def last_terms(self, inputs: Floats) -> Floats:
        return np.ascontiguousarray(inputs[:, self.last_inputs // 2 :])

    def last_layer(self, owners: Ints, block: Floats) -> Floats:
        """The first round has every owner that will ever draw, so each row is read once."""
        depth = self._layout.depth
        if self._root_rows is None:
            self._root_rows = np.zeros(len(self._roots), self._layout.types[depth])
            self._root_rows[owners] = self._rows(depth, owners, self._roots[owners])
        _correct(records := self._root_rows[owners], block)
        return self._layout.layers[depth].values(records)

    def _rows(self, level: int, owners: Ints, vertices: Ints) -> Records:
        rows = self._meter.index(owners, self._index.columns[level], vertices)
        return self._layout.present(level, rows, self._meter.info.name)

    def _is_exact(self, level: int) -> bool:
        return level == 1


def _correct(records: Records, block: Floats) -> None:
    """`block` has each node's entry, and then the mean entry of the neighbours that it read."""
    own, _, _, residual = np.hsplit(block, 4)
    records["own"] = own
    records["sum"] += records["degree"][:, None] * residual
