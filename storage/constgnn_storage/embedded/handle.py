"""The oracles of one embedded graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from constgnn_storage.arrays import Bools, Floats, Ints, Words
from constgnn_storage.embedded import id_table, kernels
from constgnn_storage.embedded.generation import Generation
from constgnn_storage.graph import Graph, GraphInfo
from constgnn_storage.reads import WHOLE, Reads
from constgnn_storage.streams import each_below, hash_ids


class EmbeddedGraph(Graph):
    block_bytes = 1 << 20

    def __init__(self, info: GraphInfo, arrays: Generation) -> None:
        self.info = info
        self._arrays = arrays
        lists = arrays.in_offsets, arrays.in_items, arrays.id_hashes
        threshold = WHOLE if info.mean_threshold is None else info.mean_threshold
        self._draw = partial(kernels.draw, *lists)
        self._gather = partial(
            kernels.gather, *lists, arrays.features, arrays.sum_rows, arrays.sums, threshold
        )

    def find(self, ids: Sequence[str]) -> Ints:
        # A lone surrogate is in no stored id. Passing it through makes it an unknown node, not a crash.
        encoded = [node.encode(errors="surrogatepass") for node in ids]
        wanted, stored = np.frombuffer(id_table.SEPARATOR.join(encoded), np.uint8), self._arrays
        return id_table.find(stored.id_table, stored.id_offsets, stored.id_text, hash_ids(encoded), wanted)

    def ids(self, vertices: Ints) -> list[str]:
        offsets, text = self._arrays.id_offsets, self._arrays.id_text.data
        spans = zip(offsets[vertices].tolist(), offsets[vertices + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]

    def id_hashes(self, vertices: Ints) -> Words:
        return self._arrays.id_hashes[vertices]

    def degree(self, vertices: Ints) -> Ints:
        return kernels.degree(self._arrays.in_offsets, vertices)

    def neighbor(self, vertices: Ints, slots: Ints) -> Ints:
        return np.asarray(self._arrays.in_items[self._arrays.in_offsets[vertices] + slots], np.int64)

    def feature(self, vertices: Ints) -> Floats:
        return self._arrays.features.take(vertices, axis=0)

    def neighbor_mean(self, vertices: Ints) -> Floats:
        rows = self._arrays.sum_rows[vertices]
        if (rows < 0).any():
            raise ValueError("no neighbour mean is kept at or below the graph's degree threshold")
        return (self._arrays.sums[rows] / self.degree(vertices)[:, None]).astype(np.float32)

    def vertex(self, words: Words) -> Ints:
        return each_below(words, np.full(len(words), self.info.nodes))

    def adjacency(self, sources: Ints, targets: Ints) -> Bools:
        stored = self._arrays
        return kernels.adjacency(stored.in_offsets, stored.in_items, stored.in_order, sources, targets)

    def draw(self, reads: Reads) -> tuple[Ints, Ints]:
        return self._draw(*reads)

    def gather(self, reads: Reads) -> Floats:
        return self._gather(*reads)
