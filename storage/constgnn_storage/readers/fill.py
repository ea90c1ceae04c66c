"""Filling in the features that a graph lacks, when the user has chosen how."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest
from constgnn_storage.graph.data import GraphData
from constgnn_storage.graph.features import spill
from constgnn_storage.graph.oracles import block_rows
from constgnn_storage.readers.limits import check_room

Fill = Literal["zeros", "mean"]
ADVICE = "pass --fill zeros or --fill mean"


def filled(data: GraphData, fill: Fill | None, scratch: Path | None) -> GraphData:
    """Missing are the values that are NaN, and the rows of the nodes beyond the end of `data.features`."""
    if fill not in (None, *get_args(Fill)):
        raise InvalidRequest(f"the fill is 'zeros' or 'mean', not {fill!r}")
    nodes, width = len(data.ids), data.features.shape[1]
    if fill is None or not width:
        return data
    check_room("the features", nodes, width, scratch)
    sums, counts = np.zeros(width), np.zeros(width, np.int64)
    lacking, empty = np.empty(nodes, np.bool_), 0
    for start, block in _blocks(data):
        gaps = np.isnan(block)
        sums += np.where(np.isfinite(block), block, 0).sum(axis=0, dtype=np.float64)
        counts += len(block) - gaps.sum(axis=0)
        lacking[start : start + len(block)] = gaps.any(axis=1)
        empty += int(gaps.all(axis=1).sum())
    if not lacking.any():
        return data
    if fill == "mean" and not counts.all():
        raise InvalidRequest(f"no node has a value for feature {counts.argmin() + 1}, so it has no mean.")
    values = (sums / counts if fill == "mean" else np.zeros(width)).astype(np.float32)
    blocks = (np.where(np.isnan(block), values, block) for _, block in _blocks(data))
    note = (
        f"Filled the features of {lacking.sum():,} of {nodes:,} nodes with "
        f"{'the mean of each column' if fill == 'mean' else 'zeros'}: {empty:,} had none, and "
        f"{lacking.sum() - empty:,} lacked some. The first is {data.ids[int(lacking.argmax())].as_py()!r}."
    )
    features = spill(blocks, (nodes, width), scratch)
    return dataclasses.replace(data, features=features, notes=(*data.notes, note))


def _blocks(data: GraphData) -> Iterator[tuple[int, Floats]]:
    nodes, width = len(data.ids), data.features.shape[1]
    step = block_rows(width)
    for start in range(0, nodes, step):
        block = np.full((min(step, nodes - start), width), np.nan, np.float32)
        given = data.features[start : start + step]
        with np.errstate(over="ignore"):  # The store names a value that is too large.
            block[: len(given)] = given
        yield start, block
