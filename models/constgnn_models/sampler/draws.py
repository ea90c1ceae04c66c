"""Algorithms 2 and 3 of Sato et al.: the sampled network of docs/design/proof.md, evaluated where it is
reached.
"""

from collections.abc import Callable

import numpy as np

from constgnn_models.sampler import kernels
from constgnn_models.sampler.network import PlacedStack
from constgnn_models.sampler.plan import Plan
from constgnn_models.sampler.radii import Radii
from constgnn_storage.arrays import Bools, Doubles, Floats, Ints, Words
from constgnn_storage.graph.means import own_and_mean
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.graph.reads import WHOLE, Reads
from constgnn_storage.graph.streams import substreams
from constgnn_storage.sampling.meter import Meter

_NOTHING = np.empty(0, np.int64)


class SampledNetwork:
    """Each answer (an owner) pays once for each (layer, vertex) that it reaches.

    Its counts and draws are those it would have had alone.
    """

    shares_first_layer = True

    def __init__(
        self,
        network: PlacedStack,
        radii: Radii,
        meter: Meter,
        plan: Plan,
        seeds: Words,
        roots: Ints,
        degrees: Ints,
    ) -> None:
        self.radii, self.width, self.last_inputs = radii, network.widths[-1], network.widths[-2]
        """The width of what `reach` gives the last layer."""
        self.exact: Bools = degrees >= 0
        """Whether an owner has read whole every list that it reached below the last layer."""
        self.inner_errors: Doubles = np.zeros(len(roots))
        """The bound on each owner's error from all layers below the last."""
        if plan.second_last:
            self.inner_errors += plan.deep_error + plan.second_last.error
        self._network, self.meter, self.plan = network, meter, plan
        self._seeds, self.roots, self.root_degrees = seeds, roots, degrees
        self._reached: dict[int, tuple[Ints, Floats, Ints | None]] = {}

    def reads(
        self, level: int, owners: Ints, vertices: Ints, degrees: Ints, limit: int, skip: int = 0
    ) -> Reads:
        limits = np.full(len(owners), min(limit, WHOLE))
        return Reads(vertices, degrees, limits, substreams(self._seeds, owners, level), skip)

    def layer(self, level: int, owners: Ints, reads: Reads) -> Floats:
        """h_level of the vertices in `reads`: Algorithm 2 for the first layer, and Algorithm 3 above it."""
        meter, width = self.meter, self._network.widths[level]
        if level == 1:
            fetch_features = meter.gather(owners, reads)
            if not meter.refused:
                return self._update(1, fetch_features, reads.degrees)
            paid, out = np.flatnonzero(~meter.over[owners]), np.zeros((len(owners), width), np.float32)
            out[paid] = self._first_layer_of(paid, fetch_features, reads)
            return out
        offsets, neighbors = meter.draw(owners, reads)
        values, rows = self.reach(level - 1, owners, reads.vertices, offsets, neighbors)
        if meter.refused and meter.over[owners].all():
            return np.zeros((len(owners), width), np.float32)

        def fetch(part: slice | None) -> Floats:
            start, stop = (0, len(owners)) if part is None else (part.start, part.stop)
            return own_and_mean(values, rows, offsets, start, stop)

        return self._update(level, fetch, reads.degrees)

    def last_terms(self, inputs: Floats) -> Floats:
        """What each of these neighbours adds to the last layer's mean: a point in the last ball."""
        return self._network.last_terms(inputs)

    def last_layer(self, owners: Ints, block: Floats) -> Floats:
        """The owners' answers, from rows of their own input and the mean of the inputs that they drew."""
        depth = len(self.plan.slots)
        return self._network.updates[depth](self._network.inputs(depth, block, self.root_degrees[owners]))

    def reach(
        self, level: int, owners: Ints, vertices: Ints, offsets: Ints, neighbors: Ints
    ) -> tuple[Floats, Ints]:
        """A table of h_level, and the rows in it of the vertices and then of their neighbours.

        Only those that their owner has not reached before cost queries.
        """
        known, values, places = self._reached.get(level, (_NOTHING, None, None))
        rows, known, owners, vertices = kernels.intern(known, owners, vertices, offsets, neighbors)
        if values is None or len(owners):
            reads = self._inner_reads(level, owners, vertices, self.meter.degree(owners, vertices))
            shared = level == 1 and len(self.roots) > 1 and self.shares_first_layer
            if values is None and shared and self._is_exact(level):
                values, places = self._shared_first_layer(owners, reads)
            elif values is None:
                values = self.layer(level, owners, reads)
            else:
                if places is not None:
                    places = np.append(places, len(values) + np.arange(len(owners)))
                values = np.concatenate([values, self.layer(level, owners, reads)])
            self._reached[level] = known, values, places
        return values, rows if places is None else places[rows]

    def _shared_first_layer(self, owners: Ints, reads: Reads) -> tuple[Floats, Ints]:
        """An exact h_1 is the same for every owner: each pays for it, and it is computed once."""
        fetch = self.meter.gather(owners, reads)
        places, firsts = kernels.distinct(reads.vertices, self.meter.over[owners])
        return self._first_layer_of(firsts, fetch, reads), places

    def _first_layer_of(self, entries: Ints, fetch: Callable[[Ints], Floats], reads: Reads) -> Floats:
        def fetch_part(part: slice | None) -> Floats:
            return fetch(entries if part is None else entries[part])

        return self._update(1, fetch_part, reads.degrees[entries])

    def _update(self, level: int, fetch: Callable[[slice | None], Floats], degrees: Ints) -> Floats:
        """`fetch` gives rows [h(u) | mean_w h(w)]. Those of the first layer come from the store."""
        width = 2 * self._network.widths[level - 1]

        def inputs(part: slice | None) -> Floats:
            return self._network.inputs(level, fetch(part), degrees[part] if part else degrees)

        step = block_rows(width, self.meter.block_bytes) if level == 1 else block_rows(width)
        return self._network.run(level, inputs, len(degrees), step)

    def _is_exact(self, level: int) -> bool:
        return not self.plan.epsilon or (level == 1 and self.meter.info.mean_threshold is not None)

    def _inner_reads(self, level: int, owners: Ints, vertices: Ints, degrees: Ints) -> Reads:
        if self._is_exact(level):
            return Reads.whole(vertices, degrees)
        reads = self.reads(level, owners, vertices, degrees, self.plan.slots[level - 1])
        if level == len(self.plan.slots) - 1:
            self._size_below(owners, reads)
        self.exact[owners[degrees > reads.limits]] = False
        return reads

    def _size_below(self, owners: Ints, reads: Reads) -> None:
        """Set layer L-1's sizes. They follow from degrees along a list read whole, never from a draw.

        A short list is read whole in the first round, so all its entries arrive here together, once.
        """
        plan, below = self.plan, self.plan.second_last
        assert below
        first_check = plan.checks[0].draws
        own, short = reads.vertices == self.roots[owners], self.root_degrees[owners] <= first_check
        reads.limits[own] = min(below.own_draws, WHOLE)
        reads.limits[own & short] = WHOLE
        entries = np.flatnonzero(short & ~own)
        entries = entries[np.argsort(owners[entries], kind="stable")]
        self.inner_errors[owners[own & short]] = plan.deep_error
        for group in np.split(entries, np.flatnonzero(np.diff(owners[entries])) + 1) if len(entries) else ():
            owner = owners[group[0]]
            reads.limits[group], error = below.fit(reads.degrees[group], self.root_degrees[owner])
            self.inner_errors[owner] += error
