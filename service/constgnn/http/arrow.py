"""A batch of embeddings as an Arrow IPC stream, for a caller that accepts one."""

from typing import Any

import numpy as np
import pyarrow as pa
from fastapi import Response

from constgnn.http.wire import reply
from constgnn.operations.schemas.embeddings import ARROW
from constgnn.operations.schemas.problems import problem
from constgnn.operations.work import Results, Work, to_text
from constgnn_storage.graph.oracles import ORACLES

_TYPES = {"node": pa.string(), "query_budget": pa.int64(), "delta": pa.float64()}


def arrow_reply(work: Work, results: Results, first: int) -> Response:
    """The fields that all rows share are JSON in the schema's metadata, as is a failed row's `error`."""
    assert results.counts is not None
    part = slice(first, first + len(work.items))
    try:
        columns = {name: _array(column[part], _TYPES.get(name)) for name, column in results.columns.items()}
    except OverflowError:  # a budget can pass 64 bits
        return reply(work.reply(results, first))
    counts = results.counts[part]
    columns["queries"] = pa.StructArray.from_arrays([*counts.T, counts.sum(axis=1)], [*ORACLES, "total"])
    columns["error"] = pa.nulls(len(counts), pa.string())
    if failed := [row for row in results.errors if part.start <= row < part.stop]:
        errors: list[bytes | None] = [None] * len(counts)
        for row in failed:
            queries = columns["queries"][row - first].as_py()
            errors[row - first] = to_text(problem(results.errors[row], queries=queries))
        columns["error"] = pa.array(errors, pa.string())
    shared = {name: value for name, value in results.shared.items() if name not in columns}
    batch, sink = pa.record_batch(columns, metadata={"constgnn": to_text(shared)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW)


def _array(column: Any, kind: pa.DataType | None) -> pa.Array:
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
    return pa.array(column, kind)
