"""The sampler, centred on an index whose rows share one bound. Proof: "Residuals" in
docs/design/proof-index.md.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from constgnn_models.index.allowances import distances
from constgnn_models.index.levels import Level
from constgnn_models.model.steps.aggregation import TALLY
from constgnn_models.sampler.draws import SampledNetwork
from constgnn_models.sampler.plan import Plan, make_plan, smallest_fitting
from constgnn_models.sampler.radii import Radii
from constgnn_storage.arrays import ROUNDING, SAFE_SIDE, Bytes, Floats, Ints
from constgnn_storage.graph.index import Index
from constgnn_storage.graph.means import own_and_mean
from constgnn_storage.graph.reads import Reads

_FIRST_LAYER = 1
"""A row gives the first layer exactly. It is planned as a mean kept above this degree, which costs more."""


@lru_cache(maxsize=64)
def residual_radii(radii: Radii, tolerance: float) -> Radii:
    """Each layer draws from a ball around zero, of radius tau_l + w_l E_{l-1}."""
    error, messages = 0.0, []
    for gain, tau in zip(radii.gains, distances(radii.gains, tolerance), strict=True):
        messages.append((tau + gain.neighbor * error) * SAFE_SIDE)
        error = gain.slope * (gain.root * error + messages[-1])
    return replace(radii, messages=tuple(messages), last_centre=np.zeros_like(radii.last_centre))


@lru_cache(maxsize=1024)
def indexed_plan(
    radii: Radii, mean_threshold: int | None, tolerance: float, epsilon: float, delta: float
) -> Plan:
    """The plan on residuals, unless the graph alone has the smaller budget.

    Tolerance 0 leaves no residuals, and cancelling a very stale message could round by too much.
    """
    plain = make_plan(radii, mean_threshold, epsilon, delta)
    if plain.budget is None or not 0 < ROUNDING * len(radii.gains) * tolerance <= radii.rounding:
        return plain
    residual = make_plan(residual_radii(radii, tolerance), _FIRST_LAYER, epsilon, delta)
    return min(replace(residual, on_residuals=True), plain, key=lambda plan: plan.budget or 0)


@lru_cache(maxsize=256)
def smallest_indexed_epsilon(
    radii: Radii, mean_threshold: int | None, tolerance: float, delta: float, queries: int, gain: float
) -> float | None:
    def budget(epsilon: float) -> int | None:
        plan = partial(indexed_plan.__wrapped__, radii, mean_threshold, tolerance)
        return 1 if epsilon / gain >= tolerance else plan(epsilon / gain, delta).budget

    return smallest_fitting(budget, queries)


class ResidualNetwork(SampledNetwork):
    """A layer corrects the sum in a node's row by the mean of the residuals that it draws.

    Below the last layer, a node's entry is what the next layer needs of it: [own term | residual].
    """

    shares_first_layer = False

    def __init__(self, levels: Sequence[Level], index: Index, *sampled: Any) -> None:
        super().__init__(*sampled)
        self._levels, self._index, self.last_inputs = levels, index, 2 * len(self.radii.last_centre)
        self._root_rows: Bytes | None = None

    def layer(self, level: int, owners: Ints, reads: Reads) -> Floats:
        rows = self._rows(level, owners, reads.vertices)
        if level > 1:
            offsets, neighbors = self.meter.draw(owners, reads)
            entries, places = self.reach(level - 1, owners, reads.vertices, offsets, neighbors)
            self._correct(level, rows, own_and_mean(entries, places, offsets, 0, len(owners)))
        if self._levels[level].is_last:
            return self._levels[level].embeddings(rows).rows
        kind = self._levels[level].rows[""]
        values, (own,), (sent,) = kind.evaluate(rows), kind.handed, kind.sent
        message = values[kind.model.steps[sent - 1].inputs[0]].rows
        return np.hstack([values[own].rows, message - kind.fields(rows)[f"sent {sent}"]])

    def last_terms(self, inputs: Floats) -> Floats:
        return np.ascontiguousarray(inputs[:, self.last_inputs // 2 :])

    def last_layer(self, owners: Ints, block: Floats) -> Floats:
        """The first round has every owner that will ever draw, so each row is read once."""
        last = self._levels[-1]
        if self._root_rows is None:
            self._root_rows = last.blank(len(self.roots))
            self._root_rows[owners] = self._rows(last.number, owners, self.roots[owners])
        self._correct(last.number, rows := self._root_rows[owners], block)
        return last.embeddings(rows).rows

    def _rows(self, level: int, owners: Ints, vertices: Ints) -> Bytes:
        rows = self.meter.index(owners, self._index.columns[level], vertices)
        return self._levels[level].present(rows, self.meter.info.name)

    def _is_exact(self, level: int) -> bool:
        return level == 1

    def _correct(self, level: int, rows: Bytes, block: Floats) -> None:
        """`block` has each node's entry, and then the mean entry of the neighbours that it read."""
        kind, width = self._levels[level].rows[""], block.shape[1] // 4
        records, (own,), (total,) = kind.fields(rows), kind.given, kind.gathered
        records["given"][f"vector {own}"] = block[:, :width]
        records[f"state {total}"][:, TALLY:] += records["degree"][:, None] * block[:, -width:]
