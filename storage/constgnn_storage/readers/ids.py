"""Node ids: checking a column of them, and remarking on odd ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from constgnn_storage.graph.data import MAX_ID_BYTES
from constgnn_storage.readers.table import Chunk, excerpt, first, listing

_BLANKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")


def read_ids(batch: Chunk, column: int, role: str) -> pa.LargeStringArray:
    cells = batch.columns[column]
    if pa.types.is_floating(cells.type):
        # pandas turns integers into floats easily. Past the mantissa their digits are already lost.
        values = cells.to_numpy(zero_copy_only=False)
        exact = (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (values == np.floor(values))
        if (row := first(~exact)) is not None:
            raise batch.error(row, f"the {role} is {values[row]}. Store ids as text or integers.")
        cells = pa.array(values.astype(np.int64))
    try:
        ids = cells.cast(pa.large_string())
    except pa.ArrowException as error:
        raise batch.error(0, f"the {role} is a {cells.type}. Store ids as text or integers.") from error
    sizes = pc.binary_length(ids).fill_null(0).to_numpy()
    if (row := first(sizes == 0)) is not None:
        raise batch.error(row, f"the {role} is empty. Fill it in or remove the {batch.unit}.")
    if (row := first(sizes > MAX_ID_BYTES)) is not None:
        raise batch.error(
            row,
            f"the {role} {excerpt(ids[row].as_py())} has {sizes[row]} bytes; the limit is {MAX_ID_BYTES}.",
        )
    # Two stray quotes swallow the rows between them.
    if batch.unit == "line" and (row := first(pc.match_substring(ids, "\n"))) is not None:
        raise batch.error(
            row, f"the {role} {excerpt(ids[row].as_py())} holds a line break. Check its quotes."
        )
    return ids


def counting_ids(count: int, start: int = 0) -> pa.LargeStringArray:
    return pa.array(np.arange(start, start + count, dtype=np.uint32)).cast(pa.large_string())


def in_space(ids: pa.LargeStringArray, space: str) -> pa.LargeStringArray:
    """Keeps apart the ids of two kinds of node that are numbered separately."""
    return pc.binary_replace_slice(ids, 0, 0, f"{space}:") if space else ids


def id_notes(ids: pa.LargeStringArray) -> list[str]:
    """Ids that are loaded as they are, but that a program may have mangled, or a footer may have left."""
    notes, words = [], ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    if (node := first(pc.match_substring_regex(words, r"^\d+\.0+$|^\d([.,]\d+)?[eE]\+\d+$"))) is not None:
        notes.append(f"Ids are text: {words[node].as_py()!r} is not the same node as the integer it spells.")
    elif blanks := words.filter(pc.is_in(words, pa.array(_BLANKS, words.type))).to_pylist():
        notes.append(f"Ids are text: {listing(map(repr, blanks))} is a node, not a missing value.")
    elif 0 < len(words) <= 4 and len(ids) > 2 * len(words):
        odd = listing(map(excerpt, words.to_pylist()))
        notes.append(f"All ids are whole numbers but {odd}. If that is no node, remove its line.")
    return notes
