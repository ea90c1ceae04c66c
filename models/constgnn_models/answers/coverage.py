"""The share of a graph's nodes that an index answers from one row, at its own tolerance."""

from dataclasses import replace

import numpy as np

from constgnn_models.answers import Ask
from constgnn_models.answers.estimator import Estimator
from constgnn_models.answers.precision import spoilt, unsure
from constgnn_models.model.steps.step import lengths
from constgnn_storage.graph.oracles import sample_vertices

_NODES = 512


def one_row_share(estimator: Estimator) -> float | None:
    """Of a sample. None where a row is promised no epsilon, or no node of the sample has an embedding.

    As in the build, a node whose embedding is longer than the typical one may have as much more error.
    """
    graph, index = estimator.graph, estimator.index
    if not (index and index.tolerance and graph.info.nodes):
        return None
    if not (nodes := list(filter(estimator.network.embeds, graph.ids(sample_vertices(graph, _NODES))))):
        return None
    rows = estimator.rows(nodes, ask := Ask(index.tolerance))
    rounding = estimator.rounding(rows) if rows.rounding is None else rows.rounding
    if estimator.sampler:  # its bound is the tolerance whatever the data, so only rounding can spoil a row
        return 1 - len(spoilt(rows, rounding, estimator.sampler, ask)) / len(nodes)
    sizes = lengths(rows.values)
    more = index.tolerance * np.maximum(sizes / (np.sqrt(np.mean(sizes**2)) or 1) - 1, 0)
    rows = replace(rows, bounds=rows.bounds - more)
    return float(np.mean((rows.bounds <= index.tolerance) & ~unsure(rows, rounding, ask)))
