"""A feature table, streamed into a memory-mapped float32 matrix."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from constgnn_storage.arrays import Floats
from constgnn_storage.errors import InvalidRequest, Unavailable
from constgnn_storage.graph.data import Progress
from constgnn_storage.graph.fields import Fields
from constgnn_storage.readers.categories import marked
from constgnn_storage.readers.columns import Columns, field, plain
from constgnn_storage.readers.headers import feature_columns, id_column, names_ids
from constgnn_storage.readers.ids import counting_ids, read_ids
from constgnn_storage.readers.limits import check_width
from constgnn_storage.readers.numbering import Numbering
from constgnn_storage.readers.numbers import Numbers
from constgnn_storage.readers.table import Caution, Chunk, Table, column_name, first, listing

NO_ID_ADVICE = "If the features have no id column, pass --no-id-column."
_ANSWERS = re.compile(r"class|target|split|.*mask|(is)?(train|val|valid|test)")


def read_features(
    table: Table, columns: Columns, gaps: bool, scratch: Path, progress: Progress
) -> tuple[Numbering, Floats, str, Fields]:
    """The ids, their rows, any id space of neo4j-admin's, and the names.

    With `gaps`, an empty value is NaN.
    """
    key = None if columns.no_id else key_column(table, columns.id)
    chosen = feature_columns(table, key, columns.features)
    if not columns.features:  # a column that is declared as text is left out otherwise
        chosen = sorted({*chosen, *(each for each in marked(table, columns.categorical) if each != key)})
    if not chosen:
        raise InvalidRequest(f"{table.path}: expected an id column and at least one column of numbers.")
    check_width(table.path, len(chosen))
    nodes, values, place = (
        Numbering(),
        Numbers(table, chosen, gaps, columns.decimal, "", columns.categorical),
        0,
    )
    try:
        with tempfile.NamedTemporaryFile(dir=scratch, suffix=".features", delete=False) as file:
            for batch, done, total in table.batches():
                if key is None:
                    place = _without_gaps(batch, place)
                    nodes.add(ids := counting_ids(len(batch.places), len(nodes)))
                else:
                    ids = add_ids(batch, key, nodes, NO_ID_ADVICE)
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
    whose = "row i is node i" if key is None else f"the ids are column {column_name(table, key)}"
    notes = [f"{whose}, the features {names}"]
    if ignored := sorted(set(range(table.width)) - {key, *chosen}):
        notes.append(f"ignored column(s) {listing(column_name(table, column) for column in ignored)}")
    table.notes += [f"{table.path.name}: {note}." for note in notes]
    if (last := ids[-1].as_py()).casefold() in ("total", "sum", "mean", "average"):
        table.notes.append(Caution(f"{table.path.name}: the last row, {last!r}, is loaded as a node."))
    table.notes += [
        Caution(f"{table.path.name}: {doubt}") for doubt in _doubts(table, columns, key, chosen, batch)
    ]
    space = field(table.names[key]).space if table.names and key is not None else ""
    return (
        nodes,
        np.memmap(file.name, np.float32, "r", shape=(len(nodes), block.shape[1])),
        space,
        values.fields(),
    )


def key_column(table: Table, choice: str | None) -> int:
    """A named pandas index holds the ids, unless only another column is named like ids."""
    if choice is None and table.index is not None:
        *stored, name = table.names
        if plain(name) == "id" or not any(map(names_ids, stored)):
            return table.index
    return id_column(table, choice)


def add_ids(batch: Chunk, key: int, nodes: Numbering, advice: str = "") -> pa.LargeStringArray:
    try:
        ids = read_ids(batch, key, "id")
    except InvalidRequest as error:
        raise InvalidRequest(f"{error} {advice}".strip()) from None
    expected = np.arange(len(nodes), len(nodes) + len(ids))
    if (row := first(nodes.add(ids) != expected)) is not None:
        repeated = f"the id {ids[row].as_py()!r} is repeated. Keep one row per node. {advice}"
        raise batch.error(row, repeated.strip())
    return ids


def _without_gaps(batch: Chunk, above: int) -> int:
    """The batch's last place. Where rows count the nodes, a skipped line would shift all that follow."""
    steps = np.diff(batch.places, prepend=above or batch.places[0])
    if batch.unit == "line" and (row := first(steps > 1)) is not None:
        raise batch.error(
            row, "the line above is empty or a comment, so it may or may not be a node. Remove it."
        )
    return int(batch.places[-1])


def _doubts(
    table: Table, columns: Columns, key: int | None, chosen: list[int], batch: Chunk
) -> Iterator[str]:
    names = [table.names[column] for column in chosen] if table.names and not columns.features else []
    if answers := listing(repr(name) for name in names if _ANSWERS.fullmatch(plain(field(name).name))):
        yield f"the features include {answers}. To leave out labels and splits, pass --feature-columns."
    if key is None or key == table.index or columns.id is not None or table.separator:
        return
    name, kind = table.names[key], batch.columns[key].type
    if pa.types.is_primitive(kind) and not (names_ids(name) or plain(name).endswith("id")):
        yield f"took the numbers in {name!r} as the ids. Pass --id-column or --no-id-column to settle it."
