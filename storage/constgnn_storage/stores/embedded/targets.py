"""Where the vertices of a directed graph point: the generation's lists, as the changes since leave them."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from constgnn_storage.arrays import Ints, Ints32
from constgnn_storage.jit import kernel
from constgnn_storage.stores.embedded.cells import entry
from constgnn_storage.stores.embedded.overlay import Patch, slot_key
from constgnn_storage.writes.keys import distinct, halves, packed


def targets(
    offsets: Ints, items: Ints32, later: Mapping[int, list[int]], patch: Patch, vertices: Ints
) -> tuple[Ints, Ints]:
    """`later` is `Overlay.targets`, to which the writer may be adding."""
    lists = [later.get(vertex, [])[:] for vertex in vertices.tolist()] if later else []
    places = np.arange(len(lists)).repeat(list(map(len, lists)))
    placed = distinct(packed(places, np.fromiter(chain.from_iterable(lists), np.int64, len(places))))
    return _merged(offsets, items, patch.cells, patch.horizon, vertices, *halves(placed))


@kernel
def _merged(
    offsets: Ints, items: Ints32, cells: Ints, horizon: int, vertices: Ints, places: Ints, placed: Ints
) -> tuple[Ints, Ints]:
    """A stored edge that has a cell is either gone or among the `placed`, so only the others count."""
    nodes, room = len(offsets) - 1, len(placed)
    for vertex in vertices:
        room += offsets[min(vertex + 1, nodes)] - offsets[min(vertex, nodes)]
    bounds, out = np.zeros(len(vertices) + 1, np.int64), np.empty(room, np.int64)
    size = at = 0
    for i, vertex in enumerate(vertices):
        for target in items[offsets[min(vertex, nodes)] : offsets[min(vertex + 1, nodes)]]:
            if not (horizon and entry(cells, horizon, slot_key(np.int64(target), vertex))):  # type: ignore[arg-type]
                out[size] = target
                size += 1
        while at < len(places) and places[at] == i:
            found = entry(cells, horizon, slot_key(placed[at], vertex))
            if found and cells[found] >= 0:
                out[size] = placed[at]
                size += 1
            at += 1
        bounds[i + 1] = size
    return bounds, out[:size]
