"""A feature table, streamed into a memory-mapped float32 matrix."""

import tempfile
from pathlib import Path

import numpy as np

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.readers.columns import Columns, field, plain
from constgnn_storage.readers.headers import feature_columns, id_column
from constgnn_storage.readers.ids import read_ids
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.numbering import Numbering
from constgnn_storage.readers.numbers import Numbers
from constgnn_storage.readers.table import Table, column_name, first, listing


def read_features(
    table: Table, columns: Columns, gaps: bool, scratch: Path, progress: Progress
) -> tuple[Numbering, Floats, str]:
    """The ids, their rows, and neo4j-admin's id space if there is one. With `gaps`, an empty value is NaN."""
    key = id_column(table, columns.id)
    chosen = feature_columns(table, key, columns.features)
    if not chosen:
        raise InvalidRequest(f"{table.path}: expected an id column and at least one column of numbers.")
    check_width(table.path, len(chosen))
    nodes, values = Numbering(), Numbers(table, chosen, gaps)
    try:
        with tempfile.NamedTemporaryFile(dir=scratch, suffix=".features", delete=False) as file:
            for batch, done, total in table.batches():
                ids = read_ids(batch, key, "id")
                expected = np.arange(len(nodes), len(nodes) + len(ids))
                if (row := first(nodes.add(ids) != expected)) is not None:
                    raise batch.error(row, f"the id {ids[row].as_py()!r} is repeated. Keep one row per node.")
                block = values.read(batch)
                check_width(table.path, block.shape[1])
                file.write(block.data)
                progress("Reading features", done, total)
    except OSError as error:
        raise Unavailable(f"Cannot write the features to {scratch}: {error.strerror}.") from error
    if not nodes:
        raise InvalidRequest(f"{table.path}: the file has column names but no rows.")
    values.check_decimal_marks()
    names = listing(column_name(table, column) for column in chosen)
    notes = [f"the ids are column {column_name(table, key)}, the features {names}"]
    if ignored := sorted(set(range(table.width)) - {key, *chosen}):
        notes.append(f"ignored column(s) {listing(column_name(table, column) for column in ignored)}")
    if labels := [
        name for name in table.names if plain(name) in ("class", "target") and not columns.features
    ]:
        notes.append(f"column {labels[0]!r} is a feature; if it holds the labels, use --feature-columns")
    if (last := ids[-1].as_py()).casefold() in ("total", "sum", "mean", "average"):
        notes.append(f"the last row, {last!r}, is loaded as a node like any other")
    table.notes += [f"{table.path.name}: {note}." for note in notes]
    space = field(table.names[key]).space if table.names else ""
    return nodes, np.memmap(file.name, np.float32, "r", shape=(len(nodes), block.shape[1])), space
