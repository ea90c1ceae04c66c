"""Keeping an index true through a batch of changes. Proof: "A write" in docs/proof-index.md."""

from collections.abc import Sequence

import numpy as np

from constgnn_models.index import kernels
from constgnn_models.index.rows import Layout, Records, as_bytes, finite
from constgnn_storage.arrays import Doubles, Floats, Ints
from constgnn_storage.graph.columns import Rows
from constgnn_storage.graph.index import Index
from constgnn_storage.stores.indexing import Upkeep
from constgnn_storage.writes.difference import Difference


def follow(layout: Layout, taus: Sequence[float], index: Index, difference: Difference) -> Upkeep:
    """Layer by layer: nodes whose value changed publish if they have drifted, and their targets follow."""
    below = _Level(layout, index, difference, 0, difference.featured)
    values, levels, pushes = difference.features, [below], 0
    for level, tau in enumerate(taus, 1):
        layer = layout.layers[level]
        with np.errstate(over="ignore", invalid="ignore"):
            own, messages = finite(values @ layer.own), finite(values @ layer.message + layer.shift)
        publishers, steps = below.publish(messages, tau)
        pushed = difference.old_arcs_from(publishers)

        # Pushes go along the old edges, so an edge that comes or goes carries its source's new message.
        gained, lost = (below.messages_along(arcs) for arcs in (difference.gained, difference.lost))
        terms = np.concatenate([steps, gained, -lost])
        which = np.append(pushed[:, 1], np.arange(len(steps), len(terms)))
        targets = np.concatenate([pushed[:, 0], difference.gained[:, 0], difference.lost[:, 0]])

        touched = np.concatenate([targets, below.vertices, difference.degrees[:, 0]])
        vertices, places = np.unique(touched, return_inverse=True)
        at_targets, at_own, at_degrees = np.split(places, [len(targets), len(targets) + len(own)])
        here = _Level(layout, index, difference, level, vertices)
        here.records["own"][at_own] = own
        here.records["degree"][at_degrees] = difference.degrees[:, 1]
        here.records["version"] = difference.after.version
        here.sum_afresh(kernels.add_terms(as_bytes(here.records), at_targets, terms, which), below)

        levels.append(below := here)
        pushes += len(pushed)
        if level < layout.depth:
            values = layer.values(here.records)
    rows = (Rows(each.vertices, as_bytes(each.records)) for each in levels)
    return Upkeep(dict(zip(index.columns, rows, strict=True)), pushes)


class _Level:
    """The rows of one level that the batch rewrites. `vertices` rise."""

    def __init__(self, layout: Layout, index: Index, difference: Difference, level: int, vertices: Ints):
        self._layout, self._column, self._difference, self._level = (
            layout,
            index.columns[level],
            difference,
            level,
        )
        self.vertices = vertices
        old = int(vertices.searchsorted(difference.before.info.nodes))
        self.records = self._stored(vertices[:old])
        if old < len(vertices):
            self.records = np.append(self.records, np.zeros(len(vertices) - old, self.records.dtype))

    def publish(self, messages: Floats, tau: float) -> tuple[Ints, Doubles]:
        """Publish the messages that have drifted past `tau`. Returns whose they are, and how each moved."""
        steps = messages - self.records["message"].astype(np.float64)
        drifted = np.sqrt(np.einsum("ij,ij->i", steps, steps)) > tau
        self.records["message"][drifted] = messages[drifted]
        return self.vertices[drifted], steps[drifted]

    def messages_along(self, arcs: Ints) -> Floats:
        """What the source of each (target, source) has published, as the batch leaves it."""
        sources, published = arcs[:, 1], self.records["message"]
        places = self.vertices.searchsorted(sources)
        rewritten = np.append(self.vertices, -1)[places] == sources
        out = np.empty((len(arcs), published.shape[1]), np.float32)
        out[rewritten] = published[places[rewritten]]
        if not rewritten.all():
            others, which = np.unique(sources[~rewritten], return_inverse=True)
            out[~rewritten] = self._stored(others)["message"][which]
        return out

    def sum_afresh(self, places: Ints, below: "_Level") -> None:
        if not len(places):
            return
        vertices = self.vertices[places]
        arcs = self._difference.arcs_into(vertices)
        order, messages = np.argsort(arcs[:, 0], kind="stable").astype(np.int32), below.messages_along(arcs)
        offsets = np.append(arcs[order, 0].searchsorted(vertices), len(arcs))
        self.records["sum"][places] = kernels.sum_lists(offsets, order, messages, 0, messages.shape[1])
        self.records["wear"][places] = 0

    def _stored(self, vertices: Ints) -> Records:
        graph = self._difference.before
        return self._layout.present(self._level, graph.index(self._column, vertices), graph.info.name)
