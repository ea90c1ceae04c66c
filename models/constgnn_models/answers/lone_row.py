"""The commonest answer, one node from one row, without the arrays of a batch."""

import math

from constgnn_models.answers.estimator import Estimator
from constgnn_models.sampler.radii import row_is_sure
from constgnn_storage.arrays import Floats
from constgnn_storage.graph.oracles import Graph


class LoneRow:
    """For one version of a graph. It holds no handle, so keeping it pins nothing."""

    def __init__(self, estimator: Estimator) -> None:
        assert estimator.index
        self.column, self._level = (
            estimator.index.columns[-1],
            estimator.fitted.levels_of(estimator.index)[-1],
        )
        self.budget = None if estimator.obstacle else 1
        sampler = estimator.sampler
        self._radii = sampler.radii if sampler else None
        self._shared_bound = sampler.row_error if sampler else 0.0
        self._needs_certifying = bool(sampler and sampler.view.unit)
        self._sure_at = math.inf if sampler else 0.0
        """The least epsilon so far that a shared bound and its rounding were found to meet."""

    def may_do(self, epsilon: float) -> bool:
        """Whether it is worth reading a row at all."""
        return epsilon > 0 and (self._needs_certifying or epsilon >= self._shared_bound)

    def read(self, graph: Graph, node: str, epsilon: float) -> tuple[Floats, int, int, float] | None:
        """The embedding, the degree, the version that wrote the row, and the bound, if those will do."""
        if epsilon < self._sure_at:
            if self._needs_certifying or not (
                self._radii and row_is_sure(self._radii, self._shared_bound, epsilon)
            ):
                return None
            self._sure_at = epsilon
        if not (found := self._level.lone(graph.lookup(self.column, (node,)))):
            return None
        value, degree, version, bound, rounding = found
        return (value, degree, version, bound + self._shared_bound) if bound + rounding <= epsilon else None
