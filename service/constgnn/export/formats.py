"""An export's columns, and the files that they go to. Writers hold a bounded number of rows at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from constgnn_models.answers import Answers
from constgnn_storage.durable import synced
from constgnn_storage.errors import InvalidRequest

_ROW_GROUP_BYTES = 32 << 20

Tables = Callable[[], Iterator[pa.Table]]
"""Each call goes through all the rows, in order."""
Writer = Callable[[Path, Tables, dict[str, Any]], list[Path]]
"""Writes the rows of a job to a path and perhaps beside it. Returns the files, with that path last."""


def schema(width: int) -> pa.Schema:
    return pa.schema(
        {
            "node": pa.string(),
            "embedding": pa.list_(pa.float32(), width),
            "error_bound": pa.float64(),
            "exact": pa.bool_(),
            "degree": pa.int64(),
            "queries": pa.int64(),
            "graph_version": pa.int64(),
            "error": pa.string(),
        }
    )


def to_table(answers: Answers, graph_version: int) -> pa.Table:
    count, width = answers.values.shape
    errors: list[str | None] = [None] * count
    for index, error in answers.errors.items():
        errors[index] = f"{error.code}: {error}"
    columns = [
        answers.nodes,
        pa.FixedSizeListArray.from_arrays(answers.values.ravel(), width),
        answers.bounds,
        answers.exact,
        answers.degrees,
        answers.counts.sum(axis=1),
        np.full(count, graph_version),
        errors,
    ]
    return pa.table(columns, schema=schema(width))


def write_parquet(path: Path, tables: Tables, job: dict[str, Any]) -> list[Path]:
    described = schema(job["width"]).with_metadata({"constgnn": json.dumps(job)})
    with synced(path) as file, pq.ParquetWriter(file, described, use_dictionary=["graph_version"]) as writer:
        for group in _row_groups(tables()):
            writer.write_table(group)
    return [path]


def write_npy(path: Path, tables: Tables, job: dict[str, Any]) -> list[Path]:
    longest = max((_longest_id(table["node"].to_pylist()) for table in tables()), default=1)
    ids, bounds, about = (path.with_suffix(suffix) for suffix in (".ids.npy", ".bounds.npy", ".meta.json"))
    text, count = np.dtype(f"<U{longest}"), job["rows"]
    with ExitStack() as stack:
        files = [stack.enter_context(synced(each)) for each in (path, ids, bounds, about)]
        _begin_array(files[0], np.dtype(np.float32), (count, job["width"]))
        _begin_array(files[1], text, (count,))
        _begin_array(files[2], np.dtype(np.float64), (count,))
        files[3].write(json.dumps(job, indent=2).encode() + b"\n")
        for table in tables():
            files[0].write(table["embedding"].combine_chunks().flatten().to_numpy().tobytes())
            files[1].write(np.array(table["node"].to_pylist(), text).tobytes())
            files[2].write(table["error_bound"].to_numpy().tobytes())
    return [ids, bounds, about, path]


WRITERS: dict[str, Writer] = {".parquet": write_parquet, ".npy": write_npy}


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for table in tables:
        held.append(table)
        if (size := size + table.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _longest_id(nodes: list[str]) -> int:
    if cut := [node for node in nodes if node.endswith("\0")]:
        raise InvalidRequest(f"numpy would drop the last character of the id {cut[0]!r}: export to .parquet")
    return max(1, *map(len, nodes))


def _begin_array(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
