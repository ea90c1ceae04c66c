"""The last layer: draw in rounds, and stop each answer at the first bound that is small enough."""

from typing import NamedTuple

import numpy as np

from constgnn_models.sampler import kernels
from constgnn_models.sampler.draws import SampledNetwork
from constgnn_models.sampler.plan import Check
from constgnn_storage.arrays import Bools, Doubles, Floats, Ints
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import Reads


class Estimates(NamedTuple):
    """Each answer's last completed round. Its bound is infinite if none completed."""

    values: Floats
    bounds: Doubles
    exact: Bools


class Rounds:
    def __init__(self, sampled: SampledNetwork) -> None:
        self._meter, self._plan, self._width = sampled.meter, sampled.plan, sampled.width
        self._roots, self._degrees, self._depth = sampled.roots, sampled.root_degrees, len(sampled.plan.slots)
        self._sampled, self._radii = sampled, sampled.radii

    def run(self, epsilon: float) -> Estimates:
        """Go on until each bound is at most `epsilon`, the checks end, or the answer's queries run out."""
        over, owners = self._meter.over, np.arange(len(self._roots))
        if max(self._degrees.tolist()) <= self._plan.checks[0].draws:  # the usual case needs no loop
            return self._whole(owners, self._roots, self._degrees)

        inner, outer = self._sampled.last_inputs, len(self._radii.last_centre)
        out = Estimates(
            np.zeros((len(owners), self._width), np.float32),
            np.full(len(owners), np.inf),
            np.zeros(len(owners), bool),
        )
        self._own = np.zeros((len(owners), inner), np.float32)
        self._sums = (
            np.zeros((len(owners), inner)),
            np.zeros((len(owners), outer)),
            np.zeros((len(owners), outer)),
        )
        drawn = 0
        for check in self._plan.checks:
            short = self._degrees[owners] <= check.draws
            if len(whole := owners[short]):
                self._record(out, whole, self._whole(whole, self._roots[whole], self._degrees[whole]))
            if len(owners := owners[~short]):
                self._record(out, owners, self._extend(owners, drawn, check))
                owners = owners[(out.bounds[owners] > epsilon) & ~over[owners]]
            if not len(owners):
                break
            drawn = check.draws
        return out

    def _whole(self, owners: Ints, roots: Ints, degrees: Ints) -> Estimates:
        values = self._sampled.layer(self._depth, owners, Reads.whole(roots, degrees))
        exact, bounds = self._sampled.exact[owners], self._sampled.inner_errors[owners]
        if self._plan.second_last:
            bounds[exact] = 0
        if self._meter.refused:
            bounds[self._meter.over[owners]] = np.inf
        return Estimates(values, bounds, exact)

    def _extend(self, owners: Ints, drawn: int, check: Check) -> Estimates:
        """Grow the owners' samples from `drawn` draws to the check's, and certify them."""
        degrees, (sums, firsts, seconds) = self._degrees[owners], self._sums
        self._draw(
            owners, self._sampled.reads(self._depth, owners, self._roots[owners], degrees, check.draws, drawn)
        )
        errors = self._radii.gains[-1].slope * kernels.empirical_errors(
            owners, firsts, seconds, self._radii.messages[-1], check.draws, check.log_term
        )
        if check is self._plan.checks[-1]:
            errors = np.minimum(errors, self._plan.last_error)
        block = np.concatenate([self._own[owners], sums[owners] / check.draws], axis=1, dtype=np.float32)
        values = self._sampled.last_layer(owners, block)
        # The inner layers are charged in full even if no drawn neighbour sampled: an unseen one might have.
        return Estimates(values, errors + self._sampled.inner_errors[owners], np.zeros(len(owners), bool))

    def _draw(self, owners: Ints, reads: Reads) -> None:
        offsets, neighbors = self._meter.draw(owners, reads)
        if self._depth > 1:
            table, rows = self._sampled.reach(self._depth - 1, owners, reads.vertices, offsets, neighbors)
            self._own[owners], rows = table[rows[: len(owners)]], rows[len(owners) :]
        elif not reads.skip:
            self._own[owners] = self._meter.feature(owners, reads.vertices)
        askers, step = np.repeat(owners, np.diff(offsets)), block_rows(self._own.shape[1])
        if self._meter.over[owners].all():
            return
        for start in range(0, len(askers), step):
            part = slice(start, start + step)
            if self._depth > 1:
                inputs = table.take(rows[part], axis=0)
            else:
                inputs = self._meter.feature(askers[part], neighbors[part])
            messages = self._sampled.last_terms(inputs)
            kernels.add_draws(askers[part], inputs, messages, self._radii.last_centre, *self._sums)

    def _record(self, out: Estimates, owners: Ints, latest: Estimates) -> None:
        completed = ~self._meter.over[owners]
        at = owners[completed]
        out.values[at], out.bounds[at] = latest.values[completed], latest.bounds[completed]
        out.exact[at] = latest.exact[completed]
